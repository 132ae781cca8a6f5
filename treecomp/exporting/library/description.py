"""The JSON file that describes a library."""

from __future__ import annotations

import json
import math

from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import INTERFACE_VERSION
from treecomp.exporting.rows.layout import RowColumn
from treecomp.forest import Label


def to_json(library: Library) -> bytes:
    about = {
        "name": library.name,
        "file": library.file_name,
        "interface_version": INTERFACE_VERSION,
        "platform": library.platform,
        "targets": [library.target_name(target) for target in library.targets],
        "metadata": library.metadata,
        "feature_count": len(library.row.columns),
        "output_count": library.width(raw=False),
        "raw_output_count": library.width(raw=True),
        "features": [{"name": column.name, "labels": _labels(column)} for column in library.row.columns],
        "members": library.member_names and list(map(str, library.member_names)),
    }
    text = json.dumps(about, ensure_ascii=False, indent=2) + "\n"
    # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return text.encode(errors="backslashreplace")


def _labels(column: RowColumn) -> list[Label] | None:
    if column.coding is None or (column.coding.adds_hash and not column.coding.labels):
        return None
    return list(map(_plain, column.coding.labels))


def _plain(label: Label) -> Label:
    """JSON has no infinity."""
    return str(label) if isinstance(label, float) and not math.isfinite(label) else label
