"""The CPU's inner loops: kernel values a tile at a time, while the tile is in the L1 cache.

A tile holds the values between up to `TILE_ROWS` *source* rows and one *panel* of *target* rows.
The panel is stored feature by feature, so that each vector lane belongs to one target, and a
source row only has to broadcast its numbers. A sparse source skips its zeros. The finished tile
is either stored or multiplied by the sources' coefficients.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled, helper
from widemargin.runtime.simd import (
    REGISTER_BYTES,
    absolute,
    add_byte_products,
    add_to,
    at,
    exp2,
    load,
    lowest_bit,
    maximum,
    prefetch,
    repeat,
    square_root,
    store,
    take_ticket,
    whole_distance,
)

PANEL = 8  # registers across a panel: enough independent sums to hide the latency of FMA
STRIP = 2  # registers across a strip, the part of a panel that six dense sources meet at once
TILE_ROWS = 48
BAND_BYTES, FEWEST_IN_A_BAND = 28_000, 10
AHEAD = 32  # values
PACKED_COLUMNS = 32  # at a time, so that their part of the panel stays in L1
LOG2_E = 1 / math.log(2)

# The instructions of a program. A row of `code` is (instruction, measure or degree), and a row
# of `constants` is (scale, shift).
PRODUCTS, SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES, BYTE_DISTANCES = 0, 1, 2, 3
SUM, PRODUCT = 4, 5
IDENTITY, EXP, SQRT, TANH, POWER = 6, 7, 8, 9, 10

#: True, or None for a kind of tile that a sweep does not need. Numba then leaves out its code,
#: which halves the time to compile.
Needed: TypeAlias = bool | None


class Packed(NamedTuple):
    """Rows as the tiles read them. Each measure has its own range of columns.

    Dense rows lie one after another in `values`, and `starts` is empty. Of sparse rows, measure
    `m` of row `r` begins at `starts[r * measures + m]` in `values` and `columns`.
    """

    values: Array
    columns: Array
    starts: Array
    offsets: Array  # [row, measure]: what the row adds to each of its sums


def panel_width(dtype: Any) -> int:
    return PANEL * REGISTER_BYTES // np.dtype(dtype).itemsize


def padded(sizes: Any, dtype: Any) -> Any:
    """Sizes rounded up to whole strips, which is how stored rows are laid out."""
    strip = STRIP * REGISTER_BYTES // np.dtype(dtype).itemsize
    return (sizes + strip - 1) // strip * strip


def _dense_sums(name: str, add: Any) -> Any:
    """Compile `total = add(total, source, target)` over columns, for six sources at a time."""

    def sums(
        values: Array, rows: Array, count: int, panel: Array, lanes: int,
        width: int, first: int, last: int, tile: Array, top: int,
    ) -> None:  # fmt: skip
        strip = STRIP * REGISTER_BYTES // values.itemsize
        across = PANEL * REGISTER_BYTES // values.itemsize
        for lane in range(0, lanes, strip):
            for r in range(0, count, 6):
                x0, x1, x2 = at(rows, r) * width, at(rows, r + 1) * width, at(rows, r + 2) * width
                x3, x4 = at(rows, r + 3) * width, at(rows, r + 4) * width
                x5 = at(rows, r + 5) * width
                s0 = s1 = s2 = s3 = s4 = s5 = repeat(values, 0.0, STRIP)
                for column in range(first, last):
                    z = load(panel, lane * width + column * strip, STRIP)
                    s0 = add(s0, at(values, x0 + column), z)
                    s1 = add(s1, at(values, x1 + column), z)
                    s2 = add(s2, at(values, x2 + column), z)
                    s3 = add(s3, at(values, x3 + column), z)
                    s4 = add(s4, at(values, x4 + column), z)
                    s5 = add(s5, at(values, x5 + column), z)
                corner = top + r * across + lane
                store(tile, corner, s0)
                store(tile, corner + across, s1)
                store(tile, corner + 2 * across, s2)
                store(tile, corner + 3 * across, s3)
                store(tile, corner + 4 * across, s4)
                store(tile, corner + 5 * across, s5)

    # Cached code from different runs is linked by these names, so they must not be shared.
    add.__qualname__, sums.__qualname__ = f"add_{name}", f"sum_{name}"
    add = helper(add)
    return helper(sums)


_dense_products = _dense_sums("products", lambda total, x, z: total + x * z)
_dense_squared_differences = _dense_sums("squares", lambda total, x, z: total + (z - x) * (z - x))
_dense_absolute_differences = _dense_sums("sizes", lambda total, x, z: total + absolute(z - x))
_byte_products = _dense_sums("bytes", lambda total, x, z: add_byte_products(total, x, z))


@helper
def _byte_distances(
    values: Array, rows: Array, count: int, panel: Array, lanes: int, width: int,
    tile: Array, scale: float,
) -> None:  # fmt: skip
    """Scaled squared distances between rows that `byte_packing` made."""
    strip = STRIP * REGISTER_BYTES // values.itemsize
    across = PANEL * REGISTER_BYTES // values.itemsize
    _byte_products(values, rows, count, panel, lanes, width, 0, width - 2, tile, 0)
    for lane in range(0, lanes, strip):
        of_targets = load(panel, lane * width + (width - 1) * strip, STRIP)
        for r in range(count):
            k, of_source = r * across + lane, at(values, (at(rows, r) + 1) * width - 2)
            store(tile, k, whole_distance(load(tile, k, STRIP), of_source, of_targets) * scale)


@helper
def _prefetch_row(rows: Packed, first: int, end: int) -> None:
    for k in range(first, end, 64 // rows.values.itemsize):
        prefetch(rows.values, k)
        prefetch(rows.columns, k)


@helper
def _sparse_sums(
    instruction: int, sources: Packed, measure: int, rows: Array, count: int,
    panel: Array, slots: Array, first: int, last: int, tile: Array, top: int,
) -> None:  # fmt: skip
    """Long rows go a band of columns at a time, so that its part of the panel stays in L1."""
    values, columns, starts, offsets = sources
    across, parts = PANEL * REGISTER_BYTES // values.itemsize, offsets.shape[1]
    length = 0
    for r in range(count):
        part = at(rows, r) * parts + measure
        rows[TILE_ROWS + r] = at(starts, part)  # where the row has got to
        length += at(starts, part + 1) - at(starts, part)
        _prefetch_row(sources, at(starts, part), at(starts, part) + AHEAD)
    bands = (last - first) * PANEL * REGISTER_BYTES // BAND_BYTES
    bands = bands if length >= FEWEST_IN_A_BAND * count * bands > 0 else 1
    for band in range(bands):
        edge = first + (last - first) * (band + 1) // bands
        for r in range(count):
            k, end = at(rows, TILE_ROWS + r), at(starts, at(rows, r) * parts + measure + 1)
            # The processor cannot foresee so many streams. This asks for the row's next band.
            prefetch(values, k + AHEAD)
            prefetch(columns, k + AHEAD)
            total = load(tile, top + r * across, PANEL) if band else repeat(values, 0.0, PANEL)
            if instruction == PRODUCTS:
                while k < end and at(columns, k) < edge:
                    total = total + at(values, k) * load(panel, at(slots, at(columns, k)), PANEL)
                    k += 1
            else:  # |x - z| - |x| - |z|, which is zero where x is; the offsets add the two norms
                while k < end and at(columns, k) < edge:
                    x, z = at(values, k), load(panel, at(slots, at(columns, k)), PANEL)
                    total = total + (absolute(z - x) - absolute(z) - abs(x))
                    k += 1
            store(tile, top + r * across, total)
            rows[TILE_ROWS + r] = k


@helper
def _pack_dense(values: Array, rows: Array, lanes: int, width: int, panel: Array) -> None:
    strip = STRIP * REGISTER_BYTES // values.itemsize
    for first in range(0, lanes, strip):
        for left in range(0, width, PACKED_COLUMNS):
            for lane in range(strip):
                source = at(rows, min(first + lane, lanes - 1)) * width
                corner = first * width + lane
                prefetch(values, source + left + PACKED_COLUMNS)
                prefetch(values, source + left + PACKED_COLUMNS + 16)
                for column in range(left, min(left + PACKED_COLUMNS, width)):
                    panel[np.uint64(corner + column * strip)] = at(values, source + column)


@helper
def _pack_sparse(targets: Packed, rows: Array, lanes: int, panel: Array, slots: Array) -> None:
    """Give each column that the targets use a slot. All the others share slot 0, of zeros."""
    values, columns, starts, offsets = targets
    across, measures = PANEL * REGISTER_BYTES // values.itemsize, offsets.shape[1]
    zeros = repeat(values, 0.0, PANEL)
    store(panel, 0, zeros)
    free = across
    for lane in range(lanes):
        row, later = at(rows, lane), at(rows, min(lane + 2, lanes - 1))
        _prefetch_row(targets, at(starts, later * measures), at(starts, (later + 1) * measures))
        for k in range(at(starts, row * measures), at(starts, (row + 1) * measures)):
            column = np.uint64(at(columns, k))
            if slots[column] == 0:
                slots[column] = free
                store(panel, free, zeros)
                free += across
            panel[np.uint64(slots[column] + lane)] = at(values, k)


@helper
def _clear_slots(targets: Packed, rows: Array, lanes: int, slots: Array) -> None:
    measures = targets.offsets.shape[1]
    for lane in range(lanes):
        row = at(rows, lane)
        for k in range(targets.starts[row * measures], targets.starts[(row + 1) * measures]):
            slots[np.uint64(at(targets.columns, k))] = 0


@helper
def _map(
    instruction: int, degree: int, scale: float, shift: float, tile: Array, top: int, end: int
) -> None:
    strip = STRIP * REGISTER_BYTES // tile.itemsize
    if instruction == EXP:
        scale, shift = scale * LOG2_E, shift * LOG2_E
        for k in range(top, end, strip):
            store(tile, k, exp2(load(tile, k, STRIP) * scale + shift))
        return
    for k in range(top, end, strip):
        value = load(tile, k, STRIP) * scale + shift
        if instruction == SQRT:
            value = square_root(maximum(value, 0.0))
        elif instruction == TANH:
            value = 2.0 / (1.0 + exp2(maximum(value, -30.0) * (-2 * LOG2_E))) - 1.0
        elif instruction == POWER:
            square, value, left = value, repeat(tile, 1.0, STRIP), degree
            while left:
                if left & 1:
                    value = value * square
                square, left = square * square, left >> 1
        store(tile, k, value)


@helper
def _run_program(
    code: Array, constants: Array, edges: Array, sources: Packed, rows: Array, count: int,
    panel: Array, slots: Array, lane_offsets: Array, lanes: int, tile: Array,
    if_sparse: Needed, if_differences: Needed, if_bytes: Needed,
) -> None:  # fmt: skip
    """Leave the kernel values at the start of `tile`, which is the program's stack."""
    values, width = sources.values, edges[len(edges) - 1]
    across = PANEL * REGISTER_BYTES // values.itemsize
    size = TILE_ROWS * across
    top = -size
    for step in range(len(code)):
        instruction, number = code[step, 0], code[step, 1]
        if instruction >= IDENTITY:
            scale, shift = constants[step, 0], constants[step, 1]
            _map(instruction, number, scale, shift, tile, top, top + count * across)
        elif instruction >= SUM:
            top -= size
            for k in range(top, top + count * across, across):
                left, right = load(tile, k, PANEL), load(tile, k + size, PANEL)
                store(tile, k, left + right if instruction == SUM else left * right)
        else:
            top += size
            job = (values, rows, count, panel, lanes, width, edges[number], edges[number + 1])
            if if_sparse is not None:
                _sparse_sums(
                    instruction, sources, number, rows, count, panel, slots, *job[-2:], tile, top
                )
            elif instruction == PRODUCTS:
                _dense_products(*job, tile, top)
            elif if_bytes is not None and instruction == BYTE_DISTANCES:
                _byte_distances(*job[:-2], tile, constants[step, 0])
            elif if_differences is not None:
                if instruction == SQUARED_DIFFERENCES:
                    _dense_squared_differences(*job, tile, top)
                else:
                    _dense_absolute_differences(*job, tile, top)
                continue  # true differences need no offsets
            of_lanes = load(lane_offsets, number * across, PANEL)
            for r in range(count):
                k = top + r * across
                store(tile, k, load(tile, k, PANEL) + (of_lanes + sources.offsets[rows[r], number]))


