"""Checks on what users pass to `fit` and `predict`. Their arrays are never changed."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widemargin.backends.statistics import all_finite
from widemargin.kernels.base import Kernel, as_rows
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.device import from_tensor

FLOATS = (np.float64, np.float32)


def check_table(
    estimator: Any, X: Any, reset: bool, dtypes: tuple[Any, ...] = FLOATS, by_rows: bool = True
) -> Rows:
    """X as a finite array or canonical CSR matrix with one of these dtypes.

    An array is in C order, except that without `by_rows` one of float64 may be in Fortran's.
    """
    X = from_tensor(X)
    # scikit-learn's general checks take longer than a small fit, and a plain table needs few.
    table = X.to_numpy() if _is_frame_of_numbers(X) else X
    is_plain = type(table) is np.ndarray and table.ndim == 2 and table.size
    is_csr = sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and 0 not in X.shape
    if (is_plain or (is_csr and X.has_canonical_format)) and table.dtype in dtypes:
        if table is not X or hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        elif reset:
            estimator.n_features_in_ = X.shape[1]
        if is_csr:
            values = table.data
        elif table.flags.f_contiguous and table.dtype == np.float64 and not by_rows:
            values = table.T
        else:
            values = table = np.ascontiguousarray(table)
        if table.shape[1] == estimator.n_features_in_ and all_finite(values):
            return table
    if sparse.issparse(X) and X.ndim == 2:
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.astype(np.float64)
            X.sum_duplicates()
    return validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=dtypes, order="C")


def _is_frame_of_numbers(X: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or type(X) is not pandas.DataFrame:
        return False
    return all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in set(X.dtypes.tolist()))


def check_kernel_rows(estimator: Any, X: Any, reset: bool, kernel: Kernel) -> Rows:
    if kernel.is_built_in:
        return check_table(estimator, X, reset)
    rows = as_rows(X)  # the user's own kernel decides what a row may be
    if not rows.shape[0]:
        raise ValueError("X has no rows.")
    if rows.ndim == 2:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return rows


def check_target(estimator: Any, y: Any, rows: int, several: bool = False) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError("The target y is sparse, but dense data is required. Use y.toarray().")
    y = np.asarray(from_tensor(y))
    if y.ndim != 1 and not (several and y.ndim == 2 and y.shape[1] > 1):
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{rows}, {len(y)}]"
        )
    return y


def check_numbers(name: str, values: Array) -> Array:
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(np.float64, copy=False)
    return check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)


def encode_labels(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's number among them."""
    classes = distinct_labels(y)
    if len(classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class.")
    return classes, classes.searchsorted(y)


def distinct_labels(y: Array) -> Array:
    if y.dtype.kind in "fc":
        check_numbers("y", y)
    if y.dtype.kind == "O" and len({isinstance(label, str) for label in y}) > 1:
        raise ValueError("The labels in y mix strings with missing values or other types.")
    classes = np.unique(y)
    is_whole = y.dtype.kind == "f" and (classes == classes.round()).all()
    if not (is_whole or y.dtype.kind in "biuUS"):
        check_classification_targets(y)
    return classes


def known_labels(classes: Array, y: Array) -> Array:
    numbers = classes.searchsorted(y).clip(max=len(classes) - 1)
    if len(unknown := y[classes[numbers] != y]):
        raise ValueError(f"The label {unknown[:1].tolist()[0]!r} is not among the model's classes.")
    return numbers


def check_weights(sample_weight: Any, rows: int, may_be_zero: bool = False) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = np.asarray(from_tensor(sample_weight))
    weights = check_numbers(
        "sample_weight", np.full(rows, weights) if weights.ndim == 0 else weights
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight: row {weights.argmin()} has {weights.min():g}."
        )
    if not (weights.any() or may_be_zero):
        raise ValueError("All sample weights are zero. At least one must be a non-zero number.")
    return weights


def class_weights(class_weight: Any, classes: Array, numbers: Array, weights: Array) -> Array:
    """A factor for each class. `"balanced"` gives each class that has any weight the same total."""
    totals = np.bincount(numbers, weights, len(classes))
    factors = np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        if unknown and (missing := [label for label in labels if label not in class_weight]):
            raise ValueError(
                f"The classes, {missing}, are not in class_weight, which has {unknown}."
            )
        factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
        if not ((factors >= 0) & (factors < np.inf)).all():
            raise ValueError(f"class_weight must be finite and not negative. Got {class_weight}.")
    elif class_weight == "balanced":
        np.divide(totals.sum() / np.count_nonzero(totals), totals, factors, where=totals > 0)
    if np.count_nonzero(totals * factors) < 2:
        raise ValueError(
            "At least two classes need rows with positive weights; got 1 class or none."
        )
    return factors


def check_precomputed(X: Rows, training: bool) -> None:
    if sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if not training:
        return
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is {X.shape[0]}x{X.shape[1]}."
        )
