"""Keeping float32 honest: how large its errors may be, and mending those that could matter.

A value's error grows with its row's sensitivity and with the distance that β has travelled. An
audit measures the rate on a few probes, and then works out again in float64 each value that is
within its error of setting the KKT violation. Where that is cheap, it does so for every value that
adds to the objective or the duality gap.
"""

from typing import Any

import numpy as np

from widemargin.backends import rounding
from widemargin.runtime.arrays import Array, Ragged
from widemargin.solvers import selection
from widemargin.solvers.workspace import Workspace

# The largest of the probes' errors is two to three standard deviations. The rest of this factor
# is for the tail, and for rows with more support vectors near them than any probe has.
SAFETY = 6.0
AFFORDABLE_CYCLES = 3e6
NO_DOUBT = np.empty(0)


class Audit:
    def __init__(self, work: Workspace, box: Any, shape: tuple[int, ...]) -> None:
        self._work, self._box, self._sides = work, box, work.beta.shape[1]
        self._sensitivity = work.matrix.exact.sensitivity[work.rows.items]
        self._typical = work.rows.total(self._sensitivity) / np.maximum(work.rows.sizes, 1)
        self._error_rate, self.count = 0.0, 0
        self.highest, self.lowest = np.empty((2, *shape))
        self.restart()

    def restart(self) -> None:
        """The values have just been worked out afresh."""
        self._travel = self._work.rows.total((self._work.beta**2).sum(axis=1))

    def record(self, entries: Ragged, changes: Array) -> None:
        self._travel += entries.total(changes[:, 0] ** 2)

    def noise(self) -> Array:
        """For each problem, a typical value's error if all its terms were as large as can be."""
        return np.finfo(self._work.matrix.dtype).eps * self._typical * np.sqrt(self._travel)

    def find_extremes(self) -> None:
        entries, values = self._work.shortlist()
        selection.find_extremes(self._box, self._sides, values, *entries, self.highest, self.lowest)

    def contenders(
        self, entries: Ragged, rise_above: Array, fall_below: Array, doubt: Array = NO_DOUBT
    ) -> Array:
        marks = np.empty(len(entries.items), np.bool_)
        selection.mark_contenders(
            self._box, self._sides, self._work.values.reshape(-1), doubt, *entries,
            rise_above, fall_below, marks,
        )  # fmt: skip
        return marks

    def correct(self) -> None:
        """Every entry must be active."""
        work, entries, values = self._work, self._work.entries, self._work.values
        if not work.matrix.is_rough:
            return
        self.count += 1
        is_support = work.coefficients(entries.items)[:, 0] != 0
        support = entries.where(is_support)
        is_probe = np.zeros(len(support.items), np.bool_)
        is_probe[rounding.evenly_spaced(len(is_probe))] = True
        probes = support.where(is_probe)
        # A row near the centre is no safer than most, since its error comes from the others.
        usual = np.sort(self._sensitivity[probes.items])[len(probes.items) // 2 :][:1].sum()
        scales = np.maximum(self._sensitivity, usual) * entries.spread(np.sqrt(self._travel))
        rough, exact = values[probes.items, 0], work.exact_values(probes)[:, 0]
        # Earlier audits mended the probes but not the rest, so the rate may only rise.
        rate = SAFETY * rounding.error_rate(rough, exact, scales[probes.items])
        self._error_rate = max(self._error_rate, rate)
        doubt = self._error_rate * scales

        self.find_extremes()
        chosen = entries.where(
            is_support | self.contenders(entries, self.lowest, self.highest, doubt)
        )
        if support.sizes @ chosen.sizes * work.matrix.exact.cost > AFFORDABLE_CYCLES:
            chosen = entries.where(self.contenders(entries, self.highest, self.lowest, doubt))
        while len(chosen.items):  # an extreme that gives way may bring others into question
            values[chosen.items], doubt[chosen.items] = work.exact_values(chosen), -np.inf
            self.find_extremes()
            chosen = entries.where(self.contenders(entries, self.highest, self.lowest, doubt))
