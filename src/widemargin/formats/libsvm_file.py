"""LIBSVM's model file, as it stands: its own order of labels and its own signs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from widemargin.formats import files
from widemargin.formats.files import FileError, Location
from widemargin.formats.sparse_text import (
    NUMBER,
    BadLine,
    SparseRows,
    narrowed,
    read_rows,
    written_rows,
)
from widemargin.kernels.base import Kernel
from widemargin.kernels.standard import as_kernel
from widemargin.runtime.arrays import Array, Ragged, Rows, bounds_of

MACHINES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS = {  # and the parameters of each
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
DENSITY_MARKS = 10
LARGEST_WHOLE = 2**31 - 1
_WHOLE = ("degree", "nr_class", "total_sv", "label", "nr_sv")
_LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")  # in the file's order
_OF_CLASSES = ("label", "nr_sv", "probB")


def kernel_name(kernel_type: str) -> str:
    """As an estimator's `kernel`."""
    return "poly" if kernel_type == "polynomial" else kernel_type


def _none() -> Array:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class LibsvmFile:
    """The fields have the file's names. A score is `Σ coefficient · K - rho`.

    A pair's score is positive for the earlier of its labels. Column `j` of `vectors` is index `j`.
    """

    svm_type: str
    kernel_type: str
    rho: Array
    coefficients: Array  # (vectors, classes - 1)
    vectors: Rows
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    label: Array = field(default_factory=_none)
    nr_sv: Array = field(default_factory=_none)
    probA: Array | None = None
    probB: Array | None = None
    prob_density_marks: Array | None = None

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.endswith("svc")

    @property
    def is_regression(self) -> bool:
        return self.svm_type.endswith("svr")

    @property
    def is_precomputed(self) -> bool:
        return self.kernel_type == "precomputed"

    @property
    def kernel(self) -> Kernel | None:
        if self.is_precomputed:
            return None
        return as_kernel(kernel_name(self.kernel_type), self.gamma, self.degree, self.coef0)

    @property
    def has_probabilities(self) -> bool:
        return (self.prob_density_marks if self.svm_type == "one_class" else self.probA) is not None

    @property
    def indices_used(self) -> Array:
        """The vectors' sorted features or, with a precomputed kernel, their serial numbers."""
        return np.unique(self.serials if self.is_precomputed else self.vectors.indices)

    @property
    def serials(self) -> Array:
        return self.vectors.data[self.vectors.indices == 0].astype(np.int64)

    def vectors_over(self, indices: Array) -> Rows:
        """The vectors for rows that were `narrowed` to these indices."""
        if self.is_precomputed:
            return indices.searchsorted(self.serials)
        return narrowed(self.vectors, indices)

    def reordered(self, order: Array) -> "LibsvmFile":
        """The same model with its labels as `label[order]`."""
        count, edges = len(order), bounds_of(self.nr_sv)
        pairs = np.zeros((count, count), np.int64)
        pairs[np.triu_indices(count, 1)] = np.arange(len(self.rho))
        first, second = order[np.stack(np.triu_indices(count, 1))]
        old_pairs, signs = (pairs + pairs.T)[first, second], np.sign(second - first)
        rows, coefficients = Ragged.ranges(edges[order], edges[order + 1]), []
        for new, old in enumerate(order):
            rivals = np.delete(order, new)  # a vector has a column for each, in order
            is_swapped = (rivals < old) != (np.arange(count - 1) < new)
            own = self.coefficients[rows.segment(new)][:, rivals - (rivals > old)]
            coefficients.append(np.where(is_swapped, -own, own) + 0.0)
        return replace(
            self, label=self.label[order], nr_sv=self.nr_sv[order], rho=signs * self.rho[old_pairs],
            coefficients=np.concatenate(coefficients), vectors=self.vectors[rows.items],
            probA=None if self.probA is None else self.probA[old_pairs],
            probB=None if self.probB is None else signs * self.probB[old_pairs],
        )  # fmt: skip

    def write(self, path: Location) -> None:
        header: dict[str, Any] = {name: getattr(self, name) for name in KERNELS[self.kernel_type]}
        header |= {"nr_class": self.coefficients.shape[1] + 1, "total_sv": len(self.coefficients)}
        lists = (name for name in _LISTS if self.is_classifier or name not in _OF_CLASSES)
        header |= {name: getattr(self, name) for name in lists if getattr(self, name) is not None}
        lines = [f"svm_type {self.svm_type}\n", f"kernel_type {self.kernel_type}\n"]
        for name, values in header.items():
            lines.append(name + "".join(f" {v:.17g}" for v in np.atleast_1d(values)) + "\n")
        with files.replacing(path) as file:
            rows = written_rows(self.coefficients, self.vectors)
            file.writelines(map(str.encode, chain(lines, ["SV\n"], rows)))

    @classmethod
    def read(cls, path: Location) -> "LibsvmFile":
        with files.opened(path) as stream:
            lines = _whole_lines(files.lines_of(stream, "latin-1"))
            header, line = _read_header(lines)
            count, columns = header.pop("total_sv"), header.pop("nr_class") - 1
            try:
                rows = SparseRows.join(read_rows(lines, columns, line + 1))
            except BadLine as error:
                raise FileError(f"The model file is damaged. {error}") from None
        if len(rows.lines) != count:
            last = rows.lines[min(count, len(rows.lines) - 1)] if len(rows.lines) else line
            raise _damage(last, f"there are {len(rows.lines)} support vectors, not {count}")
        if header["kernel_type"] == "precomputed":
            serials = narrowed(rows.X, np.array([0])).toarray()[:, 0]
            if (is_bad := (serials < 1) | (serials > LARGEST_WHOLE) | (serials % 1 != 0)).any():
                raise _damage(rows.lines[is_bad.argmax()], "expected 0:serial_number")
        return cls(**header, coefficients=rows.labels, vectors=rows.X)


