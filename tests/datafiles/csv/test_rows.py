"""Each row of a text file gets one score, and every other line that could have been a row is reported."""

import contextlib
import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.support.gathering import gather, plain_schema
from treecomp.datafiles import ReadOptions, decoding
from treecomp.datafiles.parts import find_parts
from treecomp.datafiles.reading import read_parts
from treecomp.errors import InputError

NAN = np.nan
LABELS = ("part", "whole", "Total", "#1", "kind", "-")
KINDS = plain_schema(3, names=["kind", "a", "b"], category_labels=(LABELS,), categorical_features=(0,))
WORDS = plain_schema(2, category_labels=(("p", "q"), ("p", "q")), categorical_features=(0, 1))
NUMBERS = plain_schema(2, names="ab")
ONE = plain_schema(1, names="a")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "rows.csv"


def read(path, text, schema, **options):
    """The rows, their kept ids, and the warnings."""
    path.write_bytes(text.encode())
    with contextlib.redirect_stderr(io.StringIO()) as warnings:
        batches = list(read_parts(find_parts([str(path)]), [schema], ReadOptions(**options)))
    ids = [cell for batch in batches if batch.kept for cell in batch.kept["id"].to_pylist()]
    return np.concatenate([gather(batch.rows, schema) for batch in batches]), ids, warnings.getvalue()


def lines_left_out(warnings):
    listings = re.findall(r"lines? ([\d, ]+): left out", warnings)
    return sorted(int(line) for listing in listings for line in listing.split(","))


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize(
    ("first_line", "row"),
    [
        ("new,1.0,", [NAN, 1, NAN]),
        ("new,,", [NAN, NAN, NAN]),
        ("#new,,", [NAN, NAN, NAN]),
        ("#1,,", [3, NAN, NAN]),
        ("kind,5,6", [4, 5, 6]),
        (",0,", [NAN, 0, NAN]),
        ("0,,1", None),
        ("-,-,-", [5, NAN, NAN]),
    ],
)
def test_a_sparse_first_row_is_a_row(path, first_line, row, header):
    schema = KINDS if row else plain_schema(3)
    rest = "part,1,2\n" if row else "0,1,2\n"
    rows, _, warnings = read(path, f"{first_line}\n{rest}", schema, header=header)
    assert_array_equal(rows, [row or [0, NAN, 1], [0, 1, 2]])
    assert "left out" not in warnings


def test_a_first_row_of_unseen_labels_and_gaps_is_a_row(path):
    schema = plain_schema(3, category_labels=WORDS.category_labels, categorical_features=(0, 1))
    assert_array_equal(read(path, "x,y,\np,q,1\n", schema)[0], [[NAN, NAN, NAN], [0, 1, 1]])


def test_with_no_header_nothing_is_a_title(path):
    assert_array_equal(read(path, "x,y\np,q\n", WORDS, header=False)[0], [[NAN, NAN], [0, 1]])
    with pytest.raises(InputError, match="line 1: the table has 2 columns, but the row has 1"):
        read(path, "Prices\n1,2\n3,4\n", NUMBERS, header=False)
    with pytest.raises(InputError, match="line 1, column 1: 'a' is not a number"):
        read(path, "a,b\n1,2\n", NUMBERS, header=False)


@pytest.mark.parametrize(
    ("text", "schema", "count", "warning"),
    [
        ("Prices\n\n2024,,\nid,a,b\nx,1,2\n", NUMBERS, 1, "lines 1, 3: left out as a title"),
        ("Prices,\n,\n1,2\n", NUMBERS, 1, "lines 1, 2: left out as a title"),
        ("Prices,,\n\npart,1,2\n", KINDS, 1, "line 1: left out as a title"),
        ("sep=;\npart;1;2\n", KINDS, 1, "line 1: left out as a title"),
        ("id,a,b,\n#1,,,\n", NUMBERS, 1, "line 2: scored"),
        ("7,8\na,b\n1,2\n", NUMBERS, 1, "line 1: left out as a title"),
        ("id,a,b\nx,1,2\n# checked, twice\n#end\n", NUMBERS, 1, "lines 3, 4: left out as a comment"),
        ("id,a,b\nx,1,2\n# checked,,\n", NUMBERS, 2, "line 3: scored, though it looks like a comment"),
        ("a,b\n1,2\n\na,b\n3,4\n", NUMBERS, 2, "line 4: left out as a repeat of the header"),
        ("id,a,b\nx,1,2\n,,\n,\ny,3,4\n", NUMBERS, 2, "lines 3, 4: left out as empty"),
        ("id,a,b\n,-,-\nx,1,2\n", NUMBERS, 1, "line 2: left out as an underline"),
        ("a,b\n---,===\n1,2\n", NUMBERS, 1, "line 2: left out as an underline"),
        (" a | b\n---+---\n 1 | 2\n", NUMBERS, 1, "line 2: left out as an underline"),
        ("a,b\n-,-\n1,2\n", NUMBERS, 2, "line 2: scored, though it looks like an underline"),
        ("id,a,b\ntext,-,-\nx,1,2\n", NUMBERS, 2, "line 2: scored, though .* units"),
        ("id,a,b\nx,1,2\nTotal,1,2\n", NUMBERS, 2, "line 3: scored, though it looks like totals"),
    ],
)
def test_a_line_in_doubt_is_reported(path, text, schema, count, warning):
    rows, _, warnings = read(path, text, schema)
    assert len(rows) == count
    assert re.search(warning, warnings)


