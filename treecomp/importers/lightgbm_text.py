"""Cut the text of LightGBM's `save_model` into fields."""

from __future__ import annotations

import io
import json
import re
from typing import Any

from treecomp.importers.fields import damaged, get, refuse_unknown, require
from treecomp.importers.lightgbm import LightgbmModel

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
_IDLE_TREE_KEYS = {"split_gain", "leaf_weight", "internal_value", "internal_weight", "shrinkage"}
_LABELS_KEY = "pandas_categorical:"


def read(data: bytes) -> LightgbmModel:
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    require(b"\nend of trees" in data, "it is cut short, before the line 'end of trees'")
    lines = io.BytesIO(data)
    first, *trees = _blocks(lines)
    header: dict[str, Any] = {
        key: value.strip(b" \r\n").decode(errors="replace") for key, value in first.items()
    }
    header["average_output"] = "average_output" in header
    if "tree_sizes" in header:
        listed = len(header["tree_sizes"].split())
        require(listed == len(trees), f"it lists {listed:,} trees and holds {len(trees):,}")
    notes = lines.read().decode(errors="replace")
    return LightgbmModel(
        header=header,
        trees=trees,
        # Only a space separates names: they may hold any other blank.
        feature_names=[name for name in get(header, "feature_names", str).split(" ") if name],
        categorical_features=_categorical_features(header.get("feature_infos", ""), notes),
        pandas_categorical=_pandas_categorical(notes),
    )


def _blocks(lines: io.BytesIO) -> list[dict[str, bytes]]:
    """Return the header and then each tree, and leave `lines` after the last."""
    block: dict[str, bytes] = {}
    blocks, known = [block], _HEADER_KEYS
    seen: dict[bytes, str] = {}  # What each spelling of a name has turned out to be: a key, or "" if idle.
    for line in lines:
        name, _, value = line.partition(b"=")
        if (key := seen.get(name)) is None:
            key = seen[name] = _key(line, known)
        if not key:
            continue
        if key in known:
            if key in block:
                raise damaged(f"{key} is given twice")
            block[key] = value
        elif key == "Tree":
            blocks.append(block := {})
            if known is _HEADER_KEYS:
                known, seen = _TREE_KEYS, {}
        else:
            break
    return blocks


def _key(line: bytes, known: set[str]) -> str:
    key = line.partition(b"=")[0].strip().decode(errors="replace")
    if not line.strip() or key in _IDLE_TREE_KEYS:
        return ""
    if key not in ("Tree", "end of trees"):
        require(key.isidentifier(), f"it has a stray line that starts with {line[:30].strip()!r}")
        refuse_unknown([key], known)
    return key


def _categorical_features(feature_infos: str, notes: str) -> set[int]:
    """A feature's info is its range or its categories. If it is "none", only the parameters tell."""
    features = {
        index for index, info in enumerate(feature_infos.split()) if info[0] != "[" and info != "none"
    }
    if listed := re.search(r"\n\[categorical_feature: ([0-9]{1,9}(?:,[0-9]{1,9})*)\]", notes):
        features.update(map(int, listed[1].split(",")))
    return features


def _pandas_categorical(notes: str) -> object:
    """Only Python writes this last line. A file cut before it would misread frames, so look for a cut."""
    last_line = notes.rstrip().rpartition("\n")[2]
    _, found, labels = f"\n{notes}".rpartition(f"\n{_LABELS_KEY}")
    if found:
        try:
            return json.JSONDecoder().raw_decode(labels.lstrip())[0]
        except (ValueError, RecursionError):
            raise damaged("its last line, pandas_categorical, is cut or garbled") from None
    if "end of parameters" in notes:
        is_cut = _LABELS_KEY.startswith(last_line)
    else:
        is_cut = "\nparameters:" in notes or bool(last_line and not notes.endswith("\n"))
    require(not is_cut, "it is cut short, in the notes after the trees")
    return None
