"""Between our estimators and LIBSVM's model files. Signs and orders are converted only here.

With two classes, our score is positive for the second and LIBSVM's for the first. With more, the
two agree.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.adoption import adopt
from widemargin.estimators.base import Machine
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.formats.files import Location
from widemargin.formats.libsvm_file import KERNELS, LARGEST_WHOLE, MACHINES, LibsvmFile, kernel_name
from widemargin.kernels.standard import RBF, Linear, Polynomial, Sigmoid
from widemargin.runtime.arrays import densified

_ESTIMATORS = dict(zip(MACHINES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))
_KERNEL_TYPES = dict(zip((Linear, Polynomial, RBF, Sigmoid, type(None)), KERNELS, strict=True))
MOST_FEATURES = 10**8  # of a model in Python, which has a column for every index


def save_libsvm(model: Any, path: Location) -> None:
    """Write LIBSVM's model file. Column 0 is its index 1."""
    if isinstance(model, Machine):
        check_is_fitted(model)
    _to_file(getattr(model, "best_estimator_", model)).write(path)


def load_libsvm(path: Location, n_features: int | None = None, *, probability: bool = True) -> Any:
    """Read LIBSVM's model file. Its index 1 is column 0.

    The file does not say how many features there were: by default, up to the last that it uses.
    With `probability=False` its sigmoids are left out, and labels come from the vote.
    """
    file = LibsvmFile.read(path)
    if len(file.label) == 1:
        raise ValueError(f"This model has one class only: it always answers {file.label[0]}.")
    used = file.indices_used
    count = int(used.max(initial=1)) if n_features is None else n_features
    if 0 in used or not used.max(initial=1) <= count <= MOST_FEATURES:
        raise ValueError(
            f"The model uses indices from {used.min(initial=1)} to {used.max(initial=1)}. They "
            f"must lie between 1 and n_features, which is {count} and may be up to "
            f"{MOST_FEATURES:,}."
        )
    if file.is_classifier:
        file = file.reordered(file.label.argsort())
    return _to_estimator(file if probability else replace(file, probA=None), count)


def _to_estimator(file: LibsvmFile, features: int) -> Any:
    model = _ESTIMATORS[file.svm_type](kernel=kernel_name(file.kernel_type))
    model.set_params(**{name: getattr(file, name) for name in KERNELS[file.kernel_type]})
    own = file.vectors
    if file.is_precomputed:
        model.support_ = vectors = file.serials - 1
    else:
        vectors = sparse.csr_array(
            (own.data, own.indices - 1, own.indptr), (own.shape[0], features)
        )
    sign = -1 if len(file.label) == 2 else 1
    of_classes: dict[str, Any] = {}
    if file.is_classifier:
        model.probability = file.has_probabilities
        sigmoids = (file.probA, file.probB) if model.probability else None
        of_classes = {"classes": file.label, "class_sizes": file.nr_sv, "sigmoids": sigmoids}
    arrays = vectors, sign * file.coefficients.T, -sign * file.rho
    adopt(model, file.gamma, features, *arrays, **of_classes)
    model._reach[:] = np.nan  # the file has no epsilon
    return model


def _to_file(model: Any) -> LibsvmFile:
    """Two labels are written in reverse, so that LIBSVM's scores have the sign of ours."""
    if reason := _misfit(model):
        raise ValueError(f"LIBSVM's format cannot hold this model: {reason}.")
    svm_type = next(name for name, kind in _ESTIMATORS.items() if kind is type(model))
    kernel_type = _KERNEL_TYPES[type(model.kernel_)]
    if model.kernel_ is None:
        vectors = sparse.csr_array(1.0 + model.support_[:, None])
    else:
        own = sparse.csr_array(model.support_vectors_)
        shape = (own.shape[0], own.shape[1] + 1)
        vectors = sparse.csr_array((own.data, own.indices + 1, own.indptr), shape)
    sign = -1 if len(getattr(model, "classes_", ())) == 2 else 1
    file = LibsvmFile(
        svm_type, kernel_type, -sign * model.intercept_, sign * densified(model.dual_coef_).T,
        vectors, **{name: getattr(model.kernel_, name) for name in KERNELS[kernel_type]},
    )  # fmt: skip
    if not file.is_classifier:
        return file
    file = replace(file, label=model.classes_.astype(np.int64), nr_sv=model.n_support_)
    if len(model.probA_):
        file = replace(file, probA=model.probA_, probB=model.probB_)
    return file.reordered(np.array([1, 0])) if sign < 0 else file


def _misfit(model: Any) -> str:
    if hasattr(model, "preparation") or hasattr(model, "steps"):
        return "it has no place for the scaling and encoding of the columns"
    if type(model) not in _ESTIMATORS.values():
        kind = f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
        known = ", ".join(own.__name__ for own in _ESTIMATORS.values())
        return f"{kind} is not among widemargin's {known}"
    if type(model.kernel_) not in _KERNEL_TYPES or np.ndim(getattr(model.kernel_, "gamma", 0)):
        return f"it has no kernel {model.kernel!r}"
    if not hasattr(model, "classes_"):
        return "it has one target only" if len(model.intercept_) > 1 else ""
    classes = model.classes_
    if classes.dtype.kind not in "biuf" or np.abs(classes.astype(float)).max() > LARGEST_WHOLE:
        return f"its labels are 32-bit integers, and these are {classes[:3].tolist()}"
    if len(classes) > 2 and (model.multi_class != "ovo" or model.break_ties):
        return "it has only one against one, with no breaking of ties"
    return ""
