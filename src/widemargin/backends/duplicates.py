"""Finding equal rows, and putting rows in an order that depends only on their values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from widemargin.runtime.arrays import Array, Ragged, Rows, read_only
from widemargin.runtime.compiler import compiled, helper
from widemargin.runtime.simd import at, take_ticket
from widemargin.runtime.threads import Team

ROWS_PER_TICKET = 256
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio; odd


class Copies(NamedTuple):
    """Row numbers, with a segment for each distinct row."""

    groups: Ragged

    @property
    def firsts(self) -> Array:
        return self.groups.items[self.groups.bounds[:-1]]

    def total(self, values: Array) -> Array:
        """For each distinct row, the sum of `values` over its copies."""
        return np.add.reduceat(values[self.groups.items], self.groups.bounds[:-1])


def find_copies(X: Rows, rows: Array, labels: Array, keys: Array, team: Team) -> Copies:
    """Group those of `rows` that agree in X, in their class number and in their row of `keys`.

    The groups are sorted by class and then by a hash. That is a shuffle, which breaks a solver's
    ties well, and it makes a model independent of the order of its training rows.
    """
    if X.ndim != 2 or X.dtype not in (np.float32, np.float64):
        return without_copies(rows, labels)
    values, columns, starts = _flatten(X)
    data = (values, columns, starts, X.shape[1], labels, read_only(keys), rows)
    hashes = np.empty(len(rows), np.uint64)
    class_bits = max(1, int(labels.max()).bit_length())
    row_bits = len(rows).bit_length()
    team.share(
        lambda *shared: _hash_rows(*data, class_bits, row_bits, hashes, *shared),
        tickets=-(-len(rows) // ROWS_PER_TICKET),
        cycles=2 * len(values) + 10 * len(rows),
    )
    hashes.sort()  # several times as fast as argsort: the low bits hold the row's place
    order = rows[(hashes & np.uint64(2**row_bits - 1)).view(np.int64)]
    bounds = np.empty(len(rows) + 1, np.int64)
    count = _split(*data[:-1], order, hashes >> np.uint64(row_bits), bounds)
    return Copies(Ragged(order, bounds[: count + 1]))


def without_copies(rows: Array, labels: Array) -> Copies:
    """The same kind of order for rows that cannot be compared: each is a group of its own."""
    shuffled = np.random.default_rng(0).permutation(rows)
    order = shuffled[labels[shuffled].argsort(kind="stable")]
    return Copies(Ragged(order, np.arange(len(rows) + 1)))


def _flatten(X: Rows) -> tuple[Array, Array, Array]:
    if sparse.issparse(X):
        return read_only(X.data), X.indices.astype(np.int32), X.indptr.astype(np.int64)
    return read_only(X).reshape(-1), np.empty(0, np.int32), np.empty(0, np.int64)


@helper
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(32))) * _MIXER
    return bits ^ (bits >> np.uint64(29))


@helper
def _term(value: float, column: int) -> np.uint64:
    """A value's part in its row's hash. Zero adds nothing, so dense and sparse rows agree."""
    bits = np.float64(value + 0.0).view(np.uint64)
    place = np.uint64(column + 1) * _MIXER
    return (bits ^ (bits >> np.uint64(37))) * ((place ^ (place >> np.uint64(32))) | np.uint64(1))


@helper
def _extent(starts: Array, width: int, row: int) -> tuple[int, int]:
    return (starts[row], starts[row + 1]) if len(starts) else (row * width, (row + 1) * width)


@compiled
def _hash_rows(
    values: Array, columns: Array, starts: Array, width: int, labels: Array, keys: Array,
    rows: Array, class_bits: int, row_bits: int, hashes: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    for _ in range(quota):
        first = take_ticket(counter) * ROWS_PER_TICKET
        if first >= len(rows):
            return False
        for place in range(first, min(first + ROWS_PER_TICKET, len(rows))):
            row, total = rows[place], np.uint64(0)
            start, end = _extent(starts, width, row)
            if len(starts):
                for k in range(start, end):
                    total += _term(at(values, k), at(columns, k))
            else:
                for column in range(width):
                    total += _term(at(values, start + column), column)
            for column in range(keys.shape[1]):
                total += _term(keys[row, column], width + column)
            middle = _mix(_mix(total)) >> np.uint64(class_bits + row_bits) << np.uint64(row_bits)
            top = np.uint64(labels[row]) << np.uint64(64 - class_bits)
            hashes[place] = top | middle | np.uint64(place)
    return True


@compiled
def _split(
    values: Array, columns: Array, starts: Array, width: int, labels: Array, keys: Array,
    order: Array, hashes: Array, bounds: Array,
) -> int:  # fmt: skip
    """Start a new group wherever a row differs from the one before it."""
    count = 0
    for place in range(len(order)):
        same = place > 0 and hashes[place] == hashes[place - 1]
        if same:
            row, other = order[place], order[place - 1]
            (start, end), (begin, stop) = _extent(starts, width, row), _extent(starts, width, other)
            same = end - start == stop - begin
            for k in range(end - start if same else 0):
                same &= at(values, start + k) == at(values, begin + k)
                same &= len(starts) == 0 or at(columns, start + k) == at(columns, begin + k)
            for column in range(keys.shape[1]):
                same &= keys[row, column] == keys[other, column]
        if not same:
            bounds[count] = place
            count += 1
    bounds[count] = len(order)
    return count
