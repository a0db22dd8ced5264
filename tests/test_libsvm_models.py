"""LIBSVM's model files from Python."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libsvm_support import needs_libsvm, ours, sample, succeed, theirs, write_kernel, write_rows
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.cli.export import run as export
from widemargin.formats.libsvm_file import LibsvmFile
from widemargin.kernels import RBF, Linear

KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
LABELS = [[2, 7], [7, 2], [-1, 1], [5, -2, 9, 0]]
PROBLEMS = [("SVC", labels) for labels in LABELS]
PROBLEMS += [("NuSVC", [3, 1, 2]), ("OneClassSVM", [1]), ("SVR", []), ("NuSVR", [])]
MACHINES = ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"]
NU = 0.71  # leaves a margin with every kernel, and a free vector to fix the intercept


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(labels, kernel="rbf"):
    """Training rows, their targets and test rows, which are also in `train` and `test`."""
    (X, y), (Z, z) = sample(labels), sample(labels, seed=1)
    write = write_rows
    if kernel == "precomputed":
        X, Z, write = rbf_kernel(X), rbf_kernel(Z, X), write_kernel
    write("train", X, y)
    write("test", Z, z)
    return X, y, Z


def their_chances():
    """The columns of `svm-predict -b 1`, in the order of sorted labels."""
    succeed(theirs, "predict", "-b", 1, "test", "model", "out")
    header, *lines = Path("out").read_text().splitlines()
    return np.loadtxt(lines)[:, 1 + np.array(header.split()[1:], int).argsort()]


@needs_libsvm
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "labels"), PROBLEMS, ids=str)
def test_libsvm_predicts_what_the_saved_estimator_does(name, labels, kernel):
    X, y, Z = written(labels, kernel)
    model = getattr(wm, name)(kernel=kernel, gamma=0.02, coef0=0.2)
    model.nu = NU
    wm.save_libsvm(model.fit(X, y), "model")
    succeed(theirs, "predict", "test", "model", "out")
    np.testing.assert_allclose(np.loadtxt("out"), model.predict(Z), atol=1e-9)
    loaded = wm.load_libsvm("model", X.shape[1])
    assert type(loaded) is type(model)
    np.testing.assert_allclose(loaded.margins(Z), model.margins(Z), atol=1e-9)
    assert (loaded.dual_coef_ == model.dual_coef_).all()
    assert (loaded.intercept_ == model.intercept_).all()
    if kernel != "precomputed":
        assert (loaded.support_vectors_.toarray() == model.support_vectors_).all()


@needs_libsvm
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "labels"), PROBLEMS, ids=str)
def test_a_loaded_model_has_the_signs_and_order_of_scikit_learn(name, labels, kernel):
    X, y, Z = written(labels, kernel)
    flags = ["-s", MACHINES.index(name), "-t", KERNELS.index(kernel), "-g", 0.02, "-r", 0]
    succeed(theirs, "train", *flags, "-n", NU, "-e", 1e-9, "train", "model")
    model = wm.load_libsvm("model", X.shape[1])
    reference = getattr(svm, name)(kernel=kernel, gamma=0.02, tol=1e-9)
    reference.nu, reference.decision_function_shape = NU, "ovo"
    scores = getattr(reference.fit(X, y), "decision_function", reference.predict)(Z)
    np.testing.assert_allclose(model.margins(Z), scores, atol=1e-3)
    wm.save(model, "model.wm")
    assert (wm.load("model.wm").margins(Z) == model.margins(Z)).all()
    export("model.wm", "again", "libsvm")
    assert (wm.load_libsvm("again", X.shape[1]).margins(Z) == model.margins(Z)).all()


@needs_libsvm
@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_probabilities_cross_in_both_directions(labels):
    X, y, Z = written(labels)
    allowed = 1e-6 if len(labels) == 2 else 5e-3  # LIBSVM stops its coupling early
    model = wm.SVC(probability=True, class_weight={labels[0]: 3}).fit(sparse.csr_array(X), y)
    wm.save_libsvm(model, "model")
    np.testing.assert_allclose(their_chances(), model.predict_proba(Z), atol=allowed)
    succeed(theirs, "train", "-b", 1, f"-w{labels[0]}", 3, "train", "model")
    loaded = wm.load_libsvm("model")
    np.testing.assert_allclose(their_chances(), loaded.predict_proba(Z), atol=allowed)
    voting = wm.load_libsvm("model", probability=False)
    assert not hasattr(voting, "predict_proba")
    assert (voting.margins(Z) == loaded.margins(Z)).all()


@given(st.permutations(range(4)))
def test_reordering_the_labels_keeps_every_pairs_score(order):
    X, y = sample([1, 2, 3, 4], rows=60)
    model = wm.SVC(probability=True).fit(X, y)
    wm.save_libsvm(model, "model")
    LibsvmFile.read("model").reordered(np.array(order)).write("model")
    assert LibsvmFile.read("model").label.tolist() == [1 + place for place in order]
    np.testing.assert_allclose(wm.load_libsvm("model").predict_proba(X), model.predict_proba(X))


def test_a_search_is_saved_as_its_best_model():
    X, y = sample([0, 1])
    search = wm.SVCCV(Cs=[1], gammas=[0.1, 1], cv=2).fit(X, y)
    wm.save_libsvm(search, "model")
    assert (wm.load_libsvm("model").predict(X) == search.predict(X)).all()


@pytest.mark.parametrize(
    ("model", "targets", "reason"),
    [
        (wm.SVC(), lambda y: y.astype(str), "labels are 32-bit integers"),
        (wm.SVC(), lambda y: y * 2**40, "labels are 32-bit integers"),
        (wm.SVC(kernel="laplacian"), None, "no kernel 'laplacian'"),
        (wm.SVC(kernel=RBF() + Linear()), None, "no kernel"),
        (wm.SVC(kernel=RBF([1, 2, 3, 4, 5, 6])), None, "no kernel"),
        (wm.SVC(kernel=RBF(columns=[0, 1])), None, "no kernel"),
        (wm.SVC(kernel=rbf_kernel), None, "no kernel"),
        (wm.SVC(multi_class="ovr"), None, "only one against one"),
        (wm.SVC(break_ties=True), None, "breaking of ties"),
        (wm.SVR(), lambda y: np.column_stack([y, y]), "one target only"),
        (wm.LinearSVC(), None, "widemargin.LinearSVC is not among"),
        (svm.SVC(), None, "sklearn.SVC is not among"),
        (make_pipeline(StandardScaler(), wm.SVC()), None, "scaling"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(model, targets, reason):
    X, y = sample([1, 2, 3], rows=30)
    Path("model").write_text("earlier")
    with pytest.raises(ValueError, match=reason):
        wm.save_libsvm(model.fit(X, targets(y) if targets else y), "model")
    assert Path("model").read_text() == "earlier"


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVCCV()])
def test_an_unfitted_model_is_refused(model):
    with pytest.raises(NotFittedError):
        wm.save_libsvm(model, "model")


def test_what_no_estimator_can_hold_is_refused():
    for rows, features, reason in [
        ("1 1:1\n1 1:2\n", None, "one class only"),
        ("1 0:1\n2 1:2\n", None, "indices from 0 to 1"),
        ("1 1:1\n2 5:2\n", 4, "indices from 1 to 5"),
        ("1 1:1\n2 2000000000:2\n", None, "may be up to"),
    ]:
        Path("train").write_text(rows)
        succeed(ours, "train", "train", "model")
        with pytest.raises(ValueError, match=reason):
            wm.load_libsvm("model", features)


@pytest.fixture(params=["-b 1 -t 1", "-s 3 -b 1", "-t 4"])
def model_text(request):
    X, y = sample([3, 1, 2], rows=9)
    for name in ("train", "test"):
        if "-t 4" in request.param:
            write_kernel(name, rbf_kernel(X), y)
        else:
            write_rows(name, X[:, :2], y)
    succeed(ours, "train", *request.param.split(), "train", "model")
    return Path("model").read_text()


def test_a_model_that_is_cut_anywhere_is_refused_by_line(model_text):
    for length in range(0, len(model_text), 3):
        Path("model").write_text(model_text[:length])
        outcome = ours("predict", "test", "model", "out")
        assert outcome.status == 1
        assert "cut short or damaged at line" in outcome.err


def test_a_damaged_model_gives_answers_or_a_message(model_text):
    random, refusals = np.random.default_rng(0), 0
    words = ["", "0", "-1", "1e308", "1e999", "nan", "2147483647", "9" * 30, "x", "\n", "é", "0:0"]
    words += ["nu_svr", "one_class", "precomputed", "rbf", "\nlabel 1 2\n", "\nprobB 1\n", "2.5"]
    for _ in range(250):
        parts = model_text.replace("\n", " \n ").split(" ")
        parts[random.integers(min(len(parts), 70))] = random.choice(words)
        Path("model").write_text(" ".join(parts), "utf-8")
        outcome = ours("predict", "-b", int("probA" in model_text), "test", "model", "out")
        refusals += outcome.status
        if outcome.status:
            assert "at line" in outcome.err or "overflow" in outcome.err
        else:
            assert "nan" not in Path("out").read_text()
    assert refusals > 100


def test_windows_line_ends_give_the_same_answers(model_text):
    succeed(ours, "predict", "test", "model", "wanted")
    for name in ("model", "test"):
        Path(name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    succeed(ours, "predict", "test", "model", "out")
    assert Path("out").read_text() == Path("wanted").read_text()
