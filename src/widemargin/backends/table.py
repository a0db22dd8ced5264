"""A dense or sparse table in memory, as an operator. It is never widened or densified."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.backends import row_loops
from widemargin.backends.operator import Operator
from widemargin.backends.packing import first_choice
from widemargin.backends.row_loops import LANES
from widemargin.backends.tiles import Packed
from widemargin.kernels.formula import Base, Measure
from widemargin.runtime.arrays import Array, Rows, read_only, rows_in_use
from widemargin.runtime.memory import aligned, scratch
from widemargin.runtime.threads import BETWEEN_INTERRUPTS, WORTH_A_THREAD, Team

SPARSE_VALUE_BYTES = 12
GRAM_CHUNK_VALUES = 2**17
BLAS_ADVANTAGE = 8  # multiply-adds of a dense gram in the time of one sparse one
NO_WEIGHTS = np.empty((0, 1))


class Table(Operator):
    def __init__(self, X: Rows, constant: float, centre: Array | None = None) -> None:
        """Read X in place, less `centre` if X is dense."""
        self.rows, self.width, self.constant = X.shape[0], X.shape[1] + 1, constant
        self.centre = np.zeros(X.shape[1]) if centre is None else centre
        self.numbers = np.arange(self.rows)
        if sparse.issparse(X):
            self._read(X.data, X.indices, X.indptr)
        else:
            self._read(read_only(X).reshape(-1), np.empty(0, np.int32), np.empty(0, np.int64))

    def _read(self, values: Array, columns: Array, starts: Array) -> None:
        columns, starts = columns.astype(np.int32, copy=False), starts.astype(np.int64, copy=False)
        self.data: tuple[Any, ...] = (
            *map(read_only, (values, columns, starts)),
            self.centre,
            self.constant,
        )
        self.is_sparse, self.row_length = len(starts) > 0, len(values) / self.rows + 1

    @classmethod
    def prepared(cls, X: Rows, constant: float, may_centre: bool, team: Team) -> "Table":
        """For many passes: centred on the medians, and packed as sparse if that is no larger."""
        layout = first_choice((Measure(Base.DOT),), X, None)
        if not may_centre:
            share = layout.filled + np.count_nonzero(layout.centre) / len(layout.centre)
            layout = replace(layout, centre=np.zeros(X.shape[1]), filled=share)
        table = cls(X, constant, layout.centre)
        is_smaller = layout.is_sparse and layout.filled * SPARSE_VALUE_BYTES < X.dtype.itemsize
        if layout.centre.any() if sparse.issparse(X) else is_smaller:
            table._read(*replace(layout, is_sparse=True).shift(X, None, team))
        return table

    @classmethod
    def of_packed(cls, packed: Packed, centre: Array) -> "Table":
        """Rows that are already less their centre, with a constant of one."""
        count, width = len(packed.offsets), len(centre)
        if len(packed.starts):
            table = cls(sparse.csr_array(packed[:3], (count, width)), 1.0)
        else:
            table = cls(packed.values.reshape(count, width), 1.0)
        table.centre = centre
        return table

    def take(self, rows: Array) -> "Table":
        part = copy.copy(self)
        part.rows, part.numbers = len(rows), self.numbers[rows]
        return part

    def _in_parts(
        self, work: Callable[[slice], Any], count: int, cycles: float, team: Team
    ) -> list[Any]:
        """Split `count` rows evenly, so that sums always have the same order."""
        parts = min(team.size, int(cycles / WORTH_A_THREAD))
        parts *= 1 + int(cycles / BETWEEN_INTERRUPTS / team.size)
        if parts <= 1:
            team.check()
            return [work(slice(None))]
        size = -(-count // parts)
        return team.map(lambda start, _: work(slice(start, start + size)), range(0, count, size))

    def _cycles(self, rows: int, columns: int) -> float:
        return rows * (10 + self.row_length * (0.5 + self.is_sparse + columns // LANES))

    def times(self, weights: Array, team: Team) -> Array:
        lanes = in_lanes(weights)
        out = np.empty((self.rows, lanes.shape[1]))

        def work(part: slice) -> None:
            row_loops.times(self.data, self.numbers[part], lanes, out[part])

        self._in_parts(work, self.rows, self._cycles(*out.shape), team)
        return np.ascontiguousarray(out[:, : weights.shape[1]])

    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        return self._transposed(factors, NO_WEIGHTS, squared, team)

    def normal_times(self, factors: Array, weights: Array, team: Team) -> Array:
        return self._transposed(factors, in_lanes(weights), False, team)

    def _transposed(self, factors: Array, weights: Array, squared: bool, team: Team) -> Array:
        lanes = in_lanes(factors)

        def work(part: slice) -> Array:
            out = aligned(self.width * lanes.shape[1], np.float64).reshape(self.width, -1)
            out[:] = 0
            rows = self.numbers[part]
            row_loops.transposed_times(self.data, rows, lanes[part], weights, squared, out)
            return out

        used = len(rows_in_use(factors[::61])) * 61
        parts = self._in_parts(work, self.rows, self._cycles(used, lanes.shape[1]), team)
        return np.ascontiguousarray(sum(parts[1:], parts[0])[:, : factors.shape[1]])

    def gram(self, factors: Array, team: Team) -> Array:
        used = factors.nonzero()[0]
        rows, factors = self.numbers[used], factors[used]
        by_pairs = self.is_sparse and self.row_length**2 * BLAS_ADVANTAGE < self.width**2

        def work(part: slice) -> Array:
            out = np.zeros((self.width, self.width))
            if by_pairs:
                row_loops.sparse_gram(self.data, rows[part], factors[part], out)
                return out + out.T - np.diag(out.diagonal())
            for sign in (1, -1):
                chosen = sign * factors[part] > 0
                self._add_dense_gram(rows[part][chosen], factors[part][chosen], sign, out)
            return out

        per_row = self.row_length**2 if by_pairs else self.width**2 / BLAS_ADVANTAGE
        parts = self._in_parts(work, len(rows), len(rows) * (per_row + 20), team)
        return sum(parts[1:], parts[0])

    def _add_dense_gram(self, rows: Array, factors: Array, sign: int, out: Array) -> None:
        size = max(512, GRAM_CHUNK_VALUES // self.width)
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            chunk = scratch("gram", len(some) * self.width, np.float64).reshape(-1, self.width)
            scales = np.sqrt(sign * factors[start : start + size])
            row_loops.dense_rows(self.data, some, scales, chunk)
            (np.add if sign > 0 else np.subtract)(out, chunk.T @ chunk, out=out)

    def square_root(self, factors: Array, features: Array, team: Team) -> Any:
        used = factors.nonzero()[0]
        if not self.is_sparse and len(used) > 2 * self.width:
            return super().square_root(factors, features, team)
        if len(used) * self.row_length > 4 * self.width**2:
            return super().square_root(factors, features, team)
        columns = self.take(used).as_sparse(team, features).tocsc()
        columns.data *= np.sqrt(factors[used])[columns.indices]
        return columns

    def as_sparse(self, team: Team, features: Array | None = None) -> Any:
        values, columns, starts, centre, _ = self.data
        chosen = slice(None) if features is None else features[features < self.width - 1]
        if self.is_sparse:
            whole = sparse.csr_array((values, columns, starts), (len(starts) - 1, self.width - 1))
            part = whole[self.numbers][:, chosen].astype(np.float64)
        else:
            whole = values.reshape(-1, self.width - 1)
            part = sparse.csr_array(whole[:, chosen][self.numbers] - centre[chosen])
        if features is not None and len(features) == part.shape[1]:
            return part
        return sparse.hstack(
            [part, sparse.csr_array(np.full((self.rows, 1), self.constant))], "csr"
        )


def in_lanes(columns: Array) -> Array:
    """A float64 copy with one column, or with whole cache lines of them."""
    count = columns.shape[1]
    if count == 1 or (count % LANES == 0 and columns.ctypes.data % (8 * LANES) == 0):
        return np.require(columns, np.float64, ["C", "W"])
    width = count + -count % LANES
    out = aligned(len(columns) * width, np.float64).reshape(-1, width)
    out[:, :count], out[:, count:] = columns, 0
    return out
