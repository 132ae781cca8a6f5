"""The trainers' spellings of the options of `predict`, translated to ours.

    output_margin=True, iteration_range=(2, 10)   is   raw_score=True, start_iteration=2, num_iteration=8

Every spelling works on the models of every library. `translate` is on the path of one-row calls, so it
works on plain values: making an object of the arguments would take longer than the prediction.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.importers.missing import missing_marker, same_marker
from treecomp.inputs import Matching
from treecomp.runtime.members import Members

Options = dict[str, Any]

_OUR_NAMES = ("raw_score", "start_iteration", "num_iteration", "base_margin", "columns", "unseen", "n_jobs")
_THREAD_COUNTS = frozenset({"num_threads", "num_thread", "nthread", "nthreads", "thread_count"})
_TREE_BOUNDS = ("ntree_start", "ntree_end")  # CatBoost's two halves of `iteration_range`.
# These ask for another result than scores in their usual shape. See `other_results.py`.
RESULT_OPTIONS = frozenset(
    {"pred_leaf", "pred_contrib", "pred_contribs", "pred_interactions", "strict_shape"}
)
_IGNORED = frozenset(
    {
        "verbose",
        "verbosity",
        "data_has_header",  # This and the next are for a path as the data, which is refused.
        "precise_float_parser",
        "pred_early_stop_freq",  # This and the next do nothing without `pred_early_stop`.
        "pred_early_stop_margin",
        "predict_disable_shape_check",  # Rows of the wrong width are still refused, with the remedy.
    }
)
# Accepted when switched off. Each has the cause and the remedy.
_UNSUPPORTED = {
    "approx_contribs": "treecomp computes only exact SHAP values. Leave it out to get those.",
    "pred_early_stop": "treecomp runs every tree. Leave it out, or use fewer trees with num_iteration.",
    "training": "treecomp drops no trees at random, as DART does in training. Leave it out.",
    "ntree_limit": "XGBoost 2.0 removed it. Give iteration_range=(0, n), where n counts boosting rounds.",
}
_TRAINER_NAMES = frozenset(
    {"data", "output_margin", "predict_type", "iteration_range", "validate_features", "missing"}
).union(
    _TREE_BOUNDS, {"prediction_type", "task_type"}, _THREAD_COUNTS, RESULT_OPTIONS, _IGNORED, _UNSUPPORTED
)
_LIGHTGBM_SPELLINGS_OF_FALSE = ("false", "-")


def translate(
    trainer_options: Options,
    members: Members,
    X: Any,
    raw_score: bool,
    start_iteration: int,
    num_iteration: int | None,
    columns: Matching,
    n_jobs: int | None,
) -> tuple[Any, bool, int, int | None, Matching, int | None, bool]:
    """Return the arguments from `X` on, changed as the options ask, and whether a result option is on."""
    wants_other_result = False
    for name in trainer_options:
        value = trainer_options[name]
        if name == "output_margin":
            if raw_score and not value:
                raise _conflict(name, value, "raw_score", raw_score)
            raw_score = value
        elif name == "iteration_range":
            start_iteration, num_iteration = _iterations(value, start_iteration, num_iteration)
        elif name in _TREE_BOUNDS:
            bounds = [trainer_options.get(half, 0) for half in _TREE_BOUNDS]
            start_iteration, num_iteration = _iterations(bounds, start_iteration, num_iteration)
        elif name == "prediction_type":
            raw_score = _is_raw_formula_value(value)
        elif name in _THREAD_COUNTS:
            n_jobs = _thread_count(name, value, n_jobs)
        elif name == "validate_features":
            columns = _matching(value, columns, X)
        elif name == "predict_type":
            raw_score = _is_margin(value, raw_score, trainer_options)
        elif name in RESULT_OPTIONS:
            wants_other_result = wants_other_result or bool(value)
        elif name == "data":
            X = _rows(value, X)
        elif name == "missing":
            _check_missing(value, members)
        elif name == "task_type":
            if value != "CPU":
                raise InputError(
                    f"task_type={value!r} is not supported: treecomp runs on the CPU. Leave it out."
                )
        elif name in _UNSUPPORTED:
            if value and str(value).lower() not in _LIGHTGBM_SPELLINGS_OF_FALSE:
                raise InputError(f"{name}={value!r} is not supported: {_UNSUPPORTED[name]}")
        elif name not in _IGNORED:
            raise TypeError(f"predict() {_unknown_option(name)}")
    return X, raw_score, start_iteration, num_iteration, columns, n_jobs, wants_other_result


def translate_for_ensemble(
    trainer_options: Options, members: Members, X: Any, raw_score: bool, columns: Matching, n_jobs: int | None
) -> tuple[bool, Matching, int | None]:
    """Return `raw_score`, `columns` and `n_jobs`, and refuse what only a single model can do."""
    _, raw_score, start_iteration, num_iteration, columns, n_jobs, wants_other_result = translate(
        trainer_options, members, X, raw_score, 0, None, columns, n_jobs
    )
    if wants_other_result:
        name = next(name for name in trainer_options if name in RESULT_OPTIONS and trainer_options[name])
        remedy = "Call ensemble.explain, or give" if "contrib" in name else "Give"
        raise InputError(f"An ensemble takes no {name}. {remedy} it to the predict of ensemble.member(name).")
    if start_iteration or num_iteration:
        raise InputError(
            "An ensemble takes no iteration_range, since its members may differ in length. "
            "Give it to the predict of ensemble.member(name), or compile slices of the Boosters."
        )
    return raw_score, columns, n_jobs


def check_names(trainer_options: Iterable[str]) -> None:
    """Raise a TypeError for a name that is no trainer's. The caller adds which function was called."""
    for name in trainer_options:
        if name not in _TRAINER_NAMES:
            raise TypeError(_unknown_option(name))


