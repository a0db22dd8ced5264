"""The stand-in for svm-scale writes the same bytes as the real program."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libsvm_support import needs_libsvm, ours, sample, succeed, theirs, write_rows

from widemargin.cli.libsvm import scale

VALUES = st.sampled_from([0.0, 1.0, -1.0, 0.1]) | st.floats(-1e9, 1e9)
FILES = st.lists(
    st.tuples(VALUES, st.dictionaries(st.integers(1, 7), VALUES)), min_size=1, max_size=8
).map(
    lambda rows: "".join(
        " ".join([repr(label), *(f"{k}:{row[k]!r}" for k in sorted(row))]) + "\n"
        for label, row in rows
    )
)
FLAGS = st.sampled_from(["", "-l 0", "-l -3 -u 0", "-l 1 -u 1e7 -y 0 1", "-y -2.5 7"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("data", *sample([]))


def assert_same_bytes(flags):
    mine = ours("scale", *flags, "-s", "our.range", "data")
    assert mine == theirs("scale", *flags, "-s", "their.range", "data")
    assert Path("our.range").read_bytes() == Path("their.range").read_bytes()
    restoring = ["-l", -9, "-r", "our.range", "test"]
    assert ours("scale", *restoring)[:2] == theirs("scale", *restoring)[:2]


@needs_libsvm
@given(FILES, FILES, FLAGS)
def test_any_file_gives_the_same_bytes(data, test, flags):
    Path("data").write_text(data)
    Path("test").write_text(test)
    assert_same_bytes(flags.split())


@needs_libsvm
def test_chunks_and_the_warning_about_unseen_features(monkeypatch):
    monkeypatch.setattr(scale, "CHUNK_VALUES", 50)
    X, y = sample([], seed=1)
    write_rows("test", np.hstack([3 * X, X]), y)
    assert_same_bytes(["-y", 0, 1])
    assert "feature index 7 appeared in file test" in ours("scale", "-r", "our.range", "test").err


def test_index_zero_is_a_feature_like_any_other():
    Path("data").write_text("1 0:4 1:1\n2 1:3\n3 0:1 1:2\n")
    scaled = succeed(ours, "scale", "-s", "range", "data")
    assert scaled == "1 0:1 1:-1 \n2 0:-1 1:1 \n3 0:-0.5 \n"
    assert succeed(ours, "scale", "-r", "range", "data") == scaled


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("-l 1 -u 1 data", "inconsistent lower/upper specification"),
        ("-y 2 1 data", "inconsistent lower/upper specification"),
        ("-r a -s b data", "cannot use -r and -s simultaneously"),
        ("-r absent data", "can't open file absent"),
        ("-r data data", "failed to read scaling parameters at line 1"),
        ("-s data data", "named twice"),
        ("absent", "can't open"),
    ],
)
def test_mistakes_are_named(arguments, complaint):
    outcome = ours("scale", *arguments.split())
    assert (outcome.status, outcome.out) == (1, "")
    assert complaint in outcome.err


def test_a_damaged_range_file_gives_numbers_or_names_the_line():
    succeed(ours, "scale", "-y", 0, 1, "-s", "range", "data")
    text, random, refusals = Path("range").read_text(), np.random.default_rng(0), 0
    for _ in range(150):
        start, word = random.integers(len(text)), random.choice(["", "x", "\n", " ", "9" * 10, "-"])
        Path("range").write_text(text[:start] + word + text[start + random.choice([1, 9, 999]) :])
        outcome = ours("scale", "-r", "range", "data")
        refusals += outcome.status
        assert "at line" in outcome.err if outcome.status else outcome.out.count("\n") == 150
        assert "nan" not in outcome.out and "inf" not in outcome.out
    assert refusals > 50
