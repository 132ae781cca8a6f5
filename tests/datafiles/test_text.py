"""Text files as people save them give the clean file's rows, or a message with the cause and the place."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.support.gathering import gather, plain_schema
from treecomp.datafiles import ReadOptions, decoding, read_batches
from treecomp.datafiles.csv import delimited
from treecomp.datafiles.parts import find_parts
from treecomp.datafiles.reading import read_parts
from treecomp.errors import InputError

NAMED = plain_schema(
    3,
    names=["unit_price", "age", "town"],
    category_labels=(("Köln", "NA", "Oslo"),),
    categorical_features=(2,),
)
NAMELESS = plain_schema(3)
CLEAN = "id,unit price,age,town\na,1234.5,30,Oslo\nb,-0.25,,Köln\nc,7,1000,NA\n"
ROWS = [[1234.5, 30, 2], [-0.25, np.nan, 0], [7, 1000, 1]]
BARE = "1234.5,30,2\n-0.25,,0\n7,1000,1\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "rows.csv"


@pytest.fixture
def read(path):
    def read(content, schema=NAMED, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = read_batches(path, [schema], ReadOptions(**options))
        return np.concatenate([gather(batch, schema) for batch in batches])

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-16 with no mark, little-endian": CLEAN.encode("utf-16-le"),
    "DOS end of file": CLEAN + "\x1a",
    "UTF-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decomposed accents": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "decimal commas and thousands": GERMAN.replace("1234", "1.234").replace("1000", "1.000"),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1000", "1\N{NO-BREAK SPACE}000"),
    "signs and exponents": CLEAN.replace("-0.25", "\N{MINUS SIGN}.25").replace("1000", "+1E3"),
    "Excel's hint": "sep=;\n" + GERMAN,
    "header in capitals": CLEAN.replace("unit price,age", " UNIT  PRICE ,Age"),
    "padded": CLEAN.replace(",", ", "),
    "padded and quoted": CLEAN.replace(",Oslo", ', "Oslo"'),
    "title": "Prices by town, 2024\n\nExported,,,\n,,,\n" + CLEAN,
    "title that is a column's name": "Age\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "header as a comment too": f"# {CLEAN.splitlines()[0]}\n{CLEAN}",
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "joined files": CLEAN.replace("\nb", "\nid,unit price,age,town\nb"),
    "joined files with marks": CLEAN.replace("\nb", '\n\ufeff"id",unit price,age,town\nb').encode(
        "utf-8-sig"
    ),
    "some trailing delimiters": CLEAN.replace("Köln", "Köln,, "),
    "gzip files joined": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "aligned with spaces": '  "unit price" age town\n  1234.5  30 Oslo \n -0.25 "" Köln\n7 1000  "NA"\n',
    "quotes and newlines": CLEAN.replace("\na,", '\n"x,\n,,,\n""y""",').replace("\nb,", '\n5" nail,'),
    **{
        name: CLEAN.replace(",,", f",{name},")
        for name in ("NA", "n/a", "NULL", "nan", "#N/A", "?", " ", '""')
    },
}


