"""Files that are mistaken for a model that treecomp reads: how each starts, and what to do with it.

Those that a supported library writes are listed by its `Family`.
"""

from __future__ import annotations

import re

from treecomp.errors import ModelError, UnsupportedModelError
from treecomp.importers.families import family_table
from treecomp.importers.refusals import (
    PICKLE_ADVICE,
    SPARK_ADVICE,
    Refusals,
    conversion,
    not_a_model,
    other_library,
)

ARTIFACT_MAGIC = b"\x89TCM"
ARTIFACT_ADVICE = "This is a compiled treecomp artifact, not a trainer's model. Open it with treecomp.load."
# How bzip2, xz, Zstandard, LZ4 and zlib start.
_COMPRESSED = rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|\x78[\x01\x9c\xda]|\x78\x5e[^ -~]"

# In each table, the first pattern that matches the start of the data decides.
# These can start as a model's JSON does.
_OTHER_JSON = {
    rb'\s*\{\s*"(threshold_type|num_feature)"': conversion("Treelite's JSON dump"),
    rb'\{"[^{\n]*\}\r?\n\{"': not_a_model("data in JSON Lines"),
}
_SIGNATURES = {
    re.escape(ARTIFACT_MAGIC): ModelError(ARTIFACT_ADVICE),
    # Other libraries' models. The first is a pickle too, so it comes before those.
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": other_library("a PyTorch file"),
    rb"\x89HDF": other_library("an HDF5 file, such as Keras writes"),
    rb'.{4}\x00{4}\{"[^\x00]*"(dtype|data_offsets)"': other_library("a safetensors file"),
    rb"\x08.\x12.*\x0a.feature_0\x1a": conversion("a Core ML model"),
    rb"\x08[\x03-\x1f](\x12.[ -~]{2}|\x12\x00|\x3a)": conversion("an ONNX model"),
    rb"\s*<.*<PMML\b|\s*<PMML\b": conversion("a PMML document"),
    # Three 32-bit version numbers, and then the types of the thresholds and the leaves.
    rb"[\x02-\x09]\x00{3}(.\x00{3}){2}[\x02\x03][\x01-\x03]": conversion("a Treelite checkpoint"),
    rb"\x7fELF|\xcf\xfa\xed\xfe": conversion("compiled code, such as TL2cgen or lleaves writes"),
    rb"#include\b": conversion("C or C++ source code"),
    # Containers, which may hold a model.
    rb"\x80[\x02-\x05](\x95|[c}\](])|\(?c[\w.]+\n\w+\n[pq]|\([dl]p0\n": UnsupportedModelError(
        f"This is a pickle. {PICKLE_ADVICE}"
    ),
    rb"(RD[XAB]\d\n)?([XB]\n\x00{0,3}[\x02\x03]|A\n[23]\n)": UnsupportedModelError(
        "This is an R data file, from saveRDS or save. Load it in R, and write the model out with "
        "lgb.save(model, 'model.txt') or xgb.save(model, 'model.json')."
    ),
    rb"\xac\xed\x00\x05": UnsupportedModelError(f"This is a serialized Java object. {SPARK_ADVICE}"),
    rb"PK\x03\x04|7z\xbc\xaf|Rar!|.{257}ustar": UnsupportedModelError(
        "This is an archive whose contents cannot be listed. Unpack it, and give the model file inside. "
        "If that fails, copy the archive again."
    ),
    _COMPRESSED: UnsupportedModelError(
        "This is compressed, and not with gzip. Unpack it first. "
        f"If joblib wrote it, it holds a pickle: {PICKLE_ADVICE}"
    ),
    rb"\x1f\x8b": UnsupportedModelError("This is compressed with gzip twice. Unpack it first."),
    # Text that stands for a model.
    rb"version https://git-lfs": ModelError(
        "This is a Git LFS pointer, not the model itself. Run 'git lfs pull'."
    ),
    rb"outs:\s+- md5:": ModelError("This is a DVC pointer, not the model itself. Run 'dvc pull'."),
    rb"(.*\n)?flavors:\s*\n": UnsupportedModelError(
        "This is MLflow's MLmodel file, which only describes a model. Give the folder that holds it."
    ),
    rb"(?i)\s*<(!doctype html|html)": ModelError(
        "This is a web page, not the model itself. Download the raw file."
    ),
}
# Configuration and data. Some of these patterns are loose, so they come last.
_NOT_MODELS = {
    rb"(.*\n)?(task|data|boosting|boosting_type|booster|learning_rate|num_round|num_trees) *=": not_a_model(
        "a configuration file for training"
    ),
    rb"PAR1": not_a_model("data in Parquet"),
    rb"ARROW1": not_a_model("data in Arrow's file format"),
    rb"\x93NUMPY": not_a_model("a NumPy array"),
    rb"\s*\[\s*[\[{\d-]": not_a_model("a JSON list"),
    rb"[-+.\d]+ (qid|\d+):": not_a_model("data in LIBSVM's format"),
    # Two lines with a separator each, or a line of nothing but numbers.
    rb"([^\x00\n,;\t]*[,;\t][^\x00\n]*\n){2}|[ \t]*[-+.\d][-+.\deE ,;\t]*[\r\n]": not_a_model(
        "a table of data, such as CSV"
    ),
    rb"\s*\Z": ModelError("It is empty. Save the model again, or rewind the file if it is open."),
}


def refuse_other_json(head: bytes) -> None:
    _refuse_first_match([*(family.other_json for family in family_table().values()), _OTHER_JSON], head)


def refuse_other_file(head: bytes) -> None:
    # A pickle or an archive may hold a library's file, so the signatures come before the families' patterns.
    tables = [_SIGNATURES, *(family.other_files for family in family_table().values()), _NOT_MODELS]
    _refuse_first_match(tables, head)


def _refuse_first_match(tables: list[Refusals], head: bytes) -> None:
    for refusals in tables:
        for pattern, error in refusals.items():
            if re.match(pattern, head, re.DOTALL):
                raise type(error)(*error.args)  # The table's own would keep the traceback, and so the file.
