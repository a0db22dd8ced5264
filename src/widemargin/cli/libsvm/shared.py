"""What the three programs share: flags, reading, predicting and score lines."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from widemargin.formats import files
from widemargin.formats.libsvm_file import DENSITY_MARKS, LibsvmFile
from widemargin.formats.sparse_text import BadLine, SparseRows, narrowed, read_rows
from widemargin.runtime.arrays import Array, Rows

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def usage_exit(usage: str, complaint: str = "") -> NoReturn:
    if complaint:
        print(complaint, file=sys.stderr)
    print(usage, end="")
    sys.exit(1)


def parse_flags(
    arguments: list[str] | None, kinds: dict[str, tuple[Callable[[str], Any], ...]], usage: str
) -> tuple[list[tuple[str, list[Any]]], list[str]]:
    """Each flag without its dash, with its values; and the files. A flag's first letter counts."""
    words, flags = sys.argv[1:] if arguments is None else list(arguments), []
    while words and words[0].startswith("-") and words[0] != "-":
        flag = words.pop(0)[1:]
        if flag[0] not in kinds:
            usage_exit(usage, "" if flag == "-help" else f"Unknown option: -{flag[0]}")
        if len(words) < len(kinds[flag[0]]):
            usage_exit(usage)
        values = []
        for kind in kinds[flag[0]]:
            try:
                values.append(kind(word := words.pop(0)))
            except (ValueError, OverflowError):
                raise ValueError(f"ERROR: -{flag} needs a number, not {word!r}") from None
        flags.append((flag, values))
    return flags, words


def whole(word: str) -> int:
    return int(float(word))


@contextmanager
def failing_as(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename != path:
            raise
        raise ValueError(f"can't {action} {path}: {error.strerror}") from None


def chunks_of(path: str) -> Iterator[SparseRows]:
    with failing_as("open input file", path), files.opened(path) as stream:
        yield from read_rows(files.lines_of(stream, files.encoding_of(stream)))


def kernel_values(rows: SparseRows, serials: Array) -> Array:
    """Of a precomputed kernel. A value that is not written is an error, as it is not looked up."""
    counts = np.diff(rows.X.indptr)
    if (is_short := counts <= serials.max(initial=0)).any():
        reason = f"a precomputed kernel needs every value from 0: to {serials.max()}:"
        raise BadLine(rows.lines[is_short.argmax()], reason)
    return narrowed(rows.X, serials).toarray()


class Predictor:
    """A model file's answers, with its own order of labels deciding ties."""

    def __init__(self, file: LibsvmFile, with_probabilities: bool) -> None:
        from widemargin.formats.libsvm_model import indices_used, to_estimator

        self._file, self._with_probabilities = file, with_probabilities
        self._indices, self._order = indices_used(file), np.arange(len(file.label))
        if len(file.label) == 2:  # a score of zero goes to the second label
            self._order = self._order[::-1]
            file = file.reordered(self._order)
        if len(file.label) != 1:
            self._model = to_estimator(file, self._indices, has_rest=True)
            if file.is_classifier and not with_probabilities:
                self._model._calibration = None

    def __call__(self, rows: SparseRows) -> tuple[Array, Array | None]:
        """The answers, and any probabilities that go in the output file."""
        file, count = self._file, len(rows.lines)
        if len(file.label) == 1:
            return np.full(count, file.label[0]), np.ones(
                (count, 1)
            ) if self._with_probabilities else None
        is_precomputed = file.kernel_type == "precomputed"
        X: Rows = (
            kernel_values(rows, self._indices)
            if is_precomputed
            else narrowed(rows.X, self._indices)
        )
        if not self._with_probabilities or file.svm_type.endswith("svr"):
            return self._model.predict(X), None
        if file.is_classifier:
            chances = self._model.predict_proba(X)[:, self._order]
            return file.label[chances.argmax(axis=1)], chances
        scores = self._model.decision_function(X)
        places = file.prob_density_marks.searchsorted(scores, "right")
        normal = np.select(
            [places == 0, scores > file.prob_density_marks[-1]],
            [0.001, 0.999],
            places % DENSITY_MARKS / DENSITY_MARKS,
        )
        return np.where(scores > 0, 1, -1), np.column_stack([normal, 1 - normal])


class Scores:
    """Sums over pairs of an answer and its target, which LIBSVM's score lines come from."""

    def __init__(self) -> None:
        self.total = self.correct = 0
        self._error, self._moments, self._origin = 0.0, np.zeros((3, 3)), np.empty(0)

    def add(self, answers: Array, targets: Array) -> None:
        self._origin = self._origin if self.total else np.array([0, answers[0], targets[0]])
        self.total, self.correct = (
            self.total + len(targets),
            self.correct + int((answers == targets).sum()),
        )
        columns = np.column_stack([np.ones(len(targets)), answers, targets]) - self._origin
        self._error += float(((answers - targets) ** 2).sum())
        self._moments += columns.T @ columns

    @property
    def percent_correct(self) -> float:
        return 100 * self.correct / self.total if self.total else np.nan

    @property
    def mean_squared_error(self) -> float:
        return self._error / self.total if self.total else np.nan

    @property
    def squared_correlation(self) -> float:
        spread = self.total * self._moments[1:, 1:] - np.outer(
            self._moments[0, 1:], self._moments[0, 1:]
        )
        product = spread[0, 0] * spread[1, 1]
        return float(spread[0, 1] ** 2 / product) if product else np.nan
