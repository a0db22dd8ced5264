"""The kernel machines, each as a box and fixed sums for the one solver.

`β` is a row's coefficient in the decision function `f(x) = Σ β K(row, x) + intercept`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Ragged, bounds_of
from widemargin.solvers.dual import Duals, Solution, Status
from widemargin.solvers.linear.losses import Loss, Piecewise

CERTAIN_SCORE = 1e6  # of a machine that has seen only one side, so that no real score outdoes it
INSEPARABLE = (
    "The classes cannot be separated, so there is no hard margin (C=inf), or it is too thin to "
    "find. Use a finite C."
)


class Tasks(NamedTuple):
    """Machines to fit: a segment of rows for each, and a target and weight for each entry."""

    rows: Ragged
    targets: Array  # ±1 in classification
    weights: Array

    @classmethod
    def for_columns(cls, targets: Array, weights: Array) -> tuple["Tasks", Array]:
        """A machine on all the rows for each column of targets; and each entry's column."""
        count, width = targets.shape
        columns, rows = np.divmod(np.arange(targets.size), count)
        ragged = Ragged(rows, np.arange(width + 1) * count)
        return cls(ragged, targets.T.ravel(), weights[rows]), columns

    @classmethod
    def join(cls, parts: list["Tasks"]) -> "Tasks":
        rows, targets, weights = zip(*parts, strict=True)
        return cls(Ragged.chain(list(rows)), np.concatenate(targets), np.concatenate(weights))

    def entries_of(self, machines: slice) -> slice:
        return slice(self.rows.bounds[machines.start], self.rows.bounds[machines.stop])

    def part(self, machines: slice) -> "Tasks":
        entries = self.entries_of(machines)
        bounds = self.rows.bounds[machines.start : machines.stop + 1] - entries.start
        rows = Ragged(self.rows.items[entries], bounds)
        return Tasks(rows, self.targets[entries], self.weights[entries])

    def where(self, keep: Array) -> "Tasks":
        """The same machines, with only some of their entries."""
        return Tasks(self.rows.where(keep), self.targets[keep], self.weights[keep])

    def only(self, machines: Array) -> "Tasks":
        """The machines in this mask."""
        kept = self.where(self.rows.spread(machines))
        return kept._replace(rows=Ragged(kept.rows.items, bounds_of(self.rows.sizes[machines])))