def _damage(line: int, reason: str) -> FileError:
    return FileError(f"The model file is cut short or damaged at line {line}: {reason}.")


def _whole_lines(lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.endswith(("\n", "\r")):
            raise _damage(number, "the line has no end")
        yield line


def _read_header(lines: Iterator[str]) -> tuple[dict[str, Any], int]:
    """The fields, and the number of the line that ends them."""
    header: dict[str, Any] = {}
    places: dict[str, int] = {}
    number = 1
    for number, line in enumerate(lines, 1):
        name, *words = line.split() or [""]
        if name == "SV":
            _check_header(header, places, number)
            return header, number
        if name:
            header[name], places[name] = _field(name, words, number), number
    raise _damage(number, "it ends before the support vectors")


def _field(name: str, words: list[str], line: int) -> Any:
    if name in ("svm_type", "kernel_type"):
        if len(words) != 1 or words[0] not in (MACHINES if name == "svm_type" else KERNELS):
            raise _damage(line, f"unknown {name}")
        return words[0]
    if name not in (*_WHOLE, *_LISTS, "gamma", "coef0"):
        raise _damage(line, f"unknown text {name[:40]!r}")
    pattern = r"[-+]?\d{1,10}" if name in _WHOLE else NUMBER
    if not all(re.fullmatch(pattern, word) for word in words) or (
        name not in _LISTS and len(words) != 1
    ):
        raise _damage(line, f"{name} has a bad value")
    values = np.array(words, np.float64)
    is_signed = name not in ("degree", "nr_class", "total_sv", "nr_sv", "gamma")
    largest = LARGEST_WHOLE if name in _WHOLE else np.finfo(float).max
    if (np.abs(values) > largest).any() or (not is_signed and (values < 0).any()):
        raise _damage(line, f"{name} is out of range")
    values = values.astype(np.int64) if name in _WHOLE else values
    return values if name in _LISTS else values.item()


def _check_header(header: dict[str, Any], places: dict[str, int], end: int) -> None:
    is_classifier = header.get("svm_type") in MACHINES[:2]
    needed = ["svm_type", "kernel_type", "nr_class", "total_sv", "rho"]
    needed += [*KERNELS.get(header.get("kernel_type", ""), ()), *["label", "nr_sv"] * is_classifier]
    needed += ["probA", "probB"] * (is_classifier and bool({"probA", "probB"} & set(header)))
    if missing := [name for name in needed if name not in header]:
        raise _damage(end, f"{missing[0]} is missing")
    if not is_classifier and (strays := [name for name in _OF_CLASSES if name in header]):
        raise _damage(places[strays[0]], f"{strays[0]} is only for classification")
    count = header["nr_class"]
    if count < 1 or (count != 2 and not is_classifier):
        raise _damage(places["nr_class"], "nr_class is out of range")
    pairs = count * (count - 1) // 2
    for name, size in zip(_LISTS, (pairs, count, pairs, pairs, DENSITY_MARKS, count), strict=True):
        if name in header and len(header[name]) != size:
            raise _damage(places[name], f"{name} has {len(header[name])} values, not {size}")
    if is_classifier and header["nr_sv"].sum() != header["total_sv"]:
        raise _damage(places["nr_sv"], "nr_sv does not add up to total_sv")
    if is_classifier and len(set(header["label"])) < count:
        raise _damage(places["label"], "a label appears twice")
