"""Choosing a machine's parameters by cross-validation. Each fold learns its own preparation."""

from difflib import get_close_matches
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.utils import Bunch

from widemargin.cli.dataset import Dataset
from widemargin.cli.machines import has_gamma
from widemargin.cli.options import Choices
from widemargin.estimators.preparation import Preparation
from widemargin.estimators.search import SVCCV, SVRCV
from widemargin.kernels.base import describe
from widemargin.kernels.standard import as_kernel
from widemargin.problems.refinement import Axis, Point, climb
from widemargin.runtime.arrays import Array
from widemargin.runtime.progress import progress_bar

USUAL_FOLDS = 5
CURVE_SHARES = (0.1, 0.2, 0.4, 0.7, 1.0)


def spread_order(data: Dataset, rows: Array) -> Array:
    """A fixed shuffle of the rows, in which every stretch has each class's share of them.

    Two rows of each class come first, so that the start of it can always be trained on.
    """
    rows = np.random.default_rng(0).permutation(rows)
    if not data.is_classification:
        return rows
    rows = rows[data.y[rows].argsort(kind="stable")]
    classes = data.y[rows]
    ranks = np.arange(len(rows)) - classes.searchsorted(classes)
    places = np.where(ranks < 2, ranks - 2, (ranks - 0.5) / np.bincount(classes)[classes])
    return rows[places.argsort(kind="stable")]


