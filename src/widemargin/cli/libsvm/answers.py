"""A model file's answers, in its own order of labels and by LIBSVM's own rules."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from widemargin.formats.libsvm_file import DENSITY_MARKS, LibsvmFile
from widemargin.formats.sparse_text import BadLine, SparseRows, narrowed
from widemargin.problems.expansion import Expansion
from widemargin.problems.multiclass import SUREST_PAIR, OneAgainstOne
from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled
from widemargin.runtime.threads import Team, thread_count

# LIBSVM's stop for the coupling of probabilities. Solving it exactly moves the third digit.
COUPLING_TOLERANCE, FEWEST_SWEEPS_ALLOWED = 0.005, 100
SUREST_OUTLIER = 0.001


def kernel_values(rows: SparseRows, serials: Array) -> Array:
    """Those columns of a precomputed kernel. LIBSVM finds them by position, so gaps are errors."""
    last, X = int(serials.max(initial=0)), rows.X
    is_whole = np.diff(X.indptr) > last
    is_whole[is_whole] = X.indices[X.indptr[:-1][is_whole] + last] == last
    if not is_whole.all():
        reason = f"a precomputed kernel needs every value from 0: to {last}:"
        raise BadLine(rows.lines[is_whole.argmin()], reason)
    return X.data[X.indptr[:-1, None] + serials]


class Predictor:
    """It computes in float64 throughout, so that its labels are LIBSVM's even near a tie."""

    def __init__(self, file: LibsvmFile) -> None:
        self._file, self._indices = file, file.indices_used
        self._team, self._pairs = Team(thread_count(None)), OneAgainstOne(len(file.label))
        self._model = Expansion(
            file.kernel, file.vectors_over(self._indices), file.coefficients, -file.rho,
            class_sizes=file.nr_sv if len(file.rho) > 1 else None,
        ).simplified()  # fmt: skip

    def scores(self, rows: SparseRows, then: Callable[[Array], Array] = np.ravel) -> Array:
        if self._file.is_precomputed:
            return self._model.scores(kernel_values(rows, self._indices), self._team, then)
        return self._model.scores(narrowed(rows.X, self._indices), self._team, then)

    def answers(self, rows: SparseRows) -> Array:
        if self._file.is_classifier:
            return self._file.label[self.scores(rows, lambda s: self._pairs.winners(s, False))]
        return self.scores(rows) if self._file.is_regression else _sides(self.scores(rows))

    def answers_and_chances(self, rows: SparseRows) -> tuple[Array, Array]:
        """Of a classifier or a one-class model."""
        if self._file.is_classifier:
            chances = self.scores(rows, self._class_chances)
            return self._file.label[chances.argmax(axis=1)], chances
        scores, marks = self.scores(rows), self._file.prob_density_marks
        assert marks is not None
        deciles = marks.searchsorted(scores, "right") / DENSITY_MARKS
        normal = deciles.clip(SUREST_OUTLIER, 1 - SUREST_OUTLIER)
        return _sides(scores), np.column_stack([normal, 1 - normal])

    def _class_chances(self, scores: Array) -> Array:
        pairs = expit(-(scores * self._file.probA + self._file.probB))
        pairs, count = pairs.clip(SUREST_PAIR, 1 - SUREST_PAIR), self._pairs.classes
        if count == 2:
            return np.hstack([pairs, 1 - pairs])
        chances = np.full((len(scores), count), 1 / count)
        _couple(np.ascontiguousarray(pairs), self._pairs.positive, self._pairs.negative, chances)
        return chances


def _sides(scores: Array) -> Array:
    return np.where(scores > 0, 1, -1)


@compiled
def _couple(pairs: Array, firsts: Array, seconds: Array, chances: Array) -> None:
    """Minimise pᵀQp for each row, one class at a time (Wu, Lin and Weng, JMLR 2004)."""
    count = chances.shape[1]
    for row, p in enumerate(chances):
        Q = np.zeros((count, count))
        for pair, win in enumerate(pairs[row]):
            i, j = firsts[pair], seconds[pair]
            Q[i, i] += (1 - win) ** 2
            Q[j, j] += win**2
            Q[i, j] = Q[j, i] = -win * (1 - win)
        slopes = (Q * p).sum(axis=1)
        for _ in range(max(FEWEST_SWEEPS_ALLOWED, count)):
            if np.abs(slopes - (slopes * p).sum()).max() < COUPLING_TOLERANCE / count:
                break
            for own in range(count):
                level = 0.0
                for other in range(count):
                    level += slopes[other] * p[other]
                step = (level - slopes[own]) / Q[own, own]
                p[own] += step
                for other in range(count):
                    slopes[other] = (slopes[other] + step * Q[own, other]) / (1 + step)
                    p[other] /= 1 + step
