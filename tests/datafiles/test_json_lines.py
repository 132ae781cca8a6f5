"""`treecomp predict` on JSON Lines."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.datafiles.rows import FRAME, NUMBERS, TABLE, as_json, assert_scores, predict, write
from tests.support.predict_command import run
from treecomp.datafiles import decoding
from treecomp.errors import InputError

pytestmark = pytest.mark.usefixtures("in_folder_with_models")


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "bz2", "lz4"])
def test_json_fields_can_appear_or_become_floats_late(scores, monkeypatch, compression):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 1000)
    with pa.output_stream("rows", compression) as file:
        file.write(as_json(TABLE).encode())
    run("model.txt", "rows", "--keep-all", "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").to_pydict() == TABLE.to_pydict() | {
        "prediction": list(scores)
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows_on_standard_input(scores, encoding):
    content = as_json(TABLE).replace("\n", " \r\n\r\n").encode(encoding)
    assert_scores(predict("model.txt", "-", input=content), scores)


def test_a_json_part_can_lack_a_field_that_another_has(scores):
    write("data/0.json", TABLE[:30])
    write("data/1.json")
    write("data/2.json", TABLE[30:])
    assert_scores(predict("model.txt", "data"), scores)
    with pytest.raises(InputError, match=r"0\.json: The data lacks the model's column 'age'"):
        run("model.txt", "data/0.json")


def test_json_text_that_looks_like_a_time_stays_text():
    write("rows", '{"price": 1, "age": null, "code": "2024-01-31", "store": 9, "at": ["2024-01-31"]}\n{}\n')
    run("model.txt", "rows", "--keep", "code", "--keep", "at", "-o", "out.parquet")
    kept = pyarrow.parquet.read_table("out.parquet", columns=["code", "at"]).to_pydict()
    assert kept == {"code": ["2024-01-31", None], "at": [["2024-01-31"], None]}


def test_pythons_nan_is_missing_except_in_text(scores):
    note = 'a \\" NaN'
    rows = FRAME.astype({"code": object}).assign(note=note).to_dict("records")
    write("rows", "\n".join(map(json.dumps, rows)))
    output = predict("model.txt", "rows", "--keep", "note")
    assert set(output["note"]) == {note}
    assert_scores(output, scores)


def test_a_json_part_of_only_nulls(boosters):
    write("data/0.json", "{}\n{}\n")
    write("data/1.json", TABLE[-1:])
    expected = boosters["model.txt"].predict(FRAME.reindex([-1, -2, 119]))
    assert_scores(predict("model.txt", "data"), expected)


@pytest.mark.parametrize("chunk_bytes", [100, decoding.CHUNK_BYTES])
@pytest.mark.parametrize("other", ["0.5", "12345678901234567891", '"a7"'])
def test_a_kept_identifier_keeps_its_digits(monkeypatch, chunk_bytes, other):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    first = '{"price": 1, "age": 2, "code": "7", "store": 9, "id": 18446744073709551}\n'
    write("rows", first * 3 + f'{{"id": {other}}}')
    assert list(predict("model.txt", "rows", "--keep", "id")["id"][-2:]) == [
        "18446744073709551",
        other.strip('"'),
    ]


@pytest.mark.parametrize("chunk_bytes", [1000, decoding.CHUNK_BYTES])
def test_fields_can_change_their_types(scores, monkeypatch, chunk_bytes):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    extras = [1, "a", {"b": [1, "c"]}, [[]], float("inf"), True]
    rows = [row | {"extra": extras[number % 6]} for number, row in enumerate(TABLE.to_pylist())]
    for row in rows[::7]:
        row.update(store=str(row["store"]), price=str(row["price"]))
    write("rows", "\n".join(map(json.dumps, rows)))
    assert_scores(predict("model.txt", "rows"), scores)


def test_infinity_is_a_number(boosters):
    write("rows", '{"a": Infinity, "b": -Infinity, "c": 9}')
    assert_scores(predict("nameless.txt", "rows"), boosters["nameless.txt"].predict([[np.inf, -np.inf, 9]]))


def test_a_field_beside_its_other_spelling_is_the_feature(scores):
    write("rows", "\n".join(json.dumps(row | {"Store": "a note"}) for row in TABLE.to_pylist()))
    assert_scores(predict("model.txt", "rows"), scores)


@pytest.mark.parametrize("chunk_bytes", [1000, decoding.CHUNK_BYTES])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"price": 1,}', "line 122: "),
        ('{"price": 1', "line 122: The line is not one whole JSON object"),
        ('{"price": 1} {"price": 2}', "line 122: The line is not one whole JSON object"),
        ("null", "line 122: The line is not one whole JSON object"),
        ('{"price": "high"}', "line 122, .*price.*'high' is not a number"),
        ('{"Price": 1}', "line 122: it has 'Price', where other lines have 'price'"),
        ('{"price": 1, "price": 2}', "line 122: .*twice"),
        ('{"code": "new"}', r"line 122, column \d \('code'\): it holds the label 'new'"),
    ],
)
def test_a_bad_json_line_is_named(monkeypatch, chunk_bytes, line, message):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    write("rows.jsonl", f"{as_json(TABLE)}\n{line}\n{as_json(TABLE[:3])}")
    with pytest.raises(InputError, match=f"rows.jsonl, {message}"):
        run("model.json", "rows.jsonl")


def test_json_goes_by_position_only_where_the_order_is_known(boosters):
    table = TABLE.select(list(NUMBERS))
    expected = boosters["nameless.txt"].predict(NUMBERS.to_numpy())
    write("whole.json", table[30:])
    assert_scores(predict("nameless.txt", "whole.json"), expected[30:])
    write("generated.json", table.rename_columns(["f0", "f1", "f2"]))
    assert_scores(predict("nameless.txt", "generated.json"), expected)
    write("gaps.json", table)
    with pytest.raises(InputError, match="their order is unknown"):
        run("nameless.txt", "gaps.json")
