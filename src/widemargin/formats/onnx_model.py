"""`to_onnx`: a fitted model as a graph of standard operators, all in float64."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin import __version__
from widemargin.backends.packing import LARGEST_NORM_IN_FLOAT64
from widemargin.estimators.base import Machine
from widemargin.estimators.landmarks import LandmarkFeatures
from widemargin.estimators.preparation import WAVE_HEIGHT, Operation, Preparation
from widemargin.formats.files import Location, replacing
from widemargin.formats.onnx_graph import Graph, Tensor
from widemargin.formats.schema import UNSEEN, Column, NumberedColumns
from widemargin.formats.spellings import GAPS
from widemargin.formats.table_model import TableModel
from widemargin.kernels.base import Kernel
from widemargin.kernels.formula import Base, Function, Measure, evaluate
from widemargin.problems.affine import Affine
from widemargin.problems.multiclass import SUREST_PAIR, AllTogether, OneAgainstOne, OneAgainstRest
from widemargin.runtime.arrays import Array, Rows, bounds_of, densified

ROWS = "rows"


def to_onnx(model: Any, path: Location | None = None, dtype: Any = np.float64) -> Any:
    """Return an `onnx.ModelProto`, and write it to `path` if there is one.

    `dtype` is that of the numeric inputs. docs/onnx.md lists the inputs and outputs.
    """
    graph, labels = Graph(), None
    if isinstance(model, TableModel):
        X, steps = _table_inputs(graph, model, dtype), [model.preparation, model.machine]
        labels = model.classes_ if model.is_classifier else None
    else:
        check_is_fitted(model)
        steps = _steps(model)
        _check_supported(steps)
        X = graph.input("X", dtype, [ROWS, model.n_features_in_]).cast(np.float64)
    for step in steps:
        if not isinstance(step, Machine):
            X = _transformed(step, X)
    if not isinstance(machine := steps[-1], Machine):
        graph.output("features", X, np.float64, [ROWS, None])
    elif hasattr(machine, "classes_"):
        _classify(
            machine, _scores(machine._model, X), machine.classes_ if labels is None else labels
        )
    else:
        scores = _scores(machine._model, X)
        if is_outlier_test := hasattr(machine, "offset_"):
            graph.output(
                "prediction", (2 * (scores > 0) - 1).take(0).cast(np.int64), np.int64, [ROWS]
            )
        _output(
            "scores" if is_outlier_test else "prediction", scores, len(machine._model.intercepts)
        )
    built = graph.model(__version__)
    if path is not None:
        with replacing(path) as file:
            file.write(built.SerializeToString())
    return built


def _steps(model: Any) -> list[Any]:
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    if hasattr(model, "steps"):
        return [
            part
            for _, step in model.steps
            if step not in (None, "passthrough")
            for part in _steps(step)
        ]
    return [model]


def _check_supported(steps: list[Any]) -> None:
    for step in steps:
        name, kernel = type(step).__name__, getattr(step, "kernel_", None)
        if not (
            isinstance(step, Machine | LandmarkFeatures | Preparation) or name == "StandardScaler"
        ):
            raise ValueError(f"The export to ONNX does not cover {name}.")
        if kernel is not None and not kernel.is_built_in:
            raise ValueError(
                f"ONNX cannot express the kernel {kernel!r}: it is your own Python code."
            )


def _output(name: str, columns: Tensor, count: int) -> None:
    """As `squeezed` does, a single column becomes a vector."""
    tensor, shape = (columns.take(0), [ROWS]) if count == 1 else (columns, [ROWS, count])
    columns.graph.output(name, tensor, np.float64, shape)


def _table_inputs(graph: Graph, model: TableModel, dtype: Any) -> Tensor:
    if isinstance(model.inputs, NumberedColumns):
        places = model.inputs.indices - (not model.inputs.is_zero_based)
        return graph.input("X", dtype, [ROWS, int(places[-1]) + 1]).take(places).cast(np.float64)
    first, *others = (
        _column(graph, c, dtype).then("Unsqueeze", np.array([1])) for c in model.inputs.columns
    )
    return first.beside(*others)


def _column(graph: Graph, column: Column, dtype: Any) -> Tensor:
    if column.kind != "category":
        return graph.input(column.name, dtype, [ROWS]).cast(np.float64)
    spelled = [sorted(GAPS | {"NaN"}), *column.categories]
    codes = np.array([np.nan, *range(len(column.categories)), UNSEEN])
    places = {
        form(text): place
        for form in (str.lower, str.upper, str.title, str)  # the exact spelling has the last word
        for place, texts in enumerate(spelled)
        for text in texts
        if len(text) != 1 or form is str
    }
    found = graph.input(column.name, object, [ROWS]).then(
        "LabelEncoder", domain="ai.onnx.ml", keys_strings=list(places),
        values_int64s=list(places.values()), default_int64=len(spelled),
    )  # fmt: skip
    return graph.apply("Gather", codes, found)


def _transformed(step: Any, X: Tensor) -> Tensor:
    if isinstance(step, LandmarkFeatures):
        return _kernel(step.kernel_, step.landmarks_, X)
    if not isinstance(step, Preparation):
        return (X - (step.mean_ if step.with_mean else 0)) / (step.scale_ if step.with_std else 1)
    if step.is_sparse_:
        return X * step.factors_
    values = X.take(step.sources_)
    is_gap = values.then("IsNaN")
    scaled = (
        is_gap.then("Where", step.fills_[step.sources_], values) - step.shifts_
    ) * step.factors_
    for operation, result in (
        (Operation.WAVE, WAVE_HEIGHT * scaled.then("Sin")),
        (Operation.IS_GAP, is_gap.cast(np.float64)),
        (Operation.EQUALS, values.then("Equal", step.shifts_).cast(np.float64)),
    ):
        scaled = X.graph.apply("Where", step.operations_ == operation, result, scaled)
    return scaled


def _kernel(kernel: Kernel, vectors: Rows, X: Tensor) -> Tensor:
    X.graph.reserve(8 * vectors.shape[0] * vectors.shape[1])
    vectors, formula = densified(vectors), kernel.formula()
    takes_roots = any(getattr(step, "function", None) is Function.SQRT for step in formula)

    def measure(step: Measure) -> Tensor:
        own, rows = (
            (vectors, X)
            if step.columns is None
            else (vectors[:, step.columns], X.take(step.columns))
        )
        if step.base is Base.DOT:
            return rows @ (own * step.stretch**2).T
        centre = np.median(own, axis=0)  # an offset would cancel the digits of a distance
        own, rows = (own - centre) * step.stretch, (rows - centre) * step.stretch
        norms, is_l1 = (own**2).sum(axis=1), step.base is Base.L1_DISTANCE
        if is_l1 or takes_roots or norms.max() > LARGEST_NORM_IN_FLOAT64:
            return rows.for_each_row(
                lambda row: (row - own).reduce("L1" if is_l1 else "SumSquare", keep=False)
            )
        return rows @ (-2 * own.T) + norms + rows.reduce("SumSquare")

    return evaluate(formula, measure, X.graph)


def _scores(model: Any, X: Tensor) -> Tensor:
    if isinstance(model, Affine):
        return X @ model.weights.T + model.intercepts
    if not len(model.coefficients):
        return X.take([0]) * 0.0 + model.intercepts
    values = (
        X.take(model.vectors) if model.kernel is None else _kernel(model.kernel, model.vectors, X)
    )
    if model.class_sizes is None:
        return values @ model.coefficients + model.intercepts
    count, edges = len(model.class_sizes), pairwise(bounds_of(model.class_sizes))
    one, *others = (values.take(range(a, b)) @ model.coefficients[a:b] for a, b in edges)
    sums, (first, second) = one.beside(*others), np.triu_indices(count, 1)
    return (
        sums.take(first * (count - 1) + second - 1)
        + sums.take(second * (count - 1) + first)
        + model.intercepts
    )


def _classify(machine: Any, scores: Tensor, labels: Array) -> None:
    graph, count = scores.graph, len(labels)
    scheme = getattr(machine, "_scheme", None) or OneAgainstRest(count)
    is_pairwise, shown, logs = isinstance(scheme, OneAgainstOne), scores, None
    if (calibration := getattr(machine, "_calibration", None)) is not None:
        shown = (
            _rivalry(scores, count) if isinstance(scheme, AllTogether) else scores
        ) * calibration[0] + calibration[1]
    ranks = (shown * -1).beside(shown) if count == 2 else shown
    if hasattr(machine, "predict_proba"):
        unscaled = _coupled(shown, scheme) if is_pairwise else _log_expit(ranks)
        ranks = logs = unscaled.then("LogSoftmax", axis=1)
    elif is_pairwise:
        signs = scheme.signs(np.arange(count)).T
        ranks, confidence = (scores > 0) @ signs + (signs < 0).sum(axis=0), scores @ signs
        logs = ranks + confidence / (3 * (confidence.then("Abs") + 1))
        ranks = logs if machine.break_ties else ranks
    has_class_scores = count > 2 and (is_pairwise or calibration is not None)
    if (
        logs is not None
        and has_class_scores
        and not (is_pairwise and machine.decision_function_shape == "ovo")
    ):
        shown, width = logs, count
    else:
        width = len(scheme.positive)
    labels = labels.astype(
        {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}.get(labels.dtype.kind, str)
    )
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    graph.output(
        "prediction",
        graph.apply("Gather", labels, ranks.then("ArgMax", axis=1, keepdims=0)),
        labels.dtype,
        [ROWS],
    )
    _output("scores", shown, width)
    if hasattr(machine, "predict_proba"):
        _output("probabilities", graph.exp(ranks), count)


def _rivalry(scores: Tensor, count: int) -> Tensor:
    if count == 2:
        return scores
    others = scores.take([np.delete(np.arange(count), own) for own in range(count)])
    return scores - others.reduce("Max", axis=2, keep=False)


def _log_expit(odds: Tensor) -> Tensor:
    return odds.then("Min", np.array(0.0)) - (1 + (odds.then("Abs") * -1).then("Exp")).then("Log")


def _coupled(log_odds: Tensor, scheme: OneAgainstOne) -> Tensor:
    """The system of `OneAgainstOne.log_probabilities`. ONNX has no solver, so it is eliminated."""
    count, pairs = scheme.classes, np.arange(len(scheme.positive))
    chances = (
        _log_expit(log_odds)
        .then("Exp")
        .then("Clip", np.array(SUREST_PAIR), np.array(1 - SUREST_PAIR))
    )
    places = np.full((count, count), 2 * len(pairs))
    places[scheme.positive, scheme.negative], places[scheme.negative, scheme.positive] = (
        pairs,
        pairs + len(pairs),
    )
    both = chances.beside(1 - chances, chances.take([0]) * 0.0)
    wins, identity = both.take(places), np.eye(count)
    system = 1 - wins * both.take(places.T) + wins.reduce("SumSquare") * identity
    system = system.beside(system.take([0], axis=2) * 0.0 + 1, axis=2)
    for k in range(count):  # it is positive definite, so no pivot need be sought
        row = system.take([k]) / system.take([k]).take([k], axis=2)
        system = system - (system.take([k], axis=2) - identity[:, k : k + 1]) * row
    return system.take(count, axis=2).then("Max", np.array(1e-15)).then("Log")
