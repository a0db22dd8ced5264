"""Learning weights `θ ≥ 0`, `‖θ‖_p = 1`, for a sum of kernels (Kloft et al., JMLR 2011).

The machines' optimal objective J(θ) is convex, and its slope in θ_m is `-q_m / 2`, where
`q_m = Σ βᵀK_mβ`. The duality gap is the machines' own plus `(‖q‖_dual - θᵀq) / 2`.

A pass fits the machines on all the rows, then minimises J by SLSQP on the rows near the margins,
whose kernel blocks are stored if they fit. It stops when the gap is at most `tol` times J.
"""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.stored import StoredMatrix
from widemargin.backends.tiles import padded
from widemargin.kernels.base import Kernel, Scaled, Sum
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.training import Trainer
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Ragged, bounds_of
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings, Status

MOST_PASSES, MOST_TRIALS = 20, 100
NEGLIGIBLE = 1e-9  # a kernel's share of ‖w‖² below which its weight is set to zero
ROWS_FOR_SPREAD = 500
FINEST_INNER_TOL = 1e-10


class Learned(NamedTuple):
    weights: Array
    kernel: Kernel
    machines: Machines  # their gaps include the weights' own
    trainer: Trainer


def weighted_sum(kernels: list[Kernel], weights: Array) -> Kernel:
    terms: list[Kernel] = [Scaled(k, float(w)) for k, w in zip(kernels, weights, strict=True) if w]
    while len(terms) > 1:  # a balanced tree stays shallow for any number of kernels
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [Sum(*pair) for pair in pairs] + terms[len(terms) // 2 * 2 :]
    return terms[0]


def normalised(kernel: Kernel, training: TrainingSet) -> Kernel:
    """The kernel scaled so that the rows have unit variance in its feature space."""
    some = slice(None, None, 1 + len(training.firsts) // ROWS_FOR_SPREAD)
    rows, shares = training.X[training.firsts[some]], training.sample_weights[some]
    block, shares = kernel.block(rows, rows), shares / shares.sum()
    variance = shares @ block.diagonal() - shares @ block @ shares
    return Scaled(kernel, 1 / variance) if variance > 1e-12 * np.abs(block).max() else kernel


def learn_weights(
    training: TrainingSet, kernels: list[Kernel], p: float, formulation: Formulation, tasks: Tasks,
    settings: Settings, weights: Array | None = None, start: Array | None = None,
) -> Learned:  # fmt: skip
    matrices = [training.matrix(kernel, settings.team) for kernel in kernels]
    weights = np.ones(len(kernels)) if weights is None else weights
    quiet, steps = replace(settings, progress=Progress()), np.zeros(len(tasks.rows.sizes), np.int64)
    was_near = np.zeros(len(tasks.targets), np.bool_)
    inner, last_gap = quiet, np.inf
    for number in range(MOST_PASSES):
        weights = weights / np.linalg.norm(weights, p)
        kernel = weighted_sum(kernels, weights)
        trainer = training.trainer(kernel, settings.team)
        machines = trainer.fit(formulation, tasks, quiet, start)
        steps += machines.steps
        gap = _gap(weights, _squared_norms(matrices, tasks.rows, machines, settings.team), p)
        relative = gap / max(machines.objectives.sum(), 1e-300)
        settings.progress.gap(relative, settings.tol)
        if relative <= settings.tol or machines.status.any() or number == MOST_PASSES - 1:
            break
        was_near |= _near_margin(trainer, formulation, tasks, machines, quiet)
        size = np.sqrt(tasks.rows.total(machines.coefficients**2).max())
        if relative > 0.7 * last_gap:  # J is too noisy for SLSQP's line search
            inner = replace(inner, tol=max(inner.tol / 30, FINEST_INNER_TOL))
        last_gap = relative
        reduced = _Reduced(
            training, kernels, matrices, formulation, tasks.where(was_near), inner, size
        )
        start = machines.coefficients.copy()
        weights, start[was_near] = reduced.minimise(weights, start[was_near], p, settings.tol)
    settings.progress.finish(relative)
    machines.gaps[0] += gap
    machines.steps[:] = steps
    if relative > settings.tol and not machines.status.any():
        machines.status[0] = Status.STALLED
    return Learned(weights, kernel, machines, trainer)


def _gap(weights: Array, squared_norms: Array, p: float) -> float:
    dual_p = np.inf if p == 1 else 1 / (1 - 1 / p)
    size = squared_norms.max() or 1.0
    return max(
        float(size * np.linalg.norm(squared_norms / size, dual_p) - weights @ squared_norms) / 2, 0
    )


def _squared_norms(
    matrices: list[KernelMatrix], rows: Ragged, machines: Machines, team: Team
) -> Array:
    used = machines.coefficients != 0
    support, beta = rows.where(used), machines.coefficients[used, None]
    norms = team.map(
        lambda m, team: np.vdot(beta, m.product(support, support, beta, team)), matrices
    )
    return np.maximum(norms, 0)


def _near_margin(
    trainer: Trainer, formulation: Formulation, tasks: Tasks, machines: Machines, settings: Settings
) -> Array:
    """Each machine's support vectors, and some of the rows that are nearest to joining them."""
    scores = trainer.scores(machines, tasks, tasks.rows, settings)
    clearance = (
        tasks.targets * scores if formulation.needs_two_classes else -np.abs(tasks.targets - scores)
    )
    is_support = machines.coefficients != 0
    clearance[is_support] = -np.inf
    order = np.lexsort((clearance, tasks.rows.spread(np.arange(len(tasks.rows.sizes)))))
    is_near = np.empty(len(order), np.bool_)
    is_near[order] = tasks.rows.places < tasks.rows.spread(1.3 * tasks.rows.total(is_support) + 10)
    return is_near


class _Solved(Exception):
    """Ends SLSQP on our own test, the duality gap."""


class _Reduced:
    """J(θ) on some of the entries."""

    def __init__(
        self, training: TrainingSet, kernels: list[Kernel], matrices: list[KernelMatrix],
        formulation: Formulation, tasks: Tasks, settings: Settings, size: float,
    ) -> None:  # fmt: skip
        """`size` is about the length of a machine's coefficients."""
        self._training, self._kernels, self._matrices = training, kernels, matrices
        self._formulation, self._tasks, self._settings = formulation, tasks, settings
        rows, rough = tasks.rows, [matrix.fast for matrix in matrices]
        noise = np.finfo(np.float32).eps * size * max(m.sensitivity.mean() for m in matrices)
        is_rough = noise <= settings.tol and all(m.dtype == np.float32 for m in rough)
        dtype = np.float32 if is_rough else np.float64
        self._strides = padded(rows.sizes, dtype)
        self._starts = bounds_of(rows.spread(self._strides))
        self._blocks = None
        if (len(matrices) + 4) * self._starts[-1] * np.dtype(
            dtype
        ).itemsize <= settings.cache_bytes:
            self._blocks = np.zeros((len(matrices), self._starts[-1]), dtype)
            for matrix, out in zip(
                rough if dtype == np.float32 else matrices, self._blocks, strict=True
            ):
                matrix.fill(rows, rows, out, self._starts[:-1], settings.team)

    def _evaluate(self, weights: Array, start: Array) -> tuple[Machines, Array]:
        rows, blocks = self._tasks.rows, self._blocks
        settings = replace(self._settings, tol=self._settings.tol / 3)
        if blocks is None:
            trainer = self._training.trainer(weighted_sum(self._kernels, weights), settings.team)
            machines = trainer.fit(self._formulation, self._tasks, settings, start)
            return machines, _squared_norms(self._matrices, rows, machines, settings.team)
        values = weights.astype(blocks.dtype) @ blocks
        matrix = StoredMatrix(values, self._starts[:-1], rows.places)
        own = self._tasks._replace(rows=Ragged(np.arange(len(rows.items)), rows.bounds))
        machines = Trainer(matrix).fit(self._formulation, own, settings, start)
        for beta, corner, stride in zip(
            np.split(machines.coefficients.astype(blocks.dtype), rows.bounds[1:-1]),
            self._starts[rows.bounds[:-1]], self._strides, strict=True,
        ):  # fmt: skip
            square = values[corner : corner + len(beta) * stride].reshape(len(beta), stride)
            square[:, len(beta) :] = 0
            np.outer(beta, beta, square[:, : len(beta)])
        return machines, np.maximum(blocks @ values, 0).astype(np.float64)

    def minimise(self, weights: Array, start: Array, p: float, tol: float) -> tuple[Array, Array]:
        """The best weights found, and the coefficients that go with them."""
        best, trials = (np.inf, weights, start), 0

        def log_objective(point: Array) -> tuple[float, Array]:
            nonlocal best, start, trials
            # SLSQP moves freely over the positive orthant, and J sees only the direction.
            point = point.clip(min=0) if point.max() > 0 else np.ones(len(point))
            length = np.linalg.norm(point, p)
            weights = point / length
            machines, norms = self._evaluate(weights, start)
            start, trials = machines.coefficients, trials + 1
            value = max((machines.objectives - machines.gaps).sum(), 1e-300)
            gap = _gap(weights, norms, p) / value
            is_solved = gap <= tol / 2
            if value < best[0] or is_solved:
                best = (
                    value,
                    np.where(weights * norms >= NEGLIGIBLE * (weights @ norms), weights, 0),
                    start,
                )
            if is_solved or trials >= MOST_TRIALS:
                raise _Solved
            slope = (weights ** (p - 1) * (weights @ norms) - norms) / (2 * length * value)
            return np.log(value), slope

        with contextlib.suppress(_Solved):
            minimize(
                log_objective, weights, jac=True, method="SLSQP", bounds=[(0, None)] * len(weights),
                options={"ftol": 1e-15, "maxiter": MOST_TRIALS},
            )  # fmt: skip
        return best[1:]
