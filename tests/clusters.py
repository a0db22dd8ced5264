"""Clusters on the loopback interface, and Dask arrays in awkward chunks."""

import time
from contextlib import contextmanager
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster


@contextmanager
def local_cluster(workers=2, **options):
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            silence_logs=50, **options,
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        yield client


def chunked(values, sizes, is_known=True, convert=lambda chunk: chunk):
    return da.concatenate([
        da.from_delayed(
            dask.delayed(convert(values[first:end])),
            (end - first if is_known else np.nan, *values.shape[1:]),
            values.dtype,
        )
        for first, end in pairwise(np.cumsum([0, *sizes]).tolist())
    ])  # fmt: skip


def wait_until(holds):
    """The limit is only there so that a failure ends."""
    for _ in range(1500):
        if holds():
            return
        time.sleep(0.02)
    raise AssertionError("It never happened.")
