"""Weighted summaries of the rows, with no copy of a dense table."""

import numpy as np
from scipy import sparse

from widemargin.runtime.arrays import Array, Rows, read_only
from widemargin.runtime.compiler import compiled, reducing
from widemargin.runtime.simd import at


def mean_and_variance(
    X: Rows, rows: Array, weights: Array, columns: Array | None
) -> tuple[float, float]:
    """Of all the values in the given rows and columns taken together, each row with its weight."""
    X = X if columns is None else X[:, columns]
    X = X if X.dtype in (np.float32, np.float64) else X.astype(np.float64)
    shares = weights / (weights.sum() * X.shape[1])
    if sparse.issparse(X):
        values, starts, ends = X.data, X.indptr[rows], X.indptr[rows + 1]
    else:
        values, starts, ends = X.reshape(-1), rows * X.shape[1], (rows + 1) * X.shape[1]
    job = (read_only(values), starts.astype(np.int64), ends.astype(np.int64), X.shape[1], shares)
    mean, _ = _moments(*job, 0.0)
    drift, spread = _moments(*job, mean)
    return mean + drift, max(spread - drift * drift, 0.0)


@reducing
def _moments(
    values: Array, starts: Array, ends: Array, width: int, shares: Array, origin: float
) -> tuple[float, float]:
    first = second = 0.0
    for r in range(len(starts)):
        zeros = width - (ends[r] - starts[r])
        total, squares = -origin * zeros, origin * origin * zeros
        for k in range(starts[r], ends[r]):
            deviation = np.float64(at(values, k)) - origin
            total, squares = total + deviation, squares + deviation * deviation
        first, second = first + shares[r] * total, second + shares[r] * squares
    return first, second


def all_finite(X: Array) -> bool:
    return X.dtype.kind != "f" or _is_finite(read_only(X).reshape(-1))


@compiled
def _is_finite(values: Array) -> bool:
    finite = True
    for k in range(len(values)):
        finite &= abs(values[k]) < np.inf
    return finite


def check_symmetric(X: Array) -> None:
    some = slice(None, None, max(1, len(X) // 32))
    if np.abs(X[some] - X[:, some].T).max() > 1e-4 * np.abs(X[some]).max():
        raise ValueError("A precomputed kernel matrix must be symmetric, and this one is not.")
