"""Pictures of a model, a search and a loss. Each draws on Matplotlib axes and returns them."""

from widemargin.plot.models import boundary, kernel_weights, losses, residuals, tube
from widemargin.plot.searches import heat_map, learning_curve

__all__ = [
    "boundary",
    "heat_map",
    "kernel_weights",
    "learning_curve",
    "losses",
    "residuals",
    "tube",
]
