"""One run of a search: its folds, the points that it has tried, and their scores."""

import threading
from dataclasses import dataclass, replace
from inspect import signature
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import has_fit_parameter

from widemargin.estimators.axes import axes_of
from widemargin.estimators.scoring import KnownScores, plain_score
from widemargin.estimators.validation import (
    check_target,
    check_weights,
    class_weights,
    encode_labels,
)
from widemargin.kernels import Kernel
from widemargin.problems.diagnosis import Diagnosis, diagnose
from widemargin.problems.folds import Fold, Outcome, Path, cross_validate
from widemargin.problems.multiclass import scheme_for
from widemargin.problems.refinement import Point, climb
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array
from widemargin.solvers.dual import Settings

ROWS_FOR_TRAINING_SCORE = 5000


@dataclass
class Candidate:
    """One point, with a value for each fold."""

    parameters: dict[str, Any]
    test: Array
    train: Array
    plain: Array  # accuracy or R² on the held-out rows, whatever the scorer
    fit_time: Array
    score_time: Array
    status: Array


class Grid:
    def __init__(
        self, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any, settings: Settings
    ) -> None:
        self.search, self.settings, self._given = search, settings, X
        self.template = search._template()
        self.scorer = check_scoring(self.template, search.scoring)
        checker = clone(self.template)
        if hasattr(search.scale, "transform"):  # it decides what a row may be
            self.X = (
                X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)
            )
        else:
            self.X = checker._check_rows(X, reset=True)
        self.names, count = getattr(checker, "feature_names_in_", None), self.X.shape[0]
        self.sample_weight, self.weights = sample_weight, check_weights(sample_weight, count)
        self.classes = self.scheme = None
        self.y = check_target(search, y, count, several=not is_classifier(search))
        if is_classifier(search):
            self.classes, self.truth = encode_labels(self.y)
            self.scheme = scheme_for(search.multi_class, len(self.classes))
        else:
            self.truth = checker._check_targets(self.y, count)
        splitter = check_cv(search.cv, self.y, classifier=is_classifier(search))
        numbers = np.arange(count)
        self.splits = [(numbers[a], numbers[b]) for a, b in splitter.split(self.X, self.y, groups)]
        if not self.splits or not all(len(a) and len(b) for a, b in self.splits):
            raise ValueError("cv must give at least one split, with rows on both of its sides.")
        self.candidates: list[Candidate] = []
        self._scoring_lock = threading.Lock()  # a user's scorer need not be safe in threads

    def explore(self) -> None:
        search = self.search
        scalings = [False, True] if isinstance(search.scale, str) else [bool(search.scale)]
        is_table = self.X.ndim == 2 or hasattr(search.scale, "transform")
        if True in scalings and (self.template._is_precomputed or not is_table):
            raise ValueError("Only a table of features can be scaled. Use scale=False.")
        is_open = (
            isinstance(search.kernel, str) and search.kernel == "auto" and search.gammas is None
        )
        kernels = (
            [{"kernel": "rbf"}, {"kernel": "linear"}] if is_open and search.Cs is None else [{}]
        )
        bars = iter(self.settings.progress.split(len(scalings) * len(kernels)))
        for is_scaled in scalings:
            folds = self._folds(is_scaled)
            for kernel in kernels:
                fixed = kernel | ({"scale": is_scaled} if len(scalings) > 1 else {})
                self._climb(folds, fixed, replace(self.settings, progress=next(bars)))

    def _folds(self, is_scaled: bool) -> list[Fold]:
        folds, training = [], None
        labels = {"targets" if self.classes is None else "classes": self.truth}
        for train, test in self.splits:
            weights = self.weights * np.bincount(train, minlength=len(self.weights))
            if not weights.any():
                raise ValueError("All the sample weights of a fold's training rows are zero.")
            if is_scaled or training is None:
                X = self.X
                if is_scaled:
                    scaler = self._scaler(
                        _safe_indexing(X, train), self.y[train], self.weights[train]
                    )
                    X = clone(self.template)._check_rows(scaler.transform(X), reset=True)
                kernel, ones = self.template._chosen_kernel(), np.ones(len(weights))
                training = TrainingSet(
                    X, kernel, ones, self.settings.team, names=self.names, **labels
                )
            if self.classes is not None:
                factors = class_weights(self.search.class_weight, self.classes, self.truth, weights)
                weights = weights * factors[self.truth]
            folds.append(
                Fold(training, weights, [test, train][: 1 + self.search.return_train_score])
            )
        return folds

    def _scaler(self, X: Any, y: Any, weights: Array) -> Any:
        """Fitted to these rows alone."""
        if hasattr(self.search.scale, "transform"):
            scaler = clone(self.search.scale)
        else:
            scaler = StandardScaler(with_mean=not sparse.issparse(X))
            if hasattr(X, "columns") and isinstance(self.search.kernel, Kernel):
                scaler.set_output(transform="pandas")  # the kernel may choose its columns by name
        if has_fit_parameter(scaler, "sample_weight"):
            return scaler.fit(X, y, sample_weight=weights)
        return scaler.fit(X, y)

    def _climb(self, folds: list[Fold], fixed: dict[str, Any], settings: Settings) -> None:
        targets = self.truth if self.classes is None else None
        axes = axes_of(self.search, self._model(fixed), folds[0], targets)
        is_given = all(axis.is_given for axis in axes.values())
        share = [settings.progress]

        def evaluate(points: list[Point]) -> list[float]:
            # A climb's length is not known, so each stage takes half of the bar that is left.
            now, share[0] = (share[0], share[0]) if is_given else share[0].split(2)
            chosen = [
                {name: axis.values[k] for (name, axis), k in zip(axes.items(), point, strict=True)}
                | fixed
                for point in points
            ]
            return [
                c.test.mean()
                for c in self._evaluate(folds, chosen, replace(settings, progress=now))
            ]

        # A linear model that trails is slow to refine, and rarely catches up. On wide rows it may
        # win from behind.
        may_give_up = fixed.get("kernel") == "linear" and self.X.shape[-1] <= self.X.shape[0]
        climb(list(axes.values()), evaluate, self._means().max() if may_give_up else -np.inf)
        share[0].finish(settings.tol)

    def _model(self, parameters: dict[str, Any]) -> Any:
        """The plain estimator for a point, without any scaler."""
        model = self.search._template()
        vars(model).update((k, v) for k, v in parameters.items() if k != "scale")
        if isinstance(model.kernel, Kernel) and "gamma" in parameters:
            width = {"sigma": None} if hasattr(model.kernel, "sigma") else {}
            model.kernel = clone(model.kernel).set_params(gamma=parameters["gamma"], **width)
        return model

    def _evaluate(
        self, folds: list[Fold], points: list[dict[str, Any]], settings: Settings
    ) -> list[Candidate]:
        new = [Candidate(point, *np.zeros((6, len(folds)))) for point in points]
        lines: dict[Any, list[Candidate]] = {}
        for candidate in sorted(
            new, key=lambda c: (c.parameters["C"], -c.parameters.get("epsilon", 0))
        ):
            lines.setdefault(candidate.parameters.get("gamma"), []).append(candidate)
        ordered = [lines[gamma] for gamma in sorted(lines, key=lambda gamma: -(gamma or 0))]
        models = [[self._model(candidate.parameters) for candidate in line] for line in ordered]
        paths = [
            Path(line[0]._chosen_kernel(), [m._formulation() for m in line]) for line in models
        ]

        def report(outcome: Outcome) -> None:
            candidate, fold, began = (
                ordered[outcome.path][outcome.step],
                outcome.fold,
                perf_counter(),
            )
            for rows, scores, out in zip(
                folds[fold].scored, outcome.scores, (candidate.test, candidate.train), strict=False
            ):
                out[fold] = plain_score(self.scheme, scores, self.truth[rows], self.weights[rows])
                if out is candidate.test:
                    candidate.plain[fold] = out[fold]
                if self.search.scoring is not None:
                    out[fold] = self._score(candidate, fold, rows, scores)
            candidate.fit_time[fold], candidate.status[fold] = outcome.seconds, outcome.status.max()
            candidate.score_time[fold] = perf_counter() - began

        cross_validate(folds, self.scheme, paths, settings, report)
        self.candidates += new
        return new

    def _rows(self, rows: Array, train: Array) -> Any:
        X = _safe_indexing(self.X, rows)
        return X[:, train] if self.template._is_precomputed else self._named(X)

    def _named(self, X: Any) -> Any:
        if self.names is None or X.ndim != 2:
            return X
        import pandas  # the names came from a data frame

        return pandas.DataFrame(X, columns=self.names)

    def _score(self, candidate: Candidate, fold: int, rows: Array, scores: Array) -> float:
        train = self.splits[fold][0]
        X = self._rows(rows, train)

        def fit() -> Any:
            return self._fit(
                candidate,
                self._rows(train, train),
                self.y[train],
                self.weights[train],
                verbose=False,
            )

        known = KnownScores(self.template, fit, X, scores, self.scheme, self.classes)
        if getattr(self.template, "probability", False) and self.search.scoring != "accuracy":
            known = fit()  # calibration changes the scores
        takes = signature(self.scorer).parameters
        is_weighted = self.sample_weight is not None and (
            "sample_weight" in takes or "kwargs" in takes
        )
        with self._scoring_lock:
            return float(
                self.scorer(
                    known,
                    X,
                    self.y[rows],
                    **({"sample_weight": self.weights[rows]} if is_weighted else {}),
                )
            )

    def _fit(self, candidate: Candidate, X: Any, y: Any, weights: Array, **options: Any) -> Any:
        model = self._model(candidate.parameters | options)
        if not candidate.parameters.get("scale", self.search.scale):
            return model.fit(X, y, weights)
        scaler = self._scaler(X, y, weights)
        model.fit(scaler.transform(X), y, weights)
        return Pipeline([("scale", scaler), ("model", model)])

    def refit(self, index: int) -> Any:
        return self._fit(self.candidates[index], self._given, self.y, self.weights, verbose=False)

    def statuses(self) -> Array:
        return np.concatenate([candidate.status for candidate in self.candidates])

    def results(self) -> dict[str, Any]:
        """The table that `GridSearchCV` calls `cv_results_`."""
        points = [candidate.parameters for candidate in self.candidates]
        table: dict[str, Any] = {"params": points}
        for name in dict.fromkeys(name for point in points for name in point):
            values = [point.get(name, np.nan) for point in points]
            table[f"param_{name}"] = np.ma.array(
                values, mask=[name not in point for point in points]
            )
        columns = {"fit_time": "fit_time", "score_time": "score_time", "test_score": "test"}
        columns |= {"train_score": "train"} if self.search.return_train_score else {}
        for name, attribute in columns.items():
            by_fold = np.array([getattr(candidate, attribute) for candidate in self.candidates])
            table[f"mean_{name}"], table[f"std_{name}"] = by_fold.mean(axis=1), by_fold.std(axis=1)
            if name.endswith("score"):
                table |= {f"split{k}_{name}": scores for k, scores in enumerate(by_fold.T)}
        ranked = -np.nan_to_num(table["mean_test_score"], nan=-np.inf)
        return table | {"rank_test_score": rankdata(ranked, "min").astype(np.int32)}

    def _means(self) -> Array:
        return np.nan_to_num([candidate.test.mean() for candidate in self.candidates], nan=-np.inf)

    def best_index(self) -> int:
        """The best point or, if features outnumber rows, a linear one within a standard error."""
        means = self._means()
        best = int(means.argmax())
        linear = [
            k for k, c in enumerate(self.candidates) if c.parameters.get("kernel") == "linear"
        ]
        if not linear:
            return best
        simplest = max(linear, key=means.__getitem__)
        error = self.candidates[best].test.std() / np.sqrt(len(self.splits))
        allowance = error if self.X.shape[-1] > self.X.shape[0] else 0
        return simplest if means[simplest] >= means[best] - allowance else best

    def diagnose(self, index: int, model: Any) -> Diagnosis:
        rows = self.weights.nonzero()[0]
        rows = np.random.default_rng(0).permutation(rows)[:ROWS_FOR_TRAINING_SCORE]
        training = model.score(
            self._named(_safe_indexing(self.X, rows)),
            self.y[rows],
            sample_weight=self.weights[rows],
        )
        baseline = (
            0.0
            if self.classes is None
            else np.bincount(self.truth, self.weights).max() / self.weights.sum()
        )
        candidate = self.candidates[index]
        return diagnose(
            float(training),
            float(candidate.plain.mean()),
            float(baseline),
            "gamma" in candidate.parameters,
        )
