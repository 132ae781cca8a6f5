"""XGBoost's JSON, its UBJSON, its legacy binary format and its live objects.

All three formats decode to the same document. `model` makes a `Forest` of it, with the help of `objectives`,
`releases`, `schema`, `trees` and `wrapper_files`.
"""

from __future__ import annotations

from treecomp.errors import UnsupportedModelError
from treecomp.importers.family import DocumentFormat, Family, FileFormat
from treecomp.importers.refusals import not_a_model
from treecomp.importers.xgboost import legacy, model
from treecomp.importers.xgboost.booster import save_booster
from treecomp.importers.xgboost.nodes import ARRAY_KEYS
from treecomp.importers.xgboost.oracle import XgboostOracle
from treecomp.importers.xgboost.wrappers import LATER_RELEASES, WRAPPERS

_DUMP_START = rb'\s*(booster\[\d+\]|0:(\[|leaf=)|bias:|[\[\s"]*\{(\s|\\n)*\\?"(nodeid|bias)|\[\s*"0:)'

FAMILY = Family(
    library="xgboost",
    file_formats=(FileFormat(legacy.SIGNATURE, legacy.parse),),
    document_formats=(DocumentFormat(model.has_learner, model.parse, ARRAY_KEYS),),
    later_releases=LATER_RELEASES,
    model_classes={("xgboost", "Booster"): save_booster},
    wrappers=WRAPPERS,
    training_data_classes=(("xgboost", "DMatrix"),),
    other_files={
        rb"\x01\xab\xff\xff": not_a_model("XGBoost's binary DMatrix, which holds training data"),
        rb"bs64\t": UnsupportedModelError(
            "This is the base64 form of a model, from XGBoost 0.4 or earlier. "
            "Load it with the release that saved it, and write it to a file with save_model."
        ),
        # The booster's name, but not where a model file has it.
        rb".{130,400}\x00{7}(gbtree|dart|gblinear)": UnsupportedModelError(
            "This holds a model in XGBoost's legacy binary format, but is not laid out as save_model writes "
            "it. Load it with the program that wrote it, and save the Booster alone with save_model."
        ),
    },
    other_json={
        _DUMP_START: UnsupportedModelError(
            "This is an XGBoost dump, which lacks the objective and the base score. "
            "Write the model with save_model('model.json') in place of dump_model."
        ),
    },
    load_oracle=XgboostOracle,
)
