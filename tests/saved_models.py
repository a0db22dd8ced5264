"""A small model of each kind. Run this file to write those that tests/saved lacks.

Files that are there are never written again: they stand for what users have saved.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import QUICK, orchard, run
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.formats.saved import VERSION
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron, Polynomial, Sigmoid

FOLDER = Path(__file__).parent / "saved"
METHODS = ("predict", "decision_function", "predict_proba", "margins", "transform")

# No random numbers, whose streams may change between versions of NumPy.
X = np.sin(np.arange(1, 31)[:, None] * [1.0, 2.3, 3.7]).round(3)
VALUES = X[:, 0] + X[:, 1] ** 2
TWO, THREE = VALUES > 0.5, np.array(["low", "mid", "top"])[np.digitize(VALUES, [0.1, 0.9])]
ROWS = {
    "sparse": sparse.csr_array(X.clip(0)),
    "frame": pd.DataFrame(X, columns=["a", "b", "c"]),
    "precomputed": X @ X.T,
    "table": pd.DataFrame(
        {
            "weight g": [1500, 2100.5, 2700, np.nan],
            "width": [0, 1, np.nan, -1],
            "town": ["Zürich", "york, uk", "Atlantis", None],
            "picked": ["2023-03-01", "2024-08-15", None, "2023-12-31"],
        }
    ),
}
SEARCH = {"Cs": [1, 10], "gammas": [0.5], "cv": KFold(2)}
FORMULA = 2 * RBF(columns=["a", "b"]) + Linear() * Polynomial(2) + Laplacian().on(["c"])
ESTIMATORS = {
    "svc": (wm.SVC(), TWO),
    "svc-probability": (wm.SVC(probability=True, class_weight={"low": 2}), THREE),
    "svc-rest-sparse": (wm.SVC(multi_class="ovr", kernel=Sigmoid()), THREE),
    "svc-joint": (wm.SVC(multi_class="crammer_singer", kernel="linear"), THREE),
    "svc-formula-frame": (wm.SVC(kernel=FORMULA), TWO),
    "svc-precomputed": (wm.SVC(kernel="precomputed"), THREE),
    "nu-svc": (wm.NuSVC(kernel=Perceptron()), THREE),
    "svr": (wm.SVR(), np.c_[VALUES, -VALUES]),
    "nu-svr": (wm.NuSVR(), VALUES),
    "one-class": (wm.OneClassSVM(), None),
    "linear-svc": (wm.LinearSVC(loss="logistic"), THREE),
    "linear-svr-sparse": (wm.LinearSVR(), VALUES),
    "landmark-features": (wm.LandmarkFeatures(5), None),
    "landmark-svc": (wm.LandmarkSVC(8), THREE),
    "landmark-svr": (wm.LandmarkSVR(8), VALUES),
    "multiple-kernel-svc": (wm.MultipleKernelSVC(kernels=[RBF(), Linear()]), THREE),
    "multiple-kernel-svr": (wm.MultipleKernelSVR(kernels=[RBF(), Linear()]), VALUES),
    "svccv-frame": (wm.SVCCV(scale=True, **SEARCH), THREE),
    "svrcv": (wm.SVRCV(epsilons=[0.1], **SEARCH), VALUES),
    "pipeline": (make_pipeline(StandardScaler(), wm.SVC(C=np.inf)), TWO),
}
COMMANDS = {
    "classes-table": "{}/table --target fruit --ignore price --probability",
    "values-table": "{}/table --target price --ignore fruit",
    "libsvm-sparse": "{}/lines",
}
NAMES = [*ESTIMATORS, *COMMANDS]


def rows_for(name):
    return ROWS.get(name.rpartition("-")[2], X)


def fitted(name):
    if name in ESTIMATORS:
        model, y = ESTIMATORS[name]
        return model.fit(rows_for(name), y)
    with tempfile.TemporaryDirectory() as folder:
        orchard(30).to_csv(f"{folder}/table", index=False)
        dump_svmlight_file(ROWS["sparse"].toarray(), TWO, f"{folder}/lines", zero_based=False)
        where = Path(folder).as_posix()
        run(f"train {COMMANDS[name].format(where)} {QUICK} -o {where}/model")
        return wm.load(f"{folder}/model")


def outputs(model, name):
    """What each method gives. A table's model says whether it has probabilities."""
    has = [method for method in METHODS if hasattr(model, method)]
    has = has if getattr(model, "has_probabilities", True) else ["predict"]
    return {method: np.asarray(getattr(model, method)(rows_for(name))) for method in has}


if __name__ == "__main__":
    (folder := FOLDER / f"format-{VERSION}").mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        if not (path := folder / f"{name}.wm").exists():
            wm.save(model := fitted(name), path)
            np.savez_compressed(path.with_suffix(".npz"), **outputs(model, name))
