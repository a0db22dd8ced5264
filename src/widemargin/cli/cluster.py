"""The commands with `--scheduler`: the workers read a folder of Parquet files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from widemargin.cli.dataset import MOST_CLASSES, Dataset, Note, dataset_of, with_target
from widemargin.cli.options import Roles
from widemargin.formats.cells import Cells
from widemargin.formats.parquet import Piece, parquet_pieces
from widemargin.formats.reading import Reading
from widemargin.formats.spellings import Spelling
from widemargin.formats.tables import spelling_of
from widemargin.runtime.arrays import Array
from widemargin.runtime.cluster import Cluster, ClusterError
from widemargin.runtime.extras import require

SAMPLED_ROWS, SAMPLED_CELLS = 100_000, 10**7
SECONDS_TO_CONNECT = 10


@contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        client = require("distributed", "dask").Client(address, timeout=SECONDS_TO_CONNECT)
    except OSError:
        raise ClusterError(f"No Dask scheduler answers at {address}.") from None
    with client:
        yield


def map_pieces(work: Callable[[Cells], Any], folder: str, reading: Reading) -> Iterator[Any]:
    """The results in order, with only a few pieces under way at a time."""
    pieces, read = parquet_pieces(folder), partial(_read_and, work, spelling_of(reading))
    with Cluster() as cluster:
        size = 2 * max(1, sum(cluster.workers().values()))
        for start in range(0, len(pieces), size):
            yield from cluster.run(read, _opaque(pieces[start : start + size]))


def _opaque(pieces: list[Piece]) -> list[Any]:
    """Dask would look inside a tuple."""
    return [piece.read for piece in pieces]


def _read_and(work: Callable[[Cells], Any], spelling: Spelling, read: Any) -> Any:
    return work(read(spelling))


@dataclass
class SpreadDataset(Dataset):
    """Its own rows are a sample. Only `for_fit` reaches all of them."""

    pieces: list[Piece]
    spelling: Spelling
    total: int
    has_target: bool

    @property
    def rows(self) -> int:
        return self.total

    def for_fit(self, preparation: Any, left_out: Array) -> tuple[Any, Any]:
        import dask.array

        outline = self.inputs, self.target if self.has_target else None, preparation
        prepare = partial(
            _read_and, partial(_prepared, *outline, self.lines[left_out]), self.spelling
        )
        pairs = [dask.delayed(prepare, pure=False, nout=2)(read) for read in _opaque(self.pieces)]
        example = preparation.transform(self.X[:1]), self.y[:1]
        X, y = (
            dask.array.concatenate(
                [
                    dask.array.from_delayed(pair[k], (np.nan, *like.shape[1:]), like.dtype)
                    for pair in pairs
                ]
            )
            for k, like in enumerate(example)
        )
        return X, y


def _prepared(inputs: Any, target: Any, preparation: Any, lines: Array, cells: Cells) -> Any:
    cells = cells.where(~np.isin(cells.lines, lines))
    if target is None:
        return preparation.transform(inputs.read(cells)), np.zeros(len(cells.lines))
    cells = with_target(cells, target.name)
    y = target.read(cells).astype(np.int64 if target.kind == "category" else np.float64)
    return preparation.transform(inputs.read(cells)), y


def dataset_on_workers(
    folder: str, roles: Roles, reading: Reading, has_target: bool, note: Note
) -> SpreadDataset:
    """The columns' kinds, the preparation and the tuning come from a sample of the rows."""
    pieces = parquet_pieces(folder)
    rows = sum(piece.rows for piece in pieces)
    samples, counts = zip(
        *map_pieces(partial(_sample, roles.target, rows), folder, reading), strict=True
    )
    sample, total = Cells.join(list(samples)), sum(counts)
    if total < rows:
        note(f"Left out {rows - total:,} of {rows:,} rows, which have no {roles.target!r}.")
    data = dataset_of(sample, roles, reading, has_target, note)
    own = (getattr(data, item.name) for item in fields(data))
    return SpreadDataset(*own, pieces, sample.spelling, total, has_target)  # type: ignore[call-arg]


def _sample(target: str | None, rows: int, cells: Cells) -> tuple[Cells, int]:
    """Some rows, among them one of each class; and how many have a target."""
    cells = with_target(cells, target) if target else cells
    share = min(SAMPLED_ROWS, SAMPLED_CELLS / len(cells.names)) / rows
    keep = np.random.default_rng(cells.lines[:1]).random(len(cells.lines)) < share
    if target:
        firsts = np.unique(cells.columns[cells.place(target)], return_index=True)[1]
        keep[firsts[: len(firsts) * (len(firsts) <= MOST_CLASSES)]] = True
    return cells.where(keep), len(cells.lines)
