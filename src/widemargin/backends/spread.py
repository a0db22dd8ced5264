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


class SpreadRows:
    """Indexing with row numbers fetches those rows. No chunk is empty."""

    dtype = np.dtype(object)  # so that nothing takes it for an array in this process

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
        """The chunks that hold some of the rows; which those are; and their numbers in the chunk."""
        chunks = self.bounds.searchsorted(rows, "right") - 1
        order = chunks.astype(np.int16 if len(self.futures) < 2**15 else np.int64).argsort(
            kind="stable"
        )
        edges = bounds_of(np.bincount(chunks))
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
            column = np.asarray(column)
            edges = self.bounds if len(column) == self.shape[0] else np.array([0, len(column)])
            pieces = np.split(column, edges[1:-1])
        if edges[-1] != self.shape[0]:
            raise ValueError(f"X has {self.shape[0]:,} rows, but {name} has {edges[-1]:,}.")
        firsts, ends = (
            edges.searchsorted(self.bounds[:-1], "right") - 1,
            edges.searchsorted(self.bounds[1:]),
        )
        spans = [
            slice(a - edges[k], b - edges[k])
            for k, (a, b) in zip(firsts, pairwise(self.bounds), strict=True)
        ]
        return self.like(
            self.cluster.map(_cut, [pieces[a:b] for a, b in zip(firsts, ends, strict=True)], spans)
        )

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


def blocks_of(collection: Any) -> list[Any]:
    """A delayed object for each run of whole rows."""
    if hasattr(collection, "chunks") and collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(
        np.ravel(collection.to_delayed())
        if hasattr(collection, "chunks")
        else collection.to_delayed()
    )


def chunks_of(cluster: Cluster, collection: Any, check: Callable[[Any], Any]) -> list[Any]:
    import dask

    checked = [dask.delayed(check, pure=False)(block) for block in blocks_of(collection)]
    return cluster.hold(list(cluster.client.compute(checked)))


def stacked(parts: list[Rows]) -> Rows:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
    return np.concatenate(parts)


def _take(chunk: Rows, rows: Array) -> Rows:
    return chunk[rows]


def _cut(pieces: list[Array], span: slice) -> Array:
    return np.concatenate([piece for piece in pieces if len(piece)])[span]


def _moments(columns: Array | None, X: Rows, weights: Array) -> tuple[float, float, float]:
    if not weights.any():
        return 0.0, 0.0, 0.0
    return float(weights.sum()), *mean_and_variance(X, np.arange(len(weights)), weights, columns)


class SpreadOperator(Operator):
    """Only its outline is here. On a worker, `make` turns a chunk into that chunk's operator."""

    def __init__(self, chunks: SpreadRows, make: Callable[[Rows], Operator]) -> None:
        self.chunks, self.make, self.rows = chunks, make, chunks.shape[0]
        local = make(chunks[np.arange(min(self.rows, SAMPLED_ROWS))])
        self.width, self.centre, self.constant = local.width, local.centre, local.constant
        self.row_length, self.is_sparse = local.row_length, local.is_sparse

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "penalty='l1' with the hinge or tube loss is a linear programme, which needs all the "
            "rows in one process. On a cluster, use the squared loss or penalty='l2'."
        )

    times = transposed_times = gram = take = as_sparse = _refuse
