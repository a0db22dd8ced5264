"""The options of `widemargin train`. Help imports this, so it imports nothing slow."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

MachineName = Literal["auto", "linear", "exact", "landmarks", "nu", "multiple-kernel", "one-class"]


@dataclass(frozen=True)
class Roles:
    """What the columns are for."""

    target: str | None = None
    """The column to predict. A LIBSVM file needs none."""
    task: Literal["classification", "regression"] | None = None
    """By default, words or up to 20 whole numbers mean classification."""
    ignore: tuple[str, ...] = ()
    """A column to leave out. Repeat it for several."""
    keep: tuple[str, ...] = ()
    """A column to use although it looks like an identifier or repeats the target."""
    category: tuple[str, ...] = ()
    """A column whose values are names, even if they look like numbers."""


@dataclass(frozen=True)
class Choices:
    """The machine and its tuning."""

    machine: MachineName = "auto"
    """By default linear, exact or landmarks, by the data's size."""
    kernel: tuple[str, ...] = ()
    """A name such as rbf, or "2*RBF(gamma=0.1) + Linear()". Give several to learn weights."""
    C: Annotated[tuple[float, ...], Parameter(name=["--C", "-C"])] = ()
    """The cost of a margin error. Repeat it to search those values; leave it out to tune it."""
    gamma: tuple[float, ...] = ()
    """The kernel's gamma, on the scaled features. It is searched as C is."""
    epsilon: tuple[float, ...] = ()
    """Half the width of the regression tube, in the target's units."""
    probability: bool = False
    """Make a classifier that also gives probabilities."""
    balanced: bool = False
    """Give each class the same total weight, and tune for balanced accuracy."""
    set: tuple[str, ...] = ()
    """Any other parameter of the estimator, as NAME=VALUE: degree=2, multi_class=ovr."""
    scoring: str | None = None
    """The scikit-learn scorer to tune for. By default accuracy or R²."""
    folds: int | None = None
    """The folds of the cross-validation. By default 5."""
    tuning_rows: int = 5000
    """Tune on at most this many rows. By default 5,000."""
    jobs: int | None = None
    """The number of threads. By default all the cores."""
    device: str = "cpu"
    """cuda or cuda:1 runs the kernel work on a GPU."""
