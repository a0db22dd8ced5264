"""`SVC` and `NuSVC`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from widemargin.estimators.kernel_machine import BoundaryMachine
from widemargin.estimators.validation import (
    check_target,
    check_weights,
    class_weights,
    encode_labels,
    known_labels,
)
from widemargin.problems.formulations import Formulation, HardMargin, NuMargin, SoftMargin
from widemargin.problems.multiclass import OneAgainstOne, fit_two_sided, scheme_for
from widemargin.runtime.arrays import Array


class KernelClassifier(ClassifierMixin, BoundaryMachine):  # type: ignore[misc]
    multi_class = "ovo"

    def _formulation(self) -> Formulation:
        return SoftMargin(float(self.C)) if self.C < np.inf else HardMargin()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._fitting() as settings:
            X = self._check_rows(X, reset=True)
            self.classes_, classes = encode_labels(check_target(self, y, X.shape[0]))
            weights = check_weights(sample_weight, len(classes))
            self.class_weight_ = class_weights(self.class_weight, self.classes_, classes, weights)
            training = self._training_set(X, weights, settings, classes=classes, class_weights=self.class_weight_)
            self._scheme = scheme_for(self.multi_class, len(self.classes_))
            tasks, columns = self._scheme.tasks(training.classes, training.weights)
            machines = fit_two_sided(
                tasks,
                self._last_coefficients(training, tasks, columns),
                lambda tasks, start: training.fit(training.kernel, self._formulation(), tasks, settings, start),
            )
            is_pairwise = isinstance(self._scheme, OneAgainstOne)
            self._publish(training, tasks, columns, machines, len(self.classes_), is_pairwise)
            self.margin_width_ = self._width(2 * machines.reach)
        return self

    def decision_function(self, X: Any) -> Array:
        """Scores that are positive for `classes_[1]`, or one for each class or pair of classes."""
        if self.decision_function_shape == "ovo" or len(getattr(self, "classes_", "ab")) == 2:
            return self.margins(X)
        return self._scores(X, self._scheme.class_scores)

    def predict(self, X: Any) -> Array:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        winners = self._scores(X, lambda scores: self._scheme.winners(scores, self.break_ties))
        return self.classes_[winners]  # type: ignore[no-any-return]

    def _clearance(self, X: Any, y: Any) -> Array:
        scores = self._scores(X)
        signs = self._scheme.signs(known_labels(self.classes_, check_target(self, y, len(scores))))
        return np.where(signs == 0, np.nan, signs * scores - 1)


class SVC(KernelClassifier):
    """The support vector classifier, with a soft margin or, at `C=np.inf`, a hard one.

    It minimises `½‖w‖² + C Σ weight · max(0, 1 - y f(x))`, and stands in for `sklearn.svm.SVC`.
    """

    def __init__(
        self, *, C: float = 1.0, kernel: Any = "rbf", degree: int = 3, gamma: float | str = "scale",
        coef0: float = 0.0, shrinking: bool = True, probability: bool = False, tol: float = 1e-3,
        cache_size: float | None = None, class_weight: Any = None, verbose: bool = False,
        max_iter: int = -1, decision_function_shape: str = "ovr", break_ties: bool = False,
        random_state: Any = None, multi_class: str = "ovo", warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())


class NuSVC(KernelClassifier):
    """The support vector classifier in which `nu` bounds the share of rows inside the margin.

    At least that share are support vectors. It stands in for `sklearn.svm.NuSVC`.
    """

    def __init__(
        self, *, nu: float = 0.5, kernel: Any = "rbf", degree: int = 3,
        gamma: float | str = "scale", coef0: float = 0.0, shrinking: bool = True,
        probability: bool = False, tol: float = 1e-3, cache_size: float | None = None,
        class_weight: Any = None, verbose: bool = False, max_iter: int = -1,
        decision_function_shape: str = "ovr", break_ties: bool = False, random_state: Any = None,
        warm_start: bool = False, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return NuMargin(float(self.nu))