@pytest.mark.parametrize(
    ("text", "schema", "message", "options", "count"),
    [
        ("x,y\np,q\n", WORDS, "line 1: .* a header or a row", {"header": True}, 1),
        ("0,1\n5,6\n", plain_schema(2), "line 1: .* a header or a row", {"header": False}, 2),
        ("1,0\n5,6\n", plain_schema(2), "line 1: .* a header or a row", {"header": False}, 2),
        ("a\n1\n\n", ONE, "line 3: this empty row", {"empty_rows": "score"}, 2),
        ("a,b\n1,2\n,\n", NUMBERS, "line 3: this empty row", {"empty_rows": "skip"}, 1),
        ('id,a,b\n",1,2\n",3,4\nx,5,6\n', NUMBERS, "line 2: a quoted cell runs on", {"multiline": True}, 2),
        ('a,"b\n1,2\n3,4"\n5,6\n', plain_schema(2), "line 1: a quoted cell runs on", {"multiline": True}, 1),
    ],
)
def test_a_guess_that_could_lose_a_row_is_left_to_an_option(path, text, schema, message, options, count):
    with pytest.raises(InputError, match=message):
        read(path, text, schema)
    assert len(read(path, text, schema, **options)[0]) == count


@pytest.mark.parametrize(
    ("text", "schema", "count"),
    [
        ("x,y\n1,2\n\n3,4\n\n", plain_schema(2), 2),
        ("id,a,b\n#1,1,2\n#2,3,\n", NUMBERS, 2),
        ("a\n1,5\n2,5\n", ONE, 2),
        ("id,a,b\nSumatra,1,2\nx,-,-\n", NUMBERS, 2),
        ("kind,a,b\npart,1,2\nTotal,3,4\n", KINDS, 2),
        ('id,a,b\n"two\nlines, and a comma",1,2\n', NUMBERS, 1),
        ("\n1,2", NUMBERS, 1),
        (",0,1\n0,5,6\n", plain_schema(2), 1),
        ("0,1,2,3,4,5\n0.5,1,2,3,4,5\n", plain_schema(6), 1),
        ("a b\n1 2\n \n3 4\n", NUMBERS, 2),
        ("1;\n2;\n", ONE, 2),
    ],
)
def test_ordinary_rows_give_no_warning(path, text, schema, count):
    rows, _, warnings = read(path, text, schema)
    assert (len(rows), warnings) == (count, "")


def test_blank_lines_of_one_column_are_empty_rows(path):
    with pytest.raises(InputError, match=r"line 1: this empty row.*--empty-rows"):
        read(path, "\n1\n", ONE)
    assert_array_equal(read(path, '\n1\n""\n\n', ONE, empty_rows="score")[0][:, 0], [NAN, 1, NAN, NAN])
    assert lines_left_out(read(path, "a\n\n1\n\n2\n", ONE, empty_rows="skip")[2]) == [2, 4]


@pytest.mark.parametrize("text", [",\n,\n", "\t\n\t\n"])
def test_a_file_of_only_empty_rows(path, text):
    assert_array_equal(read(path, text, NUMBERS, empty_rows="score")[0], np.full((2, 2), NAN))


def test_the_report_stays_short(path):
    rows, _, warnings = read(path, "id,a,b\n" + "x,1,2\n,,\n" * 2000, NUMBERS)
    assert len(rows) == 2000
    assert re.fullmatch(
        r"warning: .*, lines 3, 5, [\d, ]+ 41 and 1,980 more: left out as empty.*\n", warnings
    )


IDS = st.sampled_from(["id", "Total", "#", "# note", "-"]) | st.text('a#,;|\t"\né', min_size=1, max_size=5)
KIND = st.sampled_from([*LABELS, "new", "# new", ""])
NUMBER = st.sampled_from(["", "-", "NA", "0", "1", "2.5"])
DELIMITER = st.sampled_from(",;\t|")


def expected_row(kind, *numbers):
    code = LABELS.index(kind) if kind in LABELS else NAN
    return [code, *(float(number) if number[:1].isdigit() else NAN for number in numbers)]


def as_line(cells, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerow(cells)
    return text.getvalue()


@settings(max_examples=100)
@given(st.lists(st.tuples(KIND, NUMBER, NUMBER), min_size=1, max_size=6), DELIMITER)
def test_rows_in_equal_rows_out_with_no_header(path, rows, delimiter):
    text = "".join(as_line(row, delimiter) for row in rows)
    found, _, _ = read(path, text, KINDS, header=False, empty_rows="score", decimal=".")
    assert_array_equal(found, [expected_row(*row) for row in rows])


@settings(max_examples=100)
@given(
    titles=st.lists(st.sampled_from(["Prices", "# made by hand", "Year,2024"]), max_size=2),
    body=st.lists(
        st.tuples(IDS.filter(lambda text: text.strip("-|\t\n")), KIND, NUMBER, NUMBER)
        | st.sampled_from(["blank", "empty", "comment", "header"]),
        max_size=15,
    ),
    delimiter=DELIMITER,
    chunk_bytes=st.sampled_from([64, 1 << 16]),
)
def test_each_line_is_scored_or_reported(path, titles, body, delimiter, chunk_bytes):
    header = as_line(["id", "kind", "a", "b"], delimiter)
    other_lines = {"blank": "\n", "empty": delimiter * 3 + "\n", "comment": "# note\n", "header": header}
    text = "".join(f"{title}\n" for title in titles) + header
    left_out = list(range(1, len(titles) + 1))
    for entry in body:
        if entry in ("empty", "comment", "header"):
            left_out.append(text.count("\n") + 1)
        text += other_lines.get(entry) or as_line(entry, delimiter)
    rows = [entry for entry in body if entry not in other_lines]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
        found, ids, warnings = read(path, text, KINDS, keep=("id",), decimal=".")
    assert ids == [row[0] for row in rows]
    assert_array_equal(found, np.reshape([expected_row(*row[1:]) for row in rows], (-1, 3)))
    assert lines_left_out(warnings) == left_out
