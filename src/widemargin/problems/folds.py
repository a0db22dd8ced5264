"""Cross-validation over a grid, in which the folds and the values of C share their work.

A *path* is one kernel with several formulations, in order. Its kernel matrix is stored once for all
the folds if that pays, and each fit starts from the one before it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.multiclass import Scheme
from widemargin.problems.training import Trainer
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings

T = eval(os.environ.get("T", "{}"))
SMALL_BATCH = 2000  # entries; folds that are smaller together are fitted in step


@dataclass(frozen=True)
class Fold:
    """Folds share work only if they share their training set, which holds all the user's rows."""

    training: TrainingSet
    weights: Array  # of each of the user's rows in this fold's fit
    scored: list[Array]  # the sets of the user's rows to be scored


class Path(NamedTuple):
    kernel: Kernel | None
    formulations: Sequence[Formulation]


class Outcome(NamedTuple):
    """One fit on one fold."""

    path: int
    step: int
    fold: int
    scores: list[Array]  # for each of the fold's scored sets: (rows, machines)
    status: Array
    seconds: float


def cross_validate(
    folds: list[Fold], scheme: Scheme | None, paths: list[Path], settings: Settings,
    report: Callable[[Outcome], None],
) -> None:  # fmt: skip
    """Report every fit, from any thread. `scheme` is None in regression."""
    groups: dict[int, list[int]] = {}
    for number, fold in enumerate(folds):
        groups.setdefault(id(fold.training), []).append(number)
    tasks = [_tasks(fold, scheme) for fold in folds]
    jobs = [(path, members) for path in range(len(paths)) for members in groups.values()]
    # As many jobs run together as there is memory to store their matrices.
    stored_bytes = 4 * len(folds[0].training.firsts) ** 2
    wave = int(np.clip(settings.cache_bytes // (2 * stored_bytes), 1, 3 * settings.team.size))
    each = replace(settings, cache_bytes=settings.cache_bytes // wave)
    progress = iter(settings.progress.split(len(paths) * len(folds)))

    def prepare(job: tuple[int, list[int]], team: Team) -> list[Callable[[Team], None]]:
        path, members = job
        (kernel, formulations), training = paths[path], folds[members[0]].training
        trainer = training.trainer(kernel and kernel.bind(training.features), team)
        values = sum((tasks[fold].rows.sizes.astype(float) ** 2).sum() for fold in members)
        left = trainer.share(
            values * sum(f.support_share for f in formulations), replace(each, team=team)
        )
        left = replace(left, cache_bytes=left.cache_bytes * wave // settings.team.size)
        size = max(1, SMALL_BATCH // len(tasks[members[0]].targets))

        def follow(some: list[int], team: Team) -> None:
            bars = [next(progress) for _ in some]
            walker = _Walker(trainer, [folds[f] for f in some], [tasks[f] for f in some])
            for step, bar in enumerate(bars[0].split(len(formulations))):
                began = perf_counter()
                results = walker.fit(formulations[step], replace(left, team=team, progress=bar))
                for fold, result in zip(some, results, strict=True):
                    report(Outcome(path, step, fold, *result, (perf_counter() - began) / len(some)))
            for bar in bars:
                bar.finish(walker.violation)

        return [partial(follow, members[k : k + size]) for k in range(0, len(members), size)]

    for first in range(0, len(jobs), wave):
        work = [
            item
            for items in settings.team.map(prepare, jobs[first : first + wave])
            for item in items
        ]
        settings.team.map(lambda item, team: item(team), work)
        del work  # frees this wave's matrices before the next are made


def _tasks(fold: Fold, scheme: Scheme | None) -> Tasks:
    training = fold.training
    weights = training.copies.total(fold.weights)
    if scheme is None:
        tasks, _ = Tasks.for_columns(training.targets, weights)
    else:
        tasks, _ = scheme.tasks(training.classes, weights)
    return tasks.where(tasks.weights > 0)


class _Walker:
    """Some folds on their way along a path."""

    def __init__(self, trainer: Trainer, folds: list[Fold], tasks: list[Tasks]) -> None:
        self._trainer, self._folds, self._tasks = trainer, folds, Tasks.join(tasks)
        self._count = len(tasks[0].rows.sizes)
        scored = [fold.training.owners[np.concatenate(fold.scored)] for fold in folds]
        self._scored = Ragged.join([rows for rows in scored for _ in range(self._count)])
        self._last: tuple[Formulation, Machines] | None = None

    def fit(self, formulation: Formulation, settings: Settings) -> list[tuple[list[Array], Array]]:
        start = self._last and self._start(formulation, *self._last)
        machines = self._trainer.fit(formulation, self._tasks, settings, start)
        self._last, self.violation = (formulation, machines), machines.violations.max()
        scores = self._trainer.scores(machines, self._tasks, self._scored, settings)
        by_fold = np.split(scores, self._scored.bounds[self._count : -1 : self._count])
        statuses = machines.status.reshape(-1, self._count)
        return [
            (
                np.split(
                    own.reshape(self._count, -1).T, np.cumsum(list(map(len, fold.scored)))[:-1]
                ),
                status,
            )
            for fold, own, status in zip(self._folds, by_fold, statuses, strict=True)
        ]

    def _start(self, formulation: Formulation, before: Formulation, machines: Machines) -> Array:
        """Coefficients on their bound tend to follow it as C grows; the others tend to stay."""
        ratio, rows = formulation.C / before.C, self._tasks.rows
        at_bound = rows.total(machines.usage == 1) / np.maximum(rows.total(machines.usage > 0), 1)
        return machines.coefficients * rows.spread(
            np.where((at_bound > T.get("ab", 0.5)) | (ratio < 1), ratio, 1.0)
        )
