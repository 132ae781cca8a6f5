"""Copies of fitted estimators, in which a compiled stand-in takes the place of every tree model.

`compiling` has `finding` search the estimator, and a library's `StandInMaker` replace what it finds.
Pickles name the stand-ins' classes as members of this module, and their attributes. Neither may be renamed.
"""

# ruff: noqa: F401
from __future__ import annotations

from treecomp.errors import MissingDependencyError

try:
    import sklearn
except ImportError:
    raise MissingDependencyError("treecomp.sklearn needs scikit-learn: pip install scikit-learn") from None

from treecomp.sklearn.catboost import (
    CompiledCatBoost,
    CompiledCatBoostClassifier,
    CompiledCatBoostRanker,
    CompiledCatBoostRegressor,
)
from treecomp.sklearn.compiling import compile
from treecomp.sklearn.tree_models import (
    CompiledBoostingClassifier,
    CompiledDecisionTreeClassifier,
    CompiledDecisionTreeRegressor,
    CompiledForestClassifier,
    CompiledIsolationForest,
    CompiledTreeRegressor,
)
from treecomp.sklearn.wrappers import (
    CompiledEstimator,
    CompiledLGBMClassifier,
    CompiledLGBMModel,
    CompiledLGBMRegressor,
    CompiledRegressor,
    CompiledXGBClassifier,
    CompiledXGBModel,
    CompiledXGBRanker,
    CompiledXGBRegressor,
)

__all__ = ["compile"]

# So that pickles name this module, and the files behind it stay free to move.
for _name in dir():
    if _name.startswith("Compiled"):
        globals()[_name].__module__ = __name__
