"""Fitting many machines over one kernel matrix, in batches that share the threads."""

from dataclasses import replace
import os

import numpy as np

from widemargin.backends.cache import COSTLY_VALUE
from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.stored import GATHER_COST, StoredMatrix
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team
from widemargin.solvers.decomposition import solve
from widemargin.solvers.dual import Settings

T = eval(os.environ.get("T", "{}"))
# Small problems are solved in step to spread Python's cost, but a batch's cache must stay warm.
BATCH_ENTRIES = T.get("be", 20_000)
BATCH_PAIRS = T.get("bp", 30_000_000)


def train(
    matrix: KernelMatrix, formulation: Formulation, tasks: Tasks, settings: Settings,
    start: Array | None = None,
) -> Machines:  # fmt: skip
    """`start` gives each entry a coefficient to start from."""
    batches = _batches(tasks.rows.sizes)
    progress = settings.progress.split(len(batches))
    cache_bytes = settings.cache_bytes // min(len(batches), settings.team.size)

    def run(number: int, team: Team) -> Machines:
        duals = formulation.duals(tasks.part(batches[number]))
        own = replace(settings, team=team, progress=progress[number], cache_bytes=cache_bytes)
        beta = None
        if start is not None:
            beta = formulation.start(duals, start[tasks.entries_of(batches[number])])
        machines = formulation.machines(duals, solve(matrix, duals, own, beta))
        own.progress.finish(machines.violations.max())
        return machines

    return Machines.join(settings.team.map(run, range(len(batches))))


def shared(
    matrix: KernelMatrix, values_needed: float, settings: Settings
) -> tuple[KernelMatrix, Settings]:
    """The whole matrix in memory, if it fits and the problems would otherwise compute more."""
    fast = matrix.fast
    size = len(matrix.diagonal) ** 2
    size_in_bytes = size * np.dtype(fast.dtype).itemsize
    pays = values_needed * (fast.cost - GATHER_COST) > size * (fast.cost + 2 * GATHER_COST)
    if not pays or fast.has_cheap_products or size_in_bytes > 0.75 * settings.cache_bytes:
        return matrix, settings
    left = replace(settings, cache_bytes=settings.cache_bytes - size_in_bytes)
    return StoredMatrix.compute(fast, settings.team), left


def _batches(sizes: Array) -> list[slice]:
    load = np.maximum(sizes / BATCH_ENTRIES, sizes.astype(float) ** 2 / BATCH_PAIRS).clip(max=1)
    count = int(np.ceil(load.sum()))
    count = min(len(sizes), count + count % 2 if count > 1 else 1)
    numbers = ((load.cumsum() - load / 2) * (count / load.sum())).astype(np.int64)
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(sizes)]
    return [slice(first, end) for first, end in zip(edges, edges[1:], strict=False)]
