"""What a solver may ask of a kernel matrix, wherever its values come from."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.device import Device
from widemargin.runtime.threads import Team

OVERFLOW = (
    "The kernel's values overflow float64. Scale the features, or lower gamma, coef0 or degree."
)


class KernelMatrix(ABC):
    """The values `K[source, target]`, made on demand and never all at once.

    Each request is ragged: segment `s` of the sources meets only segment `s` of the targets. So
    one call serves many problems. In training, sources and targets are the same rows.
    """

    dtype: Any = np.float64
    #: About how many CPU cycles one value takes. It decides whether threads and caches pay.
    cost: float
    #: Whether `product` costs as little for many sources as for one, so that nothing need shrink.
    has_cheap_products = False
    #: Whether the values are made on a GPU or a cluster, so that few should be brought here.
    is_remote = False
    device: Device | None = None

    @abstractmethod
    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        """Write source `k`'s values from `out[starts[k]]` on. Padding after them may change."""

    @abstractmethod
    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        """`Σ K[source, target] · coefficients[source]`: a float64 row for each target."""

    @property
    @abstractmethod
    def diagonal(self) -> Array:
        """`K[target, target]`, in float64."""

    @cached_property
    def sensitivity(self) -> Array:
        """For each target, about how large its values' rounding errors are, in units of epsilon."""
        size = np.abs(self.diagonal)
        typical = size.mean() or 1.0
        return np.sqrt(np.maximum(size, typical)) * np.sqrt(typical)

    @property
    def exact(self) -> "KernelMatrix":
        """The same matrix in float64."""
        return self

    def in_precision(self, dtype: Any) -> "KernelMatrix":
        """As `fast` or `exact`, for rows that are known to suit that dtype."""
        return self

    def keep_values(self) -> None:
        """Many problems will read this remote matrix, so store it where it is made if it fits."""
        return None

    @property
    def is_rough(self) -> bool:
        """Whether `exact` is any better than this."""
        return self.exact.dtype != self.dtype

    @property
    def fast(self) -> "KernelMatrix":
        """The same matrix in float32, if that can hold its values."""
        return self
