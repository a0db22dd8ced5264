"""Newton directions: each solves the quadratic model of the objective in its own way."""

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Array, rows_in_use
from widemargin.runtime.threads import Team
from widemargin.solvers.linear.joint_loss import bend
from widemargin.solvers.linear.losses import column_dots
from widemargin.solvers.linear.problem import Problem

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


def _ridge(problem: Problem) -> Array:
    """The penalty's curvature, and a trace for a free intercept in case no row holds it."""
    ridge = problem.penalised.copy()
    ridge[-1] = ridge[-1] or 1e-6 * min(1.0, problem.loss.costs[:, 0].sum())
    return ridge


class _Direct:
    """Factorise the Hessian. Where few rows' curvature has changed, only those are summed."""

    def __init__(self, problem: Problem, team: Team) -> None:
        self.problem, self.team = problem, team
        self._ridge = _ridge(problem)[:, 0]
        self._last: dict[int, tuple[Array, Array]] = {}

    def __call__(self, gradient: Array, curvature: Array, busy: Array) -> Array:
        if self.problem.loss.is_joint:
            return self._joint(gradient, curvature)
        direction = np.zeros(gradient.shape)
        for column in busy.nonzero()[0].tolist():
            hessian = self._gram(column, np.ascontiguousarray(curvature[:, column])).copy()
            hessian.reshape(-1)[:: len(hessian) + 1] += self.problem.penalised[:, 0]
            hessian[-1, -1] = max(hessian[-1, -1], self._ridge[-1])
            direction[:, column] = solve_positive(hessian, -gradient[:, column])
        return direction

    def _gram(self, column: int, curvature: Array) -> Array:
        operator = self.problem.operator
        before, gram = self._last.get(column) or self._last.get(column - 1) or (0.0, 0.0)
        change = curvature - before
        if np.count_nonzero(change) < 0.7 * np.count_nonzero(curvature):
            gram = gram + operator.gram(change, self.team)
        else:
            gram = operator.gram(curvature, self.team)
        self._last[column] = curvature, gram
        return gram

    def _joint(self, gradient: Array, curvature: Array) -> Array:
        width, count = gradient.shape
        rows = rows_in_use(curvature)
        curvature, operator = curvature[rows], self.problem.operator.take(rows)
        shares = curvature / curvature.sum(axis=1, keepdims=True)
        hessian = np.zeros((count, width, count, width))
        for c, d in zip(*np.triu(curvature.T @ shares, 1).nonzero(), strict=True):
            gram = operator.gram(curvature[:, c] * shares[:, d], self.team)
            hessian[c, :, d] = hessian[d, :, c] = -gram
            hessian[c, :, c] += gram
            hessian[d, :, d] += gram
        if self.problem.has_free_intercept:  # a shift of all the intercepts changes nothing
            hessian[:, -1, :, -1] += hessian[:, -1, :, -1].max()
        square = hessian.reshape(count * width, -1)
        square.reshape(-1)[:: len(square) + 1] += np.tile(self._ridge, count)
        return solve_positive(square, -gradient.T.ravel()).reshape(count, width).T


def _conjugate(
    problem: Problem, team: Team, gradient: Array, curvature: Array, busy: Array
) -> tuple[Array, int]:
    """Conjugate gradients on all the columns side by side, with a diagonal preconditioner."""
    rows = rows_in_use(curvature * busy)
    operator, curvature = problem.operator.take(rows), curvature[rows] * busy
    ridge = _ridge(problem)

    def hessian_times(vectors: Array) -> Array:
        if problem.loss.is_joint:
            bent = operator.transposed_times(bend(curvature, operator.times(vectors, team)), team)
        else:
            bent = operator.normal_times(curvature, vectors, team)
        bent += ridge * vectors
        return bent

    def dots(left: Array, right: Array) -> Array:
        return problem.pooled(column_dots(left, right)) + np.finfo(float).tiny

    # The whole diagonal over-corrects sparse data (Hsia, Chiang and Lin, ACML 2018).
    blend = 0.01 if operator.is_sparse else 1.0
    inverse = 1 / (ridge + blend * operator.transposed_times(curvature, team, squared=True))
    residual = -gradient * busy
    search, direction = residual * inverse, np.zeros(gradient.shape)
    size = first_size = dots(residual, search)
    steps = 0
    while (steps := steps + 1) <= MOST_CONJUGATE_STEPS:
        bent = hessian_times(search)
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


class Directions:
    """Conjugate gradients, until they take more passes than a factorisation would cost."""

    def __init__(self, problem: Problem, team: Team) -> None:
        self._problem, self._team, self._direct = problem, team, _Direct(problem, team)
        self._passes = hessian_passes(problem)
        self._is_direct = self._passes <= CHEAP_HESSIAN

    def __call__(self, gradient: Array, curvature: Array, busy: Array) -> Array:
        if self._is_direct:
            return self._direct(gradient, curvature, busy)
        direction, steps = _conjugate(self._problem, self._team, gradient, curvature, busy)
        self._is_direct = steps > self._passes
        return direction


def hessian_passes(problem: Problem) -> float:
    """What forming and factorising a Hessian costs, in passes over the rows for each column."""
    operator = problem.operator
    columns = problem.loss.targets.shape[1] if problem.loss.is_joint else 1
    unknowns = operator.width * columns
    if unknowns > MOST_FACTORISED:
        return np.inf
    if problem.is_collinear:
        return 0.0  # whatever it costs, passes would cost more
    outer = min(operator.width**2 / 16, operator.row_length**2 if operator.is_sparse else np.inf)
    inner = 20 + operator.row_length * (3 if operator.is_sparse else 1)
    rows, grams = operator.rows * columns**0.5, (columns**2 - 1) / 2
    return (rows * outer + unknowns**3 / 20 + CALL_CYCLES * grams) / (rows * inner + CALL_CYCLES)
