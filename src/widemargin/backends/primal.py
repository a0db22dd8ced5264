"""The linear kernel's matrix, whose products go through the normal `w = Σ β x`."""

from functools import cached_property

import numpy as np

from widemargin.backends.table import Table
from widemargin.backends.tiled import TiledMatrix
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.threads import Team


class PrimalMatrix(TiledMatrix):
    """For rows whose layout does not undo its shift. Blocks still come from the tiles."""

    has_cheap_products = True

    @cached_property
    def _table(self) -> Table:
        return Table.of_packed(self.sources.embedding.packed, self.sources.layout.centre)

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        products = []
        for segment, own in enumerate(np.split(coefficients, sources.bounds[1:-1])):
            normal = self._table.take(sources.segment(segment)).transposed_times(own, team)
            normal[-1] = 0
            products.append(self._table.take(targets.segment(segment)).times(normal, team))
        return np.concatenate(products)
