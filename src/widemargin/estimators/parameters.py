"""What each parameter may be. A name means the same in every estimator that has it."""

import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.device import DEVICE_NAMES


class InvalidParameterError(ValueError, TypeError):
    """Both kinds at once, as in scikit-learn, so that either `except` clause works."""


class Rule(NamedTuple):
    allows: Callable[[Any], bool]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda v: self.allows(v) or other.allows(v), f"{self.text} or {other.text}")


def one_of(*options: str | None) -> Rule:
    text = ", ".join(map(repr, options))
    return Rule(lambda v: (v is None or isinstance(v, str)) and v in options, text)


def number(text: str, holds: Callable[[Any], bool], kind: Any = Real) -> Rule:
    plain = (int, float) if kind is Real else (int,)  # quicker to test than an abstract class
    return Rule(lambda v: isinstance(v, (*plain, kind)) and holds(v), text)


def instance(text: str, *kinds: Any) -> Rule:
    return Rule(lambda v: isinstance(v, kinds), text)


NONE = one_of(None)
FLAG = instance("True or False", bool, np.bool_)
FINITE = number("a finite number", lambda v: abs(v) < np.inf)
POSITIVE = number("a finite number above 0", lambda v: 0 < v < np.inf)
NOT_NEGATIVE = number("a finite number of at least 0", lambda v: 0 <= v < np.inf)
WHOLE = number("a whole number of at least 0", lambda v: v >= 0, Integral)
COUNT = number("a whole number above 0", lambda v: v > 0, Integral)
KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", "laplacian", "perceptron")
OWN_KERNEL = Rule(callable, "a Kernel or a callable")

RULES: dict[str, Rule] = {
    "C": number("a number above 0", lambda v: v > 0),
    "nu": number("a number above 0 and at most 1", lambda v: 0 < v <= 1),
    "epsilon": NOT_NEGATIVE,
    "kernel": one_of(*KERNEL_NAMES, "precomputed") | OWN_KERNEL,
    "degree": WHOLE,
    "gamma": one_of("scale", "auto") | NOT_NEGATIVE,
    "coef0": FINITE,
    "tol": POSITIVE,
    "max_iter": number("-1 (no limit)", lambda v: v == -1, Integral) | WHOLE,
    "cache_size": number("a number of megabytes above 0", lambda v: v > 0) | NONE,
    "class_weight": instance("a dict", Mapping) | one_of("balanced", None),
    "decision_function_shape": one_of("ovr", "ovo"),
    "multi_class": one_of("ovo", "ovr", "crammer_singer"),
    "n_jobs": number("a whole number other than 0", bool, Integral) | NONE,
    "random_state": WHOLE | instance("a RandomState", np.random.RandomState) | NONE,
    "device": Rule(
        lambda v: isinstance(v, str) and bool(re.fullmatch(DEVICE_NAMES, v)),
        "'cpu', 'cuda' or a numbered GPU such as 'cuda:1'",
    ),
    "verbose": FLAG | WHOLE,
    **dict.fromkeys(
        ["shrinking", "probability", "break_ties", "warm_start", "fit_intercept"], FLAG
    ),
}


def check_parameters(estimator: Any, special: Mapping[str, Rule]) -> None:
    defaults = type(estimator).__init__.__kwdefaults__ or {}
    for name, value in vars(estimator).items():
        is_default = name in defaults and value is defaults[name]  # the checks slow a small fit
        rule = None if is_default else special.get(name) or RULES.get(name)
        if rule and not rule.allows(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.text}. "
                f"Got {value!r} instead."
            )
