"""What a kernel is: its formula, its parameters and its algebra. Back ends do the fast sums."""

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.mercer import check_mercer
from widemargin.kernels.standard import RBF, Laplacian, Linear, Perceptron, Polynomial, Sigmoid

__all__ = [
    "RBF",
    "Definiteness",
    "Kernel",
    "Laplacian",
    "Linear",
    "Perceptron",
    "Polynomial",
    "Sigmoid",
    "check_mercer",
]
