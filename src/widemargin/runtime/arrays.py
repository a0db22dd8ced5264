"""Array types, and the ragged array that lets one call serve many problems."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Rows of data: a 2-D array, a CSR matrix or, for a user's kernel, an array of objects.
Rows: TypeAlias = Any


class Ragged(NamedTuple):
    """A list of integer lists: segment `s` is `items[bounds[s]:bounds[s + 1]]`."""

    items: Array
    bounds: Array

    @classmethod
    def single(cls, items: Array) -> "Ragged":
        return cls(items, np.array([0, len(items)]))

    @classmethod
    def join(cls, segments: list[Array]) -> "Ragged":
        return cls(np.concatenate(segments), bounds_of([len(segment) for segment in segments]))

    @classmethod
    def chain(cls, parts: list["Ragged"]) -> "Ragged":
        """All the segments of several ragged arrays."""
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(np.concatenate([part.items for part in parts]), bounds_of(sizes))

    @classmethod
    def ranges(cls, starts: Array, stops: Array) -> "Ragged":
        """A segment for each `range(start, stop)`."""
        bounds = bounds_of(stops - starts)
        return cls(np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(stops - starts), bounds)

    @property
    def sizes(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def places(self) -> Array:
        """Each item's position within its own segment."""
        return np.arange(len(self.items)) - self.spread(self.bounds[:-1])

    def segment(self, number: int) -> Array:
        return self.items[self.bounds[number] : self.bounds[number + 1]]

    def spread(self, values: Array) -> Array:
        """One value for each segment, repeated for each of its items."""
        return values.repeat(self.sizes, axis=0)

    def where(self, keep: Array) -> "Ragged":
        """The items that the mask keeps, each still in its own segment."""
        kept = keep.nonzero()[0]
        return Ragged(self.items[kept], kept.searchsorted(self.bounds))

    def padded(self, segments: Array | None = None, length: int = 0) -> tuple[Array, Array]:
        """A row of places in `items` for each segment, and which of them are not padding."""
        chosen = slice(None) if segments is None else segments
        firsts, ends = self.bounds[:-1][chosen, None], self.bounds[1:][chosen, None]
        places = firsts + np.arange(length or (ends - firsts).max())
        return np.minimum(places, ends - 1), places < ends

    def look_up(self, table: Array) -> "Ragged":
        return Ragged(table[self.items], self.bounds)

    def total(self, values: Array) -> Array:
        """The sum over each segment of one value for each item."""
        if len(self.bounds) == 2:
            return np.add.reduce(values, dtype=np.float64, keepdims=True)
        segments = np.arange(len(self.bounds) - 1)
        return np.bincount(self.spread(segments), values, len(segments))


def bounds_of(sizes: Any) -> Array:
    """Where each of some consecutive runs starts, and where the last ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=bounds[1:])
    return bounds


def in_use(table: Array) -> Array:
    """A mask of the rows that are not all zeros."""
    return table[:, 0] != 0 if table.shape[1] == 1 else np.asarray(table.any(axis=1))


def rows_in_use(table: Array) -> Array:
    return in_use(table).nonzero()[0]


def densified(table: Any) -> Array:
    return table.toarray() if hasattr(table, "toarray") else table


def read_only(array: Array) -> Array:
    """A C-ordered view that cannot be written, so that Numba compiles one signature for all."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
