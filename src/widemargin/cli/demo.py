"""`widemargin demo`: the same fit by this package and by scikit-learn."""

import sys
import timeit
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
    fit = min(timeit.repeat(lambda: model.fit(X, y), number=1, repeat=2))
    predict = min(timeit.repeat(lambda: model.predict(X_test), number=1, repeat=2))
    return [name, f"{fit:.3f} s", f"{predict:.3f} s", f"{model.score(X_test, y_test):.2%}"]


def run() -> None:
    print("Fitting. The first run also compiles the solver for this CPU.", file=sys.stderr)
    data = _digits()
    ours = SVC(**PARAMETERS)
    table = Table("", "fit", "predict", "accuracy", box=None)
    table.add_row(*_row("widemargin", ours, *data))
    table.add_row(*_row("scikit-learn", svm.SVC(**PARAMETERS), *data))
    console = Console(highlight=False, markup=False)
    console.print(f"{ours!r} on {len(data[0]):,} images of digits, tested on {len(data[2]):,}\n")
    console.print(table)
    console.print(f"\nLargest KKT violation: {ours.kkt_violation_:.1e} (tol is {ours.tol:.0e})")
    console.print(f"Duality gap: {ours.duality_gap_:.3g}, of an objective of {ours.objective_:.6g}")
