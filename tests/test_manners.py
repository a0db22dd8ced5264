"""Life among scikit-learn's tools, threads and processes."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from reference import blobs, waves
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

import widemargin
from widemargin import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    LandmarkFeatures,
    LandmarkSVC,
    LandmarkSVR,
    LinearSVC,
    LinearSVR,
    MultipleKernelSVC,
    MultipleKernelSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
)
from widemargin.kernels import RBF, Linear
from widemargin.runtime.threads import single_threaded_blas

KERNEL_MACHINES = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
IMPOSSIBLE = {NuSVC: {"check_class_weight_classifiers": "weights of 1e7 to 1 make nu infeasible"}}


@parametrize_with_checks(
    [
        *(estimator() for estimator in KERNEL_MACHINES if estimator is not NuSVC),
        NuSVC(nu=0.35),  # some of the checks' classes are too unequal for the default
        SVC(kernel="linear"),
        SVC(kernel="precomputed"),
        LinearSVC(),
        LinearSVC(loss="logistic"),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
        SVC(probability=True),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        SVC(kernel=RBF() + Linear()),
        MultipleKernelSVC(),
        MultipleKernelSVR(),
        SVCCV(Cs=[1, 10], gammas=[0.1], cv=2),
        SVRCV(Cs=[1, 10], gammas=[0.1], epsilons=[0.1], cv=2),
        LandmarkFeatures(20),
        LandmarkSVC(),
        LandmarkSVR(),
    ],
    expected_failed_checks=lambda estimator: IMPOSSIBLE.get(type(estimator), {}),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("estimator", [*KERNEL_MACHINES, LinearSVC, LinearSVR])
def test_has_the_parameters_and_attributes_of_its_namesake(estimator):
    X, y = blobs()
    ours, theirs = estimator().fit(X, y), getattr(svm, estimator.__name__)().fit(X, y)
    assert set(theirs.get_params()) <= set(ours.get_params())
    assert {name for name in vars(theirs) if name[0] != "_" and name[-1] == "_"} <= set(dir(ours))


def test_pipeline_search_and_pickle():
    X, y = blobs(classes=3)
    frame = pd.DataFrame(X, columns=list("abc"))
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler(), module.SVC()), {"svc__C": [0.1, 10]}, n_jobs=-1
        )
        for module in (widemargin, svm)
    ]
    ours, theirs = (search.fit(frame, y) for search in searches)
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))
    expected = ours.decision_function(frame)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).decision_function(frame), expected
    )


def test_a_callable_sees_blocks_and_never_the_whole_matrix():
    X, y = blobs(rows=2500)
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return rbf_kernel(A, B, gamma=0.5)

    scores = SVC(kernel=kernel).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, SVC(gamma=0.5).fit(X, y).decision_function(X), atol=5e-3)
    assert max(sizes) <= 1024**2


def fitted_scores(seed, n_jobs=2):
    X, y = blobs(seed, 3000, classes=2 + seed % 2 * 6)
    return [m(n_jobs=n_jobs).fit(X, y).decision_function(X) for m in (SVC, LinearSVC)]


def test_the_same_bits_in_threads_and_forks():
    expected, blas = [fitted_scores(seed) for seed in range(4)], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fitted_scores, range(4))), expected)
    assert threadpool_info() == blas
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            np.testing.assert_equal(pool.map_async(fitted_scores, range(4)).get(120), expected)


def test_any_thread_may_limit_blas_and_any_other_restore_it():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with single_threaded_blas():
        limited = counts()
    before = counts()
    with ThreadPoolExecutor(1) as pool:
        aside, here = single_threaded_blas(), single_threaded_blas()
        pool.submit(aside.__enter__).result()
        assert counts() == limited
        with here:
            pool.submit(aside.__exit__, None, None, None).result()
            assert counts() == limited
        assert counts() == before


@pytest.mark.parametrize("estimator", KERNEL_MACHINES)
def test_warm_start(estimator):
    X, y = waves(rows=400) if "SVR" in estimator.__name__ else blobs(rows=400, classes=3)
    cold = estimator().fit(X, y)
    model = estimator(warm_start=True, max_iter=20)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    model.set_params(max_iter=-1).fit(X, y)
    np.testing.assert_allclose(model.margins(X), cold.margins(X), atol=1e-2)
    assert np.sum(model.fit(X, y).n_iter_) <= np.sum(cold.n_iter_) / 10
    for value in (0.7, 0.3):
        change = {"nu" if hasattr(model, "nu") else "C": value}
        expected = estimator(**change).fit(X, y).margins(X)
        np.testing.assert_allclose(
            model.set_params(**change).fit(X, y).margins(X), expected, atol=2e-2
        )
    np.testing.assert_array_equal(model.fit(X[:90], y[:90]).shape_fit_, (90, 3))


@pytest.mark.parametrize("estimator", [SVC, LinearSVC])
def test_silent_unless_verbose(estimator, capfd):
    estimator().fit(*blobs())
    assert capfd.readouterr() == ("", "")
    estimator(verbose=True).fit(*blobs())
    out, err = capfd.readouterr()
    assert (out, "100%" in err, "gap" in err) == ("", True, True)


ENDLESS_FIT = """
import numpy as np
from widemargin import SVC
rng = np.random.default_rng(0)
X, y = rng.normal(size=(400_000, 8)), rng.integers({classes}, size=400_000)
SVC().fit(X[:3000], y[:3000])
print(flush=True)
try:
    SVC(C=1000).fit(X, y)
except KeyboardInterrupt:
    print("interrupted", SVC().fit(X[:50], y[:50]).fit_status_)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("classes", [2, 3])
def test_ctrl_c_ends_a_fit_that_would_take_hours(classes):
    command = [sys.executable, "-c", ENDLESS_FIT.format(classes=classes)]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted 0\n"
        finally:
            child.kill()


def test_demo():
    command = [sys.executable, "-c", "from widemargin.cli.main import main; main()", "demo"]
    lines = subprocess.check_output(command, text=True).splitlines()
    ours, theirs = (float(line.split()[-1][:-1]) for line in lines if "%" in line)
    assert ours == pytest.approx(theirs, abs=0.2)
    assert ours > 97
    assert any("KKT violation" in line for line in lines)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_a_frame_of_numbers_is_checked_like_any_other(kind):
    X, y = blobs(0, 90, 3, 3)
    X[:, 1] = X[:, 1].round()
    frame = pd.DataFrame(X, columns=list("abc")).astype({"b": np.int8})
    model = kind().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abc")
    np.testing.assert_allclose(model.margins(frame), kind().fit(X, y).margins(X), atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("cba")])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame.assign(c=np.nan))
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(
    "model",
    [
        *(getattr(widemargin, name)() for name in widemargin.__all__ if name.endswith(("C", "R"))),
        SVC(probability=True),
        SVC(kernel="linear"),
        SVC(multi_class="crammer_singer"),
        LinearSVC(loss="hinge"),
        LinearSVC(penalty="l1"),
        SVCCV(Cs=[1, 2], gammas=[0.1]),
    ],
    ids=lambda model: repr(model)[:40],
)
def test_a_fit_leaves_no_arrays_for_the_garbage_collector(model):
    """It runs seldom, so a loop of fits would take ever more memory."""
    X, y = blobs(0, 1500, classes=3)
    model.fit(X, y).predict(X)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        model.fit(X, y).predict(X)
        gc.collect()
        held = [part for part in gc.get_referents(*gc.garbage) if isinstance(part, np.ndarray)]
        assert not held, {type(item) for item in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
