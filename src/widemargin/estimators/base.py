"""What all the estimators share: a guarded fit, scores for new rows, and the margin's geometry."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.parameters import Rule, check_parameters
from widemargin.estimators.spread import lazy_on_dask, spread_rows
from widemargin.estimators.validation import check_table
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.cluster import Cluster, is_dask
from widemargin.runtime.device import Device, NoDeviceError
from widemargin.runtime.memory import memory_budget
from widemargin.runtime.progress import progress_bar
from widemargin.runtime.threads import Team, thread_count
from widemargin.solvers.dual import Settings, Status


class Machine(BaseEstimator):
    """A subclass's `fit` sets `_model`, whose `scores` gives one column for each machine."""

    #: Rules for the parameters that mean something special in this estimator.
    _rules: ClassVar[Mapping[str, Rule]] = {}
    _model: Any

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store an `__init__`'s arguments unchanged, as scikit-learn requires."""
        for name in list(arguments)[1:]:
            setattr(self, name, arguments[name])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _fitting(self) -> Iterator[Settings]:
        """Check the parameters and show progress. If the fit fails, the last model is kept."""
        check_parameters(self, self._rules)
        before = vars(self).copy()
        max_iter = before.get("max_iter", -1)
        try:
            with progress_bar(type(self).__name__, bool(self.verbose)) as progress:
                yield Settings(
                    tol=float(self.tol),
                    cache_bytes=memory_budget(before.get("cache_size")),
                    max_steps=None if max_iter == -1 else int(max_iter),
                    shrinking=before.get("shrinking", True),
                    team=team_of(self),
                    progress=progress,
                )
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _training_rows(self, X: Any) -> Iterator[Rows]:
        """The checked rows. Those of a Dask collection stay on the workers until the fit ends."""
        if not is_dask(X):
            yield self._check_rows(X, reset=True)
            return
        with Cluster() as cluster:
            yield spread_rows(self, X, cluster)

    def _team(self) -> Team:
        return predicting_team(self)

    def _check_rows(self, X: Any, reset: bool) -> Rows:
        return check_table(self, X, reset)

    def _fitted_model(self) -> Any:
        try:
            return self._model
        except AttributeError:
            check_is_fitted(self, "_model")
            raise

    def _scores(
        self,
        X: Any,
        then: Callable[[Array], Array] = lambda scores: scores,
        signs_only: bool = False,
    ) -> Array:
        model = self._fitted_model()
        return model.scores(self._check_rows(X, reset=False), self._team(), then, signs_only)

    @lazy_on_dask
    def margins(self, X: Any) -> Array:
        """The raw score f(x): a value for each row, or a column for each of several machines."""
        return squeezed(self._scores(X))

    def _warn_unless_converged(self, status: Array, reached: str) -> None:
        if not status.any():
            return
        if (status == Status.OUT_OF_STEPS).any():
            cause = f"Solver terminated early (max_iter={self.max_iter})"
            remedy = "Raise max_iter, or scale the features."
        else:
            cause = "The solver stalled"
            remedy = (
                "The problem is too badly conditioned for float64 at this tol. Scaling the "
                "features (with StandardScaler, say) or a lower C usually cures that."
            )
        message = f"{cause} with {reached}, above tol={self.tol:g}. {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def team_of(estimator: Any) -> Team:
    """The threads and the GPU that an estimator's parameters ask for."""
    name, megabytes = vars(estimator).get("device", "cpu"), vars(estimator).get("cache_size")
    device = None if name == "cpu" else Device(name, megabytes)
    return Team(thread_count(estimator.n_jobs), device=device)


def predicting_team(estimator: Any) -> Team:
    """A fitted model also works where its GPU is missing, and says so."""
    try:
        return team_of(estimator)
    except (ImportError, NoDeviceError) as error:
        message = f"Predicting on the CPU, which set_params(device='cpu') asks for. {error}"
        warnings.warn(message, stacklevel=4)
        return Team(thread_count(estimator.n_jobs))


def squeezed(columns: Array) -> Array:
    """A single machine's column as a plain vector."""
    return columns[:, 0] if columns.shape[1] == 1 else columns
