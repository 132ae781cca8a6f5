"""LightGBM's text, its JSON dump and its live objects.

`text` and `dump` cut their formats into the same fields. `model` makes a `Forest` of those, with the help of
`objectives`, `splits`, `leaves` and `codes`.
"""

from __future__ import annotations

from treecomp.errors import ModelError
from treecomp.importers.family import DocumentFormat, Family, FileFormat
from treecomp.importers.lightgbm import dump, text
from treecomp.importers.lightgbm.booster import save_booster
from treecomp.importers.lightgbm.codes import upgrade_schema
from treecomp.importers.lightgbm.oracle import LightgbmOracle
from treecomp.importers.lightgbm.wrappers import LATER_RELEASES, WRAPPERS
from treecomp.importers.refusals import not_a_model

FAMILY = Family(
    library="lightgbm",
    file_formats=(FileFormat(text.SIGNATURE, text.parse),),
    document_formats=(DocumentFormat(dump.is_dump, dump.parse),),
    later_releases=LATER_RELEASES,
    model_classes={("lightgbm", "Booster"): save_booster},
    wrappers=WRAPPERS,
    # `CVBooster.predict` asks each of these, and so stops at their best_iteration, and not at its own.
    collection_classes={("lightgbm", "CVBooster"): lambda folds: list(folds.boosters)},
    training_data_classes=(("lightgbm", "Dataset"),),
    other_classes={
        ("lightgbm", "CVBooster"): (
            "It holds a model for each fold. Give it alone to treecomp.compile_many, "
            "or give each of its boosters as a model."
        )
    },
    other_files={
        rb"______LightGBM_Binary_File_Token": not_a_model(
            "LightGBM's binary Dataset, which holds training data"
        ),
        # The text's repr(), or the text with something before it.
        rb"""b?["']tree\\[rn]|.*\nTree=\d+\s*\n""": ModelError(
            "This holds LightGBM's trees, but does not start with the line 'tree'. "
            "Give the text just as save_model writes it."
        ),
    },
    other_json={
        rb'\s*\{\s*"boosters"\s*:': ModelError(
            "This is a saved CVBooster, which holds a model for each fold. "
            "Open it with lightgbm.CVBooster(model_file=...), and give that to treecomp.compile_many."
        ),
    },
    load_oracle=LightgbmOracle,
    upgrade_schema=upgrade_schema,
)
