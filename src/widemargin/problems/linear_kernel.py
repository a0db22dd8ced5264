"""Kernel machines with the linear kernel, which the linear solvers can often fit sooner.

SMO is tried first on small or wide problems. Where it is slow, as it is with few features, bad
scaling or a large C, Newton's method takes over and runs until the same KKT test holds.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from widemargin.backends.choice import matrix_among
from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.device_operator import DeviceOperator
from widemargin.backends.operator import Operator
from widemargin.backends.packing import first_choice, lay_out
from widemargin.backends.primal import PrimalMatrix
from widemargin.backends.spread import SpreadRows, dense_centre
from widemargin.backends.spread_matrix import SpreadMatrix
from widemargin.backends.table import Table
from widemargin.backends.tiled import PackedRows
from widemargin.kernels.standard import Linear
from widemargin.problems.formulations import INSEPARABLE, Formulation, Machines, Tasks
from widemargin.problems.training import Trainer
from widemargin.runtime.arrays import Array, Ragged, Rows, densified
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.certificate import certify
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.directions import MOST_FACTORISED
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.problem import Problem
from widemargin.solvers.selection import make_feasible

NEWTON_STEPS = 60  # about how many it takes
CYCLES_OF_AN_SMO_STEP = 1000  # with its share of the kernel values
SMO_STEPS_PER_ROW = 20  # about how many it takes when there are few features
ROWS_FOR_PRIMAL_PRODUCTS = 3000


class LinearTrainer(Trainer):
    def __init__(self, X: Rows, rows: Array, may_centre: bool, team: Team) -> None:
        """Where the coefficients sum to zero, centring the rows changes only the intercept."""
        layout = replace(first_choice(Linear().formula(), X, rows), undoes_shift=not may_centre)
        self._packed = PackedRows(*lay_out(layout, X, rows, team))
        super().__init__(matrix_among(self._packed, team))
        self._table = Table.of_packed(self._packed.embedding.packed, layout.centre)
        self._may_centre, self._width = may_centre, X.shape[1]
        self._operator: Operator = self._table  # for Newton's method
        if isinstance(self.matrix, DeviceMatrix):
            self._operator = DeviceOperator.of_rows(self.matrix.sources)

    def _fit(
        self, formulation: Formulation, tasks: Tasks, settings: Settings, start: Array | None
    ) -> Machines:
        table, size = self._table, tasks.rows.sizes.mean()
        newton_cycles = NEWTON_STEPS * (4e5 + 5 * size * table.row_length + table.width**3 / 5)
        patience = int(newton_cycles / CYCLES_OF_AN_SMO_STEP)
        has_newton = settings.max_steps is None and table.width <= MOST_FACTORISED
        has_newton &= formulation.primal_loss(tasks.part(slice(0, 1))) is not None
        if has_newton and start is None and patience < SMO_STEPS_PER_ROW * size:
            machines = Machines.constant(
                len(tasks.targets), np.zeros(len(tasks.rows.sizes)), self._width
            )
            machines.status[:] = Status.OUT_OF_STEPS
        else:
            trial = replace(settings, max_steps=patience) if has_newton else settings
            machines = self._by_smo(formulation, tasks, trial, start)
        if has_newton and len(unfinished := machines.status.nonzero()[0].tolist()):
            progress = dict(zip(unfinished, settings.progress.split(len(unfinished)), strict=True))

            def finish(number: int, team: Team) -> None:
                own, part = (
                    replace(settings, team=team, progress=progress[number]),
                    slice(number, number + 1),
                )
                better = _by_newton(self._operator, formulation, tasks.part(part), own)
                better.steps[:] += machines.steps[part]
                if not better.status[0] and self._is_adrift(better, tasks.part(part), own):
                    trial = replace(own, max_steps=patience)
                    polished = self._by_smo(
                        formulation, tasks.part(part), trial, better.coefficients
                    )
                    better = better if polished.status[0] else polished
                machines.put(part, tasks.entries_of(part), better)

            with single_threaded_blas():
                settings.team.map(finish, unfinished)
        machines.intercepts[:] -= self._may_centre * machines.normals @ table.centre
        return machines

    def _is_adrift(self, machine: Machines, task: Tasks, settings: Settings) -> bool:
        """Whether `Σ β x` gives other scores than Newton's w does, by a good share of `tol`."""
        table = self._operator.take(task.rows.items)
        drift = table.transposed_times(machine.coefficients[:, None], settings.team)
        drift[:-1, 0], drift[-1] = drift[:-1, 0] - machine.normals[0], 0
        return bool(np.ptp(table.times(drift, settings.team)) > settings.tol / 10)

    def _by_smo(
        self, formulation: Formulation, tasks: Tasks, settings: Settings, start: Array | None
    ) -> Machines:
        is_large = self._may_centre and tasks.rows.sizes.mean() >= ROWS_FOR_PRIMAL_PRODUCTS
        is_large &= not self.matrix.device
        matrix = PrimalMatrix(self._packed, self._packed) if is_large else self.matrix
        machines = Trainer(matrix).fit(formulation, tasks, settings, start)
        normals = np.empty((len(tasks.rows.sizes), self._width))
        for number, own in enumerate(
            np.split(machines.coefficients[:, None], tasks.rows.bounds[1:-1])
        ):
            sums = self._table.take(tasks.rows.segment(number)).transposed_times(own, settings.team)
            normals[number] = sums[:-1, 0] + (not self._may_centre) * sums[-1] * self._table.centre
        return replace(machines, normals=normals)

    def scores(self, machines: Machines, tasks: Tasks, rows: Ragged, settings: Settings) -> Array:
        weights = self._table.join(machines.normals, machines.intercepts).T[:, :, None]
        tables = map(self._table.take, np.split(rows.items, rows.bounds[1:-1]))
        return np.concatenate(
            [t.times(w, settings.team)[:, 0] for t, w in zip(tables, weights, strict=True)]
        )

    def all_scores(
        self, machines: Machines, tasks: Tasks, columns: Array, class_edges: Array, rows: Array,
        settings: Settings,
    ) -> Array:  # fmt: skip
        weights = self._table.join(machines.normals, machines.intercepts)
        return self._table.take(rows).times(weights, settings.team)


