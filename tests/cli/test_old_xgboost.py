"""`verify` and `bench` on files for which the installed XGBoost needs help."""

import shutil
import struct

import pytest
import typer

import treecomp
from tests.cli.test_bench import QUICK, timed_lines
from tests.importers.test_corpus import LEGACY, LINK_ULPS, agree, load
from tests.support.kinds import XGBOOST_VERSION, assert_identical, forest_of
from treecomp.cli.commands.bench import command as bench
from treecomp.cli.commands.verify import command as verify
from treecomp.cli.trainers import Trainer
from treecomp.importers import read_source

OLD_JSON = ["xgb-1.0.2-regression", "xgb-1.2.1-logistic", "xgb-1.3.0-logitraw", "xgb-2.1.4-quantiles"]


@pytest.mark.parametrize("name", LEGACY + OLD_JSON)
def test_the_oracle_answers_as_the_release_that_saved_the_file(name):
    path, rows, [(raw, final)] = load(name)
    trainer = Trainer(read_source(path), forest_of(path))
    is_finite = ~(abs(rows) > 3e38).any(axis=1)  # The oracle cannot pass infinities on.
    assert_identical(trainer.predict(rows[is_finite], raw_score=True), raw[is_finite])
    assert agree(trainer.predict(rows[is_finite], raw_score=False), final[is_finite], LINK_ULPS)


@pytest.mark.parametrize(
    ("name", "help_with_margin"),
    [
        ("xgb-0.90-legacy-binary", "added it to XGBoost's sum"),
        ("xgb-1.2.1-logistic", "added it to XGBoost's sum"),
        ("xgb-1.3.0-logitraw", "gave the margin"),
        ("xgb-1.7.6-legacy-binary", None),
        ("xgb-1.7.6-logitraw", None),
    ],
)
def test_verify_says_what_it_did_for_the_trainer(name, help_with_margin, capsys):
    verify(load(name)[0])
    output = capsys.readouterr().out
    assert "equal to XGBoost" in output
    assert ("as JSON" in output) == ("legacy" in name and XGBOOST_VERSION >= (3, 1))
    assert help_with_margin in output if help_with_margin else "margin" not in output


def test_verify_notices_the_other_order_of_addition(tmp_path, capsys):
    path = load("xgb-1.2.1-legacy-logitraw")[0]
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 28, 4)  # The minor version.
    struct.pack_into("<f", data, 4, forest_of(path).base_margin[0])
    treecomp.compile(data).save(tmp_path / "model.tcm")
    with pytest.raises(typer.Exit):
        verify(tmp_path / "model.tcm", source=path)
    assert "DIFFERS" in capsys.readouterr().out


def test_bench_times_the_trainer(capsys):
    bench(load("xgb-0.90-legacy-dart")[0], **QUICK)
    output = capsys.readouterr().out
    assert timed_lines(output) == [("XGBoost", "1"), ("treecomp", "1")]
    assert "added it to XGBoost's sum" in output


def test_bench_of_a_folder_says_each_thing_once(tmp_path, capsys):
    for name in ("xgb-0.90-legacy-dart", "xgb-1.3.3-legacy-dart"):
        shutil.copy(load(name)[0], tmp_path / f"{name}.bin")
    bench(tmp_path, **QUICK)
    assert capsys.readouterr().out.count("added it to XGBoost's sum") == 1
