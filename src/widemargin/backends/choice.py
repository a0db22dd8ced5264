"""Which back end serves a kernel."""

from widemargin.backends.blockwise import BlockwiseMatrix
from widemargin.backends.tiled import TiledMatrix
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team


def matrix_of(kernel: Kernel, X: Rows, rows: Array, team: Team) -> TiledMatrix | BlockwiseMatrix:
    """A bound kernel's matrix among some rows of X."""
    if kernel.is_built_in:
        return TiledMatrix.of(kernel.formula(), X, rows, team)
    return BlockwiseMatrix(kernel.block, X[rows], X[rows])
