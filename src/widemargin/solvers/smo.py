"""Sequential minimal optimisation on blocks of entries, with all the others held.

Each step takes the variable that pulls up hardest, pairs it with the partner that promises the
largest gain (Fan, Chen and Lin, JMLR 2005), and solves for that pair. A block is done when its own
KKT violation reaches its goal.

Most entries never move, so kernel rows are fetched on demand: the steps use only the entries whose
rows are at hand, and between runs of steps the worst of the waiting violators ask for theirs.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.backends.cache import BlockRows
from widemargin.backends.tiles import STRIP, padded
from widemargin.runtime.arrays import Array, Ragged, bounds_of
from widemargin.runtime.compiler import compiled, helper
from widemargin.runtime.memory import scratch
from widemargin.runtime.simd import (
    REGISTER_BYTES,
    absolute,
    at,
    if_greater,
    lane_numbers,
    largest,
    load,
    maximum,
    repeat,
    store,
)
from widemargin.runtime.threads import Team

# A block's working space has a row of pulls, a row of diagonal values, and four rows of offers for
# each group. An offer is what must be added to an entry's pull (for a fall, to minus its pull) to
# get that of its best variable; it is -inf if none can move that way.
PULL, DIAGONAL, OFFERS = 0, 1, 2
RISE, FALL, WAITING = 0, 1, 2
# Steps go on until their violation is this share of the waiting entries'.
PATIENCE = 0.2
# Stepping past a pair's own optimum speeds up ill-conditioned problems, as it does Gauss-Seidel.
# The first steps are exact, so that an easy problem gets its exact answer.
OVERSTEP = 1.3
NEGLIGIBLE = 0.25  # of the goal: a partner that is no further from the riser is passed over
BINS = 128


def solve_blocks(
    rows: BlockRows, box: Any, values: Array, middles: Array, goals: Array, step_limits: Array,
    team: Team,
) -> Array:  # fmt: skip
    """Improve beta on each block, and return the steps that each took.

    Pulls are measured from the `middles` of their groups, in units of the goal, so that float32
    resolves them.
    """
    block, dtype = rows.entries, rows.values.dtype
    strides = padded(block.sizes, dtype)
    corners = bounds_of(strides * (OFFERS + 4 * middles.shape[1]))
    space = scratch("smo", corners[-1], dtype)
    steps = np.zeros(len(goals), np.int64)
    knobs = (rows.batch, float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny) * 1e8)

    def solve(span: tuple[int, int], _: Team) -> None:
        some, edges = slice(*span), slice(span[0], span[1] + 1)
        bounds = block.bounds[edges]
        wanted, wanted_bounds = np.empty(bounds[-1] - bounds[0], np.int64), np.empty_like(bounds)
        job = (
            box, values, middles[some], goals[some], block.items, bounds, rows.diagonal, space,
            corners[edges], rows.values, rows.starts, steps[some], step_limits[some],
        )  # fmt: skip
        is_first = True
        while _advance(*job, wanted, wanted_bounds, is_first, *knobs):
            rows.fetch(Ragged(wanted[: wanted_bounds[-1]], wanted_bounds))
            is_first = False

    cuts = [0, len(goals)]
    if rows.is_complete:  # even shares of the entries, for the threads
        shares = np.linspace(0, len(block.items), team.size + 1)
        cuts = np.unique(block.bounds.searchsorted(shares)).tolist()
    team.map(solve, list(pairwise(cuts)))
    return steps


@helper
def _side(box: Any, sides: int, entry: int, group: int, sign: int) -> int:
    """The entry's variable in this group that gains most from moving this way, or -1."""
    beta, target, lower, upper, group_of = box
    best = -1
    for v in range(entry * sides, (entry + 1) * sides):
        can_move = at(beta, v) != (at(upper, v) if sign > 0 else at(lower, v))
        is_better = best < 0 or sign * (at(target, v) - at(target, best)) > 0
        best = v if can_move & (at(group_of, v) == group) & is_better else best
    return best


@helper
def _set_offers(
    box: Any, sides: int, entry: int, middles: Array, block: int, unit: float,
    space: Array, place: int, stride: int, is_waiting: bool,
) -> None:  # fmt: skip
    target = box[1]
    for group in range(middles.shape[1]):
        base = at(target, entry * sides) + middles[block, group] - middles[block, 0]
        for way in (RISE, FALL):
            sign = 1 - 2 * way
            v = _side(box, sides, entry, group, sign)
            offer = sign * (at(target, v) - base) / unit if v >= 0 else -np.inf
            where = np.uint64(place + (OFFERS + 4 * group + way) * stride)
            space[where] = -np.inf if is_waiting else offer
            space[where + np.uint64(WAITING * stride)] = offer if is_waiting else -np.inf


