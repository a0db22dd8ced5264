"""The kernel matrix of rows on a cluster.

A product sends its few source rows to the workers, which run the tiles on their own rows. A block
is computed here, from its rows, which are kept until the next block needs others.
"""

import copy
import threading
from functools import cached_property, partial
from typing import Any

import numpy as np

from widemargin.backends.choice import matrix_of
from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.spread import SpreadRows, stacked
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Ragged, Rows
from widemargin.runtime.threads import Team

CYCLES_OF_A_TRIP = 2e7


class SpreadMatrix(KernelMatrix):
    is_remote = True

    def __init__(self, kernel: Kernel, X: SpreadRows, rows: Array) -> None:
        X.even_out()
        self._kernel, self._X, self._rows, self._exact = kernel, X, rows, self
        self._matrices = X.cluster.map(partial(_own_matrix, kernel), X.futures)
        diagonals, sensitivities, costs, suits = zip(
            *X.cluster.run(_describe, self._matrices), strict=True
        )
        self._diagonal, self.sensitivity = (
            np.concatenate(v)[rows] for v in (diagonals, sensitivities)
        )
        self.cost, self._suits_float32 = max(costs), all(suits)
        self._kept = threading.local()  # each thread solves other problems

    @property
    def diagonal(self) -> Array:
        return self._diagonal

    @property
    def exact(self) -> KernelMatrix:
        return self._exact

    @cached_property
    def fast(self) -> KernelMatrix:
        if not self._suits_float32 or self.dtype == np.float32:
            return self
        twin = copy.copy(self)
        twin.dtype, twin.cost = np.float32, self.cost / 2
        return twin

    def _held(self) -> tuple[Array, Rows, Any]:
        """The sorted numbers of the rows that are here, those rows, and their matrix."""
        return getattr(self._kept, "rows", (np.empty(0, np.int64), None, None))

    def _fetch(self, wanted: Array, team: Team) -> tuple[Array, Rows, Any]:
        numbers, X, _ = self._held()
        if not _among(wanted, numbers).all():
            wanted = np.unique(wanted)
            is_here = _among(wanted, numbers)
            parts = [self._X[self._rows[wanted[~is_here]]]]
            parts += [X[numbers.searchsorted(wanted[is_here])]] if is_here.any() else []
            X = stacked(parts)[np.concatenate([wanted[~is_here], wanted[is_here]]).argsort()]
            self._kept.rows = wanted, X, matrix_of(self._kernel, X, np.arange(len(wanted)), team)
        return self._held()

    def _here(self, sources: Ragged, targets: Ragged, team: Team) -> tuple[Any, Ragged, Ragged]:
        numbers, _, matrix = self._fetch(np.concatenate([sources.items, targets.items]), team)
        places = (
            Ragged(numbers.searchsorted(items), bounds) for items, bounds in (sources, targets)
        )
        return matrix.in_precision(self.dtype), *places  # type: ignore[return-value]

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        if len(starts):
            matrix, *places = self._here(sources, targets, team)
            matrix.fill(*places, out, starts, team)

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        products = np.zeros((len(targets.items), coefficients.shape[1]))
        if not len(sources.items) or not len(targets.items):
            return products
        numbers, X, _ = self._fetch(sources.items, team)
        is_cheap = sources.sizes @ targets.sizes * self.cost < CYCLES_OF_A_TRIP
        if is_cheap and _among(targets.items, numbers).all():
            matrix, *here = self._here(sources, targets, team)
            return matrix.product(*here, coefficients, team)
        distinct, own = np.unique(sources.items, return_inverse=True)
        job = (
            self.dtype,
            X[numbers.searchsorted(distinct)],
            Ragged(own, sources.bounds),
            coefficients,
        )
        places, shares = self._shared_out(targets)
        parts = self._X.cluster.run(partial(_product, *job), *shares)
        for place, part in zip(places, parts, strict=True):
            products[place] = part
        return products

    def _shared_out(self, targets: Ragged) -> tuple[list[Array], tuple[list[Any], ...]]:
        """For each chunk, its places among the targets; and its matrix, rows and their bounds."""
        if getattr(self._kept, "targets", None) is not targets:  # many rounds have the same
            used, places, local = self._X.locate(self._rows[targets.items])
            segments = targets.spread(np.arange(len(targets.sizes)))
            orders = [segments[own].argsort(kind="stable") for own in places]
            places = [own[order] for own, order in zip(places, orders, strict=True)]
            shares = (
                [self._matrices[k] for k in used],
                [rows[order].astype(np.int32) for rows, order in zip(local, orders, strict=True)],
                [segments[own].searchsorted(np.arange(len(targets.bounds))) for own in places],
            )
            self._kept.targets, self._kept.plan = targets, (places, shares)
        return self._kept.plan


def _among(wanted: Array, numbers: Array) -> Array:
    return np.isin(wanted, numbers, kind="table")


def _own_matrix(kernel: Kernel, X: Rows) -> Any:
    return matrix_of(kernel, X, np.arange(X.shape[0]), Team())


def _describe(matrix: KernelMatrix) -> tuple[Array, Array, float, bool]:
    return matrix.diagonal, matrix.sensitivity, matrix.cost, matrix.fast.dtype == np.float32


def _product(
    dtype: Any,
    X: Rows,
    sources: Ragged,
    coefficients: Array,
    own: Any,
    targets: Array,
    bounds: Array,
) -> Array:
    matrix = own.from_sources(X, Team()).in_precision(dtype)
    return matrix.product(sources, Ragged(targets.astype(np.int64), bounds), coefficients, Team())
