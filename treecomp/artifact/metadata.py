"""The user's own facts about a model, such as its version. They are held as JSON text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from treecomp.errors import InputError

Metadata = Mapping[str, Any]
NO_METADATA = "{}"
_REMEDY = "Use only text, finite Python numbers, booleans, None, lists, and dicts whose keys are text."


def metadata_text(metadata: Metadata | None) -> str:
    """Return the option `metadata` as JSON, or refuse it if it would not come back as it was given."""
    if metadata is None:
        return NO_METADATA
    if not isinstance(metadata, Mapping):
        raise InputError(f'metadata must be a dict, such as {{"version": 7}}, not {metadata!r:.60}.')
    try:
        text = json.dumps(dict(metadata), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"metadata is not JSON: {error}. {_REMEDY}") from None
    if json.loads(text) != dict(metadata):
        raise InputError(
            f"metadata has a tuple, or a key that is not text, which JSON would change. {_REMEDY}"
        )
    return text
