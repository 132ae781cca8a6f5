"""Cut the text of LightGBM's `save_model` into fields.

    tree                       the header, as lines of key=value
    version=v4
    Tree=0                     a block of such lines for each tree
    leaf_value=0.5 -0.25
    end of trees
    feature_importances:       the trailer: importances, parameters, and last the category labels
    parameters:
    pandas_categorical:null

A tree's values stay as text, for `columns` to parse.
"""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from typing import Any

from treecomp.errors import UnsupportedModelError, damaged, require
from treecomp.forest import Forest
from treecomp.importers.fields import Fields, get, refuse_unknown
from treecomp.importers.lightgbm.codes import ValueRanges
from treecomp.importers.lightgbm.model import LightgbmModel, to_forest

SIGNATURE = rb"\s*tree[ \t]*[\r\n]"

# fmt: off
_HEADER_KEYS = {
    "tree", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx", "objective",
    "average_output", "feature_names", "monotone_constraints", "feature_infos", "tree_sizes",
}
_TREE_KEYS = {
    "num_leaves", "num_cat", "split_feature", "threshold", "decision_type", "left_child", "right_child",
    "leaf_value", "leaf_count", "internal_count", "cat_boundaries", "cat_threshold",
    "is_linear", "leaf_const", "num_features", "leaf_features", "leaf_coeff",
}
# fmt: on
# These have no effect on any answer.
_IGNORED_TREE_KEYS = {"split_gain", "leaf_weight", "internal_value", "internal_weight", "shrinkage"}
_LABELS_KEY = "pandas_categorical:"
_PARAMETER_FROM_3_3 = "[precise_float_parser:"  # Format v3 is that of 2.3 to 3.3.
# LightGBM writes this line from 2.2 on. Before, the trailer follows the trees directly.
_END_MARKER = b"\nend of trees"
_TRAILER_HEADING = re.compile(rb"\n(feature[ _]importances|parameters|pandas_categorical):")


def parse(data: bytes, options: Fields) -> Forest:
    if b"\n" not in data:  # Its lines end with a lone CR.
        data = data.replace(b"\r", b"\n")
    has_end_marker = _END_MARKER in data
    if not has_end_marker:
        _refuse_earliest_format(data)
        data = _with_end_marker(data)
    lines = io.BytesIO(data)
    header_block, *trees = _blocks(lines)
    header: dict[str, Any] = {
        key: value.strip(b" \r\n").decode(errors="replace") for key, value in header_block.items()
    }
    header["average_output"] = "average_output" in header  # It is a line with no value.
    if not has_end_marker:
        header.setdefault("version", "v2")  # The format had no number up to 2.0.11.
    if "tree_sizes" in header:
        listed_count = len(header["tree_sizes"].split())
        require(listed_count == len(trees), f"it lists {listed_count:,} trees and holds {len(trees):,}")

    trailer = lines.read().decode(errors="replace")
    feature_infos = header.get("feature_infos", "")
    categorical_features = _categorical_features(feature_infos, trailer)
    labels = _pandas_categorical(trailer, has_end_marker=has_end_marker)
    if categorical_features and _LABELS_KEY not in trailer:
        # Only Python writes the labels, but every writer puts the rest of the trailer before them.
        is_whole = "end of parameters\n" in trailer.replace("\r", "") if has_end_marker else trailer.strip()
        require(is_whole, "it is cut short after the trees, where its category labels would be")
    model = LightgbmModel(
        header=header,
        trees=trees,
        # Only a space separates names: they may hold any other blank.
        feature_names=[name for name in get(header, "feature_names", str).split(" ") if name],
        categorical_features=categorical_features,
        value_ranges=_value_ranges(feature_infos) if labels else {},
        pandas_categorical=labels,
        is_before_3_3=header.get("version") in ("v2", "v3") and _PARAMETER_FROM_3_3 not in trailer,
    )
    return to_forest(model, options)


def _refuse_earliest_format(data: bytes) -> None:
    if b"\nleaf_parent=" in data:
        raise UnsupportedModelError(
            "This model is from a LightGBM before 2.0.10, whose trees follow other rules. "
            "Train it again with a later release."
        )


