"""The `Kernel` class, and the ways of making one kernel from others."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from widemargin.kernels.formula import Combine, Formula, Function, Map, Measure, evaluate
from widemargin.runtime.arrays import Array, Rows, densified

Columns = Sequence[int] | Sequence[str] | slice | int | str | Array


class Definiteness(IntEnum):
    """What a kernel's matrices are, from the weakest promise to the strongest."""

    INDEFINITE = 0
    #: Positive on coefficients that sum to zero, which is enough where there is an intercept.
    CONDITIONAL = 1
    POSITIVE = 2


@dataclass(frozen=True)
class Features:
    """What a kernel may learn of the training columns before a fit."""

    count: int | None  # None where the rows are no arrays
    names: Array | None
    variance: Callable[[Array | None], float]  # of all the values in some columns

    def positions(self, columns: Columns) -> Array:
        if self.count is None:
            raise ValueError("A kernel can be limited to columns only where X is a table.")
        chosen = np.arange(self.count)[columns] if isinstance(columns, slice) else columns
        wanted = np.atleast_1d(np.asarray(chosen))
        if wanted.dtype.kind == "b" and wanted.shape == (self.count,):
            wanted = np.flatnonzero(wanted)
        if wanted.ndim != 1 or not len(wanted):
            raise ValueError(f"A kernel's columns must be a non-empty list, not {columns!r}.")
        if wanted.dtype.kind in "iu":
            if wanted.min() < -self.count or wanted.max() >= self.count:
                raise ValueError(f"The kernel asks for columns {columns!r}; X has {self.count}.")
            return wanted % self.count
        known = {} if self.names is None else {name: k for k, name in enumerate(self.names)}
        if missing := [name for name in wanted.tolist() if name not in known]:
            reason = "X has no column names" if self.names is None else "X has no such columns"
            raise ValueError(f"The kernel asks for columns {missing}, but {reason}.")
        return np.array([known[name] for name in wanted])

    def within(self, positions: Array) -> "Features":
        return Features(
            len(positions),
            None if self.names is None else self.names[positions],
            lambda inner: self.variance(positions if inner is None else positions[inner]),
        )


