"""Similarities to landmarks as an operator, stored or made a chunk at a time."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.backends.choice import matrix_of
from widemargin.backends.operator import Operator
from widemargin.backends.table import Table
from widemargin.backends.tiles import padded
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Ragged, Rows
from widemargin.runtime.memory import scratch
from widemargin.runtime.threads import Team

CHUNK_VALUES = 2**20
WORTH_STORING = 5.0  # cycles for a value; a cheaper one is made about as fast as it is read


class Similarities(Operator):
    """`K(row, landmark)`, never held whole. X is read a chunk at a time, so it may be mapped."""

    constant = 1.0

    def __init__(self, kernel: Kernel, X: Rows, landmarks: Rows, team: Team) -> None:
        count = landmarks.shape[0]
        self._X, self._numbers = X, np.arange(X.shape[0])
        self._matrix = matrix_of(kernel, landmarks, np.arange(count), team)
        self._landmarks, self._is_thread_safe = Ragged.single(np.arange(count)), kernel.is_built_in
        self.rows, self.width, self.row_length = X.shape[0], count + 1, count + 1
        self.centre = np.zeros(count)

    def take(self, rows: Array) -> "Similarities":
        part = copy.copy(self)
        part.rows, part._numbers = len(rows), self._numbers[rows]
        return part

    def cheapest(self, budget: int, team: Team) -> Operator:
        """This operator, or a table of its values if they fit and are costly to make."""
        size = self.rows * (self.width - 1)
        if 8 * size > budget or (self._matrix.cost < WORTH_STORING and size > CHUNK_VALUES):
            return self
        return Table(self.values(team), 1.0)

    def values(self, team: Team) -> Array:
        out = np.empty((self.rows, self.width - 1))

        def work(places: Array) -> None:
            out[places[0] : places[-1] + 1] = self._chunk(places)[:-1].T

        self._over(np.arange(self.rows), work, team)
        return out

    def _chunk(self, places: Array) -> Array:
        """The transpose of A's rows at these places, in this thread's scratch space."""
        stride = padded(len(places), np.float64)
        out = scratch("similarities", self.width * stride, np.float64)
        matrix, targets = self._against(places)
        matrix.fill(self._landmarks, targets, out, self._landmarks.items * stride, Team())
        out[-stride:] = self.constant
        return out.reshape(self.width, stride)[:, : len(places)]

    def _against(self, places: Array) -> tuple[Any, Ragged]:
        matrix = self._matrix.against(self._X[self._numbers[places]], Team())
        return matrix, Ragged.single(np.arange(len(places)))

    def _over(self, places: Array, work: Callable[[Array], Any], team: Team) -> Any:
        """The sum of `work` over chunks of the places, in an order fixed by the team's size."""
        size = max(256, CHUNK_VALUES // self.width)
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

        def work(places: Array) -> None:
            matrix, targets = self._against(places)
            out[places] = (
                matrix.product(self._landmarks, targets, weights[:-1], Team()) + weights[-1]
            )

        self._over(np.arange(self.rows), work, team)
        return out

    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        def work(places: Array) -> Array:
            chunk = self._chunk(places)
            return (chunk**2 if squared else chunk) @ factors[places]

        total = self._over(factors.any(axis=1).nonzero()[0], work, team)
        return np.zeros((self.width, factors.shape[1])) + total

    def gram(self, factors: Array, team: Team) -> Array:
        def work(places: Array) -> Array:
            chunk = self._chunk(places)
            chunk *= np.sqrt(np.abs(factors[places]))
            return chunk @ chunk.T

        added, removed = (
            self._over(mask.nonzero()[0], work, team) for mask in (factors > 0, factors < 0)
        )
        return np.zeros((self.width, self.width)) + added - removed


class Transformed(Operator):
    """Another operator's features times a matrix, which is never applied to the rows themselves."""

    def __init__(self, inner: Operator, basis: Array) -> None:
        self._inner, self._basis = inner, np.pad(basis, (0, 1))
        self._basis[-1, -1] = 1
        self.rows, self.width, self.row_length = inner.rows, self._basis.shape[1], inner.row_length
        self.centre, self.constant = np.zeros(basis.shape[1]), inner.constant

    def take(self, rows: Array) -> "Transformed":
        part = copy.copy(self)
        part.rows, part._inner = len(rows), self._inner.take(rows)
        return part

    def times(self, weights: Array, team: Team) -> Array:
        return self._inner.times(self._basis @ weights, team)

    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        if squared:
            return np.column_stack([self.gram(column, team).diagonal() for column in factors.T])
        return self._basis.T @ self._inner.transposed_times(factors, team)

    def gram(self, factors: Array, team: Team) -> Array:
        return self._basis.T @ self._inner.gram(factors, team) @ self._basis
