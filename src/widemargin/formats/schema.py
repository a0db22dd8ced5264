"""What a file's columns mean, and how its cells become numbers for a model."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from widemargin.formats import spellings
from widemargin.formats.cells import Cells
from widemargin.formats.files import FileError
from widemargin.formats.sparse_text import NUMBER, BadLine, SparseRows, narrowed
from widemargin.formats.spellings import Ambiguous, are_gaps, as_text, distinct, folded
from widemargin.runtime.arrays import Array, Rows

UNSEEN = -1.0  # the code of a category that training did not have
# A column of numbers with more different words than this, or with a word in place of one of a few
# common values ("3+"), is text. With fewer it has mistakes.
MOST_STRAY_WORDS, FEW_VALUES, COMMON_SHARE = 10, 8, 0.05


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "date" or "category"
    #: For each category in order, its spellings in the training file, the commonest first.
    categories: list[list[str]] = field(default_factory=list)
    #: Whether the categories are numbers, so that 1 and 1.0 are the same.
    is_numeric: bool = False
    date_order: str | None = None  # of the training file

    @property
    def labels(self) -> list[str]:
        return [spelled[0] for spelled in self.categories]

    def read(self, cells: Cells) -> Array:
        """Numbers, days since 1970 or category codes, with NaN for a gap."""
        if self.kind == "category":
            found, keys, places = _keys(cells, self.name, self.is_numeric)
            exact, alike = self._codes
            pairs = zip(found, keys, strict=True)
            codes = np.array([exact.get(cell, alike.get(key, UNSEEN)) for cell, key in pairs])
            return np.where(are_gaps(found, cells.spelling.gaps), np.nan, codes)[places]
        values, is_bad = values_of(cells, self.name, self.kind, self.date_order)
        if is_bad.any():
            remedy = "Correct it or, if it stands for a gap, give it with --missing"
            raise cells.fault(self.name, int(is_bad.argmax()), f"is not a {self.kind}. {remedy}")
        return values

    @cached_property
    def _codes(self) -> tuple[dict[str, float], dict[str | float, float]]:
        """By the very spelling, and by what any other spelling is compared by."""
        labels = np.array(self.labels, spellings.TEXT)
        keys = _keys_of(labels, self.is_numeric, spellings.Spelling("."))
        exact = {} if self.is_numeric else {label: float(k) for k, label in enumerate(self.labels)}
        return exact, {key: float(code) for code, key in enumerate(keys)}


def values_of(cells: Cells, name: str, kind: str, order: str | None = None) -> tuple[Array, Array]:
    """A column as numbers or dates, and a mask of the cells that are neither that nor a gap."""
    column = cells.columns[cells.place(name)]
    try:
        if kind == "date":
            return spellings.days(column, cells.spelling, order)
        return spellings.numbers(column, cells.spelling)
    except Ambiguous as doubt:
        raise cells.fault(name, doubt.place, str(doubt)) from None


def _keys_of(text: Array, is_numeric: bool, spelling: spellings.Spelling) -> list[str | float]:
    values = spellings.numbers(text, spelling)[0] if is_numeric else np.full(len(text), np.nan)
    # Past 2⁵³, two different whole numbers may be the same float.
    return [
        v if abs(v) < 2**53 else folded(cell) for cell, v in zip(text, values.tolist(), strict=True)
    ]


def _keys(cells: Cells, name: str, is_numeric: bool) -> tuple[list[str], list[str | float], Array]:
    """The different cells, what each is compared by, and each row's number among them."""
    found, places = distinct(as_text(cells.columns[cells.place(name)]))
    spelling = spellings.Spelling(cells.spelling.decimal or ".")
    return found, _keys_of(np.array(found, spellings.TEXT), is_numeric, spelling), places


def category_of(
    cells: Cells, name: str, note: Callable[[str], None], exact: bool = False
) -> Column:
    """Unless `exact`, words that differ only in letter case, spaces or a full stop are one."""
    found, keys, places = _keys(cells, name, True)
    is_gap, counts = are_gaps(found, cells.spelling.gaps), np.bincount(places, minlength=len(found))
    is_numeric = all(isinstance(key, float) or gap for key, gap in zip(keys, is_gap, strict=True))
    keys = keys if is_numeric else [cell if exact else folded(cell) for cell in found]
    groups: dict[str | float, list[str]] = {}
    for k in sorted((~is_gap).nonzero()[0], key=lambda k: (-counts[k], found[k])):
        groups.setdefault(keys[k], []).append(found[k])
    for key, spelled in groups.items():
        if isinstance(key, float) and not re.fullmatch(NUMBER, spelled[0]):
            spelled.insert(0, spellings.cell_text(key))  # a label is kept in the plainest form
    if not is_numeric and (merged := [same for same in groups.values() if len(same) > 1]):
        note(
            f"In {name!r}, spellings such as {merged[0][0]!r} and {merged[0][1]!r} count as one. "
            "To keep them apart, name the column with --category."
        )
    return Column(name, "category", [groups[key] for key in sorted(groups)], is_numeric)


