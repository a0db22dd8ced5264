"""The options for reading a data file. Help imports this, so it imports nothing slow."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Reading:
    """How to read a data file. Each is found from the file if it is not given."""

    format: Literal["table", "libsvm"] | None = None
    """Whether text is a table or LIBSVM's index:value lines."""
    separator: str | None = None
    """The character between cells, or the word tab or space."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    dates: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 has the day or the month first."""
    encoding: str | None = None
    """The text encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    sheet: str | None = None
    """The sheet of a workbook."""
    missing: tuple[str, ...] = ()
    """Another word that stands for an empty cell. Repeat it for several."""
    no_header: bool = False
    """The table has no header. Its columns are then named 1, 2 and so on."""
    zero_based: bool = False
    """A LIBSVM file's first feature is 0, not 1."""
