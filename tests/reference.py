"""Slow, obvious versions of what the package computes. They share no code with it."""

import cvxpy as cp
import numpy as np
from scipy import sparse


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def blobs(seed=0, rows=100, columns=3, classes=2, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    score = X[:, :2].sum(axis=1) + noise * rng.normal(size=rows)
    if classes == 2:
        return X, (score > 0).astype(int)
    return X, np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)


def waves(seed=0, rows=80, columns=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.sin(X[:, 0]) + 0.5 * X[:, -1] + 0.2 * rng.normal(size=rows)


def full_coefficients(model, rows):
    """`dual_coef_` with a column for every training row."""
    full = np.zeros((model.dual_coef_.shape[0], rows))
    full[:, model.support_] = dense(model.dual_coef_)
    return full


def kkt_violation(pull, beta, lower, upper):
    slop = 1e-9 * np.where(np.isfinite(upper - lower), upper - lower, 0)
    assert (beta >= lower - slop).all()
    assert (beta <= upper + slop).all()
    highest = pull[beta < upper - slop].max(initial=-np.inf)
    return max(highest - pull[beta > lower + slop].min(initial=np.inf), 0)


def classifier_violation(model, K, y, bounds):
    """Of a two-class SVC, in float64, from its public attributes."""
    signs, beta = np.where(y == model.classes_[1], 1.0, -1.0), full_coefficients(model, len(y))[0]
    assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
    lower, upper = np.where(signs < 0, -bounds, 0), np.where(signs > 0, bounds, 0)
    return kkt_violation(signs - K @ beta, beta, lower, upper)


def regressor_violation(model, K, y, bounds):
    beta = full_coefficients(model, len(y))[0]
    assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
    error, zeros = y - K @ beta, 0 * bounds
    return kkt_violation(
        np.r_[error - model.epsilon, error + model.epsilon],
        np.r_[beta.clip(min=0), beta.clip(max=0)],
        np.r_[zeros, -bounds],
        np.r_[bounds, zeros],
    )


def feature_map(K):
    """Rows whose dot products are K, so that cvxpy can solve the primal problem."""
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-12 * values.max()
    return vectors[:, kept] * np.sqrt(values[kept])


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(cp.CLARABEL)
    assert problem.status.startswith("optimal")
    return problem.value
