"""The kernel solver: block SMO with shrinking, on many problems in step.

The problem is stated in `dual`. A round chooses a block of violating entries in each problem,
solves it with the others held, and updates `Kβ` from the entries that moved (Joachims 1999; Wen
et al., JMLR 2018). Entries that are far from violating rest until the others have converged. Where
SMO crawls, a Newton step on the free variables helps it on.

Rounds run in float32 where that is safe. A problem stops only when its KKT violation over all
entries is at most `tol`, with the deciding values worked out again in float64.
"""

import numpy as np

from widemargin.backends.cache import WholeRows
from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.matrix import KernelMatrix
from widemargin.runtime.arrays import Array, Ragged
from widemargin.solvers import selection
from widemargin.solvers.audit import Audit
from widemargin.solvers.certificate import certify
from widemargin.solvers.device_workspace import DeviceWorkspace
from widemargin.solvers.dual import Duals, Settings, Solution, Status
from widemargin.solvers.face import descend_faces
from widemargin.solvers.sampling import sampled_start
from widemargin.solvers.smo import solve_blocks
from widemargin.solvers.workspace import Workspace

AIM = 0.9  # of `tol`, so that float32's errors seldom undo the stop
KEPT_SHARE = 0.8  # of a block, at most, is free entries of the last one
# A block is solved until its violation falls to this share; a whole problem, as far as float32 can.
BLOCK_REDUCTION, WHOLE_REDUCTION = 0.12, 1e-4
# After a block that took few steps for its size, this share of the next is spread widely.
VARIETY, FEW_STEPS = 0.75, 0.25
STEPS_PER_ENTRY, FEWEST_STEPS = 2, 2000  # in a round, before shrinking and Newton get a turn
SHRINK_BELOW = 0.8  # shrink when no more than this share of the active entries would stay
AUDITS_IN_FLOAT32, MOST_REFRESHES = 4, 3
FLOAT32_LEEWAY = 100  # how many times `tol` its worst-case error may be; audits mend that much
MOST_IDLE_ROUNDS = 20  # with no progress, before float32's errors get the blame
TINY_CYCLES = 1e6  # a matrix this cheap is not worth planning for
EPSILON = np.finfo(np.float64).eps


def solve(
    matrix: KernelMatrix, duals: Duals, settings: Settings, start: Array | None = None
) -> Solution:
    """Solve the problems, from the nearest feasible point to `start` if there is one."""
    if start is None:
        start = sampled_start(matrix, duals, settings, solve)
    beta = np.zeros(duals.target.shape) if start is None else start.copy()
    if start is not None or duals.sums.any():
        selection.make_feasible(duals.box(beta), beta.shape[1], duals.rows.bounds, duals.sums)
    sizes = duals.rows.sizes
    steps = np.zeros(len(sizes), np.int64)
    if sizes @ sizes * matrix.exact.cost <= TINY_CYCLES and not duals.has_free_margin:
        solution = _solve_tiny(matrix.exact, duals, settings, beta)
        if not (solution.status == Status.STALLED).any():
            return solution
        steps = solution.steps
    return _Solver(matrix, duals, settings, beta, steps).run()


def _solve_tiny(matrix: KernelMatrix, duals: Duals, settings: Settings, beta: Array) -> Solution:
    """One round in float64, on the whole matrices. It is nearly always enough."""
    rows = WholeRows(matrix, duals.rows, duals.entries, settings.team)
    values = rows.product(beta) if beta.any() else np.zeros(len(beta))
    limits = 2 * STEPS_PER_ENTRY * rows.entries.sizes + FEWEST_STEPS
    if settings.max_steps is not None:
        limits = np.minimum(limits, settings.max_steps)
    goals = np.full(len(limits), max(AIM * settings.tol, EPSILON) * duals.unit)
    middles = np.zeros(duals.sums.shape)
    steps = solve_blocks(rows, duals.box(beta), values, middles, goals, limits, settings.team)
    return certify(duals, beta, rows.product(beta), steps, settings)


