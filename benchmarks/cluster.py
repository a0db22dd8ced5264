"""Fits on a local Dask cluster: their speed, what each round sends, and the client's memory."""

import os
import pickle
import threading
import time
from collections import Counter
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import psutil
from common import load, main, row
from distributed import Client, Future, LocalCluster, wait

import widemargin as wm
from widemargin.backends import spread_matrix
from widemargin.runtime.cluster import Cluster

SHARE = float(os.environ.get("BENCHMARK_SHARE", "1"))  # of the rows, for a quick trial
MB = 1e6


@contextmanager
def workers(count, memory_limit="auto"):
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, memory_limit=memory_limit, host="127.0.0.1",
            dashboard_address=None, silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        yield client


@contextmanager
def traffic():
    """Count rounds, their kernel values, trips, tasks, and the bytes of tasks and of results."""
    counts, submit, gather = Counter(), Cluster.map, Cluster.gather

    def size(values):
        return len(pickle.dumps([v for v in values if not isinstance(v, Future | list)]))

    def counted_map(cluster, function, *columns, **options):
        if getattr(function, "func", None) is spread_matrix._product:
            sources, bounds = function.args[2], columns[2]
            counts.update(rounds=1, values=sum(int(sources.sizes @ np.diff(b)) for b in bounds))
        counts["tasks"] += len(columns[0])
        counts["out"] += sum(size([function, *task]) for task in zip(*columns, strict=True))
        return submit(cluster, function, *columns, **options)

    def counted_gather(cluster, futures):
        results = gather(cluster, futures)
        counts.update(trips=1, back=size(results))
        return results

    Cluster.map, Cluster.gather = counted_map, counted_gather
    try:
        yield counts
    finally:
        Cluster.map, Cluster.gather = submit, gather


def noisy_shells(rows, columns, seed=0):
    """Two overlapping classes, with a curved boundary that also leans."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    score = (X[:, :4] ** 2).sum(axis=1) - 3.4 + 2 * X[:, 4] + 2 * rng.normal(size=rows)
    return X, (score > 0).astype(np.int8)


def shells():
    return wm.SVC(), *noisy_shells(int(100_000 * SHARE), 100)


def covtype():
    X, y, _, _ = load("covtype_100k", int(100_000 * SHARE), 2)
    return wm.SVC(C=10, gamma=0.5), X, y


def spread(client, X):
    pieces = np.array_split(X, 10)
    futures = client.scatter(pieces)
    return da.concatenate(
        [da.from_delayed(f, p.shape, X.dtype) for f, p in zip(futures, pieces, strict=True)]
    )


def timed(model, X, y):
    model.fit(X[:7000], y[:7000])  # loads the compiled code
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def speed(problem):
    """Rows: where, seconds, objective. On a cluster, the client always has two threads."""
    model, X, y = problem()
    for count in (1, 2):
        seconds = timed(model.set_params(n_jobs=count), X, y)
        row(f"{problem.__name__}, threads: {count}", seconds, f"{model.objective_:.7g}")
    for count in (1, 2):
        with workers(count) as client:
            seconds = timed(model, spread(client, X), y)
        row(f"{problem.__name__}, workers: {count}", seconds, f"{model.objective_:.7g}")


def rounds():
    """Rows: job, rounds, trips, tasks, MB out and back a round, kernel values made on workers.

    A round of a linear solver is one trip.
    """
    _, X, y = job = shells()
    linear = (wm.LinearSVC(), wm.LinearSVC(loss="hinge"), wm.LandmarkSVC(landmarks=X[:500]))
    with workers(2) as client:
        for model, rows, labels in [job, covtype(), *((model, X, y) for model in linear)]:
            with traffic() as counts:
                model.fit(spread(client, rows), labels)
            count = counts["rounds"] or counts["trips"]
            sizes = (counts[way] / count / MB for way in ("out", "back"))
            name = f"{type(model).__name__}, {len(labels):,} × {rows.shape[1]}"
            row(name, count, counts["trips"], counts["tasks"], *sizes, float(counts["values"]))


@contextmanager
def memory_watch():
    """Sample the memory of this process, which is both client and scheduler."""
    samples, done = [psutil.Process().memory_info().rss], threading.Event()

    def watch():
        while not done.wait(0.05):
            samples.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()


def made_on_workers(chunks, rows, columns):
    pairs = [dask.delayed(noisy_shells, nout=2)(rows, columns, seed) for seed in range(chunks)]
    X = da.concatenate([da.from_delayed(X, (rows, columns), float) for X, _ in pairs])
    y = da.concatenate([da.from_delayed(y, (rows,), np.int8) for _, y in pairs])
    return dask.persist(X, y)


def memory():
    """Rows: job, MB of rows, seconds, the client's MB before and at the peak, accuracy.

    Each of the four workers may use 1,500 MB.
    """
    held_out = noisy_shells(10_000, 40, seed=1000)
    with workers(4, "1500MB"):
        for chunks in (8, 32):
            X, y = made_on_workers(chunks, int(160_000 * SHARE), 40)
            wait([X, y])
            for model in (wm.LinearSVC(), wm.LandmarkSVC(100, gamma=0.005)):
                start = time.perf_counter()
                with memory_watch() as samples:
                    model.fit(X, y)
                seconds = time.perf_counter() - start
                sizes = (round(size / MB) for size in (X.nbytes, samples[0], max(samples)))
                row(
                    f"{type(model).__name__}, {len(y):,} rows",
                    next(sizes),
                    seconds,
                    *sizes,
                    model.score(*held_out),
                )


if __name__ == "__main__":
    speeds = {job.__name__: lambda job=job: speed(job) for job in (shells, covtype)}
    main(speeds | {"rounds": rounds, "memory": memory}, __doc__)
