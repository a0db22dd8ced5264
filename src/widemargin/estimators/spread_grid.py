"""A search whose points and folds are shared among a cluster's workers. Each gets all the rows."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from widemargin.backends.spread import chunks_of, stacked
from widemargin.estimators.grid import Candidate, Grid
from widemargin.estimators.spread import as_scipy, refuse_other_devices
from widemargin.problems.folds import Fold
from widemargin.runtime.cluster import Cluster
from widemargin.runtime.memory import memory_budget
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings


class SpreadGrid(Grid):
    def __init__(
        self, cluster: Cluster, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any,
        settings: Settings,
    ) -> None:  # fmt: skip
        refuse_other_devices(search)
        self._cluster = cluster
        (self._whole,) = cluster.map(_joined, [chunks_of(cluster, X, as_scipy)])
        y, sample_weight, groups = (
            v if v is None else np.asarray(v) for v in (y, sample_weight, groups)
        )
        (X,) = cluster.gather([self._whole])
        super().__init__(search, X, y, sample_weight, groups, settings)

    def _evaluate(
        self, folds: list[Fold], points: list[dict[str, Any]], settings: Settings
    ) -> list[Candidate]:
        """A task has one gamma, so that its points share their kernel work."""
        gammas = list(dict.fromkeys(point.get("gamma") for point in points))
        lines = [[k for k, point in enumerate(points) if point.get("gamma") == g] for g in gammas]
        threads = max(1, sum(self._cluster.workers().values()))
        groups = np.array_split(
            np.arange(len(folds)), min(len(folds), -(-2 * threads // len(lines)))
        )
        jobs = [(line, group) for line in lines for group in groups]
        share = self._cluster.memory() // (4 * threads) or memory_budget(None) // threads
        budget = share if self.search.cache_size is None else settings.cache_bytes
        own = replace(settings, team=Team(), progress=Progress(), cache_bytes=budget)
        search = type(self.search)(**self.search.get_params(deep=False))
        tasks = [
            partial(
                _evaluate,
                copy.copy(search).set_params(cv=[self.splits[k] for k in group]),
                [points[k] for k in line],
                own,
            )
            for line, group in jobs
        ]
        futures = self._cluster.map(
            partial(_run, self.y, self.sample_weight), tasks, [self._whole] * len(tasks)
        )
        new = [Candidate(point, *np.zeros((6, len(folds)))) for point in points]
        for (line, group), future, bar in zip(
            jobs, futures, settings.progress.split(len(jobs)), strict=True
        ):
            for k, part in zip(line, *self._cluster.gather([future]), strict=True):
                for name in vars(part).keys() - {"parameters"}:
                    getattr(new[k], name)[group] = getattr(part, name)
            bar.finish(settings.tol)
        self.candidates += new
        return new


def _joined(chunks: list[Any]) -> Any:
    if not hasattr(chunks[0], "columns"):
        return stacked(chunks)
    import pandas

    return pandas.concat(chunks)


def _run(y: Any, sample_weight: Any, task: Any, X: Any) -> list[Candidate]:
    return task(X, y, sample_weight)


def _evaluate(
    search: Any,
    points: list[dict[str, Any]],
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any,
) -> list[Candidate]:
    grid = Grid(search, X, y, sample_weight, None, settings)
    return grid._evaluate(grid._folds(bool(points[0].get("scale", search.scale))), points, settings)
