"""The C functions of a library, for both its code and its header. Keys are the ends of their names."""

from __future__ import annotations

from typing import NamedTuple

from treecomp.compiler.interface import ColumnType
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, U64, PointerTo
from treecomp.exporting.interface import CODE, ROW_TYPES, SUPPORTED, TEXT, scoring_signature

INTERFACE_VERSION = 2  # It rises when functions are added. None ever changes.
INVALID_ARGUMENT = 3  # A status, after those of an exported object.

_COUNT = Signature(U64)
_WEIGHTS = PointerTo(F64, const=True)


class Declaration(NamedTuple):
    """An exported function, as the header has it."""

    signature: Signature
    comment: str


ABOUT_ANY = {
    "interface_version": Declaration(
        Signature(I32), "TREECOMP_INTERFACE_VERSION of this header, or a later one."
    ),
    "supported": Declaration(SUPPORTED, "1 if this CPU can run any of the library's targets, else 0."),
    "target": Declaration(Signature(TEXT), "The name of the target in use, or NULL if none runs here."),
    "feature_count": Declaration(_COUNT, "Values in a row."),
    "output_count": Declaration(_COUNT, "Predictions for a row."),
    "raw_output_count": Declaration(_COUNT, "Raw scores for a row."),
    "feature_name": Declaration(Signature(TEXT, feature=U64), "NULL if there is no such feature."),
    "code": Declaration(
        CODE, "A label's code. An unseen one gets NaN, or the code below. Without labels, the text's number."
    ),
    "metadata": Declaration(Signature(TEXT), "A JSON object. An ensemble's has each member's, by its name."),
    "module_facts": Declaration(Signature(TEXT), "Only for the Python module of the same release."),
}
ABOUT_ENSEMBLE = {
    "member_count": Declaration(_COUNT, "The models in the ensemble."),
    "member_name": Declaration(Signature(TEXT, member=U64), "NULL if there is no such member."),
    "member_index": Declaration(Signature(I32, name=TEXT), "The member of that name, or -1."),
}


class Predictor(NamedTuple):
    """An exported function that scores."""

    method: str  # Its name, but for the end that tells the type of the rows.
    row_type: ColumnType
    signature: Signature
    comment: str


# Each method's comment, and its parameters besides the usual ones.
_MODEL_METHODS: dict[str, tuple[str, dict[str, PointerTo]]] = {"predict": ("Score rows of float64.", {})}
_ENSEMBLE_METHODS: dict[str, tuple[str, dict[str, PointerTo]]] = {
    "predict_each": (
        "`out` gets the first member's results for all the rows, then the next's, and so on.",
        {},
    ),
    "predict_sum": (
        "`weights` has one for each member, or is NULL. A weight of 0 skips one.",
        {"weights": _WEIGHTS},
    ),
    "predict_mean": ("That sum, divided by the sum of the weights.", {"weights": _WEIGHTS}),
    "predict_routed": (
        "`members` has the index of each row's own member. A row with -1 gets NaN.",
        {"members": PointerTo(I32, const=True)},
    ),
}
_FLOAT32_COMMENT = "The same, for float32. Where codes are hashes, it gives TREECOMP_INVALID_ARGUMENT."


def predictors(is_ensemble: bool) -> dict[str, Predictor]:
    """The two sets share no name, so a program for a model cannot give an ensemble too short a buffer."""
    methods = _ENSEMBLE_METHODS if is_ensemble else _MODEL_METHODS
    return {
        method + end: Predictor(
            method,
            row_type,
            scoring_signature(row_type, **parameters),
            comment if row_type is ColumnType.FLOAT64 else _FLOAT32_COMMENT,
        )
        for method, (comment, parameters) in methods.items()
        for end, row_type in ROW_TYPES.items()
    }


def descriptors(is_ensemble: bool) -> dict[str, Declaration]:
    return ABOUT_ANY | ABOUT_ENSEMBLE if is_ensemble else ABOUT_ANY
