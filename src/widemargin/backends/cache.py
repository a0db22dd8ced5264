"""The kernel matrix among the active rows of some problems, with a cache where one pays."""

import numpy as np

from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.backends.stored import GATHER_COST, READ_COST, combine, gather
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged, bounds_of
from widemargin.runtime.memory import MEGABYTE, scratch
from widemargin.runtime.threads import Team

# Cheaper values are recomputed, unless they are those of whole blocks and can stay warm.
COSTLY_VALUE = 8.0  # cycles
WARM_BYTES = 128 * MEGABYTE
# A problem with no more active entries is one block: its steps are slower, but its rows are kept.
LARGEST_WHOLE, LARGEST_COSTLY_WHOLE = 2100, 5000
VALUES_IN_A_LINE = 16
CYCLES_OF_A_FETCH = 1e6  # each is a trip through Python, so it should be worth one


class BlockRows:
    """Padded rows of the square matrices of some blocks of entries.

    The row of the entry at `entries.items[k]` lies at `values[starts[k]:]`, unless that is -1. Then
    it must be fetched, best with about `batch` others of its block.
    """

    entries: Ragged
    values: Array
    starts: Array
    diagonal: Array
    batch = 0
    #: Whether every row is at hand from the start, so that threads can take a block each.
    is_complete = False

    def fetch(self, places: Ragged) -> None:
        """Get the rows of the entries at these places."""
        raise NotImplementedError


class WholeRows(BlockRows):
    """Every row at once."""

    def __init__(self, matrix: KernelMatrix, rows: Ragged, entries: Ragged, team: Team) -> None:
        self.entries, self.diagonal, self._team = entries, matrix.diagonal[rows.items], team
        starts = bounds_of(rows.spread(padded(rows.sizes, matrix.dtype)))
        self.values, self.starts = scratch("block", starts[-1], matrix.dtype), starts[:-1]
        matrix.fill(rows, rows, self.values, self.starts, team)

    def product(self, beta: Array) -> Array:
        """With the sum of each entry's sides."""
        bounds, coefficients = self.entries.bounds, beta.sum(axis=1, keepdims=True)
        product = combine(
            self.values, Ragged(self.starts, bounds), bounds, coefficients, self._team
        )
        if not np.isfinite(product.sum()):
            raise ValueError(OVERFLOW)
        return product.reshape(-1)


