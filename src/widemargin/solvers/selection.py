"""Passes over the variables of many problems: their extremes, their next block, who may rest.

Variables are numbered `entry * sides + side`. A `box` is (beta, target, lower, upper, group).
"""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled, helper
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


@helper
def _cut(counts: Array, room: int) -> tuple[int, int]:
    """How many whole bins fit in the room, and the room that they leave."""
    cut = 0
    while cut < BINS and counts[cut] <= room:
        room, cut = room - counts[cut], cut + 1
    return cut, room


@compiled
def choose_blocks(
    box: Any, sides: int, values: Array, entries: Array, bounds: Array,
    highest: Array, lowest: Array, sizes: Array, most_kept: int, variety: Array,
    ages: Array, chosen: Array,
) -> None:  # fmt: skip
    """Mark each problem's next block: the youngest free entries, and the worst violators.

    `ages` counts the rounds that an entry has spent in the block. Violators are ranked in queues
    by group and direction, and each queue gets an equal part of the room. Histograms find the cuts
    without sorting. The worst violators may all be neighbours, which a few steps would settle, so a
    share `variety` of the room is spread evenly over the stronger half of a queue's range.
    """
    beta, target, lower, upper, group_of = box
    queues = 2 * highest.shape[1] + 1  # the last is for the free entries
    codes, counts = np.empty(len(entries), np.int32), np.empty((queues + 1) * BINS, np.int64)
    cuts, ends, rooms, ties, credits = np.empty((5, queues + 1), np.int64)
    for problem in range(len(sizes)):
        first, end = bounds[problem], bounds[problem + 1]
        if sizes[problem] == 0 or sizes[problem] >= end - first:
            for k in range(first, end):
                chosen[k] = sizes[problem] > 0
            continue
        for code in range(len(counts)):
            counts[code] = 0
        for k in range(first, end):
            entry, code, strongest, is_free = at(entries, k), queues * BINS, 0.0, False
            for v in range(entry * sides, (entry + 1) * sides):
                group = problem * highest.shape[1] + at(group_of, v)
                high, low = at(highest, group), at(lowest, group)
                height = (at(target, v) - at(values, entry) - low) / (high - low)
                can_rise, can_fall = at(beta, v) < at(upper, v), at(beta, v) > at(lower, v)
                rise, fall = height if can_rise else 0.0, 1 - height if can_fall else 0.0
                strength, is_free = max(rise, fall), is_free | (can_rise & can_fall)
                is_best = (high > low) & (strength > strongest)
                rank = int((1 - strength if is_best else 0.0) * (BINS - 1))
                code = (2 * at(group_of, v) + (fall > rise)) * BINS + rank if is_best else code
                strongest = strength if is_best else strongest
            age = at(ages, entry)
            if is_free & (age > 0) & (strongest < 0.99):
                code = (queues - 1) * BINS + min(age, BINS - 1)
            codes[np.uint64(k)] = code
            counts[np.uint64(code)] += 1
        left = sizes[problem]
        for queue in range(queues - 1, -1, -1):
            room = most_kept if queue == queues - 1 else left // (queue + 1)
            own = counts[queue * BINS : (queue + 1) * BINS]
            cut, spare = _cut(own, room)
            left, end_of_ties = left - room + (spare if cut == BINS else 0), min(cut + 1, BINS)
            if queue < queues - 1 and cut < BINS // 2 and variety[problem]:
                spread = int(variety[problem] * room)
                (cut, spare), end_of_ties = _cut(own, room - spread), BINS // 2
                spare += spread
            cuts[queue], ends[queue] = queue * BINS + cut, queue * BINS + end_of_ties
            rooms[queue], ties[queue], credits[queue] = spare, 0, 0
            for rank in range(cut, end_of_ties):
                ties[queue] += own[rank]
        cuts[queues] = ends[queues] = -1
        for k in range(first, end):
            code, entry = at(codes, k), at(entries, k)
            queue = code // BINS
            is_chosen = code < at(cuts, queue)
            if (code < at(ends, queue)) & (not is_chosen):  # an even spread of those that tie
                credits[queue] += rooms[queue]
                is_chosen = credits[queue] >= ties[queue]
                credits[queue] -= ties[queue] if is_chosen else 0
            chosen[np.uint64(k)] = is_chosen
            age = at(ages, entry) if queue == queues - 1 else 0
            ages[np.uint64(entry)] = age + 1 if is_chosen else 0


@compiled
def write_offers(box: Any, sides: int, entries: Array, offers: Array) -> None:
    """For each group, the best target that can rise, then minus the best that can fall."""
    beta, target, lower, upper, group_of = box
    for k in range(len(entries)):
        for queue in range(len(offers)):
            offers[queue, k] = -np.inf
        for v in range(entries[k] * sides, (entries[k] + 1) * sides):
            queue = 2 * group_of[v]
            if beta[v] < upper[v]:
                offers[queue, k] = max(offers[queue, k], target[v])
            if beta[v] > lower[v]:
                offers[queue + 1, k] = max(offers[queue + 1, k], -target[v])


@compiled
def list_free(
    box: Any, sides: int, entries: Array, bounds: Array, free: Array, ends: Array
) -> None:
    """Write the variables that are off their bounds, and where each problem's run of them ends."""
    beta, _, lower, upper, _ = box
    count = ends[0] = 0
    for problem in range(len(bounds) - 1):
        for k in range(bounds[problem], bounds[problem + 1]):
            for v in range(at(entries, k) * sides, (at(entries, k) + 1) * sides):
                free[np.uint64(count)] = v
                count += (at(lower, v) < at(beta, v)) & (at(beta, v) < at(upper, v))
        ends[problem + 1] = count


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
