"""Several classes as several two-class machines, and the way back from their scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.problems.affine import Affine
from widemargin.problems.formulations import Machines, Tasks
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.compiler import compiled


class Scheme(ABC):
    """Which machines there are, and which column of `dual_coef_` holds each coefficient."""

    classes: int
    columns: int
    #: For each machine, the class that a positive score speaks for.
    positive: Array

    @abstractmethod
    def signs(self, classes: Array) -> Array:
        """For each row and machine: +1, -1, or 0 if the machine never sees that class."""

    @abstractmethod
    def rows(self, classes: Array) -> Ragged:
        """Each machine's rows, given the rows' classes in sorted order."""

    @abstractmethod
    def column(self, machines: Array, classes: Array) -> Array:
        """Where each machine keeps the coefficient of a row of each class."""

    @abstractmethod
    def class_scores(self, scores: Array) -> Array:
        """A score for each class, from a score for each machine."""

    def winners(self, scores: Array, break_ties: bool) -> Array:
        return self.class_scores(scores).argmax(axis=1)  # type: ignore[no-any-return]

    def tasks(self, classes: Array, weights: Array) -> tuple[Tasks, Array]:
        """The machines to fit, and each entry's column."""
        rows = self.rows(classes)
        machines, own = rows.spread(np.arange(len(self.positive))), classes[rows.items]
        signs = np.where(own == self.positive[machines], 1.0, -1.0)
        return Tasks(rows, signs, weights[rows.items]), self.column(machines, own)


class OneAgainstRest(Scheme):
    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.positive = np.arange(classes) if classes > 2 else np.array([1])
        self.columns = len(self.positive)

    def signs(self, classes: Array) -> Array:
        return np.where(classes[:, None] == self.positive, 1.0, -1.0)

    def rows(self, classes: Array) -> Ragged:
        return Ragged.ranges(0 * self.positive, np.full(self.columns, len(classes)))

    def column(self, machines: Array, classes: Array) -> Array:
        return machines

    def class_scores(self, scores: Array) -> Array:
        return scores if self.classes > 2 else np.hstack([-scores, scores])

    def winners(self, scores: Array, break_ties: bool) -> Array:
        if self.classes > 2:
            return super().winners(scores, break_ties)
        return (scores[:, 0] > 0).astype(np.intp)


class OneAgainstOne(Scheme):
    """Pairs (0, 1), (0, 2), ... (1, 2), ... of three or more classes. The first is positive."""

    def __init__(self, classes: int) -> None:
        self.classes, self.columns = classes, classes - 1
        self.positive, self.negative = np.triu_indices(classes, 1)

    def signs(self, classes: Array) -> Array:
        own = classes[:, None]
        return (own == self.positive) * 1.0 - (own == self.negative)  # type: ignore[no-any-return]

    def rows(self, classes: Array) -> Ragged:
        edges = classes.searchsorted(np.arange(self.classes + 1))
        members = np.column_stack([self.positive, self.negative]).ravel()
        halves = Ragged.ranges(edges[members], edges[members + 1])
        return Ragged(halves.items, halves.bounds[::2].copy())

    def column(self, machines: Array, classes: Array) -> Array:
        first = self.positive[machines]
        return np.where(classes == first, self.negative[machines] - 1, first)

    def class_scores(self, scores: Array) -> Array:
        """Votes, plus less than a third of a vote for confidence, as in scikit-learn."""
        votes, confidence = self._count(scores)
        return votes + confidence / (3 * (np.abs(confidence) + 1))  # type: ignore[no-any-return]

    def winners(self, scores: Array, break_ties: bool) -> Array:
        if break_ties:
            return super().winners(scores, break_ties)
        return self._count(scores)[0].argmax(axis=1)  # type: ignore[no-any-return]

    def _count(self, scores: Array) -> Array:
        counts = np.empty((2, len(scores), self.classes))
        _count_votes(np.ascontiguousarray(scores), counts[0], counts[1])
        return counts


def fit_two_sided(
    tasks: Tasks, start: Array | None, fit: Callable[[Tasks, Array | None], Machines]
) -> Machines:
    """Fit the machines that have rows on both sides. Any other always names the class that it has."""
    balance = tasks.rows.total(tasks.targets)
    is_real = np.abs(balance) < tasks.rows.sizes
    if is_real.all():
        return fit(tasks, start)
    machines = Machines.constant(len(tasks.targets), np.sign(balance))
    if not is_real.any():
        return machines
    entries = tasks.rows.spread(is_real)
    fitted = fit(tasks.only(is_real), None if start is None else start[entries])
    machines.put(is_real, entries, fitted)
    if fitted.affine is None:
        return machines
    normals = np.zeros((len(is_real), fitted.affine.weights.shape[1]))
    normals[is_real] = fitted.affine.weights
    return replace(machines, affine=Affine(normals, machines.intercepts))


def scheme_for(multi_class: str, classes: int) -> Scheme:
    return OneAgainstOne(classes) if multi_class == "ovo" and classes > 2 else OneAgainstRest(classes)


@compiled
def _count_votes(scores: Array, votes: Array, confidence: Array) -> None:
    classes = votes.shape[1]
    for row in range(len(scores)):
        for own in range(classes):
            votes[row, own] = confidence[row, own] = 0.0
        pair = 0
        for first in range(classes):
            wins, total = 0, 0.0
            for second in range(first + 1, classes):
                score = scores[row, np.uint64(pair + second - first - 1)]
                wins, total = wins + (score > 0), total + score
                votes[row, np.uint64(second)] += score <= 0
                confidence[row, np.uint64(second)] -= score
            votes[row, first] += wins
            confidence[row, first] += total
            pair += classes - first - 1
