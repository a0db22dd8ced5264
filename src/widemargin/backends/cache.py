"""The kernel matrix among the active rows of some problems, with a cache where one pays."""

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.stored import READ_COST, combine, gather
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged, bounds_of
from widemargin.runtime.memory import MEGABYTE, scratch
from widemargin.runtime.threads import Team

# Cheaper values are recomputed, unless the whole cache is small enough to stay warm.
COSTLY_VALUE = 8.0  # cycles
WARM_BYTES = 48 * MEGABYTE


class ActiveMatrix:
    """Requests name *entries*: an entry is one row in one problem, `rows[entry]` of the matrix.

    A cached row holds an entry's values against all the active entries of its problem. Rows are
    kept first come, first served, and a new active set starts a new cache.
    """

    def __init__(
        self, matrix: KernelMatrix, rows: Array, active: Ragged, budget: int, team: Team
    ) -> None:
        self._matrix, self._rows, self._team = matrix, rows, team
        self._targets = active.look_up(rows)
        self._strides = padded(active.sizes, matrix.dtype)
        itemsize = np.dtype(matrix.dtype).itemsize
        whole = int(self._strides @ active.sizes)
        # Only support vectors' rows are ever touched, and they are seldom over a third.
        pays = matrix.cost >= COSTLY_VALUE or whole * itemsize <= 3 * WARM_BYTES
        size = min(whole, budget // itemsize) if pays and not matrix.has_cheap_products else 0
        if matrix.cost < COSTLY_VALUE:
            size = min(size, WARM_BYTES // itemsize)
        self._store = scratch("cache", size, matrix.dtype)
        self._used = 0
        self._is_full = size == 0
        self._cycles_reading = 0.0
        if size:
            self._starts = np.full(len(rows), -1)
            self._places = np.empty(len(rows), np.int64)
            self._places[active.items] = active.places

    def worth_restarting(self, share_kept: float) -> bool:
        """Whether dropping all but this share of the active entries is worth losing the cache."""
        saved = self._cycles_reading * (1 - share_kept)
        return self._is_full or saved > 2 * self._used * self._matrix.cost

    def blocks(self, entries: Ragged) -> tuple[Array, Array]:
        """Each segment's own square matrix, with padded rows; and where each matrix starts."""
        strides = padded(entries.sizes, self._matrix.dtype)
        row_starts = bounds_of(entries.spread(strides))
        out = scratch("blocks", row_starts[-1], self._matrix.dtype)
        rows, starts = entries.look_up(self._rows), row_starts[:-1]
        sources = rows
        if self._used:
            known = self._starts[entries.items] >= 0
            cached = entries.where(known).look_up(self._starts)
            places = entries.look_up(self._places)
            gather(self._store, cached, places, out, starts[known], self._team)
            sources, starts = rows.where(~known), starts[~known]
        self._matrix.fill(sources, rows, out, starts, self._team)
        return out, row_starts[entries.bounds[:-1]]

    def product(self, entries: Ragged, coefficients: Array) -> Array:
        """The change in each active entry's value when these entries' coefficients change."""
        if not self._is_full:
            self._remember(entries.where(self._starts[entries.items] < 0))
        if not self._used:
            return self._compute(entries, coefficients)
        known = self._starts[entries.items] >= 0
        cached = entries.where(known).look_up(self._starts)
        self._cycles_reading += int(cached.sizes @ self._strides) * READ_COST
        products = combine(
            self._store, cached, self._targets.bounds, coefficients[known], self._team
        )
        if len(cached.items) < len(known):
            products += self._compute(entries.where(~known), coefficients[~known])
        return products

    def _compute(self, entries: Ragged, coefficients: Array) -> Array:
        sources = entries.look_up(self._rows)
        return self._matrix.product(sources, self._targets, coefficients, self._team)

    def _remember(self, entries: Ragged) -> None:
        starts = self._used + bounds_of(entries.spread(self._strides))
        if starts[-1] > len(self._store):
            self._is_full = True
            entries = entries.where(starts[1:] <= len(self._store))
        self._used, starts = starts[len(entries.items)], starts[: len(entries.items)]
        self._starts[entries.items] = starts
        sources = entries.look_up(self._rows)
        self._matrix.fill(sources, self._targets, self._store, starts, self._team)