class Kernel:
    """A similarity between two rows. Kernels add, multiply, scale, and can be called.

    To write your own, subclass this and define `block`. As in scikit-learn, `__init__` should
    store each of its arguments under the same name; then a search can tune them.
    """

    definiteness = Definiteness.POSITIVE
    __array_ufunc__ = None  # lets `numpy_float * kernel` reach `__rmul__`

    def block(self, X: Rows, Z: Rows) -> Array:
        """The matrix of values between each row of X and each row of Z."""
        return evaluate(self.formula(), lambda measure: measure.between(X, Z))

    def formula(self) -> Formula:
        """A bound, built-in kernel as data for the fast back ends."""
        raise NotImplementedError(f"{type(self).__name__} must define block(self, X, Z).")

    @property
    def is_built_in(self) -> bool:
        """Whether the kernel has a formula, and none of the user's own code."""
        return False

    def bind(self, features: Features) -> "Kernel":
        """A checked copy in which columns are positions and `gamma="scale"` is a number."""
        return self

    def on(self, columns: Columns) -> "Kernel":
        """This kernel on some columns only, given by position or by name."""
        return OnColumns(self, columns)

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix between the rows of X and those of Z, which is X by default."""
        rows, features = describe(X)
        return self.bind(features).block(rows, rows if Z is None else describe(Z)[0])

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        return self if other == 0 else NotImplemented  # so that `sum(kernels)` works

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        if cls.__init__ is object.__init__:
            return {}
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        return {parameter.name: parameter.default for parameter in parameters}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters = {name: getattr(self, name) for name in self._defaults()}
        for name, value in list(parameters.items()):
            if deep and isinstance(value, Kernel):
                parameters |= {f"{name}__{k}": v for k, v in value.get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        for key in sorted(parameters, key=len):  # a part is replaced before its own parameters
            name, _, inner = key.partition("__")
            if name not in self._defaults():
                raise ValueError(
                    f"Invalid parameter {name!r} for {self!r}. It has {list(self._defaults())}."
                )
            if inner:
                getattr(self, name).set_params(**{inner: parameters[key]})
            else:
                setattr(self, name, parameters[key])
        return self

    def __repr__(self) -> str:
        shown = {name: repr(getattr(self, name)) for name in self._defaults()}
        changed = [f"{k}={v}" for k, v in shown.items() if v != repr(self._defaults()[k])]
        return f"{type(self).__name__}({', '.join(changed)})"


def as_rows(X: Any) -> Rows:
    """X as a table if it is one, and otherwise as an array of its items."""
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    try:
        table = np.asarray(X)
    except ValueError:  # items of different lengths
        table = np.empty(0, object)
    return table if table.ndim >= 2 else np.fromiter(X, object, len(X))


def describe(X: Any) -> tuple[Rows, Features]:
    """Unweighted rows and their features, for using a kernel outside a fit."""
    rows = as_rows(X)

    def variance(columns: Array | None) -> float:
        view = rows if columns is None else rows[:, columns]
        return float(
            (view * view).mean() - view.mean() ** 2 if sparse.issparse(view) else view.var()
        )

    names = np.asarray(X.columns) if hasattr(X, "columns") else None
    return rows, Features(rows.shape[1] if rows.ndim == 2 else None, names, variance)


def check_number(name: str, value: Any, lowest: float = -np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not lowest <= value < np.inf:  # type: ignore[operator]
        bound = f" of at least {lowest:g}" if lowest > -np.inf else ""
        raise ValueError(f"The kernel's {name} must be a finite number{bound}, not {value!r}.")
    return float(value)


class FromFunction(Kernel):
    """A callable that returns the matrix between two sets of rows."""

    def __init__(self, function: Callable[[Rows, Rows], Array]) -> None:
        self.function = function

    def block(self, X: Rows, Z: Rows) -> Array:
        values = self.function(X, Z)
        return np.asarray(densified(values))


class _Pair(Kernel):
    _combine: Combine

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2

    @property
    def is_built_in(self) -> bool:
        return self.k1.is_built_in and self.k2.is_built_in

    def bind(self, features: Features) -> Kernel:
        return type(self)(self.k1.bind(features), self.k2.bind(features))

    def formula(self) -> Formula:
        return (*self.k1.formula(), *self.k2.formula(), self._combine)

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._combine.apply(self.k1.block(X, Z), self.k2.block(X, Z))


class Sum(_Pair):
    _combine = Combine.SUM

    @property
    def definiteness(self) -> Definiteness:  # type: ignore[override]
        return min(self.k1.definiteness, self.k2.definiteness)

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}"


class Product(_Pair):
    _combine = Combine.PRODUCT

    @property
    def definiteness(self) -> Definiteness:  # type: ignore[override]
        both = min(self.k1.definiteness, self.k2.definiteness)
        return both if both is Definiteness.POSITIVE else Definiteness.INDEFINITE

    def __repr__(self) -> str:
        return f"{_factor(self.k1)} * {_factor(self.k2)}"


class _Wrapper(Kernel):
    kernel: Kernel

    @property
    def definiteness(self) -> Definiteness:  # type: ignore[override]
        return self.kernel.definiteness

    @property
    def is_built_in(self) -> bool:
        return self.kernel.is_built_in


class Scaled(_Wrapper):
    def __init__(self, kernel: Kernel, weight: float) -> None:
        self.kernel, self.weight = kernel, weight

    def bind(self, features: Features) -> Kernel:
        return Scaled(self.kernel.bind(features), check_number("weight", self.weight, 0))

    def formula(self) -> Formula:
        return (*self.kernel.formula(), Map(Function.IDENTITY, self.weight))

    def block(self, X: Rows, Z: Rows) -> Array:
        return self.weight * self.kernel.block(X, Z)

    def __repr__(self) -> str:
        return f"{self.weight:g} * {_factor(self.kernel)}"


class OnColumns(_Wrapper):
    def __init__(self, kernel: Kernel, columns: Any) -> None:
        self.kernel, self.columns = kernel, columns

    def bind(self, features: Features) -> Kernel:
        positions = features.positions(self.columns)
        return OnColumns(self.kernel.bind(features.within(positions)), positions)

    def formula(self) -> Formula:
        def narrow(step: Any) -> Any:
            if not isinstance(step, Measure):
                return step
            inner = slice(None) if step.columns is None else step.columns
            return replace(step, columns=self.columns[inner])

        return tuple(map(narrow, self.kernel.formula()))

    def block(self, X: Rows, Z: Rows) -> Array:
        return self.kernel.block(X[:, self.columns], Z[:, self.columns])

    def __repr__(self) -> str:
        return f"({self.kernel!r}).on({self.columns!r})"


def _factor(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)