class _Solver:
    def __init__(
        self, matrix: KernelMatrix, duals: Duals, settings: Settings, beta: Array, steps: Array
    ) -> None:
        self.duals, self.settings, self.beta, self.steps = duals, settings, beta, steps
        self.box, self.sides = duals.box(beta), beta.shape[1]
        self.work = (
            DeviceWorkspace(fast, duals, beta, settings)
            if isinstance(fast := matrix.fast, DeviceMatrix)
            else Workspace(fast, duals.rows, beta, settings)
        )
        self.audit = Audit(self.work, self.box, duals.sums.shape)
        self.highest, self.lowest = self.audit.highest, self.audit.lowest
        # Far beyond any ordinary fit: a problem that needs more is too badly scaled for SMO.
        patience = 2_000_000 + 10_000 * duals.rows.sizes
        self.step_limit = patience if settings.max_steps is None else settings.max_steps
        self.finest = 4 * EPSILON * np.abs(duals.target).max()
        self.ages = np.zeros(len(beta), np.int32)
        self.variety: Array = np.zeros(len(steps))
        self.is_stuck = np.zeros(len(steps), np.bool_)
        self.cycles_since_newton, self.smo_cycles = np.zeros(len(steps)), 0.0
        self.has_looked_up, self.refreshes = False, 0
        self.record, self.idle_rounds = np.full(len(steps), np.inf), np.zeros(len(steps))

    def run(self) -> Solution:
        while True:
            self._measure()
            busy = self._unfinished()
            if not busy.any():
                if self._is_finished():
                    return self._solution()
            elif self._is_time_to_look_up():
                self.has_looked_up = True
                self.work.wake()
                if (self.noise > self.tolerance).any():
                    self.audit.correct()
            elif self._has_outgrown_float32(busy):
                self._restart_in_float64()
            else:
                self._round(busy)

    def _measure(self) -> None:
        """Find the violation among the active entries, and how small it has to be."""
        self.audit.find_extremes()
        self.violation = (self.highest - self.lowest).max(axis=1, initial=0.0)
        self.unit = self.duals.unit * (self._margin() if self.duals.has_free_margin else 1.0)
        self.tolerance = self.settings.tol * self.unit
        self.noise = self.audit.noise()

    def _margin(self) -> Array:
        """A margin that is no wider than the one that the levels will give."""
        ends = np.stack([self.highest, self.lowest])
        ends[np.isinf(ends)] = np.nan
        return np.fmax((np.fmin.reduce(ends[:, :, 1]) - np.fmax.reduce(ends[:, :, 0])) / 2, 0)

    def _goal(self) -> Array:
        floor = self.finest + (0.0 if self.work.matrix.is_rough else 4 * self.noise)
        return np.maximum(AIM * self.tolerance, floor)

    def _unfinished(self) -> Array:
        return (self.violation > self._goal()) & (self.steps < self.step_limit) & ~self.is_stuck

    def _is_finished(self) -> bool:
        """The active entries have converged. See whether all have, and truly."""
        if not self.work.all_active:
            self.work.wake()
            return False
        is_safe = not self.settings.needs_proof and (self.noise <= self.tolerance).all()
        if is_safe:
            return True
        if not self.work.matrix.is_rough:
            # Even float64 keeps the errors of each large change, unless the values are made afresh.
            has_drifted = (
                self.refreshes < MOST_REFRESHES and (self.noise > self.tolerance / 100).any()
            )
            if has_drifted:
                self.refreshes += 1
                self._restart_in_float64()
                self._measure()
            return not (has_drifted and self._unfinished().any())
        self.audit.correct()
        self._measure()
        if ((self.violation <= self.tolerance) | (self.steps >= self.step_limit)).all():
            return True
        if self.audit.count >= AUDITS_IN_FLOAT32 or not self._unfinished().any():
            self._restart_in_float64()
        return False

    def _is_time_to_look_up(self) -> bool:
        """Once in a long solve, so as not to polish a wrong active set or float32's errors."""
        if self.has_looked_up or self.smo_cycles <= self.work.wake_cycles() / 2:
            return False
        return bool((self.violation <= np.maximum(100 * self.tolerance, 10 * self.noise)).all())

    def _has_outgrown_float32(self, busy: Array) -> bool:
        needed = np.maximum(FLOAT32_LEEWAY * self.tolerance, self.violation / 10)
        is_hovering = (self.idle_rounds > MOST_IDLE_ROUNDS) & (self.violation < 100 * self.noise)
        return self.work.matrix.is_rough and bool(((self.noise > needed) | is_hovering)[busy].any())

    def _restart_in_float64(self) -> None:
        self.work.restart(self.work.matrix.exact)
        self.audit.restart()
        self.is_stuck[:] = False

    def _round(self, busy: Array) -> None:
        work = self.work
        # A violation that leaps up is that of entries which have woken, and starts a new record.
        is_news = (self.violation < 0.9 * self.record) | (self.violation > 30 * self.record)
        self.record = np.where(is_news, self.violation, self.record)
        self.idle_rounds = (self.idle_rounds + busy) * ~is_news
        gaps = self.violation / np.where(self.unit, self.unit, 1)
        self.settings.progress.gap(gaps.max(), self.settings.tol)
        if self.settings.shrinking and self.steps.any() and work.may_shrink:
            self._shrink()
        block, is_whole = self._choose_block(busy)
        reduction = np.where(is_whole, WHOLE_REDUCTION, BLOCK_REDUCTION)
        goals = np.maximum(reduction * self.violation, 0.9 * self._goal())
        limits = STEPS_PER_ENTRY * block.sizes + FEWEST_STEPS
        limits = np.minimum(limits, self.step_limit - self.steps) * busy
        middles = np.where(self.highest > -np.inf, self.highest, self.lowest)
        middles[np.isinf(middles)] = 0
        rows, before = work.block_rows(block), work.coefficients(block.items)
        values, team = work.shortlist()[1], self.settings.team
        steps = solve_blocks(rows, self.box, values, middles, goals, limits, team)
        changes = work.coefficients(block.items) - before
        work.advance(block, changes)
        self.audit.record(block, changes)
        self.steps += steps
        self.variety = VARIETY * (steps < FEW_STEPS * block.sizes)
        self.is_stuck |= busy & (steps == 0)

        cycles = 2.0 * steps * (block.sizes + 100)
        work.spend(cycles @ is_whole / 2)
        self.smo_cycles += cycles.sum()
        self.cycles_since_newton += cycles
        tolerances = np.broadcast_to(self.tolerance, cycles.shape)
        descended = descend_faces(work, self.box, self.cycles_since_newton, tolerances)
        self.cycles_since_newton[descended] = 0

    def _shrink(self) -> None:
        active, cache = self.work.active, self.work.active_matrix
        if not cache.worth_restarting(0.0):
            return
        keep = self.audit.contenders(active, self.lowest, self.highest)
        share = np.count_nonzero(keep) / len(keep)
        if share < SHRINK_BELOW and cache.worth_restarting(share):
            self.work.shrink(keep)

    def _choose_block(self, busy: Array) -> tuple[Ragged, Array]:
        work, sizes = self.work, self.work.block_sizes(busy)
        is_whole = sizes == work.active.sizes
        if is_whole.all():
            return work.active, is_whole
        entries, values = work.shortlist()
        chosen = np.empty(len(entries.items), np.bool_)
        selection.choose_blocks(
            self.box, self.sides, values, *entries, self.highest, self.lowest,
            sizes, int(KEPT_SHARE * work.block_entries), self.variety, self.ages, chosen,
        )  # fmt: skip
        return entries.where(chosen), is_whole

    def _solution(self) -> Solution:
        solution = certify(self.duals, self.beta, self.work.values, self.steps, self.settings)
        if self.duals.has_free_margin and not self.work.matrix.is_rough:
            is_lost = (self.unit <= 4 * self.noise) & (solution.status != Status.OUT_OF_STEPS)
            solution.status[is_lost] = Status.NO_MARGIN
        return solution