@dataclass(frozen=True)
class Machines:
    """Fitted machines. The first two arrays go by entry, and the rest by machine."""

    coefficients: Array
    usage: Array  # the share of its bound that a coefficient takes
    intercepts: Array
    norms: Array  # ‖w‖, the length of the normal in the kernel's feature space
    reach: Array  # where the margin lies in units of f: 1, epsilon or rho
    violations: Array
    gaps: Array
    objectives: Array  # of the primal problem
    steps: Array
    status: Array
    normals: Array  # (machines, features) if the kernel is linear; otherwise it has no columns

    @classmethod
    def constant(cls, entries: int, intercepts: Array, width: int = 0) -> "Machines":
        """Machines with no support vectors."""
        count = len(intercepts)
        return cls(
            coefficients=np.zeros(entries), usage=np.zeros(entries), intercepts=intercepts,
            norms=np.zeros(count), reach=np.ones(count), violations=np.zeros(count),
            gaps=np.zeros(count), objectives=np.zeros(count), steps=np.zeros(count, np.int64),
            status=np.zeros(count, np.int64), normals=np.zeros((count, width)),
        )  # fmt: skip

    def part(self, machines: slice, entries: slice) -> "Machines":
        values = [getattr(self, item.name) for item in fields(self)]
        return Machines(*(v[entries if k < 2 else machines] for k, v in enumerate(values)))

    def put(self, machines: Array | slice, entries: Array | slice, other: "Machines") -> None:
        """Overwrite some of the machines, which have these entries."""
        for number, item in enumerate(fields(self)):
            getattr(self, item.name)[entries if number < 2 else machines] = getattr(
                other, item.name
            )

    @classmethod
    def join(cls, parts: list["Machines"]) -> "Machines":
        if len(parts) == 1:
            return parts[0]
        names = [item.name for item in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


class Formulation(ABC):
    #: About the share of rows that become support vectors, for planning the work.
    support_share = 0.15
    needs_two_classes = False

    @abstractmethod
    def duals(self, tasks: Tasks) -> Duals: ...

    def primal_loss(self, tasks: Tasks) -> Loss | None:
        """One machine's problem as a loss for the linear solvers, if it has that form."""
        return None

    def start(self, duals: Duals, coefficients: Array) -> Array:
        """Variables that stand for an earlier model's coefficients."""
        # A coefficient that was on its bound may have been moved off it by rounding.
        beta, nudged = (
            np.clip(f * coefficients[:, None], duals.lower, duals.upper) for f in (1, 1 + 1e-11)
        )
        return np.where((nudged == duals.lower) | (nudged == duals.upper), nudged, beta)

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        coefficients = solution.beta.sum(axis=1)
        return Machines(
            coefficients=coefficients,
            usage=np.abs(coefficients) / (duals.upper - duals.lower)[:, 0],
            intercepts=solution.levels.mean(axis=1),
            norms=np.sqrt(np.maximum(solution.squared_norm, 0)),
            reach=np.ones(len(solution.gap)),
            violations=solution.violation,
            gaps=solution.gap,
            objectives=solution.gap - solution.objective,
            steps=solution.steps,
            status=solution.status,
            normals=np.empty((len(solution.gap), 0)),
        )


def _signed_box(signs: Array, bounds: Array) -> tuple[Array, Array]:
    far_ends = signs * bounds
    return np.minimum(far_ends, 0.0), np.maximum(far_ends, 0.0)


def _one_group(tasks: Tasks, sides: int) -> tuple[Array, Array]:
    return np.zeros((len(tasks.targets), sides), np.int8), np.zeros((len(tasks.rows.sizes), 1))


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """Minimise `½‖w‖² + C Σ weight · max(0, 1 - y f(x))`."""

    C: float
    needs_two_classes = True

    def duals(self, tasks: Tasks) -> Duals:
        signs = tasks.targets[:, None]
        box = _signed_box(signs, self.C * tasks.weights[:, None])
        return Duals(tasks.rows, signs, *box, *_one_group(tasks, 1))

    def primal_loss(self, tasks: Tasks) -> Loss:
        return Piecewise(tasks.targets[:, None], self.C * tasks.weights[:, None])


class _NearestHulls(Formulation):
    """The nearest points of the two classes' hulls, rescaled to put the margins at f = ±1."""

    needs_two_classes = True

    def _duals(self, tasks: Tasks, bounds: Array, totals: Array) -> Duals:
        signs = tasks.targets[:, None]
        box = _signed_box(signs, bounds[:, None])
        group, sums = (signs < 0).astype(np.int8), totals[:, None] * [1.0, -1.0]
        return Duals(tasks.rows, np.zeros(signs.shape), *box, group, sums, has_free_margin=True)

    def start(self, duals: Duals, coefficients: Array) -> Array:
        half = duals.rows.total(np.abs(coefficients)) / 2
        scale = np.divide(duals.sums[:, 0], half, np.zeros(len(half)), where=half > 0)
        return super().start(duals, coefficients * duals.rows.spread(scale))

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        plain = super().machines(duals, solution)
        margin = (solution.levels[:, 1] - solution.levels[:, 0]) / 2
        margin = np.where(margin > 0, margin, 1.0)  # an unfinished fit may have none yet
        gaps = np.maximum(self._gaps(duals, solution, margin), 0) / margin**2
        dual = 2 * duals.sums[:, 0] / margin - solution.squared_norm / (2 * margin**2)
        return replace(
            plain,
            coefficients=plain.coefficients / duals.rows.spread(margin),
            intercepts=plain.intercepts / margin,
            norms=plain.norms / margin,
            gaps=gaps,
            objectives=dual + gaps,
        )

    def _gaps(self, duals: Duals, solution: Solution, margin: Array) -> Array:
        return solution.gap


class HardMargin(_NearestHulls):
    """Minimise `½‖w‖²` with `y f(x) ≥ 1` on every row. The hulls are the convex hulls."""

    def duals(self, tasks: Tasks) -> Duals:
        unbounded = np.full(len(tasks.targets), np.inf)
        duals = self._duals(tasks, unbounded, np.ones(len(tasks.rows.sizes)))
        return replace(duals, unit=0.5)  # one class's violation may add to the other's

    def primal_loss(self, tasks: Tasks) -> Loss:
        return Piecewise(tasks.targets[:, None], np.ones((len(tasks.targets), 1)), is_hard=True)

    def _gaps(self, duals: Duals, solution: Solution, margin: Array) -> Array:
        # Lengthening w until the worst row is on its margin gives a feasible primal point.
        clearance = (solution.lowest[:, 1] - solution.highest[:, 0]) / 2
        stretch = np.divide(margin, clearance, np.full(len(margin), np.inf), where=clearance > 0)
        return solution.squared_norm * (stretch**2 + 1) / 2 - 2 * margin

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        overlap = solution.lowest[:, 1] <= solution.highest[:, 0]
        gave_up = (solution.status == Status.STALLED) & overlap
        if (gave_up | (solution.status == Status.NO_MARGIN)).any():
            raise ValueError(INSEPARABLE)
        levels = solution.levels
        both = (solution.highest - levels).max(axis=1) + (levels - solution.lowest).max(axis=1)
        violation, margin = solution.violation.copy(), (levels[:, 1] - levels[:, 0]) / 2
        np.divide(both, margin, violation, where=np.isfinite(violation))
        return super().machines(duals, replace(solution, violation=violation))


@dataclass(frozen=True)
class NuMargin(_NearestHulls):
    """At most a share `nu` of the weight is inside the margin. No row may carry much of a hull."""

    nu: float

    def duals(self, tasks: Tasks) -> Duals:
        total = tasks.rows.total(tasks.weights)
        smaller = (total - np.abs(tasks.rows.total(tasks.weights * tasks.targets))) / 2
        if self.nu > (most := (2 * smaller / total).min()) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: nu={self.nu:g}, but with these classes' sizes "
                f"and weights it can be at most {most:.4g}."
            )
        return self._duals(tasks, tasks.weights, self.nu * total / 2)

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        no_margin = solution.levels[:, 1] <= solution.levels[:, 0]
        gave_up = (solution.status == Status.STALLED) & (no_margin | (solution.violation > 1))
        if (gave_up | (solution.status == Status.NO_MARGIN)).any():
            raise ValueError(
                f"nu={self.nu:g} is too small for this data: the classes overlap so much that no "
                "margin is left. Raise nu."
            )
        return super().machines(duals, solution)


