"""The distinct training rows and their kernel matrix.

Equal rows with equal targets become one row with their total weight. That is exact, and a row of
zero weight is left out altogether.
"""

from functools import cached_property, partial

import numpy as np

from widemargin.backends.choice import NO_FORMULA, matrix_of
from widemargin.backends.duplicates import find_copies, without_copies
from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.spread import SpreadRows
from widemargin.backends.spread_matrix import SpreadMatrix
from widemargin.backends.statistics import mean_and_variance
from widemargin.backends.stored import StoredMatrix
from widemargin.kernels.base import Features, Kernel
from widemargin.kernels.standard import Linear
from widemargin.problems.formulations import Formulation, Machines, OneClass, Tasks
from widemargin.problems.linear_kernel import LinearTrainer, SpreadLinearTrainer
from widemargin.problems.training import Trainer
from widemargin.runtime.arrays import Array, Ragged, Rows, rows_in_use
from widemargin.runtime.compiler import compiled
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings

ROUNDING = 1e-14


class TrainingSet:
    """`kernel=None` means that X is the kernel matrix. Distinct rows are sorted by class."""

    def __init__(
        self, X: Rows, kernel: Kernel | None, weights: Array, team: Team, *,
        classes: Array | None = None, targets: Array | None = None, names: Array | None = None,
        class_weights: Array | None = None,
    ) -> None:  # fmt: skip
        count = X.shape[0]
        classes = np.zeros(count, np.int64) if classes is None else classes
        targets = np.empty((count, 0)) if targets is None else targets
        factors = np.ones(classes.max() + 1) if class_weights is None else class_weights
        self.row_weights = weights * factors[classes]
        used = self.row_weights.nonzero()[0]
        if kernel is None:
            self.copies = without_copies(used, classes)
        else:
            self.copies = find_copies(X, used, classes, targets, team)
        self.X, self.firsts = X, self.copies.firsts
        self.classes, self.targets = classes[self.firsts], targets[self.firsts]
        self.sample_weights = self.copies.total(weights)
        self.weights = self.sample_weights * factors[self.classes]
        # A bound method would make a cycle, which keeps the arrays until Python next collects.
        variance = partial(_variance, X, self.firsts, self.sample_weights)
        self.features = Features(X.shape[1] if X.ndim == 2 else None, names, variance)
        self.kernel = kernel and kernel.bind(self.features)

    @cached_property
    def owners(self) -> Array:
        """For each of the user's rows that has any weight, its distinct row."""
        owners, groups = np.zeros(self.X.shape[0], np.int64), self.copies.groups
        owners[groups.items] = groups.spread(np.arange(len(self.firsts)))
        return owners

    def matrix(self, kernel: Kernel | None, team: Team) -> KernelMatrix:
        if kernel is None:
            if team.device:
                raise ValueError(NO_FORMULA)
            return StoredMatrix.square(self.X, self.firsts)
        if isinstance(self.X, SpreadRows):
            return SpreadMatrix(kernel, self.X, self.firsts)
        return matrix_of(kernel, self.X, self.firsts, team)

    def trainer(self, kernel: Kernel | None, team: Team, sums_to_zero: bool = True) -> Trainer:
        """The fastest route for a bound kernel."""
        if type(kernel) is Linear:
            kind = SpreadLinearTrainer if isinstance(self.X, SpreadRows) else LinearTrainer
            return kind(self.X, self.firsts, sums_to_zero, team)
        return Trainer(self.matrix(kernel, team))

    def fit(
        self, formulation: Formulation, tasks: Tasks, settings: Settings,
        start: Array | None = None, fits: float = 1,
    ) -> tuple[Machines, Trainer]:  # fmt: skip
        """The machines, and a trainer that is ready for about `fits` such fits."""
        trainer = self.trainer(self.kernel, settings.team, not isinstance(formulation, OneClass))
        if fits * len(tasks.rows.sizes) > 1:
            values = fits * formulation.support_share * (tasks.rows.sizes.astype(float) ** 2).sum()
            settings = trainer.share(values, settings)
        return trainer.fit(formulation, tasks, settings, start), trainer

    def merge(self, support: Array, coefficients: Array) -> Array:
        """From coefficients for some of the user's rows to those for every distinct row."""
        full = np.zeros((self.X.shape[0], coefficients.shape[1]))
        full[support] = coefficients
        return self.copies.total(full)

    def support(
        self, tasks: Tasks, columns: Array, machines: Machines, width: int
    ) -> tuple[Array, Array, Array]:
        """The user's rows that are support vectors, by class; their coefficients; their classes.

        The copies of a row fill their own bounds in turn, so that as few as possible are needed.
        """
        coefficients, usage = np.zeros((2, len(self.firsts), width))
        coefficients[tasks.rows.items, columns] = machines.coefficients
        usage[tasks.rows.items, columns] = machines.usage
        groups = self.copies.groups
        owners = used = rows_in_use(coefficients)
        rows, shares = self.firsts[used], coefficients[used]
        if len(groups.items) > len(self.firsts):
            places = Ragged.ranges(groups.bounds[used], groups.bounds[used + 1])
            rows, owners = groups.items[places.items], places.spread(used)
            shares = coefficients[owners]
            weights = self.row_weights[rows] / self.weights[owners]
            _fill_in_turn(shares, weights, usage[used], places.bounds)
            kept = rows_in_use(shares)
            rows, owners, shares = rows[kept], owners[kept], shares[kept]
        order = (self.classes[owners] * self.X.shape[0] + rows).argsort()
        return rows[order], shares[order], self.classes[owners[order]]


def _variance(X: Rows, rows: Array, weights: Array, columns: Array | None) -> float:
    if not isinstance(X, SpreadRows):
        return mean_and_variance(X, rows, weights, columns)[1]
    return X.variance(X.aligned("sample_weight", np.bincount(rows, weights, X.shape[0])), columns)


@compiled
def _fill_in_turn(coefficients: Array, weights: Array, usage: Array, bounds: Array) -> None:
    """Each copy starts with its group's coefficient. The weights of a group sum to one."""
    for group in range(len(usage)):
        for column in range(usage.shape[1]):
            whole, needed = coefficients[bounds[group], column], usage[group, column]
            left = 1.0  # of the whole
            for k in range(bounds[group], bounds[group + 1]):
                most = weights[k] / needed  # infinite where there is no bound
                is_last = k == bounds[group + 1] - 1 or left <= most + ROUNDING
                share = most if needed >= 1 or not is_last else left
                coefficients[k, column], left = whole * share, left - share