@helper
def _mark_non_zeros(coefficients: Array, first: int, end: int, marks: Array) -> None:
    """For each tile and output, a bit for each source. With many classes, most are zero."""
    outputs = coefficients.shape[1]
    for start in range(first, end, TILE_ROWS):
        corner = (start - first) // TILE_ROWS * outputs
        for output in range(outputs):
            bits = 0
            for r in range(min(TILE_ROWS, end - start)):
                bits |= (at(coefficients, (start + r) * outputs + output) != 0) << r
            marks[corner + output] = bits


@helper
def _add_weighted(
    coefficients: Array, start: int, marks: Array, corner: int, tile: Array, sums: Array
) -> None:
    across, outputs = PANEL * REGISTER_BYTES // tile.itemsize, coefficients.shape[1]
    for output in range(outputs):
        bits = at(marks, corner + output)
        if bits:
            total = repeat(tile, 0.0, PANEL)
            while bits:
                r = lowest_bit(bits)
                bits &= bits - 1
                weight = at(coefficients, (start + r) * outputs + output)
                total = total + weight * load(tile, r * across, PANEL)
            add_to(sums, output * across, total)


@compiled
def sweep(
    code: Array, constants: Array, edges: Array, source_data: Any, target_data: Any,
    sources: Array, source_bounds: Array, targets: Array, target_bounds: Array,
    coefficients: Array, products: Array, stored: Array, stored_starts: Array,
    if_sparse: Needed, if_differences: Needed, if_bytes: Needed,
    space: Array, counter: Array, quota: int,
) -> bool:  # fmt: skip
    """For each segment, all kernel values between its sources and its targets.

    If `stored_starts` is empty, `products[target]` gets their sum weighted by
    `coefficients[source]`. Otherwise each source's values go to `stored[stored_starts[source]:]`.
    A ticket is one panel, so each result comes from one thread, in a fixed order.
    """
    source_rows, target_rows = Packed(*source_data), Packed(*target_data)
    across = PANEL * REGISTER_BYTES // space.itemsize
    strip = STRIP * REGISTER_BYTES // space.itemsize
    measures, width, outputs = len(edges) - 1, edges[len(edges) - 1], coefficients.shape[1]
    lane_offsets, tile = space, space[measures * across :]
    panel = tile[(measures * TILE_ROWS) * across :]
    for k in range(0, measures * (TILE_ROWS + 1) * across, across):
        store(space, k, repeat(space, 0.0, PANEL))  # idle lanes must not hold slow subnormals
    slots = np.zeros(0 if if_sparse is None else width, np.int32)
    rows, sums = np.empty(2 * TILE_ROWS, np.int64), np.empty(outputs * across, np.float64)
    marks = np.empty((len(sources) // TILE_ROWS + 1) * outputs, np.int64)
    segment, tickets_before, marked = 0, 0, -1
    for _ in range(quota):
        ticket = take_ticket(counter)
        while True:
            if segment == len(target_bounds) - 1:
                return False
            panels = (target_bounds[segment + 1] - target_bounds[segment] + across - 1) // across
            if ticket < tickets_before + panels:
                break
            segment, tickets_before = segment + 1, tickets_before + panels
        place = (ticket - tickets_before) * across
        first = target_bounds[segment] + place
        lanes = min(across, target_bounds[segment + 1] - first)
        if source_bounds[segment] == source_bounds[segment + 1] and outputs == 0:
            continue
        own = targets[first:]
        if if_sparse is not None:
            _pack_sparse(target_rows, own, lanes, panel, slots)
        else:
            _pack_dense(target_rows.values, own, lanes, width, panel)
        for lane in range(lanes):
            for measure in range(measures):
                lane_offsets[measure * across + lane] = target_rows.offsets[own[lane], measure]
        for k in range(len(sums)):
            sums[k] = 0.0

        begin, end = source_bounds[segment], source_bounds[segment + 1]
        if marked != segment:
            _mark_non_zeros(coefficients, begin, end, marks)
            marked = segment
        for start in range(begin, end, TILE_ROWS):
            count = min(TILE_ROWS, end - start)
            for r in range(TILE_ROWS):
                rows[r] = at(sources, min(start + r, end - 1))
            _run_program(
                code, constants, edges, source_rows, rows, count,
                panel, slots, lane_offsets, lanes, tile, if_sparse, if_differences, if_bytes,
            )  # fmt: skip
            corner = (start - begin) // TILE_ROWS * outputs
            _add_weighted(coefficients, start, marks, corner, tile, sums)
            for r in range(count if len(stored_starts) else 0):
                corner = at(stored_starts, start + r) + place
                for lane in range(0, lanes, strip):
                    store(stored, corner + lane, load(tile, r * across + lane, STRIP))

        for lane in range(lanes):
            for output in range(outputs):
                products[first + lane, output] = sums[output * across + lane]
        if if_sparse is not None:
            _clear_slots(target_rows, own, lanes, slots)
    return True