@pytest.mark.parametrize("chunk_bytes", [200, decoding.CHUNK_BYTES])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms(read, form, chunk_bytes, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    assert_array_equal(read(SAVED_FORMS[form]), ROWS)


@pytest.mark.parametrize(
    "content",
    [
        BARE,
        "x,y,z\n" + BARE,
        "# x,y,z\n" + BARE,
        "My rows,,\n,,\n" + BARE,
        "My rows\n\nx,y,z\n" + BARE,
        BARE.replace(",", ";").replace(".", ","),
        BARE.replace("\n", ",\n"),
        BARE.replace("\n", ",,\n"),
        BARE.replace(",,", ",nan,").replace(",", "   "),
        ",x,y,z\n0,1234.5,30,2\n1,-0.25,,0\n2,7,1000,1\n",
    ],
)
def test_a_model_without_names_goes_by_position(read, content):
    assert_array_equal(read(content, NAMELESS), ROWS)


def test_decimal_commas_are_not_taken_for_delimiters_beside_a_kept_column(read):
    assert_array_equal(read("id;x;y;z\na;1,5;2;3,5\n", NAMELESS, keep=("id",)), [[1.5, 2, 3.5]])


def test_position_for_a_model_with_names(read):
    assert_array_equal(read(BARE), ROWS)
    assert_array_equal(read("Prices,,\n" + BARE), ROWS)
    assert_array_equal(read(CLEAN.replace("age", "years"), columns="position", keep=("id",)), ROWS)


def test_options_settle_what_a_file_cannot(read):
    assert_array_equal(read("1,500;2;3\n", NAMELESS, decimal=","), [[1.5, 2, 3]])
    assert_array_equal(read("1,500;2;3\n", NAMELESS, decimal="."), [[1500, 2, 3]])
    assert_array_equal(read("0,1,2\n", NAMELESS, header=False), [[0, 1, 2]])
    assert_array_equal(read("2022,2023,2024\n" + BARE, NAMELESS, header=True), ROWS)
    assert_array_equal(read(CLEAN.encode("mac-roman"), encoding="mac-roman"), ROWS)
    assert_array_equal(read(",,\n" + BARE, NAMELESS, empty_rows="skip"), ROWS)
    assert_array_equal(read(",,\n" + BARE, NAMELESS, empty_rows="score"), [[np.nan] * 3, *ROWS])
    assert_array_equal(read("x\n1\n\n2\n", plain_schema(1), empty_rows="score")[:, 0], [1, np.nan, 2])


@pytest.mark.parametrize(
    ("content", "schema", "message"),
    [
        ("", NAMED, "is empty"),
        (
            "Title\n\n" + CLEAN.replace("1000", "ten"),
            NAMED,
            r"line 6, column 3 \('age'\): 'ten' is not a number",
        ),
        (CLEAN.replace("a,", '"two\nlines",').replace("1000", "5%"), NAMED, "line 5, column 3"),
        (
            CLEAN.replace("age", "ages"),
            NAMED,
            "line 1: The data lacks the model's column 'age'.* Is 'ages' meant",
        ),
        (CLEAN.replace("id", "age", 1), NAMED, "more than one column called 'age'"),
        (CLEAN.replace("-0.25,", ""), NAMED, "line 3: the table has 4 columns, but the row has 3"),
        (CLEAN.replace("-0.25", "-0,25"), NAMED, "line 3: .* the row has 5"),
        (CLEAN.replace("\nb", '\n"b'), NAMED, "line 3: a quote is not closed"),
        (CLEAN.replace("\na", '\n"a').replace("\nc", '\n"c'), NAMED, "line 2: a quote is not closed"),
        ('"' + CLEAN, NAMED, "a quote in its first line is not closed"),
        (CLEAN.replace("Köln", '"Köln'), NAMED, "line 3: a quote is not closed"),
        (CLEAN.replace("\na", "\n,EUR,years,\na"), NAMED, "line 2, column 2.*'EUR'.*remove the line"),
        (CLEAN.replace("\nb,-0.25,", "\n#2,-0.25"), NAMED, "line 3: .* the row has 3"),
        (CLEAN.encode("cp1252"), NAMED, "line 3: the bytes are not utf-8 text.*--encoding"),
        (CLEAN.encode() + b"\xe9,1,2,Oslo\n", NAMED, "line 5: the bytes are not utf-8 text"),
        (CLEAN.encode("utf-16")[:-1], NAMED, "line 4: the bytes are not utf-16 text"),
        (GERMAN.replace("30", "3.5"), NAMED, "line 2, column 3.* uses the decimal comma"),
        (GERMAN.replace("30", "1,2,3"), NAMED, "line 2, column 3"),
        ("1.500;2;3\n", NAMELESS, "line 1, column 1: '1.500' could hold a decimal mark.*--decimal"),
        ("1,500\t2\t3\n", NAMELESS, "--decimal"),
        (BARE.replace("1234.5", "about 3"), NAMELESS, "line 1, column 1: 'about 3'"),
        ("1,2\n" + BARE, NAMELESS, "line 1: .* the row has 2"),
        (BARE + ",,\n" + BARE, NAMELESS, "line 4: this empty row.*--empty-rows"),
        ("id,a,b,c\na,1234.5,30,2\n", NAMELESS, "4 columns of data, but the model takes 3.*--keep"),
        (CLEAN, NAMELESS, "4 columns of data, but the model takes 3.*--keep"),
        (CLEAN + "\0\0", NAMED, "line 5: the bytes are not utf-8 text.*damaged"),
        (CLEAN.replace("\na", "\n\n---,---,---,---\na"), NAMED, "line 3, column 2.*remove the line"),
        (CLEAN + '# a,"b\nd,1,2,Oslo\n# c"\n', NAMED, "line 5: .* the row has 2"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], NAMED, "cut or damaged compressed"),
        (b"PK\x03\x04....", NAMED, "spreadsheet"),
    ],
)
def test_refusals(read, content, schema, message):
    with pytest.raises(InputError, match=message):
        read(content, schema)


def test_a_header_alone_gives_no_rows(read):
    assert read(CLEAN.splitlines()[0]).shape == (0, 3)


def test_names_that_differ_only_in_case_stay_apart(read):
    assert_array_equal(read("A,a\n1,2\n", plain_schema(2, names="aA")), [[2, 1]])
    with pytest.raises(InputError, match="lacks the model's column 'a'"):
        read("A,b\n1,2\n", plain_schema(2, names="aA"))


def test_lines_are_counted_across_blocks(read, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 100)
    rows = '"ö\r\nö",1.5,2,Köln\r\n' * 300
    assert len(read(CLEAN + rows)) == 303
    with pytest.raises(InputError, match="line 605, column 2"):
        read(CLEAN + rows + "z,x,1,Oslo")


