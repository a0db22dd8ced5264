"""Similarities to landmarks as an operator, stored or made a chunk at a time."""

import copy
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from widemargin.backends.choice import matrix_of
from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.device_operator import DeviceOperator
from widemargin.backends.operator import Operator
from widemargin.backends.table import Table
from widemargin.backends.tiles import padded
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Ragged, Rows, rows_in_use
from widemargin.runtime.memory import scratch
from widemargin.runtime.threads import Team, single_threaded_blas

CHUNK_VALUES = 2**19


class Similarities(Operator):
    """`K(rows, landmarks) @ basis`, never held whole. X is read in chunks, so it may be mapped."""

    constant = 1.0

    def __init__(
        self, kernel: Kernel, X: Rows, landmarks: Rows, team: Team, basis: Array | None = None
    ) -> None:
        count = landmarks.shape[0]
        self._X, self.numbers = X, np.arange(X.shape[0])
        self._matrix = matrix_of(kernel, landmarks, np.arange(count), team)
        self._landmarks, self._is_thread_safe = Ragged.single(np.arange(count)), kernel.is_built_in
        self._basis, features = basis, count if basis is None else basis.shape[1]
        self.rows, self.width, self.row_length = X.shape[0], features + 1, features + 1
        self.centre = np.zeros(features)

    def take(self, rows: Array) -> "Similarities":
        part = copy.copy(self)
        part.rows, part.numbers = len(rows), self.numbers[rows]
        return part

    def cheapest(self, budget: int, team: Team) -> Operator:
        """A table of this operator's values if they fit, and otherwise itself."""
        return Table(self.values(team), 1.0) if 8 * self.rows * self.width <= budget else self

    def values(self, team: Team) -> Array:
        out = np.empty((self.rows, self.width - 1))

        def work(places: Array) -> None:
            part, values = out[places[0] : places[-1] + 1], self._kernel_values(places).T
            if self._basis is None:
                part[:] = values
            else:
                np.matmul(values, self._basis, out=part)

        with single_threaded_blas():
            self._over(np.arange(self.rows), work, team)
        return out

    def _kernel_values(self, places: Array) -> Array:
        """A row for each landmark, in this thread's scratch space."""
        stride, count = padded(len(places), np.float64), len(self._landmarks.items)
        out = scratch("similarities", count * stride, np.float64)
        matrix, targets = self._against(places)
        matrix.fill(self._landmarks, targets, out, self._landmarks.items * stride, Team())
        return out.reshape(count, stride)[:, : len(places)]

    def _in_basis(self, values: Array, last_row: Array | float) -> Array:
        """From a row for each landmark to one for each of A's columns."""
        out = np.empty((self.width, values.shape[1]))
        out[:-1], out[-1] = values if self._basis is None else self._basis.T @ values, last_row
        return out

    def _against(self, places: Array) -> tuple[Any, Ragged]:
        matrix = self._matrix.against(self._X[self.numbers[places]], Team())
        return matrix, Ragged.single(np.arange(len(places)))

    def _over(self, places: Array, work: Callable[[Array], Any], team: Team) -> Any:
        """The sum of `work` over chunks of the places, in an order fixed by the team's size."""
        size = max(256, CHUNK_VALUES // len(self._landmarks.items))
        chunks = [places[start : start + size] for start in range(0, len(places), size)]
        threads = max(1, min(team.size if self._is_thread_safe else 1, len(chunks)))

        def share(first: int, team: Team) -> Any:
            total = 0.0
            for chunk in chunks[first::threads]:
                team.check()
                result = work(chunk)
                total += 0.0 if result is None else result
            return total

        return sum(team.map(share, range(threads)))

    def times(self, weights: Array, team: Team) -> Array:
        out = np.empty((self.rows, weights.shape[1]))
        theta = weights[:-1] if self._basis is None else self._basis @ weights[:-1]

        def work(places: Array) -> None:
            matrix, targets = self._against(places)
            out[places] = matrix.product(self._landmarks, targets, theta, Team()) + weights[-1]

        self._over(np.arange(self.rows), work, team)
        return out

    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        def work(places: Array) -> Array:
            values, own = self._kernel_values(places), factors[places]
            if squared:
                return self._in_basis(values, 1.0) ** 2 @ own
            return self._in_basis(values @ own, own.sum(axis=0))

        total = self._over(rows_in_use(factors), work, team)
        return np.zeros((self.width, factors.shape[1])) + total

    def gram(self, factors: Array, team: Team) -> Array:
        def work(places: Array) -> Array:
            # The basis comes first: applied to the sum, it would magnify the sum's rounding.
            chunk = self._in_basis(self._kernel_values(places), 1.0)
            chunk *= np.sqrt(np.abs(factors[places]))
            return chunk @ chunk.T

        added, removed = (
            self._over(mask.nonzero()[0], work, team) for mask in (factors > 0, factors < 0)
        )
        return np.zeros((self.width, self.width)) + added - removed


def similarities_of(
    kernel: Kernel, X: Rows, landmarks: Rows, team: Team, basis: Array | None = None
) -> Similarities | DeviceOperator:
    if not team.device:
        return Similarities(kernel, X, landmarks, team, basis)
    matrix = matrix_of(kernel, landmarks, np.arange(landmarks.shape[0]), team)
    return DeviceOperator.of_similarities(cast(DeviceMatrix, matrix), X, basis, team)
