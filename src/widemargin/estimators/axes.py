"""The axes of a search: those that the user gave, and others that start from the data."""

from typing import Any

import numpy as np

from widemargin.kernels import Kernel, Laplacian, Linear
from widemargin.problems.folds import Fold
from widemargin.problems.refinement import Axis
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.threads import Team

ROWS_FOR_DISTANCES = 200


def axes_of(search: Any, model: Any, fold: Fold, targets: Array | None) -> dict[str, Axis]:
    """For one plain estimator, judged by one fold's training rows. Classes have no `targets`."""
    kernel, training = model._chosen_kernel(), fold.training
    has_gamma = hasattr(kernel, "gamma")
    if search.gammas is not None and not has_gamma:
        raise ValueError(f"gammas was given, but the kernel {model.kernel!r} has no gamma.")
    used = np.unique(training.owners[fold.weights > 0])
    sample = training.firsts[used[:: 1 + len(used) // ROWS_FOR_DISTANCES]]
    spread = 1.0 if targets is None else _deviation(targets, fold.weights)
    axes = {}
    if search.Cs is not None:
        axes["C"] = Axis.given(search.Cs)
    elif has_gamma:
        axes["C"] = Axis.around(spread, (-1, 2, 5), -8, 13 if targets is None else 9)
    else:
        size = _typical_distance(training, sample, kernel)
        axes["C"] = Axis.around(spread / size, (-1, 2, 5), -8, 12)
    if search.gammas is not None:
        axes["gamma"] = Axis.given(search.gammas)
    elif has_gamma:
        gamma = _typical_gamma(training, sample, kernel)
        axes["gamma"] = Axis.around(gamma, (-2, 0, 2, 4), -10, 12)
    if targets is not None:
        default = Axis.around(spread / 10, (0,), -3, 3)
        axes["epsilon"] = default if search.epsilons is None else Axis.given(search.epsilons)
    # A grid that the user gave is listed in the order of `GridSearchCV`.
    return dict(sorted(axes.items())) if all(a.is_given for a in axes.values()) else axes


def _deviation(targets: Array, weights: Array) -> float:
    variance = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
    return float(np.sqrt(variance.mean())) or 1.0


def _typical_distance(training: TrainingSet, sample: Array, kernel: Kernel | None) -> float:
    """The median squared distance between two rows in the kernel's feature space."""
    matrix = training.matrix(kernel and kernel.bind(training.features), Team())
    rows = Ragged.single(training.owners[sample])
    block = matrix.product(rows, rows, np.eye(len(sample)), Team())
    distances = block.diagonal() + block.diagonal()[:, None] - 2 * block
    apart = distances[distances > 1e-9 * distances.max()]
    return float(np.median(apart)) if len(apart) else 1.0


def _typical_gamma(training: TrainingSet, sample: Array, kernel: Any) -> float:
    """One over the median distance, of the kind that gamma multiplies."""
    columns = getattr(kernel, "columns", None)
    squared = _typical_distance(training, sample, Linear(columns))
    if not isinstance(kernel, Laplacian):
        return 1 / squared
    width = training.X.shape[1] if columns is None else len(training.features.positions(columns))
    return 1 / np.sqrt(squared * (width if kernel.distance == "l1" else 1))
