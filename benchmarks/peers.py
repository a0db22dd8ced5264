"""Kernel machines beside scikit-learn, AOCL-DA and scikit-learn-intelex: the README's table.

Each contender runs in a process of its own, in the layout that suits it, with a 4 GB cache. A peer
counts only if its test score is within 0.003 of ours.
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
from common import Unavailable, best_time, load, main, row
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

# The data and rows; the class that stands against the rest, if any; the estimator; its parameters.
CASES = {
    "a9a": (("a9a", 32_561), "SVC", {"C": 1, "gamma": 0.05}),
    "ijcnn1": (("ijcnn1", 50_000), "SVC", {"C": 32, "gamma": 2.0}),
    "covtype": (("covtype_100k", 40_000, 2), "SVC", {"C": 10, "gamma": 0.1}),
    "skin": (("skin", 235_000), "SVC", {"C": 10, "gamma": 0.3}),
    "magic-large-C": (("magic", 15_000), "SVC", {"C": 1000, "gamma": 0.1}),
    "magic-linear": (("magic", 15_000), "SVC", {"kernel": "linear"}),
    "magic-nu": (("magic", 15_000), "NuSVC", {"nu": 0.35, "gamma": 0.1}),
    "letter": (("letter", 16_000), "SVC", {"C": 10, "gamma": 0.2}),
    "mnist": (("mnist", 20_000), "SVC", {"C": 10, "gamma": 0.02}),
    "cadata-svr": (("cadata", 16_000), "SVR", {"C": 10, "gamma": 0.3}),
    "spambase-200": (("spambase", 200), "SVC", {"C": 1, "gamma": 0.02}),
}
VENDORS = ("aoclda", "sklearnex")


def layout(library, X):
    if library == "widemargin":
        return X
    X = X.toarray() if sparse.issparse(X) else X
    return np.asarray(
        X, np.float64 if library == "sklearn" else np.float32, "F" if library == "aoclda" else "C"
    )


def measure(library, case):
    """Seconds to fit, seconds to predict, and the test score."""
    warnings.simplefilter("ignore")
    data, name, parameters = CASES[case]
    X, y, X_test, y_test = load(*data)
    X, X_test = layout(library, X), layout(library, X_test)
    y = y.astype(X.dtype) if library == "aoclda" else y
    is_ours = library == "widemargin"
    estimator = getattr(import_module(library if is_ours else f"{library}.svm"), name)
    model = estimator(**parameters, **({} if is_ours else {"cache_size": 4000}))
    repeats = 1 if library == "sklearn" else 3 if is_ours else 2  # the first call warms up
    fit, _ = best_time(lambda: model.fit(X, y), repeats)
    predict, predicted = best_time(lambda: model.predict(X_test), repeats, 0.3)
    return fit, predict, (r2_score if "SVR" in name else accuracy_score)(y_test, predicted)


def apart(function, *arguments):
    """The thread pools of different libraries disturb each other."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(case):
    ours, plain = apart(measure, "widemargin", case), apart(measure, "sklearn", case)
    peers = [apart(measure, library, case) for library in VENDORS if find_spec(library)] + [plain]
    sound = [peer for peer in peers if abs(peer[2] - ours[2]) <= 0.003]
    if not sound:
        raise Unavailable(f"no peer's score is near ours, {ours[2]:.4f}")
    fit, predict = (min(peer[k] for peer in sound) for k in (0, 1))
    row(
        case,
        ours[0],
        plain[0],
        fit,
        f"{fit / ours[0]:.1f}×",
        ours[1],
        plain[1],
        predict,
        f"{predict / ours[1]:.1f}×",
        f"{ours[2]:.4f}",
    )


if __name__ == "__main__":
    row(
        "case",
        "fit",
        "scikit-learn",
        "fastest peer",
        "ratio",
        "predict",
        "scikit-learn",
        "fastest peer",
        "ratio",
        "score",
    )
    main({case: partial(compare, case) for case in CASES}, __doc__)