def column_of(cells: Cells, name: str, note: Callable[[str], None]) -> Column:
    """The kind that most of the cells are. Others among numbers or dates are an error."""
    column = cells.columns[cells.place(name)]
    if column.dtype.kind == "M":
        return Column(name, "date")
    values, is_bad = values_of(cells, name, "number")
    known, kind = values[~np.isnan(values)], "number"
    may_be_dates = len(known) and known.min() >= 19000101 and known.max() <= 20991231
    if may_be_dates or is_bad.sum() > len(known):
        days, is_not_date = values_of(cells, name, "date")
        most_strays = is_bad.sum() if may_be_dates else np.count_nonzero(~np.isnan(days))
        if is_not_date.sum() <= most_strays:
            known, is_bad, kind = days[~np.isnan(days)], is_not_date, "date"
    if not is_bad.any():
        return Column(name, kind, date_order=cells.spelling.dates if kind == "date" else None)
    words = Counter(as_text(column[is_bad]).tolist())
    is_scale = len(np.unique(known)) <= FEW_VALUES
    if is_bad.sum() <= len(known) or (not is_scale and len(words) <= MOST_STRAY_WORDS):
        is_scale &= min(words.values()) >= max(3, COMMON_SHARE * len(column))
        is_text = len(words) > MOST_STRAY_WORDS and is_bad.sum() > COMMON_SHARE * len(column)
        if not (is_scale or is_text):
            raise cells.fault(
                name, int(is_bad.argmax()),
                f"stands among {kind}s. Correct it, give it with --missing if it stands for a gap, "
                "or name the column with --category",
            )  # fmt: skip
        note(f"{name!r} mixes {kind}s with words such as {next(iter(words))!r}: it is a category.")
    elif len(words) > FEW_VALUES and all(map(spellings.has_unit, words)):
        raise cells.fault(
            name, int(is_bad.argmax()),
            "is a number with a unit. Remove the units, or name the column with --category",
        )  # fmt: skip
    return category_of(cells, name, note)


@dataclass(frozen=True)
class NamedColumns:
    """The inputs of a model that was trained on a table."""

    columns: list[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def kinds(self) -> list[str]:
        return [column.kind for column in self.columns]

    def read(self, cells: Cells | SparseRows) -> Rows:
        if not isinstance(cells, Cells):
            raise FileError("This is a LIBSVM file, but the model was trained on named columns.")
        out = np.empty((len(cells.lines), len(self.columns)))
        for place, column in enumerate(self.columns):
            out[:, place] = column.read(cells)
        return out


@dataclass(frozen=True, eq=False)
class NumberedColumns:
    """The inputs of a model that knows its features by number, as in a LIBSVM file."""

    indices: Array
    is_dense: bool
    is_zero_based: bool
    #: Whether other indices are an error. If not, they are features that training never saw.
    is_complete: bool = False

    @property
    def names(self) -> list[str]:
        return []

    @property
    def kinds(self) -> list[str]:
        return ["number"] * len(self.indices) if self.is_dense else []

    def read(self, rows: Cells | SparseRows) -> Rows:
        if isinstance(rows, Cells):
            return self._by_position(rows)
        indices = rows.X.indices
        if not self.is_zero_based and not indices.all():
            raise BadLine(rows.line_of(indices.argmin()), "index 0 needs --zero-based")
        if self.is_complete and indices.max(initial=0) > self.indices[-1]:
            reason = f"the model has no feature {indices.max()}"
            raise BadLine(rows.line_of(indices.argmax()), reason)
        X = narrowed(rows.X, self.indices)[:, :-1]
        return X.toarray() if self.is_dense else X

    def _by_position(self, cells: Cells) -> Rows:
        if not self.is_complete:
            raise FileError("This is a table, but the model was trained on a LIBSVM file.")
        if len(cells.names) != len(self.indices):
            raise FileError(
                f"The model has no column names, so the file must have just its "
                f"{len(self.indices)} columns, in order. It has {len(cells.names)}."
            )
        if header_is_numbers(cells):
            raise FileError("The first line holds numbers. If it is no header, give --no-header.")
        return NamedColumns([Column(name, "number") for name in cells.names]).read(cells)


def header_is_numbers(cells: Cells) -> bool:
    """Other than those that count the columns."""
    is_word = spellings.numbers(np.array(cells.names, spellings.TEXT), spellings.Spelling("."))[1]
    counted = [str(k) for k in range(len(cells.names) + 1)]
    return not is_word.any() and cells.names not in (counted[1:], counted[:-1])


def label_cells(rows: SparseRows, name: str) -> Cells:
    """A LIBSVM file's labels as a table of one column."""
    return Cells([name], [rows.labels[:, 0]], rows.lines, spellings.Spelling("."))
