"""Passes over the variables of many problems: their extremes, their next block, who may rest.

Variables are numbered `entry * sides + side`. A `box` is (beta, target, lower, upper, group).
"""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd import at

BINS = 512


@compiled
def find_extremes(
    box: Any, sides: int, values: Array, entries: Array, bounds: Array,
    highest: Array, lowest: Array,
) -> None:  # fmt: skip
    """In each group, the strongest pull on a variable that can rise; the weakest that can fall."""
    beta, target, lower, upper, group_of = box
    for problem in range(len(bounds) - 1):
        for group in range(highest.shape[1]):
            high, low = -np.inf, np.inf
            for side in range(sides):
                for k in range(bounds[problem], bounds[problem + 1]):
                    entry = at(entries, k)
                    v = entry * sides + side
                    pull, mine = at(target, v) - at(values, entry), at(group_of, v) == group
                    rising = pull if mine & (at(beta, v) < at(upper, v)) else -np.inf
                    falling = pull if mine & (at(beta, v) > at(lower, v)) else np.inf
                    high = rising if rising > high else high
                    low = falling if falling < low else low
            highest[problem, group], lowest[problem, group] = high, low


@compiled
def mark_contenders(
    box: Any, sides: int, values: Array, doubt: Array, entries: Array, bounds: Array,
    rise_above: Array, fall_below: Array, marks: Array,
) -> None:  # fmt: skip
    """Mark entries with a variable that may pull past a threshold in a direction open to it."""
    beta, target, lower, upper, group_of = box
    groups = rise_above.shape[1]
    for problem in range(len(bounds) - 1):
        for k in range(bounds[problem], bounds[problem + 1]):
            entry, mark = at(entries, k), False
            slack = at(doubt, entry) if len(doubt) else 0.0
            for v in range(entry * sides, (entry + 1) * sides):
                pull, group = at(target, v) - at(values, entry), problem * groups + at(group_of, v)
                mark |= (at(beta, v) < at(upper, v)) & (pull + slack >= at(rise_above, group))
                mark |= (at(beta, v) > at(lower, v)) & (pull - slack <= at(fall_below, group))
            marks[k] = mark


