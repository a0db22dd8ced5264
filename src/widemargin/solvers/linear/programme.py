"""The L1 penalty with the hinge or the tube is a linear programme, which SciPy's HiGHS solves.

It is given the dual, which has a constraint for each feature instead of one for each row:

    maximise  targetsᵀβ - epsilon ‖β‖₁   over β's box,   with  Aᵀβ = s  and  -1 ≤ s ≤ 1.

The multipliers of those constraints are the weights. The answer is a vertex, so zeros are exact.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from widemargin.runtime.threads import interruptible
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.losses import Piecewise
from widemargin.solvers.linear.problem import Fit, Problem

AT_ITERATION_LIMIT, UNBOUNDED = 1, 3  # two of `linprog`'s statuses


def solve_programme(problem: Problem, settings: Settings) -> Fit:
    """For a problem with one column."""
    operator, loss, team = problem.operator, problem.loss, settings.team
    assert isinstance(loss, Piecewise)
    targets, charges = loss.targets[:, 0], problem.penalised[:, 0]
    sides = [np.ones(len(targets)), -np.ones(len(targets))] if loss.is_tube else [targets]
    transposed = operator.as_sparse(team).T.tocsr()
    scales = abs(transposed).max(axis=1).toarray()
    scales[scales == 0] = 1
    blocks = [transposed * side for side in sides] + [-sparse.eye_array(operator.width)]
    rewards = np.concatenate([side * targets - loss.epsilon for side in sides] + [0 * charges])
    bounds = loss.costs[:, 0] * loss.form[2]
    upper = np.concatenate([bounds] * len(sides) + [charges])
    lower = np.concatenate([np.zeros(len(sides) * len(targets)), -charges])
    result = interruptible(
        lambda: linprog(
            -rewards,
            A_eq=sparse.diags_array(1 / scales) @ sparse.hstack(blocks),
            b_eq=0 * charges,
            bounds=np.column_stack([lower, upper]),
            method="highs-ipm",
            options={"maxiter": settings.max_steps},
        ),
        team,
    )
    weights, beta = np.zeros((operator.width, 1)), np.zeros(loss.targets.shape)
    if result.success:
        weights[:, 0] = -result.eqlin.marginals / scales + 0.0
        beta[:, 0] = (result.x[: -operator.width].reshape(len(sides), -1) * sides).sum(axis=0)
    fit = problem.certify(weights, beta, max(int(result.nit), 1), team)
    failure = {AT_ITERATION_LIMIT: Status.OUT_OF_STEPS, UNBOUNDED: Status.NO_MARGIN}
    status = Status.CONVERGED if fit.relative_gap <= settings.tol else Status.STALLED
    return replace(fit, status=failure.get(result.status, status))
