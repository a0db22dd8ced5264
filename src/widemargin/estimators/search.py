"""`SVCCV` and `SVRCV`: the estimators that tune themselves."""

from contextlib import ExitStack
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import learning_curve
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.base import Machine
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.grid import Grid
from widemargin.estimators.parameters import FLAG, NONE, NOT_NEGATIVE, POSITIVE, RULES, Rule, one_of
from widemargin.estimators.regressors import SVR
from widemargin.estimators.spread import computed, lazy_on_dask
from widemargin.estimators.spread_grid import SpreadGrid
from widemargin.runtime.arrays import Array
from widemargin.runtime.cluster import Cluster, is_dask


def _list_of(rule: Rule) -> Rule:
    def allows(values: Any) -> bool:
        return np.ndim(values) == 1 and len(values) > 0 and all(map(rule.allows, values))

    return Rule(allows, f"a non-empty list, each item of which is {rule.text},") | NONE


def _best_has(name: str) -> Any:
    return available_if(
        lambda self: hasattr(getattr(self, "best_estimator_", None) or self._template(), name)
    )


class _Search(Machine):
    _plain: Any
    _rules = {  # noqa: RUF012
        "Cs": _list_of(POSITIVE),
        "gammas": _list_of(NOT_NEGATIVE),
        "epsilons": _list_of(NOT_NEGATIVE),
        "kernel": one_of("auto") | RULES["kernel"],
        "scale": FLAG | one_of("auto") | Rule(lambda v: hasattr(v, "transform"), "a transformer"),
        "multi_class": one_of("ovo", "ovr"),
        "return_train_score": FLAG,
        "scoring": Rule(lambda v: isinstance(v, str) or callable(v), "a name or a callable") | NONE,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        tags.target_tags = self._template().__sklearn_tags__().target_tags
        return tags

    def _template(self) -> Any:
        """The plain estimator with every parameter that is not searched."""
        names = signature(self._plain).parameters
        own = {name: value for name, value in vars(self).items() if name in names}
        is_auto = isinstance(self.kernel, str) and self.kernel == "auto"
        return self._plain(**own | {"kernel": "rbf" if is_auto else self.kernel})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then refit on all the rows. Weights apply to the fits and to the scores."""
        with self._fitting() as settings, ExitStack() as stack:
            kind: Any = Grid
            if is_dask(X):
                kind = partial(SpreadGrid, stack.enter_context(Cluster()))
            grid = kind(self, X, y, sample_weight, groups, settings)
            grid.explore()
            self.cv_results_, self.n_splits_ = grid.results(), len(grid.splits)
            self.best_index_ = grid.best_index()
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
            self._warn_unless_converged(grid.statuses(), "some folds' KKT violation")
            self.best_estimator_ = grid.refit(self.best_index_)
            self.diagnosis_ = grid.diagnose(self.best_index_, self.best_estimator_)
        return self

    @property
    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def _last(self) -> Any:
        return self._best[-1] if isinstance(self._best, Pipeline) else self._best

    @property
    def scorer_(self) -> Any:
        return check_scoring(self.best_estimator_, self.scoring)

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.best_estimator_.feature_names_in_

    @property
    def n_iter_(self) -> Any:
        """The refit's."""
        return self._last.n_iter_

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        return self._best.predict(X)

    @lazy_on_dask
    def margins(self, X: Any) -> Array:
        return self._last.margins(X if self._last is self._best else self._best[0].transform(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By the search's own `scoring`, as in `GridSearchCV`."""
        weights = {} if sample_weight is None else {"sample_weight": computed(sample_weight)}
        best = self._best
        return float(self.scorer_(best, computed(X), computed(y), **weights))

    def learning_curve(
        self, X: Any, y: Any, shares: Any = (0.1, 0.2, 0.4, 0.7, 1.0), groups: Any = None
    ) -> Bunch:
        """Mean `training_scores` and `validation_scores` of the best point at growing `sizes`."""
        sizes, training, validation = learning_curve(
            clone(self._best), X, y, groups=groups, train_sizes=shares, cv=self.cv,
            scoring=self.scorer_, shuffle=True, random_state=0,
        )  # fmt: skip
        return Bunch(
            sizes=sizes,
            training_scores=training.mean(axis=1),
            validation_scores=validation.mean(axis=1),
        )


class SVCCV(ClassifierMixin, _Search):
    """An `SVC` whose `C` and `gamma` are chosen by cross-validation. See docs/tuning.md."""

    _plain = SVC
    score = _Search.score

    def __init__(
        self, *, Cs: Any = None, gammas: Any = None, cv: Any = 5, scoring: Any = None,
        kernel: Any = "auto", degree: int = 3, coef0: float = 0.0, scale: Any = False,
        multi_class: str = "ovo", class_weight: Any = None, probability: bool = False,
        return_train_score: bool = False, tol: float = 1e-3, cache_size: float | None = None,
        max_iter: int = -1, random_state: Any = None, verbose: bool = False,
        n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    @lazy_on_dask
    def decision_function(self, X: Any) -> Array:
        return self._best.decision_function(X)

    @_best_has("predict_proba")
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Array:
        return self._best.predict_proba(X)

    @_best_has("predict_log_proba")
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Array:
        return self._best.predict_log_proba(X)


class SVRCV(RegressorMixin, _Search):
    """An `SVR` whose `C`, `gamma` and `epsilon` are chosen by cross-validation."""

    _plain = SVR
    score = _Search.score

    def __init__(
        self, *, Cs: Any = None, gammas: Any = None, epsilons: Any = None, cv: Any = 5,
        scoring: Any = None, kernel: Any = "auto", degree: int = 3, coef0: float = 0.0,
        scale: Any = False, return_train_score: bool = False, tol: float = 1e-3,
        cache_size: float | None = None, max_iter: int = -1, verbose: bool = False,
        n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())
