"""Dask collections as input: fitting where the chunks are, and predicting lazily."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from operator import itemgetter
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from widemargin.backends.spread import SpreadRows, blocks_of, chunks_of, is_array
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


def refuse_other_devices(estimator: Any) -> None:
    if (device := getattr(estimator, "device", "cpu")) != "cpu":
        raise ValueError(
            f"A Dask collection is fitted on the workers' CPUs, so device={device!r} cannot be "
            "used. Set device='cpu', or pass X.compute()."
        )


def spread_rows(estimator: Any, X: Any, cluster: Cluster) -> SpreadRows:
    """Check each chunk where it lies, and set the estimator's width and feature names."""
    refuse_other_devices(estimator)
    if getattr(estimator, "_is_precomputed", False):
        raise ValueError("A precomputed kernel must be in one process. Pass X.compute().")
    check_table(estimator, _example(X), reset=True)
    futures = chunks_of(cluster, X, partial(_checked, estimator.n_features_in_))
    sizes = np.array(cluster.run(_row_count, futures))
    if not sizes.any():
        raise ValueError("X has no rows.")
    return SpreadRows(cluster, futures, sizes, estimator.n_features_in_)


def _example(X: Any) -> Any:
    """One row, with any column names. A user's kernel may not be defined for zeros."""
    if (dimensions := getattr(X, "ndim", 1)) != 2:
        raise ValueError(f"X must have two dimensions, rows and columns. It has {dimensions}.")
    if not is_array(X):
        import pandas

        return pandas.DataFrame(np.ones((1, len(X.columns))), columns=X.columns)
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    return np.ones((1, X.shape[1]))


def as_scipy(chunk: Any) -> Any:
    """Dask's own sparse chunks come from the `sparse` package."""
    return chunk.tocsr() if hasattr(type(chunk), "tocsr") else chunk


def _checked(width: int, chunk: Any) -> Rows:
    if not chunk.shape[0]:
        return chunk
    chunk = check_table(BaseEstimator(), as_scipy(chunk), reset=True)
    if chunk.shape[1] != width:
        raise ValueError(f"X has {width} columns, but one of its chunks has {chunk.shape[1]}.")
    return chunk


def _row_count(chunk: Rows) -> int:
    return int(chunk.shape[0])


def spread_weights(X: SpreadRows, sample_weight: Any) -> list[Any]:
    """A future of each chunk's checked weights."""
    weights = [sample_weight] * len(X.futures)
    if is_dask(sample_weight) or np.ndim(sample_weight):
        weights = X.aligned("sample_weight", sample_weight).futures
    return X.cluster.map(_checked_weights, weights, X.futures)


def _checked_weights(weights: Any, chunk: Rows) -> Array:
    return check_weights(weights, chunk.shape[0], may_be_zero=True)


def with_weight(X: SpreadRows, weights: list[Any]) -> tuple[SpreadRows, SpreadRows, Array]:
    """As `SpreadRows.with_weight`, refusing weights that are all zero."""
    weighted = X.with_weight(weights)
    check_weights(weighted[0].shape[0], 1)
    return weighted


@contextmanager
def weighted_on_workers(estimator: Any, X: Any, sample_weight: Any) -> Iterator[tuple[Any, Any]]:
    """The rows that have any weight, and those weights, for a fit that needs no targets."""
    with Cluster() as cluster:
        rows = spread_rows(estimator, X, cluster)
        yield with_weight(rows, spread_weights(rows, sample_weight))[:2]


class Labelled:
    """Spread rows with their targets and weights, which also stay on the workers."""

    def __init__(self, estimator: Any, X: SpreadRows, y: Any, sample_weight: Any) -> None:
        self._X, self._cluster = X, X.cluster
        if y is None:
            check_target(estimator, y, X.shape[0])
        self._y = X.cluster.map(_checked_labels, X.aligned("y", y).futures, X.futures)
        self._weights = spread_weights(X, sample_weight)

    def label_totals(self) -> tuple[Array, Array]:
        """Labels, each at least once, and weights that add up to each label's total."""
        labels, totals = zip(*self._cluster.run(_label_totals, self._y, self._weights), strict=True)
        return np.concatenate(labels), np.concatenate(totals)

    def losses(
        self, loss_of: Callable[[Array, Array], tuple[Array, Loss]]
    ) -> tuple[SpreadRows, SpreadRows, SpreadLoss]:
        """The rows that have any weight, those weights, and their loss."""
        cluster = self._cluster
        both = cluster.map(loss_of, self._y, self._weights)
        X, weights, kept = with_weight(self._X, cluster.map(itemgetter(0), both))
        losses = cluster.map(itemgetter(1), [both[k] for k in kept])
        return X, weights, SpreadLoss(losses, *cluster.run(_without_rows, losses[:1]))


def _checked_labels(y: Array, chunk: Rows) -> Array:
    return check_target(None, y, chunk.shape[0])


def _label_totals(y: Array, weights: Array) -> tuple[Array, Array]:
    classes = distinct_labels(y)
    return classes, np.bincount(classes.searchsorted(y), weights)


def _without_rows(loss: Loss) -> Loss:
    return loss.part(np.empty(0, np.int64), slice(None))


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
        sizes = X.chunks[0] if is_array(X) else [np.nan] * len(blocks)
        return dask.array.concatenate([
            dask.array.from_delayed(run(model, block), (size, *example.shape[1:]), example.dtype)
            for block, size in zip(blocks, sizes, strict=True)
        ])  # fmt: skip

    return cast(Method, lazy)


def _on_chunk(name: str, example: Array, model: Any, chunk: Any) -> Array:
    return getattr(model, name)(as_scipy(chunk)) if chunk.shape[0] else example[:0]


def computed(value: Any) -> Any:
    return as_scipy(value.compute()) if is_dask(value) else value


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Of a Dask collection, only the labels and weights are fetched."""
        from sklearn.metrics import accuracy_score

        y, predicted, weights = map(computed, (y, self.predict(X), sample_weight))
        return float(accuracy_score(y, predicted, sample_weight=weights))


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Of a Dask collection, only the targets and weights are fetched."""
        from sklearn.metrics import r2_score

        y, predicted, weights = map(computed, (y, self.predict(X), sample_weight))
        return float(r2_score(y, predicted, sample_weight=weights))
