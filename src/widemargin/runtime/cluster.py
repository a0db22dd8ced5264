"""Running one job's tasks on the current Dask client, and freeing what they hold."""

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial, reduce
from operator import itemgetter
from typing import Any
from uuid import uuid4

from widemargin.runtime.extras import require

FAN_IN = 8  # results that one task combines
SECONDS_BETWEEN_CHECKS = 1.0


class ClusterError(ConnectionError):
    """The scheduler or all the workers are gone."""


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


class Cluster:
    """Every task is a pure function of its inputs, so Dask may repeat it after a worker dies."""

    def __init__(self) -> None:
        self._distributed = require("distributed", "dask")
        try:
            self.client = self._distributed.get_client()
        except ValueError:
            raise ValueError(
                "Dask collections are fitted on a cluster, and there is none. Start one with "
                "distributed.Client(host='127.0.0.1'), or pass X.compute()."
            ) from None
        dask = require("dask", "dask")
        self._patience = dask.utils.parse_timedelta(
            dask.config.get("distributed.comm.timeouts.connect")
        )
        self._held: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_closed = False

    def hold(self, futures: list[Any]) -> list[Any]:
        self._held.update(futures)
        return futures

    def map(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """Futures of `function` on each row of the columns, whose items may be futures."""
        with self._watching():
            keys = [f"widemargin-{uuid4().hex}" for _ in columns[0]]
            return self.hold(self.client.map(function, *columns, key=keys))

    def run(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        return self.gather(self.map(function, *columns))

    def reduce(self, combine: Callable[[Any, Any], Any], tuples: list[Any]) -> Any:
        """The first items of some futures, combined on the workers in a fixed order."""
        futures = self.map(itemgetter(0), tuples)
        while len(futures) > FAN_IN:
            groups = [futures[k : k + FAN_IN] for k in range(0, len(futures), FAN_IN)]
            futures = self.map(partial(reduce, combine), groups)
        return reduce(combine, self.gather(futures))

    def gather(self, futures: list[Any]) -> list[Any]:
        last_seen = time.monotonic()
        with self._watching():
            while not self._is_closed:
                try:
                    self._distributed.wait(futures, SECONDS_BETWEEN_CHECKS)
                    return list(self.client.gather(futures))
                except TimeoutError:
                    if any(
                        future.status == "error" and isinstance(future.exception(), TimeoutError)
                        for future in futures
                    ):
                        raise
                    last_seen = time.monotonic() if self.workers() else last_seen
                if time.monotonic() - last_seen > self._patience:
                    raise ClusterError(
                        f"The Dask cluster has had no workers for {self._patience:g} s."
                    )
        raise CancelledError

    def workers(self) -> dict[str, int]:
        """The threads of each."""
        with self._watching():
            return dict(self.client.nthreads(callback_timeout=self._patience))

    def memory(self) -> int:
        """The workers' limits together, or zero if they have none."""
        with self._watching():
            return int(self.client.scheduler_info().get("total_memory") or 0)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        from distributed.comm import CommClosedError

        try:
            yield
        except Exception as error:
            is_lost = (
                isinstance(error, CommClosedError | TimeoutError) or self.client.status != "running"
            )
            if isinstance(error, ClusterError) or not (
                is_lost or "scheduler-connection-lost" in str(error)
            ):
                raise
            raise ClusterError("The connection to the Dask scheduler was lost.") from error

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: Any) -> None:
        """A traceback would keep the futures, and with them the workers' memory."""
        self._is_closed = True
        for future in list(self._held):
            future.release()
