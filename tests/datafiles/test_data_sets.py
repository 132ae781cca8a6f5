"""`treecomp predict` on several files, folders, globs and partitions."""

import shutil
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from tests.datafiles.rows import FRAME, NUMBERS, ROWS, TABLE, assert_scores, predict, write
from tests.support.gathering import plain_schema, trainer_scores
from tests.support.predict_command import run
from treecomp.datafiles import read_batches
from treecomp.errors import InputError

pytestmark = pytest.mark.usefixtures("in_folder_with_models")


def with_types(table, **types):
    return table.cast(pa.schema({field.name: types.get(field.name, field.type) for field in table.schema}))


def write_spark_folder():
    for number in range(12):
        write(f"data/part-{number}.parquet", TABLE[10 * number : 10 * number + 10])
        write(f"data/.part-{number}.parquet.crc", "crc")
    for marker in ("_SUCCESS", "_metadata", "_common_metadata", "_committed_123"):
        write(f"data/{marker}")


@pytest.mark.parametrize("data", ["data", "data/", "data/*", "d*", "data/**", "**/part-*.parquet"])
def test_a_folder_or_a_glob_is_read_in_natural_order(scores, data):
    write_spark_folder()
    output = predict("model.txt", data, "--keep", "id")
    assert output["id"].tolist() == ROWS["id"].tolist()
    assert_scores(output, scores)


def test_arguments_keep_their_order_and_can_differ_in_format(scores):
    write("c.csv", TABLE[:40])
    write("b[1].parquet", TABLE[40:80])
    write("a.jsonl", TABLE[80:])
    write("_SUCCESS")  # As when the shell expands a glob.
    assert_scores(predict("model.txt", "_SUCCESS", "c.csv", "b[1].parquet", "a.jsonl"), scores)


@pytest.mark.parametrize("data", ["data", "data/**/*.parquet"])
def test_hidden_files_that_may_hold_rows_are_refused(scores, data):
    write_spark_folder()
    write("data/_notes.txt", "Made on Monday.")
    write("data/.ipynb_checkpoints/part-0.parquet", TABLE)
    run("model.txt", data, "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), scores)
    write("data/_temporary/0/part-0.parquet", TABLE)
    with pytest.raises(InputError, match=r"_temporary may hold rows\. The job"):
        run("model.txt", data)
    shutil.rmtree("data/_temporary")
    write("data/_old.parquet", TABLE)
    with pytest.raises(InputError, match=r"_old\.parquet may hold rows"):
        run("model.txt", data)
    assert_scores(predict("model.txt", "data/_o*"), scores)


@pytest.mark.parametrize("model", ["model.txt", "model.json"])
def test_parts_can_be_empty_and_differ_in_order_and_type(boosters, model):
    write("data/0.parquet", pa.table({}))
    write("data/1.parquet", pa.table(dict.fromkeys(TABLE.column_names, pa.nulls(0))))
    write("data/2.parquet", with_types(TABLE[:30], price=pa.int8()).set_column(1, "age", pa.nulls(30)))
    write(
        "data/3.parquet", with_types(TABLE[30:60], age=pa.int32(), store=pa.string()).select([4, 3, 2, 1, 0])
    )
    write("data/4.parquet", TABLE[60:].set_column(2, "code", TABLE["code"][60:].dictionary_encode()))
    write("data/5")
    run(model, "data", "--keep-all", "-o", "out.parquet")
    output = pyarrow.parquet.read_table("out.parquet")
    assert output.drop_columns("prediction").to_pydict() == with_types(TABLE, store=pa.string()).to_pydict()
    assert_array_equal(output["prediction"], trainer_scores(boosters[model], FRAME))


def test_only_empty_parts_give_a_header():
    write("data/0")
    write("data/1.parquet", TABLE[:0])
    output = predict("model.txt", "data", "--keep", "id")
    assert (list(output), len(output)) == (["id", "prediction"], 0)


@pytest.mark.parametrize(
    ("model", "suffix"),
    [("model.txt", "parquet"), ("model.json", "parquet"), ("model.txt", "csv"), ("model.txt", "json")],
)
def test_hive_partitions_are_features_and_kept_columns(boosters, model, suffix):
    for (store, code), group in ROWS.groupby(["store", "code"], dropna=False):
        value = "__HIVE_DEFAULT_PARTITION__" if pd.isna(code) else quote(code, safe="")
        part = TABLE.take(group.index.to_numpy()).drop_columns(["store", "code"])
        write(f"data/store={store}/code={value}/part-0.{suffix}", part)
    output = predict(model, "data", "--keep-all")
    order = output["id"].astype(int)
    assert sorted(order) == list(range(120))
    assert output["store"].unique().tolist() == ["9", "10", "412"]
    assert output["code"].fillna("").tolist() == ROWS["code"][order].fillna("").tolist()
    assert_scores(output, trainer_scores(boosters[model], FRAME)[order])
    assert_scores(
        predict(model, "data/store=9"), trainer_scores(boosters[model], FRAME)[order][output["store"] == "9"]
    )


def test_a_partition_has_a_decimal_point_and_yields_to_the_files_column(boosters):
    write("price=1.500/age=0/rows.csv", "age;code;store\n50,5;007;9\n")
    expected = FRAME[:1].copy()
    expected.loc[0] = [1.5, 50.5, "007", 9]
    assert_scores(predict("model.txt", "price=1.500"), boosters["model.txt"].predict(expected))


def test_a_numeral_among_partitions_of_words_is_no_code(capsys):
    write("data/c=a/rows.csv", "x\n1\n")
    write("data/c=b/rows.csv", "x\n1\n")
    write("data/c=1/rows.csv", "x\n1\n")
    schema = plain_schema(1, names="c", category_labels=(("a", "b"),), categorical_features=(0,))
    with pytest.raises(InputError, match="partition 'c': 'a' is not a number"):
        list(read_batches("data", [schema]))


def test_the_first_part_gives_the_positions(boosters):
    table = TABLE.select(list(NUMBERS))
    write("data/day=1/0.parquet", table[:60])
    write("data/day=2/0.parquet", table[60:].select([2, 0, 1]))
    output = predict("nameless.txt", "data", "--keep", "day")
    assert output["day"].tolist() == ["1"] * 60 + ["2"] * 60
    assert_scores(output, boosters["nameless.txt"].predict(NUMBERS.to_numpy()))
    write("data/day=3/0.parquet", table.rename_columns(["price", "age", "other"]))
    with pytest.raises(InputError, match=r"day=3.*but the first file has"):
        run("nameless.txt", "data")


def test_own_codes_must_not_change_between_parts():
    for name, labels in {"0": ["a", "b"], "1": ["b", "a"]}.items():
        write(f"data/{name}.parquet", pa.table({"c": pa.array(labels).dictionary_encode()}))
    with pytest.raises(InputError, match=r"1\.parquet, row 1, .* change their order"):
        list(read_batches("data", [plain_schema(1)]))


def test_the_output_can_lie_beside_a_glob_that_does_not_match_it(scores):
    write_spark_folder()
    for _ in range(2):
        run("model.txt", "data/*.parquet", "-o", "data/scores.npy")
    assert_array_equal(np.load("data/scores.npy"), scores)