def _two_sides(tasks: Tasks, C: float) -> tuple[Array, Array]:
    """One side of each row pushes f up to the tube, and the other pushes it down."""
    return _signed_box(np.array([1, -1]), C * tasks.weights[:, None])


@dataclass(frozen=True)
class Tube(Formulation):
    """Minimise `½‖w‖² + C Σ weight · max(0, |y - f(x)| - epsilon)`."""

    C: float
    epsilon: float
    support_share = 0.7

    def duals(self, tasks: Tasks) -> Duals:
        target = tasks.targets[:, None] + [-self.epsilon, self.epsilon]
        return Duals(tasks.rows, target, *_two_sides(tasks, self.C), *_one_group(tasks, 2))

    def primal_loss(self, tasks: Tasks) -> Loss:
        targets = tasks.targets[:, None] - tasks.targets.mean()  # the intercept is found later
        return Piecewise(targets, self.C * tasks.weights[:, None], epsilon=self.epsilon)

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        plain = super().machines(duals, solution)
        return replace(plain, reach=self.epsilon * plain.reach)


@dataclass(frozen=True)
class HardTube(Tube):
    """The flattest f with every row inside the tube. `C` is a bound that it must stay far from."""

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        plain = super().machines(duals, solution)
        if (plain.usage > 1e-2).any() or (plain.status == Status.STALLED).any():
            raise ValueError(
                "No function of this kernel keeps every row inside the tube (C=inf). "
                "Use a finite C or a larger epsilon."
            )
        # f is feasible for a tube that is wider by the violation, and this bounds that gap.
        gaps = 2 * plain.violations * duals.rows.total(np.abs(plain.coefficients))
        return replace(plain, gaps=gaps, objectives=plain.norms**2 / 2)


@dataclass(frozen=True)
class NuTube(Formulation):
    """As `Tube`, with epsilon chosen so that at most a share `nu` of the weight is outside."""

    C: float
    nu: float
    support_share = 0.5

    def duals(self, tasks: Tasks) -> Duals:
        target = tasks.targets[:, None].repeat(2, axis=1)
        group = np.tile(np.array([0, 1], np.int8), (len(target), 1))
        sums = self.C * self.nu / 2 * tasks.rows.total(tasks.weights)[:, None] * [1.0, -1.0]
        return Duals(tasks.rows, target, *_two_sides(tasks, self.C), group, sums)

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        epsilon = np.maximum(solution.levels[:, 0] - solution.levels[:, 1], 0) / 2
        return replace(super().machines(duals, solution), reach=epsilon)


@dataclass(frozen=True)
class OneClass(Formulation):
    """The plane that parts the rows from the origin, with at most a share `nu` behind it."""

    nu: float
    tol: float

    def duals(self, tasks: Tasks) -> Duals:
        upper, sums = tasks.weights[:, None], self.nu * tasks.rows.total(tasks.weights)[:, None]
        zeros, (group, _) = np.zeros(upper.shape), _one_group(tasks, 1)
        return Duals(tasks.rows, zeros, zeros, upper, group, sums, unit=min(1.0, sums.min()))

    def machines(self, duals: Duals, solution: Solution) -> Machines:
        # Rows on the plane are known only to within `tol`. Setting it just behind them all means
        # that only rows at their bound, which weigh at most `nu`, are ever called outliers.
        level = np.maximum(solution.levels, solution.highest)[:, 0]
        intercepts = level + np.maximum(min(self.tol, 1e-3) * duals.unit / 4, 1e-12 * np.abs(level))
        return replace(super().machines(duals, solution), intercepts=intercepts, reach=-intercepts)
