"""The commands as whole processes, on a file of 300 rows and on one of a million."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import main, row

LARGE_ROWS = int(os.environ.get("BENCHMARK_ROWS", 1_000_000))
# A process starts with its parent's peak memory on record, so a small one starts the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_table(path, rows):
    """Eight numbers, a category and a date. The target is curved, noisy and has two classes."""
    rng = np.random.default_rng(0)
    X, shop = rng.normal(size=(rows, 8)), rng.integers(4, size=rows)
    score = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + shop / 2 + 0.3 * rng.normal(size=rows)
    X[rng.random(rows) < 0.01, 3] = np.nan
    table = pd.DataFrame(X.round(4), columns=list("abcdefgh"))
    table["shop"] = np.array(["north", "south", "east", "west"])[shop]
    table["day"] = np.datetime64("2020-01-01") + rng.integers(1000, size=rows)
    table["bought"] = np.where(score > 0.75, "yes", "no")
    table.to_csv(path, index=False)


def timed(folder, rows, command, runs=1):
    """The fastest run, and the peak memory. Where there are several, the first compiles."""
    line = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "widemargin", *command.split()]
    results = []
    for _ in range(runs):
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        results.append(tuple(map(float, done.stdout.split())))
    seconds, peak = min(results)
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    row(f"`widemargin {command}`", f"{rows:,}" if rows else "", seconds, f"{megabytes:,.0f}")


def header():
    row("Command", "Rows", "Seconds", "Peak MB")
    row(*["---"] * 4)


def small():
    header()
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "small.csv"), 300)
        timed(folder, 0, "--help", runs=5)
        timed(folder, 300, "train small.csv --target bought -o model.wm", runs=2)
        timed(folder, 300, "train small.csv --target bought --report report.html", runs=2)
        timed(folder, 300, "predict model.wm small.csv", runs=3)
        timed(folder, 300, "evaluate model.wm small.csv", runs=2)


def large():
    """A tenth of the file shows whether the memory of `predict` is flat."""
    header()
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "tenth.csv"), LARGE_ROWS // 10)
        write_table(Path(folder, "large.csv"), LARGE_ROWS)
        timed(folder, LARGE_ROWS, "train large.csv --target bought -o model.wm")
        timed(folder, LARGE_ROWS // 10, "predict model.wm tenth.csv", runs=2)
        timed(folder, LARGE_ROWS, "predict model.wm large.csv")


if __name__ == "__main__":
    main({"small": small, "large": large}, __doc__)
