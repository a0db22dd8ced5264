"""A kernel as data: a postfix program that every back end can read.

`Measure` pushes a matrix of dot products or distances, `Map` changes the top matrix value by
value, and `Combine` replaces the top two by their sum or product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from widemargin.runtime.arrays import Array, Rows


class Base(Enum):
    DOT = "dot"
    SQUARED_DISTANCE = "squared distance"
    L1_DISTANCE = "L1 distance"


class Function(Enum):
    IDENTITY = "identity"
    EXP = "exp"
    SQRT = "sqrt"
    TANH = "tanh"
    POWER = "power"


class Combine(Enum):
    SUM = "sum"
    PRODUCT = "product"

    def apply(self, left: Any, right: Any) -> Any:
        return left + right if self is Combine.SUM else left * right


@dataclass(frozen=True, eq=False)
class Measure:
    """`base` of two rows, on their `columns` (all if None) times `stretch`."""

    base: Base
    stretch: float | Array = 1.0
    columns: Array | None = None

    def between(self, X: Rows, Z: Rows) -> Array:
        """The plain, slow way to the matrix between two sets of rows."""
        from scipy.spatial.distance import cdist

        views = [rows if self.columns is None else rows[:, self.columns] for rows in (X, Z)]
        left, right = (np.asarray(v.toarray() if sparse.issparse(v) else v, float) for v in views)
        if self.base is Base.DOT:
            return (left * self.stretch) @ (right * self.stretch).T
        metric = "cityblock" if self.base is Base.L1_DISTANCE else "sqeuclidean"
        return cdist((left - right[0]) * self.stretch, (right - right[0]) * self.stretch, metric)


@dataclass(frozen=True)
class Map:
    """`function(scale * value + shift)`. Only `POWER` reads `degree`."""

    function: Function
    scale: float = 1.0
    shift: float = 0.0
    degree: int = 1


Formula: TypeAlias = tuple[Measure | Map | Combine, ...]


def measures(formula: Formula) -> list[Measure]:
    return [step for step in formula if isinstance(step, Measure)]


def evaluate(formula: Formula, measure: Callable[[Measure], Any], library: Any = np) -> Any:
    """Run a formula on whole arrays. `library` supplies `exp`, `sqrt` and `tanh`."""
    stack = []
    for step in formula:
        if isinstance(step, Measure):
            stack.append(measure(step))
        elif isinstance(step, Combine):
            stack.append(step.apply(stack.pop(), stack.pop()))
        else:
            value = stack.pop()
            value = value if step.scale == 1 else value * step.scale
            value = value + step.shift if step.shift else value
            if step.function is Function.POWER:
                value = value**step.degree
            elif step.function is not Function.IDENTITY:
                value = getattr(library, step.function.value)(value)
            stack.append(value)
    return stack.pop()
