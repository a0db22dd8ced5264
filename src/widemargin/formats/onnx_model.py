"""`to_onnx`: a fitted model as a graph of standard operators, all in float64."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin import __version__
from widemargin.backends.packing import LARGEST_NORM_IN_FLOAT64
from widemargin.estimators.base import Machine
from widemargin.estimators.landmarks import LandmarkFeatures
from widemargin.formats.files import Location, replacing
from widemargin.formats.onnx_graph import ROWS, Graph, Tensor
from widemargin.formats.onnx_inputs import PREPARERS, prepared, table_inputs
from widemargin.formats.table_model import TableModel
from widemargin.kernels.base import Kernel
from widemargin.kernels.formula import Base, Function, Measure, evaluate
from widemargin.problems.affine import Affine
from widemargin.problems.multiclass import (
    SUREST_PAIR,
    AllTogether,
    OneAgainstOne,
    OneAgainstRest,
    Scheme,
)
from widemargin.runtime.arrays import Array, Rows, bounds_of, densified

_LABEL_TYPES = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}


def to_onnx(model: Any, path: Location | None = None, *, dtype: Any = np.float64) -> Any:
    """Return an `onnx.ModelProto`, and write it to `path` if there is one.

    `dtype` is that of the numeric inputs. docs/onnx.md lists the inputs and outputs.
    """
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    graph, steps, notes = Graph(), _steps(model), {}
    if isinstance(model, TableModel):
        X = table_inputs(graph, model.inputs, dtype)
    else:
        X = graph.input("X", dtype, [ROWS, steps[0].n_features_in_]).cast(np.float64)
    machine = steps.pop() if isinstance(steps[-1], Machine) else None
    for step in steps:
        is_landmarks = isinstance(step, LandmarkFeatures)
        X = _kernel(step.kernel_, step.landmarks_, X) if is_landmarks else prepared(step, X)
    if machine is None:
        graph.output("features", X, np.float64, [ROWS, None])
    elif hasattr(machine, "classes_"):
        labels = _plain_labels(model.classes_)
        notes["classes"] = json.dumps(labels.tolist())
        _classify(machine, _scores(machine._model, X), labels)
    elif hasattr(machine, "offset_"):
        scores = _scores(machine._model, X)
        graph.output("prediction", (2 * (scores > 0) - 1).take(0).cast(np.int64), np.int64, [ROWS])
        _output("scores", scores, 1)
    else:
        _output("prediction", _scores(machine._model, X), len(machine._model.intercepts))
    built = graph.model(__version__, notes)
    if path is not None:
        with replacing(path) as file:
            file.write(built.SerializeToString())
    return built


def _steps(model: Any) -> list[Any]:
    """The fitted estimators inside any table model, search or pipeline, in order."""
    if isinstance(model, TableModel):
        return _steps(model.preparation) + _steps(model.machine)
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    if hasattr(model, "steps"):
        return [part for _, step in model.steps for part in _steps(step)]
    if model is None or (isinstance(model, str) and model == "passthrough"):
        return []
    if not (isinstance(model, Machine | LandmarkFeatures) or type(model) in PREPARERS):
        is_svm = type(model).__module__.startswith("sklearn.svm")
        remedy = " Convert scikit-learn's model with from_sklearn first." if is_svm else ""
        raise ValueError(f"The export to ONNX does not cover {type(model).__name__}.{remedy}")
    check_is_fitted(model)
    if (kernel := getattr(model, "kernel_", None)) is not None and not kernel.is_built_in:
        raise ValueError(f"ONNX cannot express the kernel {kernel!r}: it is your own Python code.")
    return [model]


def _plain_labels(labels: Array) -> Array:
    if labels.dtype.kind in _LABEL_TYPES:
        return labels.astype(_LABEL_TYPES[labels.dtype.kind])
    return labels.astype(str).astype(object)


def _output(name: str, columns: Tensor, count: int) -> None:
    """As `squeezed` does, a single column becomes a vector."""
    tensor, shape = (columns.take(0), [ROWS]) if count == 1 else (columns, [ROWS, count])
    columns.graph.output(name, tensor, np.float64, shape)


def _kernel(kernel: Kernel, vectors: Rows, X: Tensor) -> Tensor:
    X.graph.reserve(8 * vectors.shape[0] * vectors.shape[1])
    vectors, formula = densified(vectors), kernel.formula()
    takes_roots = any(getattr(step, "function", None) is Function.SQRT for step in formula)

    def measure(step: Measure) -> Tensor:
        own, rows = vectors, X
        if step.columns is not None:
            own, rows = vectors[:, step.columns], X.take(step.columns)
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
    if model.kernel is None:
        values = X.take(model.vectors)
    else:
        values = _kernel(model.kernel, model.vectors, X)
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
    """The outputs of `predict`, `decision_function` and `predict_proba`."""
    graph, count = scores.graph, len(labels)
    scheme = getattr(machine, "_scheme", None) or OneAgainstRest(count)
    calibration = getattr(machine, "_calibration", None)
    if calibration is not None:
        scores = _rivalry(scores, scheme) * calibration[0] + calibration[1]
    has_probabilities = calibration is not None or getattr(machine, "loss", "") == "logistic"
    if has_probabilities:
        ranks = by_class = _log_probabilities(scores, scheme)
    elif isinstance(scheme, OneAgainstOne):
        votes, by_class = _votes(scores, scheme)
        ranks = by_class if machine.break_ties else votes
    else:
        ranks = by_class = _both_sides(scores, scheme)
    winners = graph.apply("Gather", labels, ranks.then("ArgMax", axis=1, keepdims=0))
    graph.output("prediction", winners, labels.dtype, [ROWS])
    if isinstance(scheme, OneAgainstOne):
        shows_classes = machine.decision_function_shape == "ovr"
    else:
        shows_classes = calibration is not None and count > 2
    _output("scores", *((by_class, count) if shows_classes else (scores, len(scheme.positive))))
    if has_probabilities:
        _output("probabilities", graph.exp(by_class), count)


def _both_sides(scores: Tensor, scheme: Scheme) -> Tensor:
    return (scores * -1).beside(scores) if scheme.classes == 2 else scores


def _rivalry(scores: Tensor, scheme: Scheme) -> Tensor:
    if not isinstance(scheme, AllTogether) or scheme.classes == 2:
        return scores
    others = scores.take([np.delete(scheme.positive, own) for own in scheme.positive])
    return scores - others.reduce("Max", axis=2, keep=False)


def _pair_table(firsts: Tensor, seconds: Tensor, scheme: OneAgainstOne) -> Tensor:
    """For each row, what class i has from its pair with class j; zero where they are the same."""
    pairs = np.arange(len(scheme.positive))
    places = np.full((scheme.classes, scheme.classes), 2 * len(pairs))
    places[scheme.positive, scheme.negative] = pairs
    places[scheme.negative, scheme.positive] = pairs + len(pairs)
    return firsts.beside(seconds, firsts.take([0]) * 0.0).take(places)


def _votes(scores: Tensor, scheme: OneAgainstOne) -> tuple[Tensor, Tensor]:
    """The votes, and `OneAgainstOne.class_scores`."""
    wins = scores > 0
    votes = _pair_table(wins, 1 - wins, scheme).reduce("Sum", axis=2, keep=False)
    confidence = _pair_table(scores, scores * -1, scheme).reduce("Sum", axis=2, keep=False)
    return votes, votes + confidence / (3 * (confidence.then("Abs") + 1))


def _log_probabilities(log_odds: Tensor, scheme: Scheme) -> Tensor:
    if isinstance(scheme, OneAgainstOne):
        return _coupled(log_odds, scheme).then("LogSoftmax", axis=1)
    return _log_expit(_both_sides(log_odds, scheme)).then("LogSoftmax", axis=1)


def _log_expit(odds: Tensor) -> Tensor:
    return odds.then("Min", np.array(0.0)) - (1 + (odds.then("Abs") * -1).then("Exp")).then("Log")


def _coupled(log_odds: Tensor, scheme: OneAgainstOne) -> Tensor:
    """The system of `OneAgainstOne.log_probabilities`. ONNX has no solver, so it is eliminated."""
    chances = _log_expit(log_odds).then("Exp").clip(SUREST_PAIR, 1 - SUREST_PAIR)
    wins, identity = _pair_table(chances, 1 - chances, scheme), np.eye(scheme.classes)
    system = 1 - wins * wins.then("Transpose", perm=[0, 2, 1]) + wins.reduce("SumSquare") * identity
    system = system.beside(system.take([0], axis=2) * 0.0 + 1, axis=2)
    for k in range(scheme.classes):  # it is positive definite, so no pivot need be sought
        row = system.take([k]) / system.take([k]).take([k], axis=2)
        system = system - (system.take([k], axis=2) - identity[:, k : k + 1]) * row
    return system.take(scheme.classes, axis=2).then("Max", np.array(1e-15)).then("Log")
