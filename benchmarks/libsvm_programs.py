"""Whole processes, file reading included, beside LIBSVM's programs (Debian's libsvm-tools)."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import Unavailable, best_time, main, read, row
from scipy import sparse
from sklearn import svm
from sklearn.datasets import dump_svmlight_file

from widemargin import from_sklearn

TRAINING_ROWS = {"a9a": 32_561, "ijcnn1": 49_990}  # as LIBSVM's site splits them
PREDICTED_ROWS = 100_000


def heading():
    row("Job", "LIBSVM, s", "widemargin, s", "Speed-up", "LIBSVM says", "widemargin says")
    row(*["---"] * 6)


def compare(job, program, *arguments, folder):
    """LIBSVM runs last, so the files that are left are its own."""
    real = shutil.which(f"svm-{program}")
    if not real:
        raise Unavailable("needs LIBSVM's programs")
    own = Path(sys.executable).with_name(f"widemargin-svm-{program}")

    def last_line(path):
        return subprocess.check_output([path, *arguments], cwd=folder, text=True).splitlines()[-1]

    last_line(own)  # fills Numba's cache
    ours, our_line = best_time(partial(last_line, own), fewest=3)
    theirs, their_line = best_time(partial(last_line, real), fewest=1)
    row(job, theirs, ours, theirs / ours, their_line, our_line)


def write(X, y, path):
    dump_svmlight_file(sparse.csr_matrix(X, dtype=np.float64), y, str(path), zero_based=False)


def large(name):
    (X, y), count = read(name), TRAINING_ROWS[name]
    heading()
    with tempfile.TemporaryDirectory() as folder:
        write(X[:count], y[:count], Path(folder, "train"))
        compare(f"train {name}, {count:,} rows", "train", "train", "model", folder=folder)
        if len(y) >= PREDICTED_ROWS:
            write(X[-PREDICTED_ROWS:], y[-PREDICTED_ROWS:], Path(folder, "test"))
            job = f"predict {name}, {PREDICTED_ROWS:,} rows"
            compare(job, "predict", "test", "model", "out", folder=folder)


def heart_scale():
    """270 rows, so nearly all of our time is start-up."""
    path = Path(os.environ.get("HEART_SCALE", "heart_scale")).resolve()
    if not path.exists():
        raise Unavailable("set HEART_SCALE to the path of that file, which comes with LIBSVM")
    heading()
    with tempfile.TemporaryDirectory() as folder:
        compare("train heart_scale", "train", path, "model", folder=folder)
        compare("predict heart_scale", "predict", path, "model", "out", folder=folder)


def converted():
    """A model that scikit-learn fitted, before and after `from_sklearn`."""
    X, y = read("ijcnn1")
    X = (X.toarray() if sparse.issparse(X) else X).astype(np.float64)
    fitted, Z = svm.SVC().fit(X[:20_000], y[:20_000]), X[-20_000:]
    theirs, their_labels = best_time(partial(fitted.predict, Z))
    ours, our_labels = best_time(partial(from_sklearn(fitted).predict, Z))
    row("Job", "scikit-learn, s", "converted, s", "Speed-up", "Labels that differ")
    row(*["---"] * 5)
    differing = np.count_nonzero(our_labels != their_labels)
    row("predict ijcnn1, 20,000 rows", theirs, ours, theirs / ours, differing)


if __name__ == "__main__":
    sets = {name: partial(large, name) for name in TRAINING_ROWS}
    main({"heart_scale": heart_scale, **sets, "converted": converted}, __doc__)
