"""The largest model that treecomp compiles."""

from __future__ import annotations

from dataclasses import dataclass

from treecomp.errors import UnsupportedModelError


@dataclass(frozen=True, slots=True)
class Limit:
    """A bound of treecomp's own. A model beyond it is sound, so it is unsupported and not damaged."""

    quantity: str
    maximum: int
    remedy: str

    def check(self, value: int) -> None:
        if value > self.maximum:
            raise UnsupportedModelError(
                f"The model's {self.quantity} reaches {value:,}, and treecomp's limit is {self.maximum:,}. "
                f"{self.remedy}"
            )


FEATURE_LIMIT = Limit("number of features", 1 << 24, "Train it on fewer, or hash them into fewer.")
OUTPUT_LIMIT = Limit("number of outputs", 1 << 16, "Train several models, each with fewer outputs.")
SPLIT_LIMIT = Limit("number of splits", 1 << 25, "Save fewer iterations, or train smaller trees.")
DEPTH_LIMIT = Limit("tree depth", 10_000, "Train it with a max_depth within the limit.")
CATEGORY_LIMIT = Limit("category code", (1 << 26) - 1, "Number the categories from 0, and train it again.")
SYMMETRIC_DEPTH_LIMIT = Limit("symmetric tree depth", 16, "Train it with a smaller depth.")
VALUE_LIMIT = Limit("number of leaf values", 1 << 27, SPLIT_LIMIT.remedy)
SET_LIMIT = Limit(  # For sets that an importer has to write out.
    "number of categorical splits times categories",
    1 << 28,
    "Train fewer or smaller trees, or merge the rare categories.",
)
INTERVAL_LIMIT = Limit(
    "number of ends of the ranges that its splits test",
    1 << 20,
    "Give a column either to an encoder or to the model as a number, or use treecomp.sklearn.compile.",
)
PATH_FEATURE_LIMIT = Limit(
    "number of distinct features on a path, for SHAP values against a background,",
    4096,
    "Train it with a max_depth within the limit, or use its plain SHAP values.",
)
EXPANDED_SPLIT_LIMIT = Limit(
    "number of splits, with its symmetric trees written out for SHAP values,",
    SPLIT_LIMIT.maximum,
    "Ask the trainer for them.",
)
