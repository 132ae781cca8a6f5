"""Compile LightGBM and XGBoost models to native vector code."""

import importlib
from typing import TYPE_CHECKING, Any

from treecomp.ensemble import Ensemble, compile_many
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
from treecomp.loading import load
from treecomp.model import Model, compile
from treecomp.targets import Target

__version__ = "0.1.0"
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
    "load",
]

if TYPE_CHECKING:
    from treecomp import ray as ray
    from treecomp import sklearn as sklearn
else:

    def __getattr__(name: str) -> Any:
        """`treecomp.ray` and `treecomp.sklearn` need their libraries, so they load when first used."""
        if name in ("ray", "sklearn"):
            return importlib.import_module(f"treecomp.{name}")
        raise AttributeError(f"module 'treecomp' has no attribute {name!r}")
