"""`widemargin predict`: a line of output for each row, a chunk at a time."""

import csv
import io
import json
import re
import sys
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from widemargin.cli.messages import check_outputs, plain, say
from widemargin.estimators.base import team_of
from widemargin.formats.cells import Cells
from widemargin.formats.files import replacing
from widemargin.formats.reading import Reading
from widemargin.formats.saved import load
from widemargin.formats.schema import UNSEEN, NumberedColumns
from widemargin.formats.sparse_text import NUMBER, SparseRows
from widemargin.formats.spellings import as_text
from widemargin.formats.table_model import TableModel
from widemargin.formats.tables import read_chunks
from widemargin.runtime.arrays import Rows

_FORMULA = re.compile(rf"(?!{NUMBER}$)\s*[=+\-@].", re.DOTALL)


def load_for_use(
    path: str, reading: Reading, jobs: int | None, device: str
) -> tuple[TableModel, Reading]:
    """The model, and how to read a file for it."""
    model = TableModel.around(load(path), reading.zero_based)
    inputs = model.inputs
    if reading.zero_based and isinstance(inputs, NumberedColumns) and not inputs.is_zero_based:
        inputs = replace(inputs, indices=inputs.indices - 1, is_zero_based=True)
        model = replace(model, inputs=inputs)
    if jobs == 0:
        raise ValueError("--jobs cannot be 0.")
    machine = model.final_machine
    machine.n_jobs = jobs
    if hasattr(machine, "device"):
        machine.device = device
        team_of(machine)  # a GPU that was asked for and is missing is an error here
    elif device != "cpu":
        raise ValueError(f"--device does not apply to {type(machine).__name__}.")
    return model, replace(reading, missing=(*model.missing, *reading.missing))


def run(
    model: TableModel, path: str, reading: Reading, copied: tuple[str, ...], *,
    output: str | None, as_json: bool, scheduler: str | None, spared: str,
) -> None:  # fmt: skip
    check_outputs([None if output == "-" else output], spared=[path, spared])
    names = [*copied, model.target.name if model.target.name not in copied else "prediction"]
    if model.has_probabilities:
        names += [f"P({label})" for label in model.target.labels]
    write = partial(_json_lines if as_json else _csv_lines, model, copied, names)
    with ExitStack() as stack:
        texts: Iterable[str]
        if scheduler:
            from widemargin.cli import cluster

            stack.enter_context(cluster.connected(scheduler))
            texts = cluster.map_pieces(write, path, reading)
        else:
            texts = map(write, read_chunks(path, reading, [*model.inputs.names, *copied], say))
        file = (
            stack.enter_context(replacing(output))
            if output not in (None, "-")
            else sys.stdout.buffer
        )
        header = "" if as_json else _as_csv([list(map(_defused, names))])
        for text in texts:  # the header waits, so that a bad file gives no output at all
            text, header = header + text, ""
            file.write(
                ("\n".join(map(plain, text.split("\n"))) if file.isatty() else text).encode()
            )


def features_of(model: TableModel, rows: Cells | SparseRows) -> Rows:
    X = model.inputs.read(rows)
    for place, (name, kind) in enumerate(zip(model.inputs.names, model.inputs.kinds, strict=False)):
        if kind == "category" and (X[:, place] == UNSEEN).any():
            message = f"{name!r} has values that training never saw. They count as rare ones."
            warnings.warn(message, stacklevel=2)
    return model.prepared(X)


def _columns(model: TableModel, copied: tuple[str, ...], rows: Cells | SparseRows) -> list[Any]:
    """The copied cells, the answers, and each class's probabilities."""
    if copied and not isinstance(rows, Cells):
        raise ValueError("A LIBSVM file has no named columns to --copy.")
    features = features_of(model, rows)
    if not features.shape[0]:
        return [[] for _ in range(len(copied) + 1)]
    columns = [
        as_text(rows.columns[rows.place(n)]).tolist() for n in copied if isinstance(rows, Cells)
    ]
    answers = model.answers(features)
    if answers.ndim > 1:
        raise ValueError("A model with several targets can only be used from Python.")
    chances = model.probabilities(features).T.tolist() if model.has_probabilities else []
    return [*columns, answers.tolist(), *chances]


def _defused(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if _FORMULA.match(text) else text


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _csv_lines(
    model: TableModel, copied: tuple[str, ...], names: list[str], rows: Cells | SparseRows
) -> str:
    columns, place = _columns(model, copied, rows), len(copied)
    columns[:place] = [map(_defused, column) for column in columns[:place]]
    if model.is_classifier:
        columns[place] = map(list(map(_defused, model.target.labels)).__getitem__, columns[place])
    columns[place + 1 :] = [map("{:.6g}".format, column) for column in columns[place + 1 :]]
    return _as_csv(zip(*columns, strict=True))


def _json_lines(
    model: TableModel, copied: tuple[str, ...], names: list[str], rows: Cells | SparseRows
) -> str:
    columns, place = _columns(model, copied, rows), len(copied)
    if model.is_classifier:
        columns[place] = model.classes_[np.array(columns[place], np.int64)].tolist()
    lines = (json.dumps(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True))
    return "".join(line + "\n" for line in lines)