def test_numbers_come_back_to_the_bit(read):
    values = np.random.default_rng(0).integers(0, 2**63, (300, 3)).view(np.float64)
    values[0] = np.inf, -np.inf, 5e-324
    text = "".join(",".join(map(repr, row)) + "\n" for row in values.tolist())
    assert_array_equal(read(text, NAMELESS), values)
    assert_array_equal(read(text.replace(",", ";").replace(".", ","), NAMELESS), values)


def read_kept(path, content):
    path.write_bytes(content)
    batches = read_parts(find_parts([str(path)]), [plain_schema(1, names="x")], ReadOptions(keep=("note",)))
    return [note for batch in batches for note in batch.kept["note"].to_pylist()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_a_short_file_is_decoded(path, encoding):
    assert read_kept(path, "x,note\n1,ß€\n".encode(encoding)) == ["ß€"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "hex", "latin-99"])
def test_an_encoding_that_cannot_apply(read, encoding):
    with pytest.raises(InputError, match=encoding):
        read(CLEAN, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("chunk_bytes", range(12, 64, 4))
def test_a_chunk_can_end_within_a_character(path, capsys, monkeypatch, encoding, chunk_bytes):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    notes = ["€€€\N{GRINNING FACE}\N{GRINNING FACE}"] * 9
    content = "x,note\n" + "".join(f"1,{note}\n" for note in notes)
    assert read_kept(path, content.encode(encoding)) == notes
    assert not capsys.readouterr().err


@pytest.mark.parametrize("chunk_bytes", range(940, 960, 4))
def test_the_first_accent_can_come_late(read, monkeypatch, chunk_bytes):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    content = "unit price,age,town\n" + "1,2,Oslo\n" * 103 + "1,2,Köln\n"
    assert_array_equal(read(content)[-1], [1, 2, 0])
    with pytest.raises(InputError, match="line 105: the bytes are not utf-8"):
        read(content.encode("cp1252"))


def test_a_line_or_a_quote_with_no_end_is_not_held_in_memory(read, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 100)
    monkeypatch.setattr(decoding, "LONGEST_RECORD", 200)
    monkeypatch.setattr(delimited, "LONGEST_RECORD", 200)
    with pytest.raises(InputError, match="line 5: the line has no end"):
        read(CLEAN + "x" * 1000)
    with pytest.raises(InputError, match="line 5: a quote is not closed"):
        read(CLEAN + '"' + "x\n" * 1000 + '",1,2,Oslo\n')


def test_a_kept_name_can_be_spelt_loosely(path):
    path.write_text("Order ID,order id,Due Date,x\na,b,c,1\n")
    [batch] = read_parts(
        find_parts([str(path)]), [plain_schema(1, names="x")], ReadOptions(keep=("order_id", "due date"))
    )
    assert [column.to_pylist() for column in batch.kept.values()] == [["b"], ["c"]]


def test_kept_cells_lose_their_padding_but_not_their_quoted_spaces(path):
    content = b'x, note\n1,  007\n2," a"\n3,  " b, ""c"", "\n4, \n'
    assert read_kept(path, content) == ["007", " a", ' b, "c", ', None]


def test_labels_keep_their_spaces(read):
    labels = (" a", "a", "a  ", " a, b")
    schema = plain_schema(2, names="xc", category_labels=(labels,), categorical_features=(1,))
    assert_array_equal(read('x,c\n 1, a\n2,a\n3,a  \n4, " a, b"\n', schema), [[1, 0], [2, 1], [3, 2], [4, 3]])


def test_gzip_on_standard_input(monkeypatch):
    pipe = io.BufferedReader(io.BytesIO(gzip.compress(CLEAN.encode())))
    pipe.seekable = lambda: False
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe))
    [batch] = read_batches("-", [NAMED])
    assert_array_equal(gather(batch, NAMED), ROWS)


@settings(max_examples=60)
@given(
    st.lists(st.text('ab,;"\n #é', max_size=6).map(lambda text: text.lstrip(" ")), min_size=1, max_size=30)
)
def test_kept_text_is_what_the_csv_module_wrote(path, notes):
    text = io.StringIO()
    csv.writer(text).writerows([("note", "x"), *((note, at) for at, note in enumerate(notes))])
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_BYTES", 16)
        options = ReadOptions(keep=("note",), multiline=True)
        batches = list(read_parts(find_parts([str(path)]), [plain_schema(1, names="x")], options))
    assert pa.chunked_array([batch.kept["note"] for batch in batches]).fill_null("").to_pylist() == notes


@pytest.mark.parametrize("pattern", ["f{}", "Column_{}"])
def test_generated_names_show_the_features_among_other_columns(read, pattern):
    header = ",".join([pattern.format(2), "id", pattern.format(0), pattern.format(1)])
    assert_array_equal(read(f"{header}\n2,a,1234.5,30\n", NAMELESS), [[1234.5, 30, 2]])
