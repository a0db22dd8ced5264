"""A fitted kernel model as a function: `f(x) = Σ coefficient · K(vector, x) + intercept`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.backends import rounding
from widemargin.backends.choice import matrix_of
from widemargin.backends.duplicates import find_copies
from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.kernels.base import Kernel
from widemargin.kernels.standard import Linear
from widemargin.problems.affine import Affine
from widemargin.runtime.arrays import Array, Ragged, Rows, bounds_of, densified
from widemargin.runtime.compiler import compiled
from widemargin.runtime.threads import Team

CHUNK_VALUES = 2**18  # in a chunk's rows and in its scores: small enough to stay in cache
DEVICE_CHUNK_VALUES = 2**24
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
        self, X: Rows, team: Team, then: Callable[[Array], Array] = lambda scores: scores,
        signs_only: bool = False,
    ) -> Array:  # fmt: skip
        """Each machine's score for each row, in bounded memory. `then` reduces a chunk's scores.

        If it reads only their signs, scores that are far from zero may be rougher.
        """
        if not X.shape[0] * len(self.coefficients):
            return then(np.tile(self.intercepts, (X.shape[0], 1)))
        place = team.device and team.device.place
        if place not in self._scorers:
            self._scorers[place] = _Scorer(self, Team(device=team.device))
        return self._scorers[place].scores(X, team, then, signs_only)

    @cached_property
    def _scorers(self) -> dict[Any, "_Scorer"]:
        return {}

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


class _Scorer:
    """An expansion's distinct vectors, packed once for the CPU or for one GPU."""

    def __init__(self, model: Expansion, team: Team) -> None:
        self._kernel, self._vectors, self._tolerance = model.kernel, model.vectors, model.tolerance
        self._coefficients, self._intercepts = model.coefficients, model.intercepts
        self._is_built_in = model.kernel is not None and model.kernel.is_built_in
        everything = np.arange(len(model.coefficients))
        sizes = np.array([len(everything)]) if model.class_sizes is None else model.class_sizes
        self._segments, self._cost = Ragged(everything, bounds_of(sizes)), 1.0 * len(everything)
        if model.kernel is None:
            return
        classes = np.arange(len(sizes)).repeat(sizes)
        copies = find_copies(model.vectors, everything, classes, np.empty((len(classes), 0)), team)
        edges = classes[copies.firsts].searchsorted(range(len(sizes) + 1))
        self._segments = Ragged(everything[: edges[-1]], edges)
        self._matrix = matrix_of(model.kernel, model.vectors, copies.firsts, team)
        self._coefficients = copies.total(model.coefficients)
        self._cost *= self._matrix.cost

    def scores(
        self, X: Rows, team: Team, then: Callable[[Array], Array], signs_only: bool
    ) -> Array:
        count, cycles = X.shape[0], X.shape[0] * self._cost
        width = max(
            X.nnz // count if sparse.issparse(X) else X.size // count, len(self._intercepts)
        )
        size = min(4096, max(256, CHUNK_VALUES // width // 128 * 128))
        size = max(size, DEVICE_CHUNK_VALUES // width) if team.device else size
        may_round = cycles > SMALL_JOB_CYCLES and self._float32_errors is not None
        if count <= size:
            return then(self._chunk_scores(X, may_round, signs_only, team))
        size = -(-count // (-(-count // (4 * size)) * 4 * 64)) * 64  # even shares for the threads

        def chunk(start: int, team: Team) -> Array:
            return then(self._chunk_scores(X[start : start + size], may_round, signs_only, team))

        if team.device:  # in turn, since each chunk may fill it
            return np.concatenate([chunk(start, team) for start in range(0, count, size)])
        team = team if cycles > SMALL_JOB_CYCLES and self._is_built_in else Team()
        return np.concatenate(team.map(chunk, range(0, count, size)))

    @cached_property
    def _float32_errors(self) -> tuple[float, float] | None:
        """The error for each unit of a row's sensitivity, and the least error of any row.

        They are measured on some support vectors, where the sums are largest. A row near the
        centre is no safer than most, since its error comes from the vectors.
        """
        if not self._is_built_in or (matrix := self._matrix).fast.dtype != np.float32:
            return None
        probes = rounding.evenly_spaced(len(matrix.diagonal))
        roughest = matrix.in_precision(np.float32)  # `fast` may be bytes, and new rows may not
        rough, exact = (self._apply(m, probes, Team()) for m in (roughest, matrix))
        rate = SAFETY * rounding.error_rate(rough, exact, matrix.sensitivity[probes, None])
        return rate, rate * float(np.median(matrix.sensitivity[probes]))

    def _chunk_scores(self, X: Rows, may_round: bool, signs_only: bool, team: Team) -> Array:
        if self._kernel is None:
            parts = [slice(first, end) for first, end in pairwise(self._segments.bounds)]
            sums = [X[:, self._vectors[part]] @ self._coefficients[part] for part in parts]
            return _machine_scores(np.concatenate(sums), len(sums), self._intercepts)
        matrix, rows = self._matrix.against(X, team), np.arange(X.shape[0])
        if may_round and self._float32_errors:
            rate, least = self._float32_errors
            errors = np.maximum(rate * matrix.sensitivity, least)
            scores = self._rounded_scores(matrix, errors, signs_only, team)
        else:
            scores = self._apply(matrix, rows, team)
        if not np.isfinite(scores.sum()):
            raise ValueError(OVERFLOW)
        return scores

    def _rounded_scores(
        self, matrix: KernelMatrix, errors: Array, signs_only: bool, team: Team
    ) -> Array:
        """In float32 for the rows whose `errors` allow it, and in float64 for the rest."""
        is_safe, scores = errors <= self._tolerance, np.empty((len(errors), len(self._intercepts)))
        if is_safe.all() or signs_only:
            scores = self._apply(matrix.fast, np.arange(len(errors)), team)
            doubtful = (~is_safe).nonzero()[0]
            is_safe[doubtful] = np.abs(scores[doubtful]).min(axis=1) > 2 * errors[doubtful]
        elif is_safe.any():
            scores[is_safe] = self._apply(matrix.fast, is_safe.nonzero()[0], team)
        if not is_safe.all():
            scores[~is_safe] = self._apply(matrix, (~is_safe).nonzero()[0], team)
        return scores

    def _apply(self, matrix: KernelMatrix, rows: Array, team: Team) -> Array:
        return expand(matrix, self._segments, self._coefficients, rows, self._intercepts, team)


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
