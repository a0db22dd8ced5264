"""Between our estimators and LIBSVM's model files. Signs and orders are converted only here.

With two classes, our score is positive for the second and LIBSVM's for the first. With more, the
two agree.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.estimators.adoption import adopt
from widemargin.formats.files import Location
from widemargin.formats.libsvm_file import KERNELS, MACHINES, LibsvmFile
from widemargin.formats.sparse_text import narrowed
from widemargin.kernels.standard import RBF, Linear, Polynomial, Sigmoid
from widemargin.runtime.arrays import Array, Rows, densified

ESTIMATORS = dict(zip(MACHINES, ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"), strict=True))
_KERNEL_TYPES = dict(zip((Linear, Polynomial, RBF, Sigmoid, type(None)), KERNELS, strict=True))
MOST_FEATURES = 10**8  # of a model in Python, which has a column for every index


def kernel_name(kernel_type: str) -> str:
    return "poly" if kernel_type == "polynomial" else kernel_type


def save_libsvm(model: Any, path: Location) -> None:
    """Write LIBSVM's model file. Column 0 is its index 1."""
    to_file(getattr(model, "best_estimator_", model)).write(path)


def load_libsvm(path: Location, n_features: int | None = None) -> Any:
    """Read LIBSVM's model file. Its index 1 is column 0.

    The file does not say how many features there were: by default, up to the last that it uses.
    """
    file = LibsvmFile.read(path)
    used = indices_used(file)
    count = int(used.max(initial=1)) if n_features is None else n_features
    if 0 in used or not used.max(initial=1) <= count <= MOST_FEATURES:
        raise ValueError(
            f"The model uses indices from {used.min(initial=1)} to {used.max(initial=1)}. They must "
            f"lie between 1 and n_features, which is {count} and may be up to {MOST_FEATURES:,}."
        )
    if len(file.label) == 1:
        raise ValueError(f"This model has one class only: it always answers {file.label[0]}.")
    if file.is_classifier:
        file = file.reordered(file.label.argsort())
    return to_estimator(file, np.arange(1, count + 1), has_rest=False)


def indices_used(file: LibsvmFile) -> Array:
    if file.kernel_type == "precomputed":
        return np.unique(_serials(file))
    return np.unique(file.vectors.indices)


def _serials(file: LibsvmFile) -> Array:
    return file.vectors.data[file.vectors.indices == 0].astype(np.int64)


def to_estimator(file: LibsvmFile, indices: Array, has_rest: bool) -> Any:
    """Its columns are these indices and, with `has_rest`, the last one that `narrowed` adds."""
    name, width = kernel_name(file.kernel_type), len(indices) + has_rest
    model = getattr(widemargin, ESTIMATORS[file.svm_type])(kernel=name)
    model.set_params(**{own: getattr(file, own) for own in KERNELS[file.kernel_type]})
    if name == "precomputed":
        vectors = indices.searchsorted(_serials(file))
    else:
        vectors = narrowed(file.vectors, indices)[:, :width]
    sign, of_classes = -1 if len(file.label) == 2 else 1, {}
    if file.is_classifier:
        model.probability = len(file.probA) > 0
        sigmoids = (file.probA, file.probB) if model.probability else None
        of_classes = {"classes": file.label, "class_sizes": file.nr_sv, "sigmoids": sigmoids}
    arrays = vectors, sign * file.coefficients.T, -sign * file.rho
    adopt(model, file.gamma, width, *arrays, **of_classes)._reach[:] = np.nan  # not in the file
    return model


def to_file(model: Any, indices: Array | None = None) -> LibsvmFile:
    """`indices` has the index of each of the model's columns. Two labels are written in reverse."""
    if reason := _misfit(model):
        raise ValueError(f"LIBSVM's format cannot hold this model: {reason}.")
    svm_type = next(kind for kind, name in ESTIMATORS.items() if name == type(model).__name__)
    kernel_type = _KERNEL_TYPES[type(model.kernel_)]
    indices = np.arange(1, model.n_features_in_ + 1) if indices is None else indices
    if model.kernel_ is None:
        support = getattr(model, "support_", model._model.vectors)
        vectors, indices = sparse.csr_array(1.0 * indices[support, None]), np.array([0])
    else:
        vectors = sparse.csr_array(model.support_vectors_)
    sign = -1 if len(getattr(model, "classes_", ())) == 2 else 1
    file = LibsvmFile(
        svm_type, kernel_type, -sign * model.intercept_, sign * densified(model.dual_coef_).T,
        _renumbered(vectors, indices), **{n: getattr(model.kernel_, n) for n in KERNELS[kernel_type]},
    )  # fmt: skip
    if not file.is_classifier:
        return file
    labels, sizes = model.classes_.astype(np.int64), model.n_support_
    file = replace(file, label=labels, nr_sv=sizes, probA=model.probA_, probB=model.probB_)
    return file.reordered(np.array([1, 0])) if sign < 0 else file


def _renumbered(X: Rows, indices: Array) -> Rows:
    return sparse.csr_array((X.data, indices[X.indices], X.indptr), (X.shape[0], indices.max() + 1))


def _misfit(model: Any) -> str:
    if hasattr(model, "preparation") or hasattr(model, "steps"):
        return "it has no place for the scaling and encoding of the columns"
    if type(model).__name__ not in ESTIMATORS.values():
        return f"it has no {type(model).__name__}, only {', '.join(ESTIMATORS.values())}"
    check_is_fitted(model)
    if type(model.kernel_) not in _KERNEL_TYPES or np.ndim(getattr(model.kernel_, "gamma", 0)):
        return f"it has no kernel {model.kernel!r}"
    if not hasattr(model, "classes_"):
        return "it has one target only" if len(model.intercept_) > 1 else ""
    classes = model.classes_
    if classes.dtype.kind not in "biuf" or np.abs(classes.astype(float)).max() >= 2**31:
        return f"its labels are 32-bit integers, and these are {classes[:3].tolist()}"
    if len(classes) > 2 and (model.multi_class != "ovo" or model.break_ties):
        return "it has only one against one, with no breaking of ties"
    return ""
