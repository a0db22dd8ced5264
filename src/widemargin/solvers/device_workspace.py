"""A workspace whose values stay on a GPU, which nominates the candidates for each block.

A round waits for the device twice: for the candidates, and for the matrices of the blocks. Nothing
shrinks, because a pass over all the entries takes about as long as a wait.
"""

from typing import Any

import numpy as np

from widemargin.backends.cache import BlockRows
from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.device import Tensor
from widemargin.solvers import selection
from widemargin.solvers.dual import Duals, Settings
from widemargin.solvers.workspace import Workspace, non_zero

# The blocks of a round hold about this many values together, within the limits on their size.
VALUES_OF_A_ROUND = 2**24
SMALLEST_BLOCK, LARGEST_BLOCK = 256, 2048
ROUNDS_TO_DOUBLE = 16  # those values: a problem that takes many rounds needs larger blocks
MOST_DOUBLINGS = 3
NOMINATED = 1.2  # times the size of a block, since some entries are nominated twice


class DeviceWorkspace(Workspace):
    """Reading `values` brings them all to the host, where they stay until the next `advance`."""

    matrix: DeviceMatrix
    may_shrink = False
    _is_on_device: bool
    _values: Tensor  # by problem and place

    def __init__(self, matrix: DeviceMatrix, duals: Duals, beta: Array, settings: Settings) -> None:
        self._device = device = matrix.device
        self._box, self._queues = duals.box(beta), 2 * duals.sums.shape[1]
        places, is_real = duals.rows.padded()
        self._rows = device.upload(duals.rows.items[places])
        self._slots = is_real.ravel().nonzero()[0]  # each entry's place in a padded tensor
        self._signs = device.upload(np.resize([-1.0, 1.0], (self._queues, 1, 1)))
        self._entry_at = device.upload(places)
        self._block, self._busy, self._rounds = np.empty(0, np.int64), len(places), 0
        super().__init__(matrix, duals.rows, beta, settings)

    @property
    def values(self) -> Array:
        if self._is_on_device:
            self._on_host[:, 0] = self._device.download(self._values).ravel()[self._slots]
            self._is_on_device = False
        return self._on_host

    @values.setter
    def values(self, values: Array) -> None:
        self._on_host, self._is_on_device = values, False

    def restart(self, matrix: KernelMatrix) -> None:
        if isinstance(matrix, DeviceMatrix) and matrix.is_costly:
            matrix.keep_values()
        super().restart(matrix)

    def _activate(self, entries: Ragged) -> None:
        self.active = entries

    def spend(self, cycles: float) -> None:
        self._rounds += 1

    def advance(self, entries: Ragged, changes: Array) -> None:
        device, stale = self._device, entries.items
        if not self._is_on_device:
            values, stale = np.zeros(self._rows.shape), self.entries.items
            values.ravel()[self._slots] = self._on_host[:, 0]
            self._values, self._is_on_device = device.upload(values), True
            self._offers = device.zeros((self._queues, *values.shape)).fill_(-np.inf)
        moved, changes = non_zero(entries, changes)
        self.matrix.add_products(
            moved.look_up(self.rows.items), changes, self._rows, self.rows.sizes,
            self._values[:, None], self.settings.team,
        )  # fmt: skip
        offers = np.empty((self._queues, len(stale)))
        selection.write_offers(self._box, self.beta.shape[1], stale, offers)
        self._offers.flatten(1)[:, device.upload(self._slots[stale])] = device.upload(offers)
        self._nominated: Ragged | None = None

    def shortlist(self) -> tuple[Ragged, Array]:
        if self._is_on_device and self._nominated is None:
            self._nominated = self._nominate()
        entries = self._nominated if self._is_on_device and self._nominated else self.entries
        return entries, self._on_host.reshape(-1)

    def _nominate(self) -> Ragged:
        """The strongest in each queue, a sample and the last block, with their values."""
        device, torch = self._device, self._device.torch
        count = min(int(NOMINATED * self.block_entries / self._queues), self._rows.shape[1])
        strengths = torch.addcmul(self._offers, self._signs, self._values)
        best = strengths.topk(count, sorted=False).indices.transpose(0, 1).flatten(1)
        length = self._rows.shape[1]
        stride = max(1, length // self.block_entries)
        sample = torch.arange(self._rounds % stride, length, stride, device=device.place)
        best = torch.cat([best, sample.expand(len(best), -1)], dim=1)
        # A padded place repeats its problem's last entry, but has no value of its own.
        entries = self._entry_at.gather(1, best)
        values = self._values.gather(1, entries - self._entry_at[:, :1])
        last = self._values.flatten()[device.upload(self._slots[self._block])]
        parts = [entries.flatten().double(), values.flatten(), last, self._values.sum()[None]]
        message, size = device.download(torch.cat(parts)), entries.numel()
        if not np.isfinite(message[-1]):
            raise ValueError(OVERFLOW)
        nominated = np.concatenate([message[:size].astype(np.int64), self._block])
        self._on_host[nominated, 0] = message[size:-1]
        marks = np.zeros(len(self._on_host), np.bool_)
        marks[nominated] = True
        return self.entries.where(marks)

    @property
    def block_entries(self) -> int:
        growth = 2 ** min(self._rounds / ROUNDS_TO_DOUBLE, MOST_DOUBLINGS)
        size = np.sqrt(VALUES_OF_A_ROUND * growth / self._busy)
        return int(np.clip(size // 64 * 64, SMALLEST_BLOCK, LARGEST_BLOCK))

    def block_sizes(self, busy: Array) -> Array:
        self._busy = int(busy.sum())
        return busy * np.minimum(self.shortlist()[0].sizes, self.block_entries)

    def block_rows(self, block: Ragged) -> BlockRows:
        self._block = block.items
        return _SentRows(self.matrix, block, self.rows.items[block.items], self.settings)


class _SentRows(BlockRows):
    is_complete = True

    def __init__(self, matrix: Any, entries: Ragged, rows: Array, settings: Settings) -> None:
        self.entries, self.diagonal = entries, matrix.diagonal[rows]
        used, height = entries.sizes.nonzero()[0], int(entries.sizes.max())
        places, is_real = entries.padded(used, stride := padded(height, matrix.dtype))
        own = matrix.device.upload(rows[places])
        blocks = matrix.blocks(own[:, :height], own, settings.team)
        self.starts = is_real[:, :height].ravel().nonzero()[0] * stride
        self.values = matrix.device.download(blocks).ravel()
