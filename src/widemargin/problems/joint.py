"""The Crammer-Singer machine over a kernel, in the form of one machine for each class."""

from dataclasses import replace

import numpy as np

from widemargin.kernels.base import Definiteness
from widemargin.kernels.standard import Linear
from widemargin.problems.calibration import FOLDS, inner_settings
from widemargin.problems.formulations import CERTAIN_SCORE, Machines
from widemargin.problems.multiclass import Scheme
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Ragged, rows_in_use
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings
from widemargin.solvers.joint import JointSolution, solve_joint


class JointMachine:
    """Minimise `½ Σ‖w_c‖² + C Σ weight · max(0, 1 + best rival's score - own score)`."""

    def __init__(self, training: TrainingSet, scheme: Scheme, C: float, team: Team) -> None:
        kernel = training.kernel
        if kernel is not None and kernel.definiteness != Definiteness.POSITIVE:
            raise ValueError(
                f"multi_class='crammer_singer' has no intercept, so it needs a positive definite "
                f"kernel, and {kernel!r} is not one. Use multi_class='ovo' or 'ovr'."
            )
        if np.inf == C:
            raise ValueError("multi_class='crammer_singer' needs a finite C.")
        self._training, self._scheme, self._costs = training, scheme, C * training.weights
        self._matrix = training.matrix(kernel, team)
        self._present = np.unique(training.classes)

    def _solve(self, rows: Array, settings: Settings, coefficients: Array | None) -> JointSolution:
        """`coefficients` are laid out as the scheme's entries, for all the rows."""
        start = None
        if coefficients is not None:
            start = coefficients.reshape(self._scheme.columns, -1).T[rows]
            start = (
                np.hstack([-start, start]) / 2
                if self._scheme.classes == 2
                else start[:, self._present]
            )
        own = 1.0 * (self._training.classes[rows, None] == self._present)
        return solve_joint(self._matrix, rows, own, self._costs[rows], settings, start)

    def _columns(self, beta: Array) -> Array:
        if self._scheme.classes == 2:
            return beta[:, 1:] - beta[:, :1]
        columns = np.zeros((len(beta), self._scheme.classes))
        columns[:, self._present] = beta
        return columns

    def _intercepts(self) -> Array:
        """Zero, except for a class of no weight."""
        return np.where(np.isin(self._scheme.positive, self._present), 0, -CERTAIN_SCORE)

    def fit(self, settings: Settings, start: Array | None) -> Machines:
        training = self._training
        solution = self._solve(np.arange(len(self._costs)), settings, start)
        settings.progress.finish(solution.violation)
        columns = self._columns(solution.beta)
        usage = np.abs(solution.beta).max(axis=1) / self._costs
        machines = Machines.constant(columns.size, self._intercepts())
        machines.coefficients[:], machines.usage[:] = (
            columns.T.ravel(),
            np.tile(usage, columns.shape[1]),
        )
        norms = np.sqrt(solution.squared_norms.clip(min=0))
        machines.norms[:] = self._columns(
            norms[None] * ([-1, 1] if self._scheme.classes == 2 else 1)
        )[0]
        machines.violations[:], machines.steps[:] = solution.violation, solution.steps
        machines.gaps[0], machines.objectives[0] = solution.gap, solution.objective
        machines.status[:] = solution.status
        if type(training.kernel) is Linear:
            used = rows_in_use(columns)
            return replace(
                machines,
                normals=np.ascontiguousarray(columns[used].T @ training.X[training.firsts[used]]),
            )
        return machines

    def held_out_scores(self, machines: Machines, folds: Array, settings: Settings) -> Array:
        scores = np.empty((len(folds), self._scheme.columns))
        for fold, progress in enumerate(settings.progress.split(FOLDS)):
            kept, held = (folds != fold).nonzero()[0], (folds == fold).nonzero()[0]
            own = replace(inner_settings(settings), progress=progress)
            solution = self._solve(kept, own, machines.coefficients)
            progress.finish(solution.violation)
            used = solution.beta.any(axis=1)
            job = (
                Ragged.single(kept[used]),
                Ragged.single(held),
                self._columns(solution.beta[used]),
            )
            scores[held] = self._matrix.product(*job, settings.team) + self._intercepts()
        return self._scheme.rivalry(scores).T.ravel()
