"""Features on a GPU as an operator: a table's rows, or similarities to landmarks."""

import copy
from collections.abc import Callable, Iterator

import numpy as np

from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.device_rows import DeviceRows
from widemargin.backends.operator import Operator
from widemargin.runtime.arrays import Array, Rows, rows_in_use
from widemargin.runtime.device import Tensor
from widemargin.runtime.threads import Team


class DeviceOperator(Operator):
    """`make` gives the float64 features of some rows. They are made a chunk at a time."""

    constant = 1.0

    def __init__(
        self, make: Callable[[Array], Tensor], count: int, centre: Array, like: DeviceRows
    ) -> None:
        self._make, self.centre, self._device = make, centre, like.device
        self.rows, self.numbers = count, np.arange(count)
        self.width = self.row_length = len(centre) + 1
        self._chunk = max(1, like.tile_values // max(self.width, like.width))
        self._stored: Tensor | None = None

    @classmethod
    def of_rows(cls, rows: DeviceRows) -> "DeviceOperator":
        return cls(rows.values, rows.count, rows.layout.centre, rows)

    @classmethod
    def of_similarities(
        cls, matrix: DeviceMatrix, X: Rows, basis: Array | None, team: Team
    ) -> "DeviceOperator":
        """`K(X, landmarks) @ basis`, given the matrix among the landmarks."""
        device, count = matrix.device, matrix.sources.count
        landmarks = device.upload(np.arange(count)[None])
        change = None if basis is None else device.upload(basis)

        def make(numbers: Array) -> Tensor:
            rows = device.upload(np.arange(len(numbers))[None])
            values = matrix.against(X[numbers], team).blocks(landmarks, rows, team)[0].T
            return values if change is None else values @ change

        features = count if basis is None else basis.shape[1]
        return cls(make, X.shape[0], np.zeros(features), matrix.sources)

    def take(self, rows: Array) -> "DeviceOperator":
        part = copy.copy(self)
        part.rows, part.numbers = len(rows), self.numbers[rows]
        return part

    def cheapest(self, budget: int, team: Team) -> "DeviceOperator":
        """The same with its features stored, if they fit. The host's budget does not limit that."""
        if 8 * self.rows * self.width > self._device.free_bytes() // 2:
            return self
        stored = copy.copy(self)
        stored.numbers = np.arange(self.rows)
        stored._stored = self._device.empty((self.rows, self.width), np.float64)
        for places, chunk in self._chunks(stored.numbers, team):
            stored._stored[places[0] : places[-1] + 1] = chunk
        return stored

    def _chunks(self, places: Array, team: Team) -> Iterator[tuple[Array, Tensor]]:
        """Some of the places, and their rows of A."""
        device = self._device
        for first in range(0, len(places), self._chunk):
            team.check()
            own = places[first : first + self._chunk]
            numbers = self.numbers[own]
            if self._stored is None:
                yield own, device.torch.nn.functional.pad(self._make(numbers), (0, 1), value=1.0)
            elif (np.diff(numbers) == 1).all():
                yield own, self._stored[numbers[0] : numbers[-1] + 1]
            else:
                yield own, self._stored.index_select(0, device.upload(numbers))

    def values(self, team: Team) -> Array:
        out = np.empty((self.rows, self.width - 1))
        for places, chunk in self._chunks(np.arange(self.rows), team):
            out[places] = self._device.download(chunk)[:, :-1]
        return out

    def times(self, weights: Array, team: Team) -> Array:
        device, out = self._device, np.empty((self.rows, weights.shape[1]))
        theta = device.upload(weights)
        for places, chunk in self._chunks(np.arange(self.rows), team):
            out[places[0] : places[-1] + 1] = device.download(chunk @ theta)
        return out

    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        total = self._device.zeros((self.width, factors.shape[1]))
        for places, chunk in self._chunks(rows_in_use(factors), team):
            total += (chunk.square() if squared else chunk).T @ self._device.upload(factors[places])
        return total.cpu().numpy()

    def gram(self, factors: Array, team: Team) -> Array:
        total = self._device.zeros((self.width, self.width))
        for places, chunk in self._chunks(factors.nonzero()[0], team):
            total += chunk.T @ (chunk * self._device.upload(factors[places, None]))
        return total.cpu().numpy()
