"""The front of an ONNX graph: a table's columns, and the steps that prepare them."""

from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from widemargin.estimators.preparation import WAVE_HEIGHT, Operation, Preparation
from widemargin.formats.cells import Cells
from widemargin.formats.onnx_graph import ROWS, Graph, Tensor
from widemargin.formats.schema import UNSEEN, Column, NamedColumns, NumberedColumns
from widemargin.formats.spellings import GAPS, TEXT, Spelling
from widemargin.runtime.arrays import Array

#: Exact types, since a subclass may transform otherwise.
PREPARERS = (Preparation, StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)


def table_inputs(graph: Graph, inputs: NamedColumns | NumberedColumns, dtype: Any) -> Tensor:
    """What `inputs.read` gives."""
    if isinstance(inputs, NumberedColumns):
        places = inputs.indices - (not inputs.is_zero_based)
        return graph.input("X", dtype, [ROWS, int(places[-1]) + 1]).take(places).cast(np.float64)
    first, *others = (_column(graph, column, dtype) for column in inputs.columns)
    return first.beside(*others)


def _column(graph: Graph, column: Column, dtype: Any) -> Tensor:
    if column.kind == "category" and not column.is_numeric:
        return _word_codes(column, graph.input(column.name, object, [ROWS])).as_column()
    # Float32 would merge long codes, and put dates minutes off.
    own_type = dtype if column.kind == "number" else np.float64
    values = graph.input(column.name, own_type, [ROWS]).cast(np.float64).as_column()
    if column.kind != "category":
        return values
    known = np.array(column.labels, np.float64)
    codes = values.then("Equal", known).cast(np.float64) @ (np.arange(len(known)) - UNSEEN)[:, None]
    return values.then("IsNaN").then("Where", values, codes + UNSEEN)


def _word_codes(column: Column, words: Tensor) -> Tensor:
    """ONNX cannot fold text as the reader does, so the reader is asked about the usual forms."""
    seen = [*GAPS, "NaN", *(text for spelled in column.categories for text in spelled)]
    forms = (str, str.lower, str.upper, str.title, str.capitalize)
    spellings = sorted({form(text) for text in seen for form in forms})
    codes = np.append(_codes_of(column, spellings), UNSEEN)
    places = words.then(
        "LabelEncoder", domain="ai.onnx.ml", keys_strings=spellings,
        values_int64s=range(len(spellings)), default_int64=len(spellings),
    )  # fmt: skip
    return words.graph.apply("Gather", codes, places)


def _codes_of(column: Column, words: list[str]) -> Array:
    lines = np.arange(len(words))
    return column.read(Cells([column.name], [np.array(words, TEXT)], lines, Spelling(".")))


def prepared(step: Any, X: Tensor) -> Tensor:
    """What one of the `PREPARERS` makes of X."""
    if isinstance(step, Preparation):
        return X * step.factors_ if step.is_sparse_ else _features(step, X)
    if isinstance(step, StandardScaler):
        return (X - (step.mean_ if step.with_mean else 0)) / (step.scale_ if step.with_std else 1)
    if isinstance(step, RobustScaler):
        X = X - step.center_ if step.with_centering else X
        return X / step.scale_ if step.with_scaling else X
    X = X * step.scale_ + step.min_ if isinstance(step, MinMaxScaler) else X / step.scale_
    return X.clip(*getattr(step, "feature_range", (-1, 1))) if getattr(step, "clip", False) else X


def _features(step: Preparation, X: Tensor) -> Tensor:
    values = X.take(step.sources_)
    is_gap = values.then("IsNaN")
    filled = is_gap.then("Where", step.fills_[step.sources_], values)
    features = (filled - step.shifts_) * step.factors_
    others = {
        Operation.WAVE: WAVE_HEIGHT * features.then("Sin"),
        Operation.IS_GAP: is_gap.cast(np.float64),
        Operation.EQUALS: values.then("Equal", step.shifts_).cast(np.float64),
    }
    for operation, result in others.items():
        features = X.graph.apply("Where", step.operations_ == operation, result, features)
    return features
