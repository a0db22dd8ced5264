"""The kernel matrix of a user's own function, evaluated a block at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.runtime.arrays import Array, Ragged, Rows, densified
from widemargin.runtime.threads import Team

BLOCK_SIDE = 1024
DIAGONAL_BLOCK_SIDE = 32


class BlockwiseMatrix(KernelMatrix):
    cost = 50.0  # unknown, so assume that a value is worth keeping

    def __init__(
        self, function: Callable[[Rows, Rows], Array], sources: Rows, targets: Rows
    ) -> None:
        self._function, self._sources, self._targets = function, sources, targets

    def against(self, X: Rows, team: Team) -> "BlockwiseMatrix":
        return BlockwiseMatrix(self._function, self._sources, X)

    def from_sources(self, X: Rows, team: Team) -> "BlockwiseMatrix":
        return BlockwiseMatrix(self._function, X, self._targets)

    @cached_property
    def diagonal(self) -> Array:
        starts = range(0, self._targets.shape[0], DIAGONAL_BLOCK_SIDE)
        pieces = [self._targets[start : start + DIAGONAL_BLOCK_SIDE] for start in starts]
        return np.concatenate([self._evaluate(rows, rows).diagonal() for rows in pieces])

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        for down, _, place, block in self._blocks(sources, targets, team):
            for start, values in zip(starts[down] + place, block.T, strict=True):
                out[start : start + len(values)] = values

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        products = np.zeros((len(targets.items), coefficients.shape[1]))
        for down, across, _, block in self._blocks(sources, targets, team):
            products[across] += block @ coefficients[down]
        return products

    def _blocks(
        self, sources: Ragged, targets: Ragged, team: Team
    ) -> Iterator[tuple[slice, slice, int, Array]]:
        """Slices of the sources and targets, the latter's place in its segment, and the values."""
        for segment in range(len(sources.sizes)):
            for down in _slices(sources, segment):
                rows = self._sources[sources.items[down]]
                for across in _slices(targets, segment):
                    team.check()
                    block = self._evaluate(self._targets[targets.items[across]], rows)
                    yield down, across, across.start - targets.bounds[segment], block

    def _evaluate(self, left: Rows, right: Rows) -> Array:
        block = np.asarray(densified(self._function(left, right)), np.float64)
        if block.shape != (expected := (left.shape[0], right.shape[0])):
            raise ValueError(
                f"The kernel returned shape {block.shape} for {expected[0]} rows against "
                f"{expected[1]}. It must return one value for each pair: shape {expected}."
            )
        if not np.isfinite(block).all():
            raise ValueError("The kernel returned NaN or infinite values. Does it overflow?")
        return block


def _slices(ragged: Ragged, segment: int) -> Iterator[slice]:
    first, end = ragged.bounds[segment : segment + 2]
    return (slice(start, min(start + BLOCK_SIDE, end)) for start in range(first, end, BLOCK_SIDE))
