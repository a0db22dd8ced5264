"""The distinct training rows and their kernel matrix.

Equal rows with equal targets become one row with their total weight. That is exact, and a row of
zero weight is left out altogether.
"""

import numpy as np

from widemargin.backends.blockwise import BlockwiseMatrix
from widemargin.backends.duplicates import find_copies, without_copies
from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.statistics import variance
from widemargin.backends.stored import StoredMatrix
from widemargin.backends.tiled import TiledMatrix
from widemargin.kernels.base import Features, Kernel
from widemargin.kernels.standard import Linear
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.linear_kernel import fit_linear_kernel
from widemargin.problems.training import shared, train
from widemargin.runtime.arrays import Array, Ragged, Rows
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings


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
        factors = np.ones(1) if class_weights is None else class_weights
        self.row_weights = weights * factors[classes]
        used = self.row_weights.nonzero()[0]
        if kernel is None or X.ndim != 2 or X.dtype not in (np.float32, np.float64):
            self.copies = without_copies(used, classes)
        else:
            self.copies = find_copies(X, used, classes, targets, team)
        self.X, self.firsts = X, self.copies.firsts
        self.classes, self.targets = classes[self.firsts], targets[self.firsts]
        self.sample_weights = self.copies.total(weights)
        self.weights = self.sample_weights * factors[self.classes]
        self.features = Features(X.shape[1] if X.ndim == 2 else None, names, self._variance)
        self.kernel = kernel and kernel.bind(self.features)

    def _variance(self, columns: Array | None) -> float:
        view = self.X if columns is None else self.X[:, columns]
        view = view if view.dtype in (np.float32, np.float64) else view.astype(np.float64)
        return variance(view, self.firsts, self.sample_weights)

    def matrix(self, kernel: Kernel | None, team: Team) -> KernelMatrix:
        if kernel is None:
            return StoredMatrix(self.X, self.firsts)
        if kernel.is_built_in:
            return TiledMatrix.of(kernel.formula(), self.X, self.firsts, team)
        rows = self.X[self.firsts]
        return BlockwiseMatrix(kernel.block, rows, rows)

    def fit(
        self, kernel: Kernel | None, formulation: Formulation, tasks: Tasks, settings: Settings,
        start: Array | None = None,
    ) -> Machines:  # fmt: skip
        """Fit machines on these rows by the fastest route for the kernel."""
        if type(kernel) is Linear:
            return fit_linear_kernel(self.X, self.firsts, formulation, tasks, settings, start)
        matrix = self.matrix(kernel, settings.team)
        if len(tasks.rows.sizes) > 1:
            needed = formulation.support_share * (tasks.rows.sizes.astype(float) ** 2).sum()
            matrix, settings = shared(matrix, needed, settings)
        return train(matrix, formulation, tasks, settings, start)

    def merge(self, support: Array, coefficients: Array) -> Array:
        """From coefficients for some of the user's rows to those for every distinct row."""
        full = np.zeros((self.X.shape[0], coefficients.shape[1]))
        full[support] = coefficients
        return self.copies.total(full)

    def unmerge(self, coefficients: Array, usage: Array) -> tuple[Array, Array, Array]:
        """The user's rows that are support vectors, by class; their coefficients; their classes.

        The copies of a row fill their own bounds in turn, so that as few as possible are needed.
        """
        groups = self.copies.groups
        used = np.flatnonzero(coefficients.any(axis=1))
        places = Ragged.ranges(groups.bounds[used], groups.bounds[used + 1])
        rows, owners = groups.items[places.items], places.spread(used)
        shares = coefficients[owners]
        if len(rows) > len(used):
            weights = self.row_weights[rows] / self.weights[owners]
            before = weights.cumsum() - weights
            before -= places.spread(before[places.bounds[:-1]])
            needed = np.maximum(usage[owners], 1e-300)  # an unbounded one takes just the first
            left = needed - before[:, None]
            left[left < 1e-9 * needed] = 0
            is_full = left > weights[:, None] * (1 - 1e-9)
            shares *= np.where(is_full, weights[:, None], left) / needed
            kept = shares.any(axis=1)
            rows, owners, shares = rows[kept], owners[kept], shares[kept]
        order = np.argsort(self.classes[owners] * self.X.shape[0] + rows)
        return rows[order], shares[order], self.classes[owners[order]]
