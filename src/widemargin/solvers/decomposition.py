"""The kernel solver: block SMO with shrinking, on many problems in step.

The problem is stated in `dual`. A round chooses a block of violating variables in each problem,
solves it with the others held, and updates `Kβ` from the variables that moved (Joachims 1999;
Wen et al., JMLR 2018). Entries that are far from violating rest until the others have converged.

Rounds run in float32 where that is safe. A problem stops only when its KKT violation over all
entries is at most `tol`, with the deciding values worked out again in float64.
"""

import os

import numpy as np

from widemargin.backends import rounding
from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.memory import scratch
from widemargin.solvers import selection, smo
from widemargin.solvers.dual import Duals, Settings, Solution, Status
from widemargin.solvers.workspace import Workspace

T = eval(os.environ.get("T", "{}"))
AIM = 0.9  # of `tol`, so that float32's errors seldom undo the stop
BLOCK_REDUCTION = T.get("red", 0.1)  # a block is solved until its violation falls to this share
STEPS_PER_VARIABLE = 200  # in one block, before the others get their turn
SHRINK_BELOW = T.get(
    "sb", 0.8
)  # the share of active entries that must be kept for shrinking to be pointless
ROUNDS_WITHOUT_PROGRESS = 300
CHECKS_IN_FLOAT32 = 4
FLOAT32_LEEWAY = 100  # how many times `tol` its worst-case error may be; the checks mend that much
AFFORDABLE_CYCLES = 3e6
NO_DOUBT = np.empty(0)


def solve(
    matrix: KernelMatrix, duals: Duals, settings: Settings, start: Array | None = None
) -> Solution:
    """Solve the problems, from the nearest feasible point to `start` if there is one."""
    return _Solver(matrix, duals, settings, start).run()