class ActiveMatrix:
    """Requests name *entries*: an entry is one row in one problem, `rows[entry]` of the matrix.

    A cached row holds an entry's values against all the active entries of its problem. Rows are
    kept first come, first served, and a new active set starts a new cache.
    """

    def __init__(
        self, matrix: KernelMatrix, rows: Array, active: Ragged, budget: int, team: Team
    ) -> None:
        self.matrix, self.rows, self._team = matrix, rows, team
        self._active, self._targets = active, active.look_up(rows)
        self._strides = padded(active.sizes, matrix.dtype)
        itemsize = np.dtype(matrix.dtype).itemsize
        whole = int(self._strides @ active.sizes)
        is_costly = matrix.cost >= COSTLY_VALUE and not matrix.is_remote
        is_slow = is_costly or matrix.is_remote
        self.is_whole = active.sizes <= (LARGEST_COSTLY_WHOLE if is_slow else LARGEST_WHOLE)
        pays = is_costly or (whole * itemsize <= WARM_BYTES and self.is_whole.all())
        size = min(whole, budget // itemsize) if pays and not matrix.has_cheap_products else 0
        self._store = scratch("cache", size, matrix.dtype)
        self._used, self._holds_all, self._is_full = 0, 0 < size == whole, size == 0
        self._avoidable_cycles = 0.0
        if size:
            self._starts = np.full(len(rows), -1)
            self._places = np.empty(len(rows), np.int64)
            self._places[active.items] = active.places

    def spend(self, cycles: float) -> None:
        """Count work that would be less if fewer entries were active."""
        self._avoidable_cycles += cycles

    def worth_restarting(self, share_kept: float) -> bool:
        """Whether dropping all but this share of the active entries is worth losing the cache."""
        saved = self._avoidable_cycles * (1 - share_kept)
        return self._is_full or saved > 2 * self._used * self.matrix.cost

    def block(self, entries: Ragged) -> BlockRows:
        if self._holds_all and entries is self._active:
            return _CachedRows(self, entries, self._store, self._starts[entries.items])
        size = int(entries.sizes @ padded(entries.sizes, self.matrix.dtype))
        values = scratch("block", size, self.matrix.dtype)
        return _OwnRows(self, entries, values, np.full(len(entries.items), -1))

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array) -> None:
        """As `KernelMatrix.fill`, among active entries."""
        rows = sources.look_up(self.rows)
        # A few values from a long row each cost a cache line.
        spacing = min(len(self._active.items) / len(targets.items), VALUES_IN_A_LINE)
        if self._used and self.matrix.cost > GATHER_COST + 2 * READ_COST * spacing:
            known = self._starts[sources.items] >= 0
            cached, places = (
                sources.where(known).look_up(self._starts),
                targets.look_up(self._places),
            )
            gather(self._store, cached, places, out, starts[known], self._team)
            rows, starts = rows.where(~known), starts[~known]
        self.matrix.fill(rows, targets.look_up(self.rows), out, starts, self._team)

    def product(self, entries: Ragged, coefficients: Array) -> Array:
        """The change in each active entry's value when these entries' coefficients change."""
        if not self._is_full:
            self.remember(entries.where(self._starts[entries.items] < 0))
        if not self._used:
            return self._compute(entries, coefficients)
        known = self._starts[entries.items] >= 0
        cached, bounds = entries.where(known).look_up(self._starts), self._targets.bounds
        self.spend(int(cached.sizes @ self._strides) * READ_COST)
        products = combine(self._store, cached, bounds, coefficients[known], self._team)
        if len(cached.items) < len(known):
            products += self._compute(entries.where(~known), coefficients[~known])
        return products

    def _compute(self, entries: Ragged, coefficients: Array) -> Array:
        sources = entries.look_up(self.rows)
        return self.matrix.product(sources, self._targets, coefficients, self._team)

    def remember(self, entries: Ragged) -> Array:
        """Cache as many of these entries' rows as fit, and return where they start."""
        starts = self._used + bounds_of(entries.spread(self._strides))
        if starts[-1] > len(self._store):
            self._is_full = True
            entries = entries.where(starts[1:] <= len(self._store))
        self._used, starts = starts[len(entries.items)], starts[: len(entries.items)]
        self._starts[entries.items] = starts
        self.matrix.fill(entries.look_up(self.rows), self._targets, self._store, starts, self._team)
        return starts


class _OnDemand(BlockRows):
    _fewest_fetched: int  # each fetch packs all the targets again

    def __init__(self, owner: ActiveMatrix, entries: Ragged, values: Array, starts: Array) -> None:
        self._owner, self.entries, self.values, self.starts = owner, entries, values, starts
        self.diagonal = owner.matrix.diagonal[owner.rows[entries.items]]
        self._used, size = 0, len(entries.items)
        affordable = int(CYCLES_OF_A_FETCH / (1 + size * owner.matrix.cost))
        self.batch = max(self._fewest_fetched, affordable, size // len(entries.sizes) // 32)


class _OwnRows(_OnDemand):
    """Part of the active set. Its entries were chosen as violators, so many will be wanted."""

    _fewest_fetched = 512

    def fetch(self, places: Ragged) -> None:
        starts = self._used + bounds_of(
            places.spread(padded(self.entries.sizes, self.values.dtype))
        )
        self.starts[places.items], self._used = starts[:-1], starts[-1]
        self._owner.fill(places.look_up(self.entries.items), self.entries, self.values, starts[:-1])


class _CachedRows(_OnDemand):
    """The whole active set, whose rows are the cache's own."""

    _fewest_fetched = 48

    def fetch(self, places: Ragged) -> None:
        self.starts[places.items] = self._owner.remember(places.look_up(self.entries.items))
