"""The linear machines: their losses by name, and their fit."""

from dataclasses import dataclass

import numpy as np

from widemargin.backends.operator import Operator
from widemargin.problems.affine import Affine
from widemargin.problems.formulations import INSEPARABLE
from widemargin.runtime.arrays import Array
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.joint_loss import CrammerSinger
from widemargin.solvers.linear.losses import Exponential, Logistic, Loss, Piecewise
from widemargin.solvers.linear.problem import Problem
from widemargin.solvers.linear.route import solve_linear
from widemargin.solvers.linear.spread import SpreadLoss, spread_problem

CLASSIFICATION_LOSSES = ("hinge", "squared_hinge", "logistic", "exponential")
REGRESSION_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")


@dataclass(frozen=True)
class LinearFit:
    model: Affine
    objective: float
    gap: float
    relative_gap: float
    steps: int
    status: Array


def loss_named(name: str, targets: Array, weights: Array, C: float, epsilon: float = 0.0) -> Loss:
    """`targets` has a column for each machine: ±1 for a class. `weights` are all above zero."""
    is_hard = np.inf == C
    if is_hard and name not in ("hinge", "squared_hinge"):
        raise ValueError(f"C=inf asks for a hard margin, which the {name} loss does not have.")
    costs = (
        np.ones(targets.shape)
        if is_hard
        else np.broadcast_to(
            C * (weights if weights.ndim == 2 else weights[:, None]), targets.shape
        )
    )
    if name == "crammer_singer":
        return CrammerSinger(1.0 * (targets > 0), costs)
    if name in ("logistic", "exponential"):
        return (Logistic if name == "logistic" else Exponential)(targets, costs)
    tube = epsilon if name in REGRESSION_LOSSES else None
    return Piecewise(targets, costs, is_squared="squared" in name, epsilon=tube, is_hard=is_hard)


def fit_linear(
    operator: Operator, loss: Loss | SpreadLoss, settings: Settings, *, has_free_intercept: bool,
    is_l1: bool, is_collinear: bool = False, start: Affine | None = None,
) -> LinearFit:  # fmt: skip
    form = loss.form if isinstance(loss, SpreadLoss) else loss
    problem = Problem(operator, form, has_free_intercept, is_l1, is_collinear)
    problem = spread_problem(problem, loss.chunks) if isinstance(loss, SpreadLoss) else problem
    offsets = np.zeros(form.targets.shape[1])
    if has_free_intercept and form.is_tube:
        costs, totals = problem.state(settings.team).cost_sums()
        offsets = totals / costs
        problem = problem.shifted(offsets)  # the intercept takes it up; digits are kept
    weights = operator.join(start.weights, start.intercepts - offsets) if start else None
    with np.errstate(over="ignore", invalid="ignore"):
        fits = solve_linear(problem, settings, weights)
    status = np.array([fit.status for fit in fits])
    objectives = np.concatenate([fit.objective for fit in fits])
    is_hard = problem.is_hard
    if (status == Status.NO_MARGIN).any() or (
        is_hard and np.isinf(objectives).any() and (status == Status.STALLED).any()
    ):
        raise ValueError(INSEPARABLE)
    coefficients, intercepts = operator.split(np.hstack([fit.weights for fit in fits]))
    if not np.isfinite(intercepts).all() or (not is_hard and not np.isfinite(objectives).all()):
        raise ValueError("The objective overflows float64. Scale the features, the targets or C.")
    return LinearFit(
        Affine(coefficients, intercepts + offsets),
        objective=float(objectives.sum()),
        gap=float(sum(fit.gap.sum() for fit in fits)),
        relative_gap=max(fit.relative_gap for fit in fits),
        steps=max(fit.steps for fit in fits),
        status=status,
    )