class _Solver:
    def __init__(
        self, matrix: KernelMatrix, duals: Duals, settings: Settings, start: Array | None
    ) -> None:
        self.duals, self.settings = duals, settings
        self.sides, (count, self.groups) = duals.target.shape[1], duals.sums.shape
        self.beta = np.zeros(duals.target.shape) if start is None else start.copy()
        self.box = duals.box(self.beta)
        if start is not None or duals.sums.any():
            selection.make_feasible(self.box, self.sides, duals.rows.bounds, duals.sums)
        self.work = Workspace(matrix.fast, duals.rows, self.beta, settings)
        self.sensitivity = matrix.sensitivity[duals.rows.items]
        self.typical = duals.rows.total(self.sensitivity) / np.maximum(duals.rows.sizes, 1)
        self.highest, self.lowest = np.empty((2, count, self.groups))
        self.steps = np.zeros(count, np.int64)
        # Far beyond any ordinary fit: a problem that needs more is too badly scaled for SMO.
        self.patience = 20_000_000 + 10_000 * duals.rows.sizes
        self.best_violation, self.idle_rounds = np.full(count, np.inf), np.zeros(count, np.int64)
        self.block = Ragged(np.empty(0, np.int64), np.zeros(count + 1, np.int64))
        self.taken = np.zeros(self.beta.size, np.bool_)
        self.travel = duals.rows.total((self.beta**2).sum(axis=1))  # Σ (change of beta)²
        self.checks, self.error_rate = 0, 0.0
        self.rounds = 0
        self.cycles = 0.0

    def run(self) -> Solution:
        while True:
            self._measure()
            busy = self._unfinished(AIM)
            if busy.any():
                self._round(busy)
            elif not self.work.all_active:
                self.work.wake()
            elif not self._is_rough:
                return self._solution()
            else:
                self._check_in_float64()
                if not self._unfinished(1.0).any() and (self.violation <= self.tolerance).all():
                    return self._solution()
                if self.checks >= CHECKS_IN_FLOAT32 or not self._unfinished(AIM).any():
                    self._leave_float32()

    @property
    def _is_rough(self) -> bool:
        return self.work.matrix.is_rough

    def _measure(self) -> None:
        """Find the violation among the active entries, and how small it has to be."""
        values = self.work.values.reshape(-1)
        selection.find_extremes(
            self.box, self.sides, values, *self.work.active, self.highest, self.lowest
        )
        self.violation = (self.highest - self.lowest).max(axis=1, initial=0.0)
        self.unit = np.full(len(self.violation), self.duals.unit)
        if self.duals.has_free_margin:
            self.unit = self._margin()
        self.tolerance = self.settings.tol * self.unit
        self.noise = np.finfo(self.work.matrix.dtype).eps * self.typical * np.sqrt(self.travel)

    def _margin(self) -> Array:
        """A margin that is no wider than the one that the levels will give."""
        ends = np.stack([self.highest, self.lowest])
        ends[np.isinf(ends)] = np.nan
        with np.errstate(invalid="ignore"):
            margin = (np.fmin.reduce(ends[:, :, 1]) - np.fmax.reduce(ends[:, :, 0])) / 2
        return np.where(margin > 0, margin, 0.0)

    def _unfinished(self, share: float) -> Array:
        floor = 4 * self.noise if not self._is_rough else 0.0
        busy = self.violation > np.maximum(share * self.tolerance, floor)
        busy &= self.idle_rounds < ROUNDS_WITHOUT_PROGRESS
        return busy & (self.steps < self._step_limit)  # type: ignore[no-any-return]

    @property
    def _step_limit(self) -> Array | int:
        return self.patience if self.settings.max_steps is None else self.settings.max_steps

    def _round(self, busy: Array) -> None:
        if self._is_rough:
            needed = np.maximum(FLOAT32_LEEWAY * self.tolerance, self.violation / 10)
            if (self.noise > needed)[busy].any():
                return self._leave_float32()
        worst = self.violation.argmax()
        self.settings.progress.gap(
            self.violation[worst] / (self.unit[worst] or 1), self.settings.tol
        )
        self.rounds += 1
        if self.settings.shrinking and not self.work.matrix.has_cheap_products:
            self._shrink()
        pulls = self._choose_block(busy)
        entries = Ragged(self.block.items // self.sides, self.block.bounds)
        matrices, corners = self.work.blocks(entries)
        changes, sizes = np.empty(len(pulls)), self.block.sizes
        # A block that holds every violator can be finished at once.
        reduction = np.where(self.is_block_full, BLOCK_REDUCTION, T.get("red2", 0.01))
        goals = np.maximum(reduction * self.violation, 0.9 * AIM * self.tolerance)
        limits = np.minimum(STEPS_PER_VARIABLE * sizes, self._step_limit - self.steps)
        space = scratch("smo", smo.SPACE_ROWS * padded(sizes.max(), matrices.dtype), matrices.dtype)
        beta, _, *limits_and_groups = self.box
        smo.solve_blocks(
            matrices, corners, *self.block, pulls, goals, limits, self.groups,
            beta, *limits_and_groups, changes, self.steps, space, float(np.finfo(space.dtype).eps),
        )  # fmt: skip
        moved = self.block.total(changes * changes)
        self.travel += moved
        self.idle_rounds += busy * np.where(moved > 0, 0, ROUNDS_WITHOUT_PROGRESS)
        if T.get("v"):
            print(
                self.rounds,
                "act",
                len(self.work.active.items),
                "blk",
                len(pulls),
                "moved",
                (changes != 0).sum(),
                "nsv",
                (self.beta != 0).sum(),
                "free",
                ((self.beta > self.duals.lower) & (self.beta < self.duals.upper)).sum(),
                "viol %.4f" % self.violation.max(),
                "steps",
                self.steps.sum(),
                self.work.matrix.dtype.__name__,
            )
        self.work.advance(entries, changes[:, None])

    def _shrink(self) -> None:
        active = self.work.active
        if len(active.items) < 2 * len(self.block.items):
            return
        keep = np.empty(len(active.items), np.bool_)
        inset = T.get("inset", 0.0) * self.violation[:, None]
        selection.mark_contenders(
            self.box, self.sides, self.work.values.reshape(-1), NO_DOUBT, *active,
            self.lowest + inset, self.highest - inset, keep,
        )  # fmt: skip
        share = np.count_nonzero(keep) / len(keep)
        if share < SHRINK_BELOW and self.work.worth_shrinking(share):
            keep[active.items.searchsorted(self.block.items // self.sides)] = True
            self.work.shrink(keep)

    def _choose_block(self, busy: Array) -> Array:
        active = self.work.active
        variables = active.sizes * self.sides
        sizes = busy * np.clip(
            self.duals.rows.sizes // T.get("div", 6), T.get("min", 128), T.get("max", 1024)
        )
        most_kept = (sizes * T.get("keep", 0.5)).astype(np.int64)
        room = int(np.minimum(sizes, variables).sum())
        block, bounds, pulls = (
            np.empty(room, np.int64),
            np.empty_like(active.bounds),
            np.empty(room),
        )
        selection.choose_blocks(
            self.box, self.sides, self.work.values.reshape(-1), *active, self.highest, self.lowest,
            sizes, most_kept, *self.block, self.taken, block, bounds, pulls,
        )  # fmt: skip
        self.block = Ragged(block[: bounds[-1]], bounds)
        self.is_block_full = self.block.sizes >= sizes - 4
        return pulls[: bounds[-1]]

    def _leave_float32(self) -> None:
        self.work.restart(self.work.matrix.exact)
        self.travel = self.duals.rows.total((self.beta**2).sum(axis=1))
        self.idle_rounds[:] = 0

    def _check_in_float64(self) -> None:
        """Work out again each value that could set the violation and, if cheap, the duality gap."""
        self.checks += 1
        entries, values = self.work.entries, self.work.values
        scales = self.sensitivity * entries.spread(np.sqrt(self.travel))
        support = entries.where(self.work.coefficients(entries.items)[:, 0] != 0)
        cost = self.work.matrix.exact.cost * support.sizes
        if cost @ entries.sizes <= AFFORDABLE_CYCLES / 10:
            values[:] = self.work.exact_values(entries)
            return self._measure()
        is_probe = np.zeros(len(support.items), np.bool_)
        is_probe[rounding.evenly_spaced(len(is_probe))] = True
        probes = support.where(is_probe)
        rate = rounding.error_rate(
            values[probes.items, 0], self.work.exact_values(probes)[:, 0], scales[probes.items]
        )
        self.error_rate = max(self.error_rate, rate)
        doubt = self.error_rate * scales
        marks = np.empty(len(doubt), np.bool_)
        self.doubt = doubt

        def contenders(rise_above: Array, fall_below: Array) -> Ragged:
            selection.mark_contenders(
                self.box, self.sides, values.reshape(-1), doubt, *entries,
                rise_above, fall_below, marks,
            )  # fmt: skip
            return entries.where(marks)

        chosen = contenders(self.lowest, self.highest)
        if cost @ chosen.sizes > AFFORDABLE_CYCLES:
            chosen = contenders(self.highest, self.lowest)
        while len(chosen.items):  # an extreme that gives way may bring others into question
            if T.get("v"):
                print("check", len(chosen.items), doubt[chosen.items].mean())
            values[chosen.items], doubt[chosen.items] = self.work.exact_values(chosen), -np.inf
            self._measure()
            chosen = contenders(self.highest, self.lowest)

    def _solution(self) -> Solution:
        solution = certify(self.duals, self.beta, self.work.values, self.steps, self.settings)
        if self.duals.has_free_margin:
            is_lost = (self.unit <= 4 * self.noise) & (solution.status != Status.OUT_OF_STEPS)
            solution.status[is_lost] = Status.NO_MARGIN
        return solution


def certify(duals: Duals, beta: Array, values: Array, steps: Array, settings: Settings) -> Solution:
    """Measure a feasible point, given `Kβ` for each entry."""
    box, sides, values = duals.box(beta), beta.shape[1], values.reshape(-1)
    highest, lowest, levels = np.empty((3, *duals.sums.shape))
    gaps, norms, objectives = np.empty((3, len(steps)))
    selection.find_extremes(box, sides, values, *duals.entries, highest, lowest)
    selection.summarise(
        box, sides, values, duals.rows.bounds, highest, lowest, levels, gaps, norms, objectives
    )
    violation = (highest - lowest).max(axis=1, initial=0.0) / duals.unit
    if duals.has_free_margin:
        margin = (levels[:, 1] - levels[:, 0]) / 2
        violation = np.divide(violation, margin, np.full(len(steps), np.inf), where=margin > 0)
    status = np.where(violation <= settings.tol, Status.CONVERGED.value, Status.STALLED.value)
    if settings.max_steps is not None:
        status[(status != 0) & (steps >= settings.max_steps)] = Status.OUT_OF_STEPS
    return Solution(
        beta, levels, highest, lowest, violation, gaps, norms, objectives, steps, status
    )
