"""scikit-learn's tree models, from live objects.

It has no file format, so `saved` defines one. `estimators` checks an object, and has `cart` or `histogram`
copy its arrays, and `categories` its labels. `model` makes a `Forest` of those.
"""

from __future__ import annotations

from treecomp.importers.family import Family, FileFormat
from treecomp.importers.sklearn import estimators, folded, model, saved
from treecomp.importers.sklearn.estimators import LATER_RELEASES

FAMILY = Family(
    library="sklearn",
    file_formats=(FileFormat(saved.SIGNATURE, model.parse), FileFormat(folded.SIGNATURE, folded.parse)),
    later_releases=LATER_RELEASES,
    model_classes=dict.fromkeys(estimators.KINDS, estimators.check_and_save),
    other_classes={
        ("sklearn.ensemble", "RandomTreesEmbedding"): (
            "It transforms rows and predicts nothing. Compile the model that reads its output."
        ),
        ("sklearn.base", "BaseEstimator"): (
            "It is not a tree model that treecomp reads. If it holds some, give it to "
            "treecomp.sklearn.compile."
        ),
    },
)
