"""A file as people save it reads as the clean one does, or the message names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import orchard
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from widemargin.cli import dataset
from widemargin.cli.options import Roles
from widemargin.formats import files, tables
from widemargin.formats.files import FileError
from widemargin.formats.reading import Reading
from widemargin.formats.sparse_text import SparseRows, read_rows

TABLE = orchard(80)
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "data"

    def read(content, target="fruit", category=(), notes=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        roles, reading = Roles(target, category=category), Reading(**options)
        note = ([] if notes is None else notes).append
        rows = dataset.read_whole(str(path), roles, reading, note)
        return dataset.dataset_of(rows, roles, reading, target is not None, note)

    return read


def text(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", content)
    return file.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return file.getvalue()


def with_cell(column, value, rows=(5,)):
    table = TABLE.astype({column: object})
    table.loc[list(rows), column] = value
    return text(table)


GERMAN = text(sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n")
SAVED_AS = {
    "semicolons and decimal commas": lambda: GERMAN,
    "Windows-1252": lambda: GERMAN.encode("cp1252"),
    "UTF-16 with tabs": lambda: text(sep="\t").encode("utf-16"),
    "big-endian UTF-16": lambda: ("\ufeff" + CLEAN).encode("utf-16-be"),
    "byte-order mark": lambda: CLEAN.encode("utf-8-sig"),
    "carriage returns": lambda: text(lineterminator="\r"),
    "all in quotes": lambda: text(quoting=csv.QUOTE_ALL),
    "quoted decimal commas": lambda: text(decimal=","),
    "title": lambda: "Fruit\nExported on Monday, at noon\n\n" + CLEAN,
    "padded title that names the target": lambda: "Target:,fruit,,,,\n" + CLEAN,
    "Excel's separator line": lambda: "sep=;\n" + GERMAN,
    "empty rows": lambda: CLEAN.replace("\n", "\n\n,,,,,\n  \n", 9),
    "trailing separators": lambda: CLEAN.replace("\n", ",\n"),
    "totals": lambda: CLEAN + "Total,12.5,,,,99\n",
    "remark": lambda: CLEAN + "Source: the orchard's books\n",
    "pasted from a chat": lambda: f"```csv\n{CLEAN}```\n(80 rows)\n",
    "repeated header": lambda: text(TABLE[:40]) + text(TABLE[40:]),
    "header's case and spaces": lambda: text(TABLE.rename(columns=lambda n: f" {n.upper()} ")),
    "order of columns": lambda: text(TABLE.iloc[:, ::-1]),
    "row numbers": lambda: TABLE.to_csv(),
    "labels' case": lambda: CLEAN.replace("apple", "Apple ", 2).replace("quince", "quince.", 1),
    "words for gaps": lambda: text(na_rep="N/A"),
    "thousands and money": lambda: text(
        TABLE.assign(**{"weight g": TABLE["weight g"].map("${:,.2f}".format)})
    ),
    "month first": lambda: text(date_format="%m/%d/%Y"),
    "day first": lambda: text(date_format="%d/%m/%y"),
    "names of months": lambda: text(date_format="%b %d, %Y"),
    "dates as digits": lambda: text(date_format="%Y%m%d"),
    "time zone": lambda: text(date_format="%Y-%m-%dT02:00:00+02:00"),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "bzip2": lambda: bz2.compress(CLEAN.encode()),
    "xz": lambda: lzma.compress(CLEAN.encode()),
    "zip": lambda: zipped(CLEAN),
    "Parquet": lambda: TABLE.to_parquet(),
    "Excel": lambda: workbook(Notes=pd.DataFrame({"read me": ["x"]}), Data=TABLE),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it(read, monkeypatch, way):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1)  # the rows then span two chunks
    data = read(SAVED_AS[way]())
    days = (TABLE.picked - pd.Timestamp(0)).dt.days
    town, fruit = (TABLE[name].astype("category").cat.codes for name in ("town", "fruit"))
    expected = np.c_[days, TABLE.price, town, TABLE["weight g"], TABLE.width]
    assert data.inputs.kinds == ["date", "number", "category", "number", "number"]
    np.testing.assert_array_equal(data.X, expected)
    np.testing.assert_array_equal(data.y, fruit)
    assert data.target.labels == ["apple", "pêche", "quince"]


EARLY = TABLE.assign(picked=[f"{1 + k % 12}/{1 + k % 7}/2024" for k in range(80)])
THOUSANDS = pd.DataFrame({"n": [f"1.{k:03}" for k in range(80)], "fruit": TABLE.fruit})


@pytest.mark.parametrize(
    ("content", "cause", "options", "first"),
    [
        (text(EARLY), "Line 9, column 'picked': '8/1/2024'.*--dates", {"dates": "dmy"}, 19723),
        (text(THOUSANDS, sep=";"), "Line 2, column 'n'.*--decimal", {"decimal": "."}, 1),
        (with_cell("price", "lost"), "Line 7.*'lost'.*--missing", {"missing": ("lost",)}, None),
        (with_cell("price", "lost", range(60)), "'lost'", {"missing": ("lost",)}, None),
        (with_cell("picked", "soon"), "Line 7.*'soon'", {"missing": ("soon",)}, None),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, None),
        (workbook(A=TABLE, B=TABLE.assign(x=1)), "--sheet", {"sheet": "B"}, None),
    ],
    ids=["dates", "decimal", "stray word", "common word", "stray date", "encoding", "sheet"],
)
def test_a_doubt_names_the_option_that_settles_it(read, content, cause, options, first):
    with pytest.raises(FileError, match=cause):
        read(content)
    data = read(content, **options)
    assert data.rows == 80
    assert data.inputs.kinds.count("category") <= 1
    assert first is None or data.X[0, 0] == first


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (CLEAN + "1,2,3,4,5,6,7\n", "Line 82 has 7 cells"),
        (CLEAN + "1,2,3\n", "Line 82 has 3 cells"),
        (CLEAN + '1,"2,3\n', "Line 82 has a misplaced quote"),
        (CLEAN.replace("price", "width"), "2 columns are named 'width'"),
        (text(TABLE.assign(price=TABLE.price.astype(str) + " kg")), "with a unit"),
        (with_cell("price", "inf"), "Line 7, column 'price'"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (TABLE.to_parquet()[:-20], "Parquet file cannot be read"),
        (workbook(A=TABLE)[:-200], "cut short"),
        ("fruit" + ",x" * 100_000, "limit is 100,000"),
        ("1 1:2\n" * 20 + "1 2147483648:1\n", "line 21: an index is past the limit"),
        ("1 1:2\n\n1 1:2 1:3\n", "line 3: an index appears twice"),
        ("one 1:2\n1 1:2\n", "line 1: expected a number at 'one'"),
        ("1 1:2\n1 1:nan\n", "line 2: expected index:value at '1:nan'"),
    ],
    ids=lambda value: value if len(value) < 45 and isinstance(value, str) else "",
)
def test_a_fault_is_named(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


def test_limits_on_size(read, monkeypatch):
    monkeypatch.setattr(files, "LONGEST_LINE", 1000)
    with pytest.raises(FileError, match="longer than the limit"):
        read(gzip.compress(b"a" * 10**6))
    monkeypatch.setattr(dataset, "MOST_CELLS", 100)
    with pytest.raises(ValueError, match="over 100 values"):
        read(CLEAN)
    monkeypatch.setattr(dataset, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(CLEAN)


def test_a_header_is_found_with_no_name_to_look_for(read):
    data = read("A title\n" + TABLE.to_csv(), target=None)
    assert data.inputs.names == sorted(TABLE)
    assert read(text(header=False), target="5", no_header=True).rows == data.rows == 80


def test_a_workbook_with_a_cell_in_the_far_corner(read):
    book = openpyxl.load_workbook(io.BytesIO(workbook(A=TABLE)))
    book.active["XFD1048576"] = "x"
    book.save(file := io.BytesIO())
    with pytest.raises(FileError, match="limit"):
        read(file.getvalue())


def test_a_workbooks_numbers_ignore_the_marks_in_its_text(read):
    table = pd.DataFrame({"a": 1 + np.arange(1, 41, 2) / 1000, "b": ["1,5", "2,25"] * 10})
    data = read(workbook(A=table.assign(fruit=TABLE.fruit)))
    np.testing.assert_array_equal(data.X, np.c_[table.a, [1.5, 2.25] * 10])


def test_categories_that_differ_only_in_case(read):
    table, notes = TABLE.assign(gene=["AA", "Aa", "aa", "Aa"] * 20, metal=["Co", "CO"] * 40), []
    data = read(text(table), "gene", notes=notes)
    assert data.target.labels == ["AA", "Aa", "aa"]
    assert any("'metal'" in note and "--category" in note for note in notes)
    assert read(text(table), "metal", category=("metal",)).y.tolist() == [1, 0] * 40


@given(
    st.lists(st.text("aé€µß«—,;\t1.", max_size=20), min_size=1, max_size=20),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(8, 40),
)
def test_text_survives_each_encoding_wherever_the_head_ends(lines, encoding, half):
    written = "é a\n" + "\n".join(lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "HEAD_BYTES", 2 * half)
        stream = files.Peeked(io.BytesIO(written.encode(encoding)))
        assert "".join(files.lines_of(stream, files.encoding_of(stream))) == written


@given(st.integers(0, 2**32 - 1))
def test_libsvm_lines_as_scikit_learn_reads_them(seed):
    X = sparse.random(20, 30, 0.2, "csr", random_state=seed) * 10.0 ** (seed % 40 - 20)
    dump_svmlight_file(X, np.arange(20) / 4, file := io.BytesIO(), query_id=range(20), comment="hi")
    expected, labels = load_svmlight_file(io.BytesIO(file.getvalue()), zero_based=True)
    rows = SparseRows.join(read_rows(file.getvalue().decode().splitlines(keepends=True)))
    np.testing.assert_array_equal(rows.X.toarray(), expected.toarray())
    np.testing.assert_array_equal(rows.labels[:, 0], labels)


def test_untidy_libsvm_lines(read):
    data = read("\ufeff# made, by hand\r\n\r\n" + "+1 qid:3 2:5 1:.5 # a, b\r\n-1\r\n" * 6, "label")
    np.testing.assert_array_equal(data.X, [[0.5, 5], [0, 0]] * 6)
    assert data.lines[:2].tolist() == [3, 4]


SAMPLES = [text(TABLE[:25]).encode(), GERMAN[:1500].encode("cp1252"), b"1 1:2 3:4\n2 2:1e3\n" * 9]
SAMPLES += [zipped(CLEAN), bz2.compress(CLEAN.encode()), TABLE.to_parquet()]
PIECES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b":",
    b"#",
    b"-",
    b"e999",
    b" ",
    b"9" * 30,
]


@settings(max_examples=300)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(PIECES)), max_size=4),
)
def test_a_damaged_file_is_read_or_refused(read, content, edits):
    target = "label" if content.startswith(b"1 ") else "fruit"
    for share, length, piece in edits:
        place = int(share * len(content))
        content = content[:place] + piece + content[place + length :]
    try:
        data = read(content, target)
    except ValueError as error:
        assert isinstance(error, FileError) or re.match("Training|The target|No column", str(error))
    else:
        assert data.X.shape[0] == data.rows == len(data.lines)
        assert not np.isinf(sparse.csr_array(data.X).data).any()
