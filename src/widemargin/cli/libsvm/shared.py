"""What the three programs share: flags, reading and score lines."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import numpy as np

from widemargin.formats import files
from widemargin.formats.libsvm_file import LARGEST_WHOLE
from widemargin.formats.sparse_text import SparseRows, read_rows
from widemargin.runtime.arrays import Array

#: For each flag's letter, how to read each of its values.
Kinds: TypeAlias = dict[str, tuple[Callable[[str], Any], ...]]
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
    arguments: list[str] | None, kinds: Kinds, usage: str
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
            except ValueError:
                raise ValueError(f"ERROR: -{flag} cannot be {word!r}") from None
        flags.append((flag, values))
    return flags, words


def number(word: str, largest: float = sys.float_info.max) -> float:
    if not abs(value := float(word)) <= largest:
        raise ValueError(word)
    return value


def whole(word: str) -> int:
    return math.trunc(number(word, LARGEST_WHOLE))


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


class Scores:
    """Sums over pairs of an answer and its target, which LIBSVM's score lines come from."""

    def __init__(self) -> None:
        self.total = self.correct = 0
        self._error, self._moments, self._origin = 0.0, np.zeros((3, 3)), np.empty(0)

    def add(self, answers: Array, targets: Array) -> None:
        if not self.total:  # squares about a value of the data keep their digits
            self._origin = np.array([0, answers[0], targets[0]])
        self.total += len(targets)
        self.correct += int((answers == targets).sum())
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
        sums = self._moments[0, 1:]
        spread = self.total * self._moments[1:, 1:] - np.outer(sums, sums)
        product = spread[0, 0] * spread[1, 1]
        return float(spread[0, 1] ** 2 / product) if product else np.nan
