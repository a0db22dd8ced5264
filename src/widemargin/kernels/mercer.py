"""An experimental check of Mercer's condition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.kernels.base import FromFunction, Kernel, describe
from widemargin.runtime.arrays import Array

ROUNDING = 1e-9  # relative to the matrix's size


@dataclass(frozen=True)
class Witness:
    """Rows of X on which the kernel fails.

    With `coefficients` c, `cᵀKc = value < 0`. Without, K differs by `value` between the two orders
    of the two rows.
    """

    rows: Array
    coefficients: Array | None
    value: float


@dataclass(frozen=True)
class MercerReport:
    #: "positive semidefinite", "conditionally positive definite", "indefinite" or "not symmetric"
    verdict: str
    is_symmetric: bool
    lowest_eigenvalue: float
    rows_checked: int
    rows: int
    witness: Witness | None

    @property
    def passed(self) -> bool:
        return self.witness is None

    def __str__(self) -> str:
        found = (
            f"On {self.rows_checked} of {self.rows} rows the kernel is {self.verdict}; "
            f"its lowest eigenvalue is {self.lowest_eigenvalue:.3g}."
        )
        if self.verdict in ("indefinite", "not symmetric"):
            return f"{found} The witness proves that it is no Mercer kernel."
        use = "" if self.passed else " That is enough for any machine with an intercept."
        return f"{found}{use} A pass on some rows is evidence, and no proof."


def check_mercer(kernel: Any, X: Any, max_rows: int = 1000, random_state: int = 0) -> MercerReport:
    """Test a `Kernel` or a callable on the rows of X, or on a sample of `max_rows` of them."""
    rows, features = describe(X)
    if max_rows < 1 or not rows.shape[0]:
        raise ValueError("check_mercer needs at least one row.")
    chosen = np.sort(np.random.default_rng(random_state).permutation(rows.shape[0])[:max_rows])
    bound = (kernel if isinstance(kernel, Kernel) else FromFunction(kernel)).bind(features)
    K = np.asarray(bound.block(rows[chosen], rows[chosen]), np.float64)
    if K.shape != (len(chosen), len(chosen)) or not np.isfinite(K).all():
        raise ValueError("The kernel must return a finite value for each pair of rows.")
    skew, symmetric = np.abs(K - K.T), (K + K.T) / 2
    values, vectors = np.linalg.eigh(symmetric)
    # A kernel that works in float32 is held to float32's rounding.
    noise = np.abs(values).max() * (1e-6 if (K.astype(np.float32) == K).all() else ROUNDING)

    def report(verdict: str, witness: Witness | None) -> MercerReport:
        is_symmetric = verdict != "not symmetric"
        return MercerReport(
            verdict, is_symmetric, float(values[0]), len(chosen), rows.shape[0], witness
        )

    if skew.max() > 1e-6 * np.abs(K).max():
        pair = chosen[list(np.unravel_index(skew.argmax(), skew.shape))]
        return report("not symmetric", Witness(pair, None, float(skew.max())))
    if values[0] >= -noise:
        return report("positive semidefinite", None)
    centred = symmetric - symmetric.mean(axis=0) - symmetric.mean(axis=1)[:, None] + K.mean()
    inner_values, inner_vectors = np.linalg.eigh(centred)
    if inner_values[0] >= -noise:
        witness = Witness(chosen, vectors[:, 0], float(values[0]))
        return report("conditionally positive definite", witness)
    return report("indefinite", Witness(chosen, inner_vectors[:, 0], float(inner_values[0])))
