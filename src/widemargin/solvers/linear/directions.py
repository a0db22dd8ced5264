"""Newton directions: each solves the quadratic model of the objective in its own way."""

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Array
from widemargin.solvers.linear.losses import column_dots
from widemargin.solvers.linear.problem import Problem
from widemargin.solvers.linear.rows import RowState

MOST_CONJUGATE_STEPS, CONJUGATE_PRECISION = 500, 0.1
MOST_FACTORISED = 4000  # unknowns
CHEAP_HESSIAN = 20  # passes; at or below this, a factorisation is the first choice
CALL_CYCLES = 50_000


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve a system that is positive definite but for rounding. The matrix is changed."""
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    for jitter in (1e-15, 1e-12, 1e-9, 1e-6, 1e-3):
        diagonal += jitter * np.abs(diagonal) + 1e-300
        _, solution, failed = lapack.dposv(matrix.T, right, lower=True)
        if not failed:
            return solution
    return right / np.abs(diagonal)


class Directions:
    """Conjugate gradients, until they take more passes than a factorisation would cost."""

    def __init__(self, problem: Problem, rows: RowState) -> None:
        self._problem, self._rows = problem, rows
        self._passes = hessian_passes(problem)
        self._is_direct = self._passes <= CHEAP_HESSIAN
        # The penalty's curvature, and a trace for a free intercept in case no row holds it.
        self._ridge = problem.penalised.copy()
        self._ridge[-1] = self._ridge[-1] or 1e-6 * min(1.0, rows.cost_sums()[0, 0])

    def __call__(self, gradient: Array, busy: Array) -> Array:
        if self._is_direct:
            return (
                self._joint(gradient)
                if self._problem.loss.is_joint
                else self._direct(gradient, busy)
            )
        direction, steps = self._conjugate(gradient, busy)
        self._is_direct = steps > self._passes
        return direction

    def _direct(self, gradient: Array, busy: Array) -> Array:
        direction = np.zeros(gradient.shape)
        for column in busy.nonzero()[0].tolist():
            hessian = self._rows.gram(column).copy()
            hessian.reshape(-1)[:: len(hessian) + 1] += self._problem.penalised[:, 0]
            hessian[-1, -1] = max(hessian[-1, -1], self._ridge[-1, 0])
            direction[:, column] = solve_positive(hessian, -gradient[:, column])
        return direction

    def _joint(self, gradient: Array) -> Array:
        (width, count), hessian = gradient.shape, np.require(self._rows.joint_hessian(), None, "W")
        if self._problem.has_free_intercept:  # a shift of all the intercepts changes nothing
            hessian[:, -1, :, -1] += hessian[:, -1, :, -1].max()
        square = hessian.reshape(count * width, -1)
        square.reshape(-1)[:: len(square) + 1] += np.tile(self._ridge[:, 0], count)
        return solve_positive(square, -gradient.T.ravel()).reshape(count, width).T

    def _conjugate(self, gradient: Array, busy: Array) -> tuple[Array, int]:
        """On all the columns side by side, with a diagonal preconditioner."""

        def dots(left: Array, right: Array) -> Array:
            return self._problem.pooled(column_dots(left, right)) + np.finfo(float).tiny

        # The whole diagonal over-corrects sparse data (Hsia, Chiang and Lin, ACML 2018).
        blend = 0.01 if self._problem.operator.is_sparse else 1.0
        inverse = 1 / (self._ridge + blend * self._rows.hessian_diagonal(busy))
        residual = -gradient * busy
        search, direction = residual * inverse, np.zeros(gradient.shape)
        size = first_size = dots(residual, search)
        steps = 0
        while (steps := steps + 1) <= MOST_CONJUGATE_STEPS:
            bent = self._ridge * search
            bent += self._rows.hessian_times(search)
            step = size / dots(search, bent)
            direction += step * search
            bent *= step
            residual -= bent
            scaled = residual * inverse
            size, last_size = dots(residual, scaled), size
            if (size <= CONJUGATE_PRECISION**2 * first_size)[busy].all():
                break
            search *= size / last_size
            search += scaled
        return direction, steps


def hessian_passes(problem: Problem) -> float:
    """What forming and factorising a Hessian costs, in passes over the rows for each column."""
    operator = problem.operator
    columns = problem.loss.targets.shape[1] if problem.loss.is_joint else 1
    unknowns = operator.width * columns
    if unknowns > MOST_FACTORISED:
        return np.inf
    if problem.is_collinear or not problem.is_local:
        return 0.0  # whatever it costs, passes would cost more
    outer = min(operator.width**2 / 16, operator.row_length**2 if operator.is_sparse else np.inf)
    inner = 20 + operator.row_length * (3 if operator.is_sparse else 1)
    rows, grams = operator.rows * columns**0.5, (columns**2 - 1) / 2
    return (rows * outer + unknowns**3 / 20 + CALL_CYCLES * grams) / (rows * inner + CALL_CYCLES)
