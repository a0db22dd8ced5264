"""Linear machines on the rows' similarities to landmarks: `f(x) = Σ θ K(landmark, x) + b`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin.backends.duplicates import find_copies
from widemargin.backends.landmarks import Similarities, similarities_of
from widemargin.backends.operator import Operator
from widemargin.backends.spread import SpreadOperator, SpreadRows
from widemargin.backends.statistics import mean_and_variance
from widemargin.backends.table import Table
from widemargin.kernels.base import Definiteness, Kernel
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings

MOST_LANDMARKS = 20_000
# A landmark that the others explain to this share of the largest squared length adds nothing
# that float64 could resolve.
REDUNDANT = 1e-10


class Basis(NamedTuple):
    """`θ[used] = matrix @ w`, where the penalty is `wᵀw`; the other θ are zero."""

    used: Array
    matrix: Array


def whitening(kernel: Kernel, landmarks: Rows, team: Team) -> Basis:
    """The basis in which `θᵀMθ` is `wᵀw`, by Cholesky with pivots, so M may be singular."""
    if kernel.definiteness == Definiteness.INDEFINITE:
        raise ValueError(
            f"The penalty θᵀMθ needs a definite kernel, and {kernel!r} is not. Use penalty='l2'."
        )
    M = similarities_of(kernel, landmarks, landmarks, team).values(team)
    is_conditional = kernel.definiteness == Definiteness.CONDITIONAL
    if is_conditional:  # seen from the first landmark it is positive; θ must then sum to zero
        M = M - M[0] - M[:, :1] + M[0, 0]
    factor, pivots, rank, _ = lapack.dpstrf(M, tol=REDUNDANT * M.diagonal().max())
    used, matrix = pivots[:rank] - 1, solve_triangular(factor[:rank, :rank], np.eye(rank))
    if is_conditional or not rank:
        return Basis(np.append(used, 0), np.vstack([matrix, -matrix.sum(axis=0)]))
    return Basis(used, matrix)


def landmark_operator(
    kernel: Kernel,
    X: Rows,
    weights: Array,
    landmarks: Rows,
    basis: Basis | None,
    settings: Settings,
) -> Operator:
    """Of the rows that have any weight. The similarities are stored if they fit."""
    used, matrix = (landmarks, None) if basis is None else (landmarks[basis.used], basis.matrix)
    if not isinstance(X, SpreadRows):
        similarities = similarities_of(kernel, X, used, settings.team, matrix)
        return similarities.take(weights.nonzero()[0]).cheapest(settings.cache_bytes, settings.team)
    operator = SpreadOperator(
        X, partial(Similarities, kernel, landmarks=used, team=Team(), basis=matrix)
    )
    if 8 * operator.rows * operator.width > X.cluster.memory() // 4:
        return operator
    stored = X.cluster.map(_values, [operator.make] * len(X.futures), X.futures)
    return SpreadOperator(X.like(stored, operator.width - 1), partial(Table, constant=1.0))


def _values(make: Any, X: Rows) -> Array:
    return make(X).values(Team())


def weighted_rows(weights: Any) -> Any:
    """The numbers of the rows that have any weight. On a cluster all have, and a range will do."""
    return range(weights.shape[0]) if isinstance(weights, SpreadRows) else weights.nonzero()[0]


def weighted_variance(X: Rows, weights: Any, columns: Array | None) -> float:
    if isinstance(X, SpreadRows):
        return X.variance(weights, columns)
    return mean_and_variance(X, rows := weighted_rows(weights), weights[rows], columns)[1]


def distinct_sample(
    X: Rows, weights: Array, count: int, shuffler: np.random.RandomState, team: Team
) -> tuple[Rows, Array]:
    """Up to `count` distinct rows, drawn by weight, and their weights.

    The draw depends on the rows' values and total weights, not on their order.
    """
    rows, most = weighted_rows(weights), max(20 * count, 100_000)
    if len(rows) > most:  # enough to choose from, without sorting everything
        places = np.unique(shuffler.randint(len(rows), size=most))
        rows = places if isinstance(rows, range) else rows[places]
    rows = np.asarray(rows)
    some, everything = X[rows], np.arange(len(rows))
    copies = find_copies(some, everything, 0 * everything, np.empty((len(rows), 0)), team)
    totals = copies.total(weights[rows])
    chosen = np.argsort(shuffler.exponential(size=len(totals)) / totals)[:count]
    return some[copies.firsts[chosen]], totals[chosen]
