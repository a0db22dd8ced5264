"""What the kernel estimators share: the choice of kernel, fitted attributes and geometry."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.backends.statistics import check_symmetric
from widemargin.estimators.base import Machine, squeezed
from widemargin.estimators.validation import (
    check_kernel_rows,
    check_precomputed,
    check_table,
)
from widemargin.kernels.base import Kernel
from widemargin.kernels.standard import as_kernel
from widemargin.problems.affine import Affine
from widemargin.problems.expansion import Expansion
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.training import Trainer
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Rows, densified
from widemargin.solvers.dual import Settings


class KernelMachine(Machine):
    """Parameters and attributes are described in docs/estimators.md."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.sparse = not self._is_precomputed
        return tags

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _chosen_kernel(self) -> Kernel | None:
        if self._is_precomputed:
            return None
        return as_kernel(self.kernel, self.gamma, self.degree, self.coef0)

    def _check_rows(self, X: Any, reset: bool) -> Rows:
        kernel = self._chosen_kernel() if reset else self.kernel_
        if kernel is None:
            check_precomputed(X := check_table(self, X, reset, (np.float64,)), training=reset)
            return X
        return check_kernel_rows(self, X, reset, kernel)

    def _training_set(
        self, X: Rows, weights: Array, settings: Settings, **labels: Array
    ) -> TrainingSet:
        if self._is_precomputed:
            check_symmetric(X)
        names = getattr(self, "feature_names_in_", None)
        return TrainingSet(X, self._chosen_kernel(), weights, settings.team, names=names, **labels)

    def _train(
        self, training: TrainingSet, formulation: Formulation, tasks: Tasks, columns: Array,
        settings: Settings, fits: float = 1,
    ) -> tuple[Machines, Trainer]:  # fmt: skip
        """Set `kernel_` and fit the machines. The trainer is ready for about `fits` such fits."""
        self.kernel_ = training.kernel
        start = self._last_coefficients(training, tasks, columns)
        return training.fit(formulation, tasks, settings, start, fits)

    def _last_coefficients(
        self, training: TrainingSet, tasks: Tasks, columns: Array
    ) -> Array | None:
        """Where a warm start begins. Any start leads to the same model."""
        if not (self.warm_start and "_model" in vars(self)):
            return None
        dual = densified(self.dual_coef_)
        if getattr(self, "shape_fit_", None) != training.X.shape or len(dual) <= columns.max():
            return None
        return training.merge(self.support_, dual.T)[tasks.rows.items, columns]

    def _publish(
        self, training: TrainingSet, tasks: Tasks, columns: Array, machines: Machines,
        classes: int = 1, is_pairwise: bool = False,
    ) -> None:  # fmt: skip
        """Set the fitted attributes. `columns` gives each entry's row of `dual_coef_`."""
        width = classes - 1 if is_pairwise else len(machines.intercepts)
        support, coefficients, own_classes = training.support(tasks, columns, machines, width)
        X = training.X
        vectors = support if self.kernel_ is None else X[support]
        if self.kernel_ is not None and self.kernel_.is_built_in:
            vectors = vectors.astype(np.float64, copy=False)
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if self.kernel_ is None else vectors
        self.n_support_ = np.bincount(own_classes, minlength=classes).astype(np.int32)
        self.dual_coef_ = (
            type(vectors)(coefficients.T) if sparse.issparse(vectors) else coefficients.T.copy()
        )
        self.intercept_ = machines.intercepts
        self.shape_fit_ = X.shape
        self.fit_status_ = int(machines.status.any())
        self.n_iter_: Any = machines.steps if classes > 1 else int(machines.steps.max())
        self.kkt_violation_ = float(machines.violations.max())
        self.duality_gap_ = float(machines.gaps.sum())
        self.objective_ = float(machines.objectives.sum())
        self._norms, self._reach = machines.norms, machines.reach
        if machines.normals.size:
            self._model = Affine(machines.normals, machines.intercepts)
        else:
            self._model = Expansion(
                self.kernel_, vectors, coefficients, machines.intercepts,
                class_sizes=self.n_support_ if is_pairwise else None,
                tolerance=min(self.tol, 1e-3) * self._rounding_share(training),
            )  # fmt: skip
        if self.fit_status_:
            self._warn_unless_converged(machines.status, self._shortfall())

    def _shortfall(self) -> str:
        return f"a KKT violation of {self.kkt_violation_:.2g}"

    def _rounding_share(self, training: TrainingSet) -> float:
        """The share of `tol` by which float32 may move a prediction's score."""
        return 1.0

    @property
    def coef_(self) -> Array:
        """The normal `w` of each machine. Only the linear kernel has one."""
        if not isinstance(self._model, Affine):
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._model.weights.view()
        weights.flags.writeable = False
        return type(self.dual_coef_)(weights) if sparse.issparse(self.dual_coef_) else weights

    def slack(self, X: Any, y: Any = None) -> Array:
        """By how much each row's score falls short of its margin, or overshoots the tube."""
        return squeezed(np.maximum(-self._clearance(X, y), 0))

    def margin_position(self, X: Any, y: Any = None) -> Array:
        """Whether each row is `"outside"`, `"on"` (within `tol`) or `"inside"` the margin or tube.

        A misclassified row counts as inside. A machine that never sees a row's class gives `""`.
        """
        clearance = self._clearance(X, y)
        clear, crossed = self._sides
        sides = [clearance > self.tol, clearance < -self.tol, np.isnan(clearance)]
        return squeezed(np.select(sides, [clear, crossed, ""], "on"))

    #: What to call a row that costs nothing, and one that has slack.
    _sides = ("outside", "inside")

    def _clearance(self, X: Any, y: Any) -> Array:
        """For each row and machine, how far the score is on the safe side of the margin."""
        raise NotImplementedError


class BoundaryMachine(KernelMachine):
    """A kernel machine whose boundary is f(x) = 0."""

    def signed_distance(self, X: Any) -> Array:
        """Each row's distance to each machine's boundary in the kernel's feature space: f / ‖w‖."""
        scores = self._scores(X)
        with np.errstate(divide="ignore", invalid="ignore"):
            return squeezed(scores / self._norms)

    @cached_property
    def _norms(self) -> Array:  # type: ignore[override]
        """A fit sets these. A model that was adopted works them out when they are first needed."""
        model = self._model
        if isinstance(model, Affine):
            return np.linalg.norm(model.weights, axis=1)
        if model.kernel is None:
            raise ValueError("A precomputed kernel's ‖w‖ is known only after a fit here.")
        values = model.scores(model.vectors, self._team()) - model.intercepts
        return np.sqrt(model.by_machine().multiply(values).sum(axis=0).clip(min=0))

    def _width(self, in_scores: Array) -> Array:
        return np.divide(
            in_scores, self._norms, np.full(len(in_scores), np.inf), where=self._norms > 0
        )
