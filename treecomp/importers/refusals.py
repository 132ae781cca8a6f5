"""The wording of errors about files that are not a model that treecomp reads."""

from __future__ import annotations

from collections.abc import Mapping

from treecomp.errors import ModelError, UnsupportedModelError
from treecomp.forest.conventions import CONVENTIONS

_TITLES = [conventions.title for conventions in CONVENTIONS.values()]
ANY_LIBRARY = f"{', '.join(_TITLES[:-1])} or {_TITLES[-1]}"
_GIVE_A_MODEL = (
    "Give a file written by the trainer's save_model: LightGBM's text, XGBoost's JSON, UBJSON or binary, "
    "or CatBoost's .cbm."
)
NOT_A_MODEL = f"This is not a {ANY_LIBRARY} model. {_GIVE_A_MODEL}"
PICKLE_ADVICE = (
    "treecomp never unpickles a model, since that can run any code. If you trust the file, load it "
    "yourself with pickle or joblib and compile the object, or write it out with save_model."
)
SPARK_ADVICE = (
    "Write the model out in Spark: with saveNativeModel in SynapseML, or with get_booster().save_model "
    "or nativeBooster.saveModel in XGBoost. treecomp does not compile Spark's own trees."
)


# By a regular expression for the start of a file, in which "." matches any byte.
Refusals = Mapping[bytes, ModelError]


def other_library(description: str) -> ModelError:
    return UnsupportedModelError(
        f"This is {description}, not a {ANY_LIBRARY} model, and treecomp compiles only those. "
        "Predict with the library that wrote it, or train the model with one of those."
    )


def conversion(description: str) -> ModelError:
    """Return the refusal of a format that models are converted to."""
    return UnsupportedModelError(
        f"This is {description}, not a {ANY_LIBRARY} model file. If it was made from such a model, "
        "give the original, as the trainer's save_model writes it."
    )


def not_a_model(description: str) -> ModelError:
    return ModelError(f"This is {description}, not a {ANY_LIBRARY} model. {_GIVE_A_MODEL}")
