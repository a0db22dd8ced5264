"""Choosing the points of a search that was given no grid.

Points lie on a lattice of powers of two, counted from a centre that suits the data. The search
starts with a coarse grid, and then climbs from the best point in shorter and shorter strides.
A point at the edge of what has been tried has untried neighbours, so an edge that wins moves out.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

Point = tuple[int, ...]
MOST_MOVES = 8  # at each stride


@dataclass(frozen=True)
class Axis:
    """One parameter. Values that the user gave are all tried, and no others."""

    values: dict[int, float]
    first: tuple[int, ...]
    is_given: bool

    @classmethod
    def given(cls, values: Iterable[float]) -> "Axis":
        numbered = dict(enumerate(values))
        return cls(numbered, tuple(numbered), True)

    @classmethod
    def around(cls, centre: float, first: tuple[int, ...], lowest: int, highest: int) -> "Axis":
        return cls({k: centre * 2.0**k for k in range(lowest, highest + 1)}, first, False)

    def near(self, place: int, stride: int) -> list[int]:
        if self.is_given:
            return [place]
        return [k for k in (place - stride, place, place + stride) if k in self.values]


def climb(
    axes: list[Axis], evaluate: Callable[[list[Point]], list[float]], to_beat: float = -np.inf
) -> None:
    """`evaluate` gives the scores of some new points. Of equal scores, the earliest wins.

    The climb ends early if another gain like its last would leave it short of `to_beat`.
    """
    scores: dict[Point, float] = {}

    def visit(points: Iterable[Point]) -> Point:
        if new := [point for point in points if point not in scores]:
            scores.update(zip(new, np.nan_to_num(evaluate(new), nan=-np.inf), strict=True))
        return max(scores, key=scores.__getitem__)

    best = visit(product(*(axis.first for axis in axes)))
    for stride in (2, 1):
        for _ in range(MOST_MOVES):
            before = best
            around = product(*(axis.near(k, stride) for axis, k in zip(axes, best, strict=True)))
            # Good values of C and gamma lie along a diagonal ridge; any third axis moves alone.
            best = visit(p for p in around if p[2:] == before[2:] or p[:2] == before[:2])
            gain = 0.0 if best == before else scores[best] - scores[before]
            if scores[best] + gain < to_beat:
                return
            if best == before:
                break
