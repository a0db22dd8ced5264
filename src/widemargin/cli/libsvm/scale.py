"""`widemargin-svm-scale`. Its arithmetic has LIBSVM's order, so that the digits are the same."""

import re
import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from widemargin.cli.libsvm import shared
from widemargin.cli.messages import as_command, check_outputs, say
from widemargin.formats import files
from widemargin.formats.sparse_text import NUMBER, SparseRows, narrowed, written_rows
from widemargin.runtime.arrays import Array

USAGE = """\
Usage: widemargin-svm-scale [options] data_filename
options:
-l lower : the features' lower limit (default -1)
-u upper : the features' upper limit (default +1)
-y lower upper : also scale the labels
-s file : save the ranges
-r file : use saved ranges and limits
"""
KINDS: shared.Kinds = {
    **dict.fromkeys("lu", (shared.number,)),
    **dict.fromkeys("sr", (str,)),
    "y": (shared.number, shared.number),
}
CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Ranges:
    limits: tuple[float, ...]
    indices: Array
    lows: Array
    highs: Array
    #: The labels' lower and upper limit, then their least and greatest value; or nothing.
    of_labels: tuple[float, ...]

    def text(self) -> str:
        lines = ["y\n%.17g %.17g\n%.17g %.17g\n" % self.of_labels] if self.of_labels else []  # noqa: UP031
        lines.append("x\n{:.17g} {:.17g}\n".format(*self.limits))
        rows = zip(self.indices.tolist(), self.lows.tolist(), self.highs.tolist(), strict=True)
        return "".join(lines + ["{} {:.17g} {:.17g}\n".format(*row) for row in rows])


def main(arguments: list[str] | None = None) -> None:
    with as_command(prefix=""):
        flags, paths = shared.parse_flags(arguments, KINDS, USAGE)
        options = {"l": [-1.0], "u": [1.0]} | {flag[0]: values for flag, values in flags}
        limits, label_limits = (*options["l"], *options["u"]), tuple(options.get("y", ()))
        if not all(pair[0] < pair[1] for pair in (limits, label_limits) if pair):
            raise ValueError("inconsistent lower/upper specification")
        if "r" in options and "s" in options:
            raise ValueError("cannot use -r and -s simultaneously")
        if len(paths) != 1:
            shared.usage_exit(USAGE)
        saved, restored = (str(options[flag][0]) if flag in options else None for flag in "sr")
        check_outputs([saved], spared=paths)
        rows = SparseRows.join(shared.chunks_of(paths[0]))
        ranges = _ranges_of(rows, limits, label_limits)
        if restored:
            ranges, own = _restore(restored, ranges), ranges
            for index in np.setdiff1d(own.indices, ranges.indices):
                say(
                    f"WARNING: feature index {index} appeared in file {paths[0]} was not seen in "
                    f"the scaling factor file {restored}. The feature is scaled to 0."
                )
        if saved:
            with shared.failing_as("open file", saved), files.replacing(saved) as file:
                file.write(ranges.text().encode())
        if (count := _write_scaled(rows, ranges)) > rows.X.nnz:
            say(f"WARNING: original #nonzeros {rows.X.nnz}")
            say(f"       > new      #nonzeros {count}")
            say(
                "If feature values are non-negative and sparse, "
                "use -l 0 rather than the default -l -1"
            )


def _ranges_of(
    rows: SparseRows, limits: tuple[float, ...], label_limits: tuple[float, ...]
) -> Ranges:
    indices, places, counts = np.unique(rows.X.indices, return_inverse=True, return_counts=True)
    has_zeros = counts < len(rows.lines)
    lows, highs = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
    np.minimum.at(lows, places, rows.X.data)
    np.maximum.at(highs, places, rows.X.data)
    ends = rows.labels.min(initial=np.inf), rows.labels.max(initial=-np.inf)
    varies = lows != highs
    return Ranges(
        limits, indices[varies], lows[varies], highs[varies], label_limits and label_limits + ends
    )


def _restore(path: str, own: Ranges) -> Ranges:
    with shared.failing_as("open file", path), files.opened(path) as stream:
        lines = [(k, line.split()) for k, line in enumerate(files.lines_of(stream, "latin-1"), 1)]
    lines, pair = [line for line in lines if line[1]], f"({NUMBER}) ({NUMBER})"
    patterns = ["y", pair, pair] * (bool(lines) and lines[0][1] == ["y"]) + ["x", pair]
    lines += [(lines[-1][0] + 1 if lines else 1, [])] * (len(patterns) - len(lines))
    values = []
    for place, (number, words) in enumerate(lines):
        pattern = patterns[place] if place < len(patterns) else rf"(\d{{1,10}}) {pair}"
        match = re.fullmatch(pattern, " ".join(words))
        values.append(tuple(map(float, match.groups())) if match else (np.nan,))
        if not np.isfinite(values[-1]).all():
            raise ValueError(f"ERROR: failed to read scaling parameters at line {number} of {path}")
    table = np.reshape(values[len(patterns) :], (-1, 3))
    table = table[np.unique(table[:, 0], return_index=True)[1]]
    indices, lows, highs = table[table[:, 1] != table[:, 2]].T
    of_labels = values[1] + values[2] if len(patterns) > 2 else own.of_labels
    return replace(
        own,
        limits=values[len(patterns) - 1],
        indices=indices.astype(np.int64),
        lows=lows,
        highs=highs,
        of_labels=of_labels,
    )


def _scaled(
    values: Array, lower: float, upper: float, low: Array | float, high: Array | float
) -> Array:
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - low) / (high - low)
    return np.select([values == low, values == high], [lower, upper], between)


def _write_scaled(rows: SparseRows, ranges: Ranges) -> int:
    """Returns how many features were written."""
    lower, upper = ranges.limits
    labels = _scaled(rows.labels, *ranges.of_labels) if ranges.of_labels else rows.labels
    X, count = narrowed(rows.X, ranges.indices)[:, :-1], 0
    moves_zero = _scaled(np.zeros(X.shape[1]), lower, upper, ranges.lows, ranges.highs) != 0
    size = 1 + CHUNK_VALUES // (1 + np.count_nonzero(moves_zero))
    moved = sparse.csr_array(1.0 * moves_zero[None])
    for start in range(0, len(labels), size):
        part = X[start : start + size]
        # The imaginary part only makes room for the zeros that do not stay zero.
        part = part + sparse.csr_array(np.full((part.shape[0], 1), 1j)) @ moved
        part.sort_indices()
        values = _scaled(
            part.data.real, lower, upper, ranges.lows[part.indices], ranges.highs[part.indices]
        )
        shape = (part.shape[0], ranges.indices.max(initial=0) + 1)
        scaled = sparse.csr_array((values, ranges.indices[part.indices], part.indptr), shape)
        scaled.eliminate_zeros()
        count += scaled.nnz
        sys.stdout.write("".join(written_rows(labels[start : start + size], scaled, "%g")))
    return count
