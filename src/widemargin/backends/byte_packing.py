"""Rows as bytes, where all their values lie on one grid of 256 points: pixels, counts, indicators.

Many CPUs multiply four pairs of bytes in the time of one pair of floats, and the sums are exact.
"""

from typing import NamedTuple

import numpy as np

from widemargin.backends.packing import SPARSE_BELOW, Embedding, Layout
from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import reducing
from widemargin.runtime.simd import at, put

LAST_POINT = 255
MOST_COLUMNS = 2**31 // LAST_POINT**2  # so that a squared distance fits in an int32
SAMPLED_VALUES = 2048
SPARE_WORDS = 8  # about what finishing a distance costs, in the time of so many words
#: Values may be this far from the grid, as a share of their range, since float32 would round them.
LEEWAY = 2.0**-22


class Grid(NamedTuple):
    lowest: float
    step: float
    leeway: float  # in steps


def words_of(layout: Layout) -> int:
    """A row is its bytes, four to a word; then its term as a source, and its term as a target."""
    return -(-len(layout.centre) // 4) + 2


def find_grid(layout: Layout, embedding: Embedding) -> Grid | None:
    """The grid that a sample suggests, if bytes would be faster than this layout."""
    values, columns, _, _ = embedding.packed
    width = len(layout.centre)
    float_words = len(values) / len(embedding.norms) / (SPARSE_BELOW if layout.is_sparse else 1)
    is_faster = words_of(layout) + SPARE_WORDS < float_words
    if not is_faster or len(layout.bases) > 1 or layout.is_l1[0] or width > MOST_COLUMNS:
        return None
    places = np.linspace(0, len(values) - 1, SAMPLED_VALUES).astype(np.int64)
    centre = layout.centre * layout.stretch
    sample = values[places] + centre[columns[places] if layout.is_sparse else places % width]
    sample = np.sort(np.concatenate([sample, centre]))
    span, gaps = sample[-1] - sample[0], np.diff(sample)
    gaps = gaps[gaps > 2 * LEEWAY * span]
    if not len(gaps) or (steps := round(span / gaps.min())) > LAST_POINT:
        return None
    return Grid(float(sample[0]), float(span / steps), LEEWAY * steps)


def pack_bytes(layout: Layout, embedding: Embedding, grid: Grid) -> Array | None:
    """The rows' words, which the tiles move as float32; or None if any value is off the grid."""
    words = np.zeros((len(embedding.norms), words_of(layout)), np.int32)
    centre = (layout.centre * layout.stretch - grid.lowest) / grid.step
    job = (*embedding.packed[:3], centre, 1 / grid.step, grid.leeway, words.view(np.uint8), words)
    return words.view(np.float32).reshape(-1) if _write_rows(*job) else None


@reducing
def _write_rows(
    values: Array, columns: Array, starts: Array, centre: Array, scale: float, leeway: float,
    octets: Array, words: Array,
) -> bool:  # fmt: skip
    width, length = len(centre), octets.shape[1]
    usual, fits = np.empty(width, np.uint8), True
    for c in range(width):
        point = min(max(np.rint(centre[c]), 0.0), LAST_POINT)
        usual[c], fits = point, fits & (abs(centre[c] - point) <= leeway)
    for r in range(len(words)):
        if len(starts):
            for c in range(width):
                put(octets, r * length + c, at(usual, c))
            for k in range(starts[r], starts[r + 1]):
                place = at(values, k) * scale + at(centre, at(columns, k))
                point = min(max(np.rint(place), 0.0), LAST_POINT)
                put(octets, r * length + at(columns, k), np.uint8(point))
                fits &= abs(place - point) <= leeway
        else:
            for c in range(width):
                place = at(values, r * width + c) * scale + at(centre, c)
                point = min(max(np.rint(place), 0.0), LAST_POINT)
                put(octets, r * length + c, np.uint8(point))
                fits &= abs(place - point) <= leeway
        if not fits:
            return False
        total = squares = 0
        for c in range(width):
            octet = int(at(octets, r * length + c))
            total, squares = total + octet, squares + octet * octet
        # The CPU sums x·(z - 128), so |x - z|² is these two terms less twice that sum.
        words[r, -2], words[r, -1] = squares - 256 * total, squares
    return True
