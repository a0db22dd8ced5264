"""Packed rows on a GPU, in the form in which one matrix product gives a measure.

Each row gains two columns that add both rows' offsets to their product. For float32, each value is
split into two float16 halves, and three of the four products of halves are summed in float32
(Markidis et al., IPDPSW 2018). So tensor cores do the work, to nearly float32's precision.
"""

import threading
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from widemargin.backends.packing import LARGEST_NORM_IN_FLOAT64, Embedding, Layout
from widemargin.backends.tiled import PackedRows
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.device import Device, Tensor
from widemargin.runtime.threads import Team

BYTES_PER_VALUE = 48  # as a source and as a target, in both precisions, and while they are made
LARGEST_TILE, SMALLEST_TILE, TILES_IN_MEMORY = 2**27, 2**10, 24  # in values
ALIGNMENT = 8  # tensor cores read rows of whole 16-byte words
# Rows are scaled for float16's sake if a typical one is shorter, or any is longer, than this.
SMALLEST_UNSCALED, LARGEST_UNSCALED = 2.0**-3, 2.0**12


class Role(NamedTuple):
    """Which form of the rows a tile needs."""

    measure: int
    dtype: Any
    #: What a source is multiplied by; None for a target.
    factor: float | None


class DeviceRows(PackedRows):
    """Rows stay on the device if they fit. Otherwise each tile's rows are sent when needed."""

    grid = None  # bytes are for the CPU's tiles

    def __init__(
        self, layout: Layout, embedding: Embedding, device: Device, balance: Array | None = None
    ) -> None:
        super().__init__(layout, embedding)
        self.device, free = device, device.free_bytes()
        self.count, self.width = len(embedding.norms), len(layout.centre)
        self.is_resident = BYTES_PER_VALUE * self.count * self.width <= free // 2
        self.tile_values = int(np.clip(free // (8 * TILES_IN_MEMORY), SMALLEST_TILE, LARGEST_TILE))
        self._largest_offsets = np.abs(embedding.packed.offsets).max(axis=0)
        # An offset is divided by this and met by it, so that it is about as large as a value.
        self._balance = (
            _power_of_two(np.sqrt(self._largest_offsets)) if balance is None else balance
        )
        self._operands: dict[Role, Tensor] = {}
        #: The whole kernel matrix among these rows, for each dtype in which it is kept.
        self.kept: dict[Any, Tensor] = {}
        self.lock = threading.RLock()

    @classmethod
    def of(cls, packed: PackedRows, device: Device) -> "DeviceRows":
        """Differences are slow here, so products serve wherever float64 can bear them."""
        layout, embedding = packed.layout, packed.embedding
        largest = embedding.norms[:, layout.is_distance].max(initial=0)
        if largest <= LARGEST_NORM_IN_FLOAT64 and not layout.takes_roots:
            layout = replace(layout, expands_distances=True)
        return cls(layout, embedding, device)

    def alike(self, X: Rows, team: Team) -> Self:
        return type(self)(self.layout, self.layout.embed(X, None, team), self.device, self._balance)

    @cached_property
    def takes_differences(self) -> Array:
        """For each measure."""
        return self.layout.is_l1 | (self.layout.is_distance & (not self.layout.expands_distances))

    @cached_property
    def units(self) -> Array:
        """For each measure, what the values are divided by before they are halved."""
        norms = self.embedding.norms
        largest, typical = np.sqrt(norms.max(axis=0)), np.sqrt(np.median(norms[::7], axis=0))
        largest = np.maximum(largest, self._largest_offsets / self._balance)
        largest = np.maximum(largest, self._balance * (self._largest_offsets > 0))
        is_in_range = (typical >= SMALLEST_UNSCALED) & (largest <= LARGEST_UNSCALED)
        return np.where(is_in_range, 1.0, _power_of_two(largest / LARGEST_UNSCALED))

    def operand(self, role: Role, rows: Tensor, columns: Array | None) -> Tensor:
        """A vector for each of `rows`. Rows that are sent may be cut down to some columns."""
        if not self.is_resident:
            numbers = rows.cpu().numpy().ravel()
            return self._operand(role, numbers, columns).unflatten(0, rows.shape)
        with self.lock:
            if role not in self._operands:
                self._operands[role] = self._operand(role, None, None)
        return self._operands[role].index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def columns_in_use(self, rows: Tensor) -> Array:
        return np.unique(self._table[rows.cpu().numpy().ravel()].indices)

    def values(self, numbers: Array | None, columns: Array | None = None) -> Tensor:
        """Dense float64 rows; all of them if `numbers` is None."""
        if self.is_resident and columns is None:
            everything = self._everything
            return everything if numbers is None else everything[self.device.upload(numbers)]
        table = self._table if numbers is None else self._table[numbers]
        return self._upload(table if columns is None else table[:, columns])

    @cached_property
    def _table(self) -> Rows:
        values, columns, starts, _ = self.embedding.packed
        if not self.layout.is_sparse:
            return values.reshape(self.count, self.width)
        starts = starts[:: len(self.layout.bases)]
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)  # as `columns`
        return sparse.csr_array((values, columns, starts), (self.count, self.width))

    @cached_property
    def _everything(self) -> Tensor:
        return self._upload(self._table)

    def _upload(self, table: Rows) -> Tensor:
        device = self.device
        if not sparse.issparse(table):
            return device.upload(table)
        lengths = device.upload(np.diff(table.indptr).astype(np.int64))
        owners = device.torch.repeat_interleave(lengths, output_size=table.nnz)
        dense = device.zeros(table.shape)
        dense[owners, device.upload(table.indices).long()] = device.upload(table.data)
        return dense

    def _operand(self, role: Role, numbers: Array | None, columns: Array | None) -> Tensor:
        torch, measure = self.device.torch, role.measure
        edges = self.layout.edges[measure : measure + 2]
        first, end = edges if columns is None else columns.searchsorted(edges)
        values = self.values(numbers, columns)[:, first:end]
        if self.takes_differences[measure]:
            return values.float() if role.dtype == np.float32 else values
        offsets = self.embedding.packed.offsets[
            slice(None) if numbers is None else numbers, measure
        ]
        extra = np.zeros((len(offsets), 2 + -(end - first + 2) % ALIGNMENT))
        is_source, balance = role.factor is not None, self._balance[measure]
        extra[:, int(is_source)], extra[:, int(not is_source)] = offsets / balance, balance
        values = torch.cat([values, self.device.upload(extra)], dim=1)
        if role.dtype == np.float64:
            return values.mul_(role.factor) if is_source else values
        values = values.mul_((role.factor or 1.0) / self.units[measure]).float()
        high = values.half()
        low = values.sub_(high).half()
        # The small products come first, before the sum is large enough to round them away.
        return torch.cat([low, high, high] if is_source else [high, low, high], dim=1)


def _power_of_two(values: Array) -> Array:
    return np.ldexp(1.0, np.frexp(values)[1])
