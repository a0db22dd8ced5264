"""A fitted model as JSON and arrays, and back. Only the classes that are listed here can be made.

A saved file names classes and attributes, private ones too. Renaming either needs a new format
version and a migration, and the files in tests/saved fail until it has them. A new parameter needs
neither: an older file gets its default.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, densified

_MODULES = {
    "widemargin.estimators.classifiers": "SVC NuSVC",
    "widemargin.estimators.regressors": "SVR NuSVR",
    "widemargin.estimators.one_class": "OneClassSVM",
    "widemargin.estimators.linear": "LinearSVC LinearSVR",
    "widemargin.estimators.landmarks": "LandmarkFeatures LandmarkSVC LandmarkSVR",
    "widemargin.estimators.multiple_kernel": "MultipleKernelSVC MultipleKernelSVR",
    "widemargin.estimators.search": "SVCCV SVRCV",
    "widemargin.estimators.preparation": "Preparation",
    "widemargin.formats.schema": "Column NamedColumns NumberedColumns",
    "widemargin.formats.table_model": "TableModel",
    "widemargin.formats.encoding": "NotSaved",
    "widemargin.kernels.base": "FromFunction OnColumns Product Scaled Sum",
    "widemargin.kernels.standard": "Laplacian Linear Perceptron Polynomial RBF Sigmoid",
    "widemargin.problems.affine": "Affine",
    "widemargin.problems.diagnosis": "Diagnosis",
    "widemargin.problems.expansion": "Expansion",
    "widemargin.problems.multiclass": "AllTogether OneAgainstOne OneAgainstRest",
    "sklearn.pipeline": "Pipeline",
    "sklearn.preprocessing": "MaxAbsScaler MinMaxScaler Normalizer RobustScaler StandardScaler",
    "sklearn.model_selection": "GroupKFold KFold LeaveOneGroupOut LeaveOneOut PredefinedSplit "
    "ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_SPARSE = {"csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}
ONLY_FOR_REFITS = ("cv", "scoring")  # a model predicts without these
PROBED_VECTORS = 4


class OwnCodeError(ValueError):
    """The user's own kernel is missing, or is not the one that the model was fitted with."""


@dataclasses.dataclass(frozen=True)
class NotSaved:
    """Stands for a splitter or a scorer that was the user's own code."""

    parameter: str

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        raise ValueError(f"{self.parameter} was your own code, and was not saved. Set it again.")

    split = get_n_splits = __call__


@cache
def _class_named(name: str) -> Any:
    return getattr(import_module(_HOMES[name]), name)


def _is_listed(value: Any) -> bool:
    return type(value).__name__ in _HOMES and _class_named(type(value).__name__) is type(value)


def _kernel_and_rows(value: Any) -> tuple[Any, Any]:
    """Those of an object that compares new rows with rows of its own."""
    if type(value).__name__ == "Expansion":
        return value.kernel, value.vectors
    return vars(value).get("kernel_"), vars(value).get("landmarks_")


def _probe(value: Any) -> Array | None:
    """A few values of a user's kernel, by which it is recognised again."""
    kernel, rows = _kernel_and_rows(value)
    if kernel is None or rows is None or kernel.is_built_in:
        return None
    some = rows[:PROBED_VECTORS]
    return np.asarray(densified(kernel.block(some, some)), np.float64)


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}
        self._own: list[Any] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return {"type": "scalar", "dtype": value.dtype.str, "value": self.encode(value.item())}
        if isinstance(value, float) and not np.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if type(value) in _CONTAINERS.values():
            return {"type": type(value).__name__, "items": self.encode(list(value))}
        if isinstance(value, dict):
            return {"type": "dict", "items": [self.encode(list(pair)) for pair in value.items()]}
        if isinstance(value, bytes):
            return {"type": "bytes", "value": value.hex()}
        if isinstance(value, slice):
            return {"type": "slice", "items": self.encode([value.start, value.stop, value.step])}
        if isinstance(value, np.random.RandomState):
            return {"type": "RandomState", "items": self.encode(value.get_state())}
        if sparse.issparse(value):
            kind = "csr_array" if isinstance(value, sparse.sparray) else "csr_matrix"
            value = value.tocsr()
            parts = [value.data, value.indices, value.indptr, list(map(int, value.shape))]
            return {"type": kind, "items": self.encode(parts)}
        if _is_listed(value):
            return self._object(value)
        if hasattr(value, "__array__"):
            return self._array(value if isinstance(value, np.ndarray) else np.asarray(value))
        if callable(value) and not isinstance(value, type):
            return self._own_code(value)
        name = f"{type(value).__module__}.{type(value).__name__}"
        raise TypeError(f"A {name} cannot be saved. See docs/saving.md for what can.")

    def _array(self, array: Array) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            parts = [np.asarray(array.data), np.ma.getmaskarray(array)]
            return {"type": "masked", "items": self.encode(parts)}
        if array.dtype.kind in "OT":
            return {"type": "objects", "shape": array.shape, "items": self.encode(list(array.flat))}
        if id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"type": "array", "number": self._numbers[id(array)]}

    def _object(self, value: Any) -> Any:
        state = vars(value)
        if dataclasses.is_dataclass(value):
            state = {item.name: state[item.name] for item in dataclasses.fields(value)}
        encoded = {
            name: self.encode(
                NotSaved(name) if name in ONLY_FOR_REFITS and not _is_data(item) else item
            )
            for name, item in state.items()
        }
        node = {"type": "object", "class": type(value).__name__, "state": encoded}
        if (probe := _probe(value)) is not None:
            node["probe"] = self.encode(probe)
        return node

    def _own_code(self, code: Any) -> Any:
        """A fit may have copied a `Kernel`, so its class and whatever is not data identify it."""
        state = vars(code) if isinstance(code, Kernel) else {}
        data = {name: item for name, item in state.items() if _is_data(item)}
        others = [id(item) for name, item in state.items() if name not in data]
        key = (type(code), others) if isinstance(code, Kernel) else id(code)
        if key not in self._own:
            self._own.append(key)
        name = getattr(code, "__qualname__", type(code).__qualname__)
        return {
            "type": "own",
            "number": self._own.index(key),
            "name": name,
            "state": self.encode(data),
        }