@helper
def _step_and_find_riser(
    space: Array, stride: int, offers: int, matrix: Array, raised: int, lowered: int, step: float
) -> tuple[int, float]:
    """Apply the last step to the pulls, and find the strongest pull on a variable that can rise."""
    strip = REGISTER_BYTES // space.itemsize
    best = places = repeat(space, -np.inf, 1)
    place = lane_numbers(best)
    for k in range(0, stride, strip):
        pull = load(space, k, 1)
        if step:
            pull = pull + step * (load(matrix, lowered + k, 1) - load(matrix, raised + k, 1))
            store(space, k, pull)
        offered = pull + load(space, offers + k, 1)
        places = if_greater(offered, best, place, places)
        best = maximum(offered, best)
        place = place + strip
    strongest = largest(best)
    return int(largest(if_greater(strongest, best, -1.0, maximum(places, 0.0)))), strongest


@helper
def _find_partner(
    space: Array, stride: int, offers: int, matrix: Array, row: int, pull: float, diagonal: float,
    flattest: float,
) -> tuple[int, float]:  # fmt: skip
    """The variable whose fall gains most, and the violation between the riser and any faller."""
    strip = REGISTER_BYTES // space.itemsize
    best = places = widest = repeat(space, 0.0, 1)
    place = lane_numbers(best)
    for k in range(0, stride, strip):
        slope = pull - load(space, k, 1) + load(space, offers + k, 1)
        own = load(space, DIAGONAL * stride + k, 1) + diagonal
        gain = slope * absolute(slope) / maximum(own - 2.0 * load(matrix, row + k, 1), flattest)
        places = if_greater(gain, best, place, places)
        best, widest = maximum(gain, best), maximum(slope, widest)
        place = place + strip
    return int(largest(if_greater(largest(best), best, -1.0, places))), largest(widest)


