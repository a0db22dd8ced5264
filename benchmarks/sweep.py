"""A wide sweep for slow corners: each estimator, kernel and container, and many shapes of data.

Each cell changes one thing from a middling problem. A peer counts only if its test score is no more
than 0.01 below ours. One that runs out of time counts with that time, which is marked ">".
`commands.py`, `libsvm_programs.py` and `features.py` time the commands and the other estimators.
"""

import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import TimeoutError, get_context

import numpy as np
import pandas as pd
from common import best_time, load, main, row
from peers import VENDORS, layout
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

PATIENCE = 6  # seconds for a peer, or three times our own if that is more


def generated(rows, columns=20, classes=2, noise=0.6):
    """Three clouds for each class, in up to ten dimensions that are mixed into all the columns."""
    rng, count, rank = np.random.default_rng(0), rows + 2000, min(columns, 10)
    clouds = rng.integers(3 * classes, size=count)
    X = rng.normal(size=(3 * classes, rank))[clouds] + noise * rng.normal(size=(count, rank))
    X = X @ rng.normal(size=(rank, columns)) / rank**0.5 + 0.1 * rng.normal(size=(count, columns))
    return X[:rows], clouds[:rows] % classes, X[rows:], clouds[rows:] % classes


def held_as(container, data):
    X, y, X_test, y_test = data()
    return container(X), y, container(X_test), y_test


def real(*arguments):
    return partial(load, *arguments)


def made(*arguments, **options):
    return partial(generated, *arguments, **options)


CONNECT4, CASP, DNA = real("connect4", 6000), real("casp", 6000), real("dna", 2000)
GROUPS = {
    "rows": [
        *((f"{n:,} rows", made(n), "SVC", {}) for n in (100, 1000, 10_000, 100_000)),
        ("1,000,000 rows", made(10**6, 5, noise=0.15), "SVC", {}),
        *((f"{n:,} rows", made(n), "LinearSVC", {}) for n in (100, 10_000, 10**6)),
    ],
    "features": [
        *((f"{d:,} features", made(4000, d), "SVC", {}) for d in (2, 200, 2000)),
        ("20,000 dense features", made(500, 20_000), "SVC", {}),
        ("2,000 features", made(4000, 2000), "LinearSVC", {"C": 0.01}),
        *(("sector", real("sector", 2000), name, {}) for name in ("SVC", "LinearSVC")),
    ],
    "classes": [
        (f"{k} classes", made(5000, classes=k), name, {})
        for name in ("SVC", "LinearSVC")
        for k in (3, 10, 100)
    ],
    "C": [
        (title, data, name, {"C": C})
        for title, data, name in (("connect4", CONNECT4, "SVC"), ("casp", CASP, "SVR"))
        for C in (0.01, 1, 100, 10_000)
    ],
    "gamma": [("connect4", CONNECT4, "SVC", {"gamma": 10.0**k}) for k in range(-4, 1)],
    "kernels": [
        (title, data, name, {"kernel": kernel})
        for title, data, name in (("dna", DNA, "SVC"), ("casp", CASP, "SVR"))
        for kernel in ("linear", "poly", "sigmoid")
    ],
    "estimators": [
        ("dna", DNA, "NuSVC", {"nu": 0.3}),
        ("casp", CASP, "NuSVR", {}),
        ("casp", CASP, "OneClassSVM", {"nu": 0.1}),
        ("casp", CASP, "LinearSVR", {}),
        ("connect4", CONNECT4, "LinearSVC", {}),
        ("dna", DNA, "LinearSVC", {"loss": "hinge"}),
        ("dna", DNA, "LinearSVC", {"penalty": "l1"}),
    ],
    "containers": [
        (f"{title}, {kind.__name__}", partial(held_as, kind, data), name, {})
        for kind in (sparse.csr_matrix, pd.DataFrame, np.float32)
        for title, data in (("connect4", CONNECT4), ("100 rows", made(100)))
        for name in ("SVC", "LinearSVC")
    ],
}


def measure(library, data, name, parameters):
    """Seconds to fit, seconds to predict, and the score; None where the library cannot do it."""
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = data()
    estimator = getattr(import_module(library + ".svm" * (library != "widemargin")), name, None)
    if library in VENDORS:
        if not estimator or X.shape[1] > 20_000:
            return None
        X, X_test = layout(library, X), layout(library, X_test)
        y = y.astype(X.dtype)
    options = {} if library == "widemargin" or "Linear" in name else {"cache_size": 4000}
    if library == "sklearn" and "Linear" in name:  # or it would stop short of the optimum
        options["max_iter"] = 100_000
    if library == "aoclda" and "gamma" not in parameters:  # its default is not "scale"
        options["gamma"] = float(1 / (X.shape[1] * X.var()))
    model = estimator(**parameters, **options)
    fit, _ = best_time(lambda: model.fit(X, y), 2 if library == "widemargin" else 1, 0.4)
    predict, predicted = best_time(lambda: model.predict(X_test), 1, 0.1)
    scorer = r2_score if "SVR" in name else accuracy_score
    return fit, predict, 0 if name == "OneClassSVM" else scorer(y_test, predicted)


WORKERS = {}


def apart(library, cell, seconds=None):
    """Each library has a process of its own, which is replaced if it runs out of time."""
    if library not in WORKERS:
        WORKERS[library] = get_context("spawn").Pool(1)
        WORKERS[library].apply(measure, (library, made(300), "SVC", {}))
    try:
        return WORKERS[library].apply_async(measure, (library, *cell)).get(seconds)
    except TimeoutError:
        WORKERS.pop(library).terminate()
        return np.inf, np.inf, np.inf


def ratio(ours, theirs, limit=None):
    if np.isinf(theirs):
        return f">{limit / ours:.0f}×" if limit else ""
    return f"{theirs / ours:.1f}×"


def sweep(group):
    for title, *cell in GROUPS[group]:
        fit, predict, score = apart("widemargin", cell)
        limit, libraries = max(PATIENCE, 3 * fit), ["sklearn", *filter(find_spec, VENDORS)]
        peers = [apart(library, cell, limit + 1) for library in libraries]
        sound = [peer for peer in peers if peer and peer[2] >= score - 0.01] or peers[:1]
        arguments = ", ".join(f"{key}={value!r}" for key, value in cell[2].items())
        fastest = np.min(sound, axis=0)
        row(
            f"`{cell[1]}({arguments})`, {title}",
            fit, ratio(fit, peers[0][0], limit), ratio(fit, fastest[0], limit),
            predict, ratio(predict, peers[0][1]), ratio(predict, fastest[1]),
        )  # fmt: skip


if __name__ == "__main__":
    row("cell", "fit, s", "scikit-learn", "fastest", "predict, s", "scikit-learn", "fastest")
    row(*["---"] * 7)
    main({group: partial(sweep, group) for group in GROUPS}, __doc__)
