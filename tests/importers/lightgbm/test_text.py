"""LightGBM text that lacks the line "end of trees" is read, and is still told from a cut file."""

import re
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest

import treecomp
from tests.support.kinds import answer, assert_identical, forest_of, probes, trained, training_data
from treecomp.errors import ModelError, UnsupportedModelError

# What follows the trees, as the command line and Python write it in releases 2.0.10 to 2.1.2.
IMPORTANCES = "\nfeature importances:\nColumn_0=12\n"
PARAMETERS = "parameters:\n[boosting: gbdt]\n[gpu_use_dp: 0]\n\n"
NO_LABELS = "\npandas_categorical:null\n"


def without(text, *keys):
    return re.sub(rf"(?m)^({'|'.join(keys)})(=.*)?\n", "", text)


def trees_of(text):
    return text.partition("end of trees")[0]


def as_2_1(text):
    text = without(trees_of(text), "leaf_weight", "internal_weight", "is_linear")
    header, *trees = re.split(r"(?m)^(?=Tree=)", text)
    sizes = " ".join(str(len(tree)) for tree in trees)
    header = re.sub("tree_sizes=.*", f"tree_sizes={sizes}", header)
    return re.sub("version=.*", "version=v2", header) + "".join(trees)


def as_2_0(text):
    return without(as_2_1(text), "version", "tree_sizes")


FORMS = {
    "2.0": lambda text: as_2_0(text) + IMPORTANCES,
    "2.1": lambda text: as_2_1(text) + IMPORTANCES,
    "2.1 from Python": lambda text: as_2_1(text) + IMPORTANCES + NO_LABELS,
    "2.1.2": lambda text: as_2_1(text) + IMPORTANCES + PARAMETERS,
    "only the marker removed": lambda text: without(text, "end of trees"),
    "only the labels kept": lambda text: trees_of(text) + NO_LABELS,
    "no sizes": lambda text: without(trees_of(text), "tree_sizes") + NO_LABELS,
}


@pytest.mark.parametrize("kind", ["lgb/binary", "lgb/multiclass", "lgb/lone-leaf"])
@pytest.mark.parametrize("form", FORMS)
def test_same_answers_as_lightgbm(form, kind):
    text = FORMS[form](trained(kind).model_to_string())
    rows = probes(trained(kind))
    expected = answer(lightgbm.Booster(model_str=text), rows)
    assert_identical(treecomp.compile(text).predict(rows), expected)
    assert forest_of(text.replace("\n", "\r\n")).to_bytes() == forest_of(text).to_bytes()


@cache
def small_text(*, categorical=False, linear=False):
    rows, signal = training_data()
    frame = pd.DataFrame({"x": rows[:, 0]})
    if categorical:
        frame["size"] = pd.Categorical(np.where(signal > 0, "large", "small"))
    settings = {"num_leaves": 2, "linear_tree": linear, "verbose": -1, "num_threads": 1}
    text = lightgbm.train(settings, lightgbm.Dataset(frame, signal), 2).model_to_string()
    text = text.replace("pandas_categorical:[]", "pandas_categorical:null")
    return re.sub(r"(?m)^\[(?!boosting:).*\n", "", text)  # One parameter stands for all.


def readable_cuts(text):
    """Return the beginnings of the text that are read as a model. The others must be called damaged."""
    readable = []
    for end in range(len("tree\n"), len(text)):
        try:
            forest_of(text[:end].encode())
        except UnsupportedModelError:
            raise
        except ModelError as error:
            assert "damaged" in str(error)
        else:
            readable.append(text[:end])
    return readable


@pytest.mark.parametrize("form", [None, "2.0", "2.1.2", "only the marker removed"])
def test_a_cut_anywhere_is_refused_or_loses_nothing(form):
    text = FORMS.get(form, str)(small_text(linear=form is None))
    last_line_end = text.index("\n", text.rindex("shrinkage="))
    for beginning in readable_cuts(text):
        assert len(beginning) > last_line_end
        assert forest_of(beginning).to_bytes() == forest_of(text).to_bytes()


def test_category_labels_are_lost_only_where_a_whole_file_can_end():
    text = small_text(categorical=True)
    for beginning in readable_cuts(text):
        if forest_of(beginning).schema.category_labels is None:
            assert beginning.endswith(("end of parameters\n", "end of parameters\n\n"))


def test_trees_alone_are_read_if_the_header_counts_them():
    text = trees_of(small_text())
    rows = training_data()[0][:, :1]
    assert_identical(treecomp.compile(text).predict(rows), lightgbm.Booster(model_str=text).predict(rows))
    with pytest.raises(ModelError, match="cut short"):
        forest_of(without(text, "tree_sizes"))


def test_the_earliest_format_is_refused_by_name():
    text = as_2_0(small_text()).replace("leaf_value=", "leaf_parent=0 0\nleaf_value=") + IMPORTANCES
    with pytest.raises(UnsupportedModelError, match=r"before 2\.0\.10.*later release"):
        forest_of(text)


@pytest.mark.parametrize("before", ["Tree=1", "is_linear", "shrinkage"])
def test_labels_added_to_a_cut_file_do_not_hide_the_cut(before):
    """Python appends that line to whatever the library has managed to write."""
    text = small_text(linear=True)
    with pytest.raises(ModelError, match="damaged"):
        forest_of(text[: text.rindex(f"\n{before}") + 1] + NO_LABELS)
