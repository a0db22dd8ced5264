"""Fits on a real cluster of worker processes, against the same fits in one process."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import chunked, local_cluster, wait_until
from distributed import get_worker
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, classifier_violation, dense, waves
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin.backends import cache, spread_matrix
from widemargin.estimators.spread import spread_rows
from widemargin.runtime.cluster import Cluster
from widemargin.solvers import decomposition, workspace

SIZES = (70, 0, 1, 169)  # the rows are sorted by target, so some chunks hold one class


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_cluster() as client:
        yield client


@pytest.fixture(autouse=True)
def every_product_travels(monkeypatch):
    """Otherwise problems as small as these would be solved on the client alone."""
    monkeypatch.setattr(spread_matrix, "CYCLES_OF_A_TRIP", 0)
    monkeypatch.setattr(decomposition, "TINY_CYCLES", 0)
    monkeypatch.setattr(cache, "LARGEST_COSTLY_WHOLE", 150)
    monkeypatch.setattr(workspace.Workspace, "block_entries", 128)
    monkeypatch.setattr("widemargin.backends.cache.WARM_BYTES", 0)


def data_for(model, classes=3):
    X, y = blobs(0, 240, 4, classes) if is_classifier(model) else waves(0, 240, 4)
    order = y.argsort(kind="stable")
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], 240)
    weights[70] = 0  # a whole chunk
    return X[order] * (np.abs(X[order]) > 0.3), y[order], weights


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same(spread, local, X, atol=2e-3):
    assert spread.objective_ == pytest.approx(local.objective_, rel=1e-4)
    np.testing.assert_allclose(scores(spread, X), scores(local, X), atol=atol)


EXACT, PRIMAL = {"tol": 1e-4}, {"tol": 1e-7}
MODELS = [
    wm.SVC(class_weight="balanced", **EXACT),
    wm.NuSVC(nu=0.3, **EXACT),
    wm.SVR(**EXACT),
    wm.NuSVR(**EXACT),
    wm.OneClassSVM(nu=0.2, **EXACT),
    wm.LinearSVC(class_weight="balanced", **PRIMAL),
    wm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1, **PRIMAL),
    wm.LandmarkSVC(20, **PRIMAL),
    wm.LandmarkSVR(20, loss="squared_epsilon_insensitive", **PRIMAL),
]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_one_machine_model(model, container):
    X, y, weights = data_for(model)
    rows = chunked(container(X), SIZES, is_known=False)
    spread = clone(model).fit(rows, chunked(y, (100, 140)), chunked(weights, (5, 0, 235)))
    assert_same(spread, clone(model).fit(X, y, weights), X)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(kernel="linear", **EXACT),
        wm.SVC(multi_class="ovr", kernel="poly", **EXACT),
        wm.SVC(multi_class="crammer_singer", **EXACT),
        wm.SVC(kernel=rbf_kernel, **EXACT),
        wm.SVR(kernel="linear", **EXACT),
        wm.OneClassSVM(kernel="linear", **EXACT),
        wm.MultipleKernelSVR(**EXACT),
        wm.LinearSVC(loss="hinge", tol=1e-5),
        wm.LinearSVC(loss="logistic", intercept_scaling=2, **PRIMAL),
        wm.LinearSVC("l1", fit_intercept=False, **PRIMAL),
        wm.LinearSVC(multi_class="crammer_singer", tol=1e-5),
        wm.LinearSVR(tol=1e-5),
        wm.LandmarkSVC(10, landmarks="kmeans", penalty="l2", **PRIMAL),
    ],
    ids=lambda model: repr(model).partition(" at 0x")[0],
)
def test_other_routes(model):
    X, y, _ = data_for(model, classes=2 if getattr(model, "loss", "") == "hinge" else 3)
    X += 1
    assert_same(clone(model).fit(chunked(X, SIZES), y), clone(model).fit(X, y), X, 1e-2)


def test_the_kkt_conditions_hold_on_every_row():
    X, y = blobs(0, 600)
    model = wm.SVC(gamma=0.5, C=5).fit(da.from_array(X, (47, 2)), y)
    assert classifier_violation(model, rbf_kernel(X, gamma=0.5), y, np.full(600, 5.0)) <= 1e-3
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


def test_probabilities():
    X, y, _ = data_for(model := wm.SVC(probability=True), classes=2)
    chances = clone(model).fit(chunked(X, SIZES), y).predict_proba(chunked(X, SIZES))
    np.testing.assert_allclose(chances.compute(), model.fit(X, y).predict_proba(X), atol=0.06)


def test_wide_sparse_rows_take_conjugate_gradients():
    X = sparse.random_array((240, 5000), density=0.01, format="csr", random_state=0)
    model, y = wm.LinearSVC(**PRIMAL), np.arange(240) % 2
    assert_same(clone(model).fit(chunked(X, SIZES), y), model.fit(X, y), X)


def test_a_tall_problem_in_many_chunks_and_its_warm_start():
    X, y = blobs(0, 17_000)
    model, rows = wm.LinearSVC(warm_start=True, **PRIMAL), da.from_array(X + 1e6, (1700, -1))
    assert_same(spread := clone(model).fit(rows, y), model.fit(X + 1e6, y), X + 1e6)
    assert spread.fit(rows, y).n_iter_ == 0


@pytest.mark.parametrize("model", [wm.LinearSVC(), wm.LinearSVC("l1")], ids=repr)
def test_nothing_as_long_as_the_rows_reaches_the_client(model, monkeypatch):
    X, y = blobs(0, 10_000)
    gather, sizes = Cluster.gather, []

    def measured(cluster, futures):
        sizes.append(len(pickle.dumps(results := gather(cluster, futures))))
        return results

    monkeypatch.setattr(Cluster, "gather", measured)
    assert clone(model).fit(chunked(X, [5000] * 2), chunked(y, [5000] * 2)).score(X, y) > 0.8
    assert max(sizes) < len(y) / 2


def test_each_round_runs_where_its_rows_are(client):
    homes = sorted(client.nthreads())
    chunks = [client.submit(np.ones, 10, workers=[home], pure=False) for home in homes]
    with Cluster() as cluster:
        cluster.gather(chunks)
        for turn in [1, -1] * 10:
            assert cluster.run(lambda _: get_worker().address, chunks[::turn]) == homes[::turn]


def test_a_hard_margin():
    X, y = blobs(0, 240, noise=0)
    model = wm.LinearSVC(C=np.inf, tol=1e-5)
    assert_same(clone(model).fit(chunked(X, SIZES), y), model.fit(X, y), X, 0.5)


def test_landmark_similarities_that_do_not_fit_are_made_as_needed(monkeypatch):
    monkeypatch.setattr(Cluster, "memory", lambda self: 1000)
    X, y, _ = data_for(model := wm.LandmarkSVC(20, **PRIMAL))
    assert_same(clone(model).fit(chunked(X, SIZES), y), model.fit(X, y), X)


@pytest.mark.parametrize("model", [wm.SVC(**EXACT), wm.LinearSVC(**PRIMAL)], ids=repr)
def test_chunks_of_several_kinds(model):
    X, y, _ = data_for(model, classes=2)
    X = (4 * X).round() + 3
    kinds = iter([sparse.coo_matrix, np.asarray, np.int16, np.float32])
    rows = chunked(X, SIZES, convert=lambda chunk: next(kinds)(chunk))
    assert_same(clone(model).fit(rows, y), clone(model).fit(X, y), X)


@pytest.mark.parametrize("model", [wm.SVC(**EXACT), wm.LinearSVC(**PRIMAL)], ids=repr)
def test_a_frame_with_named_classes(model):
    X, y, weights = data_for(model)
    names = ["chunks", "b", "c", "d"]
    frame = pd.DataFrame(X, columns=names).assign(kind=np.array(list("xyz"))[y], weight=weights)
    table = dd.from_pandas(frame.assign(line=frame.index), npartitions=4)
    frame, table = frame[65:], table[table.line >= 65]  # the first partition is now empty
    spread = clone(model).fit(table[names], table.kind, table.weight)
    local = clone(model).fit(frame[names], frame.kind, frame.weight)
    assert_same(spread, local, frame[names])
    assert list(spread.feature_names_in_) == names
    assert list(spread.predict(table[names]).compute()) == list(spread.predict(frame[names]))
    expected = spread.score(frame[names], frame.kind, frame.weight)
    assert spread.score(table[names], table.kind, table.weight) == expected
    with pytest.raises(ValueError, match="feature names"):
        spread.predict(table[names[::-1]])


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_predictions_are_lazy(model):
    X, y, _ = data_for(model)
    model, rows = clone(model).fit(X, y), chunked(X, SIZES, is_known=False)
    assert isinstance(model.predict(chunked(X * np.nan, SIZES)), da.Array)
    for name in {"predict", "margins", "decision_function"} & set(dir(model)):
        lazy, expected = getattr(model, name)(rows), getattr(model, name)(X)
        assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
        np.testing.assert_allclose(lazy.compute(), expected, atol=1e-9)
    if hasattr(model, "score"):
        labels = chunked(y, SIZES, is_known=False)
        assert model.score(rows, labels) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[5], MODELS[7]], ids=repr)
def test_the_model_is_an_ordinary_one(model, client, tmp_path):
    X, y, _ = data_for(model)
    model = clone(model).fit(chunked(X, SIZES), y)
    assert b"dask" not in (pickled := pickle.dumps(model))
    assert b"distributed" not in pickled
    wm.save(model, tmp_path / "model")
    np.testing.assert_array_equal(scores(wm.load(tmp_path / "model"), X), scores(model, X))
    wait_until(lambda: not any(client.has_what().values()))


def test_landmark_features(monkeypatch):
    X, _, weights = data_for(wm.SVC())
    local = wm.LandmarkFeatures(10).fit(X, sample_weight=weights)
    with monkeypatch.context() as patch:
        patch.setattr(da.Array, "__array__", None)  # it would bring every row here
        spread = wm.LandmarkFeatures(10).fit(rows := chunked(X, SIZES), sample_weight=weights)
    np.testing.assert_allclose(spread.transform(rows).compute(), local.transform(X))


@pytest.mark.parametrize(
    "search",
    [
        wm.SVCCV(Cs=[0.1, 10], gammas=[0.1, 1], cv=3, scale=True, scoring="f1_macro"),
        wm.SVCCV(cv=2, kernel="rbf"),
        wm.SVRCV(Cs=[1, 10], gammas=[0.1, 1], epsilons=[0.1], cv=3, return_train_score=True),
    ],
    ids=["grid", "climb", "regression"],
)
def test_searches_share_out_their_grid(search, client, monkeypatch):
    X, y, weights = data_for(search)
    local = clone(search).fit(X, y, weights)
    monkeypatch.delattr("widemargin.estimators.grid.cross_validate")  # only the workers have it
    spread = clone(search).fit(chunked(X, SIZES), chunked(y, SIZES), weights)
    assert spread.best_params_ == local.best_params_
    expected = local.cv_results_["mean_test_score"]
    np.testing.assert_allclose(spread.cv_results_["mean_test_score"], expected, 1e-2, 1e-2)
    assert spread.score(chunked(X, SIZES, is_known=False), y) == pytest.approx(local.score(X, y))


cuts = st.lists(st.integers(0, 30), max_size=4).map(lambda at: np.diff([0, *sorted(at), 30]))


@settings(max_examples=12)
@given(sizes=cuts, others=cuts, rows=st.lists(st.integers(0, 29)), is_sparse=st.booleans())
def test_rows_are_found_however_they_are_cut(sizes, others, rows, is_sparse):
    X, rows = np.arange(60.0).reshape(30, 2), np.array(rows, int)
    with Cluster() as cluster:
        spread = spread_rows(
            wm.SVC(), chunked(sparse.csr_array(X) if is_sparse else X, sizes), cluster
        )
        column = spread.aligned("y", chunked(X[:, 0], others))
        spread.even_out()
        np.testing.assert_array_equal(column[rows], X[rows, 0])
        np.testing.assert_array_equal(dense(spread[rows]), X[rows])
        assert list(spread.bounds) == [0, 15, 30]


def spoiled(values):
    values = np.array(values, float)
    values[200] = np.nan
    return values


@pytest.mark.parametrize("estimator", [wm.SVC, wm.LinearSVC])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (chunked(spoiled(X), SIZES), y), "NaN"),
        (lambda X, y: (chunked(X, SIZES), chunked(spoiled(y), SIZES)), "NaN"),
        (lambda X, y: (chunked(X, SIZES), chunked(y[1:], [239])), "239"),
        (lambda X, y: (chunked(X, SIZES), 0 * y), "1 class"),
        (lambda X, y: (chunked(X, SIZES), None), "requires y"),
        (lambda X, y: (chunked(X, SIZES), y, 0 * y), "weights are zero|positive weights"),
        (lambda X, y: (chunked(X, SIZES), y, y - 1), "Negative"),
        (lambda X, y: (chunked(X[:0], [0]), y[:0]), "no rows"),
        (lambda X, y: (chunked(y, SIZES), y), "two dimensions"),
        (lambda X, y: (chunked(X, SIZES, convert=lambda c: c[:, : len(c)]), y), "has 4 columns"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(estimator, spoil, message, client):
    arguments = spoil(*data_for(estimator())[:2])
    with pytest.raises(ValueError, match=message) as caught:
        estimator().fit(*arguments)
    wait_until(lambda: not any(client.has_what().values()))
    assert caught.tb  # which a notebook also keeps


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wm.SVC(kernel="precomputed"), "precomputed kernel must be in one process"),
        (wm.LinearSVC("l1", "hinge"), "linear programme"),
        (wm.SVC(device="cuda"), "workers' CPUs"),
        (wm.SVCCV(device="cuda"), "workers' CPUs"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused(model, message, monkeypatch):
    monkeypatch.setattr("widemargin.estimators.base.Device", lambda *_: None)  # as if it had a GPU
    X, y, _ = data_for(model)
    with pytest.raises(ValueError, match=message):
        model.fit(chunked(X, SIZES), y)
