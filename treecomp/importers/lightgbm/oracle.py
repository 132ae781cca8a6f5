"""A model file in the installed LightGBM."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treecomp.forest import Array, Forest, Link
from treecomp.importers.family import Oracle
from treecomp.importers.lightgbm.text import SIGNATURE
from treecomp.importers.wrappers import installed_release


class LightgbmOracle(Oracle):
    def __init__(self, lightgbm: Any, data: bytes, forest: Forest) -> None:
        if not re.match(SIGNATURE, data):
            raise ValueError("it does not read its own JSON dumps. Name the model's text file with --source")
        if forest.link is Link.ROUNDED_SOFTPLUS and installed_release("lightgbm") >= (3, 3):
            raise ValueError(
                "the release that saved it rounds cross_entropy_lambda otherwise. Verify with that"
            )
        # LightGBM trusts tree_sizes, and ends the process if an editor has changed a byte of the trees.
        lines = (line.rstrip(b" ") for line in data.strip().replace(b"\r\n", b"\n").splitlines())
        text = b"".join(line + b"\n" for line in lines if not line.startswith(b"tree_sizes="))
        self._booster = lightgbm.Booster(model_str=text.decode(errors="replace"))

    def predict(self, rows: Array, *, raw_score: bool) -> Array:
        return np.asarray(self._booster.predict(rows, raw_score=raw_score))

    def fastest_call(self, threads: int) -> Callable[[Array], object]:
        return partial(self._booster.predict, num_threads=threads)
