"""Some rows of a table, before their columns' meaning is known."""

import re
from dataclasses import dataclass, field

import numpy as np

from widemargin.formats.files import FileError
from widemargin.formats.spellings import Spelling, as_text, cell_text, folded
from widemargin.runtime.arrays import Array

MOST_COLUMNS = 100_000
CHUNK_CELLS = 2**18


@dataclass
class Cells:
    """Some rows of a table. A column is stripped text or, from Parquet, floats or timestamps."""

    names: list[str]
    columns: list[Array]
    lines: Array  # of the file, for messages
    spelling: Spelling
    _places: dict[str, list[int]] = field(default_factory=dict, repr=False)

    @classmethod
    def join(cls, parts: list["Cells"]) -> "Cells":
        if any(part.names != parts[0].names for part in parts):
            raise FileError("The files must all have the same columns, in the same order.")
        columns = [
            np.concatenate(same if len({c.dtype for c in same}) == 1 else list(map(as_text, same)))
            for same in zip(*(part.columns for part in parts), strict=True)
        ]
        lines = np.concatenate([part.lines for part in parts])
        return cls(parts[0].names, columns, lines, parts[0].spelling)

    def where(self, keep: Array) -> "Cells":
        return Cells(self.names, [c[keep] for c in self.columns], self.lines[keep], self.spelling)

    def without(self, name: str) -> "Cells":
        names, columns = self.names.copy(), self.columns.copy()
        del names[self.place(name)], columns[self.place(name)]
        return Cells(names, columns, self.lines, self.spelling)

    def place(self, name: str) -> int:
        """Letter case, spaces and underscores count only where they tell two columns apart."""
        if not self._places:
            for place, own in enumerate(self.names):
                self._places.setdefault(name_key(own), []).append(place)
        places = self._places.get(name_key(name), [])
        places = [place for place in places if self.names[place] == name] or places
        if len(places) > 1:
            raise FileError(f"{len(places)} columns are named {name!r}. Give each its own name.")
        if not places:
            some = ", ".join(repr(own[:40]) for own in self.names[:12])
            raise FileError(
                f"There is no column {name!r}. The file has {some}{', …' * (len(self.names) > 12)}."
            )
        return places[0]

    def fault(self, name: str, row: int, reason: str) -> FileError:
        cell = cell_text(self.columns[self.place(name)][row : row + 1].tolist()[0])
        return FileError(f"Line {self.lines[row]}, column {name!r}: {cell[:60]!r} {reason}.")


def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", folded(name)).casefold()


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise FileError(f"The table has {columns:,} columns; the limit is {MOST_COLUMNS:,}.")
