"""An MLflow folder that holds a trainer's own file, read as MLflow loads it. MLflow itself is not needed.

Its file `MLmodel` lists *flavors*, which are ways to load it. A trainer's flavor names the model file and
the class that loads it. The class can change the answers, so it becomes the options of the `Source`.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treecomp.errors import ModelError, UnsupportedModelError, listed
from treecomp.importers.fields import Fields
from treecomp.importers.refusals import ANY_LIBRARY

DESCRIPTION_FILE = "MLmodel"
Options = dict[str, Any]


def is_mlflow_folder(path: Path) -> bool:
    return (path / DESCRIPTION_FILE).is_file()


def model_in(folder: Path) -> tuple[Path, Options]:
    """Return the trainer's file in the folder, and its `Source.options`."""
    import yaml  # It is slow to import.

    description_file = folder / DESCRIPTION_FILE
    try:
        description = yaml.safe_load(description_file.read_bytes())
        if not (isinstance(description, dict) and isinstance(description.get("flavors"), dict)):
            raise ModelError(f"{description_file} is damaged: it lists no flavors. Download it again.")
        library = _served_library(folder, description["flavors"])
        flavor = description["flavors"][library]
        options = _OPTIONS_BY_FLAVOR[library](folder, flavor)
        if names := _column_names(description):
            options["signature_names"] = names
        return folder / flavor["data"], options
    except ModelError:  # It is a ValueError too.
        raise
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise ModelError(
            f"{description_file} is damaged ({type(error).__name__}: {cause:.200}). Download it again."
        ) from None


def _served_library(folder: Path, flavors: Fields) -> str:
    """Return the trainer whose model MLflow would serve. Another flavor may run the user's own code."""
    loader = flavors.get("python_function", {}).get("loader_module")
    for library in _OPTIONS_BY_FLAVOR:
        if library in flavors and loader in (None, f"mlflow.{library}"):
            return library
    if "sklearn" in flavors:
        raise _needs_mlflow(folder, "sklearn")
    raise UnsupportedModelError(
        f"{folder} is an MLflow model of the flavors {listed(flavors)}, which is not served from a trainer's "
        f"own file. Load it with MLflow, and compile the {ANY_LIBRARY} object in it."
    )


def _needs_mlflow(folder: Path, library: str) -> ModelError:
    return UnsupportedModelError(
        f"{folder} is an MLflow model that holds a Python object, and loading one can run any code. If you "
        f"trust it, compile the result of mlflow.{library}.load_model({str(folder)!r})."
    )


def _lightgbm_options(folder: Path, flavor: Fields) -> Options:
    if flavor.get("model_class", "lightgbm.basic.Booster") != "lightgbm.basic.Booster":
        raise _needs_mlflow(folder, "lightgbm")  # MLflow stores a wrapper as a pickle, or with skops.
    return {}


def _xgboost_options(folder: Path, flavor: Fields) -> Options:
    model_class = flavor.get("model_class", "xgboost.core.Booster")
    if not model_class.startswith("xgboost."):  # A subclass may have its own `predict`.
        raise _needs_mlflow(folder, "xgboost")
    # A Booster uses every tree, even if the file has what a wrapper left in it.
    return {"is_live": True} if model_class == "xgboost.core.Booster" else {}


def _catboost_options(folder: Path, flavor: Fields) -> Options:
    if flavor["model_type"] == "CatBoostRegressor":  # It chooses by the file's loss.
        return {}
    is_classifier = flavor["model_type"] == "CatBoostClassifier"
    if not (is_classifier or flavor["model_type"] in ("CatBoost", "CatBoostRanker")):
        raise UnsupportedModelError(
            f"{folder} holds a model of the class {flavor['model_type']!r:.60}, which MLflow cannot load. "
            f"Give the model file in it, {flavor['data']!r:.60}."
        )
    return {"prediction_type": "Probability" if is_classifier else "RawFormulaVal"}


_OPTIONS_BY_FLAVOR: dict[str, Callable[[Path, Fields], Options]] = {
    "lightgbm": _lightgbm_options,
    "xgboost": _xgboost_options,
    "catboost": _catboost_options,
}


def _column_names(description: Fields) -> list[str]:
    """Return the columns of the model's signature, in the order that MLflow gives them to the trainer."""
    inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    are_named_columns = all(each["type"] != "tensor" and "name" in each for each in inputs)
    return [str(each["name"]) for each in inputs] if are_named_columns else []
