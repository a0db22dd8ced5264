"""`SVC` and `NuSVC`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from widemargin.estimators.base import squeezed
from widemargin.estimators.kernel_machine import BoundaryMachine
from widemargin.estimators.spread import Classifier, lazy_on_dask
from widemargin.estimators.validation import (
    check_target,
    check_weights,
    class_weights,
    encode_labels,
    known_labels,
)
from widemargin.problems.calibration import FOLDS, calibrate, held_out_scores, stratified_folds
from widemargin.problems.formulations import (
    Formulation,
    HardMargin,
    Machines,
    NuMargin,
    SoftMargin,
    Tasks,
)
from widemargin.problems.joint import JointMachine
from widemargin.problems.multiclass import AllTogether, OneAgainstOne, scheme_for
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array
from widemargin.solvers.dual import Settings


class KernelClassifier(Classifier, BoundaryMachine):
    multi_class = "ovo"

    def _formulation(self) -> Formulation:
        return SoftMargin(float(self.C)) if np.inf > self.C else HardMargin()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._fitting() as settings, self._training_rows(X) as X:
            self.classes_, classes = encode_labels(check_target(self, y, X.shape[0]))
            weights = check_weights(sample_weight, len(classes))
            self.class_weight_ = class_weights(self.class_weight, self.classes_, classes, weights)
            training = self._training_set(
                X, weights, settings, classes=classes, class_weights=self.class_weight_
            )
            self._scheme = scheme_for(self.multi_class, len(self.classes_))
            tasks, columns = self._scheme.tasks(training.classes, training.weights)
            self._calibration: Any = None
            if self.probability:
                main, inner = settings.progress.split(2)
                machines, refit = self._fit_machines(
                    training, tasks, columns, replace(settings, progress=main)
                )
                folds = stratified_folds(training.classes, self._shuffler())
                scores = refit(folds, replace(settings, progress=inner))
                self._calibration = calibrate(scores, tasks, training.copies.groups.sizes)
            else:
                machines, _ = self._fit_machines(training, tasks, columns, settings)
            is_pairwise = isinstance(self._scheme, OneAgainstOne)
            self._publish(training, tasks, columns, machines, len(self.classes_), is_pairwise)
            self.margin_width_ = self._width(2 * machines.reach)
        return self

    def _shuffler(self) -> np.random.RandomState | None:
        return None if self.random_state is None else check_random_state(self.random_state)

    def _fit_machines(
        self, training: TrainingSet, tasks: Tasks, columns: Array, settings: Settings
    ) -> tuple[Machines, Callable[[Array, Settings], Array]]:
        """The machines, and a way to score each entry with a fit that leaves its fold out."""
        if isinstance(self._scheme, AllTogether):
            self.kernel_ = training.kernel
            joint = JointMachine(training, self._scheme, float(self.C), settings.team)
            machines = joint.fit(settings, self._last_coefficients(training, tasks, columns))
            return machines, partial(joint.held_out_scores, machines)
        formulation, fits = self._formulation(), FOLDS + 3 if self.probability else 1
        machines, trainer = self._train(training, formulation, tasks, columns, settings, fits)
        return machines, partial(held_out_scores, trainer, formulation, tasks, machines)

    def _log_odds(self, scores: Array) -> Array:
        slopes, offsets = self._calibration
        return self._scheme.rivalry(scores) * slopes + offsets

    def _log_probabilities(self, scores: Array) -> Array:
        return self._scheme.log_probabilities(self._log_odds(scores))

    @property
    def _is_calibrated(self) -> bool:
        return getattr(self, "_calibration", None) is not None

    @lazy_on_dask
    def decision_function(self, X: Any) -> Array:
        """Scores that are positive for `classes_[1]`, or one for each class or pair of classes.

        With `probability=True` they are log-odds or, for each class, log-probabilities.
        """
        self._fitted_model()
        is_pairwise = self.decision_function_shape == "ovo" and isinstance(
            self._scheme, OneAgainstOne
        )
        if is_pairwise or len(self.classes_) == 2:
            return (
                squeezed(self._scores(X, self._log_odds))
                if self._is_calibrated
                else self.margins(X)
            )
        return self._scores(
            X, self._log_probabilities if self._is_calibrated else self._scheme.class_scores
        )

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        self._fitted_model()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self._is_calibrated:
            winners = self._scores(X, lambda scores: self._log_probabilities(scores).argmax(axis=1))
        else:
            by_votes = len(self.classes_) == 2 or (
                isinstance(self._scheme, OneAgainstOne) and not self.break_ties
            )
            choose = partial(self._scheme.winners, break_ties=self.break_ties)
            winners = self._scores(X, choose, signs_only=by_votes)
        return self.classes_[winners]

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Array:
        if not self._is_calibrated:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._scores(X, self._log_probabilities)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))

    @property
    def probA_(self) -> Array:
        """With `probB_`: a pair's first class has the chance `1 / (1 + exp(A f + B))`.

        As in scikit-learn, f is positive for that class, so with two classes it is `-margins`.
        """
        return -self._calibration[0] if self._calibration is not None else np.empty(0)

    @property
    def probB_(self) -> Array:
        if self._calibration is None:
            return np.empty(0)
        return self._calibration[1] * (1 if len(self.classes_) == 2 else -1)

    def _clearance(self, X: Any, y: Any) -> Array:
        scores = self._scores(X)
        signs = self._scheme.signs(known_labels(self.classes_, check_target(self, y, len(scores))))
        if isinstance(self._scheme, AllTogether) and len(self.classes_) > 2:
            return self._scheme.rivalry(scores)[signs > 0, None] - 1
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
        n_jobs: int | None = None, device: str = "cpu",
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
        warm_start: bool = False, n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return NuMargin(float(self.nu))
