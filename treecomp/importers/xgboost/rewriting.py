"""JSON for the installed XGBoost to load, where the oracle cannot give it the model's own file."""

from __future__ import annotations

import json

import numpy as np

from treecomp.importers.fields import Fields

_VERSION = [1, 6, 0]  # XGBoost warns of older JSON.
_ANY_BASE_SCORE = 0.5  # Every objective takes it.
_NO_TREES = {
    "name": "gbtree",
    "model": {
        "gbtree_model_param": {"num_trees": "0", "size_leaf_vector": "0"},
        "iteration_indptr": [0],  # XGBoost works this out for itself only if there are trees.
        "tree_info": [],
        "trees": [],
    },
}


def as_json(learner: Fields, *, keeps_base_score: bool) -> bytearray:
    """Write a document's learner. A caller that gives XGBoost each row's margin needs no base score."""
    parameters = dict(learner["learner_model_param"])
    if "num_target" in parameters:
        parameters["num_target"] = str(max(1, int(parameters["num_target"])))
    base_score = float(parameters["base_score"]) if keeps_base_score else _ANY_BASE_SCORE
    parameters["base_score"] = f"{base_score:.8E}"  # Nine digits fix a float32. XGBoost 2.1 misreads more.
    booster = learner["gradient_booster"]
    has_trees = bool(booster.get("gbtree", booster)["model"]["trees"])
    rewritten = {
        "attributes": {},
        "learner_model_param": parameters,
        "objective": _objective_with_settings(learner),
        "gradient_booster": booster if has_trees else _NO_TREES,
    }
    document = {"learner": rewritten, "version": _VERSION}
    return bytearray(json.dumps(document, default=np.ndarray.tolist).encode())


def without_trees(learner: Fields) -> bytearray:
    """Write a model that only applies the objective's link to the margins that it is given."""
    return as_json({**learner, "gradient_booster": _NO_TREES}, keeps_base_score=False)


def _objective_with_settings(learner: Fields) -> object:
    """Add the training settings that XGBoost requires. From 1.0, a legacy file has them in an attribute."""
    stored = json.loads(learner.get("attributes", {}).get("objective", "{}"))
    defaults = {
        "reg_loss_param": {},
        "poisson_regression_param": {},
        "tweedie_regression_param": {},
        "lambda_rank_param": {},
        "softmax_multiclass_param": {"num_class": learner["learner_model_param"]["num_class"]},
    }
    return defaults | stored | learner["objective"]
