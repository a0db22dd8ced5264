"""Turning data into the rows that the tiles read.

Each column is shifted by its median and stretched as its measure asks. The shift keeps digits
that an offset would cancel, and it turns a column's usual value into a zero that the sparse tile
skips. The layout is chosen by the numbers, never by the container that they came in.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from widemargin.backends.tiles import Packed
from widemargin.kernels.formula import Base, Formula, Function, Map, measures
from widemargin.runtime.arrays import Array, Rows, bounds_of, read_only
from widemargin.runtime.compiler import compiled, reducing
from widemargin.runtime.simd import at, take_ticket
from widemargin.runtime.threads import Team

SAMPLED_ROWS = 63  # odd, so that a median is one of the values
SPARSE_BELOW = 0.36  # the share of non-zeros at which the two tiles are equally fast
FEWEST_SPARSE_COLUMNS = 16
SMALL_SIDE = (
    256  # with fewer rows and columns, finding the zeros costs more than skipping them saves
)
# Distances as |x|² + |z|² - 2x·z lose digits in proportion to these squared norms.
LARGEST_NORM_IN_FLOAT32, LARGEST_NORM_IN_FLOAT64 = 1e3, 1e8
FEWEST_COLUMNS_FOR_PRODUCTS = 5  # below this, true differences cost no more
MOST_VALUES_DENSIFIED = 2**28
SMALL_TABLE = 2**15  # values; SciPy's sparse arithmetic costs more than reading this many
ROWS_PER_TICKET = 64


@dataclass(frozen=True, eq=False)
class Embedding:
    """Packed float64 rows, and the sums over each row and measure that describe them."""

    packed: Packed
    norms: Array  # of the shifted rows: squared, or L1 for an L1 distance
    self_products: Array  # of the rows before the shift


@dataclass(frozen=True, eq=False)
class Layout:
    """How every row that meets one set of sources is packed."""

    formula: Formula
    origins: Array | None  # the data's column behind each packed one; None if they are the same
    centre: Array
    stretch: Array
    edges: Array  # measure `m` owns the packed columns from `edges[m]` to `edges[m + 1]`
    filled: float  # about the share of values that are not zero after the shift
    is_sparse: bool
    expands_distances: bool = True
    undoes_shift: bool = True  # if not, dot products are those of the shifted rows

    @cached_property
    def bases(self) -> list[Base]:
        return [measure.base for measure in measures(self.formula)]

    @cached_property
    def is_distance(self) -> Array:
        return np.array([base is not Base.DOT for base in self.bases])

    @cached_property
    def is_l1(self) -> Array:
        return np.array([base is Base.L1_DISTANCE for base in self.bases])

    @cached_property
    def takes_roots(self) -> bool:
        """A square root magnifies the error of a distance near zero."""
        return any(isinstance(s, Map) and s.function is Function.SQRT for s in self.formula)

    @cached_property
    def _origin(self) -> Array:
        return self.centre * self.stretch * self.undoes_shift

    def shift(self, X: Rows, rows: Array | None, team: Team) -> tuple[Array, Array, Array]:
        """The values, columns and starts of the given rows of X, in that order."""
        if sparse.issparse(X):
            X, rows = (X if rows is None else X[rows]), None
            is_small = X.shape[0] * X.shape[1] <= SMALL_TABLE
            X = X if self.is_sparse and not is_small else X.toarray()
        if self.origins is not None:
            X = X[:, self.origins] if sparse.issparse(X) else X.take(self.origins, axis=1)
        if sparse.issparse(X):
            return self._shift_sparse(X)
        return self._shift_dense(read_only(X), np.arange(len(X)) if rows is None else rows, team)

    def embed(self, X: Rows, rows: Array | None, team: Team) -> Embedding:
        values, columns, starts = self.shift(X, rows, team)
        count = X.shape[0] if rows is None else len(rows)
        offsets, norms, self_products = np.empty((3, count, len(self.bases)))
        _describe(
            values, columns, starts, self.edges, self._origin, self.is_l1,
            self.is_distance, offsets, norms, self_products,
        )  # fmt: skip
        return Embedding(Packed(values, columns, starts, offsets), norms, self_products)

    def _shift_dense(self, X: Array, rows: Array, team: Team) -> tuple[Array, Array, Array]:
        def run(values: Array, columns: Array, starts: Array) -> None:
            job = (X, rows, self.centre, self.stretch, self.edges, values, columns, starts)
            tickets = -(-len(rows) // ROWS_PER_TICKET)
            team.share(lambda *shared: _shift_rows(*job, *shared), tickets, 2 * len(rows) * width)

        width = len(self.centre)
        columns, starts, size = np.empty(0, np.int32), np.empty(0, np.int64), len(rows) * width
        if self.is_sparse:
            counts = np.empty(len(rows) * len(self.bases), np.int64)
            run(np.empty(0), columns, counts)
            starts = bounds_of(counts)
            size = starts[-1]
            columns = np.empty(size, np.int32)
        values = np.empty(size)
        if size:
            run(values, columns, starts)
        return values, columns, starts

    def _shift_sparse(self, X: Rows) -> tuple[Array, Array, Array]:
        if self.centre.any():
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(self.centre[None])
        starts = X.indptr.astype(np.int64)
        if len(self.bases) > 1:
            X = X.sorted_indices()
            part = np.repeat(np.arange(X.shape[0]) * len(self.bases), np.diff(starts))
            part += self.edges.searchsorted(X.indices, "right") - 1
            starts = bounds_of(np.bincount(part, minlength=X.shape[0] * len(self.bases)))
        return X.data * self.stretch[X.indices], X.indices.astype(np.int32), starts


def lay_out(layout: Layout, X: Rows, rows: Array | None, team: Team) -> tuple[Layout, Embedding]:
    """Pack the rows, in a slower layout than the first choice if their distances need it."""
    embedding = layout.embed(X, rows, team)
    largest = embedding.norms[:, layout.is_distance].max(initial=0)
    if layout.is_sparse:
        if largest <= LARGEST_NORM_IN_FLOAT64:
            return layout, embedding
        if len(embedding.norms) * len(layout.centre) > MOST_VALUES_DENSIFIED:
            raise ValueError(
                "These sparse rows are so large, for this gamma, that their distances would be "
                "lost to rounding. Scale the features or lower gamma."
            )
        layout = replace(layout, is_sparse=False)
        embedding = layout.embed(X, rows, team)
    is_wide = len(layout.centre) >= FEWEST_COLUMNS_FOR_PRODUCTS * len(layout.bases)
    expands = is_wide and largest <= LARGEST_NORM_IN_FLOAT32 and not layout.takes_roots
    return replace(layout, expands_distances=expands), embedding


def first_choice(formula: Formula, X: Rows, rows: Array | None) -> Layout:
    """The layout that a sample of the rows suggests."""
    rows = np.arange(X.shape[0]) if rows is None else rows
    sample = X[rows[:: max(1, len(rows) // SAMPLED_ROWS)][:SAMPLED_ROWS]]
    centre, filled = _medians(sample)
    parts = measures(formula)
    everything = np.arange(X.shape[1])
    views = [everything if part.columns is None else part.columns for part in parts]
    origins = None
    if len(parts) > 1 or parts[0].columns is not None:
        origins = np.concatenate(views)
        centre, filled = centre[origins], filled[origins]
    stretch = [np.full(len(view), part.stretch) for view, part in zip(views, parts, strict=True)]
    edges = bounds_of([len(view) for view in views])
    share = float(filled.sum()) / len(filled)
    is_sparse = len(centre) >= FEWEST_SPARSE_COLUMNS and share < SPARSE_BELOW
    is_sparse &= max(len(rows), len(centre)) >= SMALL_SIDE
    return Layout(formula, origins, centre, np.concatenate(stretch), edges, share, is_sparse)


def _medians(sample: Rows) -> tuple[Array, Array]:
    """Each column's median, or zero if that is as common; and the share of its other values."""
    count, width = sample.shape
    if not sparse.issparse(sample):
        centre = np.sort(np.ascontiguousarray(sample.T))[:, count // 2].astype(np.float64)
        unlike, filled = (sample != centre).sum(axis=0), (sample != 0).sum(axis=0)
        centre[filled <= unlike] = 0
        return centre, np.minimum(unlike, filled) / count
    centre, filled = np.zeros(width), np.bincount(sample.indices, minlength=width) / count
    if (crowded := filled >= 0.5).any():
        centre[crowded], filled[crowded] = _medians(sample[:, crowded].toarray())
    return centre, filled


@compiled
def _shift_rows(
    X: Array, rows: Array, centre: Array, stretch: Array, edges: Array,
    values: Array, columns: Array, starts: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    """Write dense rows if `starts` is empty; else count non-zeros into it, or else write them."""
    width, parts = len(centre), len(edges) - 1
    found = np.empty(width + 1, np.int32)
    for _ in range(quota):
        first = take_ticket(counter) * ROWS_PER_TICKET
        if first >= len(rows):
            return False
        for r in range(first, min(first + ROWS_PER_TICKET, len(rows))):
            source = rows[r] * width
            if len(starts) == 0:
                for c in range(width):
                    shifted = at(X, source + c) - at(centre, c)
                    values[np.uint64(r * width + c)] = shifted * at(stretch, c)
                continue
            for part in range(parts):
                count = 0
                if len(values) == 0:
                    for c in range(edges[part], edges[part + 1]):
                        count += at(X, source + c) != at(centre, c)
                    starts[r * parts + part] = count
                    continue
                for c in range(edges[part], edges[part + 1]):
                    found[np.uint64(count)] = c  # no branch to mispredict
                    count += at(X, source + c) != at(centre, c)
                start = starts[r * parts + part]
                for k in range(count):
                    column = at(found, k)
                    shifted = at(X, source + column) - at(centre, column)
                    columns[np.uint64(start + k)] = column
                    values[np.uint64(start + k)] = shifted * at(stretch, column)
    return True


@reducing
def _describe(
    values: Array, columns: Array, starts: Array, edges: Array, shift: Array, is_l1: Array,
    is_distance: Array, offsets: Array, norms: Array, self_products: Array,
) -> None:  # fmt: skip
    """An offset completes a distance from a sum of products, or undoes a dot product's shift."""
    parts, width = len(edges) - 1, len(shift)
    for part in range(parts):
        is_dot, constant = not is_distance[part], 0.0
        for column in range(edges[part], edges[part + 1] if is_dot else 0):
            constant += shift[column] * shift[column] / 2
        of_norm = 0.0 if is_dot else 1.0 if is_l1[part] else -0.5
        for r in range(len(norms)):
            first, last = r * width + edges[part], r * width + edges[part + 1]
            if len(starts):
                first, last = starts[r * parts + part], starts[r * parts + part + 1]
            norm = cross = 0.0
            for k in range(first, last):
                value = at(values, k)
                norm += abs(value) if is_l1[part] else value * value
            for k in range(first, last if is_dot else first):
                cross += at(values, k) * at(shift, at(columns, k) if len(starts) else k - r * width)
            norms[r, part] = norm
            offsets[r, part] = of_norm * norm + cross + constant
            self_products[r, part] = norm + 2 * (cross + constant)
