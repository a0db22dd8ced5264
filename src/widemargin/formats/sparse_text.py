"""LIBSVM's lines, `label index:value ...`, as its data files and model files have them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from widemargin.formats.files import FileError
from widemargin.runtime.arrays import Array, Ragged, Rows, bounds_of

LARGEST_INDEX = 2**31 - 1
CHUNK_CHARACTERS = 2**22
NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
_IGNORED = re.compile(r"#.*|[ \t]qid:\d+")


class BadLine(FileError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"Wrong input format at line {line}: {reason}")


class SparseRows(NamedTuple):
    """Column `j` of `X` is index `j` of the file, so nothing may be made as wide as `X`."""

    labels: Array  # (rows, numbers before the features)
    X: Rows
    lines: Array

    @classmethod
    def join(cls, parts: Iterable["SparseRows"]) -> "SparseRows":
        parts = list(parts)
        ends = bounds_of(np.concatenate([np.diff(part.X.indptr) for part in parts]))
        values, indices = (
            np.concatenate([getattr(part.X, name) for part in parts])
            for name in ("data", "indices")
        )
        own, _, lines = zip(*parts, strict=True)
        return cls(np.concatenate(own), _matrix(values, indices, ends), np.concatenate(lines))

    def take(self, rows: Array) -> "SparseRows":
        return SparseRows(self.labels[rows], self.X[rows], self.lines[rows])

    def line_of(self, place: int) -> int:
        """The line that holds `X.data[place]`."""
        return int(self.lines[self.X.indptr.searchsorted(place, "right") - 1])


def _matrix(values: Array, indices: Array, ends: Array) -> Rows:
    return sparse.csr_array((values, indices, ends), (len(ends) - 1, indices.max(initial=0) + 1))


def narrowed(X: Rows, indices: Array) -> Rows:
    """A column for each of these sorted indices, and one more for the length of all the rest.

    Against rows that use only those indices, dot products and distances do not change.
    """
    places = indices.searchsorted(X.indices)
    is_known = np.append(indices, -1)[places] == X.indices
    rows, shape = Ragged(places, X.indptr), (X.shape[0], len(indices) + 1)
    known = sparse.csr_array((X.data[is_known], *rows.where(is_known)), shape)
    if is_known.all():
        return known
    rest = np.sqrt(rows.where(~is_known).total(X.data[~is_known] ** 2))
    last = np.full(len(rest), len(indices))
    return known + sparse.csr_array((rest, last, np.arange(len(rest) + 1)), shape)


def is_sparse_text(line: str) -> bool:
    return re.match(rf"\s*{NUMBER}\s+(\d+|qid):[-+.\deE]+(\s|#|$)", line) is not None


def read_rows(lines: Iterable[str], labels: int = 1, first_line: int = 1) -> Iterator[SparseRows]:
    """Chunks of rows. Comments, blank lines, `qid:` fields and unsorted indices are allowed."""
    chunk: list[str] = []
    size = 0
    for line in lines:
        chunk.append(line)
        size += len(line) + 8
        if size >= CHUNK_CHARACTERS:
            yield _parse(chunk, first_line, labels)
            first_line, chunk, size = first_line + len(chunk), [], 0
    yield _parse(chunk, first_line, labels)


@cache
def _grammar(labels: int) -> re.Pattern[str]:
    front = rf"(?:{NUMBER}(?!\S)\s*+){{{labels}}}"
    return re.compile(rf"\s*+{front}(?:\d++:{NUMBER}(?!\S)\s*+)*+", re.ASCII)


def _parse(lines: list[str], first_line: int, labels: int) -> SparseRows:
    kept, numbers, grammar = [], [], _grammar(labels)
    for number, line in enumerate(lines, first_line):
        if not grammar.fullmatch(line):
            line = _IGNORED.sub(" ", line)
            if not line.strip():
                continue
            if not grammar.fullmatch(line):
                good = grammar.match(line)
                word = (line[good.end() if good else 0 :].split() or [""])[0]
                raise BadLine(
                    number, f"expected {'index:value' if good else 'a number'} at {word[:40]!r}"
                )
        elif not line.strip():
            continue
        kept.append(line)
        numbers.append(number)
    counts = np.array([line.count(":") for line in kept], np.int64)
    words = np.fromstring(" ".join(kept).replace(":", " "), sep=" ") if kept else np.empty(0)
    starts = bounds_of(labels + 2 * counts)
    is_label = np.zeros(len(words), np.bool_)
    is_label[starts[:-1, None] + np.arange(labels)] = True
    indices, values = words[~is_label].reshape(-1, 2).T
    ends = bounds_of(counts)

    def refuse(faults: Array, bounds: Array, reason: str) -> None:
        if faults.any():
            raise BadLine(numbers[bounds.searchsorted(faults.argmax(), "right") - 1], reason)

    refuse(indices > LARGEST_INDEX, ends, f"an index is past the limit of {LARGEST_INDEX:,}")
    refuse(~np.isfinite(words), starts, "a number is too large")
    X = _matrix(values.copy(), indices.astype(np.int64), ends)
    X.sort_indices()
    keys = Ragged(X.indices, ends).spread(np.arange(len(counts)) << 32) + X.indices
    refuse(keys[1:] == keys[:-1], ends, "an index appears twice")
    return SparseRows(words[is_label].reshape(len(kept), labels), X, np.array(numbers, np.int64))


def written_rows(labels: Array, X: Rows, number: str | None = None) -> Iterator[str]:
    """Lines as LIBSVM writes them. By default a value has the fewest digits that keep it."""
    pair, indices, values = f"%d:{number or '%r'} ", X.indices.tolist(), X.data.tolist()
    for own, first, end in zip(labels.tolist(), X.indptr[:-1], X.indptr[1:], strict=True):
        features = (pair % item for item in zip(indices[first:end], values[first:end], strict=True))
        yield "".join([*(f"{label:.17g} " for label in own), *features, "\n"]).replace(".0 ", " ")
