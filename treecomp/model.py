"""One compiled model."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from treecomp.artifact.metadata import Metadata, metadata_text
from treecomp.building.jobs import SourceJob
from treecomp.cache.disk import Cache
from treecomp.calls import description
from treecomp.calls.explanation import make_explanation
from treecomp.calls.other_results import in_strict_shape, task_of
from treecomp.calls.trainer_options import Options, translate
from treecomp.errors import InputError
from treecomp.forest import Array, Classes
from treecomp.importers import read_source
from treecomp.inputs import Matching, Unseen
from treecomp.portable import CompiledBase
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime import results
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.background import (
    Background,
    as_background,
    make_background,
    reduce_now,
    values_against,
)
from treecomp.runtime.checking import check_untested_release
from treecomp.runtime.members import Members
from treecomp.runtime.shap_kinds import Interactions, chosen_features
from treecomp.runtime.variants import scorer_of
from treecomp.targets import Targets, parse_targets

_MOST_CHOICES_OF_FEATURES = 16
_FIRST_ITERATION = 0  # CPython has one such int, and testing for it is quicker than for a type and a value.


class Model(CompiledBase):
    """A compiled model, from `treecomp.compile` or `treecomp.load`. Any number of threads may share it."""

    def __init__(self, members: Members) -> None:
        super().__init__(members)
        (self._selector,) = members.selectors
        self._schema = self._selector.stored.schema
        self._scorer = scorer_of(members)
        self._interactions = BoundedCache[Sequence[int], Interactions](
            _MOST_CHOICES_OF_FEATURES, Interactions
        )

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The features' names in order, as the trainer stored them. None if it was given no names."""
        return self._schema.feature_names

    @property
    def categories(self) -> description.LabelsByFeature | None:
        """A new dict of each feature's labels in code order, by its name, or its position if it has none.

        Features without labels are left out. It is None if the model does not say which feature owns which.
        """
        return description.categories(self._schema)

    @property
    def classes(self) -> Classes | None:
        """A classifier's classes, in the order of its `classes_`. None if the source does not have them.

        With several targets, scikit-learn has a tuple for each. A class that is neither text nor a number,
        such as a date, is given as its text.
        """
        return self._schema.classes

    @property
    def metadata(self) -> dict[str, Any]:
        """A new dict of what `treecomp.compile` was given as `metadata`. It is empty if there was none."""
        return dict(json.loads(self._selector.stored.metadata))

    @property
    def n_features(self) -> int:
        """How many features a row has, whether or not a tree uses them."""
        return self._schema.feature_count

    @property
    def n_outputs(self) -> int:
        """How many raw scores a row gets: one for each class or target, but one for a binary classifier."""
        return description.plan_or_forest(self._selector.stored).output_count

    @property
    def n_iterations(self) -> int:
        """How many boosting rounds the model holds, with any that came after its best."""
        return description.plan_or_forest(self._selector.stored).iteration_count

    def predict(
        self,
        /,
        X: Any = None,
        *,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        base_margin: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return what the trainer's `Booster.predict` would, with its shape and dtype.

        `X` is an array, a list, a dict, a frame or a sparse matrix. `raw_score` skips the link function.
        `start_iteration` and `num_iteration` choose a range of boosting rounds. `base_margin`, for XGBoost,
        replaces the base score, row by row. Named columns are matched by name, unless `columns` is
        "position". `unseen` is "missing" or "error", for category labels that training did not see; by
        default they do what they do in the trainer. `n_jobs` is the most threads to use; by default, all
        that the process is allowed.

        `trainer_options` are the trainers' own spellings, such as `pred_leaf`, `pred_contrib`,
        `pred_interactions`, `num_threads`, `output_margin`, `iteration_range`, `validate_features`, and
        `data` for `X`.
        """
        if trainer_options:
            X, raw_score, start_iteration, num_iteration, columns, n_jobs, wants_other_result = translate(
                trainer_options, self._members, X, raw_score, start_iteration, num_iteration, columns, n_jobs
            )
            if wants_other_result:
                return self._other_result(
                    X,
                    trainer_options,
                    raw_score=raw_score,
                    start_iteration=start_iteration,
                    num_iteration=num_iteration,
                    base_margin=base_margin,
                    columns=columns,
                    unseen=unseen,
                    n_jobs=n_jobs,
                )
        scorer = self._scorer
        if base_margin is not None:
            options = CallOptions(bool(raw_score), columns, unseen, n_jobs)
            sums = scorer.run("scores", X, start_iteration, num_iteration, options, base_margin)
            return results.without_single_axis(sums)
        # The plainest call goes straight to native code, which spares a tenth of the time that a row takes.
        if (
            start_iteration is _FIRST_ITERATION
            and num_iteration is None
            and columns == "name"
            and unseen is None
            and (n_jobs is None or (type(n_jobs) is int and n_jobs > 0))
        ):
            entry = scorer.raw_entry if raw_score else scorer.final_entry
            scores = entry(X)
            if scores is not None:
                return scores
        return scorer.predict(X, raw_score, start_iteration, num_iteration, columns, unseen, n_jobs)

    def predict_leaves(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Array:
        """Return the trainer's own number of the leaf that each row reaches in each tree: its `pred_leaf`."""
        options = CallOptions(True, columns, unseen, n_jobs)
        leaves = self._scorer.run("leaves", X, start_iteration, num_iteration, options)
        is_flat = self._schema.conventions.leaves_of_one_tree_are_flat
        return results.without_single_axis(leaves) if is_flat else leaves

    def explain(
        self,
        X: Any,
        *,
        background: Any = None,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        base_margin: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return exact SHAP values, laid out like the trainer's `pred_contrib`.

        Each output has a value per feature and then the bias, and these sum to its raw score. They are the
        trainer's path-dependent values, unless `background` gives rows to compare with, or the result of the
        method `background`. The bias is then the mean raw score of all those rows.

        The result is an array, but sparse where LightGBM's is: for sparse `X`. The other options are those
        of `predict`.
        """
        if background is not None and base_margin is not None:
            raise InputError(
                "base_margin does not go with a background, whose own margins are unknown. Leave it out: "
                "it would change only the bias."
            )
        background = as_background(background, self._members, columns, unseen)
        kind = values_against(background, self._selector, self._scorer)
        options = CallOptions(True, columns, unseen, n_jobs)
        values = self._scorer.explain(kind, X, start_iteration, num_iteration, options, base_margin)
        return results.lay_out_shap_values(values, self._selector.kernel(kind.task).plan, self._schema, X)

    @in_default_float_mode
    def background(
        self, rows: Any, *, weights: Any = None, columns: Matching = "name", unseen: Unseen = None
    ) -> Background:
        """Reduce the rows once, for the option `background` of many calls. `weights` has one for each row."""
        background = make_background(rows, weights, self._members, columns, unseen)
        reduce_now(background, self._selector, self._scorer)
        return background

    def explain_interactions(
        self,
        X: Any,
        *,
        features: Any = None,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        base_margin: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Array:
        """Return path-dependent SHAP interaction values, laid out like XGBoost's `pred_interactions`.

        The shape is (rows, features + 1, features + 1), with an axis of outputs after the rows if there are
        several. The bias is in the last corner. `features` lists names or positions, and keeps only the lines
        and columns of those, in that order. The other options are those of `predict`.
        """
        kind = self._interactions[chosen_features(features, self._schema)]
        options = CallOptions(True, columns, unseen, n_jobs)
        values = self._scorer.explain(kind, X, start_iteration, num_iteration, options, base_margin)
        output_count = values.shape[1] // kind.side**2
        outputs = (output_count,) if output_count > 1 else ()
        return values.reshape(len(values), *outputs, kind.side, kind.side)

    def explanation(
        self,
        X: Any,
        *,
        background: Any = None,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        base_margin: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return the result of `explain` as a `shap.Explanation`, with the features' names and values."""
        explain = partial(
            self.explain,
            background=background,
            start_iteration=start_iteration,
            num_iteration=num_iteration,
            base_margin=base_margin,
            n_jobs=n_jobs,
        )
        return make_explanation(explain, self._schema, X, columns, unseen)

    def _other_result(
        self, X: Any, trainer_options: Options, *, raw_score: bool, base_margin: Any, **options: Any
    ) -> Array:
        """Call the method that the trainer's options ask for. `options` are those that every method takes."""
        task = task_of(trainer_options)
        if task == "leaves":
            result = self.predict_leaves(X, **options)
        elif task == "explain":
            result = self.explain(X, base_margin=base_margin, **options)
        elif task == "interactions":
            result = self.explain_interactions(X, base_margin=base_margin, **options)
        else:
            result = self.predict(X, raw_score=raw_score, base_margin=base_margin, **options)
        if trainer_options.get("strict_shape"):
            return in_strict_shape(result, task, self._selector, options)
        return result

    def __repr__(self) -> str:
        schema = self._schema
        targets = ", ".join(map(str, self._members.targets)) or "no target"
        return f"<treecomp.Model: {schema.library}, {schema.feature_count} features, built for {targets}>"


@in_default_float_mode
def compile(
    source: Any,
    *,
    target: Targets = "native",
    cache: bool | str | os.PathLike[str] = True,
    missing: float | None = None,
    metadata: Metadata | None = None,
) -> Model:
    """Compile a LightGBM, XGBoost, CatBoost or scikit-learn tree model, or a Pipeline that ends in one.

    `source` is a path, an MLflow folder, the model's text or bytes, an open file, a Booster or a fitted
    estimator. A Pipeline's steps are folded into the splits, so the model takes the Pipeline's own input.
    `target` is a CPU name, a `Target`, or a list of them. `cache` is a folder, or False for none.
    `missing`, for XGBoost, is a number that marks a missing value besides NaN. Its files do not store that.
    `metadata` is a dict of your own JSON, such as a version, which stays with the model.
    """
    targets = parse_targets(target)
    metadata_json = metadata_text(metadata)
    opened_cache = Cache.open(cache)
    stored = SourceJob(read_source(source), targets, opened_cache, missing).run()
    check_untested_release(source, opened_cache)
    return Model(Members.of([stored], opened_cache).with_metadata(metadata_json))
