"""Running LIBSVM's real programs and ours, on data files made from a seed."""

import contextlib
import io
import shutil
import subprocess
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest

needs_libsvm = pytest.mark.skipif(
    not shutil.which("svm-train"), reason="LIBSVM's programs are not installed (libsvm-tools)"
)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def theirs(program, *arguments):
    command = [f"svm-{program}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return Outcome(done.returncode, done.stdout, done.stderr)


def ours(program, *arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            import_module(f"widemargin.cli.libsvm.{program}").main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(run, program, *arguments):
    outcome = run(program, *arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def sample(labels, rows=150, seed=0):
    """Overlapping clusters with some zeros. The labels first appear in the order given.

    With no labels, the targets are real numbers.
    """
    random, count = np.random.default_rng(seed), len(labels) or 1
    classes = np.arange(rows) % count
    X = (np.eye(count, 6)[classes] + 0.6 * random.normal(size=(rows, 6))).round(4)
    X[random.random(X.shape) < 0.2] = 0
    if labels:
        return X, np.array(labels)[classes]
    return X, (np.sin(X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=rows)).round(4)


def write_rows(path, X, y):
    with open(path, "w") as file:
        for row, label in zip(X.tolist(), y.tolist(), strict=True):
            print(label, *(f"{k}:{v!r}" for k, v in enumerate(row, 1) if v), file=file)


def write_kernel(path, values, y, serials=None):
    serials = range(1, len(y) + 1) if serials is None else serials
    with open(path, "w") as file:
        for row, label, serial in zip(values.tolist(), y.tolist(), serials, strict=True):
            print(label, f"0:{serial}", *(f"{k}:{v!r}" for k, v in enumerate(row, 1)), file=file)


def header_of(path):
    with open(path) as file:
        lines = file.read().partition("\nSV\n")[0].splitlines()
    return {name: values for name, *values in map(str.split, lines)}
