"""The textbook's kernels. Each states its formula once, for every back end.

`gamma` is a number, one number for each column, `"scale"` (one over the number of columns times
the variance of their values) or `"auto"` (one over the number of columns). `columns` limits a
kernel to some columns, by position or by name.
"""

import copy
from numbers import Integral
from typing import Any

import numpy as np

from widemargin.kernels.base import (
    Columns,
    Definiteness,
    Features,
    FromFunction,
    Kernel,
    check_number,
)
from widemargin.kernels.formula import Base, Formula, Function, Map, Measure
from widemargin.runtime.arrays import Array

Gamma = float | str | Array | list[float]


class _Standard(Kernel):
    columns: Columns | None

    @property
    def is_built_in(self) -> bool:
        return type(self).block is Kernel.block  # unless a subclass has its own

    def bind(self, features: Features) -> Kernel:
        bound = copy.copy(self)
        if self.columns is not None:
            bound.columns = None
            return bound.on(self.columns).bind(features)
        if features.count is None:
            raise ValueError(f"{type(self).__name__} needs a 2-D table of numbers.")
        bound._settle(features)
        return bound

    def _settle(self, features: Features) -> None:
        """Check the parameters, and replace those that depend on the data."""


def _per_column(name: str, value: Any, features: Features) -> Any:
    if np.ndim(value) == 0:
        return check_number(name, value, 0)
    if np.shape(value) != (features.count,):
        raise ValueError(
            f"The kernel's {name} must be one number, or one for each of its {features.count} "
            f"columns. It has shape {np.shape(value)}."
        )
    return np.array([check_number(name, item, 0) for item in value])


def _settle_gamma(gamma: Gamma, features: Features) -> Any:
    if not (isinstance(gamma, str) and gamma in ("scale", "auto")):
        return _per_column("gamma", gamma, features)
    variance = features.variance(None) if gamma == "scale" else 1.0
    if not np.isfinite(variance):
        raise ValueError("The variance of X overflows float64. Scale the features.")
    return 1 / ((features.count or 1) * variance) if variance > 1e-300 else 1.0


class Linear(_Standard):
    """`x·z`"""

    def __init__(self, columns: Columns | None = None) -> None:
        self.columns = columns

    def formula(self) -> Formula:
        return (Measure(Base.DOT),)


class _OfProduct(_Standard):
    gamma: Any
    coef0: float

    def _settle(self, features: Features) -> None:
        self.gamma = _settle_gamma(self.gamma, features)
        self.coef0 = check_number("coef0", self.coef0)


class Polynomial(_OfProduct):
    """`(gamma x·z + coef0) ** degree`"""

    def __init__(
        self, degree: int = 3, gamma: Gamma = "scale", coef0: float = 0.0,
        columns: Columns | None = None,
    ) -> None:  # fmt: skip
        self.degree, self.gamma, self.coef0, self.columns = degree, gamma, coef0, columns

    @property
    def definiteness(self) -> Definiteness:  # type: ignore[override]
        if self.coef0 >= 0 or self.degree == 0:
            return Definiteness.POSITIVE
        return Definiteness.CONDITIONAL if self.degree == 1 else Definiteness.INDEFINITE

    def _settle(self, features: Features) -> None:
        super()._settle(features)
        if not isinstance(self.degree, Integral) or self.degree < 0:
            raise ValueError(f"The kernel's degree must be a whole number, not {self.degree!r}.")

    def formula(self) -> Formula:
        power = Map(Function.POWER, shift=self.coef0, degree=int(self.degree))
        return Measure(Base.DOT, np.sqrt(self.gamma)), power


class Sigmoid(_OfProduct):
    """`tanh(gamma x·z + coef0)`. It is not positive definite, so a fit finds a local optimum."""

    definiteness = Definiteness.INDEFINITE

    def __init__(
        self, gamma: Gamma = "scale", coef0: float = 0.0, columns: Columns | None = None
    ) -> None:
        self.gamma, self.coef0, self.columns = gamma, coef0, columns

    def formula(self) -> Formula:
        return Measure(Base.DOT, np.sqrt(self.gamma)), Map(Function.TANH, shift=self.coef0)


class RBF(_Standard):
    """`exp(-gamma ‖x - z‖²)`. Give `gamma` or the textbook's `sigma`: `gamma = 1 / (2 sigma²)`."""

    def __init__(
        self, gamma: Gamma | None = None, sigma: float | Array | list[float] | None = None,
        columns: Columns | None = None,
    ) -> None:  # fmt: skip
        self.gamma: Any = gamma
        self.sigma, self.columns = sigma, columns

    def _settle(self, features: Features) -> None:
        if self.sigma is None:
            self.gamma = _settle_gamma("scale" if self.gamma is None else self.gamma, features)
            return
        if self.gamma is not None:
            raise ValueError("RBF takes gamma or sigma, not both.")
        sigma = _per_column("sigma", self.sigma, features)
        if np.min(sigma) < 1e-150:
            raise ValueError(f"The kernel's sigma must be above zero, not {self.sigma!r}.")
        self.gamma, self.sigma = 0.5 / sigma / sigma, None

    def formula(self) -> Formula:
        return Measure(Base.SQUARED_DISTANCE, np.sqrt(self.gamma)), Map(Function.EXP, -1.0)


class Laplacian(_Standard):
    """`exp(-gamma ‖x - z‖)`, with the `"l1"` distance as in scikit-learn or the `"euclidean"`."""

    def __init__(
        self, gamma: Gamma = "scale", distance: str = "l1", columns: Columns | None = None
    ) -> None:
        self.gamma: Any = gamma
        self.distance, self.columns = distance, columns

    def _settle(self, features: Features) -> None:
        if self.distance not in ("l1", "euclidean"):
            raise ValueError(f"The distance must be 'l1' or 'euclidean', not {self.distance!r}.")
        is_scale = isinstance(self.gamma, str) and self.gamma == "scale"
        self.gamma = _settle_gamma(self.gamma, features)
        if is_scale:  # these distances grow with the deviation, not with the variance
            self.gamma = np.sqrt(self.gamma / (features.count if self.distance == "l1" else 1))

    def formula(self) -> Formula:
        decay = Map(Function.EXP, -1.0)
        if self.distance == "l1":
            return Measure(Base.L1_DISTANCE, self.gamma), decay
        return Measure(Base.SQUARED_DISTANCE, self.gamma), Map(Function.SQRT), decay


class Perceptron(_Standard):
    """`-‖x - z‖`: the sum over all perceptrons (Lin and Li, JMLR 2008). It has nothing to tune."""

    definiteness = Definiteness.CONDITIONAL

    def __init__(self, columns: Columns | None = None) -> None:
        self.columns = columns

    def formula(self) -> Formula:
        return Measure(Base.SQUARED_DISTANCE), Map(Function.SQRT), Map(Function.IDENTITY, -1.0)


def as_kernel(name: Any, gamma: Gamma = "scale", degree: int = 3, coef0: float = 0.0) -> Kernel:
    """The kernel that an estimator's parameters describe: by name, as a callable, or as itself."""
    if callable(name):
        return name if isinstance(name, Kernel) else FromFunction(name)
    if name in ("linear", "perceptron"):
        return Linear() if name == "linear" else Perceptron()
    if name in ("rbf", "laplacian"):
        return RBF(gamma) if name == "rbf" else Laplacian(gamma)
    return Polynomial(degree, gamma, coef0) if name == "poly" else Sigmoid(gamma, coef0)
