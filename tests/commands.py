"""Tables to train on, and the `widemargin` command run in this process."""

import contextlib
import io
import json
import shlex
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from widemargin.cli.main import main

QUICK = "-C 3 --gamma 0.1"  # one point to try


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def table(self):
        return pd.read_csv(io.StringIO(self.out))


def attempt(command, stdin=b""):
    out, err, status = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), 0
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        try:
            main(shlex.split(command))
        except SystemExit as end:
            status = end.code
    out.flush()
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


def run(command, stdin=b""):
    result = attempt(command, stdin)
    assert result.status == 0, result.err
    return result


def refusal(command, stdin=b""):
    """The one line that says why."""
    result = attempt(command, stdin)
    assert result.status in (1, 2)
    assert result.out == ""
    assert result.err.count("Error: ") == 1
    assert result.err.splitlines()[-1].startswith("Error: ")
    return result.err.splitlines()[-1]


def orchard(rows=150, seed=0):
    """Numbers with gaps, a category, a date, and two targets: `fruit` and `price`."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    weight = (1500 + 600 * kind + 150 * rng.normal(size=rows)).round(2)
    width = (rng.normal(size=rows) + (kind == 1)).round(2)
    return pd.DataFrame(
        {
            "weight g": weight,
            "width": np.where(rng.random(rows) < 0.05, np.nan, width),
            "town": rng.choice(["Zürich", "São Paulo", "York, UK"], rows),
            "picked": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "fruit": np.array(["apple", "pêche", "quince"])[kind],
            "price": (weight / 100 + 3 * np.sin(width) + 0.3 * rng.normal(size=rows)).round(2),
        }
    )
