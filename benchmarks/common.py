"""Data, timing and the command line that all the benchmarks share."""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import fetch_openml
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

# Each set's name and version on OpenML. The others can only come from a folder.
OPENML = {
    "a9a": ("a9a", 1),
    "cadata": ("houses", 1),
    "covtype_100k": ("covertype", 4),
    "ijcnn1": ("ijcnn", 1),
    "letter": ("letter", 1),
    "magic": ("MagicTelescope", 1),
    "mnist": ("mnist_784", 1),
    "skin": ("skin-segmentation", 1),
    "spambase": ("spambase", 1),
    "usps": ("USPS", 2),
}
STANDARDISED = {
    "cadata",
    "casp",
    "covtype_100k",
    "cpusmall",
    "letter",
    "magic",
    "mfeat",
    "skin",
    "spambase",
}
REGRESSION = {"cadata", "casp", "cpusmall"}


class Unavailable(Exception):
    """A data set or a peer that is not to be had here."""


def read(name):
    """From `NAME.npz`: `y`, and `X` or a CSR matrix's `data`, `indices`, `indptr`, `shape`."""
    folder = os.environ.get("BENCHMARK_DATA")
    if folder and (path := Path(folder, f"{name}.npz")).exists():
        saved = np.load(path)
        if "X" in saved:
            return saved["X"], saved["y"]
        parts = (saved["data"], saved["indices"], saved["indptr"])
        return sparse.csr_matrix(parts, saved["shape"]), saved["y"]
    if folder or name not in OPENML:
        raise Unavailable(f"needs {name}.npz in the folder given with --data")
    title, version = OPENML[name]
    X, y = fetch_openml(title, version=version, return_X_y=True, as_frame=False)
    return X, y.astype(float) if name != "letter" and name != "magic" else y


def load(name, rows, positive=None):
    """Shuffled training rows and labels, then up to 10,000 others for testing."""
    X, y = read(name)
    order = np.random.default_rng(0).permutation(X.shape[0])[: rows + 10_000]
    X, y = X[order].astype(np.float64), y[order]
    if name in STANDARDISED:
        X = StandardScaler().fit_transform(X)
    elif name == "mnist":
        X /= 255
    elif name in ("reuters", "sector"):
        X = TfidfTransformer(sublinear_tf=True).fit_transform(X)
    if name in REGRESSION:
        y = (y - y.mean()) / y.std()
    else:
        y = np.unique(y if positive is None else y == positive, return_inverse=True)[1]
    return X[:rows], y[:rows], X[rows:], y[rows:]


def best_time(call, fewest=2, budget=1.0):
    """The fastest of several calls, and its result. The first may include compilation."""
    times = []
    while len(times) < fewest or (len(times) < 50 and sum(times) < budget):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def row(*cells):
    """One line of a Markdown table."""
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def main(benchmarks, description):
    """Run those of the named functions that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(benchmarks)}; default: all")
    parser.add_argument("--data", help="a folder of .npz files; default: fetch from OpenML")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if arguments.data:
        os.environ["BENCHMARK_DATA"] = arguments.data
    for name in arguments.names or benchmarks:
        try:
            benchmarks[name]()
        except Unavailable as reason:
            print(f"{name}: skipped, {reason}", file=sys.stderr)
