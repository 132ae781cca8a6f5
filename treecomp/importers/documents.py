"""JSON to dictionaries, leaving long lists of numbers unparsed.

A Python list of floats is several times larger than its text, and slow to make. So those lists are cut out
before `json` sees the document, and come back as views of their text, which `columns` parses in bulk:

    {"id": 0, "parents": [9, 0, 0]}   is read as   {"id": 0, "parents": memoryview(b"9, 0, 0")}
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from treecomp.errors import UnsupportedModelError, damaged


def starts_as_object(head: bytes) -> bool:
    return re.match(rb'\s*\{\s*("|\Z)', head) is not None


def read_object(data: bytes, array_keys: Sequence[str]) -> dict[str, Any]:
    """Decode a JSON object. The lists under `array_keys`, at any depth, come back as text."""
    view = memoryview(data)
    array_texts: dict[str, memoryview] = {}

    # Each list is replaced by an object whose one key is a NUL and the list's index.
    def set_aside(match: re.Match[bytes]) -> bytes:
        index = len(array_texts)
        array_texts[f"\0{index}"] = view[match.start(2) : match.end(2)]
        return b'%b:{"\\u0000%d":0}' % (match[1], index)

    def put_back(fields: dict[str, Any]) -> Any:
        return array_texts.get(next(iter(fields)), fields) if len(fields) == 1 else fields

    outline = _array_pattern(array_keys).sub(set_aside, data).decode(errors="replace")
    try:
        document = json.loads(outline, object_hook=put_back if array_texts else None)
    except RecursionError:
        raise UnsupportedModelError(nested_too_deeply()) from None
    except json.JSONDecodeError as error:
        context = outline[max(0, error.pos - 30) : error.pos + 10]
        raise damaged(f"its JSON is cut or garbled near {context!r}") from None
    except ValueError:
        raise damaged("its JSON holds a number with too many digits") from None
    if not isinstance(document, dict):
        raise damaged("it is not a JSON object")
    return document


def _array_pattern(keys: Sequence[str]) -> re.Pattern[bytes]:
    """Return a pattern whose group 1 is the quoted key, and group 2 the text between the brackets."""
    any_key = "|".join(map(re.escape, keys)).encode()
    # The closing bracket is optional, so that a file without any is not searched again from each key.
    return re.compile(rb'("(?:%b)")\s*:\s*\[([^\]]*)\]?' % any_key)


def nested_too_deeply() -> str:
    return (
        f"The JSON is nested more deeply than Python's limit of about {sys.getrecursionlimit():,} levels. "
        "If it is LightGBM's dump of very deep trees, give the Booster, or the text that save_model writes."
    )