@helper
def _strongest(space: Array, stride: int, offers: int, sign: float) -> float:
    best = repeat(space, -np.inf, STRIP)
    for k in range(0, stride, STRIP * REGISTER_BYTES // space.itemsize):
        best = maximum(sign * load(space, k, STRIP) + load(space, offers + k, STRIP), best)
    return largest(best)


@helper
def _ends(space: Array, stride: int, group: int) -> tuple[float, float, float, float]:
    """The strongest rise and fall among the entries at hand, and among the waiting ones."""
    offers = (OFFERS + 4 * group) * stride
    return (
        _strongest(space, stride, offers + RISE * stride, 1.0),
        _strongest(space, stride, offers + FALL * stride, -1.0),
        _strongest(space, stride, offers + (WAITING + RISE) * stride, 1.0),
        _strongest(space, stride, offers + (WAITING + FALL) * stride, -1.0),
    )


@helper
def _ask(
    space: Array, stride: int, offers: int, sign: float, top: float, floor: float, most: int,
    first: int, starts: Array, wanted: Array, count: int, queue: Array, histogram: Array,
) -> int:  # fmt: skip
    """Add the strongest waiting offers above the floor to `wanted`, and return its new length."""
    waiting, per_bin = 0, (BINS - 1) / (top - floor)
    for k in range(stride):
        queue[np.uint64(waiting)] = k
        waiting += sign * at(space, k) + at(space, offers + k) > floor
    for rank in range(BINS):
        histogram[rank] = 0
    for k in range(waiting):
        place = at(queue, k)
        depth = (top - (sign * at(space, place) + at(space, offers + place))) * per_bin
        rank = int(min(depth, BINS - 1)) if depth > 0 else 0
        histogram[np.uint64(rank)] += 1
        queue[k] = place * BINS + rank
    cut = 0
    while cut < BINS - 1 and histogram[cut] < most:
        most, cut = most - histogram[cut], cut + 1
    for k in range(waiting):
        place, rank = first + at(queue, k) // BINS, at(queue, k) % BINS
        if rank <= cut and (rank < cut or most > 0) and starts[place] == -1:
            most -= rank == cut
            wanted[count], starts[place] = place, -2  # asked for
            count += 1
    return count


@compiled
def _advance(
    box: Any, values: Array, middles: Array, goals: Array, entries: Array, bounds: Array,
    diagonal: Array, spaces: Array, corners: Array, matrix: Array, starts: Array,
    steps: Array, step_limits: Array, wanted: Array, wanted_bounds: Array, is_first: bool,
    batch: int, epsilon: float, tiny: float,
) -> bool:  # fmt: skip
    """Step on each block as far as its rows allow. Returns whether any rows are now wanted."""
    beta, target, lower, upper, _ = box
    groups, sides, count = middles.shape[1], len(beta) // len(values), 0
    queue, histogram = (
        np.empty((corners[-1] - corners[0]) // 6 + 1, np.int64),
        np.empty(BINS, np.int64),
    )
    asked, end = np.empty(len(wanted), np.int64), 0
    for block in range(len(goals)):
        first, size, unit = bounds[block], bounds[block + 1] - bounds[block], goals[block]
        begin, end, wanted_bounds[block] = end, wanted_bounds[block + 1], count
        if size == 0 or steps[block] >= step_limits[block] or not (is_first or end > begin):
            continue
        space = spaces[corners[block] : corners[block + 1]]
        stride = len(space) // (OFFERS + 4 * groups)
        if is_first:
            for k in range(size, stride):
                for row in range(OFFERS + 4 * groups):
                    space[row * stride + k] = 0.0 if row < OFFERS else -np.inf
        # At first every entry is set up, and later only those whose rows have just come.
        for n in range(size if is_first else end - begin):
            k = n if is_first else wanted[begin + n] - first
            entry = entries[first + k]
            if is_first:
                space[k] = (target[entry * sides] - values[entry] - middles[block, 0]) / unit
                space[DIAGONAL * stride + k] = diagonal[first + k]
            _set_offers(
                box, sides, entry, middles, block, unit, space, k, stride, starts[first + k] < 0
            )

        while True:
            at_hand = whole = 0.0
            for group in range(groups):
                rise, fall, waiting_rise, waiting_fall = _ends(space, stride, group)
                at_hand = max(at_hand, rise + fall)
                whole = max(whole, max(rise, waiting_rise) + max(fall, waiting_fall))
            goal = max(1.0, PATIENCE * whole)
            if (
                whole <= 1
                or at_hand <= max(1.0, 2 * PATIENCE * whole)
                or steps[block] >= step_limits[block]
            ):
                break
            raised = lowered = group = settled = 0
            step, before = 0.0, steps[block]
            while True:
                group = group + 1 if group + 1 < groups else 0
                offers = (OFFERS + 4 * group) * stride
                i, pull = _step_and_find_riser(space, stride, offers, matrix, raised, lowered, step)
                if settled == groups or steps[block] >= step_limits[block]:
                    break
                raised, step, settled = starts[first + i], 0.0, settled + 1
                if not pull > -np.inf:
                    continue
                own = space[DIAGONAL * stride + i]
                flattest = epsilon * abs(own) + tiny
                j, violation = _find_partner(
                    space, stride, offers + stride, matrix, raised, pull - NEGLIGIBLE, own, flattest
                )
                if not (violation + NEGLIGIBLE > goal and space[offers + stride + j] > -np.inf):
                    continue
                lowered = starts[first + j]
                curvature = max(
                    own + space[DIAGONAL * stride + j] - 2.0 * matrix[raised + j], flattest
                )
                up = _side(box, sides, entries[first + i], group, 1)
                down = _side(box, sides, entries[first + j], group, -1)
                if up == down:  # only rounding can pair a variable with itself
                    continue
                room_up, room_down = upper[up] - beta[up], beta[down] - lower[down]
                move = (pull - space[j] + space[offers + stride + j]) * unit / curvature
                move = min(
                    move * (OVERSTEP if steps[block] > size // 2 + 50 else 1.0),
                    min(room_up, room_down),
                )
                was_free = lower[up] < beta[up] and beta[down] < upper[down]
                # A variable that arrives within rounding of its bound is put exactly on it.
                beta[up] = upper[up] if room_up <= move * (1 + 1e-12) else beta[up] + move
                beta[down] = lower[down] if room_down <= move * (1 + 1e-12) else beta[down] - move
                if not (was_free and beta[up] < upper[up] and lower[down] < beta[down]):
                    for k in (i, j):
                        entry = entries[first + k]
                        _set_offers(
                            box, sides, entry, middles, block, unit, space, k, stride, False
                        )
                step, settled = move / unit, 0
                steps[block] += 1
            if steps[block] == before:
                break

        if whole <= 1 or steps[block] >= step_limits[block]:
            continue
        for group in range(groups):
            rise, fall, waiting_rise, waiting_fall = _ends(space, stride, group)
            for way in (RISE, FALL):
                top = waiting_rise if way == RISE else waiting_fall
                # Worth a row: beyond those at hand, and violating against someone.
                against = max(fall, waiting_fall) if way == RISE else max(rise, waiting_rise)
                level = (rise - fall) / 2 * (1 - 2 * way) if rise + fall > -np.inf else -np.inf
                floor = max(0.99 - against, min(level, top - 0.01))
                if top > floor:
                    offers = (OFFERS + 4 * group + WAITING + way) * stride
                    count = _ask(
                        space, stride, offers, 1.0 - 2 * way, top, floor, batch // (2 * groups),
                        first, starts, asked, count, queue, histogram,
                    )  # fmt: skip
    wanted_bounds[len(goals)] = count
    for k in range(count):
        wanted[k] = asked[k]
    return count > 0
