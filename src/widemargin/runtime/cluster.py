"""Running one job's tasks on the current Dask client, and freeing what they hold."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from functools import partial, reduce
from typing import Any
from uuid import uuid4

from widemargin.runtime.extras import require

FAN_IN = 8  # results that one task combines
SECONDS_BETWEEN_CHECKS = 1.0
LOST = "The connection to the Dask scheduler was lost."
# A round's rows travel inside its tasks on purpose: what is scattered instead dies with its worker.
_NO_WARNING_OF_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


class ClusterError(ConnectionError):
    """The scheduler or all the workers are gone."""


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


class Cluster:
    """Every task is a pure function of its inputs, so Dask may repeat it after a worker dies."""

    def __init__(self) -> None:
        distributed, self._dask = require("distributed", "dask"), require("dask", "dask")
        try:
            self.client = distributed.get_client()
        except ValueError:
            raise ValueError(
                "Dask collections are fitted on a cluster, and there is none. Start one with "
                "distributed.Client(host='127.0.0.1', dashboard_address=None), or pass X.compute()."
            ) from None
        self._patience = self._dask.utils.parse_timedelta(
            self._dask.config.get("distributed.comm.timeouts.connect")
        )
        self._held: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock, self._is_closed = threading.Lock(), False

    def _hold(self, submit: Callable[[], Any]) -> list[Any]:
        with self._lock:
            if self._is_closed:  # another thread of the job has failed
                raise CancelledError
            futures = list(submit())
            self._held.update(futures)
        return futures

    def compute(self, delayed: list[Any]) -> list[Any]:
        return self._hold(partial(self.client.compute, delayed))

    def map(
        self, function: Callable[..., Any], *columns: Sequence[Any], near: str | None = None
    ) -> list[Any]:
        """Futures of `function` on each row of the columns, whose items may be futures.

        They run on the worker `near`, while it lives, or else wherever their inputs are.
        """
        # Dask learns durations by name. It places a large group of tasks with few inputs without
        # regard to where those are, so each call must be a group of its own.
        name = self._dask.utils.funcname(function).strip("_<>")
        group = f"widemargin_{name}-{uuid4().hex}"
        keys = [(group, k) for k in range(len(columns[0]))]
        place = {"workers": [near], "allow_other_workers": True} if near else {}
        return self._hold(partial(self.client.map, function, *columns, key=keys, **place))

    def share(self, value: Any) -> Any:
        """A future of a value that many tasks need, so that it reaches each worker only once."""
        return self.map(partial(_first, value), [None])[0]

    def run(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        return self.gather(self.map(function, *columns))

    def reduce(self, combine: Callable[[Any, Any], Any], futures: list[Any]) -> Any:
        """The futures' results, combined in a fixed order. The workers combine all but a few."""
        while len(futures) > FAN_IN:
            groups = [futures[k : k + FAN_IN] for k in range(0, len(futures), FAN_IN)]
            futures = self.map(partial(reduce, combine), groups)
        return reduce(combine, self.gather(futures))

    def gather(self, futures: list[Any]) -> list[Any]:
        """Dask would wait for ever for a silent scheduler, or for workers to come back."""

        async def results() -> list[Any]:
            return list(await self.client.gather(futures, asynchronous=True))

        pending = asyncio.run_coroutine_threadsafe(results(), self.client.loop.asyncio_loop)
        last_seen = time.monotonic()
        try:
            while not wait([pending], SECONDS_BETWEEN_CHECKS).done:
                if self._is_closed:
                    raise CancelledError
                if self.workers():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > self._patience:
                    raise ClusterError(
                        f"The Dask cluster has had no workers for {self._patience:g} s."
                    )
            return pending.result()
        finally:
            pending.cancel()

    def _ask(self, question: str) -> Any:
        try:
            call = getattr(self.client.scheduler, question)
            return self.client.sync(call, callback_timeout=self._patience)
        except OSError as error:  # which includes a timeout
            raise ClusterError(LOST) from error

    def workers(self) -> dict[str, int]:
        """The threads of each."""
        return dict(self._ask("ncores"))

    def memory(self) -> int:
        """The workers' limits together, or zero if they have none."""
        return sum(own["memory_limit"] or 0 for own in self._ask("identity")["workers"].values())

    def __enter__(self) -> "Cluster":
        self._config = self._dask.config.set(_NO_WARNING_OF_SIZE)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """A traceback would keep the futures, and with them the workers' memory."""
        self._config.__exit__(None, None, None)
        with self._lock:
            self._is_closed = True
            for future in list(self._held):
                future.release()
        if isinstance(error, Exception) and not isinstance(error, ClusterError):
            from distributed.comm import CommClosedError

            is_cut = getattr(error, "reason", None) == "scheduler-connection-lost"
            if is_cut or isinstance(error, CommClosedError) or self.client.status != "running":
                raise ClusterError(LOST) from error


def _first(value: Any, _: Any) -> Any:
    return value
