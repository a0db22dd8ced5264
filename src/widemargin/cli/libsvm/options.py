"""The options of `widemargin-svm-train`."""

from dataclasses import dataclass, field

from widemargin.cli.libsvm.shared import Kinds, number, parse_flags, usage_exit, whole
from widemargin.formats.libsvm_file import KERNELS, MACHINES

USAGE = """\
Usage: widemargin-svm-train [options] training_set_file [model_file]
options:
-s N : the machine (default 0)
    0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t N : the kernel (default 2)
    0 u.v, 1 (gamma u.v + coef0)^degree, 2 exp(-gamma |u-v|^2), 3 tanh(gamma u.v + coef0),
    4 precomputed
-d degree (default 3)
-g gamma (default 1 / the largest feature index)
-r coef0 (default 0)
-c C, for machines 0, 3 and 4 (default 1)
-n nu, for machines 1, 2 and 4 (default 0.5)
-p epsilon, for machine 3 (default 0.1)
-m the kernel cache in MB (default 100)
-e the stopping tolerance (default 0.001)
-h 0|1 : shrinking (default 1)
-b 0|1 : also fit probabilities (default 0)
-wLABEL weight : multiplies C for that label, in machine 0
-v n : n-fold cross-validation, which writes no model
-q : print nothing but the cross-validation's result
"""
_WHOLE = {"s": "machine", "t": "kernel", "d": "degree", "h": "shrinking", "b": "probability"}
_REAL = {"g": "gamma", "r": "coef0", "c": "C", "n": "nu", "p": "epsilon", "m": "cache", "e": "tol"}
_NAMES = _WHOLE | _REAL | {"v": "folds", "q": "is_quiet"}
_KINDS: Kinds = {
    **dict.fromkeys([*_WHOLE, "v"], (whole,)),
    **dict.fromkeys([*_REAL, "w"], (number,)),
    "q": (),
}


@dataclass
class Options:
    machine: int = 0
    kernel: int = 2
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    cache: float = 100.0
    tol: float = 0.001
    shrinking: int = 1
    probability: int = 0
    folds: int | None = None
    is_quiet: bool = False
    weights: dict[int, float] = field(default_factory=dict)

    @property
    def svm_type(self) -> str:
        return MACHINES[self.machine]

    @property
    def kernel_type(self) -> str:
        return list(KERNELS)[self.kernel]

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.endswith("svc")

    @property
    def is_regression(self) -> bool:
        return self.svm_type.endswith("svr")

    def check(self) -> None:
        """The messages and their order are LIBSVM's, apart from the last."""
        faults = {
            "unknown svm type": self.machine not in range(len(MACHINES)),
            "unknown kernel type": self.kernel not in range(len(KERNELS)),
            "gamma < 0": self.kernel in (1, 2, 3) and self.gamma < 0,
            "degree of polynomial kernel < 0": self.kernel == 1 and self.degree < 0,
            "cache_size <= 0": self.cache <= 0,
            "eps <= 0": self.tol <= 0,
            "C <= 0": self.machine in (0, 3, 4) and self.C <= 0,
            "nu <= 0 or nu > 1": self.machine in (1, 2, 4) and not 0 < self.nu <= 1,
            "p < 0": self.machine == 3 and self.epsilon < 0,
            "shrinking != 0 and shrinking != 1": self.shrinking not in (0, 1),
            "probability != 0 and probability != 1": self.probability not in (0, 1),
            "weight <= 0": self.machine == 0 and min(self.weights.values(), default=1) <= 0,
        }
        for fault, holds in faults.items():
            if holds:
                raise ValueError(f"ERROR: {fault}")


def parse(arguments: list[str] | None) -> tuple[Options, list[str]]:
    """The checked options, and the files."""
    flags, paths = parse_flags(arguments, _KINDS, USAGE)
    options = Options()
    for flag, values in flags:
        if flag[0] != "w":
            setattr(options, _NAMES[flag[0]], values[0] if values else True)
            continue
        try:
            label = whole(flag[1:])
        except ValueError:
            usage_exit(USAGE, f"-{flag} needs a label after the w, as in -w1 2")
        options.weights[label] = options.weights.get(label, 1) * values[0]
    if options.folds is not None and options.folds < 2:
        usage_exit(USAGE, "n-fold cross validation: n must >= 2")
    if not paths:
        usage_exit(USAGE)
    options.check()
    return options, paths
