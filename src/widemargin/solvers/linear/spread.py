"""A linear problem whose rows lie in chunks on a cluster. The same Newton solvers run on it.

Each request is a task on each chunk, which makes a new state from the last one. So Dask can rebuild
a lost state by running that chunk's requests again.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial, reduce
from operator import methodcaller
from typing import Any, NamedTuple, cast

import numpy as np

from widemargin.backends.operator import root_of
from widemargin.backends.spread import SpreadOperator
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Problem
from widemargin.solvers.linear.rows import CHANGE_AND_ANSWER, RowState


class SpreadLoss(NamedTuple):
    chunks: list[Any]  # a future of each chunk's loss
    form: Loss  # the same loss on no rows


@dataclass(frozen=True)
class SpreadProblem(Problem):
    losses: list[Any] = field(default_factory=list)
    #: What each worker must do to its chunk's problem.
    changes: tuple[Callable[[Problem], Problem], ...] = ()
    is_local = False

    def state(self, team: Team) -> RowState:
        return cast(RowState, _SpreadState(self))

    def _also(self, name: str, argument: Any, changed: Problem) -> Problem:
        return replace(changed, changes=(*self.changes, methodcaller(name, argument)))  # type: ignore[call-arg]

    def columns(self, part: slice) -> Problem:
        return self._also("columns", part, super().columns(part))

    def shifted(self, offsets: Array) -> Problem:
        return self._also("shifted", offsets, super().shifted(offsets))

    def sample(self, share: int) -> Problem:
        operator = copy.copy(self.operator)
        operator.rows //= share
        return self._also("sample", share, replace(self, operator=operator))


def spread_problem(problem: Problem, losses: list[Any]) -> SpreadProblem:
    return SpreadProblem(
        **{f.name: getattr(problem, f.name) for f in fields(problem)}, losses=losses
    )


class _SpreadState:
    """Stands for a `RowState`. A call with no result waits, and travels with the next."""

    beta = np.empty((0, 0))

    def __init__(self, problem: SpreadProblem) -> None:
        self._operator = cast(SpreadOperator, problem.operator)
        self._changes, self._states = problem.changes, problem.losses
        self._waiting: list[Callable[[RowState], Any]] = []

    def __getattr__(self, name: str) -> Any:
        has_result = getattr(RowState, name).__annotations__["return"] is not None
        return partial(self._call, name, has_result)

    def _call(self, name: str, has_result: bool, *arguments: Any, **options: Any) -> Any:
        self._waiting.append(methodcaller(name, *copy.deepcopy(arguments), **options))
        if not has_result:
            return None
        calls, self._waiting, rows = self._waiting, [], self._operator.chunks
        cluster = rows.cluster
        inputs = [self._operator.make] * len(rows.futures), rows.futures, self._states
        if len(calls) > 1 or name in CHANGE_AND_ANSWER:
            self._states = cluster.map(partial(_advance, self._changes, calls), *inputs)
            answers = cluster.map(_result, self._states)
        else:  # the scheduler remembers every task that a state came from, so this is not one
            answers = cluster.map(partial(_answer, self._changes, calls), *inputs)
        return cluster.reduce(np.maximum if name.startswith("largest_") else np.add, answers)

    def square_root(self, features: Array) -> Any:
        return root_of(self.gram_among(features))


def _advance(
    changes: Any,
    calls: list[Callable[[RowState], Any]],
    make: Callable[[Rows], Any],
    X: Rows,
    last: Any,
) -> tuple[Any, Array, dict[str, Any]]:
    """The result and the state. The state holds no rows, so that Dask may spill those to disk."""
    operator: Any = make(X)
    if isinstance(last, Loss):
        problem = Problem(operator, last, has_free_intercept=True)
        state = reduce(lambda problem, change: change(problem), changes, problem).state(Team())
    else:
        state = RowState.__new__(RowState)
        vars(state).update(last[2], operator=operator.take(last[1]))
    with single_threaded_blas(), np.errstate(all="ignore"):
        *_, result = [call(state) for call in calls]
    state.drop_large_grams()
    return result, vars(state).pop("operator").numbers, vars(state)


def _result(advanced: tuple[Any, ...]) -> Any:
    return advanced[0]


def _answer(*arguments: Any) -> Any:
    return _result(_advance(*arguments))
