"""Several classes as several two-class machines, and the way back from their scores."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_expit, log_softmax

from widemargin.problems.formulations import Tasks
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.compiler import compiled

SUREST_PAIR = 1e-7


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

    @abstractmethod
    def log_probabilities(self, log_odds: Array) -> Array:
        """For each class, from each machine's calibrated log-odds."""

    def rivalry(self, scores: Array) -> Array:
        """For each machine, a score that is positive on its own side of its boundary."""
        return scores

    def winners(self, scores: Array, break_ties: bool) -> Array:
        return self.class_scores(scores).argmax(axis=1)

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

    def log_probabilities(self, log_odds: Array) -> Array:
        return log_softmax(log_expit(self.class_scores(log_odds)), axis=1)

    def winners(self, scores: Array, break_ties: bool) -> Array:
        if self.classes > 2:
            return super().winners(scores, break_ties)
        return (scores[:, 0] > 0).astype(np.intp)


class AllTogether(OneAgainstRest):
    """Crammer and Singer's scheme: a class's boundary is where it ties with its best rival."""

    def rivalry(self, scores: Array) -> Array:
        if self.classes == 2:
            return scores
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
        return scores - np.where(scores == first, second, first)


class OneAgainstOne(Scheme):
    """Pairs (0, 1), (0, 2), ... (1, 2), ... of three or more classes. The first is positive."""

    def __init__(self, classes: int) -> None:
        self.classes, self.columns = classes, classes - 1
        self.positive, self.negative = np.triu_indices(classes, 1)

    def signs(self, classes: Array) -> Array:
        own = classes[:, None]
        return (own == self.positive) * 1.0 - (own == self.negative)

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
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def winners(self, scores: Array, break_ties: bool) -> Array:
        if break_ties:
            return super().winners(scores, break_ties)
        return self._count(scores)[0].argmax(axis=1)

    def log_probabilities(self, log_odds: Array) -> Array:
        """The p that best fits `p[i] / p[j]` to the pairs' odds (Wu, Lin and Weng, JMLR 2004)."""
        count, size = self.classes, max(1, 2**20 // self.classes**2)
        if len(log_odds) > size:
            starts = range(0, len(log_odds), size)
            return np.concatenate([self.log_probabilities(log_odds[k : k + size]) for k in starts])
        wins = np.zeros((len(log_odds), count, count))
        chances = expit(log_odds).clip(SUREST_PAIR, 1 - SUREST_PAIR)
        wins[:, self.positive, self.negative], wins[:, self.negative, self.positive] = (
            chances,
            1 - chances,
        )
        # Adding one to every value fixes the sum of p, and leaves its direction alone.
        system = 1 - wins * wins.transpose(0, 2, 1)
        system[:, range(count), range(count)] += np.einsum("rij,rij->rj", wins, wins)
        shares = np.linalg.solve(system, np.ones((count, 1)))[:, :, 0]
        return log_softmax(np.log(shares.clip(min=1e-15)), axis=1)

    def _count(self, scores: Array) -> Array:
        counts = np.empty((2, len(scores), self.classes))
        _count_votes(np.ascontiguousarray(scores), counts[0], counts[1])
        return counts


def scheme_for(multi_class: str, classes: int) -> Scheme:
    if multi_class == "crammer_singer":
        return AllTogether(classes)
    return (
        OneAgainstOne(classes) if multi_class == "ovo" and classes > 2 else OneAgainstRest(classes)
    )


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
