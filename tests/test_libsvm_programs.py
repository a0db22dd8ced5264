"""The stand-ins for svm-train and svm-predict, beside the real programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_support import (
    header_of,
    needs_libsvm,
    ours,
    sample,
    succeed,
    theirs,
    write_kernel,
    write_rows,
)
from sklearn.metrics.pairwise import rbf_kernel

KERNEL_FLAGS = [[], ["-d", 2, "-r", 1], ["-g", 0.4], ["-g", 0.02, "-r", -0.3], []]
PROBLEMS = [(s, labels) for s in (0, 1) for labels in ([2, 7], [-1, 1], [5, -2, 9, 0])]
PROBLEMS += [(2, [1]), (3, []), (4, [])]
REAL = r"-?\d+\.\d+(?:e-\d+)?"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("data", *sample([-1, 1]))


def write_pair(labels, kernel=2):
    (X, y), (Z, z) = sample(labels), sample(labels, seed=1)
    if kernel == 4:
        write_kernel("train", rbf_kernel(X), y)
        write_kernel("test", rbf_kernel(Z, X), z, serials=[0] * len(z))
    else:
        write_rows("train", X, y)
        write_rows("test", np.column_stack([Z, Z[:, :2] / 2]), z)  # with two unseen features


def answers(run, model, chances=0):
    """What the program says, any header of its output file, and the numbers there."""
    said, lines = succeed(run, "predict", "-b", chances, "test", model, "out"), Path("out")
    lines = lines.read_text().splitlines()
    header = lines.pop(0) if lines[0].startswith("label") else ""
    return said, header, np.loadtxt(lines, ndmin=2)


def assert_same_report(mine, real, **closeness):
    """The same lines. Step counts differ, and a count of vectors may by a row on the margin."""
    mine, real = (re.sub(r"[.*]*\*\n|#iter = \d+", "", text) for text in (mine, real))
    assert re.sub(rf"{REAL}|\d+", "#", mine) == re.sub(rf"{REAL}|\d+", "#", real)
    for pattern, allowed in ((REAL, closeness), (r"SV = (\d+)", {"abs": 2})):
        found, wanted = ([*map(float, re.findall(pattern, text))] for text in (mine, real))
        assert found == pytest.approx(wanted, **allowed)


@needs_libsvm
@pytest.mark.parametrize("chances", [0, 1])
@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize(("machine", "labels"), PROBLEMS, ids=str)
def test_models_are_exchanged_and_agree(machine, labels, kernel, chances):
    write_pair(labels, kernel)
    flags = ["-s", machine, "-t", kernel, "-e", 1e-6, "-c", 2, *KERNEL_FLAGS[kernel], "-b", chances]
    real = theirs("train", *flags, "train", "their.model")
    if "not supported yet" in real.err:
        pytest.skip("this LIBSVM is too old for one-class probabilities")
    said = succeed(ours, "train", *flags, "train", "our.model")
    headers = header_of("our.model"), header_of("their.model")
    assert list(headers[0]) == list(headers[1])
    assert headers[0].get("label") == headers[1].get("label")
    results = []
    for model in ("our.model", "their.model"):
        mine, wanted = answers(ours, model, chances), answers(theirs, model, chances)
        assert mine[:2] == wanted[:2]
        np.testing.assert_allclose(mine[2], wanted[2], rtol=1e-9, atol=1e-10)
        results.append(mine[2])
    if chances and machine < 3:  # the inner folds are drawn differently
        assert np.abs(results[0] - results[1])[:, 1:].mean() < 0.05
    elif machine < 3:
        assert (results[0] != results[1]).sum() <= 1
    else:
        np.testing.assert_allclose(*results, atol=1e-3)
    if chances and machine > 2:
        assert float(*headers[0]["probA"]) == pytest.approx(float(*headers[1]["probA"]), rel=0.15)
    if not chances:
        assert_same_report(said, real.out, rel=1e-3, abs=1e-3)


@needs_libsvm
@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ([1, -1], ""),
        ([5, -2, 9], "-w-2 4 -w5 0.5 -w5 0.5"),
        ([5, -2, 9], "-w+9 3 -t 0 -h 0 -m 0.5"),
        ([1, -1], "-cost 3 -gamma 0 -tea 1"),
        ([1.5, 2.5], ""),
        ([], "-s 3 -p 0"),
        ([], "-s 3 -p 100"),
    ],
)
def test_defaults_and_flags_mean_what_they_do_in_libsvm(labels, flags):
    write_pair(labels)
    arguments = ["-e", 1e-6, *flags.split(), "train"]
    real, mine = succeed(theirs, "train", *arguments, "real"), succeed(ours, "train", *arguments)
    assert_same_report(mine, real.replace("-0.000000", "0.000000"), rel=1e-4, abs=1e-4)
    assert header_of("train.model").get("gamma") == header_of("real").get("gamma")
    np.testing.assert_allclose(answers(ours, "train.model")[2], answers(theirs, "real")[2], 0, 1e-4)


@needs_libsvm
def test_repeated_and_uncentred_rows():
    X, y = sample([3, 1, 2])
    write_rows("train", np.tile(X + 1000, (3, 1)), np.tile(y, 3))
    write_rows("test", X + 1000.05, y)
    succeed(ours, "train", "train", "our.model")
    succeed(theirs, "train", "train", "their.model")
    mine = answers(ours, "our.model")[2]
    assert (mine == answers(theirs, "our.model")[2]).all()
    assert (mine != answers(theirs, "their.model")[2]).sum() <= 1


@needs_libsvm
def test_a_precomputed_kernel_may_have_some_rows_in_any_order():
    write_pair([4, 2, 3], kernel=4)
    Path("train").write_text("".join(Path("train").read_text().splitlines(True)[:40:-1]))
    succeed(ours, "train", "-t", 4, "-e", 1e-6, "train", "our.model")
    succeed(theirs, "train", "-t", 4, "-e", 1e-6, "train", "their.model")
    assert (answers(theirs, "our.model")[2] == answers(ours, "their.model")[2]).all()
    assert ours("train", "-q", "-t", 4, "-v", 3, "train").out.startswith("Cross Validation Acc")


@needs_libsvm
@pytest.mark.parametrize("chances", [0, 1])
@pytest.mark.parametrize("kernel", [0, 2, 4])
def test_one_label_gives_the_same_model_file(kernel, chances):
    write_pair([3], kernel)
    for run, name in ((ours, "our.model"), (theirs, "their.model")):
        said = succeed(run, "train", "-t", kernel, "-g", 0.5, "-b", chances, "train", name)
        assert "only one class" in said
    assert Path("our.model").read_text() == Path("their.model").read_text()
    mine, real = answers(ours, "our.model", chances), answers(theirs, "our.model", chances)
    assert mine[:2] == real[:2]
    assert (mine[2] == real[2]).all()


@needs_libsvm
@pytest.mark.parametrize(
    ("labels", "flags"),
    [([5, -2], ""), ([1, 2], "-s 1"), ([1, 2], "-b 1"), ([1], "-s 2"), ([], "-s 4")],
)
def test_leave_one_out_gives_libsvms_scores(labels, flags):
    write_rows("train", *sample(labels, rows=40))
    arguments = ["-q", "-e", 1e-6, *flags.split(), "-v", 50, "train"]
    mine, real = ours("train", *arguments), theirs("train", *arguments)
    assert mine.err.endswith(real.err.partition(". ")[2])
    assert "leave-one-out" in mine.err
    assert re.sub(r"[\d.]+", "", mine.out) == re.sub(r"[\d.]+", "", real.out)
    found, wanted = ([*map(float, re.findall(r"[\d.]+", run.out))] for run in (mine, real))
    assert found == pytest.approx(wanted, rel=0.15 if "-b" in flags else 1e-3)
    assert not Path("train.model").exists()


def test_cross_validation_copes_with_a_rare_class_and_the_largest_nu():
    X, y = sample([1, 2, 2, 2], rows=44)
    write_rows("train", X, y)
    said = succeed(ours, "train", "-s", 1, "-v", 5, "train").splitlines()
    assert [line for line in said if "Cross" in line] == said[-1:]
    write_rows("train", X, np.arange(44) // 43)
    assert ours("train", "-q", "-v", 5, "train").out == "Cross Validation Accuracy = 97.7273%\n"


@pytest.mark.skipif(not shutil.which("svm-grid"), reason="LIBSVM's grid.py is not installed")
def test_libsvms_grid_search_runs_our_trainer():
    def best_rate(trainer):
        ranges = ["-log2c", "-5,1,6", "-log2g", "-3,-3,1", "-gnuplot", "null", "-out", "null"]
        command = [sys.executable, shutil.which("svm-grid"), *ranges, "-svmtrain", trainer, "data"]
        return float(subprocess.check_output(command, text=True, timeout=240).split()[-1])

    write_rows("data", *sample([-1, 1], rows=1000))
    mine = shutil.which("widemargin-svm-train", path=os.path.dirname(sys.executable))
    assert best_rate(mine) == pytest.approx(best_rate(shutil.which("svm-train")), abs=1)


@needs_libsvm
@pytest.mark.parametrize(
    "flags",
    [
        "-s 5", "-t 9", "-g -1", "-t 1 -d -1", "-m 0", "-e 0", "-c 0", "-s 1 -n 0", "-s 2 -n 1.1",
        "-s 3 -p -1", "-h 2", "-b 2", "-v 1", "-z 1", "-s 1 -n 0.9", "-w4 2", "-s 1 -c 0 -n 0.5",
    ],
)  # fmt: skip
def test_bad_parameters_get_libsvms_words_and_status(flags):
    write_rows("train", *sample([1, 2, 2]))
    mine, real = (run("train", "-q", *flags.split(), "train") for run in (ours, theirs))
    assert (mine.status, mine.err) == (real.status, real.err)
    assert mine.out.startswith("Usage") == real.out.startswith("Usage")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("train -c ten data", "-c cannot be 'ten'"),
        ("train -r nan data", "-r cannot be 'nan'"),
        ("train -d 1e30 data", "-d cannot be '1e30'"),
        ("train -w1 -2 data", "weight <= 0"),
        ("train -w 2 data", "needs a label"),
        ("train data -c 5", "Options come first"),
        ("train data data", "named twice"),
        ("train data nowhere/model", "cannot be written"),
        ("train absent", "can't open input file absent"),
        ("train -t 4 data", "first column must be 0:sample_serial_number (line 1)"),
        ("predict data absent out", "can't open model file absent"),
        ("predict absent data.model out", "can't open input file absent"),
        ("predict data data out", "damaged at line 1"),
        ("predict data data.model data.model", "named twice"),
        ("predict -b 1 data data.model out", "Model does not support probabiliy estimates"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(arguments, complaint):
    succeed(ours, "train", "data")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = ours(*arguments.split())
    assert outcome.status == 1
    assert complaint in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("program", ["train", "predict", "scale"])
def test_usage_goes_to_standard_output(program):
    outcome = ours(program)
    assert (outcome.status, outcome.err) == (1, "")
    assert outcome.out.startswith(f"Usage: widemargin-svm-{program}")


@pytest.mark.parametrize("line", ["1 2:x", "one 1:1", "1 1:1 1:2", "1 3:nan", "1 -1:2", "1 4"])
def test_a_bad_line_is_named_and_earlier_files_stay_whole(line):
    succeed(ours, "train", "data", "model")
    succeed(ours, "predict", "data", "model", "out")
    before = Path("model").read_bytes(), Path("out").read_bytes()
    Path("bad").write_text(f"{Path('data').read_text()}{line}\n")
    for arguments in ("train bad model", "predict bad model out", "scale bad"):
        outcome = ours(*arguments.split())
        assert (outcome.status, outcome.out) == (1, "")
        assert outcome.err.startswith("Wrong input format at line 151")
    assert (Path("model").read_bytes(), Path("out").read_bytes()) == before


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1 0:1 1:1 2:0\n2 0:3 1:0 2:1\n", "sample_serial_number out of range (line 2)"),
        ("1 0:1 1:1 2:0\n2 0:2 2:1 3:0\n", "line 2: a precomputed kernel needs every value"),
        ("1 0:1 1:1 2:0.5\n2 0:2 1:0 2:1\n", "must be symmetric"),
        ("1\n2\n", "first column must be"),
    ],
)
def test_a_bad_precomputed_kernel_is_refused(text, complaint):
    Path("train").write_text(text)
    assert complaint in ours("train", "-t", 4, "train").err


def test_a_full_disk_leaves_the_earlier_model_whole(monkeypatch):
    def no_room(_):
        raise OSError(28, "No space left on device")

    Path("model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", no_room)
    outcome = ours("train", "data", "model")
    assert outcome == (1, "", "can't save model to file model: No space left on device\n")
    assert Path("model").read_text() == "earlier"


def test_the_model_goes_to_the_current_folder_and_q_is_quiet():
    Path("inner").mkdir()
    shutil.copy("data", "inner/rows")
    assert ours("train", "-q", "-b", 1, "inner/rows") == (0, "", "")
    assert ours("predict", "-q", "data", "rows.model", "out") == (0, "", "")
    assert "but disabled in prediction" in ours("predict", "data", "rows.model", "out").out


def test_memory_does_not_grow_with_the_largest_index():
    Path("test").write_text("1 2147483647:1\n-1 7:1\n")
    succeed(ours, "train", "-g", 1, "test", "model")
    assert "2147483647:1 " in Path("model").read_text()
    assert answers(ours, "model")[2].ravel().tolist() == [1, -1]


def test_a_long_label_keeps_its_digits_beside_probabilities():
    write_pair([20240001, 20240002])
    succeed(ours, "train", "-b", 1, "train", "model")
    assert set(answers(ours, "model", 1)[2][:, 0]) == {20240001, 20240002}


def test_one_class_probabilities_are_the_deciles_between_the_marks():
    Path("model").write_text(
        "svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\n"
        "prob_density_marks -5 -4 -3 -2 -1 1 2 3 4 5\nSV\n1 1:1 \n"
    )
    Path("test").write_text("".join(f"1 1:{score}\n" for score in (-9, -4.5, 0, 0.5, 4.5, 9)))
    _, header, found = answers(ours, "model", 1)
    assert header == "label normal outlier"
    assert found[:, 0].tolist() == [-1, -1, -1, 1, 1, 1]
    assert found[:, 1].tolist() == [0.001, 0.1, 0.5, 0.5, 0.9, 0.999]
    succeed(ours, "train", "-s", 2, "-b", 1, "data", "model")
    shutil.copy("data", "test")
    _, counts = np.unique(answers(ours, "model", 1)[2][:, 1], return_counts=True)
    assert len(counts) == 11
    assert counts.max() < 25


def test_the_programs_start_without_scikit_learn():
    code = (
        "import sys; from widemargin.cli.libsvm import predict, scale, train\n"
        "train.main(['-b', '1', 'data']); predict.main(['-b', '1', 'data', 'data.model', 'out'])\n"
        "assert not {'sklearn', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=600).returncode == 0
