"""Large jobs, each in a process of its own. Rows: job, seconds, peak memory in MB, check."""

import resource
import time
import tracemalloc
from functools import partial

import numpy as np
import psutil
from common import load, main, read, row
from peers import apart

import widemargin as wm


def timed(job, model, X, y, check):
    model.fit(X[:3000], y[:3000])  # loads the compiled code
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    row(job, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, check(model))


def proof(model):
    return f"KKT {model.kkt_violation_:.1e}, gap {model.duality_gap_:.3g} of {model.objective_:.6g}"


def ijcnn1():
    X, y, _, _ = load("ijcnn1", 141_691)
    timed(f"ijcnn1, {len(y):,} rows", wm.SVC(C=32, gamma=2), X, y, proof)


def mnist():
    X, y = read("mnist")
    X = X / 255

    def check(model):
        return f"{proof(model)}; accuracy {model.score(X[60_000:], y[60_000:]):.4f}"

    timed("mnist, 60,000 rows", wm.SVC(C=10, gamma=0.02), X[:60_000], y[:60_000], check)


def skin():
    X, y, _, _ = load("skin", 235_000)

    def check(model):
        before = psutil.Process().memory_info().rss
        for _ in range(100):
            model.fit(X, y)
        return f"100 more fits add {(psutil.Process().memory_info().rss - before) / 2**20:.0f} MB"

    timed(
        "skin, 235,000 rows, `cache_size=200`", wm.SVC(C=10, gamma=0.3, cache_size=200), X, y, check
    )


def linear_growth():
    X, y, _, _ = load("covtype_100k", 90_000, 2)
    for copies in (1, 10):
        A, a = np.tile(X, (copies, 1)), np.tile(y, copies)
        A[:, :10] += np.random.default_rng(0).normal(0, 0.01, (len(a), 10))

        def check(model, A=A, a=a):
            tracemalloc.start()
            model.fit(A, a)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return f"the fit itself takes {peak / 2**20:.0f} MB"

        model = wm.LinearSVC().fit(A, a)
        timed(f"LinearSVC, {len(a):,} rows of covtype", model, A, a, check)


def chequerboard(rows):
    X = np.random.default_rng(0).uniform(0, 4, (rows + 20_000, 2))
    y = X.astype(np.int8).sum(axis=1, dtype=np.int8) % 2
    job = f"LandmarkSVC, {rows:,} rows of a 4×4 chequerboard"
    timed(
        job,
        wm.LandmarkSVC(),
        X[:rows],
        y[:rows],
        lambda m: f"accuracy {m.score(X[rows:], y[rows:]):.4f}",
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (ijcnn1, mnist, skin, linear_growth)}
    jobs |= {"million": partial(chequerboard, 10**6), "ten_million": partial(chequerboard, 10**7)}
    main({name: partial(apart, job) for name, job in jobs.items()}, __doc__)
