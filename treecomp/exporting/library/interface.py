"""The C functions of a library, for both its code and its header. Keys are the ends of their names."""

from __future__ import annotations

from typing import NamedTuple

from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I8, I32, U64, PointerTo
from treecomp.exporting.interface import ROW_TYPES, SUPPORTED, predict_signature

INTERFACE_VERSION = 1  # It rises when functions are added. None ever changes.
INVALID_ARGUMENT = 3  # A status, after those of an exported object.
NOT_FOUND = -1

TEXT = PointerTo(I8, const=True)
_NUMBERS = PointerTo(F64, const=True)
_OUT = PointerTo(F64)
_COUNT = Signature(U64)
_WEIGHTED = Signature(I32, rows=_NUMBERS, count=U64, weights=_NUMBERS, raw=I32, out=_OUT)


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
        Signature(F64, feature=U64, label=TEXT),
        "A label's code. An unseen one gets NaN, or the code below. Without labels, the text's number.",
    ),
}
ABOUT_ENSEMBLE = {
    "member_count": Declaration(_COUNT, "The models in the ensemble."),
    "member_name": Declaration(Signature(TEXT, member=U64), "NULL if there is no such member."),
    "member_index": Declaration(Signature(I32, name=TEXT), "The member of that name, or -1."),
}
MODEL_PREDICTORS = {
    suffix: Declaration(predict_signature(row_type), f"Score rows of {row_type.dtype.name}.")
    for suffix, row_type in ROW_TYPES.items()
}
ENSEMBLE_PREDICTORS = {
    "predict_each": Declaration(
        Signature(I32, rows=_NUMBERS, count=U64, raw=I32, out=_OUT),
        "`out` gets the first member's results for all the rows, then the next member's, and so on.",
    ),
    "predict_sum": Declaration(
        _WEIGHTED, "`weights` has one for each member, or is NULL. A weight of 0 skips one."
    ),
    "predict_mean": Declaration(_WEIGHTED, "That sum, divided by the sum of the weights."),
    "predict_routed": Declaration(
        Signature(I32, rows=_NUMBERS, count=U64, members=PointerTo(I32, const=True), raw=I32, out=_OUT),
        "`members` has the index of each row's own member. A row with -1 gets NaN.",
    ),
}


def predictors(is_ensemble: bool) -> dict[str, Declaration]:
    """The two sets share no name, so a program for a model cannot give an ensemble too short a buffer."""
    return ENSEMBLE_PREDICTORS if is_ensemble else MODEL_PREDICTORS


def descriptors(is_ensemble: bool) -> dict[str, Declaration]:
    return ABOUT_ANY | ABOUT_ENSEMBLE if is_ensemble else ABOUT_ANY
