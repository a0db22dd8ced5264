"""From a table's numbers, dates and category codes to features that a kernel can compare."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.runtime.arrays import Array, Rows

MOST_CATEGORIES = 100  # of one column; the rarer ones all look alike
CYCLES = (365.2425, 7.0, 1.0)  # in days
WAVE_HEIGHT = 0.5  # so that each cycle counts for less than the date itself
CHUNK_VALUES = 2**17


class Operation(IntEnum):
    """What a feature does to its column's value `x`. A gap is filled before SCALE and WAVE."""

    SCALE = 0  # (x - shift) * factor
    WAVE = 1  # WAVE_HEIGHT * sin((x - shift) * factor)
    IS_GAP = 2
    EQUALS = 3  # x == shift


class Preparation(TransformerMixin, BaseEstimator):
    """Each of `kinds` is "number", "date" (days) or "category" (a code). NaN is a gap.

    Numbers are standardised, and their gaps get the median and a flag. A date is a number and its
    place in the year, week and day. A category becomes a flag for each value that is seen twice.
    Sparse rows are only divided by each column's largest size, which keeps them sparse.
    """

    def __init__(self, kinds: Sequence[str] = ()) -> None:
        self.kinds = kinds

    def fit(self, X: Rows, y: Any = None) -> Self:
        self.is_sparse_ = sparse.issparse(X)
        if self.is_sparse_:
            sizes = abs(X).max(axis=0).toarray().ravel()
            self.factors_ = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 1e-300)
            return self
        self.fills_, features = np.zeros(X.shape[1]), []
        for source, kind in enumerate(self.kinds):
            column = np.ascontiguousarray(X[:, source])
            known = column[~np.isnan(column)]
            self.fills_[source] = np.median(known) if len(known) else 0.0
            features += [(source, *feature) for feature in _features(kind, known)]
            if 0 < len(known) < len(column):
                features.append((source, Operation.IS_GAP, 0.0, 1.0))
        features = features or [(0, Operation.SCALE, 0.0, 0.0)]  # a machine needs one
        sources, operations, self.shifts_, self.factors_ = np.array(features).T
        self.sources_, self.operations_ = sources.astype(np.int64), operations.astype(np.int64)
        return self

    def transform(self, X: Rows) -> Rows:
        if self.is_sparse_:
            return sparse.csr_array(
                (X.data * self.factors_[X.indices], X.indices, X.indptr), X.shape
            )
        out, size = np.empty((len(X), len(self.sources_))), 1 + CHUNK_VALUES // len(self.sources_)
        waves, flags, matches = (self.operations_ == kind for kind in list(Operation)[1:])
        for start in range(0, len(X), size):
            values, part = X[start : start + size][:, self.sources_], out[start : start + size]
            is_gap = np.isnan(values)
            part[:] = (
                np.where(is_gap, self.fills_[self.sources_], values) - self.shifts_
            ) * self.factors_
            part[:, waves] = WAVE_HEIGHT * np.sin(part[:, waves])
            part[:, flags] = is_gap[:, flags]
            part[:, matches] = values[:, matches] == self.shifts_[matches]
        return out


def _features(kind: str, known: Array) -> Iterator[tuple[Operation, float, float]]:
    """The operation, shift and factor of each feature of one column."""
    if not len(known):
        return
    if kind == "category":
        codes, counts = np.unique(known, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        yield from ((Operation.EQUALS, codes[k], 1.0) for k in common if counts[k] > 1)
        return
    low, high = known.min(), known.max()
    if high - low < 1e-300:
        return
    shares = (known - low) / (high - low)  # their squares cannot overflow
    # A rare flag that was standardised would outweigh every other column.
    deviation = 1.0 if np.isin(shares, (0, 1)).all() else shares.std()
    yield Operation.SCALE, low + shares.mean() * (high - low), 1 / (deviation * (high - low))
    for period in CYCLES if kind == "date" else ():
        if high - low > period and np.ptp(known % period) > period / 10:
            yield Operation.WAVE, 0.0, 2 * np.pi / period
            yield Operation.WAVE, period / 4, 2 * np.pi / period
