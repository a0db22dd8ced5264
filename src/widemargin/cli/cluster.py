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
from widemargin.formats.spellings import Spelling, as_text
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

        empty = preparation.transform(self.X[:1])[:0], self.y[:0]
        target = self.target if self.has_target else None
        prepare = partial(_prepared, self.inputs, target, preparation, self.lines[left_out], empty)
        task = dask.delayed(partial(_read_and, prepare, self.spelling), pure=False, nout=2)
        pairs = [task(read) for read in _opaque(self.pieces)]

        def stack(k: int) -> Any:
            shape, dtype = (np.nan, *empty[k].shape[1:]), empty[k].dtype
            return dask.array.concatenate(
                [dask.array.from_delayed(pair[k], shape, dtype) for pair in pairs]
            )

        X, y = dask.persist(stack(0), stack(1))  # together, so that each piece is read once
        return X, y


def _prepared(
    inputs: Any, target: Any, preparation: Any, left_out: Array, empty: Any, cells: Cells
) -> Any:
    cells = cells.where(~np.isin(cells.lines, left_out))
    cells = with_target(cells, target.name) if target else cells
    if not len(cells.lines):
        return empty
    y = target.read(cells) if target else np.zeros(len(cells.lines))
    return preparation.transform(inputs.read(cells)), y.astype(empty[1].dtype)


def dataset_on_workers(
    folder: str, roles: Roles, reading: Reading, has_target: bool, note: Note
) -> SpreadDataset:
    """The columns' kinds, the preparation and the tuning come from a sample of the rows."""
    pieces = parquet_pieces(folder)
    rows, total = sum(piece.rows for piece in pieces), 0
    samples: list[Cells] = []
    examples: dict[str, Cells] = {}  # a row of each class, which the sample might miss
    draw = partial(_sample, roles.target, SAMPLED_ROWS, rows)
    for count, drawn, own in map_pieces(draw, folder, reading):
        total += count
        samples.append(drawn)
        examples = own | examples if len(examples) <= MOST_CLASSES else examples
    sample = Cells.join(samples)
    if roles.target and len(examples) <= MOST_CLASSES:
        seen = _first_rows(sample, roles.target)
        sample = Cells.join([sample, *(row for name, row in examples.items() if name not in seen)])
    if total < rows:
        note(f"Left out {rows - total:,} of {rows:,} rows, which have no {roles.target!r}.")
    if len(sample.lines) < total:
        note(f"The columns are judged, and the model is scored, on {len(sample.lines):,} rows.")
    data = dataset_of(sample, roles, reading, has_target, note)
    parts = (getattr(data, item.name) for item in fields(data))
    return SpreadDataset(*parts, pieces, sample.spelling, total, has_target)  # type: ignore[call-arg]


def _sample(
    target: str | None, wanted: int, rows: int, cells: Cells
) -> tuple[int, Cells, dict[str, Cells]]:
    """How many rows have a target; some of those; and one for each target, if those are few."""
    cells = with_target(cells, target) if target else cells
    share = min(wanted, SAMPLED_CELLS / len(cells.names)) / max(rows, 1)
    is_drawn = np.random.default_rng(cells.lines[:1]).random(len(cells.lines)) < share
    firsts = _first_rows(cells, target) if target else {}
    few = firsts if len(firsts) <= MOST_CLASSES else {}
    examples = {name: cells.where(np.array([row])) for name, row in few.items()}
    return len(cells.lines), cells.where(is_drawn), examples


def _first_rows(cells: Cells, target: str) -> dict[str, int]:
    values, firsts = np.unique(cells.columns[cells.place(target)], return_index=True)
    return dict(zip(as_text(values).tolist(), firsts.tolist(), strict=True))
