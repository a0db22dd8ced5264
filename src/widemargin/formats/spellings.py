"""Numbers, dates and gaps as people write them. Each function takes a column of stripped text."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array

TEXT = np.dtypes.StringDType()
GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n"})
#: These may be a category's name, but in a column of numbers or dates they are gaps too.
NO_NUMBER = frozenset({"none", "nat", "-", "--", "–", "—", ".", "n.a.", "missing"})
MARK_EVIDENCE_CELLS = 20_000

_CURRENCY = re.compile(r"\s*[$€£¥]\s*")
_GROUPED = {  # thousands, or India's lakhs
    ".": r"([, '’]\d{3})+|(,\d\d)+,\d{3}",
    ",": r"([. '’]\d{3})+",
}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}({groups})|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, groups in _GROUPED.items()
}
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)((?:[ T].*)?)|((?:19|20)\d\d)(\d\d)(\d\d)"
)
_YEAR_AND_MONTH = re.compile(r"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)((?:,?[ T].*)?)")
_MONTH_NAME = re.compile(
    r"(?=.*\d.*[\W].*\d|.*\d{4})(\w+,? )?(\d\d?(st|nd|rd|th)?[-./ ]+)?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\b.{2,40}",
    re.IGNORECASE,
)


class Ambiguous(ValueError):
    """The cell at `place` has two readings."""

    def __init__(self, place: int, remedy: str) -> None:
        super().__init__(remedy)
        self.place = place


@dataclass
class Spelling:
    """What is known of how a file is written, from options or from the file itself."""

    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    gaps: frozenset[str] = GAPS
    #: Whether the file is of a kind that usually has decimal commas.
    doubts_points: bool = False

    def learn_decimal(self, cells: Array) -> None:
        """From the cells that only one decimal mark can explain, if they agree."""
        votes = {".": 0, ",": 0}
        for cell in set(cells.ravel()[:MARK_EVIDENCE_CELLS].tolist()):
            marks = [mark for mark in votes if _NUMBER[mark].fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
        if self.decimal is None and bool(votes["."]) != bool(votes[","]):
            self.decimal = "." if votes["."] else ","


def folded(text: str) -> str:
    """The form in which names and categories are compared.

    One letter keeps its case, alone or repeated: genotypes and ratings such as Aa need it.
    """
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    plain = plain.rstrip(".") or plain
    return plain if len(set(plain.casefold())) == 1 else plain.casefold()


def distinct(text: Array) -> tuple[list[str], Array]:
    """The different cells in order of appearance, and each cell's number among them."""
    numbers: dict[str, int] = {}
    places = np.array([numbers.setdefault(cell, len(numbers)) for cell in text.tolist()], np.int64)
    return list(numbers), places


def as_text(column: Array) -> Array:
    """A typed column from Parquet as the text that a CSV file would have."""
    if column.dtype == TEXT:
        return column
    return np.array([cell_text(value) for value in column.tolist()], TEXT)


