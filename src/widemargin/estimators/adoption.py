"""Estimators that take over a model which was fitted elsewhere."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.estimators.kernel_machine import KernelMachine
from widemargin.kernels.base import Features
from widemargin.kernels.standard import Linear, as_kernel
from widemargin.problems.affine import Affine
from widemargin.problems.expansion import Expansion
from widemargin.problems.multiclass import scheme_for
from widemargin.runtime.arrays import Array, Rows, densified

_KERNEL_MACHINES, _LINEAR = (
    ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"),
    ("LinearSVC", "LinearSVR"),
)


def adopt(
    model: KernelMachine, gamma: float, features: int, vectors: Rows, dual_coef: Array,
    intercepts: Array, *, classes: Array | None = None, class_sizes: Array | None = None,
    sigmoids: tuple[Array, Array] | None = None,
) -> Any:  # fmt: skip
    """Make `model` a fitted one. The arrays have the signs and order of scikit-learn's attributes.

    For a precomputed kernel, `vectors` are column numbers. `sigmoids` are `probA_` and `probB_`.
    """
    model.kernel_ = None
    if not model._is_precomputed:
        kernel = as_kernel(model.kernel, gamma, model.degree, model.coef0)
        model.kernel_ = kernel.bind(Features(features, None, lambda _: 1.0))
    model.n_features_in_, model.dual_coef_, model.intercept_ = features, dual_coef, intercepts
    model.support_vectors_ = np.empty((0, 0)) if model.kernel_ is None else vectors
    model.n_support_ = np.array(
        [dual_coef.shape[1]] if class_sizes is None else class_sizes, np.int32
    )
    model._reach = np.array([getattr(model, "epsilon", np.nan)])
    if classes is not None:
        model.classes_, model._scheme = classes, scheme_for("ovo", len(classes))
        signs = -1, 1 if len(classes) == 2 else -1
        model._calibration = sigmoids and np.stack(
            [s * v for s, v in zip(signs, sigmoids, strict=True)]
        )
    elif hasattr(model, "score_samples"):
        model.offset_ = -intercepts
    expansion = Expansion(
        model.kernel_, vectors, np.ascontiguousarray(dual_coef.T), intercepts,
        class_sizes if len(intercepts) > 1 else None, tolerance=1e-5,
    )  # fmt: skip
    model._model = expansion
    if type(model.kernel_) is Linear:
        model._model = Affine(densified(expansion.by_machine().T @ vectors), intercepts)
    return model


def from_sklearn(fitted: Any) -> Any:
    """Our estimator with the same model as a fitted one of `sklearn.svm`, or a pipeline ending in one."""
    if hasattr(fitted, "steps"):
        pipeline, (name, last) = copy.copy(fitted), fitted.steps[-1]
        pipeline.steps = [*fitted.steps[:-1], (name, from_sklearn(last))]
        return pipeline
    names = [
        kind.__name__ for kind in type(fitted).__mro__ if kind.__module__.startswith("sklearn.svm")
    ]
    if not names or names[0] not in _KERNEL_MACHINES + _LINEAR:
        raise TypeError(f"{type(fitted).__name__} is not an estimator of sklearn.svm.")
    check_is_fitted(fitted)
    model = getattr(widemargin, names[0])()
    parameters = {k: v for k, v in fitted.get_params(deep=False).items() if k in vars(model)}
    if "probability" in parameters:  # its default is a word in some versions
        parameters["probability"] = parameters["probability"] is True
    model.set_params(**parameters)
    shared = ("n_features_in_", "feature_names_in_", "n_iter_", "class_weight_", "support_")
    own = (
        ("coef_", "intercept_", "classes_")
        if names[0] in _LINEAR
        else ("shape_fit_", "fit_status_")
    )
    vars(model).update(
        {n: copy.deepcopy(vars(fitted)[n]) for n in shared + own if n in vars(fitted)}
    )
    return model if names[0] in _LINEAR else _adopt_kernel_machine(model, fitted)


def _adopt_kernel_machine(model: Any, fitted: Any) -> Any:
    if callable(fitted.kernel):
        raise ValueError(
            "With a callable kernel, scikit-learn does not publish its support vectors."
        )
    vectors = (
        fitted.support_.astype(np.int64)
        if model._is_precomputed
        else fitted.support_vectors_.copy()
    )
    if sparse.issparse(vectors):
        vectors.sum_duplicates()
    of_classes: dict[str, Any] = {}
    if hasattr(fitted, "classes_"):
        if fitted.dual_coef_.shape[0] != len(fitted.classes_) - 1:
            raise ValueError(
                "This model lost a class of zero weight in scikit-learn. Fit it again."
            )
        of_classes = {"classes": fitted.classes_.copy(), "class_sizes": fitted.n_support_.copy()}
        if model.probability:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                of_classes["sigmoids"] = fitted.probA_, fitted.probB_
    gamma = float(fitted._gamma)  # no public attribute tells what "scale" came to
    dual_coef, intercepts = np.array(densified(fitted.dual_coef_)), fitted.intercept_.copy()
    return adopt(model, gamma, fitted.n_features_in_, vectors, dual_coef, intercepts, **of_classes)
