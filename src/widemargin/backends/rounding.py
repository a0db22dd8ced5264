"""How far a result from float32 tiles may be from the float64 one."""

import numpy as np

from widemargin.runtime.arrays import Array

PROBES = 48
# The largest of the probes' errors is two to three standard deviations. The rest of this factor
# is for the tail, and for rows with more support vectors near them than any probe has.
SAFETY = 6.0


def error_rate(rough: Array, exact: Array, scales: Array) -> float:
    """From some rows worked out both ways, a bound on any row's error over its own scale."""
    return float(SAFETY * (np.abs(rough - exact) / scales).max(initial=0))


def evenly_spaced(count: int) -> Array:
    """The places of the probes among `count` candidates."""
    return np.arange(0, count, max(1, count // PROBES))
