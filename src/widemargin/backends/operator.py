"""What a linear solver may ask of its features, wherever they come from."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team


class Operator(ABC):
    """A matrix A of `rows` by `width`. Its last column is constant, and carries the intercept.

    The other columns are the features less `centre`, which a free intercept absorbs.
    """

    rows: int
    width: int
    centre: Array
    constant: float
    #: About how many values of a row are read in a pass.
    row_length: float
    is_sparse = False

    @abstractmethod
    def times(self, weights: Array, team: Team) -> Array:
        """`A @ weights`, for a 2-D array."""

    @abstractmethod
    def transposed_times(self, factors: Array, team: Team, squared: bool = False) -> Array:
        """`A.T @ factors`, or the same with A's values squared. Rows of zeros cost nothing."""

    @abstractmethod
    def gram(self, factors: Array, team: Team) -> Array:
        """`A.T @ diag(factors) @ A`, for a 1-D array. Zeros cost nothing."""

    @abstractmethod
    def take(self, rows: Array) -> "Operator":
        """The operator of some rows."""

    def normal_times(self, factors: Array, weights: Array, team: Team) -> Array:
        """`A.T @ (factors * (A @ weights))`."""
        return self.transposed_times(factors * self.times(weights, team), team)

    def square_root(self, factors: Array, features: Array, team: Team) -> Any:
        """A CSC matrix whose own gram is that of A's chosen columns."""
        return root_of(self.gram(factors, team)[np.ix_(features, features)])

    def as_sparse(self, team: Team) -> Any:
        """All of A, for a solver that must see it."""
        return sparse.csr_array(self.times(np.eye(self.width), team))

    def split(self, weights: Array) -> tuple[Array, Array]:
        """From weights on A to a row of weights on the features, and an intercept, per column."""
        return weights[:-1].T, self.constant * weights[-1] - self.centre @ weights[:-1]

    def join(self, coefficients: Array, intercepts: Array) -> Array:
        """The inverse of `split`."""
        last = (intercepts + coefficients @ self.centre) / (self.constant or np.inf)
        return np.vstack([coefficients.T, last])


def root_of(gram: Array) -> Any:
    scale = np.sqrt(gram.diagonal()) + np.finfo(float).tiny
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    return sparse.csc_array(np.sqrt(values.clip(min=0))[:, None] * vectors.T * scale)
