"""Fast, exact support vector machines with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin.estimators.adoption import from_sklearn
    from widemargin.estimators.classifiers import SVC, NuSVC
    from widemargin.estimators.landmarks import LandmarkFeatures, LandmarkSVC, LandmarkSVR
    from widemargin.estimators.linear import LinearSVC, LinearSVR, l1_min_c
    from widemargin.estimators.multiple_kernel import MultipleKernelSVC, MultipleKernelSVR
    from widemargin.estimators.one_class import OneClassSVM
    from widemargin.estimators.regressors import SVR, NuSVR
    from widemargin.estimators.search import SVCCV, SVRCV
    from widemargin.formats.libsvm_model import load_libsvm, save_libsvm
    from widemargin.formats.onnx_model import to_onnx
    from widemargin.formats.saved import load, save

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "LandmarkFeatures",
    "LandmarkSVC",
    "LandmarkSVR",
    "LinearSVC",
    "LinearSVR",
    "MultipleKernelSVC",
    "MultipleKernelSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "from_sklearn",
    "l1_min_c",
    "load",
    "load_libsvm",
    "save",
    "save_libsvm",
    "to_onnx",
]

# Imported on first use, so that a command's help does not wait for scikit-learn and Numba.
_HOMES = {
    "estimators.adoption": ("from_sklearn",),
    "formats.libsvm_model": ("load_libsvm", "save_libsvm"),
    "formats.onnx_model": ("to_onnx",),
    "formats.saved": ("load", "save"),
    "estimators.classifiers": ("SVC", "NuSVC"),
    "estimators.landmarks": ("LandmarkFeatures", "LandmarkSVC", "LandmarkSVR"),
    "estimators.search": ("SVCCV", "SVRCV"),
    "estimators.linear": ("LinearSVC", "LinearSVR", "l1_min_c"),
    "estimators.multiple_kernel": ("MultipleKernelSVC", "MultipleKernelSVR"),
    "estimators.one_class": ("OneClassSVM",),
    "estimators.regressors": ("SVR", "NuSVR"),
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plot"):
        return import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
