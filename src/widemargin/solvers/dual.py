"""The one problem behind every kernel machine, and the form of its answer.

    minimise  ½ βᵀKβ - targetᵀβ   over   lower ≤ β ≤ upper,   with a fixed sum in each group.

A variable's *pull* is `target - Kβ`, the rate at which raising it lowers the objective. At the
optimum each group has a *level*: variables that can rise pull no harder than it, and variables
that can fall pull no less hard. The largest breach of that order is the KKT violation.
"""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property

import numpy as np

from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Team


@dataclass(frozen=True)
class Duals:
    """Several such problems over the rows of one kernel matrix.

    An *entry* is one row in one problem. It has one variable or, in regression, two *sides* that
    share its kernel row. The arrays of variables have the shape (entries, sides).
    """

    rows: Ragged  # a segment for each problem
    target: Array
    lower: Array
    upper: Array
    group: Array  # int8
    sums: Array  # (problems, groups)
    #: Whether `tol` is relative to the margin, which is half the distance between two levels.
    has_free_margin: bool = False
    #: What else `tol` is relative to.
    unit: float = 1.0

    def box(self, beta: Array) -> tuple[Array, ...]:
        """Flat views of the variables' arrays, for compiled code."""
        parts = (beta, self.target, self.lower, self.upper, self.group)
        return tuple(part.reshape(-1) for part in parts)

    @cached_property
    def entries(self) -> Ragged:
        return Ragged(np.arange(len(self.rows.items)), self.rows.bounds)


@dataclass(frozen=True)
class Settings:
    tol: float
    cache_bytes: int
    max_steps: int | None = None
    shrinking: bool = True
    #: If not, float64 checks the violation only where float32's errors could come near `tol`.
    needs_proof: bool = True
    team: Team = field(default_factory=Team)
    progress: Progress = field(default_factory=Progress)


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    NO_MARGIN = 3  # a free margin shrank to nothing


@dataclass(frozen=True)
class Solution:
    """`beta` has a row for each entry, and the other arrays have one for each problem."""

    beta: Array
    levels: Array  # (problems, groups)
    highest: Array  # (problems, groups): the strongest pull on a variable that can rise
    lowest: Array  # (problems, groups): the weakest pull on a variable that can fall
    violation: Array  # in the units of `tol`
    gap: Array  # primal objective minus dual objective
    squared_norm: Array  # βᵀKβ
    objective: Array
    steps: Array
    status: Array

    @classmethod
    def join(cls, parts: list["Solution"]) -> "Solution":
        if len(parts) == 1:
            return parts[0]
        names = [item.name for item in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