def _with_end_marker(data: bytes) -> bytes:
    """Put the marker where the trees end, once something else has shown that none of them is cut."""
    heading = _TRAILER_HEADING.search(data)
    end = heading.start() if heading else len(data)
    trees = data[:end]
    if heading and heading[1].endswith(b"importances"):
        is_whole = True  # LightGBM writes these straight after the last tree.
    elif b"\ntree_sizes=" in trees:
        # The caller counts the trees. In the last one, the last line must be there with its line end.
        is_whole = re.search(rb"\nshrinkage=.*\n\s*\Z", trees) is not None
    else:
        is_whole = heading is not None
    require(is_whole, "it is cut short, before the end of its trees")
    return trees + _END_MARKER + data[end:]


def _blocks(lines: io.BytesIO) -> list[dict[str, bytes]]:
    """Return the header and then each tree, and leave `lines` after the last."""
    block: dict[str, bytes] = {}
    blocks = [block]
    known_keys = _HEADER_KEYS
    # Every tree has the same names, so each spelling is decoded and checked once.
    key_of_name: dict[bytes, str] = {}
    for line in lines:
        name, _, value = line.partition(b"=")
        if (key := key_of_name.get(name)) is None:
            key = key_of_name[name] = _checked_key(line, known_keys)
        if not key:
            continue
        if key in known_keys:
            if key in block:
                raise damaged(f"{key} is given twice")
            block[key] = value
        elif key == "Tree":
            block = {}
            blocks.append(block)
            if known_keys is _HEADER_KEYS:
                known_keys = _TREE_KEYS
                key_of_name.clear()
        else:  # The end marker.
            break
    return blocks


def _checked_key(line: bytes, known_keys: set[str]) -> str:
    """Return "" for a line to skip."""
    key = line.partition(b"=")[0].strip().decode(errors="replace")
    if not line.strip() or key in _IGNORED_TREE_KEYS:
        return ""
    if key not in ("Tree", "end of trees"):
        require(key.isidentifier(), f"it has a stray line that starts with {line[:30].strip()!r}")
        refuse_unknown([key], known_keys)
    return key


def _categorical_features(feature_infos: str, trailer: str) -> set[int]:
    """Return the features whose info lists categories. If an info is "none", only the parameters tell."""
    features = {
        index for index, info in enumerate(feature_infos.split()) if info[0] != "[" and info != "none"
    }
    if listed := re.search(r"\n\[categorical_feature: ([0-9]{1,9}(?:,[0-9]{1,9})*)\]", trailer):
        features.update(map(int, listed[1].split(",")))
    return features


def _value_ranges(feature_infos: str) -> ValueRanges:
    """Read each feature's range from its info: "[least:greatest]", categories as "-1:2:0:1", or "none"."""
    ranges = {}
    for feature, info in enumerate(feature_infos.split()):
        with suppress(ValueError):
            values = [float(word) for word in info.strip("[]").split(":")]
            least = min(values) if info[0] == "[" else 0.0  # A missing category is listed as -1.
            ranges[feature] = least, max(values)
    return ranges


def _pandas_categorical(trailer: str, *, has_end_marker: bool) -> object:
    """Read the last line, which only Python writes. A file cut before it would misread frames: refuse it."""
    _, found, labels = f"\n{trailer}".rpartition(f"\n{_LABELS_KEY}")
    if found:
        try:
            return json.JSONDecoder().raw_decode(labels.lstrip())[0]
        except (ValueError, RecursionError):
            raise damaged("its last line, pandas_categorical, is cut or garbled") from None
    last_line = trailer.rstrip().rpartition("\n")[2]
    if "end of parameters" in trailer:
        is_cut = _LABELS_KEY.startswith(last_line)
    elif "parameters:" in trailer.split():
        # LightGBM 2.1.2 ends its parameters with only a blank line.
        is_cut = has_end_marker or not re.search(r"\][ \r]*\n[ \r]*\n\s*\Z", trailer)
    else:
        is_cut = bool(last_line and not trailer.endswith("\n"))
    require(not is_cut, "it is cut short, in the notes after the trees")
    return None