def fold_count(choices: Choices, rows: int) -> int:
    """Each fold needs two rows to be scored on."""
    count = min(USUAL_FOLDS, rows // 2) if choices.folds is None else choices.folds
    if not 2 <= count <= rows // 2:
        raise ValueError(f"--folds must be from 2 to {rows // 2} for {rows} tuning rows.")
    return count


class Tuning:
    """`cv_results_`, `best_params_` and `best_score_` read as a search's do."""

    def __init__(
        self, model: Any, fixed: set[str], choices: Choices, data: Dataset, rows: Array, shown: bool
    ) -> None:
        self._model, self._fixed, self._choices, self._data = model, fixed, choices, data
        self._X, self._y, self._shown = data.X[rows], data.y[rows], shown
        count = fold_count(choices, len(rows))
        order = self._y.argsort(kind="stable") if data.is_classification else np.arange(len(rows))
        folds = order.argsort() % count
        self._splits = [
            ((folds != k).nonzero()[0], (folds == k).nonzero()[0]) for k in range(count)
        ]
        if data.is_classification and (np.bincount(self._y) > 1).sum() < 2:
            raise ValueError("Tuning needs at least two classes that have two rows each.")
        usual = "accuracy" if data.is_classification else "r2"
        self.scoring = choices.scoring or ("balanced_accuracy" if choices.balanced else usual)
        if self.scoring not in get_scorer_names():
            close = get_close_matches(self.scoring, get_scorer_names(), cutoff=0)
            raise ValueError(f"There is no scorer {self.scoring!r}. The closest are {close}.")
        self._scorer = check_scoring(model, self.scoring)
        try:
            search = self._shared_search(self.scoring == usual) or self._search_by_refits()
        except AttributeError as error:  # how a scorer says that the model lacks a method
            if "predict_proba" not in str(error) and "decision_function" not in str(error):
                raise
            raise ValueError(f"--scoring {self.scoring} needs classes and --probability.") from None
        self.cv_results_, self.best_params_ = search.cv_results_, dict(search.best_params_)
        self.best_score_ = float(search.best_score_)
        self.best = clone(model).set_params(**self.best_params_)

    def _shared_search(self, is_usual_score: bool) -> Any:
        """The library's own search, which is several times as fast, wherever it applies."""
        kind = {"SVC": SVCCV, "SVR": SVRCV}.get(type(self._model).__name__)
        own, choices = self._model.get_params(deep=False), self._choices
        is_joint = own.get("multi_class") == "crammer_singer"
        if kind is None or is_joint or np.inf in (own["C"], *choices.C):
            return None
        options = {name: own[name] for name in own if name in signature(kind).parameters}
        for name in self._fixed & {"C", "gamma", "epsilon"}:
            options[name + "s"] = list(getattr(choices, name)) or [own[name]]
        if isinstance(own["gamma"], str) and "gamma" in self._fixed:
            return None
        if not isinstance(own["kernel"], str) and hasattr(own["kernel"], "gamma"):
            return None  # a formula's gamma stays as it was written
        if "kernel" not in self._fixed:
            options["kernel"] = "auto"
        if "probability" in options and is_usual_score:
            options["probability"] = False  # calibration would only slow the search's own refit
        options |= {"cv": self._splits, "scoring": None if is_usual_score else self.scoring}
        options |= {"scale": Preparation(self._data.inputs.kinds), "verbose": self._shown}
        return kind(**options).fit(self._X, self._y)

    @cached_property
    def _folds(self) -> list[tuple[Any, Array, Any, Array]]:
        return [self._prepared(train, test) for train, test in self._splits]

    def _prepared(self, train: Array, test: Array) -> tuple[Any, Array, Any, Array]:
        prepare = Preparation(self._data.inputs.kinds).fit(self._X[train]).transform
        return prepare(self._X[train]), self._y[train], prepare(self._X[test]), self._y[test]

    def _axes(self) -> dict[str, Axis]:
        model, axes = self._model, {}
        has = model.get_params(deep=False)
        spread = 1.0 if self._data.is_classification else self._y.std()
        is_linear = "fit_intercept" in has
        if "C" in has:
            is_squared = has.get("loss") == "squared_epsilon_insensitive"
            first = (-6, -3, 0) if is_linear else (-1, 2, 5)
            axes["C"] = Axis.around(1.0 if is_squared else float(spread) or 1.0, first, -14, 10)
        elif "nu" in has:
            axes["nu"] = Axis.around(0.2, (-3, -1, 1, 2), -6, 2)
        if has_gamma(model):
            usual: Any = as_kernel(model.kernel).bind(describe(self._folds[0][0])[1])
            axes["gamma"] = Axis.around(float(usual.gamma), (-2, 0, 2), -10, 10)
        for name in self._fixed & {*axes, "epsilon"}:
            axes[name] = Axis.given(getattr(self._choices, name, ()) or [has[name]])
        return axes

    def _search_by_refits(self) -> Bunch:
        axes, points, scores = self._axes(), [], []
        errors: list[ValueError] = []

        def score(point: Point) -> float:
            parameters = {
                n: axis.values[k] for (n, axis), k in zip(axes.items(), point, strict=True)
            }
            model = clone(self._model).set_params(**parameters)
            try:
                mean = np.mean(
                    [self._scorer(model.fit(X, y), *test) for X, y, *test in self._folds]
                )
            except ValueError as error:  # some values of nu do not suit the data
                errors.append(error)
                mean = np.float64(np.nan)
            points.append(parameters)
            scores.append(float(mean))
            progress.gap(1 / len(points), 1 / 40)  # a climb tries about that many
            return scores[-1]

        with progress_bar("Tuning", self._shown) as progress:
            climb(list(axes.values()), lambda some: list(map(score, some)))
            progress.finish(0.0)
        if len(errors) == len(points):
            raise errors[0]
        best = int(np.nan_to_num(scores, nan=-np.inf).argmax())
        results = {"params": points, "mean_test_score": np.array(scores)}
        return Bunch(cv_results_=results, best_params_=points[best], best_score_=scores[best])

    def learning_curve(self) -> Bunch:
        points = []
        for share in CURVE_SHARES:
            size = max(2, int(share * min(len(train) for train, _ in self._splits)))
            folds = [self._prepared(train[:size], test) for train, test in self._splits]
            try:
                fits = [(clone(self.best).fit(X, y), X, y, test) for X, y, *test in folds]
            except ValueError:  # so few rows may hold one class only
                continue
            scores = [(self._scorer(m, X, y), self._scorer(m, *test)) for m, X, y, test in fits]
            points.append((size, *np.mean(scores, axis=0)))
        sizes, training, validation = np.reshape(points, (-1, 3)).T
        return Bunch(sizes=sizes, training_scores=training, validation_scores=validation)
