"""The variables of some problems, and `Kβ` kept in step with them on the active entries."""

from typing import NamedTuple

import numpy as np

from widemargin.backends.cache import ActiveMatrix, BlockRows
from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged, in_use
from widemargin.runtime.memory import scratch
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings

BLOCK_ENTRIES = 1792


class _Resting(NamedTuple):
    """Entries that left the active set together, and the state of those that stayed."""

    left: Ragged
    stayed: Ragged
    coefficients_then: Array


class Workspace:
    """`beta` belongs to the solver, which reports each change. `values` is `Kβ`.

    Both have a row for each entry. With `adds_sides`, the columns of `beta` share one column of
    `values`; otherwise each has its own.
    """

    def __init__(
        self, matrix: KernelMatrix, rows: Ragged, beta: Array, settings: Settings,
        adds_sides: bool = True,
    ) -> None:  # fmt: skip
        self.matrix, self.rows, self.beta, self.settings = matrix, rows, beta, settings
        self._adds_sides = adds_sides
        self.entries = Ragged(np.arange(len(rows.items)), rows.bounds)
        self._resting: list[_Resting] = []
        self.restart(matrix)

    @property
    def block_entries(self) -> int:
        """Each round on a cluster costs two trips, so there the rounds are fewer and larger."""
        return BLOCK_ENTRIES * (2 if self.matrix.is_remote else 1)

    @property
    def all_active(self) -> bool:
        return not self._resting

    @property
    def may_shrink(self) -> bool:
        return not self.matrix.has_cheap_products

    def restart(self, matrix: KernelMatrix) -> None:
        """Wake every entry, and work out the values afresh with this matrix."""
        self.matrix = matrix
        self._resting.clear()
        self._activate(self.entries)
        coefficients = self.coefficients(self.entries.items)
        self.values = np.zeros(coefficients.shape)
        self.advance(self.entries, coefficients)

    def coefficients(self, entries: Array) -> Array:
        beta = self.beta[entries]
        return beta[:, :1] + beta[:, 1:] if self._adds_sides and beta.shape[1] == 2 else beta

    def advance(self, entries: Ragged, changes: Array) -> None:
        """The coefficients of these entries have changed by this much."""
        entries, changes = non_zero(entries, changes)
        if not len(changes):
            return
        product = self.active_matrix.product(entries, changes)
        if not np.isfinite(product.sum()):
            raise ValueError(OVERFLOW)
        self.values[slice(None) if self.all_active else self.active.items] += product

    def advance_exactly(self, entries: Ragged, changes: Array) -> None:
        self.values[self.active.items] += self._product(
            self.matrix.exact, entries, changes, self.active
        )

    def shortlist(self) -> tuple[Ragged, Array]:
        """Entries that include the worst violators, and flat values that are true for them."""
        return self.active, self.values.reshape(-1)

    def block_sizes(self, busy: Array) -> Array:
        sizes, is_whole = self.active.sizes, self.active_matrix.is_whole
        return sizes if is_whole.all() else busy * np.where(is_whole, sizes, self.block_entries)

    def block_rows(self, block: Ragged) -> BlockRows:
        return self.active_matrix.block(block)

    def spend(self, cycles: float) -> None:
        """A round has ended, and fewer active entries would have saved up to this much of it."""
        self.active_matrix.spend(cycles)

    def shrink(self, keep: Array) -> None:
        """Stop updating the active entries outside this mask."""
        stayed = self.active.where(keep)
        then = self.coefficients(stayed.items)
        self._resting.append(_Resting(self.active.where(~keep), stayed, then))
        self._activate(stayed)

    def wake(self) -> None:
        """Bring the resting entries up to date from what has changed since they left."""
        if self.all_active:
            return
        for left, stayed, then in self._resting:
            changes = self.coefficients(stayed.items) - then
            self.values[left.items] += self._product(self.matrix, stayed, changes, left)
        self._resting.clear()
        self._activate(self.entries)

    def wake_cycles(self) -> float:
        """At most about what `wake` would cost now."""
        return float(self.entries.sizes @ self.active.sizes) * self.matrix.cost

    def exact_square(self, entries: Array, team: Team) -> Array:
        """The float64 matrix among some entries."""
        rows, stride = Ragged.single(self.rows.items[entries]), padded(len(entries), np.float64)
        out = scratch("square", len(entries) * stride, np.float64)
        self.matrix.exact.fill(rows, rows, out, np.arange(len(entries)) * stride, team)
        return out.reshape(-1, stride)[:, : len(entries)].copy()

    def exact_values(self, entries: Ragged) -> Array:
        coefficients = self.coefficients(self.entries.items)
        return self._product(self.matrix.exact, self.entries, coefficients, entries)

    def _product(
        self, matrix: KernelMatrix, sources: Ragged, coefficients: Array, targets: Ragged
    ) -> Array:
        sources, coefficients = non_zero(sources, coefficients)
        rows, team = self.rows.items, self.settings.team
        return matrix.product(sources.look_up(rows), targets.look_up(rows), coefficients, team)

    def _activate(self, entries: Ragged) -> None:
        self.active = entries
        self.active_matrix = ActiveMatrix(
            self.matrix, self.rows.items, entries, self.settings.cache_bytes, self.settings.team
        )


def non_zero(entries: Ragged, coefficients: Array) -> tuple[Ragged, Array]:
    used = in_use(coefficients)
    return entries.where(used), coefficients[used]
