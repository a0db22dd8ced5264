"""The kernel matrix of a formula, computed on a GPU in tiles of several problems each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from widemargin.backends.device_rows import DeviceRows, Role
from widemargin.backends.stored import gather
from widemargin.backends.tiled import PackedRows, TiledMatrix
from widemargin.kernels.formula import Base, Formula, Map, Measure, evaluate
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.device import Device, Tensor
from widemargin.runtime.threads import Team

MOST_SOURCES = 4096  # in one float32 sum
MOST_COLUMNS_IN_TURN = 32  # beyond this, `cdist` is faster than a pass for each column
COSTLY_WIDTH = 2000  # from here on, reading a kept value is much faster than computing it


class DeviceMatrix(TiledMatrix):
    """Its tensors are padded: they have a row for each problem, as long as the longest needs."""

    sources: DeviceRows
    targets: DeviceRows
    is_remote = True

    @classmethod
    def among(cls, packed: PackedRows, device: Device) -> "DeviceMatrix":
        rows = DeviceRows.of(packed, device)
        return cls(rows, rows)

    @property
    def device(self) -> Device:  # type: ignore[override]
        return self.sources.device

    @property
    def is_costly(self) -> bool:
        rows = self.sources
        return not rows.is_resident or rows.width >= COSTLY_WIDTH or any(rows.takes_differences)

    def keep_values(self) -> None:
        rows, size = self.sources, self.sources.count**2 * np.dtype(self.dtype).itemsize
        with rows.lock:
            if self.dtype not in rows.kept and size <= self.device.free_bytes() // 3:
                everything = self.device.upload(np.arange(rows.count)[None])
                rows.kept[self.dtype] = self.blocks(everything, everything, Team())[0]

    def blocks(self, sources: Tensor, targets: Tensor, team: Team) -> Tensor:
        """The values, by problem, source and target."""
        (count, height), length = sources.shape, targets.shape[1]
        tiles = list(self._tiles(np.full(count, height), np.full(count, length), team))
        if len(tiles) == 1:
            return self._tile(sources, targets)
        out = self.device.empty((count, height, length), self.dtype)
        for some, down, across in tiles:
            team.check()
            out[some, down, across] = self._tile(sources[some, down], targets[some, across])
        return out

    def add_products(
        self, sources: Ragged, coefficients: Array, targets: Tensor, lengths: Array, out: Tensor,
        team: Team,
    ) -> None:  # fmt: skip
        """As `product`, for padded targets. `out` goes by problem, output and target."""
        device, used = self.device, (sources.sizes * lengths).nonzero()[0]
        if not len(used):
            return
        places, is_real = sources.padded(used)
        weights = (coefficients[places] * is_real[:, :, None]).astype(self.dtype)
        rows, weights = device.upload(sources.items[places]), device.upload(weights).mT
        problems = None if len(used) == len(lengths) else device.upload(used)
        for some, down, across in self._tiles(sources.sizes[used], lengths[used], team):
            own = some if problems is None else problems[some]
            tile = self._tile(rows[some, down], targets[own, across])
            out[own, :, across] += device.torch.bmm(weights[some, :, down], tile)

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        if not len(targets.items):
            return np.zeros((0, coefficients.shape[1]))
        places, is_real = targets.padded()
        out = self.device.zeros((len(places), coefficients.shape[1], places.shape[1]))
        rows = self.device.upload(targets.items[places])
        self.add_products(sources, coefficients, rows, targets.sizes, out, team)
        return self.device.download(out.mT.contiguous())[is_real]

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        device = self.device
        for segment in (sources.sizes * targets.sizes).nonzero()[0].tolist():
            across = device.upload(targets.segment(segment)[None])
            places, end = np.arange(across.shape[1]), sources.bounds[segment + 1]
            step = max(1, self.sources.tile_values // len(places))
            for first in range(sources.bounds[segment], end, step):
                part = slice(first, min(first + step, end))
                down = device.upload(sources.items[None, part])
                values = device.download(self.blocks(down, across, team)).ravel()
                rows = Ragged.single(np.arange(0, len(values), len(places)))
                gather(values, rows, Ragged.single(places), out, starts[part], team)

    def _tiles(self, heights: Array, lengths: Array, team: Team) -> Iterator[tuple[slice, ...]]:
        """Problems, sources and targets whose values, and whose rows, each fit in a tile."""
        room = self.sources.tile_values
        most_rows = room if self._kept is not None else max(1, room // self.sources.width)
        height = int(min(heights.max(), MOST_SOURCES, most_rows))
        length = int(min(lengths.max(), max(1, room // height), most_rows))
        count = max(1, min(room // (height * length), most_rows // max(height, length)))
        for first in range(0, len(heights), count):
            some = slice(first, first + count)
            for down, across in product(_cut(heights[some], height), _cut(lengths[some], length)):
                team.check()
                yield some, down, across

    @property
    def _kept(self) -> Tensor | None:
        return self.sources.kept.get(self.dtype) if self.sources is self.targets else None

    @cached_property
    def _folded(self) -> tuple[Formula, list[float]]:
        """The formula without the scales of its distances, which cost nothing inside a product."""
        steps, factors = list(self.sources.layout.formula), []
        for number, step in enumerate(steps):
            if isinstance(step, Measure):
                factors.append(1.0)
                if step.base is not Base.DOT and isinstance(after := steps[number + 1], Map):
                    factors[-1], steps[number + 1] = after.scale, replace(after, scale=1.0)
        return tuple(steps), factors

    def _tile(self, sources: Tensor, targets: Tensor) -> Tensor:
        if (kept := self._kept) is not None:
            return kept[sources[:, :, None], targets[:, None, :]]
        formula, factors = self._folded
        columns, numbers = self._needed_columns(sources, targets), iter(range(len(factors)))
        return evaluate(
            formula,
            lambda _: self._measure(next(numbers), sources, targets, columns),
            self.device.torch,
        )

    def _needed_columns(self, sources: Tensor, targets: Tensor) -> Array | None:
        """Sparse rows that are too wide to keep are made dense on these columns alone."""
        if (
            not self.sources.layout.is_sparse
            or self.sources.is_resident
            or self.targets.is_resident
        ):
            return None
        combine = np.union1d if self.sources.takes_differences.any() else np.intersect1d
        return combine(self.sources.columns_in_use(sources), self.targets.columns_in_use(targets))

    def _measure(
        self, number: int, sources: Tensor, targets: Tensor, columns: Array | None
    ) -> Tensor:
        layout, factor = self.sources.layout, self._folded[1][number]
        by_differences = self.sources.takes_differences[number]
        if layout.is_distance[number] and not by_differences:
            factor *= -2  # products and offsets give -distance² / 2
        left = self.sources.operand(Role(number, self.dtype, factor), sources, columns)
        right = self.targets.operand(Role(number, self.dtype, None), targets, columns)
        if by_differences:
            return _distances(self.device.torch, left, right, layout.is_l1[number]).mul_(factor)
        torch = self.device.torch
        if self.dtype == np.float64:
            values = torch.bmm(left, right.mT)
        elif self.device.is_cuda:
            values = torch.bmm(left, right.mT, out_dtype=torch.float32)
        else:  # `out_dtype` is for CUDA only
            values = torch.bmm(left.float(), right.float().mT)
        if self.dtype == np.float32:
            unit = self.sources.units[number] * self.targets.units[number]
            values = values if unit == 1 else values.mul_(unit)
        is_rooted = layout.takes_roots and layout.is_distance[number] and factor < 0
        return values.clamp_(min=0) if is_rooted else values


def _cut(sizes: Array, most: int) -> list[slice]:
    end = int(sizes.max())
    return [slice(first, min(first + most, end)) for first in range(0, end, most)]


def _distances(torch: Any, left: Tensor, right: Tensor, is_l1: bool) -> Tensor:
    """L1 or squared distances, from true differences."""
    if left.shape[2] > MOST_COLUMNS_IN_TURN:
        if is_l1:
            return torch.cdist(left, right, 1.0)
        return torch.cdist(left, right, 2.0, "donot_use_mm_for_euclid_dist").square_()
    total = left.new_zeros((*left.shape[:2], right.shape[1]))
    for own, other in zip(left.unbind(2), right.mT.contiguous().unbind(1), strict=True):
        difference = own[:, :, None] - other[:, None, :]
        total = total.add_(difference.abs_()) if is_l1 else total.addcmul_(difference, difference)
    return total
