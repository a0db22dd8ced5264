"""Reading a data file as chunks of cells, whatever its format and whatever stands around them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from widemargin.formats import files
from widemargin.formats.cells import CHUNK_CELLS, MOST_COLUMNS, Cells, check_width, name_key
from widemargin.formats.files import FileError, Location, Peeked
from widemargin.formats.parquet import parquet_chunks, parquet_pieces
from widemargin.formats.reading import Reading
from widemargin.formats.sparse_text import SparseRows, is_sparse_text, read_rows
from widemargin.formats.spellings import TEXT, Spelling, cell_text, gaps_with, numbers
from widemargin.runtime.arrays import Array
from widemargin.runtime.extras import require

HEADER_LINES, HEADER_CHARACTERS = 100, 2**18  # the header is sought among so many
FEWEST_CHUNK_ROWS = 64  # each column of a chunk has a fixed cost
SEPARATORS = "\t;|,"  # the comma is last, since it may also be a decimal mark
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)
# A sentence, a database's count of rows, a ruled line, or the mark with which DOS ends a file.
_REMARK = re.compile(r"\w: |\w \w+ \w|\d rows\b|^\W{3,}$|\x1a")
NumberedRows = Iterator[tuple[int, list[str]]]
Line = TypeVar("Line")


def spelling_of(options: Reading) -> Spelling:
    return Spelling(options.decimal, options.dates, gaps_with(options.missing))


def read_chunks(
    path: Location, options: Reading, names: Sequence[str], note: Callable[[str], None]
) -> Iterator[Cells | SparseRows]:
    """The header is the line that has the most of `names`. `note` is told what is left out."""
    spelling = spelling_of(options)
    if Path(path).is_dir():
        yield from (piece.read(spelling) for piece in parquet_pieces(path))
        return
    wanted = set() if options.no_header else set(map(name_key, names))
    with files.opened(path) as stream:
        if stream.head.startswith(b"PAR1"):
            yield from parquet_chunks(stream.with_seeking(), spelling)
            return
        if stream.head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            rows = _workbook(stream, options.sheet, wanted)
        else:
            if options.sheet is not None:
                raise FileError("--sheet was given, but the file is not a workbook.")
            encoding = options.encoding or files.encoding_of(stream)
            if encoding == "cp1252" and not options.encoding:
                note("Reading the text as Windows-1252. For another code page, give --encoding.")
            lines = files.lines_of(stream, encoding)
            head = _first(lines, len)
            if options.format == "libsvm" or (not options.format and _is_libsvm(head)):
                yield from read_rows(chain(head, lines))
                return
            separator = _separator(head, options.separator, wanted)
            spelling.doubts_points = separator == ";"
            rows = _split(chain(head, lines), separator)
        yield from _chunks(rows, wanted, options.no_header, spelling, note)


def _first(lines: Iterator[Line], length: Callable[[Line], int]) -> list[Line]:
    """The lines among which the header is sought."""
    head, size = [], 0
    for line in islice(lines, HEADER_LINES):
        head.append(line)
        if (size := size + length(line)) > HEADER_CHARACTERS:
            break
    return head


def _is_libsvm(head: list[str]) -> bool:
    """Lines with only a label say nothing, and the first with more may have a mistake."""
    longer = [text for line in head if len((text := line.partition("#")[0]).split(None, 1)) > 1]
    return any(map(is_sparse_text, longer[:2])) and ":" in longer[0]


def _header_score(row: list[str], wanted: set[str]) -> tuple[int, int]:
    """How many of the names a row has, and how many cells. An index column may have no name."""
    filled = [cell for cell in row[: MOST_COLUMNS + 1] if cell.strip()]
    has_index = bool(filled) and not row[0].strip()
    return len(wanted & set(map(name_key, filled))) if wanted else 0, len(filled) + has_index


def _header_place(rows: list[list[str]], wanted: set[str]) -> int:
    """A title may hold one of the names too, but it is short. So may a row, but it comes later."""
    scores = [_header_score(row, wanted) for row in rows]
    matches, most = max(scores, default=(0, 0))
    if not most:
        raise FileError("The file is empty.")
    enough = 2 * most // 3 + 1 if matches else most
    return next(k for k, score in enumerate(scores) if score >= (matches, enough))


def _best_score(rows: Iterable[list[str]], wanted: set[str]) -> tuple[int, int]:
    return max((_header_score(row, wanted) for row in rows), default=(0, 0))


def _separator(head: list[str], given: str | None, wanted: set[str]) -> str:
    if given is not None:
        given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
        if len(given) != 1 or given in '"\r\n':
            raise FileError(f"--separator must be one character, tab or space. Got {given!r}.")
        return given

    def score(separator: str) -> tuple[int, bool, int]:
        rows = [line.replace('"', "").split(separator, MOST_COLUMNS) for line in head]
        matches, filled = _best_score(rows, wanted)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return matches, filled > 1, 0 if matches else max(widths.values(), default=0)

    best = max(SEPARATORS, key=score)
    return best if score(best)[0] or score(best)[1] or not score(" ")[0] else " "


def _split(lines: Iterable[str], separator: str) -> NumberedRows:
    lines = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            f"Line {line} has a misplaced quote or an overlong cell ({error})."
        ) from None


def _chunks(
    rows: NumberedRows, wanted: set[str], no_header: bool, spelling: Spelling,
    note: Callable[[str], None],
) -> Iterator[Cells]:  # fmt: skip
    head = _first(rows, lambda numbered: len(",".join(numbered[1])))
    check_width(max((len(row) for _, row in head), default=0))
    place = _header_place([row for _, row in head], wanted)
    if no_header:
        names = [str(k + 1) for k in range(len(head[place][1]))]
    else:
        names, head = [name.strip() for name in head[place][1]], head[place + 1 :]
    width, rows = len(names), chain(head, rows)
    named = max(k for k, name in enumerate(names) if name) + 1
    shown = [name or f"column {k + 1}" for k, name in enumerate(names)]
    fitted = (item if len(item[1]) == width else _fitted(*item, named, width) for item in rows)
    size, is_first = max(FEWEST_CHUNK_ROWS, CHUNK_CELLS // width), True
    while (batch := list(islice(fitted, size))) or is_first:
        lines = np.array([line for line, _ in batch], np.int64)
        cells = np.strings.strip(np.array([row for _, row in batch], TEXT).reshape(-1, width))
        if spelling.decimal is None and is_first:
            spelling.learn_decimal(cells)
        keep = _data_rows(cells, names, lines, spelling, note)
        yield Cells(shown, list(cells[keep].T.copy()), lines[keep], spelling)
        is_first = False


def _fitted(line: int, row: list[str], named: int, width: int) -> tuple[int, list[str]]:
    """Only empty cells past the header, and a remark on a line of its own, may differ in width."""
    filled = [k for k, cell in enumerate(row) if cell.strip()]
    is_remark = filled == [0] and (width > 2 or row[0].startswith("#"))
    if filled and (filled[-1] >= width or (len(row) < named and not is_remark)):
        raise FileError(
            f"Line {line} has {len(row)} cells, but the header has {named}. "
            "If a cell holds the separator, put it in quotes."
        )
    return line, (row + [""] * width)[:width]


def _data_rows(
    cells: Array, names: list[str], lines: Array, spelling: Spelling, note: Callable[[str], None]
) -> Array:
    """A mask without empty rows, repeated headers, remarks and totals."""
    is_filled = cells != ""
    counts, first = is_filled.sum(axis=1), cells[:, 0]
    keep = counts > 0
    for row in ((first == names[0]) & keep).nonzero()[0]:
        keep[row] = cells[row].tolist() != names
    is_alone = (counts == 1) & is_filled[:, 0] & (cells.shape[1] > 1)
    for row in is_alone.nonzero()[0]:
        if first[row].startswith("#") or (cells.shape[1] > 2 and _REMARK.search(first[row])):
            keep[row] = False
            note(f"Line {lines[row]} is a remark, and is left out.")
    for row in keep.nonzero()[0][-1:]:
        words = cells[row][is_filled[row]]
        if (
            _TOTAL.fullmatch(words[0])
            and (cells[:, is_filled[row].argmax()] == words[0]).sum() == 1
        ):
            keep[row] = numbers(words[1:], Spelling(spelling.decimal or "."))[1].any()
            if not keep[row]:
                note(f"Line {lines[row]} holds totals, and is left out.")
    return keep


def _workbook(stream: Peeked, sheet: str | None, wanted: set[str]) -> NumberedRows:
    calamine = require("python_calamine", "files")

    @cache
    def parsed(name: str) -> Any:
        return book.get_sheet_by_name(name, load_merged_cells=False)

    def rows_of(name: str, most: int | None = None) -> Iterator[list[str]]:
        rows = parsed(name).to_python(skip_empty_area=False, nrows=most)
        return ([_workbook_text(value) for value in row] for row in rows)

    try:
        book = calamine.CalamineWorkbook.from_filelike(stream.with_seeking())
        if sheet is None:
            scores = {n: _best_score(rows_of(n, HEADER_LINES), wanted) for n in book.sheet_names}
            best = [name for name, (n, _) in scores.items() if n == max(scores.values())[0]]
            best = [name for name in best if scores[name][1] > 1] or best
            if len(best) > 1 and scores[best[0]][1] > 1:
                raise FileError(
                    f"The sheets {best} could each hold the data. Choose one with --sheet."
                )
            sheet = best[0]
        if sheet not in book.sheet_names:
            raise FileError(f"There is no sheet {sheet!r}. The workbook has {book.sheet_names}.")
        return enumerate(rows_of(sheet), 1)
    except calamine.CalamineError as error:
        raise FileError(f"The workbook cannot be read: {error}") from None


def _workbook_text(value: Any) -> str:
    """A number such as 1.234 gets a fourth decimal, so that its point cannot mark thousands."""
    text = cell_text(value)
    return (
        text + "0"
        if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d*\.\d{3}", text)
        else text
    )
