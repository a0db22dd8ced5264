"""Which back end serves a kernel."""

from widemargin.backends.blockwise import BlockwiseMatrix
from widemargin.backends.device_matrix import DeviceMatrix
from widemargin.backends.tiled import PackedRows, TiledMatrix
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team

NO_FORMULA = (
    "A GPU runs the built-in kernels and their sums and products. A callable, a subclass with its "
    "own `block` or a precomputed matrix needs device='cpu'."
)


def matrix_of(kernel: Kernel, X: Rows, rows: Array, team: Team) -> TiledMatrix | BlockwiseMatrix:
    """A bound kernel's matrix among some rows of X."""
    if kernel.is_built_in:
        return matrix_among(PackedRows.pack(kernel.formula(), X, rows, team), team)
    if team.device:
        raise ValueError(NO_FORMULA)
    return BlockwiseMatrix(kernel.block, X[rows], X[rows])


def matrix_among(packed: PackedRows, team: Team) -> TiledMatrix:
    return DeviceMatrix.among(packed, team.device) if team.device else TiledMatrix(packed, packed)
