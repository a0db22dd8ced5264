"""How far a result from float32 tiles may be from the float64 one."""

import numpy as np

from widemargin.runtime.arrays import Array

PROBES = 48


def error_rate(rough: Array, exact: Array, scales: Array) -> float:
    """From some rows worked out both ways, the largest error over the row's own scale."""
    return float((np.abs(rough - exact) / scales).max(initial=0))


def evenly_spaced(count: int) -> Array:
    """The places of the probes among `count` candidates."""
    return np.arange(0, count, max(1, count // PROBES))