def _unknown_option(name: str) -> str:
    message = f"got an unexpected keyword argument {name!r}"
    if name in _OUR_NAMES:  # It is spelt right, but only a single model takes it.
        return message
    similar = get_close_matches(name, [*_OUR_NAMES, *sorted(_TRAINER_NAMES)], n=1)
    return f"{message}. Did you mean {similar[0]!r}?" if similar else message


def _conflict(name: str, value: object, other_name: str, other_value: object) -> InputError:
    return InputError(f"{name}={value!r} conflicts with {other_name}={other_value!r}. Give only one of them.")


def _iterations(bounds: Any, start_iteration: int, num_iteration: int | None) -> tuple[int, int | None]:
    """Return the first iteration and the count for a range, whose end of 0 is the model's end.

    (0, 0) is the default, so a wrapper's model stops at its best.
    """
    if bounds is None:
        return start_iteration, num_iteration
    try:
        start, stop = bounds
        start = operator.index(start)
        stop = operator.index(stop)
    except (TypeError, ValueError):
        raise InputError(
            f"iteration_range must be two whole numbers, such as (0, 10), not {bounds!r}."
        ) from None
    if 0 <= start < stop:
        count = stop - start
    elif start < 0 or stop < 0:
        raise InputError(f"iteration_range=({start}, {stop}) is negative. An end of 0 means the model's end.")
    elif stop > 0:
        raise InputError(f"iteration_range=({start}, {stop}) is empty. Give an end above its start.")
    elif start > 0:
        count = None
    else:
        return start_iteration, num_iteration
    if start_iteration != 0 and start_iteration != start:
        raise _conflict("iteration_range", (start, stop), "start_iteration", start_iteration)
    if num_iteration is not None and num_iteration != count:
        raise _conflict("iteration_range", (start, stop), "num_iteration", num_iteration)
    return start, count


def _thread_count(name: str, value: Any, n_jobs: int | None) -> int | None:
    if value is None:
        return n_jobs
    try:
        count = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, or 0 for the default, not {value!r}.") from None
    if count <= 0:  # LightGBM's Booster takes all of these for the default.
        return n_jobs
    if n_jobs is not None and n_jobs != count:
        raise InputError(f"{name}={count} conflicts with the {n_jobs!r} threads of another option. Give one.")
    return count


def _matching(validate_features: object, columns: Matching, X: object) -> Matching:
    """Return how to match columns. Without their check of the names, both trainers take them in order."""
    if validate_features:
        if columns == "position":
            raise _conflict("validate_features", validate_features, "columns", columns)
        return columns
    if type(X) is np.ndarray and X.dtype.names is None:
        return columns  # It has no names to ignore, and the default is the quickest.
    if isinstance(X, Mapping | list | tuple):
        return columns  # The order of a dict's keys is an accident, and no trainer goes by it.
    return "position" if columns == "name" else columns


def _is_margin(predict_type: object, raw_score: bool, trainer_options: Options) -> bool:
    if predict_type not in ("value", "margin"):
        raise InputError(f"predict_type={predict_type!r} is no type of prediction. Use 'value' or 'margin'.")
    is_margin = predict_type == "margin"
    output_margin = trainer_options.get("output_margin", is_margin)
    if bool(output_margin) != is_margin:
        raise _conflict("predict_type", predict_type, "output_margin", output_margin)
    if raw_score and not is_margin:
        raise _conflict("predict_type", predict_type, "raw_score", raw_score)
    return is_margin


def _is_raw_formula_value(prediction_type: object) -> bool:
    if prediction_type != "RawFormulaVal":
        raise InputError(
            f"A Model takes no prediction_type={prediction_type!r}, only 'RawFormulaVal'. Leave it out "
            "to get predictions, or call the estimator that treecomp.sklearn.compile returns."
        )
    return True


def _rows(data: Any, X: Any) -> Any:
    if X is not None:
        raise InputError("The rows are given twice, as X and as data. Leave out data.")
    return data


def _check_missing(missing: Any, members: Members) -> None:
    """Refuse a marker for missing values other than the one that was compiled into the model."""
    marker = None if missing is None else missing_marker(missing)
    for selector in members.selectors:
        compiled = selector.stored.schema.missing_value
        if not same_marker(marker, compiled):
            raise InputError(
                f"missing={missing!r} is not what the model was compiled with, which is "
                f"{'NaN' if compiled is None else compiled}. Put NaN in place of the missing values and "
                f"leave the option out, or for XGBoost use treecomp.compile(source, missing={missing!r})."
            )
