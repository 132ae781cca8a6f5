"""The bytes that stand for a live Pipeline: a signature, and the forest that its steps were folded into."""

from __future__ import annotations

from treecomp.errors import InputError, damaged
from treecomp.forest import Forest
from treecomp.importers.fields import Fields

SIGNATURE = b"treecomp: a folded Pipeline\n"


def to_bytes(forest: Forest) -> bytes:
    return SIGNATURE + forest.to_bytes()


def parse(data: bytes, options: Fields) -> Forest:
    if "missing" in options:
        raise InputError(
            "A Pipeline takes no missing= option, since its steps see the values first. Give it to the "
            "Pipeline's imputer or to its model."
        )
    try:
        return Forest.from_bytes(data[len(SIGNATURE) :])
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(f"its forest cannot be read ({error})") from None
