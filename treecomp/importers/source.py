"""Whatever a user holds a model in, reduced to bytes and the few facts that the bytes lack."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from treecomp.errors import FileError, MissingFileError, ModelError, TreecompError, UnsupportedModelError
from treecomp.forest.conventions import CONVENTIONS
from treecomp.importers.documents import nested_too_deeply
from treecomp.importers.families import (
    family_table,
    format_of_document,
    is_training_data,
    untested_family_of,
    wrapper_rules_for,
)
from treecomp.importers.formats import HEAD_SIZE, MAX_BYTES
from treecomp.importers.mlflow import is_mlflow_folder, model_in
from treecomp.importers.other_files import ARTIFACT_ADVICE, ARTIFACT_MAGIC
from treecomp.importers.packages import refuse_packaged_folder
from treecomp.importers.refusals import ANY_LIBRARY
from treecomp.process.libraries import class_among

_GIVE_ONE_MODEL = (
    f"Give one {ANY_LIBRARY} model: a path, its text or bytes, an open file, a Booster or a fitted estimator."
)
_TRAINING_DATA_ADVICE = "It holds training data. Give the Booster that was trained on it."
_ARCHIVE_ADVICE = "It is an archive. Open the model file inside it, and give that."
# What to give in place of these objects, by module and class. Each family lists its library's.
_OTHER_CLASSES = {
    ("zipfile", "ZipFile"): _ARCHIVE_ADVICE,
    ("tarfile", "TarFile"): _ARCHIVE_ADVICE,
}


@dataclass(frozen=True, slots=True)
class Source:
    """`data` and `options` decide the forest; `name` is only for messages.

    The options are part of the cache's key, so they must be JSON. All are optional:

    best_iteration_count  where the object's own `predict` stops
    classes               the `classes_` of a wrapper
    sigmoid               a LightGBM booster's slope, of which its text keeps six digits
    in_place              an XGBoost wrapper, which predicts through `inplace_predict`
    prediction_type       what the class of a CatBoost model predicts
    signature_names       the columns that MLflow gives the model, in order
    is_live               an XGBoost object, on which what a wrapper left in its attributes has no effect
    missing               the `missing=` of an XGBoost wrapper, or of `treecomp.compile`
    release               the version of an XGBoost before 1.6, whose Booster saves too little of it
    feature_names         the names that such a Booster has and does not save
    for_stand_in          a scikit-learn forest keeps both of two classes, or its total path length
    """

    data: bytes = field(repr=False)
    name: str
    options: dict[str, Any] = field(default_factory=dict)


def read_model(source: object) -> Source:
    """Read a path, text, bytes, open file, parsed JSON, Booster or fitted estimator. Parse nothing."""
    try:
        loaded = _read(source)
    except (TreecompError, MemoryError):
        raise
    except Exception as error:  # Reading runs the object's own code, which may raise anything.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"Cannot get a model from this {type(source).__name__} ({type(error).__name__}: {cause}). "
            "Train or load it first, or give the path of a file that save_model wrote."
        ) from error
    if loaded.data.startswith(ARTIFACT_MAGIC):
        raise ModelError(f"{loaded.name}: {ARTIFACT_ADVICE}")
    return loaded


def _read(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, str) and _is_model_text(source):
        return Source(source.encode(errors="replace"), "model text")
    if isinstance(source, str | os.PathLike):
        return _from_path(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return Source(bytes(source), "model bytes")
    if isinstance(source, dict) and format_of_document(source) is not None:
        return _from_dictionary(source)
    if (saved := _from_live_object(source)) is not None:
        if (family := untested_family_of(source)) and family.later_releases:
            family.later_releases.refuse_unknown_attributes(source, family.library)
        return saved
    _refuse_lookalikes(source)
    if callable(getattr(source, "read", None)):
        return _from_file(source)
    raise ModelError(f"Cannot compile an object of type {type(source).__name__}. {_GIVE_ONE_MODEL}")


def _from_live_object(model: object) -> Source | None:
    """Save a family's model or wrapper, or return None for any other object."""
    for family in family_table().values():
        if class_name := class_among(model, family.model_classes):
            data, options = family.model_classes[class_name](model)
            return Source(data, f"{CONVENTIONS[family.library].title} {class_name[1]}", options)
    if (rules := wrapper_rules_for(model)) is not None:
        data, options = rules.check_and_save(model)
        return Source(data, type(model).__name__, options)
    return None


def _refuse_lookalikes(source: object) -> None:
    if isinstance(source, type):
        raise ModelError(f"{source.__name__} is a class, not a trained model. {_GIVE_ONE_MODEL}")
    refusal = f"Cannot compile an object of type {type(source).__name__}."
    if is_training_data(source):
        raise ModelError(f"{refusal} {_TRAINING_DATA_ADVICE}")
    for classes in [*(family.other_classes for family in family_table().values()), _OTHER_CLASSES]:
        if class_name := class_among(source, classes):
            raise ModelError(f"{refusal} {classes[class_name]}")


def _is_model_text(text: str) -> bool:
    """Tell whether text is a model: no path has several lines, or starts as JSON does."""
    has_several_lines = re.search(r"[\r\n]\s*\S", text[:HEAD_SIZE])
    return bool(has_several_lines or re.match(r'\ufeff?\s*[{\[][{\s]*"', text))


def _from_path(location: str) -> Source:
    path = Path(location)
    try:
        if is_mlflow_folder(path):
            file, options = model_in(path)
            if file.is_dir():
                raise ModelError(f"{path} names the folder {file} as its model file. Download it again.")
            return replace(_from_path(str(file)), options=options)
        if path.is_dir():
            refuse_packaged_folder(path)
            raise ModelError(f"{path} is a folder. Give one model file, or several to treecomp.compile_many.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UnsupportedModelError(
                f"{path} has {size:,} bytes, and the limit for a model file is {MAX_BYTES >> 30} GiB. "
                "If it is a model, save fewer iterations of it, or train smaller trees."
            )
        return Source(path.read_bytes(), str(path))
    except TreecompError:  # Each is one of the next kinds too.
        raise
    except FileNotFoundError:
        if re.match(r"\w{2,}:/", location):
            raise MissingFileError(
                f"{location} is a URI, and treecomp downloads nothing. Give a local path, or the bytes."
            ) from None
        raise MissingFileError(f"There is no model file {path}. Check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read the model file {str(path)[:200]!r}: {cause}.") from None


def _from_file(file: Any) -> Source:
    name = getattr(file, "name", None)
    if not (name and isinstance(name, str)):  # A file opened from a descriptor has a number for its name.
        name = "model file"
    try:
        content = file.read()
    except UnicodeError:
        raise FileError(f"{name} is not text in the encoding it was opened with. Open it as 'rb'.") from None
    except (OSError, ValueError, EOFError) as error:
        cause = str(error).rstrip(".")
        raise FileError(f"Cannot read {name}: {cause}. Open it again as 'rb', or give its path.") from None
    return Source(content.encode(errors="replace") if isinstance(content, str) else bytes(content), name)


def _from_dictionary(document: dict[str, Any]) -> Source:
    try:
        return Source(json.dumps(document).encode(), "model dictionary")
    except RecursionError:
        raise UnsupportedModelError(f"model dictionary: {nested_too_deeply()}") from None
    except (TypeError, ValueError) as error:
        raise ModelError(f"The model dictionary is not JSON ({error}). Give the Booster itself.") from None
