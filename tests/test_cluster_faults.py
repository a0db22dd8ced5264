"""Workers that die or join, interrupts, and schedulers that go away in the middle of a fit."""

import _thread
import itertools
import subprocess
import sys
from contextlib import contextmanager

import dask
import numpy as np
import psutil
import pytest
from clusters import chunked, local_cluster, wait_until
from distributed import Client
from reference import blobs
from sklearn.base import clone

import widemargin as wm
from widemargin.runtime.cluster import Cluster, ClusterError

X, y = blobs(0, 8000, noise=1)
ROWS = chunked(X, [2000] * 4)
MODELS = [wm.SVC(tol=1e-5), wm.LinearSVC(loss="logistic", tol=1e-9)]
IMPATIENT = {"distributed.comm.timeouts.connect": "2s"}


def in_mid_fit(monkeypatch, event, trip=12):
    """Make something happen once, just after a round's tasks were sent."""
    gather, trips = Cluster.gather, itertools.count(1)

    def interfering(cluster, futures):
        if next(trips) == trip:
            event()
        return gather(cluster, futures)

    monkeypatch.setattr(Cluster, "gather", interfering)


def test_without_a_cluster():
    with pytest.raises(ValueError, match="there is none"):
        wm.SVC().fit(ROWS, y)
    model = wm.LinearSVC().fit(X, y)
    np.testing.assert_array_equal(model.predict(ROWS).compute(), model.predict(X))


class TestOnALocalCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with local_cluster() as client:
            yield client

    def test_it_listens_on_loopback_only(self, client):
        processes = [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]
        sockets = [s for own in [psutil.Process(), *processes] for s in own.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    @pytest.mark.parametrize("model", MODELS, ids=repr)
    def test_a_worker_is_killed_and_another_joins(self, model, client, monkeypatch):
        client.wait_for_workers(2)
        expected, before = clone(model).fit(ROWS, y), set(client.nthreads())

        def kill():
            held = client.has_what()
            busiest = max(held, key=lambda address: len(held[address]))
            (nanny,) = (n for n in client.cluster.workers.values() if n.worker_address == busiest)
            psutil.Process(nanny.pid).kill()
            wait_until(lambda: set(client.nthreads()) - before)  # its nanny starts a new one

        in_mid_fit(monkeypatch, kill)
        model = clone(model).fit(ROWS, y)
        assert before - set(client.nthreads())
        np.testing.assert_array_equal(model.margins(X), expected.margins(X))
        np.testing.assert_allclose(model.margins(X), clone(model).fit(X, y).margins(X), atol=5e-3)

    @pytest.mark.parametrize("model", [*MODELS, wm.SVCCV(cv=2)], ids=repr)
    def test_ctrl_c_frees_the_workers_but_not_the_users_data(self, model, client, monkeypatch):
        rows, model = ROWS.persist(), clone(model)
        in_mid_fit(monkeypatch, _thread.interrupt_main, 2 if hasattr(model, "cv") else 12)
        with pytest.raises(KeyboardInterrupt) as caught:
            model.fit(rows, y)
        wait_until(lambda: set().union(*client.has_what().values()) == set(rows.dask))
        assert caught.tb and not hasattr(model, "n_features_in_")
        np.testing.assert_array_equal(rows.compute(), X)

    def test_all_the_workers_leave(self, client, monkeypatch):
        in_mid_fit(monkeypatch, lambda: client.cluster.scale(0), trip=3)
        with dask.config.set(IMPATIENT), pytest.raises(ClusterError, match="no workers for 2 s"):
            wm.LinearSVC(loss="hinge").fit(ROWS, y)


@contextmanager
def scheduler_process(folder):
    """With no workers, so that a fit waits."""
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--no-dashboard"]
    command += ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    file = folder / "scheduler.json"
    process = psutil.Popen([*command, "--scheduler-file", file], stderr=subprocess.DEVNULL)
    try:
        wait_until(file.exists)
        yield process, str(file)
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_a_lost_scheduler_is_an_error(fate, tmp_path, monkeypatch):
    with dask.config.set(IMPATIENT), scheduler_process(tmp_path) as (process, file):
        client = Client(scheduler_file=file)
        in_mid_fit(monkeypatch, getattr(process, fate), trip=1)
        for _ in range(2):  # in mid-fit, and from the start
            with pytest.raises(ClusterError, match="scheduler was lost"):
                wm.SVC().fit(ROWS, y)
    client.close()