@compiled
def choose_blocks(
    box: Any, sides: int, values: Array, entries: Array, bounds: Array,
    highest: Array, lowest: Array, sizes: Array, most_kept: Array,
    last: Array, last_bounds: Array, taken: Array,
    block: Array, block_bounds: Array, pulls: Array,
) -> None:  # fmt: skip
    """Each problem's next block: the worst violators, then free variables of the last block.

    Violators queue by group and direction, and each queue gets an equal part of the room. A
    histogram of their pulls finds the worst without sorting. `taken` is all False on both ends.
    """
    beta, target, lower, upper, group_of = box
    groups, count, longest = highest.shape[1], 0, 0
    for problem in range(len(sizes)):
        longest = max(longest, (bounds[problem + 1] - bounds[problem]) * sides)
    queue, ranks = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    kept, histogram = np.empty(len(last) + 1, np.int64), np.empty(BINS, np.int64)
    for problem in range(len(sizes)):
        first = block_bounds[problem] = count
        if sizes[problem] == 0:
            continue
        keeping = 0
        for k in range(last_bounds[problem], last_bounds[problem + 1]):
            v = last[k]
            if lower[v] < beta[v] < upper[v] and keeping < most_kept[problem]:
                kept[keeping], taken[v] = v, True
                keeping += 1
        for number in range(2 * groups):
            group, sign = number // 2, 1 - 2 * (number % 2)
            high, low = highest[problem, group], lowest[problem, group]
            if not high > low:
                continue
            worst, limit = (high, upper) if sign > 0 else (low, lower)
            per_bin = sign * (BINS - 1) / (high - low)
            waiting = 0
            for k in range(bounds[problem], bounds[problem + 1]):
                entry = at(entries, k)
                for v in range(entry * sides, (entry + 1) * sides):
                    rank = min((worst - (at(target, v) - at(values, entry))) * per_bin, BINS)
                    queue[np.uint64(waiting)], ranks[np.uint64(waiting)] = v, int(rank)
                    is_open = (at(beta, v) != at(limit, v)) & (at(group_of, v) == group)
                    waiting += is_open & (rank < BINS - 1) & (not at(taken, v))
            for rank in range(BINS):
                histogram[rank] = 0
            for k in range(waiting):
                histogram[at(ranks, k)] += 1
            room = (sizes[problem] - keeping - (count - first)) // (2 * groups - number)
            cut = 0
            while cut < BINS - 1 and histogram[cut] <= room:
                room, cut = room - histogram[cut], cut + 1
            count = _admit(queue, ranks, waiting, cut, room, histogram[cut], taken, block, count)
        for k in range(keeping):
            block[count + k] = kept[k]
        count += keeping
        for k in range(first, count):
            v = block[k]
            high, low = highest[problem, group_of[v]], lowest[problem, group_of[v]]
            middle = (high + low) / 2 if high - low > -np.inf else 0.0
            pulls[k], taken[v] = target[v] - values[v // sides] - middle, False
    block_bounds[len(sizes)] = count


@compiled
def _admit(
    queue: Array, ranks: Array, waiting: int, cut: int, room: int, tied: int,
    taken: Array, block: Array, count: int,
) -> int:  # fmt: skip
    """Take all that rank before the cut, and an even spread of `room` from those tied on it."""
    credit = 0
    for k in range(waiting):
        if at(ranks, k) <= cut:
            credit += room if ranks[k] == cut else tied
            if credit >= tied:
                credit -= tied
                block[count], taken[queue[k]] = queue[k], True
                count += 1
    return count


@compiled
def make_feasible(box: Any, sides: int, bounds: Array, sums: Array) -> None:
    """Clip beta to its box, then move variables in turn until each sum is right."""
    beta, _, lower, upper, group_of = box
    for problem in range(len(bounds) - 1):
        for group in range(sums.shape[1]):
            missing, size = sums[problem, group], 0.0
            for v in range(bounds[problem] * sides, bounds[problem + 1] * sides):
                if group_of[v] == group:
                    beta[v] = min(max(beta[v], lower[v]), upper[v])
                    missing, size = missing - beta[v], size + abs(beta[v])
            negligible = 1e-13 * max(size, abs(missing))
            for attempt in range(3):  # free variables first, and zeros last
                for v in range(bounds[problem] * sides, bounds[problem + 1] * sides):
                    if abs(missing) <= negligible:
                        break
                    rank = 0 if lower[v] < beta[v] < upper[v] else 1 if beta[v] != 0 else 2
                    if group_of[v] == group and rank <= attempt:
                        moved = min(max(beta[v] + missing, lower[v]), upper[v])
                        missing, beta[v] = missing - (moved - beta[v]), moved


@compiled
def summarise(
    box: Any, sides: int, values: Array, bounds: Array, highest: Array, lowest: Array,
    levels: Array, gaps: Array, squared_norms: Array, objectives: Array,
) -> None:  # fmt: skip
    """Each group's level, and each problem's duality gap at those levels, βᵀKβ and objective.

    The level is the mean pull of the free variables or, with none, the middle of its range.
    """
    beta, target, lower, upper, group_of = box
    for problem in range(len(bounds) - 1):
        first, end = bounds[problem] * sides, bounds[problem + 1] * sides
        for group in range(levels.shape[1]):
            total, free = 0.0, 0
            for v in range(first, end):
                if group_of[v] == group and lower[v] < beta[v] < upper[v]:
                    total, free = total + target[v] - values[v >> (sides - 1)], free + 1
            high, low = highest[problem, group], lowest[problem, group]
            high = high if high > -np.inf else low if low < np.inf else 0.0
            levels[problem, group] = (
                total / free if free else (high + low) / 2 if low < np.inf else high
            )
        gap = squared_norm = linear = 0.0
        for v in range(first, end):
            value = values[v >> (sides - 1)]
            excess = target[v] - value - levels[problem, group_of[v]]
            if excess != 0:
                gap += excess * ((upper[v] if excess > 0 else lower[v]) - beta[v])
            squared_norm, linear = squared_norm + beta[v] * value, linear + beta[v] * target[v]
        gaps[problem], squared_norms[problem] = gap, squared_norm
        objectives[problem] = squared_norm / 2 - linear
