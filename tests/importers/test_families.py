"""A library is added by one `Family` and one `Conventions`. A made-up library shows that nothing else is."""

import json
import sys
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
import pytest

import treecomp
from tests.support.kinds import CORPUS, assert_identical, forest_of, xgboost_document
from tests.support.processes import run_python
from treecomp.cli.trainers import Trainer
from treecomp.errors import InputError, ModelError, UnsupportedModelError
from treecomp.forest import Forest, Link, Schema, SplitKind
from treecomp.forest.conventions import CONVENTIONS
from treecomp.importers import family_table, import_forest, read_source
from treecomp.importers.columns import numbers
from treecomp.importers.family import DocumentFormat, Family, FileFormat, Oracle
from treecomp.importers.refusals import not_a_model

ROWS = np.array([[0.0], [0.5], [0.5 + 1e-12], [1.0], [np.nan]])


@dataclass
class Stump:
    """The made-up library's model. It compares in float32 and answers in float64."""

    threshold: float

    def predict(self, rows):
        return np.where(rows[:, 0].astype(np.float32) <= self.threshold, 0.1, 0.7)


class TrainingRows:
    pass


class Search:
    pass


class StumpOracle(Oracle):
    caveat = "It is made up."

    def __init__(self, library, data, forest):
        self.stump = library.Stump(float(data.split()[1]))

    def predict(self, rows, *, raw_score):
        return self.stump.predict(rows)

    def fastest_call(self, threads):
        return self.stump.predict


def stump_forest(threshold):
    return Forest(
        schema=Schema(library="stumps", feature_count=1),
        objective="regression",
        input_precision="float32",
        sum_precision="float64",
        link=Link.IDENTITY,
        base_margin=[0.0],
        iteration_start=[0, 1],
        tree_start=[0, 1],
        tree_output=[0],
        kind=[SplitKind.NUMERIC],
        feature=[0],
        threshold=[threshold],
        default_left=[False],
        left=[~0],
        right=[~1],
        leaf_value=[[0.1], [0.7]],
        leaf_id=[0, 1],
    )


def parse_document(document, options):
    (threshold,) = numbers(document["stump_thresholds"], "stump_thresholds", np.float64)
    return stump_forest(threshold)


FAMILY = Family(
    library="stumps",
    file_formats=(FileFormat(rb"STUMP ", lambda data, options: stump_forest(float(data.split()[1]))),),
    document_formats=(
        DocumentFormat(
            lambda document: "stump_thresholds" in document, parse_document, ("stump_thresholds",)
        ),
    ),
    model_classes={("stumps", "Stump"): lambda stump: (b"STUMP %r" % stump.threshold, {})},
    training_data_classes=(("stumps", "TrainingRows"),),
    other_classes={("stumps", "Search"): "Give its best stump."},
    other_files={rb"STUMPLOG": not_a_model("a log of training")},
    other_json={rb'\{"stump_summary"': not_a_model("a summary")},
    load_oracle=StumpOracle,
)


@pytest.fixture
def stumps(monkeypatch):
    library = ModuleType("stumps")
    vars(library).update(__version__="1.0", Stump=Stump, TrainingRows=TrainingRows, Search=Search)
    monkeypatch.setitem(sys.modules, "stumps", library)
    monkeypatch.setitem(family_table(), "stumps", FAMILY)
    monkeypatch.setitem(CONVENTIONS, "stumps", replace(CONVENTIONS["xgboost"], title="Stumps"))


def test_each_family_has_conventions():
    assert family_table().keys() == CONVENTIONS.keys()


@pytest.mark.usefixtures("stumps")
@pytest.mark.parametrize(
    "source",
    [b"STUMP 0.5", '{"stump_thresholds": [0.5]}', {"stump_thresholds": [0.5]}, Stump(0.5)],
    ids=["file", "json", "parsed json", "object"],
)
def test_a_new_family_compiles(source):
    assert_identical(treecomp.compile(source, cache=False).predict(ROWS), Stump(0.5).predict(ROWS))


@pytest.mark.usefixtures("stumps")
@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (TrainingRows(), "holds training data"),
        (Search(), "best stump"),
        (b"STUMPLOG", "log of training"),
        (b'{"stump_summary": 1}', "a summary"),
    ],
)
def test_a_new_family_names_its_lookalikes(source, advice):
    with pytest.raises(ModelError, match=advice):
        forest_of(source)


@pytest.mark.usefixtures("stumps")
def test_a_new_family_has_its_training_data_refused_as_rows():
    with pytest.raises(InputError, match="TrainingRows cannot be read"):
        treecomp.compile(Stump(0.5), cache=False).predict(TrainingRows())


@pytest.mark.usefixtures("stumps")
def test_a_new_family_has_an_oracle(monkeypatch):
    source = read_source(b"STUMP 0.5")
    trainer = Trainer(source, import_forest(source))
    assert (trainer.name, trainer.caveat) == ("Stumps 1.0", "\n  It is made up.")
    assert_identical(trainer.predict(ROWS, raw_score=True), Stump(0.5).predict(ROWS))
    assert_identical(trainer.fastest_call(1)(ROWS), Stump(0.5).predict(ROWS))

    monkeypatch.setitem(family_table(), "stumps", replace(FAMILY, load_oracle=None))
    with pytest.raises(UnsupportedModelError, match="reads no model files"):
        Trainer(source, import_forest(source))


@pytest.mark.parametrize("document", [{"trees": []}, {"Model": "north"}, {"Model": {}}])
def test_json_that_no_family_claims_is_not_a_model(document):
    with pytest.raises(ModelError, match=r"This is not a LightGBM, .* model"):
        forest_of(json.dumps(document))
    with pytest.raises(ModelError, match="object of type dict"):
        forest_of(document)


def test_a_checkpoint_is_read_as_text_and_parsed():
    document, _ = xgboost_document()
    checkpoint = {"Model": document, "Config": {}}
    for source in (checkpoint, json.dumps(checkpoint)):
        assert forest_of(source).to_bytes() == forest_of(document).to_bytes()


def test_an_artifact_or_a_cached_file_loads_no_parser(tmp_path):
    path = CORPUS / "lgb-4.7.0-regression/model.txt"
    treecomp.compile(path, cache=tmp_path / "cache").save(tmp_path / "model.tcm")
    script = (
        "import sys, treecomp\n"
        "treecomp.load('model.tcm')\n"
        f"treecomp.compile({str(path)!r}, cache='cache')\n"
        "print(*sys.modules)"
    )
    modules = run_python(script, cwd=tmp_path).split()
    assert not {f"treecomp.importers.{library}" for library in family_table()} & set(modules)
