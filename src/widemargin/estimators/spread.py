"""Dask collections as input: fitting where the chunks are, and predicting lazily."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin.backends.spread import SpreadRows, blocks_of, chunks_of
from widemargin.estimators.validation import (
    check_table,
    check_target,
    check_weights,
    distinct_labels,
)
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.cluster import Cluster, is_dask
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.spread import SpreadLoss

Method = TypeVar("Method", bound=Callable[..., Any])


def spread_rows(estimator: Any, X: Any, cluster: Cluster) -> SpreadRows:
    """Check each chunk where it lies, and set the estimator's width and feature names."""
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns. It has {X.ndim} dimensions.")
    if getattr(estimator, "_is_precomputed", False) or getattr(estimator, "device", "cpu") != "cpu":
        raise ValueError(
            "A Dask collection cannot be fitted with a precomputed kernel or on a GPU."
        )
    check_table(estimator, _example(X), reset=True)
    futures = chunks_of(cluster, X, _checked)
    sizes = np.array(cluster.run(_row_count, futures))
    if not sizes.any():
        raise ValueError("X has no rows.")
    return SpreadRows(cluster, futures, sizes, estimator.n_features_in_)


def _example(X: Any) -> Any:
    """One row of zeros, with any column names."""
    if hasattr(X, "columns"):
        import pandas

        return pandas.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    return np.zeros((1, X.shape[1]))


def _as_scipy(chunk: Any) -> Any:
    """Dask's own sparse chunks come from the `sparse` package."""
    return chunk.tocsr() if hasattr(chunk, "tocsr") and not sparse.issparse(chunk) else chunk


def _checked(chunk: Any) -> Rows:
    return check_table(BaseEstimator(), _as_scipy(chunk), reset=True) if chunk.shape[0] else chunk


def _row_count(chunk: Rows) -> int:
    return int(chunk.shape[0])


class Labelled:
    """Spread rows with their targets and weights, which also stay on the workers."""

    def __init__(self, estimator: Any, X: SpreadRows, y: Any, sample_weight: Any) -> None:
        self._X, self._cluster = X, X.cluster
        if y is None:
            check_target(estimator, y, X.shape[0])
        weights = [sample_weight] * len(X.futures)
        if sample_weight is not None and not np.isscalar(sample_weight):
            weights = X.aligned("sample_weight", sample_weight).futures
        self._labels = X.cluster.map(_checked_labels, X.aligned("y", y).futures, weights)

    def label_totals(self) -> tuple[Array, Array]:
        """Labels, each at least once, and weights that add up to each label's total."""
        labels, totals = zip(*self._cluster.run(_label_totals, self._labels), strict=True)
        return np.concatenate(labels), np.concatenate(totals)

    def losses(
        self, loss_of: Callable[[Array, Array], tuple[Array, Loss]]
    ) -> tuple[SpreadRows, SpreadRows, SpreadLoss]:
        """The rows that have any weight, those weights, and their loss."""
        cluster, X = self._cluster, self._X
        both = cluster.map(partial(_apply, loss_of), self._labels)
        sizes, forms = zip(*cluster.run(_outline, both), strict=True)
        if not any(sizes):
            check_weights(np.zeros(1), 1)
        futures = (
            X.futures if sum(sizes) == X.shape[0] else cluster.map(_weighted_rows, X.futures, both)
        )
        X = SpreadRows(cluster, futures, np.array(sizes), X.shape[1])
        both = [pair for pair, size in zip(both, sizes, strict=True) if size]
        return (
            X,
            X.like(cluster.map(_weights, both)),
            SpreadLoss(cluster.map(_loss, both), forms[0]),
        )


def _checked_labels(y: Array, weights: Any) -> tuple[Array, Array]:
    return check_target(None, y, len(y)), check_weights(weights, len(y), may_be_zero=True)


def _label_totals(labels: tuple[Array, Array]) -> tuple[Array, Array]:
    classes = distinct_labels(labels[0])
    return classes, np.bincount(classes.searchsorted(labels[0]), labels[1])


def _apply(loss_of: Any, labels: tuple[Array, Array]) -> tuple[Array, Loss]:
    return loss_of(*labels)


def _outline(both: tuple[Array, Loss]) -> tuple[int, Loss]:
    return int(np.count_nonzero(both[0])), both[1].part(np.empty(0, np.int64), slice(None))


def _weighted_rows(X: Rows, both: tuple[Array, Loss]) -> Rows:
    return X[both[0].nonzero()[0]]


def _weights(both: tuple[Array, Loss]) -> Array:
    return both[0][both[0] > 0]


def _loss(both: tuple[Array, Loss]) -> Loss:
    return both[1]


def lazy_on_dask(method: Method) -> Method:
    """Given a Dask collection, the method returns a Dask array that has not been computed."""

    @wraps(method)
    def lazy(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        import dask.array

        example, model = method(self, _example(X)), dask.delayed(copy.copy(self), pure=False)
        blocks, run = (
            blocks_of(X),
            dask.delayed(partial(_on_chunk, method.__name__, example), pure=False),
        )
        sizes = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(blocks)
        return dask.array.concatenate([
            dask.array.from_delayed(run(model, block), (size, *example.shape[1:]), example.dtype)
            for block, size in zip(blocks, sizes, strict=True)
        ])  # fmt: skip

    return cast(Method, lazy)


def _on_chunk(name: str, example: Array, model: Any, chunk: Any) -> Array:
    return getattr(model, name)(_as_scipy(chunk)) if chunk.shape[0] else example[:0]
