"""Nothing is timed before its answers are known to be right."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.boosters import Trainer
from benchmarks.datasets import Array


class WrongAnswerError(Exception):
    pass


def require(holds: object, fault: str) -> None:
    if not holds:
        raise WrongAnswerError(fault)


def same_bits(found: Array, expected: Array) -> bool:
    return (found.shape, found.dtype, found.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def check_models(models: Mapping[str, Any], trainer: Trainer, rows: Array, workload: str) -> None:
    """Raw scores have the trainer's bits. Predictions go through `exp`, and may differ in their last two."""
    raw, final = trainer.raw_scores(rows), trainer.predict(rows)
    for target, model in models.items():
        same = same_bits(model.predict(rows, raw_score=True), raw)
        require(same, f"{workload} for {target}: raw scores differ from the trainer's")
        found = model.predict(rows)
        close = found.shape == final.shape and (abs(found - final) <= 4 * np.spacing(abs(final))).all()
        require(close, f"{workload} for {target}: predictions differ from the trainer's")
