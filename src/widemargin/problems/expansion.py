"""A fitted kernel model as a function: `f(x) = Σ coefficient · K(vector, x) + intercept`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.backends import rounding
from widemargin.backends.blockwise import BlockwiseMatrix
from widemargin.backends.choice import matrix_of
from widemargin.backends.duplicates import find_copies
from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.backends.tiled import TiledMatrix
from widemargin.kernels.base import Kernel
from widemargin.kernels.standard import Linear
from widemargin.problems.affine import Affine
from widemargin.runtime.arrays import Array, Ragged, Rows, bounds_of, densified
from widemargin.runtime.compiler import compiled
from widemargin.runtime.threads import Team

CHUNK_VALUES = 2**18  # in a chunk's rows and in its scores: small enough to stay in cache
SAFETY = 3.0  # on seven data sets, no row's error was over 2.4 times the probes' worst
SMALL_JOB_CYCLES = 1e6  # below this, float32 saves too little to bother


@dataclass(frozen=True, eq=False)
class Expansion:
    """With `kernel=None`, rows are precomputed kernel values and `vectors` are column numbers.

    `class_sizes` marks a one-against-one model, whose vectors are sorted by class and have a
    coefficient against each other class. Otherwise each column of coefficients is one machine.
    """

    kernel: Kernel | None
    vectors: Rows
    coefficients: Array  # (vectors, columns)
    intercepts: Array
    class_sizes: Array | None = None
    tolerance: float = 0.0  # the error in a score that float32 may cause

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def scores(
        self, X: Rows, team: Team, then: Callable[[Array], Array] = lambda scores: scores
    ) -> Array:
        """Each machine's score for each row, in bounded memory. `then` reduces a chunk's scores."""
        count, pairs = X.shape[0], X.shape[0] * len(self.coefficients)
        if not pairs:
            return then(np.tile(self.intercepts, (count, 1)))
        width = X.nnz // count if sparse.issparse(X) else X.size // count
        size = min(4096, max(256, CHUNK_VALUES // max(width, len(self.intercepts), 1) // 128 * 128))
        cycles = pairs * (self._sources[0].cost if self.kernel else 1)
        is_large = cycles > SMALL_JOB_CYCLES and self._largest_safe_sensitivity > 0
        if count <= size:
            return then(self._chunk_scores(X, is_large, team))
        size = -(-count // (-(-count // (4 * size)) * 4 * 64)) * 64  # even shares for the threads

        def chunk(start: int, team: Team) -> Array:
            return then(self._chunk_scores(X[start : start + size], is_large, team))

        team = team if cycles > SMALL_JOB_CYCLES and self._is_built_in else Team()
        return np.concatenate(team.map(chunk, range(0, count, size)))

    def simplified(self) -> "Expansion | Affine":
        """With a linear kernel, the same function from its normals."""
        if type(self.kernel) is not Linear:
            return self
        return Affine(densified(self.by_machine().T @ self.vectors), self.intercepts)

    def by_machine(self) -> Any:
        """The coefficients as a sparse matrix with a column for each machine."""
        if self.class_sizes is None:
            return sparse.csr_array(self.coefficients)
        count = len(self.class_sizes)
        pairs = np.zeros((count, count), np.int64)
        pairs[np.triu_indices(count, 1)] = np.arange(len(self.intercepts))
        machines = (pairs + pairs.T)[~np.eye(count, dtype=bool)].reshape(count, -1)
        places = machines.repeat(self.class_sizes, axis=0).ravel()
        starts = np.arange(len(self.coefficients) + 1) * (count - 1)
        shape = (len(self.coefficients), len(self.intercepts))
        return sparse.csr_array((self.coefficients.ravel(), places, starts), shape)

    @cached_property
    def _is_built_in(self) -> bool:
        return self.kernel is not None and self.kernel.is_built_in

    @cached_property
    def _sources(self) -> tuple[TiledMatrix | BlockwiseMatrix, Ragged, Array]:
        """The distinct vectors' matrix, their segments by class, and their coefficients."""
        assert self.kernel is not None
        sizes = self._sizes
        everything = np.arange(len(self.coefficients))
        classes = np.arange(len(sizes)).repeat(sizes)
        copies = find_copies(self.vectors, everything, classes, np.empty((len(classes), 0)), Team())
        firsts = copies.firsts
        segments = Ragged(
            everything[: len(firsts)], classes[firsts].searchsorted(range(len(sizes) + 1))
        )
        matrix = matrix_of(self.kernel, self.vectors, firsts, Team())
        return matrix, segments, copies.total(self.coefficients)

    @property
    def _sizes(self) -> Array:
        return np.array([len(self.coefficients)]) if self.class_sizes is None else self.class_sizes

    @cached_property
    def _largest_safe_sensitivity(self) -> float:
        """Measured on some support vectors, where the sums are largest. Zero rules float32 out."""
        if not self._is_built_in or (matrix := self._sources[0]).fast.dtype != np.float32:
            return 0.0
        probes = rounding.evenly_spaced(len(matrix.diagonal))
        rough, exact = (self._apply(m, probes, Team()) for m in (matrix.fast, matrix))
        rate = SAFETY * rounding.error_rate(rough, exact, matrix.sensitivity[probes, None])
        limit = self.tolerance / max(rate, np.finfo(float).tiny ** 0.5)
        return limit if limit > matrix.sensitivity.min() else 0.0

    def _chunk_scores(self, X: Rows, may_round: bool, team: Team) -> Array:
        if self.kernel is None:
            edges = bounds_of(self._sizes)
            parts = [slice(first, end) for first, end in pairwise(edges)]
            sums = [X[:, self.vectors[part]] @ self.coefficients[part] for part in parts]
            return _machine_scores(np.concatenate(sums), len(sums), self.intercepts)
        matrix, rows = self._sources[0].against(X, team), np.arange(X.shape[0])
        is_safe = may_round and matrix.sensitivity <= self._largest_safe_sensitivity
        if np.all(is_safe) or not np.any(is_safe):
            scores = self._apply(matrix.fast if np.all(is_safe) else matrix, rows, team)
        else:
            scores = np.empty((len(rows), len(self.intercepts)))
            scores[is_safe] = self._apply(matrix.fast, rows[is_safe], team)
            scores[~is_safe] = self._apply(matrix, rows[~is_safe], team)
        if not np.isfinite(scores.sum()):
            raise ValueError(OVERFLOW)
        return scores

    def _apply(self, matrix: KernelMatrix, rows: Array, team: Team) -> Array:
        return expand(matrix, *self._sources[1:], rows, self.intercepts, team)


def expand(
    matrix: KernelMatrix, sources: Ragged, coefficients: Array, rows: Array, intercepts: Array,
    team: Team,
) -> Array:  # fmt: skip
    """Every machine's score on some targets. Several segments of sources mean one against one."""
    segments = len(sources.bounds) - 1
    targets = Ragged(np.concatenate([rows] * segments), np.arange(segments + 1) * len(rows))
    return _machine_scores(
        matrix.product(sources, targets, coefficients, team), segments, intercepts
    )


def _machine_scores(sums: Array, segments: int, intercepts: Array) -> Array:
    if segments == 1:
        return sums + intercepts
    by_class = sums.reshape(segments, -1, sums.shape[1])
    scores = np.empty((by_class.shape[1], len(intercepts)))
    _add_pairs(by_class, intercepts.copy(), scores)
    return scores


@compiled
def _add_pairs(by_class: Array, intercepts: Array, scores: Array) -> None:
    for row in range(len(scores)):
        pair = 0
        for first in range(len(by_class)):
            for second in range(first + 1, len(by_class)):
                both = by_class[first, row, second - 1] + by_class[second, row, first]
                scores[row, pair] = both + intercepts[pair]
                pair += 1
