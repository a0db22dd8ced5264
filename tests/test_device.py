"""The GPU back end, on PyTorch's CPU device and, where there is one, on a GPU."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import blobs, classifier_violation, waves
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin.backends.choice import matrix_of
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron, Polynomial, Sigmoid
from widemargin.kernels.base import Features
from widemargin.runtime.arrays import Ragged
from widemargin.runtime.device import Device
from widemargin.runtime.threads import Team
from widemargin.solvers import device_workspace

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
KERNELS = [
    RBF(0.1),
    Linear(),
    Polynomial(2, 0.1, 1.0),
    Laplacian(0.05),
    Laplacian(0.2, "euclidean"),
    Perceptron(),
    2 * RBF(0.3, columns=[0, 1]) + Laplacian(0.05) * Linear(columns=[1, 2]),
]
TIGHT = 0.2  # megabytes: rows are streamed, and tiles hold about a thousand values


@pytest.fixture(scope="module", params=["torch:cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # these tensors are tiny
    yield request.param
    torch.set_num_threads(threads)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(device_workspace, "SMALLEST_BLOCK", 64)
    monkeypatch.setattr(device_workspace, "LARGEST_BLOCK", 128)
    monkeypatch.setattr("widemargin.solvers.decomposition.TINY_CYCLES", 0)


def assert_same_model(model, device, X, y, **options):
    here, there = (
        clone(model).fit(X, y),
        clone(model).set_params(device=device, **options).fit(X, y),
    )
    np.testing.assert_allclose(there.margins(X), here.margins(X), atol=30 * model.tol)
    assert getattr(there, "kkt_violation_", 0) <= model.tol


@pytest.mark.parametrize("kernel", [*KERNELS, Sigmoid(0.01)], ids=repr)
@pytest.mark.parametrize("megabytes", [None, TIGHT])
@pytest.mark.parametrize(("columns", "filled"), [(3, 1.0), (40, 1.0), (60, 0.1)])
def test_products_and_blocks_equal_the_plain_matrix(device, kernel, megabytes, columns, filled):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, columns)) * (rng.random((150, columns)) < filled) + (filled == 1)
    kernel = kernel.bind(Features(columns, None, lambda _: 1.0))
    K, team = kernel.block(X, X), Team(2, device=Device(device, megabytes))
    exact = matrix_of(kernel, X, np.arange(150), team)
    sources = Ragged.join([rng.permutation(150)[:size] for size in (70, 0, 9, 33)])
    targets = Ragged.join([rng.permutation(150)[:size] for size in (41, 5, 150, 0)])
    weights = rng.normal(size=(112, 2))
    blocks = [K[np.ix_(sources.segment(s), targets.segment(s))] for s in range(4)]
    sums = [b.T @ w for b, w in zip(blocks, np.split(weights, sources.bounds[1:-1]), strict=True)]
    for matrix in (exact, exact.fast):
        error = np.abs(K).max() * (3e-6 if matrix.dtype == np.float32 else 1e-7)
        for _ in range(2):
            product = matrix.product(sources, targets, weights, team)
            np.testing.assert_allclose(product, np.vstack(sums), atol=10 * error)
            out = np.zeros((112, 160), matrix.dtype)
            matrix.fill(sources, targets, out.ravel(), np.arange(112) * 160, team)
            np.testing.assert_allclose(out[70:79], np.pad(blocks[2], [(0, 0), (0, 10)]), atol=error)
            matrix.keep_values()


@given(st.integers(0, 999), st.integers(-4, 5), st.sampled_from([0, 1e3]))
def test_halves_keep_float32s_precision_at_any_scale(device, seed, power, outlier):
    X = np.random.default_rng(seed).normal(size=(40, 20)) * 10.0**power
    X[0] *= 1 + outlier * (power < 0)
    team, rows = Team(device=Device(device)), Ragged.single(np.arange(40))
    matrix = matrix_of(Linear(), X, rows.items, team).fast
    lengths = np.linalg.norm(X, axis=1)
    errors = np.abs(matrix.product(rows, rows, np.eye(40), team) - X @ X.T)
    assert (errors <= 3e-6 * np.outer(lengths, lengths)).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
def test_every_formulation_and_kernel(device, small_blocks, kind, kernel):
    if kind is wm.OneClassSVM and isinstance(kernel, Perceptron):
        kernel = RBF(1.0)
    X, y = waves(rows=300, columns=6) if "SVR" in kind.__name__ else blobs(0, 400, 6, classes=3)
    assert_same_model(kind(kernel=kernel, tol=1e-4), device, X + 1, y, cache_size=4)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(multi_class="ovr", class_weight="balanced", tol=1e-4),
        wm.SVC(multi_class="crammer_singer", tol=1e-4),
        wm.SVC(C=np.inf, gamma=2.0, tol=1e-4),
        wm.SVC(C=1e4, gamma=0.05, tol=1e-4),
        wm.SVC(tol=1e-9),
        wm.MultipleKernelSVC([RBF(0.1), Laplacian(0.1)], p=2),
        wm.LandmarkSVC(40, tol=1e-4),
        wm.LandmarkSVC(40, loss="logistic", penalty="l2", tol=1e-4),
        wm.LandmarkSVR(40, tol=1e-3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("megabytes", [None, TIGHT])
def test_the_other_machines(device, small_blocks, model, megabytes):
    assert_same_model(model, device, *blobs(1, 330, 5, classes=3), cache_size=megabytes)


@pytest.mark.parametrize("megabytes", [None, 1])
def test_sparse_rows_and_a_float64_proof(device, small_blocks, megabytes):
    X = sparse.random_array((500, 300), density=0.03, format="csr", rng=0)
    y = X @ np.random.default_rng(0).normal(size=300) > 0
    model = wm.SVC(C=5, gamma=0.3, device=device, cache_size=megabytes).fit(X, y)
    violation = classifier_violation(model, rbf_kernel(X, gamma=0.3), y, np.full(500, 5.0))
    assert model.kkt_violation_ == pytest.approx(violation, abs=1e-9)
    assert violation <= model.tol


def test_a_start_from_a_sample(device):
    assert_same_model(wm.SVC(), device, *blobs(2, 6500, noise=1.5))


def test_probabilities_and_landmark_features(device, small_blocks):
    X, y = blobs(3, 300, classes=3)
    here, there = (wm.SVC(probability=True, device=name).fit(X, y) for name in ("cpu", device))
    np.testing.assert_allclose(there.predict_proba(X), here.predict_proba(X), atol=0.02)
    here, there = (
        wm.LandmarkFeatures(20, device=name).fit_transform(X) for name in ("cpu", device)
    )
    np.testing.assert_allclose(there, here, atol=1e-12)


@pytest.mark.parametrize("kind", [wm.SVCCV, wm.SVRCV])
def test_searches(device, small_blocks, kind):
    X, y = blobs(4, 400, classes=3)
    search = kind(Cs=[0.3, 3], gammas=[0.1, 1], cv=3, tol=1e-4)
    here, there = (clone(search).set_params(device=name).fit(X, y) for name in ("cpu", device))
    for name in ("mean_test_score", "std_test_score"):
        np.testing.assert_allclose(
            there.cv_results_[name][:4], here.cv_results_[name][:4], atol=3e-3
        )
    assert there.best_estimator_.device == device


@pytest.mark.parametrize("form", ["float64", "bfloat16", "sparse"])
def test_tensors_are_accepted(device, form):
    X, y = blobs()
    X, place = (4 * X).round(), device.removeprefix("torch:")
    rows = torch.tensor(X, device=place, requires_grad=True)
    rows = rows.to_sparse() if form == "sparse" else rows.to(getattr(torch, form))
    labels, weights = torch.tensor(y, device=place), torch.ones(len(y), device=place)
    model, plain = wm.SVC(device=device).fit(rows, labels, weights), wm.SVC().fit(X, y)
    np.testing.assert_allclose(model.margins(rows), plain.margins(X), atol=3e-3)
    assert model.score(rows, labels, weights) == plain.score(X, y)


def test_a_model_moves_to_a_machine_without_pytorch(device, tmp_path, monkeypatch):
    X, y = blobs()
    model = wm.SVC(device=device).fit(X, y)
    expected, pickled = model.decision_function(X), pickle.dumps(model)
    wm.save(model, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "torch", None)
    for copy in (pickle.loads(pickled), wm.load(tmp_path / "model")):
        with pytest.warns(UserWarning, match="Predicting on the CPU"):
            np.testing.assert_allclose(copy.decision_function(X), expected, atol=1e-9)
    with pytest.raises(ImportError, match=r'pip install "widemargin\[gpu\]"'):
        model.fit(X, y)


def test_what_is_refused(device):
    X, y = blobs()
    with pytest.raises(RuntimeError, match="needs a CUDA GPU"):
        wm.SVC(device="cuda:99").fit(X, y)
    with pytest.raises(ValueError, match="'device' parameter"):
        wm.SVC(device="gpu").fit(X, y)
    for kernel, rows in (("precomputed", X @ X.T), (rbf_kernel, X)):
        with pytest.raises(ValueError, match="needs device='cpu'"):
            wm.SVC(kernel=kernel, device=device).fit(rows, y)


@needs_cuda
def test_the_proof_holds_under_the_users_tf32_setting():
    X, y = blobs(5, 3000, 30)
    torch.set_float32_matmul_precision("medium")
    try:
        model = wm.SVC(C=10, gamma=0.03, device="cuda").fit(X, y)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert classifier_violation(model, rbf_kernel(X, gamma=0.03), y, np.full(3000, 10.0)) <= 1e-3


def test_pytorch_is_imported_only_for_a_device():
    code = "import sys, widemargin; widemargin.SVC().fit([[0], [1]], [0, 1]); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
