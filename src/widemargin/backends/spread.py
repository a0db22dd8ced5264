"""Rows that lie in chunks on a cluster's workers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from widemargin.backends.operator import Operator
from widemargin.backends.packing import SAMPLED_ROWS
from widemargin.backends.statistics import mean_and_variance
from widemargin.runtime.arrays import Array, Rows, bounds_of
from widemargin.runtime.cluster import Cluster, is_dask
from widemargin.runtime.memory import MEGABYTE

LARGEST_CHUNK = 128 * MEGABYTE


class SpreadRows:
    """Indexing with row numbers fetches those rows. No chunk is empty."""

    dtype = np.dtype(object)  # so that nothing takes it for an array in this process
    _is_even = False

    def __init__(
        self, cluster: Cluster, futures: list[Any], sizes: Array, width: int | None
    ) -> None:
        """`width` is None for a column of labels or weights."""
        self.cluster, self.futures = cluster, [futures[k] for k in sizes.nonzero()[0]]
        self.bounds = bounds_of(sizes[sizes > 0])
        self.shape = (int(self.bounds[-1]), *([] if width is None else [width]))
        self.ndim = len(self.shape)

    def like(self, futures: list[Any], width: int | None = None) -> "SpreadRows":
        return SpreadRows(self.cluster, futures, np.diff(self.bounds), width)

    def locate(self, rows: Array) -> tuple[list[int], list[Array], list[Array]]:
        """The chunks that hold any of the rows; which those are; their numbers in the chunk."""
        order = rows.argsort()  # a worker reads its rows fastest in their own order
        edges = rows[order].searchsorted(self.bounds)
        used = np.diff(edges).nonzero()[0].tolist()
        places = [order[edges[k] : edges[k + 1]] for k in used]
        return (
            used,
            places,
            [rows[own] - self.bounds[k] for k, own in zip(used, places, strict=True)],
        )

    def __getitem__(self, rows: Array) -> Rows:
        used, places, local = self.locate(rows) if len(rows) else ([0], [rows], [rows])
        parts = self.cluster.run(_take, [self.futures[k] for k in used], local)
        return stacked(parts)[np.concatenate(places).argsort()]

    def aligned(self, name: str, column: Any) -> "SpreadRows":
        """A Dask or ordinary column with a value for each row, cut into the same chunks."""
        if is_dask(column):
            pieces = chunks_of(self.cluster, column, np.asarray)
            edges = bounds_of(self.cluster.run(len, pieces))
        else:
            column = np.atleast_1d(column)
            edges = self.bounds if len(column) == self.shape[0] else np.array([0, len(column)])
            pieces = np.split(column, edges[1:-1])
        if edges[-1] != self.shape[0]:
            raise ValueError(f"X has {self.shape[0]:,} rows, but {name} has {edges[-1]:,}.")
        return self.like(self.cluster.map(_joined, *_overlaps(pieces, edges, self.bounds)))

    def even_out(self) -> None:
        """Give each worker's thread an equal share, in one chunk unless that would be huge.

        A job of many short rounds pays for each task, and waits for the slowest.
        """
        if self._is_even:
            return
        threads = [name for name, count in self.cluster.workers().items() for _ in range(count)]
        size = sum(self.cluster.run(_bytes, self.futures))
        homes = (threads or [""]) * (1 + size // (LARGEST_CHUNK * max(len(threads), 1)))
        count = min(len(homes), self.shape[0])
        bounds = np.arange(count + 1) * self.shape[0] // count
        overlaps = zip(homes, *_overlaps(self.futures, self.bounds, bounds), strict=False)
        self.futures = [
            self.cluster.map(_joined, [pieces], [spans], near=home)[0]
            for home, pieces, spans in overlaps
        ]
        self.bounds, self._is_even = bounds, True

    def with_weight(self, weights: list[Any]) -> tuple["SpreadRows", "SpreadRows", Array]:
        """The rows whose weight is above zero; those weights; the chunks that have any."""
        cluster, futures = self.cluster, self.futures
        sizes = np.array(cluster.run(np.count_nonzero, weights))
        if sizes.sum() < self.shape[0]:
            futures, weights = (cluster.map(_where, own, weights) for own in (futures, weights))
        X = SpreadRows(cluster, futures, sizes, self.shape[1])
        return X, SpreadRows(cluster, weights, sizes, None), sizes.nonzero()[0]

    def variance(self, weights: "SpreadRows", columns: Array | None) -> float:
        parts = self.cluster.run(partial(_moments, columns), self.futures, weights.futures)
        totals, means, variances = np.transpose(parts)
        mean = np.average(means, weights=totals)
        return float(np.average(variances + (means - mean) ** 2, weights=totals))


def dense_centre(X: SpreadRows) -> Array:
    """The median of a sample; or zeros if any chunk is sparse, since centring would fill it."""
    if any(X.cluster.run(sparse.issparse, X.futures)):
        return np.zeros(X.shape[1])
    return np.median(
        X[np.linspace(0, X.shape[0] - 1, SAMPLED_ROWS).astype(np.int64)], axis=0
    ).astype(np.float64)


def is_array(collection: Any) -> bool:
    """Asked of the type, since a frame has an attribute for each of its columns."""
    return hasattr(type(collection), "chunks")


def blocks_of(collection: Any) -> list[Any]:
    """A delayed object for each run of whole rows."""
    if not is_array(collection):
        return list(collection.to_delayed())
    if collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed().ravel())


def chunks_of(cluster: Cluster, collection: Any, check: Callable[[Any], Any]) -> list[Any]:
    import dask

    checked = dask.delayed(check, pure=False)
    return cluster.compute([checked(block) for block in blocks_of(collection)])


def stacked(parts: list[Rows]) -> Rows:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
    return np.concatenate(parts)


def _take(chunk: Rows, rows: Array) -> Rows:
    return chunk[rows]


def _where(chunk: Rows, weights: Array) -> Rows:
    return chunk[weights.nonzero()[0]]


def _bytes(chunk: Rows) -> int:
    return int((chunk.data if sparse.issparse(chunk) else chunk).nbytes)


def _overlaps(pieces: list[Any], edges: Array, bounds: Array) -> tuple[list[Any], list[Array]]:
    """For each new chunk, the pieces that it draws on, and where it starts and ends in each."""
    drawn, spans = [], []
    for ends in pairwise(bounds):
        inside = np.clip(ends, edges[:-1, None], edges[1:, None]) - edges[:-1, None]
        used = (inside[:, 1] > inside[:, 0]).nonzero()[0]
        drawn.append([pieces[k] for k in used])
        spans.append(inside[used])
    return drawn, spans


def _joined(pieces: list[Rows], spans: Array) -> Rows:
    return stacked([piece[first:end] for piece, (first, end) in zip(pieces, spans, strict=True)])


def _moments(columns: Array | None, X: Rows, weights: Array) -> tuple[float, float, float]:
    if not weights.any():
        return 0.0, 0.0, 0.0
    return float(weights.sum()), *mean_and_variance(X, np.arange(len(weights)), weights, columns)


class SpreadOperator(Operator):
    """Only its outline is here. `make` is a future of what turns a chunk into its operator."""

    def __init__(self, chunks: SpreadRows, make: Callable[[Rows], Operator]) -> None:
        self.chunks, self.make, self.rows = chunks, chunks.cluster.share(make), chunks.shape[0]
        local = make(chunks[np.arange(min(self.rows, SAMPLED_ROWS))])
        self.width, self.centre, self.constant = local.width, local.centre, local.constant
        self.row_length, self.is_sparse = local.row_length, local.is_sparse

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "penalty='l1' with the hinge or tube loss is a linear programme, which needs all the "
            "rows in one process. On a cluster, use the squared loss or penalty='l2'."
        )

    times = transposed_times = gram = take = as_sparse = _refuse
