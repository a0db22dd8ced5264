"""Kernel values that are already in memory: a precomputed matrix, or cached rows."""

from functools import cached_property

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.tiles import STRIP, padded
from widemargin.runtime.arrays import Array, Ragged, read_only
from widemargin.runtime.compiler import compiled
from widemargin.runtime.memory import aligned
from widemargin.runtime.simd import REGISTER_BYTES, add_to, at, load, repeat, take_ticket
from widemargin.runtime.threads import Team

ROWS_PER_TICKET = 16
TARGETS_PER_TICKET = 2048  # long enough to prefetch; the sums stay in the L1 cache
STREAMS = 8  # stored rows read side by side
READ_COST, GATHER_COST = 0.4, 1.5  # cycles for each value


def gather(
    values: Array, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team
) -> None:
    """`KernelMatrix.fill`, where a value lies at `values[source + target]`."""
    job = (read_only(values), *sources, *targets, out, starts)
    tickets = -(-len(starts) // ROWS_PER_TICKET)
    cycles = int(sources.sizes @ targets.sizes) * GATHER_COST
    team.share(lambda *shared: _gather(*job, *shared), tickets, cycles)


def combine(
    values: Array, sources: Ragged, bounds: Array, coefficients: Array, team: Team
) -> Array:
    """`KernelMatrix.product` for whole, padded rows that start at `values[source]`."""
    sizes = bounds[1:] - bounds[:-1]
    products = np.empty((bounds[-1], coefficients.shape[1]))
    job = (read_only(values), *sources, bounds, coefficients.astype(values.dtype), products)
    tickets = bounds[-1] // TARGETS_PER_TICKET + len(sizes)
    cycles = int(sources.sizes @ sizes) * READ_COST * coefficients.shape[1]
    team.share(lambda *shared: _combine(*job, *shared), tickets, cycles)
    return products


class StoredMatrix(KernelMatrix):
    """`K[source, target]` is `values[starts[source] + places[target]]`.

    If the values were rounded from another matrix, that `original` remains the exact one.
    """

    cost = GATHER_COST

    def __init__(
        self, values: Array, starts: Array, places: Array, original: KernelMatrix | None = None
    ) -> None:
        self.values, self.starts, self.places, self._original = values, starts, places, original
        self.dtype = values.dtype.type

    @classmethod
    def square(cls, matrix: Array, rows: Array) -> "StoredMatrix":
        return cls(matrix.reshape(-1), rows * len(matrix), rows)

    @classmethod
    def compute(cls, matrix: KernelMatrix, team: Team) -> "StoredMatrix":
        """Work out every value once, for problems that will each read most of them."""
        everything = Ragged.single(np.arange(len(matrix.diagonal)))
        count, stride = len(everything.items), padded(len(everything.items), matrix.dtype)
        values, starts = aligned(count * stride, matrix.dtype), everything.items * stride
        matrix.fill(everything, everything, values, starts, team)
        return cls(values, starts, everything.items, matrix)

    @cached_property
    def diagonal(self) -> Array:
        if self._original:
            return self._original.diagonal
        return self.values[self.starts + self.places].astype(np.float64)

    @cached_property
    def sensitivity(self) -> Array:
        return self._original.sensitivity if self._original else super().sensitivity

    @property
    def exact(self) -> KernelMatrix:
        return self._original.exact if self._original and self.dtype != np.float64 else self

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        sources, targets = sources.look_up(self.starts), targets.look_up(self.places)
        gather(self.values, sources, targets, out, starts, team)

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        products = np.empty((len(targets.items), coefficients.shape[1]))
        job = (
            read_only(self.values), *sources.look_up(self.starts), *targets.look_up(self.places),
            np.ascontiguousarray(coefficients), products,
        )  # fmt: skip
        tickets = len(targets.items) // TARGETS_PER_TICKET + len(targets.sizes)
        cycles = int(sources.sizes @ targets.sizes) * GATHER_COST * coefficients.shape[1]
        team.share(lambda *shared: _gather_products(*job, *shared), tickets, cycles)
        return products


@compiled
def _gather(
    values: Array, sources: Array, source_bounds: Array, targets: Array, target_bounds: Array,
    out: Array, starts: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    segment = 0
    for _ in range(quota):
        first = take_ticket(counter) * ROWS_PER_TICKET
        if first >= len(sources):
            return False
        for k in range(first, min(first + ROWS_PER_TICKET, len(sources))):
            while k >= source_bounds[segment + 1]:
                segment += 1
            row, corner = sources[k], starts[k] - target_bounds[segment]
            for t in range(target_bounds[segment], target_bounds[segment + 1]):
                out[np.uint64(corner + t)] = at(values, row + at(targets, t))
    return True


@compiled
def _find_stretch(ticket: int, bounds: Array) -> tuple[int, int, int]:
    """The segment, first target and end of a ticket's stretch; segment -1 if there is none."""
    for segment in range(len(bounds) - 1):
        first = bounds[segment] + ticket * TARGETS_PER_TICKET
        if first < bounds[segment + 1]:
            return segment, first, min(first + TARGETS_PER_TICKET, bounds[segment + 1])
        ticket -= (bounds[segment + 1] - bounds[segment] - 1) // TARGETS_PER_TICKET + 1
    return -1, 0, 0


@compiled
def _gather_products(
    values: Array, sources: Array, source_bounds: Array, targets: Array, target_bounds: Array,
    coefficients: Array, products: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    outputs = coefficients.shape[1]
    line, sums = np.empty(TARGETS_PER_TICKET), np.empty((outputs, TARGETS_PER_TICKET))
    for _ in range(quota):
        segment, first, end = _find_stretch(take_ticket(counter), target_bounds)
        if segment < 0:
            return False
        for output in range(outputs):
            for t in range(end - first):
                sums[output, t] = 0.0
        for k in range(source_bounds[segment], source_bounds[segment + 1]):
            row = sources[k]
            for t in range(end - first):
                line[t] = at(values, row + at(targets, first + t))
            for output in range(outputs):
                weight = coefficients[k, output]
                for t in range(end - first if weight else 0):
                    sums[output, t] += weight * line[t]
        for t in range(end - first):
            for output in range(outputs):
                products[first + t, output] = sums[output, t]
    return True


@compiled
def _combine(
    values: Array, sources: Array, source_bounds: Array, bounds: Array,
    coefficients: Array, products: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    strip, outputs = STRIP * REGISTER_BYTES // values.itemsize, coefficients.shape[1]
    sums = np.empty(TARGETS_PER_TICKET * outputs, np.float64)
    for _ in range(quota):
        segment, first, end = _find_stretch(take_ticket(counter), bounds)
        if segment < 0:
            return False
        for k in range(len(sums)):
            sums[k] = 0.0
        place, last = first - bounds[segment], source_bounds[segment + 1]
        for start in range(source_bounds[segment], last, STREAMS):
            for output in range(outputs):
                for lane in range(0, end - first, strip):
                    total = repeat(values, 0.0, STRIP)
                    for k in range(start, min(start + STREAMS, last)):
                        row = load(values, at(sources, k) + place + lane, STRIP)
                        total = total + at(coefficients, k * outputs + output) * row
                    add_to(sums, output * TARGETS_PER_TICKET + lane, total)
        for t in range(first, end):
            for output in range(outputs):
                products[t, output] = sums[output * TARGETS_PER_TICKET + t - first]
    return True
