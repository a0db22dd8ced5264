"""`save` and `load`: the same scores, no code run, and a clear error for a bad file."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_models import FOLDER, NAMES, THREE, TWO, X, fitted, outputs
from sklearn import svm
from sklearn.base import BaseEstimator, clone

import widemargin
from widemargin import SVC, SVCCV, LandmarkFeatures, LandmarkSVC, load, save
from widemargin.formats.encoding import OwnCodeError
from widemargin.formats.files import FileError
from widemargin.formats.saved import VERSION
from widemargin.kernels import RBF, Kernel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


@pytest.mark.parametrize("name", NAMES)
def test_scores_after_loading_are_identical(path, name):
    model = fitted(name)
    expected = outputs(model, name)  # first, so that anything a prediction caches is there too
    save(model, path)
    loaded = load(path)
    np.testing.assert_equal(outputs(loaded, name), expected)
    assert type(loaded) is type(model)
    if isinstance(model, BaseEstimator):
        assert vars(loaded).keys() == vars(model).keys()
        assert repr(clone(loaded)) == repr(model)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.wm")), ids=lambda file: file.stem)
def test_files_from_earlier_releases_still_open(file):
    model = load(file)
    found = outputs(model, file.stem)
    with np.load(file.with_suffix(".npz")) as expected:
        for method, values in expected.items():
            if values.dtype.kind == "f":  # another CPU may round differently
                np.testing.assert_allclose(found[method], values, rtol=1e-9, atol=1e-9)
            else:
                np.testing.assert_array_equal(found[method], values)
    if isinstance(model, BaseEstimator):
        clone(model)  # which needs every parameter
    assert "Estimator: " in run(f"inspect '{file}'").out


def test_each_estimator_has_a_kept_file():
    kept = {type(load(FOLDER / f"format-{VERSION}" / f"{name}.wm")) for name in NAMES}
    public = [getattr(widemargin, name) for name in widemargin.__all__]
    assert {kind for kind in public if hasattr(kind, "fit")} <= kept


class Cauchy(Kernel):
    def __init__(self, width=1.0):
        self.width = width

    def block(self, X, Z):
        return 1 / (1 + ((X[:, None] - Z) ** 2).sum(axis=2) / self.width)


def cubic(X, Z):
    return (1 + X @ Z.T) ** 3


@pytest.mark.parametrize("kind", [SVC, LandmarkSVC, LandmarkFeatures])
@pytest.mark.parametrize(
    ("kernel", "own"),
    [(cubic, cubic), (Cauchy(2), Cauchy()), (RBF() + Cauchy(2) * Cauchy(3), Cauchy())],
)
def test_a_users_kernel_is_handed_to_load(path, kind, kernel, own):
    model = kind(kernel=kernel).fit(X, THREE)
    save(model, path)
    with pytest.raises(OwnCodeError, match=r"(cubic|Cauchy).*load\(kernel="):
        load(path)
    np.testing.assert_equal(outputs(load(path, kernel=own), ""), outputs(model, ""))


@pytest.mark.parametrize("kind", [SVC, LandmarkSVC, LandmarkFeatures])
def test_another_kernel_is_refused(path, kind):
    save(kind(kernel=cubic).fit(X, TWO), path)
    with pytest.raises(OwnCodeError, match="other values"):
        load(path, kernel=lambda X, Z: X @ Z.T)


def test_a_kernel_that_the_model_does_not_use_is_refused(path):
    save(SVC().fit(X, TWO), path)
    with pytest.raises(OwnCodeError, match="no use for"):
        load(path, kernel=cubic)


def test_a_kernel_on_words(path):
    def shared(words, others):
        return np.array([[len(set(a) & set(b)) for b in others] for a in words], float)

    words = ["cat", "bat", "rat", "dog", "fog", "log"]
    save(SVC(kernel=shared).fit(words, [0, 0, 0, 1, 1, 1]), path)
    assert load(path, kernel=shared).predict(["mat", "bog"]).tolist() == [0, 1]


def test_a_users_scorer_is_not_needed_to_predict(path):
    search = SVCCV(Cs=[1], gammas=[1], scoring=lambda model, X, y: model.score(X, y)).fit(X, TWO)
    save(search, path)
    np.testing.assert_array_equal(load(path).predict(X), search.predict(X))
    with pytest.raises(ValueError, match="scoring was your own code"):
        load(path).fit(X, TWO)


def test_a_failed_save_keeps_the_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"earlier")
    with pytest.raises(TypeError, match=r"sklearn.*SVC cannot be saved"):
        save(svm.SVC().fit(X, TWO), path)
    with pytest.raises(ValueError, match="not fitted"):
        save(SVC(), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.wm"):
        save(fitted("svc"), path)
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_save_keeps_the_earlier_file(path):
    path.write_bytes(b"earlier")
    script = (
        "import os, sys\nfrom widemargin.formats.files import replacing\n"
        "with replacing(sys.argv[1]) as file: file.write(b'x' * 10**5); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == b"earlier"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.wm"
    save(model := fitted("svc-probability"), path)
    return path, path.read_bytes(), model.predict_proba(X)


@settings(max_examples=200)
@given(st.floats(0, 0.9999), st.integers(0, 255))
def test_a_cut_or_damaged_file_is_never_misread(whole, share, flips):
    path, content, expected = whole
    place = int(share * len(content))
    rest = bytes([content[place] ^ flips]) + content[place + 1 :] if flips else b""
    path.write_bytes(content[:place] + rest)
    try:
        model = load(path)
    except FileError as error:
        assert "cut short or damaged" in str(error)
    else:  # a zip has bytes that mean nothing to us, such as dates
        np.testing.assert_array_equal(model.predict_proba(X), expected)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_newer_file_says_so(path):
    save(fitted("svc"), path)
    newer = {"version": VERSION + 1, "written_by": "9.0"}
    rewrite(path, lambda n, old: old if ".npy" in n else json.dumps(json.loads(old) | newer))
    with pytest.raises(FileError, match=r"from widemargin 9\.0.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda name, old: old.replace(b'"class": "SVC"', b'"class": "Popen"'),
        lambda name, old: npy(np.array([{}])) if ".npy" in name else old,
        lambda name, old: npy(np.load(io.BytesIO(old))[:2]) if ".npy" in name else old,
        lambda name, old: old.replace(b'"n_features_in_": 3', b'"n_features_in_": 300'),
    ],
    ids=["unlisted class", "pickled array", "short arrays", "wrong width"],
)
def test_a_file_that_save_did_not_write(path, change):
    save(SVC().fit(X, THREE), path)
    rewrite(path, change)
    with pytest.raises(FileError, match="not a widemargin model"):
        load(path)


def test_a_parameter_that_an_older_file_lacks_gets_its_default(path):
    save(fitted("svc"), path)
    rewrite(path, lambda name, old: old.replace(b'"degree": 3, ', b""))
    assert b"degree" not in path.read_bytes()
    assert load(path).get_params()["degree"] == 3


def test_a_pickle_is_not_opened(path):
    path.write_bytes(pickle.dumps(fitted("svc")))
    with pytest.raises(FileError, match="not a widemargin model"):
        load(path)
