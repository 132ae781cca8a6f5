"""Compile LightGBM, XGBoost, CatBoost and scikit-learn tree models to native vector code."""

import importlib
from typing import TYPE_CHECKING, Any

from treecomp.errors import (
    ArtifactError,
    ClusterError,
    FileError,
    IncompatibleTargetError,
    InputError,
    MissingDependencyError,
    MissingFileError,
    ModelError,
    TargetError,
    TreecompError,
    TreecompWarning,
    UnsupportedModelError,
)
from treecomp.process import forks as _forks
from treecomp.process import snapshot as _snapshot
from treecomp.process import stack as _stack

_snapshot.pin_imports()
_forks.guard_forks()

__version__ = "0.2.0"
__all__ = [
    "ArtifactError",
    "ClusterError",
    "Ensemble",
    "FileError",
    "IncompatibleTargetError",
    "InputError",
    "MissingDependencyError",
    "MissingFileError",
    "Model",
    "ModelError",
    "Target",
    "TargetError",
    "TreecompError",
    "TreecompWarning",
    "UnsupportedModelError",
    "compile",
    "compile_many",
    "export",
    "load",
]

# Imported when first used: a program that never predicts pays nothing, and the last two need other libraries.
_MODULES = {
    **dict.fromkeys(("Model", "compile"), "model"),
    "Ensemble": "ensemble",
    **dict.fromkeys(("compile_many", "load"), "loading"),
    "export": "exporting.api",
    "Target": "targets",
    "ray": "ray",
    "sklearn": "sklearn",
}

if TYPE_CHECKING:
    from treecomp import ray as ray
    from treecomp import sklearn as sklearn
    from treecomp.ensemble import Ensemble
    from treecomp.exporting.api import export
    from treecomp.loading import compile_many, load
    from treecomp.model import Model, compile
    from treecomp.targets import Target
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'treecomp' has no attribute {name!r}")
        module = _stack.on_large_stack(importlib.import_module)(f"treecomp.{_MODULES[name]}")
        globals()[name] = getattr(module, name) if name in __all__ else module
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
