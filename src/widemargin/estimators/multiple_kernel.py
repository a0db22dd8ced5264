"""`MultipleKernelSVC` and `MultipleKernelSVR`."""

from typing import Any

import numpy as np

from widemargin.estimators.classifiers import KernelClassifier
from widemargin.estimators.kernel_machine import KernelMachine
from widemargin.estimators.parameters import (
    FLAG,
    KERNEL_NAMES,
    OWN_KERNEL,
    POSITIVE,
    Rule,
    number,
    one_of,
)
from widemargin.estimators.regressors import KernelRegressor
from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.standard import as_kernel
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.kernel_weights import learn_weights, normalised, weighted_sum
from widemargin.problems.training import Trainer
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.dual import Settings

_ONE_KERNEL = one_of(*KERNEL_NAMES) | OWN_KERNEL


class _LearnsWeights(KernelMachine):
    kernel_weights_: Array
    _is_precomputed = False
    _rules = {  # noqa: RUF012
        "kernels": Rule(
            lambda v: (
                isinstance(v, list | tuple) and len(v) > 0 and all(map(_ONE_KERNEL.allows, v))
            ),
            f"a non-empty list, each item of which is {_ONE_KERNEL.text}",
        ),
        "p": number("a number of at least 1", lambda v: v >= 1),
        "C": POSITIVE,
        "normalize": FLAG,
        "multi_class": one_of("ovo", "ovr"),
    }

    def _chosen_kernel(self) -> Kernel:
        return weighted_sum(
            [as_kernel(kernel) for kernel in self.kernels], np.ones(len(self.kernels))
        )

    def _train(
        self, training: TrainingSet, formulation: Formulation, tasks: Tasks, columns: Array,
        settings: Settings, fits: float = 1,
    ) -> tuple[Machines, Trainer]:  # fmt: skip
        kernels = [as_kernel(kernel).bind(training.features) for kernel in self.kernels]
        for kernel in kernels:
            if kernel.definiteness == Definiteness.INDEFINITE:
                raise ValueError(f"Weights cannot be learned for the indefinite kernel {kernel!r}.")
        self.kernels_ = [normalised(k, training) for k in kernels] if self.normalize else kernels
        start = self._last_coefficients(training, tasks, columns)
        is_warm = start is not None and len(self.kernel_weights_) == len(kernels)
        with single_threaded_blas():
            self.kernel_weights_, self.kernel_, machines, trainer = learn_weights(
                training, self.kernels_, float(self.p), formulation, tasks, settings,
                self.kernel_weights_ if is_warm else None, start,
            )  # fmt: skip
        return machines, trainer

    def _shortfall(self) -> str:
        return f"a relative duality gap of {self.duality_gap_ / self.objective_:.2g}"


class MultipleKernelSVC(_LearnsWeights, KernelClassifier):
    """An `SVC` on a weighted sum of `kernels`. It learns `kernel_weights_` of unit `p`-norm.

    `p=1` selects a few kernels, and a larger `p` spreads the weight. See docs/kernels.md.
    """

    def __init__(
        self, kernels: Any = ("linear", "rbf"), *, p: float = 2.0, C: float = 1.0,
        normalize: bool = False, multi_class: str = "ovo", probability: bool = False,
        tol: float = 1e-3, cache_size: float | None = None, class_weight: Any = None,
        verbose: bool = False, max_iter: int = -1, decision_function_shape: str = "ovr",
        break_ties: bool = False, random_state: Any = None, warm_start: bool = False,
        n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())


class MultipleKernelSVR(_LearnsWeights, KernelRegressor):
    """An `SVR` on a weighted sum of `kernels`. It learns `kernel_weights_` of unit `p`-norm."""

    def __init__(
        self, kernels: Any = ("linear", "rbf"), *, p: float = 2.0, C: float = 1.0,
        epsilon: float = 0.1, normalize: bool = False, tol: float = 1e-3,
        cache_size: float | None = None, verbose: bool = False, max_iter: int = -1,
        warm_start: bool = False, n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())
