"""Compare a compiled model's answers with its trainer's.

A later release of a library may predict by steps that no importer knows. So a live object from a release
newer than the tested ones must answer a sample of probes as its compiled model does. Every function that
compiles live objects calls `check_untested_release`, on a cache hit too: a key has only the saved bytes.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from treecomp.building.jobs import SourceJob
from treecomp.cache.disk import Cache
from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Forest, Label, Link, Schema
from treecomp.forest.label_lists import usual_labels
from treecomp.forest.probes import probe_rows
from treecomp.forest.sample_rows import move_refused_values
from treecomp.importers import read_source
from treecomp.importers.families import family_of, has_untested_steps, untested_family_of
from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.pipelines.structure import Step, is_pipeline, is_search, steps_and_model
from treecomp.runtime.scorer import Scorer
from treecomp.runtime.selector import CodeSelector
from treecomp.targets import Target

_MOST_ROWS = 4096
_MOST_CELLS = 1 << 24
_UNDERFLOW = np.float64(1e-307)


def check_untested_release(source: object, cache: Cache) -> None:
    """Raise if the source is a live object from an untested release, and compiled code answers otherwise."""
    if is_pipeline(source) or is_search(source):
        steps, model = steps_and_model(source)
        check_untested_release(model.estimator, cache)
        check_folded(steps, model, cache)
    family = untested_family_of(source)
    if family is None or family.later_releases is None:
        return
    stored = SourceJob(read_source(source), (Target.host(),), cache).run()
    scorer = Scorer(CodeSelector(stored, cache))
    if fault := _first_fault(source, family.later_releases, scorer, stored.forest):
        title = stored.schema.conventions.title
        installed = sys.modules[family.library].__version__
        tested = ".".join(map(str, family.later_releases.newest_tested))
        raise UnsupportedModelError(
            f"This {type(source).__name__} is from {title} {installed}, which is newer than treecomp knows, "
            f"and its own predict {fault}. Upgrade treecomp, or train the model with {title} {tested}."
        )


def check_folded(steps: Sequence[Step], model: Step, cache: Cache) -> None:
    """Raise if the steps are from an untested release, and their folded model answers otherwise."""
    if not (steps and has_untested_steps()):
        return
    from treecomp.importers.pipelines.folding import fold

    stored = SourceJob(fold(steps, model, read_source(model.estimator)), (Target.host(),), cache).run()
    family = family_of(model.estimator)
    assert family is not None and family.later_releases is not None
    predict = family.later_releases.predict

    def predict_behind_steps(estimator: Any, rows: Any, raw_score: bool) -> Any:
        if names := stored.schema.feature_names:
            rows = import_module("pandas").DataFrame(rows, columns=names).infer_objects()
        for step in steps:
            rows = step.estimator.transform(rows)
        return predict(estimator, rows, raw_score)

    rules = replace(family.later_releases, predict=predict_behind_steps)
    if fault := _first_fault(model.estimator, rules, Scorer(CodeSelector(stored, cache)), stored.forest):
        raise UnsupportedModelError(
            f"This Pipeline is from a release of scikit-learn that is newer than treecomp knows, and its own "
            f"predict {fault}. Upgrade treecomp, or give the Pipeline to treecomp.sklearn.compile."
        )


def _first_fault(original: object, rules: LaterReleases, scorer: Scorer, forest: Forest) -> str | None:
    """Say what the original's `predict` does that the compiled model does not, if anything."""
    schema = forest.schema
    for codes in probe_rows(forest, min(_MOST_ROWS, _MOST_CELLS // schema.feature_count)):
        rows = _with_labels(_only_accepted(codes, forest) if schema.steps else codes, schema)
        for raw in (True, False):
            actual = scorer.predict(rows, raw, 0, None, "name", None, n_jobs=1)
            try:
                # The rows lack the names from training, and have extreme values.
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    answers = rules.predict(original, rows, raw)
            except Exception as error:  # It runs the library's own code, which may raise anything.
                return f"fails on the rows that would check it ({error!r:.200})"
            if answers is not None and not _agree(actual, answers, forest, raw):
                return "gives other answers than compiled code would"
    return None


def _only_accepted(codes: Array, forest: Forest) -> Array:
    """Return the rows that a folded Pipeline takes, with a known label in each column that has labels."""
    random = np.random.default_rng(0)
    for feature, labels in usual_labels(forest.schema).items():
        codes[:, feature] = random.integers(len(labels), size=len(codes))
    move_refused_values(codes, forest)
    is_known = np.ones(len(codes), bool)
    for feature, labels in usual_labels(forest.schema).items():
        is_known &= np.isin(codes[:, feature], range(len(labels)))
    return codes[is_known]


def _with_labels(codes: Array, schema: Schema) -> Array:
    """Return the rows with labels in place of codes, where the trainer reads those from an array."""
    if not schema.takes_labels_in_arrays:
        return codes
    rows = codes.astype(object)
    for feature in schema.hashed_features:
        rows[:, feature] = codes[:, feature].astype(np.int64)
    for feature, labels in enumerate(schema.category_labels or ()):
        if labels:
            label_of_code: dict[float, Label] = dict(enumerate(labels))
            missing = None if feature in schema.features_with_null_category else np.nan
            unseen = _unseen_label(labels)
            rows[:, feature] = [
                missing if np.isnan(code) else label_of_code.get(code, unseen) for code in codes[:, feature]
            ]
    return rows


def _unseen_label(labels: Any) -> Label:
    """Return a label that is greater than all these, and of their kind."""
    greatest = max(labels)
    return f"{greatest}?" if isinstance(greatest, str) else 2 * abs(greatest) + 1


def _agree(actual: Array, answers: Array | list[Array], forest: Forest, raw: bool) -> bool:
    # A classifier gives a list for several targets, and both probabilities where a model gives the second.
    expected = np.hstack(answers) if isinstance(answers, list) else np.asarray(answers)
    if expected.ndim > actual.ndim:
        expected = expected[:, -1]
    is_exact = raw or forest.link is Link.IDENTITY
    # NumPy adds up a softmax's terms in another order, and each can move the last bit.
    allowed_ulps = 0 if is_exact else forest.schema.conventions.prediction_ulps + forest.output_count
    return actual.shape == expected.shape and not len(
        differing_rows(actual, expected, forest.link, allowed_ulps)
    )


def differing_rows(actual: Array, expected: Array, link: Link, allowed_ulps: int) -> Array:
    """Return the indices of the rows in which some value is further off than allowed. NaN equals NaN."""
    magnitudes = np.abs(expected)
    if link is Link.EXPECTILES and expected.ndim == 2:
        # Expectiles are running sums, so an ulp of the largest can reach the smallest.
        magnitudes = magnitudes.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        is_near = np.abs(actual - expected) <= allowed_ulps * np.spacing(magnitudes)
        if allowed_ulps:  # Where `exp` underflows, some give the least normal number and others 0.
            is_near |= np.abs(actual - expected) <= _UNDERFLOW
    both_nan = np.isnan(actual) & np.isnan(expected)
    agrees = is_near | (actual == expected) | both_nan  # Equal infinities are not near each other.
    return np.flatnonzero(~agrees.reshape(len(agrees), -1).all(axis=1))
