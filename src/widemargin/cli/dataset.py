"""A training file as numbers: its target, its task, and the columns that are fit to use."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.cli.options import Roles
from widemargin.formats.cells import Cells, name_key
from widemargin.formats.reading import Reading
from widemargin.formats.schema import (
    Column,
    NamedColumns,
    NumberedColumns,
    category_of,
    column_of,
    header_is_numbers,
    label_cells,
    values_of,
)
from widemargin.formats.sparse_text import SparseRows
from widemargin.formats.spellings import are_gaps, as_text, distinct
from widemargin.formats.table_model import LABEL
from widemargin.formats.tables import read_chunks
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.memory import memory_budget

Note = Callable[[str], None]
MOST_BYTES, MOST_CELLS = 2**34, 10**9  # of a file that is trained on in one process
BYTES_PER_VALUE = 16  # of its text, of which several copies are alive at once
FEWEST_ROWS, MOST_WHOLE_CLASSES, MOST_CLASSES = 10, 20, 1000
WIDEST_TARGET = 1e50  # products of squares must stay within float64
DENSE_ABOVE = 0.25  # the share of a LIBSVM file's values that are not zero
UNIQUE_SHARE = 0.9  # of an identifier's values
ID_WORDS = frozenset({"id", "index", "key", "no", "nr", "#", "unnamed"})


@dataclass
class Dataset:
    inputs: NamedColumns | NumberedColumns
    target: Column
    X: Rows  # as `inputs` reads it
    y: Array  # values, or the codes of classes
    lines: Array

    @property
    def is_classification(self) -> bool:
        return self.target.kind == "category"

    @property
    def rows(self) -> int:
        return len(self.y)

    def for_fit(self, preparation: Any, left_out: Array) -> tuple[Any, Any]:
        """The features and targets of all but these rows."""
        kept = np.delete(np.arange(len(self.y)), left_out)
        return preparation.transform(self.X[kept]), self.y[kept]


def read_whole(path: str, roles: Roles, reading: Reading, note: Note) -> Cells | SparseRows:
    limit = "Train on a sample, or on Parquet files with --scheduler."
    if os.path.isfile(path) and os.path.getsize(path) > MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MOST_BYTES >> 30} GB. {limit}")
    names = [name for name in (roles.target, *roles.ignore, *roles.keep, *roles.category) if name]

    most = min(MOST_CELLS, memory_budget(None) // BYTES_PER_VALUE)
    chunks: list[Any] = []
    count = 0
    for chunk in read_chunks(path, reading, names, note):
        count += len(chunk.lines) * len(chunk.names) if isinstance(chunk, Cells) else chunk.X.nnz
        if count > most:
            raise ValueError(f"{path} has over {most:,} values, the limit for this memory. {limit}")
        chunks.append(chunk)
    return Cells.join(chunks) if isinstance(chunks[0], Cells) else SparseRows.join(chunks)


def dataset_of(
    rows: Cells | SparseRows, roles: Roles, reading: Reading, has_target: bool, note: Note
) -> Dataset:
    if isinstance(rows, SparseRows):
        if roles.target not in (None, LABEL) or roles.ignore or roles.keep or roles.category:
            raise ValueError("A LIBSVM file has no named columns: its label is the target.")
        cells, name = label_cells(rows, LABEL), LABEL
    elif has_target:
        if roles.target is None:
            raise ValueError(f"Name the column to predict with --target: one of {rows.names[:20]}.")
        name = rows.names[rows.place(roles.target)]
        cells = with_target(rows, name)
        if lost := len(rows.lines) - len(cells.lines):
            note(f"Left out {lost:,} of {len(rows.lines):,} rows, which have no {name!r}.")
    else:
        cells, name = rows, ""
        if header_is_numbers(cells):
            note("The first line holds numbers. If it is no header, give --no-header.")
    if len(cells.lines) < FEWEST_ROWS:
        raise ValueError(f"Training needs {FEWEST_ROWS} rows; {len(cells.lines)} can be used.")
    target, y = Column("inlier", "number"), np.zeros(len(cells.lines))
    if has_target:
        target = _target(cells, name, roles, note)
        y = target.read(cells).astype(np.int64 if target.kind == "category" else np.float64)
        if target.kind == "number" and not 1 / WIDEST_TARGET < np.ptp(y) < WIDEST_TARGET:
            raise ValueError(f"The target {name!r} spans {np.ptp(y):.0e}. Give it in other units.")
        if target.kind == "category" and len(lone := (np.bincount(y) == 1).nonzero()[0]):
            shown = [target.labels[code] for code in lone[:5]]
            note(f"One row is too few to learn a class from. Check the spelling of {shown}.")
    if isinstance(rows, SparseRows):
        indices = np.unique(rows.X.indices)
        if not len(indices):
            raise ValueError("The file has labels, but no features.")
        is_dense = rows.X.nnz > DENSE_ABOVE * len(y) * len(indices)
        numbered = NumberedColumns(indices, is_dense, reading.zero_based)
        return Dataset(numbered, target, numbered.read(rows), y, rows.lines)
    columns, X = _inputs(cells, name, target, y, roles, note)
    return Dataset(NamedColumns(columns), target, X, y, cells.lines)


def with_target(cells: Cells, name: str) -> Cells:
    column = cells.columns[cells.place(name)]
    if column.dtype.kind == "M":
        return cells.where(~np.isnan(column))
    values, is_word = values_of(cells, name, "number")
    if 2 * is_word.sum() < np.count_nonzero(~np.isnan(values)):  # among numbers, "-" is a gap too
        is_gap = np.isnan(values) & ~is_word
    else:
        found, places = distinct(as_text(column))
        is_gap = are_gaps(found, cells.spelling.gaps)[places]
    return cells.where(~is_gap) if is_gap.any() else cells


def _column(cells: Cells, name: str, is_category: bool, note: Note) -> Column:
    return (
        category_of(cells, name, note, exact=True) if is_category else column_of(cells, name, note)
    )


def _target(cells: Cells, name: str, roles: Roles, note: Note) -> Column:
    is_named = cells.place(name) in map(cells.place, roles.category)
    if roles.task == "regression":
        note(f"Regression of {name!r}, as asked.")
        target, count = Column(name, "number"), len(np.unique(Column(name, "number").read(cells)))
    else:
        target = _column(cells, name, is_named, note)
        if target.kind == "date":
            raise ValueError(f"The target {name!r} holds dates. It must hold numbers or labels.")
        values = np.unique(target.read(cells))
        count, is_whole = len(values), (values == values.round()).all()
        is_few = count == 2 or (is_whole and count <= min(MOST_WHOLE_CLASSES, len(cells.lines) / 3))
        if target.kind == "category" or is_few or roles.task:
            other = " For a quantity, give --task regression." * (
                target.kind == "number" and count > 2
            )
            if count > min(MOST_CLASSES, len(cells.lines) / 2):
                raise ValueError(
                    f"The target {name!r} has {count:,} different values in {len(cells.lines):,} "
                    f"rows: too many for classes. The limit is {MOST_CLASSES:,}, and half the rows."
                )
            target = target if target.kind == "category" else category_of(cells, name, note)
            note(f"Classification: {name!r} has {count} classes.{other * (not roles.task)}")
        else:
            other = " If they are classes, give --task classification." * bool(is_whole)
            note(f"Regression: {name!r} has {count:,} different numbers.{other}")
    if count < 2:
        raise ValueError(
            f"The target {name!r} is the same in every row, so there is nothing to learn."
        )
    return target


def _inputs(
    cells: Cells, name: str, target: Column, y: Array, roles: Roles, note: Note
) -> tuple[list[Column], Array]:
    ignored, kept, named = (
        {*map(cells.place, n)} for n in (roles.ignore, roles.keep, roles.category)
    )
    used, copies = [], []
    # In the order of their names, so that a file's own order of columns does not change the model.
    for place, own in sorted(enumerate(cells.names), key=lambda pair: name_key(pair[1])):
        if place in ignored or (name and place == cells.place(name)):
            continue
        column = _column(cells, own, place in named, note)
        values = column.read(cells)
        known = values[~np.isnan(values)]
        if not len(known) or (len(known) == len(values) and known.min() == known.max()):
            continue
        if place not in kept and _is_identifier(column, known):
            note(f"Left out {own!r}, which looks like an identifier. To use it, give --keep.")
        elif place not in kept and name and _repeats(column, values, target, y):
            copies.append((column, values))
        else:
            used.append((column, values))
    for column, _ in copies:
        verdict = (
            "It is left out; to use it, give --keep." if used else "It is all there is to use."
        )
        note(f"{column.name!r} repeats the target. {verdict}")
    if not (used := used or copies):
        raise ValueError("No column is left to learn from: each is constant, empty or left out.")
    return [column for column, _ in used], np.column_stack([values for _, values in used])


def _is_identifier(column: Column, known: Array) -> bool:
    if column.kind == "category":
        return len(column.categories) > UNIQUE_SHARE * len(known) >= FEWEST_ROWS - 1
    if column.kind == "date" or (known != known.round()).any() or len(known) < FEWEST_ROWS:
        return False
    words = re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])I[dD]", " id", column.name).casefold())
    share = len(np.unique(known)) / len(known)
    if ID_WORDS & {*words[:1], *words[-1:]} or words == ["column", "1"]:  # or it has no name
        return share > UNIQUE_SHARE
    return share == 1 and np.ptp(known) < len(known) / UNIQUE_SHARE and "year" not in words


def _repeats(column: Column, values: Array, target: Column, y: Array) -> bool:
    """Whether the column is the target under other names, or in other units."""
    is_known = ~np.isnan(values)
    values, y = values[is_known], y[is_known]
    if 2 * len(values) < len(is_known) or not (np.ptp(values) and np.ptp(y)):
        return False
    if target.kind == "number":
        scaled = [(v - v.min()) / np.ptp(v) for v in (values, y)]
        return column.kind == "number" and abs(np.corrcoef(*scaled)[0, 1]) > 1 - 1e-6
    of_class = np.full(len(target.categories), np.nan)
    of_class[y] = values
    present = of_class[~np.isnan(of_class)]
    return bool((of_class[y] == values).all()) and len(np.unique(present)) == len(present)