def cell_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def has_unit(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d[\d.,]* ?[^\W\d]{1,3}|[-+]?\d[\d.,]* \D{1,12}", cell) is not None


def gaps_with(words: tuple[str, ...]) -> frozenset[str]:
    return GAPS | {word.strip().casefold() for word in words}


def are_gaps(cells: list[str], gaps: frozenset[str]) -> Array:
    return np.array([cell.casefold() in gaps for cell in cells], np.bool_)


def _by_distinct(
    text: Array, spelling: Spelling, read: Callable[[list[str], Array], Array]
) -> tuple[Array, Array]:
    cells, places = distinct(text)
    is_gap = are_gaps(cells, spelling.gaps | NO_NUMBER)
    try:
        values = read(cells, is_gap)
    except Ambiguous as doubt:
        doubt.place = int((places == doubt.place).argmax())
        raise
    is_bad = ~np.isfinite(values) & ~is_gap
    return np.where(is_gap | is_bad, np.nan, values)[places], is_bad[places]


def numbers(text: Array, spelling: Spelling) -> tuple[Array, Array]:
    """The values, with NaN for a gap; and a mask of the cells that are neither."""
    values = text if text.dtype.kind == "f" else _plain_numbers(as_text(text), spelling)
    if values is None:
        values, is_bad = _spelled_numbers(as_text(text), spelling)
    else:
        is_bad = np.isinf(values)
    for word in spelling.gaps - GAPS:  # a code for a gap, such as -999, has many spellings
        code = float(word) if word in ("inf", "-inf") else _number(word, spelling.decimal or ".")
        values, is_bad = np.where(values == code, np.nan, values), is_bad & (values != code)
    return values, is_bad


def _spelled_numbers(text: Array, spelling: Spelling) -> tuple[Array, Array]:
    def read(cells: list[str], is_gap: Array) -> Array:
        first = spelling.decimal or "."
        values = np.array([_number(cell, first) for cell in cells])
        other = np.array([_number(cell, ".,".replace(first, "")) for cell in cells])
        missed, other_missed = (np.isnan(v[~is_gap]).sum() for v in (values, other))
        differs = (values != other) & ~np.isnan(values + other) & ~is_gap
        if spelling.decimal is None and missed == other_missed and differs.any():
            cell = cells[place := int(differs.argmax())]
            if spelling.doubts_points or "," in cell:
                raise Ambiguous(
                    place, "could have a decimal mark or a thousands mark. Give --decimal"
                )
        return other if other_missed < missed else values

    return _by_distinct(text, spelling, read)


def _plain_numbers(text: Array, spelling: Spelling) -> Array | None:
    """The quick way, for a column with nothing but digits, the known mark and empty cells."""

    def has(character: str) -> bool:
        return bool((np.strings.find(text, character) >= 0).any())

    is_plain = spelling.decimal == "." or not (spelling.decimal or spelling.doubts_points)
    if has("_") or (not is_plain and has(".")):
        return None
    text = np.strings.replace(text, ",", ".") if spelling.decimal == "," else text
    values, is_filled = np.full(len(text), np.nan), text != ""
    try:
        with np.errstate(over="ignore"):
            values[is_filled] = text[is_filled].astype(np.float64)
    except ValueError:
        return None
    return values


def _number(cell: str, mark: str) -> float:
    factor = 1.0
    if not _NUMBER[mark].fullmatch(cell):
        cell = _CURRENCY.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-")
        if cell.endswith("%"):
            cell, factor = cell[:-1].rstrip(), 0.01
        if re.fullmatch(r"\(.+\)|.+-", cell):  # as accountants write a negative number
            cell = "-" + cell.strip("()-")
        if not _NUMBER[mark].fullmatch(cell):
            return np.nan
    return factor * float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))


def days(text: Array, spelling: Spelling, usual_order: str | None = None) -> tuple[Array, Array]:
    """Dates as days since 1970 in UTC, as `numbers` gives numbers. It may set `spelling.dates`."""
    if text.dtype.kind == "M":
        return _days_of(text), np.zeros(len(text), np.bool_)

    def read(cells: list[str], is_gap: Array) -> Array:
        year_last = {k: m for k, cell in enumerate(cells) if (m := _YEAR_LAST.fullmatch(cell))}
        order = _order(year_last, spelling, usual_order)
        written = {k: cell for k, cell in enumerate(cells) if _MONTH_NAME.fullmatch(cell)}
        for k, match in year_last.items():
            day, _, month, year, rest = match.groups()
            day, month = (day, month) if order == "dmy" else (month, day)
            century = "" if len(year) == 4 else "19" if year >= "69" else "20"
            written[k] = f"{century}{year}-{month:0>2}-{day:0>2}{rest.lstrip(',')}"
        for k, cell in enumerate(cells):
            whole = cell + "-01" if _YEAR_AND_MONTH.fullmatch(cell) else cell
            if first := _YEAR_FIRST.fullmatch(whole):
                year, month, day, *time = filter(None, first.groups())
                written[k] = f"{year}-{month:0>2}-{day:0>2}{''.join(time)}"
        values = np.full(len(cells), np.nan)
        for style in ("ISO8601", "mixed"):  # the second is slow, and reads names and AM or PM
            if left := [k for k in written if np.isnan(values[k])]:
                values[left] = _parse_dates([written[k] for k in left], style)
                written = {k: v for k, v in written.items() if re.search("[a-zA-Z]{2}", v)}
        return values

    return _by_distinct(as_text(text), spelling, read)


def _order(matches: dict[int, re.Match[str]], spelling: Spelling, usual: str | None) -> str:
    for match in matches.values():
        first, second = int(match[1]), int(match[3])
        if spelling.dates is None and min(first, second) <= 12 < max(first, second) <= 31:
            spelling.dates = "dmy" if first > second else "mdy"
    if order := spelling.dates or usual:
        return order
    for place, match in matches.items():
        if (
            match[2] != "."
            and int(match[1]) != int(match[3])
            and max(int(match[1]), int(match[3])) <= 12
        ):
            raise Ambiguous(
                place, "could have the day or the month first. Give --dates dmy or --dates mdy"
            )
    return "dmy"  # with dots, nobody puts the month first


def _parse_dates(cells: list[str], style: str) -> Array:
    import pandas

    with warnings.catch_warnings(action="ignore"):
        stamps = pandas.to_datetime(cells, format=style, utc=True, errors="coerce")
    return _days_of(stamps.tz_localize(None).to_numpy())


def _days_of(stamps: Array) -> Array:
    return (stamps.astype("M8[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
