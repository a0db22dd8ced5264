"""Fitting many machines over one kernel matrix, in batches that share the threads."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.stored import GATHER_COST, StoredMatrix
from widemargin.problems.expansion import expand
from widemargin.problems.formulations import CERTAIN_SCORE, Formulation, Machines, Tasks
from widemargin.runtime.arrays import Array, Ragged, in_use
from widemargin.runtime.threads import Team
from widemargin.solvers.decomposition import solve
from widemargin.solvers.dual import Settings

# Small problems are solved in step to spread Python's cost, but a batch's cache must stay warm.
BATCH_ENTRIES = 20_000
BATCH_PAIRS = 16_000_000
DEVICE_ENTRIES, DEVICE_PROBLEMS = 2**22, 512  # a GPU takes as many in step as it can


class Trainer:
    """Fits machines on the rows of one matrix, and scores those rows with them."""

    def __init__(self, matrix: KernelMatrix) -> None:
        self.matrix = matrix

    def share(self, values_needed: float, settings: Settings) -> Settings:
        """Store the whole matrix if it fits and that saves work. Returns the budget left."""
        fast, size = self.matrix.fast, len(self.matrix.diagonal) ** 2
        if fast.is_remote:
            if values_needed > size:
                fast.keep_values()
            return settings
        size_in_bytes = size * np.dtype(fast.dtype).itemsize
        pays = values_needed * (fast.cost - GATHER_COST) > size * (fast.cost + 2 * GATHER_COST)
        if not pays or fast.has_cheap_products or size_in_bytes > 0.75 * settings.cache_bytes:
            return settings
        self.matrix = StoredMatrix.compute(fast, settings.team)
        return replace(settings, cache_bytes=settings.cache_bytes - size_in_bytes)

    def fit(
        self, formulation: Formulation, tasks: Tasks, settings: Settings, start: Array | None = None
    ) -> Machines:
        """`start` gives each entry a coefficient to start from.

        A classifier whose rows are all on one side is a constant that names that side.
        """
        if not formulation.needs_two_classes:
            return self._fit(formulation, tasks, settings, start)
        balance = tasks.rows.total(tasks.targets)
        is_real = np.abs(balance) < tasks.rows.sizes
        if is_real.all():
            return self._fit(formulation, tasks, settings, start)
        machines = Machines.constant(
            len(tasks.targets), CERTAIN_SCORE * np.sign(balance), self._width
        )
        if is_real.any():
            entries = tasks.rows.spread(is_real)
            start = None if start is None else start[entries]
            machines.put(
                is_real, entries, self._fit(formulation, tasks.only(is_real), settings, start)
            )
        return machines

    #: How many numbers a machine's normal has, where it is kept.
    _width = 0

    def _fit(
        self, formulation: Formulation, tasks: Tasks, settings: Settings, start: Array | None
    ) -> Machines:
        sizes = tasks.rows.sizes
        batches = _device_batches(sizes) if self.matrix.device else _batches(sizes)
        progress = settings.progress.split(len(batches))
        cache_bytes = settings.cache_bytes // min(len(batches), settings.team.size)

        def run(number: int, team: Team) -> Machines:
            duals = formulation.duals(tasks.part(batches[number]))
            own = replace(settings, team=team, progress=progress[number], cache_bytes=cache_bytes)
            beta = None
            if start is not None:
                beta = formulation.start(duals, start[tasks.entries_of(batches[number])])
            machines = formulation.machines(duals, solve(self.matrix, duals, own, beta))
            own.progress.finish(machines.violations.max())
            return machines

        if self.matrix.device:  # in turn, since each batch may fill it
            return Machines.join([run(number, settings.team) for number in range(len(batches))])
        return Machines.join(settings.team.map(run, range(len(batches))))

    def scores(self, machines: Machines, tasks: Tasks, rows: Ragged, settings: Settings) -> Array:
        """Each machine's score on its own segment of `rows`."""
        used = machines.coefficients != 0
        job = (tasks.rows.where(used), rows, machines.coefficients[used, None], settings.team)
        matrix = self._precise_enough(machines, tasks, settings)
        return matrix.product(*job)[:, 0] + rows.spread(machines.intercepts)

    def all_scores(
        self, machines: Machines, tasks: Tasks, columns: Array, class_edges: Array, rows: Array,
        settings: Settings,
    ) -> Array:  # fmt: skip
        """Every machine's score on the same rows, with each kernel value used for all of them.

        `columns` places each entry as in an `Expansion`, whose segments start at `class_edges`.
        """
        width = len(class_edges) - 2 or len(machines.intercepts)
        coefficients = np.zeros((class_edges[-1], width))
        coefficients[tasks.rows.items, columns] = machines.coefficients
        used = in_use(coefficients)
        sources = Ragged(np.arange(len(used)), class_edges).where(used)
        matrix = self._precise_enough(machines, tasks, settings)
        return expand(matrix, sources, coefficients[used], rows, machines.intercepts, settings.team)

    def _precise_enough(self, machines: Machines, tasks: Tasks, settings: Settings) -> KernelMatrix:
        noise = np.finfo(np.float32).eps * self.matrix.sensitivity.mean()
        noise *= np.sqrt(tasks.rows.total(machines.coefficients**2).max())
        return self.matrix.fast if noise <= settings.tol else self.matrix.exact


def _device_batches(sizes: Array) -> list[slice]:
    step = int(np.clip(DEVICE_ENTRIES // sizes.max(), 1, DEVICE_PROBLEMS))
    return [slice(first, min(first + step, len(sizes))) for first in range(0, len(sizes), step)]


def _batches(sizes: Array) -> list[slice]:
    if len(sizes) == 1:
        return [slice(0, 1)]
    load = np.maximum(sizes / BATCH_ENTRIES, sizes.astype(float) ** 2 / BATCH_PAIRS).clip(max=1)
    count = int(np.ceil(load.sum()))
    count = min(len(sizes), count + count % 2 if count > 1 else 1)
    numbers = ((load.cumsum() - load / 2) * (count / load.sum())).astype(np.int64)
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(sizes)]
    return [slice(first, end) for first, end in pairwise(edges)]
