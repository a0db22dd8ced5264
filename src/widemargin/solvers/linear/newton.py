"""Newton's method with an exact line search, for the L2 penalty and every loss.

A loss with a kink is rounded off by an augmented Lagrangian (Yan and Li, 2020): Newton's method
solves the rounded problem, the anchor moves to its β, the rounding narrows, and so on. The rounded
problem is piecewise quadratic, so only rows near the margin enter its Hessian, and β is exactly on
a bound everywhere else. The method stops when the relative duality gap is at most `tol`.
"""

from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.directions import Directions
from widemargin.solvers.linear.losses import Piecewise, column_dots
from widemargin.solvers.linear.problem import NOTHING, Fit, Problem
from widemargin.solvers.linear.rows import RowState

MOST_STEPS = 2000
NARROWING = 0.25  # of the rounding, each time the anchor moves
NARROWEST = 1e-9  # relative to the first rounding; rounding errors grow as it narrows
STIFFEST = 1e7  # a row's curvature over the penalty's, at first; β loses this many digits
MOST_LINE_STEPS = 40
MOST_IDLE_STEPS = 20
INNER_PRECISION = 0.5  # the anchor moves when Newton's decrement is this share of its own move
LINE_PRECISION = 0.1  # of the first slope
THINNEST_MARGIN = 1e-7  # relative to the rows' spread


def newton(problem: Problem, settings: Settings, weights: Array, on_kkt: bool = False) -> Fit:
    """With `on_kkt`, `tol` bounds the KKT violation instead, and `w = Aᵀβ` holds to rounding."""
    if not problem.loss.is_smooth:
        return (_ToKKT if on_kkt else _Rounded)(problem, settings, weights).run()
    fit = _Newton(problem, settings, weights).run()
    if fit.status != Status.STALLED or not isinstance(problem.loss, Piecewise):
        return fit
    # At an extreme cost, β is lost in the rounding of the scores. An anchor keeps it.
    second = _Rounded(problem, settings, 0 * weights).run()
    best = min(fit, second, key=lambda fit: (fit.status, fit.objective.sum()))
    return replace(best, steps=fit.steps + second.steps)


class _Newton:
    def __init__(self, problem: Problem, settings: Settings, weights: Array) -> None:
        self.problem, self.settings, self.rows = problem, settings, problem.state(settings.team)
        self.find_direction = Directions(problem, self.rows)
        self.weights = weights.copy()
        self.rows.place(weights)
        self.busy = np.ones(weights.shape[1], np.bool_)
        self.decrement = np.full(weights.shape[1], np.inf)
        self.steps = self.idle_steps = 0

    def run(self) -> Fit:
        limit = MOST_STEPS if self.settings.max_steps is None else self.settings.max_steps
        while True:
            is_stale = self.idle_steps == MOST_IDLE_STEPS // 4  # perhaps the running sums are
            if is_stale:
                self.rows.place(self.weights)
            self.pulled = self.rows.respond(afresh=is_stale)
            if fit := self._review():
                return fit
            if self.steps == limit or self.idle_steps > MOST_IDLE_STEPS:
                is_cut = self.steps == self.settings.max_steps
                return self._last_fit(Status.OUT_OF_STEPS if is_cut else Status.STALLED)
            self._step()

    def _step(self) -> None:
        problem = self.problem
        gradient = problem.penalised * self.weights - self.pulled
        direction = self.find_direction(gradient, self.busy)
        self.decrement = -problem.pooled(column_dots(gradient, direction))
        self.rows.aim(direction)
        length = line_search(problem, self.rows, self.weights, direction, self.decrement)
        self.rows.advance(length)
        direction *= length
        self.weights += direction
        self.steps += 1
        is_idle = (np.abs(direction) <= 1e-13 * np.abs(self.weights).max(axis=0)).all()
        self.idle_steps = self.idle_steps + 1 if is_idle else 0

    def _review(self) -> Fit | None:
        """The fit, if it is finished. The gap from the running sums is cheap, but needs proof."""
        self.objective = self.problem.objective(self.weights, self.rows)
        gap = self.objective - self.problem.dual_objective(self.rows, self.pulled)
        gap = np.where(np.isfinite(gap), gap / (self.objective + NOTHING), np.inf)
        self.settings.progress.gap(gap.max(), self.settings.tol)
        self.busy &= gap > self.settings.tol
        if self.busy.any():
            return None
        fit = self._last_fit(Status.STALLED)
        self.busy = ~(fit.gap <= self.settings.tol * (fit.objective + NOTHING))
        if not fit.status:
            return fit
        self.pulled = self.rows.respond(afresh=True)
        return None

    def _last_fit(self, failure: Status) -> Fit:
        fit = self.problem.prove(self.weights, self.rows, self.steps)
        is_done = fit.relative_gap <= self.settings.tol
        return replace(fit, status=Status.CONVERGED if is_done else failure)


