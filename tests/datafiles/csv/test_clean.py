"""The quick way through a CSV file gives the careful way's rows, warnings and errors."""

import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal

from tests.support.gathering import gather, plain_schema
from treecomp.datafiles import ReadOptions, decoding
from treecomp.datafiles.csv import delimited
from treecomp.datafiles.parts import find_parts
from treecomp.datafiles.reading import read_parts
from treecomp.errors import InputError

LABELS = ("NA", "Köln", "New York", "", "412")
SCHEMA = plain_schema(3, names=["a", "town", "b"], category_labels=(LABELS,), categorical_features=(1,))
HEADER = "id,a,town,b"
NUMBERS = [
    "",
    "1",
    "-2.5e3",
    " 7 ",
    "+3",
    "NA",
    "nan",
    "-",
    "inf",
    "true",
    '"1,5"',
    '"2"',
    "1.500",
    "0x1",
    " ",
]
TOWNS = [*LABELS, "null", "Rome", " NA", '""', '"Köln"', "412.0"]
IDS = ["", "007", "NA", " x", '"a, b"', '"a\nb"', '5" nail', '"open', "#1", "Total", ' "sum: "', "id"]
ODD_LINES = [
    "",
    " ",
    ",,,",
    '"","",,',
    "# note",
    "#,,,",
    HEADER,
    '"id", a,town,b,',
    "1,2",
    "x,1,NA,2,",
    'x,1,NA,"2',
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("clean") / "rows.csv"


def outcome(path, schema, **options):
    """The rows, the kept cells, the warnings and any error."""
    rows, kept, problem = [], [], None
    with contextlib.redirect_stderr(io.StringIO()) as warnings:
        try:
            for batch in read_parts(find_parts([str(path)]), [schema], ReadOptions(**options)):
                rows.extend(gather(batch.rows, schema))
                kept.extend(column.to_pylist() for column in batch.kept.values())
        except InputError as error:
            problem = str(error)
    return rows, kept, warnings.getvalue(), problem


def assert_both_ways_agree(path, schema, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_BYTES", 32)
        quick = outcome(path, schema, **options)
        patch.setattr(delimited, "parse_clean", lambda *_: None)
        assert_equal(quick, outcome(path, schema, **options | {"n_jobs": 1}))


ROW = st.tuples(*map(st.sampled_from, [IDS, NUMBERS, TOWNS, NUMBERS])).map(",".join)
ONE_ODD_CELL = st.one_of(
    st.sampled_from(IDS).map("{},1,NA,2".format),
    st.sampled_from(NUMBERS).map("x,{},NA,2".format),
    st.sampled_from(TOWNS).map("x,1,{},2".format),
)


@settings(max_examples=40)
@given(
    first_number=st.sampled_from(["1", "1.5", '"1,5"']),
    lines=st.lists(ONE_ODD_CELL | ROW | st.sampled_from(ODD_LINES), min_size=1, max_size=3),
    delimiter=st.sampled_from(",;\t|"),
    keep=st.sampled_from([(), ("id",), ("a", "town")]),
    empty_rows=st.sampled_from([None, "score"]),
    n_jobs=st.sampled_from([1, 3]),
)
def test_any_lines(path, first_number, lines, delimiter, **options):
    plain = f"{'x' * 30},1,Köln,2"
    body = [line for odd_line in lines for line in (plain, odd_line)]
    text = "\n".join([HEADER, f"x,{first_number},Köln,2", *body, ""]).replace(",", delimiter)
    path.write_bytes(text.replace(f"1{delimiter}5", "1,5").encode())
    assert_both_ways_agree(path, SCHEMA, **options)


@pytest.mark.parametrize(
    ("header", "odd_line"),
    [("0,1", "0,1"), ("0,1", '"0", 1'), ("a,b", ","), ("a b", " "), ("a b", "1  2"), ("a", ""), ("a", '"1')],
)
def test_lines_that_arrow_would_take_for_rows(path, header, odd_line):
    row = header.translate(str.maketrans("ab01", "5678"))
    path.write_text("\n".join([header, *[row] * 20, odd_line, *[row] * 20, ""]))
    assert_both_ways_agree(path, plain_schema(len(header) // 2 + 1))


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(("delimiter", "mark"), [",.", ";,"])
def test_a_usual_file_goes_the_quick_way_with_exact_numbers(path, monkeypatch, delimiter, mark, n_jobs):
    numbers = np.random.default_rng(0).integers(0, 2**62, 200).view(np.float64).tolist()
    lines = [HEADER, *(f'"{row}",{number!r},New York,NA' for row, number in enumerate(numbers))]
    path.write_text("\r\n".join(lines).replace(",", delimiter).replace(".", mark), newline="")
    careful_chunks = []
    parse_table = delimited.parse_table
    monkeypatch.setattr(
        delimited,
        "parse_table",
        lambda *args, **options: careful_chunks.append(1) or parse_table(*args, **options),
    )
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 1000)
    rows, _, warnings, problem = outcome(path, SCHEMA, n_jobs=n_jobs)
    assert_array_equal(rows, [[number, 2, np.nan] for number in numbers])
    assert (len(careful_chunks), warnings, problem) == (1, "", None)