def _is_data(value: Any) -> bool:
    encoder = Encoder()
    try:
        encoder.encode(value)
    except TypeError:
        return False
    return not encoder._own


class Decoder:
    def __init__(self, array: Callable[[int], Array], own: list[Any]) -> None:
        self._array, self._own = cache(array), own
        self.own_needed = 0

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return [self.decode(item) for item in node] if isinstance(node, list) else node
        kind, items = node["type"], self.decode(node.get("items"))
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](items)
        if kind in _SPARSE:
            matrix = _SPARSE[kind](tuple(items[:3]), tuple(items[3]))
            matrix.check_format()
            return matrix
        makers: dict[str, Callable[[], Any]] = {
            "array": lambda: self._array(node["number"]),
            "bytes": lambda: bytes.fromhex(node["value"]),
            "dict": lambda: dict(items),
            "float": lambda: float(node["value"]),
            "masked": lambda: np.ma.array(items[0], mask=items[1]),
            "object": lambda: self._object(node),
            "objects": lambda: np.fromiter(items, object, len(items)).reshape(node["shape"]),
            "own": lambda: self._own_code(node),
            "RandomState": lambda: _random_state(items),
            "scalar": lambda: np.dtype(node["dtype"]).type(self.decode(node["value"])),
            "slice": lambda: slice(*items),
        }
        return makers[kind]()

    def _object(self, node: Any) -> Any:
        kind = _class_named(node["class"])
        state = {name: self.decode(item) for name, item in node["state"].items()}
        if dataclasses.is_dataclass(kind):
            value = kind(**state)  # type: ignore[operator]
        else:
            value = kind.__new__(kind)
            vars(value).update(state)
            for name, parameter in signature(kind).parameters.items():
                if isinstance(value, BaseEstimator | Kernel) and name not in state:
                    setattr(value, name, parameter.default)
        if not all(_shapes_agree(value)):
            raise ValueError("its arrays do not fit together")
        if "probe" in node:
            saved, found = self.decode(node["probe"]), _probe(value)
            close = 1e-9 * np.abs(saved).max(initial=0)
            if found is None or not np.allclose(found, saved, 1e-6, close):
                raise OwnCodeError("This kernel gives other values than the one that was saved.")
        return value

    def _own_code(self, node: Any) -> Any:
        if node["number"] >= len(self._own):
            place = f", as item {node['number'] + 1} of a list" if node["number"] else ""
            raise OwnCodeError(
                f"The model uses your own kernel, {node['name']}. "
                f"Give it to load(kernel=...){place}."
            )
        code, self.own_needed = self._own[node["number"]], max(self.own_needed, node["number"] + 1)
        if isinstance(code, Kernel):
            code = copy.copy(code)
            vars(code).update(self.decode(node["state"]))
        return code


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


def _shapes_agree(value: Any) -> Iterator[bool]:
    """Compiled code checks no bounds, so a file must not be able to lead it astray."""
    state = vars(value)
    if type(value).__name__ == "Expansion":
        (count, columns), sizes = value.coefficients.shape, value.class_sizes
        yield value.vectors.shape[0] == count
        if sizes is None:
            yield value.intercepts.shape == (columns,)
        else:
            yield sizes.shape == (columns + 1,) and sizes.min() >= 0 and sizes.sum() == count
            yield value.intercepts.shape == (columns * (columns + 1) // 2,)
    elif "n_features_in_" in state:
        model = state.get("_model")
        tables = [getattr(model, name, None) for name in ("vectors", "weights")]
        for rows in (*tables, state.get("landmarks_")):
            shape: Any = getattr(rows, "shape", ())
            yield len(shape) != 2 or shape[1] == value.n_features_in_
