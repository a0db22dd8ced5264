"""Parquet files, and folders of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from widemargin.formats.cells import CHUNK_CELLS, Cells, check_width
from widemargin.formats.files import FileError, Location
from widemargin.formats.spellings import TEXT, Spelling, cell_text
from widemargin.runtime.arrays import Array
from widemargin.runtime.extras import require


class Piece(NamedTuple):
    """One row group of a file in a folder, which any process that sees the folder can read."""

    path: Path
    group: int
    first_line: int
    rows: int

    def read(self, spelling: Spelling) -> Cells:
        with _opened(self.path) as file:
            return _cells(file.read_row_group(self.group), self.first_line, spelling)


def parquet_pieces(location: Location) -> list[Piece]:
    root, pieces, line = Path(location).resolve(), [], 1
    paths = sorted(root.rglob("[!._]*.parquet")) if root.is_dir() else [root]
    for path in filter(lambda path: not path.is_dir(), paths):
        if "=" in str(path.parent.relative_to(root if root.is_dir() else root.parent)):
            raise FileError(
                "The folder keeps a column in its subfolders' names. Write it without that."
            )
        with _opened(path) as file:
            for group in range(file.num_row_groups):
                pieces.append(Piece(path, group, line, file.metadata.row_group(group).num_rows))
                line += pieces[-1].rows
    if not pieces:
        raise FileError(f"{location} holds no .parquet file with any rows.")
    return pieces


def parquet_chunks(source: IO[bytes], spelling: Spelling) -> Iterator[Cells]:
    with _opened(source) as file:
        if not file.metadata.num_rows:
            yield _cells(file.read(), 1, spelling)
        line = 1
        for batch in file.iter_batches(max(1, 4 * CHUNK_CELLS // len(file.schema_arrow.names))):
            yield _cells(batch, line, spelling)
            line += batch.num_rows


@contextmanager
def _opened(source: Path | IO[bytes]) -> Iterator[Any]:
    arrow, parquet = require("pyarrow", "files"), require("pyarrow.parquet", "files")
    try:
        with parquet.ParquetFile(source, pre_buffer=False) as file:
            check_width(len(file.schema_arrow.names))
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise FileError(f"The Parquet file cannot be read: {error}") from None


def _cells(batch: Any, first_line: int, spelling: Spelling) -> Cells:
    named = zip(batch.schema.names, batch.columns, strict=True)
    kept = [(n, c) for n, c in named if not n.startswith("__index_level_")]  # pandas' row index
    lines = first_line + np.arange(batch.num_rows)
    return Cells([name for name, _ in kept], [_plain(c) for _, c in kept], lines, spelling)


def _plain(column: Any) -> Array:
    from pyarrow import types

    kind = column.type
    if types.is_timestamp(kind) or types.is_date(kind):
        return column.to_numpy(zero_copy_only=False).astype("M8[ms]")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        values = column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
        if types.is_floating(kind) or not (np.abs(values) >= 2**53).any():  # else digits are lost
            return values
    return np.array([cell_text(value) for value in column.to_pylist()], TEXT)