class _Rounded(_Newton):
    def __init__(self, problem: Problem, settings: Settings, weights: Array) -> None:
        super().__init__(problem, settings, weights)
        # A good start has few rows far from where they belong, so the rounding can start narrow.
        self.softness = np.full(len(self.busy), NARROWING if weights.any() else 1.0)
        if problem.loss.is_tube:  # about how far the scores are from their kinks
            residuals, costs = self.rows.residual_sums()
            self.softness *= np.divide(residuals, costs, np.ones(len(costs)), where=residuals > 0)
        self.narrowest = NARROWEST * self.softness
        stiffness = problem.pooled(self.rows.stiffness()) / problem.operator.rows
        self.softness = np.maximum(self.softness, stiffness / STIFFEST)
        self.rows.soften(self.softness, ~self.busy)

    def _review(self) -> Fit | None:
        strain = self.problem.pooled(self.rows.strain()) * self.softness
        is_solved = self.busy & (
            (self.decrement <= INNER_PRECISION * strain) | (self.idle_steps > 0) | (strain == 0)
        )
        if not is_solved.any():
            return None
        if fit := self._review_solved():
            return fit
        if self.problem.is_hard and self._hulls_touch():
            return self._last_fit(Status.NO_MARGIN)
        moving = is_solved & self.busy & self._is_too_round()
        if moving.any():
            self.softness = np.maximum(
                np.where(moving, NARROWING, 1) * self.softness, self.narrowest
            )
            self.rows.soften(self.softness, moving)
            self.pulled = self.rows.respond()
        return None

    def _review_solved(self) -> Fit | None:
        return super()._review()

    def _is_too_round(self) -> Array:
        """Whether the rounding accounts for much of the gap. The rest is `½‖gradient‖²`."""
        if self.problem.is_hard:
            return self.busy
        return (
            self.problem.pooled(self.rows.rounding_gap()) > self.settings.tol * self.objective / 2
        )

    def _hulls_touch(self) -> bool:
        """`Aᵀβ / Σ|β|` joins a point of each class's convex hull, so it bounds the margin."""
        sums = self.rows.hull_sums()
        is_thin = np.abs(self.pulled) <= THINNEST_MARGIN * np.sqrt(sums[:-1] * sums[-1])
        return bool((is_thin.all(axis=0) & (sums[-1] > 0)).any())


class _ToKKT(_Rounded):
    _is_fresh = False

    def _review_solved(self) -> Fit | None:
        violation = self._violation().max()
        self.settings.progress.gap(violation, self.settings.tol)
        if not self.steps or violation > self.settings.tol:
            return None
        change, score = self.rows.largest_sizes()
        if change > 1e-9 * (1 + score):
            return None
        if self._is_fresh:
            return self._last_fit(Status.CONVERGED)
        # The running sum for `Aᵀβ` still holds the rounding errors of the first, large steps.
        self.pulled, self._is_fresh = self.rows.respond(afresh=True), True
        return None

    def _is_too_round(self) -> Array:
        return self._violation() > self.settings.tol

    def _violation(self) -> Array:
        """Rounding lets a row's score miss its kink by `softness · moved / cost`, either way."""
        return 2.1 * self.rows.largest_strain() * self.softness

    def _last_fit(self, failure: Status) -> Fit:
        unknown = np.full(len(self.busy), np.inf)  # the caller has its own kind of proof
        return Fit(self.weights, self.rows.beta, unknown, unknown, self.steps, failure)


def line_search(
    problem: Problem, rows: RowState, weights: Array, direction: Array, decrement: Array
) -> Array:
    """For each column, a step at which the slope is near zero: Newton's method inside a bracket."""
    own = problem.penalised * direction
    linear, quadratic = column_dots(weights, own), column_dots(own, own)
    low, high = np.zeros(len(linear)), np.full(len(linear), np.inf)
    steps, searching = np.where(decrement > 0, 1.0, 0.0), decrement > 0
    with np.errstate(all="ignore"):
        for _ in range(MOST_LINE_STEPS):
            slope, curvature = rows.along(steps)
            slope = problem.pooled(slope + linear + steps * quadratic)
            curvature = problem.pooled(curvature + quadratic)
            # A small slope alone may lie on a long, gentle rise far beyond the lowest point.
            is_near = slope <= 2 * LINE_PRECISION * steps * curvature
            searching &= ~(is_near & (np.abs(slope) <= LINE_PRECISION * decrement))
            if not searching.any():
                return steps
            low, high = np.where(slope < 0, steps, low), np.where(slope < 0, high, steps)
            guess = steps - slope / curvature
            middle = np.where(low > 0, np.minimum(np.sqrt(low * high), 4 * low), high / 4)
            is_inside = (
                (low < guess)
                & (guess < np.minimum(high, 1e3 * steps))
                & ((guess < 0.8 * steps) | (low > 0))
            )
            steps = np.where(searching, np.where(is_inside, guess, middle), steps)
    return np.where(searching, low, steps)
