"""Copies of fitted estimators, in which a compiled stand-in takes the place of every tree model.

`compiling` has `finding` search the estimator, and a library's `StandInMaker` replace what it finds.
`pipelines` then folds the steps before those models into them.
Pickles name the stand-ins' classes as members of this module, and their attributes. Neither may be renamed.
"""

# ruff: noqa: F401
from __future__ import annotations

from treecomp.errors import MissingDependencyError

try:
    import sklearn
except ImportError:
    raise MissingDependencyError("treecomp.sklearn needs scikit-learn: pip install scikit-learn") from None

from treecomp.sklearn import catboost, pipelines, tree_models, wrappers
from treecomp.sklearn.compiling import compile

__all__ = ["compile"]

# So that pickles name this module, and the files behind it stay free to move.
for _module in (catboost, pipelines, tree_models, wrappers):
    for _name, _class in vars(_module).items():
        if _name.startswith("Compiled") and _class.__module__ == _module.__name__:
            _class.__module__ = __name__
            globals()[_name] = _class
