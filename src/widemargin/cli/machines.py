"""From the options and the data's size to an unfitted estimator."""

import ast
from typing import Any

import numpy as np

import widemargin
from widemargin import kernels
from widemargin.cli.dataset import Dataset, Note
from widemargin.cli.options import Choices
from widemargin.estimators.parameters import KERNEL_NAMES, check_parameters

MOST_EXACT_ROWS = 100_000
FEWEST_LINEAR_FEATURES = 1000
OUTLIER_SHARE = 0.05  # the estimator's own default would flag half of the rows
_ESTIMATORS = {  # for classification and for regression
    "linear": ("LinearSVC", "LinearSVR"),
    "exact": ("SVC", "SVR"),
    "landmarks": ("LandmarkSVC", "LandmarkSVR"),
    "nu": ("NuSVC", "NuSVR"),
    "multiple-kernel": ("MultipleKernelSVC", "MultipleKernelSVR"),
    "one-class": ("OneClassSVM", "OneClassSVM"),
}
_FORMULA_KERNELS = ("Laplacian", "Linear", "Perceptron", "Polynomial", "RBF", "Sigmoid")


def choose(choices: Choices, rows: int, features: int, note: Note) -> str:
    if choices.machine != "auto":
        return choices.machine
    size, is_free = (
        f"{rows:,} rows and {features:,} features",
        not (choices.kernel or choices.gamma),
    )
    if len(choices.kernel) > 1:
        machine, reason = "multiple-kernel", "several kernels were given"
    elif is_free and features >= max(
        FEWEST_LINEAR_FEATURES, min(rows, 10 * FEWEST_LINEAR_FEATURES)
    ):
        machine, reason = "linear", f"with {size}, a kernel seldom adds anything"
    elif rows <= MOST_EXACT_ROWS:
        machine, reason = "exact", f"{size} are few enough to solve exactly"
    elif choices.kernel == ("linear",):
        machine, reason = "linear", f"it is the linear kernel's fast form for {size}"
    else:
        machine, reason = "landmarks", f"{size} would take long to solve exactly"
    note(f"Machine: {machine}, because {reason}.")
    return machine


def build(machine: str, choices: Choices, data: Dataset) -> tuple[Any, set[str]]:
    """The estimator, and the names of the parameters that the user has fixed."""
    model = getattr(widemargin, _ESTIMATORS[machine][not data.is_classification])()
    has = model.get_params()
    given: dict[str, Any] = {}
    if machine == "one-class":
        given["nu"] = OUTLIER_SHARE
    elif not data.is_classification:
        spread = float(data.y.std())
        given["epsilon"] = spread / 10
        if machine in ("exact", "nu"):  # their tol is in the target's units
            given["tol"] = has["tol"] * spread
    model.set_params(**{name: value for name, value in given.items() if name in has})
    given = {
        name: values[0] for name in ("C", "gamma", "epsilon") if (values := getattr(choices, name))
    }
    if choices.kernel and (machine, choices.kernel) != ("linear", ("linear",)):
        parsed = [parse_kernel(text) for text in choices.kernel]
        given |= (
            {"kernels": parsed} if len(parsed) > 1 or "kernels" in has else {"kernel": parsed[0]}
        )
    if choices.probability:
        is_logistic = data.is_classification and "probability" not in has
        given |= {"loss": "logistic"} if is_logistic else {"probability": True}
    given |= {"class_weight": "balanced"} if choices.balanced else {}
    given |= {"device": choices.device} if choices.device != "cpu" else {}
    settings = dict(_setting(text, data) for text in choices.set)
    if twice := [name for name in settings if name in given]:
        raise ValueError(f"--set gives {twice[0]}, which another option has given already.")
    given |= settings
    if unknown := [name for name in given if name not in has]:
        raise ValueError(
            f"{unknown[0]} does not apply to {type(model).__name__}, whose parameters are "
            f"{', '.join(has)}."
        )
    if given.get("kernel") == "precomputed":
        raise ValueError("A precomputed kernel needs Python, or widemargin-svm-train.")
    model.set_params(**{"n_jobs": choices.jobs} | given)
    check_parameters(model, model._rules)
    if "gamma" in given and not has_gamma(model):
        raise ValueError(f"gamma does not apply to the kernel {model.kernel!r}.")
    if choices.probability and not hasattr(model, "predict_proba"):
        raise ValueError("--probability needs loss=logistic with this machine.")
    return model, set(given)


def has_gamma(model: Any) -> bool:
    return getattr(model, "kernel", None) in ("poly", "rbf", "sigmoid", "laplacian")


def _setting(text: str, data: Dataset) -> tuple[str, Any]:
    name, equals, written = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"--set needs NAME=VALUE. Got {text!r}.")
    try:
        value = ast.literal_eval(written)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        words = {"inf": np.inf, "true": True, "false": False, "none": None}
        value = words.get(written.lower(), written)
    if name == "class_weight" and isinstance(value, dict):
        labels = data.target.labels
        if unknown := [label for label in value if str(label) not in labels]:
            raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {labels}.")
        value = {labels.index(str(label)): weight for label, weight in value.items()}
    return name, value


def parse_kernel(text: str) -> Any:
    """A name, or sums and products of numbers and kernels. The text is never run as code."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
            left, right = value(node.left), value(node.right)
            return left + right if isinstance(node.op, ast.Add) else left * right
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _FORMULA_KERNELS:
            named = {str(item.arg): ast.literal_eval(item.value) for item in node.keywords}
            kernel = getattr(kernels, ast.unparse(node.func))(
                *map(ast.literal_eval, node.args), **named
            )
            if kernel.columns is not None:
                raise ValueError("columns are for Python only")
            return kernel
        return float(ast.literal_eval(node))

    if text.lower() in KERNEL_NAMES:
        return text.lower()
    try:
        if isinstance(kernel := value(ast.parse(text.strip(), mode="eval").body), kernels.Kernel):
            return kernel
    except (ValueError, SyntaxError, TypeError, RecursionError, OverflowError):
        pass
    raise ValueError(
        f"{text!r} is no kernel. Give one of {', '.join(KERNEL_NAMES)}, or a formula such as "
        '"2 * RBF(gamma=0.1) + Linear()", without columns.'
    )
