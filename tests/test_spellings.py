"""Numbers and dates as people write them, against Python's own formatting."""

import datetime
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widemargin.formats.spellings import TEXT, Ambiguous, Spelling, days, numbers

EPOCH = datetime.date(1970, 1, 1)


def column(*cells):
    return np.array(cells, TEXT)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1e-3", 0.001),
        ("−5", -5),
        ("(1,200.50)", -1200.5),
        ("12-", -12),
        ("50 %", 0.5),
        ("€ 3", 3),
        ("1'234.5", 1234.5),
        ("1\xa0234", 1234),
        ("12,34,567", 1234567),
        ("１２", 12),
        ("n/a", math.nan),
        ("-", math.nan),
    ],
)
def test_a_number(cell, value):
    values, is_bad = numbers(column(cell, "0.5"), Spelling("."))
    np.testing.assert_array_equal(values, [value, 0.5])
    assert not is_bad.any()


@pytest.mark.parametrize("cell", ["1_000", "0x10", "1.2.3", "inf", "1e999", "3-4", "5 kg", "--3"])
def test_not_a_number(cell):
    assert numbers(column(cell, "0.5"), Spelling("."))[1].tolist() == [True, False]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_thousands_and_decimal_marks(values, marks):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    found, _ = numbers(column(*cells), Spelling())
    assert found.tolist() == [float(f"{value:.2f}") for value in values]


@given(
    st.lists(st.dates(EPOCH, datetime.date(2060, 1, 1))),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d.%m.%Y",
            "%d/%m/%y",
            "%m/%d/%Y 12:00 AM",
            "%d-%b-%y",
            "%A, %B %d, %Y",
        ]
    ),
)
def test_dates(dates, style):
    dates = [*dates, datetime.date(2024, 2, 29)]  # which shows the order
    found, _ = days(column(*(date.strftime(style) for date in dates)), Spelling())
    assert found.tolist() == [(date - EPOCH).days for date in dates]


def test_months_times_and_impossible_dates():
    cells = column("1970-02", "Feb 1970", "1970-01-02 06:00", "1970-02-30", "13/13/2020")
    found, is_bad = days(cells, Spelling("."))
    assert found[:3].tolist() == [31, 31, 1.25]
    assert is_bad.tolist() == [False] * 3 + [True] * 2


def test_a_column_cannot_mix_the_orders_of_day_and_month():
    assert days(column("13/01/2020", "01/13/2020 3:00 PM"), Spelling())[1].tolist() == [False, True]


@settings(max_examples=300)
@given(st.lists(st.text("0123456789.,-+/:eTZ %($ JanPM", max_size=14), max_size=4))
def test_any_cell_is_a_value_a_gap_or_flagged(cells):
    for read in (numbers, days):
        try:
            values, is_bad = read(column(*map(str.strip, cells)), Spelling())
        except Ambiguous as doubt:
            assert any(mark in cells[doubt.place] for mark in ",/-")
        else:
            has_digit = np.array([any(map(str.isdigit, cell)) for cell in cells], bool)
            assert (np.isfinite(values) != is_bad)[has_digit].all()
