"""Kernel machines with the linear kernel, which the linear solvers can often fit sooner.

SMO is tried first on small or wide problems. Where it is slow, as it is with few features, bad
scaling or a large C, Newton's method takes over and runs until the same KKT test holds.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from widemargin.backends.packing import first_choice, lay_out
from widemargin.backends.primal import PrimalMatrix
from widemargin.backends.table import Table
from widemargin.backends.tiled import PackedRows, TiledMatrix
from widemargin.kernels.standard import Linear
from widemargin.problems.affine import Affine
from widemargin.problems.formulations import INSEPARABLE, Formulation, Machines, OneClass, Tasks
from widemargin.problems.training import train
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.decomposition import certify
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.problem import Problem
from widemargin.solvers.linear.route import MOST_FACTORISED
from widemargin.solvers.selection import make_feasible

NEWTON_STEPS = 60  # about how many it takes
CYCLES_OF_AN_SMO_STEP = 1000  # with its share of the kernel values
SMO_STEPS_PER_ROW = 20  # about how many it takes when there are few features
ROWS_FOR_PRIMAL_PRODUCTS = 3000


def fit_linear_kernel(
    X: Rows, rows: Array, formulation: Formulation, tasks: Tasks, settings: Settings,
    start: Array | None,
) -> Machines:  # fmt: skip
    # Where the coefficients sum to zero, moving the origin changes only the intercept.
    may_centre = not isinstance(formulation, OneClass)
    layout = replace(first_choice(Linear().formula(), X, rows), undoes_shift=not may_centre)
    packed = PackedRows(*lay_out(layout, X, rows, settings.team))
    table, size = Table.of_packed(packed.embedding.packed, layout.centre), tasks.rows.sizes.mean()
    is_large = may_centre and size >= ROWS_FOR_PRIMAL_PRODUCTS
    matrix = (PrimalMatrix if is_large else TiledMatrix)(packed, packed)

    newton_cycles = NEWTON_STEPS * (4e5 + 5 * size * table.row_length + table.width**3 / 5)
    patience = int(newton_cycles / CYCLES_OF_AN_SMO_STEP)
    has_newton = settings.max_steps is None and table.width <= MOST_FACTORISED
    has_newton &= formulation.primal_loss(tasks.part(slice(0, 1))) is not None
    if has_newton and start is None and patience < SMO_STEPS_PER_ROW * size:
        patience = 0
    trial = replace(settings, max_steps=patience) if has_newton else settings
    machines = train(matrix, formulation, tasks, trial, start)

    support = tasks.rows.where(machines.coefficients != 0)
    used, places = np.unique(support.items, return_inverse=True)
    values = machines.coefficients[machines.coefficients != 0]
    normals = sparse.csr_array((values, places, support.bounds), (len(support.sizes), len(used))) @ X[rows[used]]
    normals = normals.toarray() if sparse.issparse(normals) else normals
    normals -= may_centre * support.total(values)[:, None] * layout.centre

    if has_newton and len(unfinished := machines.status.nonzero()[0]):
        progress = dict(zip(unfinished, settings.progress.split(len(unfinished)), strict=True))

        def finish(number: int, team: Team) -> None:
            own = replace(settings, team=team, progress=progress[number])
            part = slice(number, number + 1)
            better, normals[number] = _by_newton(table, formulation, tasks.part(part), own)
            machines.put(part, tasks.entries_of(part), replace(better, steps=better.steps + machines.steps[part]))

        with single_threaded_blas():
            settings.team.map(finish, unfinished)
    intercepts = machines.intercepts - may_centre * normals @ layout.centre
    return replace(machines, intercepts=intercepts, affine=Affine(normals, intercepts))


def _by_newton(
    table: Table, formulation: Formulation, task: Tasks, settings: Settings
) -> tuple[Machines, Array]:
    """The proof uses Newton's own w: with bad scaling, `Σ β x` cancels too badly to rebuild it."""
    loss, duals = formulation.primal_loss(task), formulation.duals(task)
    assert loss is not None
    table = table.take(task.rows.items)
    problem = Problem(table, loss, has_free_intercept=True)
    fit = newton(problem, settings, np.zeros((table.width, 1)), is_direct=True, on_kkt=True)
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
    return machines, fit.weights[:-1, 0] * (machines.norms[0] / length if length else 1.0)
