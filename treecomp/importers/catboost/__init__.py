"""CatBoost's .cbm files and its live models.

`container` finds the parts of a file. `model` makes a `Forest` of them, with the help of `features`, `trees`,
`splits` and `metadata`.
"""

from __future__ import annotations

from treecomp.errors import UnsupportedModelError
from treecomp.importers.catboost import model
from treecomp.importers.catboost.container import SIGNATURE
from treecomp.importers.catboost.live import LATER_RELEASES, check_and_save
from treecomp.importers.catboost.oracle import CatboostOracle
from treecomp.importers.family import Family, FileFormat
from treecomp.importers.refusals import not_a_model

FAMILY = Family(
    library="catboost",
    file_formats=(FileFormat(SIGNATURE, model.parse),),
    later_releases=LATER_RELEASES,
    model_classes={("catboost", "CatBoost"): check_and_save},
    training_data_classes=(("catboost", "Pool"), ("catboost", "FeaturesData")),
    other_files={
        rb"CatboostQuantizedPool": not_a_model("CatBoost's quantized Pool, which holds training data")
    },
    load_oracle=CatboostOracle,
    other_json={
        rb'\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"': UnsupportedModelError(
            "This is CatBoost's JSON export, which can lose the tables of categorical features. "
            "Save the original model as .cbm, with save_model('model.cbm')."
        ),
    },
)
