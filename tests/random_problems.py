"""Seeded, awkward problems, each judged in float64 by code that shares nothing with the package.

`python tests/random_problems.py FIRST END` runs a range of seeds and prints each fault.
"""

import sys
import time
import warnings
from collections import Counter
from itertools import combinations

import numpy as np
from reference import dense, full_coefficients, kkt_violation
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm

KINDS = ["SVC", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]
KERNELS = ["rbf", "rbf", "linear", "poly", "sigmoid", "laplacian", "perceptron"]
CLEAR_ERRORS = ("cannot be separated", "infeasible", "too small", "overflow", "two classes")
SLOW_SECONDS = 20


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draw_rows(rng):
    rows, columns = pick(rng, 3, 8, 30, 30, 120, 120, 400, 1100), pick(rng, 1, 2, 5, 20, 70)
    X = rng.normal(size=(rows, columns))
    X = pick(rng, X, X, X.round(), X * (rng.random(X.shape) < 0.15), X**3)
    signal = np.sin(X[:, 0]) + X[:, -1] + pick(rng, 0, 0.3, 3) * rng.normal(size=rows)
    if rng.random() < 0.3:  # copies, whose targets need not agree
        X[rows // 2 :] = X[rng.integers(rows // 2, size=rows - rows // 2)]
    if rng.random() < 0.2:
        X[:, rng.integers(columns)] = pick(rng, 0.0, 7.0)
    if rng.random() < 0.2:
        X = X * 10 ** rng.uniform(-2, 2, columns)
    X = (X + pick(rng, 0, 0, 0, 10, 1e4)) * pick(rng, 1, 1, 1, 1, 1e-6, 1e-2, 1e2, 1e5)
    weights = pick(
        rng, np.ones(rows), rng.integers(0, 4, rows) * 1.0, 10 ** rng.uniform(-3, 3, rows)
    )
    weights[0] = weights[0] or 1.0
    return X.astype(pick(rng, np.float64, np.float64, np.float32)), signal, weights


def draw(seed):
    rng = np.random.default_rng(seed)
    (X, signal, weights), kind = draw_rows(rng), pick(rng, *KINDS)
    y = signal * pick(rng, 1, 1, 1e-3, 1e3) + pick(rng, 0, 0, 1e4)
    if "SVC" in kind:
        y = signal.argsort().argsort() * pick(rng, 2, 2, 3) // len(signal)
        y = y if rng.random() < 0.8 else (signal.argsort().argsort() <= len(y) // 20) * 1
    options = {"tol": pick(rng, 1e-3, 1e-3, 1e-3, 1e-1, 1e-6)}
    if kind.startswith("Nu") or kind == "OneClassSVM":
        options["nu"] = pick(rng, 0.01, 0.1, 0.5, 0.9, 1.0)
    if kind not in ("NuSVC", "OneClassSVM"):
        options["C"] = pick(rng, 1e-5, 0.01, 1, 1, 10, 1e3, 1e6, np.inf if kind == "SVC" else 100)
    if kind in ("SVR", "LinearSVR"):
        options["epsilon"] = pick(rng, 0, 0.1, 10)
    if kind.startswith("Linear"):
        loss = "hinge" if kind == "LinearSVC" else "epsilon_insensitive"
        options["loss"] = pick(rng, loss, f"squared_{loss}")
    else:
        spread = X.astype(float).var(axis=0).sum() or 1.0
        kernel = pick(rng, *KERNELS[: -1 if kind == "OneClassSVM" else None])
        gamma = pick(rng, 1e-4, 0.1, 1, 1, 10, 1e3) / spread ** (
            0.5 if kernel == "laplacian" else 1
        )
        if kernel in ("poly", "sigmoid"):
            gamma = pick(rng, 0.01, 1, 10) / ((X.astype(float) ** 2).sum(axis=1).mean() or 1.0)
        options |= {"kernel": kernel, "gamma": gamma, "coef0": pick(rng, 0, 1, -0.5)}
        options |= {"degree": pick(rng, 1, 2, 3, 5), "cache_size": pick(rng, None, None, 0.05)}
    rows = sparse.csr_array(X) if rng.random() < 0.25 else X
    return getattr(wm, kind)(**options), rows, y, weights


def gram(model, X):
    if model.kernel in ("rbf", "laplacian"):
        distances = cdist(X, X, "sqeuclidean" if model.kernel == "rbf" else "cityblock")
        return np.exp(-model.gamma * distances)
    if model.kernel == "perceptron":
        return -cdist(X, X)
    if model.kernel == "linear":
        return X @ X.T
    inner = model.gamma * X @ X.T + model.coef0
    return np.tanh(inner) if model.kernel == "sigmoid" else inner**model.degree


def machines(model, y):
    """Each machine's rows, targets and coefficients."""
    beta = full_coefficients(model, len(y))
    if not hasattr(model, "classes_"):
        return [(np.arange(len(y)), y * (not isinstance(model, wm.OneClassSVM)), beta[0])]
    if len(beta) == 1:
        return [(np.arange(len(y)), 2.0 * y - 1, beta[0])]
    found = []
    for i, j in combinations(range(len(beta) + 1), 2):
        rows = np.flatnonzero((y == i) | (y == j))
        is_first = y[rows] == i
        found.append((rows, 2.0 * is_first - 1, np.where(is_first, *beta[[j - 1, i]][:, rows])))
    return found


def violation(model, pull, beta, targets, weights):
    name, zeros = type(model).__name__, 0 * weights
    if name == "OneClassSVM":
        assert np.isclose(beta.sum(), model.nu * weights.sum(), 1e-8, 0)
        return kkt_violation(pull, beta, zeros, weights) / min(1, beta.sum())
    cancelled = 1e-14 * model.C * weights.sum() if name == "NuSVR" else 0
    assert abs(beta.sum()) <= 1e-8 * np.abs(beta).sum() + cancelled
    bounds = np.abs(beta).sum() / (model.nu * weights.sum()) if name == "NuSVC" else model.C
    bounds = np.where(weights > 0, bounds, 0) * weights
    if "SVC" in name:
        box = np.where(targets < 0, -bounds, 0), np.where(targets > 0, bounds, 0)
        groups = [targets > 0, targets < 0] if name == "NuSVC" else [targets != 0]
        return max(kkt_violation(pull[g], beta[g], box[0][g], box[1][g]) for g in groups)
    up, down = (beta.clip(min=0), zeros, bounds), (beta.clip(max=0), -bounds, zeros)
    if name == "NuSVR" and np.abs(beta).sum() >= model.nu * bounds.sum() * (1 - 1e-9):
        return max(kkt_violation(pull, *up), kkt_violation(pull, *down))
    tube = model.epsilon if name == "SVR" else 0  # with budget to spare, the tube has no width
    both = map(np.concatenate, zip(up, down, strict=True))
    return kkt_violation(np.r_[pull - tube, pull + tube], *both) / (1 if name == "SVR" else 2)


def check_kernel_model(model, rows, y, weights):
    X = dense(rows).astype(float)
    is_centred = model.kernel == "linear" and not isinstance(model, wm.OneClassSVM)
    K, margins = gram(model, X - is_centred * X[0]), model.margins(rows).reshape(len(y), -1)
    for number, (own, targets, beta) in enumerate(machines(model, y)):
        if not beta.any() and hasattr(model, "classes_"):
            assert len(set(targets[weights[own] > 0])) < 2
            continue
        block = K[np.ix_(own, own)]
        values = block @ beta
        # What float64 itself cannot resolve, in the check as in the model.
        rounding = 1e-14 * ((np.abs(block) @ np.abs(beta)).max() + np.abs(targets).max())
        rounding *= 10 if model.kernel == "linear" else 1  # it is w that is kept, and proved
        if isinstance(model, wm.NuSVR):  # a row's two variables may be large, and cancel
            rounding += 1e-18 * model.C * weights.max() * np.abs(block).max()
        found = violation(model, targets - values, beta, targets, weights[own])
        assert found <= model.tol + 100 * rounding, f"KKT violation {found:.3g}"
        errors = margins[own, number] - values - model.intercept_[number]
        if is_centred:  # the intercept takes up the centring
            errors -= errors.mean()
            rounding += 1e-15 * (np.abs(X) @ np.abs(dense(model.coef_)[number])).max()
        assert np.abs(errors).max() <= min(model.tol, 1e-3) + 100 * rounding, "wrong scores"


def check_linear_model(model, rows, y, weights):
    """Its objective is what it says, and no worse than scikit-learn's, or than any nearby."""
    from sklearn import svm

    X, is_tube = dense(rows).astype(float), isinstance(model, wm.LinearSVR)
    centre = X.mean(axis=0)

    def objective(normals, intercepts, shift=0.0):
        normals = np.atleast_2d(normals)
        scores = (X - shift) @ normals.T + intercepts
        signs = np.where(y[:, None] == (np.arange(len(normals)) if len(normals) > 1 else 1), 1, -1)
        slack = np.abs(y[:, None] - scores) - model.epsilon if is_tube else 1 - signs * scores
        losses = slack.clip(min=0) ** (2 if "squared" in model.loss else 1)
        return (normals**2).sum() / 2 + model.C * (weights @ losses).sum()

    if not is_tube and not np.bincount(y, weights).all():  # that class's machine is a constant
        assert np.bincount(y, weights)[model.predict(rows)].all()
        return
    own = objective(model.coef_, model.intercept_)
    sizes = np.abs(X).max(axis=0) @ np.abs(np.atleast_2d(model.coef_)).max(axis=0) + np.abs(y).max()
    rounding = 1e-13 * model.C * weights.sum() * sizes * (1 + sizes * ("squared" in model.loss))
    assert abs(own - model.objective_) <= 1e-6 * own + rounding, "wrong objective"
    options = {k: v for k, v in model.get_params().items() if k in ("C", "loss", "epsilon")}
    peer = getattr(svm, type(model).__name__)(**options, max_iter=100, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        peer.set_params(dual=True).fit(X - centre, y, weights)
    if np.shape(peer.coef_) == np.shape(model.coef_):
        best = objective(peer.coef_, peer.intercept_, centre)
        assert own * (1 - model.tol) <= best + rounding, f"objective {own:.6g} above {best:.6g}"


def judge(seed):
    """One of "right", "warned" and "refused". Anything else raises."""
    model, rows, y, weights = draw(seed)
    with warnings.catch_warnings(record=True, action="error"):
        try:
            model.fit(rows, y, sample_weight=weights)
        except ConvergenceWarning:
            return "warned"
        except ValueError as error:
            if any(words in str(error) for words in CLEAR_ERRORS):
                return "refused"
            raise
    check = check_kernel_model if hasattr(model, "kernel") else check_linear_model
    check(model, rows, y, weights)
    return "right"


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:3])):
        began = time.process_time()
        try:
            outcome = judge(seed)
        except Exception as error:
            outcome = f"FAULT {error!r:.100}"
        outcomes[outcome.split()[0]] += 1
        seconds = time.process_time() - began
        if outcome not in ("right", "refused") or seconds > SLOW_SECONDS:
            model, rows, *_ = draw(seed)
            print(seed, outcome, f"{seconds:.1f} s", rows.shape, *repr(model).split(), flush=True)
    print(dict(outcomes))
