"""How far a job has come, for a progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Tells `listener`, if any, the share of the job that is done and the latest gap."""

    def __init__(self, listener: Callable[[float, float], None] | None = None) -> None:
        self._listener = listener
        self._first_gap = self._done = 0.0

    def gap(self, gap: float, goal: float) -> None:
        """A solver's gap falls about geometrically, so its logarithm measures the way."""
        if self._listener and goal < gap < math.inf:
            self._first_gap = max(self._first_gap, gap)
            share = math.log(self._first_gap / gap) / math.log(self._first_gap / goal)
            self._done = max(self._done, share)
            self._listener(self._done, gap)

    def finish(self, gap: float) -> None:
        if self._listener:
            self._listener(1.0, gap)

    def split(self, count: int) -> list["Progress"]:
        """Equal parts of this job, which may run in any order."""
        listener, shares = self._listener, [0.0] * count
        if listener is None:
            return [self] * count

        def part(number: int) -> Progress:
            def listen(share: float, gap: float) -> None:
                shares[number] = share
                listener(sum(shares) / count, gap)

            return Progress(listen)

        return [part(number) for number in range(count)]


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Progress]:
    """A bar on standard error, if `shown`."""
    if not shown:
        yield Progress()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("gap {task.fields[gap]:.1e}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0, gap=math.inf)
        yield Progress(lambda share, gap: bar.update(task, completed=share, gap=gap))
