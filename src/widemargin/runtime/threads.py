"""Threads that share one job.

Compiled code releases the GIL, so plain Python threads run it side by side. Unlike Numba's own
threading layers, they survive `fork` and calls from several threads at once.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from widemargin.runtime.device import Device

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is estimated in CPU cycles. Below this much, waking a thread costs more than it saves.
WORTH_A_THREAD = 500_000
# A compiled call returns to Python about this often, so that Ctrl-C is seen.
BETWEEN_INTERRUPTS = 200_000_000
MOST_THREADS = 1024


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "widemargin")  # starts threads only on demand


@cache
def _usable_cores() -> int:
    import joblib  # knows about CPU affinity and container quotas

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that `None` means this process's share of the cores."""
    if n_jobs is None:
        share = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
        return (
            min(_usable_cores(), int(share)) if share.isdigit() and int(share) else _usable_cores()
        )
    return min(n_jobs, MOST_THREADS) if n_jobs > 0 else max(1, _usable_cores() + 1 + n_jobs)


class Team:
    """The calling thread, up to `size - 1` helpers and maybe a GPU. An error stops them all."""

    def __init__(
        self, size: int = 1, leader: "Team | None" = None, device: "Device | None" = None
    ) -> None:
        self.size = size
        self.device: Device | None = leader.device if leader else device
        self._leader = leader
        self._failed = False

    def check(self) -> None:
        """Give up if another thread of the job has failed or was interrupted."""
        if self._failed:
            raise CancelledError
        if self._leader:
            self._leader.check()

    def share(self, work: Callable[[Any, int], bool], tickets: int, cycles: float) -> None:
        """Run a compiled `work(counter, quota)` on all threads until the tickets are gone.

        It takes at most `quota` tickets from the counter, and says whether any may be left.
        """
        counter = np.zeros(1, np.int64)
        if cycles < WORTH_A_THREAD:
            work(counter, tickets)
            return self.check()
        quota = 1 + int(tickets * BETWEEN_INTERRUPTS / max(cycles, BETWEEN_INTERRUPTS))

        def run() -> None:
            while work(counter, quota):
                self.check()

        self._together(run, min(tickets, int(cycles / WORTH_A_THREAD)))

    def map(self, work: Callable[[Item, "Team"], Result], items: Sequence[Item]) -> list[Result]:
        """`work(item, team)` for each item. Threads that the items leave idle join those teams."""
        if len(items) == 1:
            return [work(items[0], self)]
        results: dict[int, Result] = {}
        numbers = iter(range(len(items)))

        def run() -> None:
            for number in numbers:
                self.check()
                sharers = min(self.size, len(items))
                results[number] = work(items[number], Team(self.size // sharers, self))

        self._together(run, len(items))
        return [results[number] for number in range(len(items))]

    def _together(self, run: Callable[[], None], useful: int) -> None:
        self.check()
        if min(self.size, useful) <= 1:
            return run()
        errors: list[BaseException] = []

        def guarded() -> None:
            try:
                run()
            except BaseException as error:
                errors.append(error)
                self._failed = True

        helpers = [_pool().submit(guarded) for _ in range(min(self.size, useful) - 1)]
        try:
            guarded()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:  # Ctrl-C while waiting
            self._failed = True
            raise
        if errors:
            raise errors[0]


def interruptible(call: Callable[[], Result], team: Team) -> Result:
    """Run a long library call aside, so that Ctrl-C returns at once. The call itself runs out."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], timeout=0.1).done:
        team.check()
    return future.result()


class _BlasLimit:
    """Holds BLAS to one thread while any job asks for it, and restores it after the last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None


_blas = _BlasLimit()


@cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _turn_with_blas() -> Iterator[None]:
    """Until it gives way, threadpoolctl lets only the first thread to set a limit change it."""
    from threadpoolctl import OpenBLASController

    with _blas.lock:
        yield
        OpenBLASController.clear_controlling_thread()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our threads use the cores, so BLAS must not start its own, which spin when idle."""
    with _turn_with_blas():
        if not _blas.holders:
            _blas.limiter = _blas_controller().limit(limits=1)
        _blas.holders += 1
    try:
        yield
    finally:
        with _turn_with_blas():
            _blas.holders -= 1
            if not _blas.holders:
                _blas.limiter.restore_original_limits()


def _after_fork() -> None:
    _pool.cache_clear()
    _blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
