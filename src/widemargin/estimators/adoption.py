"""Estimators that take over a model which was fitted elsewhere."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.kernel_machine import KernelMachine
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.kernels.base import Features
from widemargin.kernels.standard import as_kernel
from widemargin.problems.expansion import Expansion
from widemargin.problems.multiclass import scheme_for
from widemargin.runtime.arrays import Array, Rows, densified

_NAMESAKES = {k.__name__: k for k in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)}
_COPIED = ("n_features_in_", "feature_names_in_", "n_iter_", "class_weight_", "classes_")
_COPIED_IF_LINEAR = ("coef_", "intercept_")
_COPIED_IF_KERNEL = ("support_", "shape_fit_", "fit_status_")
ROUNDING = 1e-5  # by which float32 may move an adopted model's score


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
    sizes = [dual_coef.shape[1]] if class_sizes is None else class_sizes
    model.n_support_ = np.array(sizes, np.int32)
    model._reach = np.array([getattr(model, "epsilon", np.nan)])
    if classes is not None:
        model.classes_, model._scheme = classes, scheme_for("ovo", len(classes))
        model._calibration = None
        if sigmoids is not None:  # the reverse of `probA_` and `probB_`
            model._calibration = np.stack(sigmoids) * [[-1], [1 if len(classes) == 2 else -1]]
    elif hasattr(model, "score_samples"):
        model.offset_ = -intercepts
    model._model = Expansion(
        model.kernel_, vectors, np.ascontiguousarray(dual_coef.T), intercepts,
        class_sizes if len(intercepts) > 1 else None, tolerance=ROUNDING,
    ).simplified()  # fmt: skip
    return model


def from_sklearn(fitted: Any, *, probability: bool = True) -> Any:
    """Our estimator with the model of a fitted one from `sklearn.svm`.

    A pipeline keeps its other steps, and a search gives its best model. With `probability=False`
    any sigmoids are left out, so that labels and scores stay those of the vote.
    """
    if hasattr(fitted, "best_estimator_"):
        return from_sklearn(fitted.best_estimator_, probability=probability)
    if hasattr(fitted, "steps"):
        pipeline, (*front, (name, last)) = copy.copy(fitted), fitted.steps
        pipeline.steps = [
            *copy.deepcopy(front),
            (name, from_sklearn(last, probability=probability)),
        ]
        return pipeline
    kinds = (k.__name__ for k in type(fitted).__mro__ if k.__module__.startswith("sklearn.svm"))
    if (kind := next(kinds, "")) not in _NAMESAKES:
        raise TypeError(f"{type(fitted).__name__} is not an estimator of sklearn.svm.")
    check_is_fitted(fitted)
    model = _NAMESAKES[kind]()
    has_kernel = isinstance(model, KernelMachine)
    parameters = {k: v for k, v in fitted.get_params(deep=False).items() if k in vars(model)}
    if "probability" in parameters:  # its default is a word in some versions
        parameters["probability"] = probability and parameters["probability"] in (True,)
    model.set_params(**copy.deepcopy(parameters))
    for name in _COPIED + (_COPIED_IF_KERNEL if has_kernel else _COPIED_IF_LINEAR):
        if name in vars(fitted):
            setattr(model, name, copy.deepcopy(getattr(fitted, name)))
    return _adopt_kernel_machine(model, fitted) if has_kernel else model


def _adopt_kernel_machine(model: Any, fitted: Any) -> Any:
    if callable(fitted.kernel):
        raise ValueError(
            "With a callable kernel, scikit-learn does not publish its support vectors."
        )
    is_precomputed = model._is_precomputed
    vectors = fitted.support_.astype(np.int64) if is_precomputed else fitted.support_vectors_.copy()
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
