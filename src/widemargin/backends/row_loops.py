"""Compiled passes over the rows of a dense or sparse table, in the table's own dtype.

A table is (values, columns, starts, centre, constant). A dense one has no columns or starts, and
`centre` is subtracted as it is read. Weights have one column, or a multiple of `LANES`, so that
several problems share each value that is read.
"""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import inlined, reducing
from widemargin.runtime.simd import REGISTER_BYTES, at, load, prefetch, put, repeat, store

LANES = 8  # one cache line of float64
PREFETCHED_VALUES = 256
_REGISTERS = LANES * 8 // REGISTER_BYTES


@inlined
def _extent(table: Any, row: int) -> tuple[int, int]:
    starts, width = table[2], len(table[3])
    return (
        (at(starts, row), at(starts, row + 1)) if len(starts) else (row * width, (row + 1) * width)
    )


@inlined
def prefetch_row(table: Any, row: int) -> None:
    """For a pass in random order, which the hardware cannot foresee."""
    first, end = _extent(table, row)
    for k in range(first, min(end, first + PREFETCHED_VALUES), 8):
        prefetch(table[0], k)
        prefetch(table[1], k if len(table[2]) else 0)


@inlined
def row_times(table: Any, row: int, weights: Array, out: Array, place: int) -> None:
    """Write the row's product with each column of weights, from flat position `place` of out."""
    values, columns, starts, centre, constant = table
    width, count = len(centre), weights.shape[1]
    is_sparse = len(starts) > 0
    first, end = _extent(table, row)
    if count == 1:
        total = constant * at(weights, width)
        if is_sparse:
            for k in range(first, end):
                total += at(values, k) * at(weights, at(columns, k))
        else:
            for c in range(width):
                total += (at(values, first + c) - at(centre, c)) * at(weights, c)
        put(out, place, total)
        return
    for lane in range(0, count, LANES):
        # Three sums in rotation, so that each addition need not wait for the last.
        a = constant * load(weights, width * count + lane, _REGISTERS)
        b = c = repeat(weights, 0.0, _REGISTERS)
        for k in range(first, end):
            column = at(columns, k) if is_sparse else k - first
            value = np.float64(at(values, k)) if is_sparse else at(values, k) - at(centre, column)
            a, b, c = b, c, a + value * load(weights, column * count + lane, _REGISTERS)
        store(out, place + lane, a + b + c)


@inlined
def add_row(table: Any, row: int, factors: Array, place: int, out: Array, squared: bool) -> None:
    """Add the row, times each factor from flat position `place` on, to a column of out."""
    values, columns, starts, centre, constant = table
    width, count = len(centre), out.shape[1]
    is_sparse = len(starts) > 0
    first, end = _extent(table, row)
    for lane in range(count):
        out[width, lane] += at(factors, place + lane) * (constant**2 if squared else constant)
    if count == 1:
        factor = at(factors, place)
        if is_sparse:
            for k in range(first, end):
                value, c = np.float64(at(values, k)), at(columns, k)
                put(out, c, at(out, c) + factor * (value * value if squared else value))
        else:
            for c in range(width):
                value = at(values, first + c) - at(centre, c)
                put(out, c, at(out, c) + factor * (value * value if squared else value))
        return
    for lane in range(0, count, LANES):
        several = load(factors, place + lane, _REGISTERS)
        for k in range(first, end):
            column = at(columns, k) if is_sparse else k - first
            value = np.float64(at(values, k)) if is_sparse else at(values, k) - at(centre, column)
            value, where = value * value if squared else value, column * count + lane
            store(out, where, load(out, where, _REGISTERS) + value * several)


@reducing
def times(table: Any, rows: Array, weights: Array, out: Array) -> None:
    for k in range(len(rows)):
        row_times(table, at(rows, k), weights, out, k * weights.shape[1])


@reducing
def transposed_times(
    table: Any, rows: Array, factors: Array, weights: Array, squared: bool, out: Array
) -> None:
    """Add the rows times their factors to out; and times their product with weights, if any."""
    count = out.shape[1]
    scaled = np.ones(count)
    for k in range(len(rows)):
        used = False
        for lane in range(count):
            used |= at(factors, k * count + lane) != 0
        if not used:
            continue
        if len(weights):
            row_times(table, at(rows, k), weights, scaled, 0)
            for lane in range(count):
                scaled[lane] *= at(factors, k * count + lane)
            add_row(table, at(rows, k), scaled, 0, out, squared)
        else:
            add_row(table, at(rows, k), factors, k * count, out, squared)


@reducing
def sparse_gram(table: Any, rows: Array, factors: Array, out: Array) -> None:
    """Add each pair of a row's values once: to one side of the diagonal or the other."""
    values, columns, starts, centre, constant = table
    width, flat = len(centre), out.reshape(-1)
    for r in range(len(rows)):
        first, end, factor = starts[rows[r]], starts[rows[r] + 1], factors[r]
        out[width, width] += factor * constant * constant
        for k in range(first, end):
            scaled, corner = factor * at(values, k), at(columns, k) * (width + 1)
            flat[np.uint64(corner + width)] += scaled * constant
            for j in range(k, end):
                flat[np.uint64(corner + at(columns, j))] += scaled * at(values, j)


@reducing
def dense_rows(table: Any, rows: Array, scales: Array, out: Array) -> None:
    """Write the rows out in full, each times its scale."""
    values, columns, starts, centre, constant = table
    width = len(centre)
    for r in range(len(rows)):
        row, scale, line = rows[r], scales[r], out[r]
        if len(starts):
            for c in range(width):
                line[c] = 0.0
            for k in range(starts[row], starts[row + 1]):
                line[np.uint64(at(columns, k))] = scale * at(values, k)
        else:
            for c in range(width):
                line[c] = scale * (at(values, row * width + c) - at(centre, c))
        line[width] = scale * constant


@reducing
def squared_norms(table: Any, rows: Array, out: Array) -> None:
    """Of each row, without the constant."""
    values, _, starts, centre, _ = table
    width = len(centre)
    for r in range(len(rows)):
        row, total = rows[r], 0.0
        if len(starts):
            for k in range(starts[row], starts[row + 1]):
                total += np.float64(at(values, k)) ** 2
        else:
            for c in range(width):
                total += (at(values, row * width + c) - at(centre, c)) ** 2
        out[r] = total
