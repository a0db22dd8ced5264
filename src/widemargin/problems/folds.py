"""Cross-validation over a grid, in which the folds and the values of C share their work.

A *path* is one kernel with several formulations, in order. Its kernel matrix is stored once for all
the folds if that pays, and each fit starts from the one before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.multiclass import OneAgainstOne, Scheme
from widemargin.problems.training import Trainer
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings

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
    tasks = [_FoldTasks.of(fold, scheme) for fold in folds]
    jobs = [(path, members) for path in range(len(paths)) for members in groups.values()]
    # As many jobs run together as there is memory to store their matrices.
    stored_bytes = 4 * len(folds[0].training.firsts) ** 2
    wave = int(np.clip(settings.cache_bytes // (2 * stored_bytes), 1, 3 * settings.team.size))
    each = replace(settings, cache_bytes=settings.cache_bytes // wave, needs_proof=False)
    progress = iter(settings.progress.split(len(paths) * len(folds)))

    def prepare(job: tuple[int, list[int]], team: Team) -> list[Callable[[Team], None]]:
        path, members = job
        (kernel, formulations), training = paths[path], folds[members[0]].training
        trainer = training.trainer(kernel and kernel.bind(training.features), team)
        values = sum((tasks[fold].tasks.rows.sizes.astype(float) ** 2).sum() for fold in members)
        left = trainer.share(
            values * sum(f.support_share for f in formulations), replace(each, team=team)
        )
        left = replace(left, cache_bytes=left.cache_bytes * wave // settings.team.size)
        size = max(1, SMALL_BATCH // len(tasks[members[0]].columns))
        size = len(members) if team.device else size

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


class _FoldTasks(NamedTuple):
    tasks: Tasks
    columns: Array
    class_edges: Array

    @classmethod
    def of(cls, fold: Fold, scheme: Scheme | None) -> "_FoldTasks":
        training = fold.training
        weights = training.copies.total(fold.weights)
        if scheme is None:
            tasks, columns = Tasks.for_columns(training.targets, weights)
        else:
            tasks, columns = scheme.tasks(training.classes, weights)
        edges = np.array([0, len(weights)])
        if isinstance(scheme, OneAgainstOne):
            edges = training.classes.searchsorted(np.arange(scheme.classes + 1))
        return cls(tasks.where(tasks.weights > 0), columns[tasks.weights > 0], edges)


class _Walker:
    """Some folds on their way along a path."""

    def __init__(self, trainer: Trainer, folds: list[Fold], parts: list[_FoldTasks]) -> None:
        self._trainer, self._folds, self._parts = trainer, folds, parts
        self._tasks = Tasks.join([part.tasks for part in parts])
        self._last: tuple[Any, Machines] | None = None
        self._results: list[tuple[list[Array], Array]] = []

    def fit(self, formulation: Formulation, settings: Settings) -> list[tuple[list[Array], Array]]:
        """For each fold, its scores and its machines' statuses."""
        machines = self._follow(formulation, settings)
        self.violation = machines.violations.max()
        if self._last and machines is self._last[1]:
            return self._results
        self._last = formulation, machines
        count, results = len(machines.status) // len(self._folds), []
        for number, (fold, part) in enumerate(zip(self._folds, self._parts, strict=True)):
            span = slice(number * count, (number + 1) * count)
            own, owners = machines.part(span, self._tasks.entries_of(span)), fold.training.owners
            scores = [
                self._trainer.all_scores(own, *part, owners[r], settings) for r in fold.scored
            ]
            results.append((scores, own.status.copy()))
        self._results = results
        return results

    def _follow(self, formulation: Any, settings: Settings) -> Machines:
        if self._last is None:
            return self._trainer.fit(formulation, self._tasks, settings)
        (before, machines), rows = self._last, self._tasks.rows
        ratio, at_bound = formulation.C / before.C, rows.total(machines.usage == 1)
        # A machine with no coefficient on its bound is also the optimum for any larger C.
        is_stale = (at_bound > 0) | (machines.status > 0) | (ratio < 1)
        is_stale |= replace(before, C=formulation.C) != formulation
        if not is_stale.any():
            return machines
        # Coefficients on their bound tend to follow it as C grows; the others tend to stay.
        follows = (at_bound > rows.total(machines.usage > 0) * 0.5) | (ratio < 1)
        start = machines.coefficients * rows.spread(np.where(follows, ratio, 1.0))
        entries, tasks = rows.spread(is_stale), self._tasks.only(is_stale)
        machines = replace(machines, usage=machines.usage / ratio)
        machines.put(
            is_stale, entries, self._trainer.fit(formulation, tasks, settings, start[entries])
        )
        return machines