class SpreadLinearTrainer(Trainer):
    """SMO alone, on dense chunks that are centred where that is allowed."""

    def __init__(self, X: SpreadRows, rows: Array, may_centre: bool, team: Team) -> None:
        self._X, self._rows, self._width = X, rows, X.shape[1]
        self._centre = dense_centre(X) * may_centre
        if self._centre.any():
            self._X = X.like(
                X.cluster.map(np.subtract, X.futures, [self._centre] * len(X.futures)), self._width
            )
        super().__init__(SpreadMatrix(Linear(), self._X, rows))

    def _fit(
        self, formulation: Formulation, tasks: Tasks, settings: Settings, start: Array | None
    ) -> Machines:
        machines = super()._fit(formulation, tasks, settings, start)
        used = machines.coefficients != 0
        support = tasks.rows.where(used)
        rows, places = np.unique(support.items, return_inverse=True)
        shape = (len(support.sizes), len(rows))
        by_machine = sparse.csr_array((machines.coefficients[used], places, support.bounds), shape)
        normals = densified(by_machine @ self._X[self._rows[rows]])
        return replace(
            machines, normals=normals, intercepts=machines.intercepts - normals @ self._centre
        )

    def scores(self, machines: Machines, tasks: Tasks, rows: Ragged, settings: Settings) -> Array:
        return super().scores(machines, tasks, rows, settings) + rows.spread(
            machines.normals @ self._centre
        )


def _by_newton(
    table: Operator, formulation: Formulation, task: Tasks, settings: Settings
) -> Machines:
    """The proof uses Newton's own w: with bad scaling, `Σ β x` cancels too badly to rebuild it."""
    loss, duals = formulation.primal_loss(task), formulation.duals(task)
    assert loss is not None
    table = table.take(task.rows.items)
    problem = Problem(table, loss, has_free_intercept=True, is_collinear=True)
    fit = newton(problem, settings, np.zeros((table.width, 1)), on_kkt=True)
    if fit.status == Status.NO_MARGIN:
        raise ValueError(INSEPARABLE)
    beta = formulation.start(duals, fit.beta[:, 0])
    scale = np.abs(beta).sum() / np.abs(fit.beta).sum() if duals.has_free_margin else 1.0
    make_feasible(duals.box(beta), beta.shape[1], duals.rows.bounds, duals.sums)
    fit.weights[-1] = 0
    values = table.times(scale * fit.weights, settings.team)
    solution = certify(duals, beta, values, np.array([fit.steps]), settings)
    solution.squared_norm[0] = scale**2 * np.vdot(fit.weights, fit.weights)
    machines = formulation.machines(duals, solution)
    settings.progress.finish(machines.violations[0])
    length = np.linalg.norm(fit.weights)
    return replace(
        machines, normals=fit.weights[:-1].T * (machines.norms[0] / length if length else 1)
    )
