"""`widemargin demo`: the same fit by this package and by scikit-learn."""

import sys
from time import perf_counter
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy import ndimage
from sklearn import svm
from sklearn.datasets import load_digits

from widemargin.estimators.classifiers import SVC
from widemargin.runtime.arrays import Array

PARAMETERS: dict[str, Any] = {"C": 10, "gamma": 0.001}
SHIFTS = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))


def _digits() -> tuple[Array, Array, Array, Array]:
    """Each image is also moved by a pixel each way, which makes the job big enough to time."""
    digits = load_digits()
    images = np.stack([ndimage.shift(digits.images, (0, *by), order=0) for by in SHIFTS], axis=1)
    labels = np.repeat(digits.target[:, None], len(SHIFTS), axis=1)
    is_test = np.arange(len(images)) % 5 == 0
    train, test = images[~is_test].reshape(-1, 64), images[is_test].reshape(-1, 64)
    return train, labels[~is_test].ravel(), test, labels[is_test].ravel()


def _row(name: str, model: Any, X: Array, y: Array, X_test: Array, y_test: Array) -> list[str]:
    start = perf_counter()
    model.fit(X, y)
    fitted = perf_counter()
    accuracy = (model.predict(X_test) == y_test).mean()
    return [name, f"{fitted - start:.3f} s", f"{perf_counter() - fitted:.3f} s", f"{accuracy:.2%}"]


def run() -> None:
    print("Fitting. The first run also compiles the solver for this CPU.", file=sys.stderr)
    data = _digits()
    ours = SVC(**PARAMETERS)
    _row("to load the compiled code", ours, *data)
    table = Table("", "fit", "predict", "accuracy", box=None)
    table.add_row(*_row("widemargin", ours, *data))
    table.add_row(*_row("scikit-learn", svm.SVC(**PARAMETERS), *data))
    console = Console(highlight=False, markup=False)
    console.print(f"{ours!r} on {len(data[0]):,} images of digits, tested on {len(data[2]):,}\n")
    console.print(table)
    console.print(f"\nLargest KKT violation: {ours.kkt_violation_:.1e} (tol is {ours.tol:.0e})")
    console.print(f"Duality gap: {ours.duality_gap_:.3g}, of an objective of {ours.objective_:.6g}")
