"""Stand-ins for scikit-learn's own tree models.

Compiled code gives the raw scores. The steps from those to probabilities and labels are scikit-learn's, in
NumPy and in its order, so that the last bits and the ties come out the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import is_classifier

from treecomp.calls.trainer_options import Options
from treecomp.errors import InputError
from treecomp.forest import Array, Link
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.importers import Source, read_source
from treecomp.importers.sklearn.estimators import is_fitted, kind_of
from treecomp.importers.sklearn.model import FOR_STAND_IN
from treecomp.importers.sklearn.saved import Kind, from_bytes
from treecomp.inputs.kinds.named_rows import has_named_rows
from treecomp.model import Model
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.libraries import is_sparse
from treecomp.sklearn import columns, finite
from treecomp.sklearn.stand_in import (
    Classifier,
    Regressor,
    StandIn,
    StandInMaker,
    copy_attributes,
    if_original_has_it,
    per_class,
    softmax,
)
from treecomp.sklearn.tags import allows_nan

_OPTIONS = frozenset({"columns", "unseen", "n_jobs"})  # Those of `Model.predict` that keep its meaning.
_ATTRIBUTES_WITH_ESTIMATORS = ("tree_", "estimator_", "estimators_", "init_")
_FITTED_PROPERTIES = ("feature_importances_", "n_iter_")
_PLAIN_TYPES = (np.ndarray, list, dict)


@dataclass(eq=False, repr=False, kw_only=True)
class TreeModel(StandIn):
    """`kind` and `link` are values of `Kind` and `Link`, held as plain text so that pickles name neither."""

    kind: str
    link: str
    link_scale: float
    allows_nan: bool
    allows_infinity: bool

    # Older pickles lack these attributes, and so get the defaults.
    _leaves_allow_nan = False  # GradientBoosting's `apply` takes NaN, although its other methods do not.
    _has_labels = False
    _has_fractional_labels = False  # A label such as 0.2 is another number in float32.
    _has_huge_thresholds = False  # So it matters how an integer above 2^53 is rounded.

    @if_original_has_it
    def apply(self, X: Any, **options: Any) -> Array:
        """Return the leaf that each row reaches in each tree, in the original's shape and dtype."""
        leaves = self._call(self.model.predict_leaves, X, options, self.allows_nan or self._leaves_allow_nan)
        if self.kind == Kind.TREE:
            return leaves[:, 0].astype(np.intp)
        if self.kind == Kind.FOREST:
            return leaves.astype(np.intp)
        if isinstance(self, Classifier):
            leaves = leaves.reshape(len(leaves), self.model.n_iterations, self.model.n_outputs)
        return leaves.astype(np.float64)

    def _raw_scores(self, X: Any, options: Options) -> Array:
        if self._is_behind_steps:
            options.pop("check_input", None)
            _check_option_names(options)
            return self.model.predict(X, raw_score=True, **options)
        if options or type(X) is not np.ndarray or X.dtype.kind not in "fiub" or self._has_fractional_labels:
            return self._call(self.model.predict, X, options, self.allows_nan, raw_score=True)
        if not self.allows_infinity:
            finite.check_finite(X, allows_nan=self.allows_nan)
        return self.model.predict(X, raw_score=True)

    def _call(
        self, method: Callable[..., Array], X: Any, options: Options, allows_nan: bool, **arguments: Any
    ) -> Array:
        """Call a method of the model on the rows as the original reads them. `options` are the user's."""
        rejects_infinity = not self.allows_infinity
        if options:
            if self.kind == Kind.TREE and not options.pop("check_input", True):
                rejects_infinity = False
            _check_option_names(options)
            arguments |= options
        if type(X) not in _PLAIN_TYPES:
            if is_sparse(X):
                self._check_sparse(X)
                return method(X, **arguments)
            if isinstance(X, np.ma.MaskedArray):
                X = X.data  # scikit-learn ignores the mask.

        table = None
        if self._has_labels or self._has_huge_thresholds:
            table = columns.as_table(X, self.model, options)
        if table is not None:
            columns.check_labels(table, self.model)
        if table is None or not self._has_huge_thresholds:
            try:
                return method(
                    self._checked(X, table, options, allows_nan) if rejects_infinity else X, **arguments
                )
            except InputError:
                # The cause may be numerals as text, or an extra column. Looking for those first is slow.
                table = columns.as_table(X, self.model, options)
                if table is None:
                    raise

        numbers = self._numbers(table)
        if rejects_infinity:
            finite.check_finite(numbers, allows_nan=allows_nan)
        return method(columns.with_numbers(table, self.model, numbers.T), **arguments)

    def _checked(self, X: Any, table: Any, options: Options, allows_nan: bool) -> Any:
        """Return the input for the model, unless the original rejects its values."""
        if self._has_labels:
            if table is not None:
                finite.check_finite(self._numbers(table), allows_nan=allows_nan)
            return X
        numbers = finite.as_numbers(X)
        finite.check_finite(numbers, allows_nan=allows_nan)
        if numbers.ndim != 2 or (isinstance(X, list | tuple) and has_named_rows(X)):
            return X
        positions = columns.find_columns(X, self.model, options)
        return numbers if positions is None else numbers[:, positions]

    def _numbers(self, table: Any) -> Array:
        """Return a matrix of the table's numeric features."""
        numeric_columns = columns.take(table, columns.numeric_features(self.model))
        dtype = np.float64 if self.kind == Kind.HISTOGRAM else np.float32
        return finite.as_numbers(numeric_columns, dtype, by_check_array=self._has_huge_thresholds)

    def _check_sparse(self, matrix: Any) -> None:
        """Refuse NaN in a sparse matrix. No tree takes it for missing: most reject it, some send it right."""
        values = matrix.tocsr().data  # In other formats, duplicates add up, or `data` has more.
        if not self.allows_infinity:
            finite.check_finite(values, allows_nan=False)
        elif values.dtype.kind == "f" and np.isnan(values).any():
            raise finite.nan_error()

    @in_default_float_mode
    def _through_link(self, scores: Array) -> Array:
        if self.link == Link.SIGMOID:
            probabilities: Array = expit(self.link_scale * scores)
            return probabilities
        if self.link == Link.SOFTMAX:
            return softmax(scores)
        return np.exp(scores) if self.link == Link.EXP else scores


def _check_option_names(options: Options) -> None:
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(
            f"This estimator has no option {min(unknown)!r}. It takes {', '.join(sorted(_OPTIONS))}. "
            "For the others, call the predict of its `model`."
        )


class CompiledTreeRegressor(Regressor, TreeModel):
    def predict(self, X: Any, **options: Any) -> Array:
        scores = self._raw_scores(X, options)
        return scores if self.link == Link.IDENTITY else self._through_link(scores)


class CompiledForestClassifier(Classifier, TreeModel):
    """For a forest or one tree. With several targets, `classes_` and the probabilities are lists."""

    classes_: Any
    n_outputs_: int

    def predict(self, X: Any, **options: Any) -> Array:
        return self._labels(self._probabilities(X, options))

    def predict_proba(self, X: Any, **options: Any) -> Any:
        return self._probabilities(X, options)

    @in_default_float_mode
    def predict_log_proba(self, X: Any, **options: Any) -> Any:
        probabilities = self._probabilities(X, options)
        return np.log(probabilities) if self.n_outputs_ == 1 else list(map(np.log, probabilities))

    def _labels(self, probabilities: Any) -> Array:
        if self.n_outputs_ == 1:
            labels: Array = self.classes_.take(probabilities.argmax(axis=1))
            return labels
        labels = np.empty((len(probabilities[0]), self.n_outputs_), self.classes_[0].dtype)
        for target, classes in enumerate(self.classes_):
            labels[:, target] = classes.take(probabilities[target].argmax(axis=1))
        return labels

    def _probabilities(self, X: Any, options: Options) -> Any:
        scores = self._raw_scores(X, options)
        if self.n_outputs_ == 1:
            return scores if scores.ndim == 2 else scores[:, None]  # Training may have seen one class.
        ends = np.cumsum([len(classes) for classes in self.classes_])
        return [block.copy() for block in np.split(scores, ends[:-1], axis=1)]


class OneTree(TreeModel):
    """A single tree's methods take `check_input`. Without the check, it scores any value."""

    def apply(self, X: Any, check_input: bool = True, **options: Any) -> Array:
        return super().apply(X, check_input=check_input, **options)


class CompiledDecisionTreeRegressor(OneTree, CompiledTreeRegressor):
    def predict(self, X: Any, check_input: bool = True, **options: Any) -> Array:
        if not check_input:
            options["check_input"] = check_input
        return self._raw_scores(X, options)


class CompiledDecisionTreeClassifier(OneTree, CompiledForestClassifier):
    def predict(self, X: Any, check_input: bool = True, **options: Any) -> Array:
        return self._labels(self.predict_proba(X, check_input, **options))

    def predict_proba(self, X: Any, check_input: bool = True, **options: Any) -> Any:
        if not check_input:
            options["check_input"] = check_input
        return self._probabilities(X, options)


class CompiledBoostingClassifier(Classifier, TreeModel):
    classes_: Array

    def predict(self, X: Any, **options: Any) -> Array:
        scores = self._raw_scores(X, options)
        if scores.ndim == 2:
            class_indices: Array = scores.argmax(axis=1)
        else:
            is_second_class = scores > 0 if self.kind == Kind.HISTOGRAM else scores >= 0
            class_indices = is_second_class.astype(np.intp)
        return self.classes_.take(class_indices)

    def decision_function(self, X: Any, **options: Any) -> Array:
        scores = self._raw_scores(X, options)
        # HistGradientBoosting lays scores out by columns, which decides the order in which NumPy sums a row.
        return np.asfortranarray(scores) if self.kind == Kind.HISTOGRAM else scores

    def predict_proba(self, X: Any, **options: Any) -> Array:
        return per_class(self._through_link(self.decision_function(X, **options)))

    @if_original_has_it
    @in_default_float_mode
    def predict_log_proba(self, X: Any, **options: Any) -> Array:
        logarithms: Array = np.log(self.predict_proba(X, **options))
        return logarithms


class CompiledIsolationForest(TreeModel):
    """Its model's raw score is the total of the path lengths, and `link_scale` is the usual total."""

    _estimator_type = "outlier_detector"  # scikit-learn before 1.6 reads it, and later ones the tags.
    offset_: float

    def predict(self, X: Any, **options: Any) -> Array:
        labels: Array = np.where(self.decision_function(X, **options) < 0, -1, 1)
        return labels

    def decision_function(self, X: Any, **options: Any) -> Array:
        decisions: Array = self.score_samples(X, **options) - self.offset_
        return decisions

    @in_default_float_mode
    def score_samples(self, X: Any, **options: Any) -> Array:
        lengths = self._raw_scores(X, options)
        ratios = lengths / self.link_scale if self.link_scale else np.ones_like(lengths)
        scores: Array = -(2**-ratios)
        return scores


class TreeModelMaker(StandInMaker):
    def claims(self, value: object) -> bool:
        return kind_of(value) is not None

    def is_fitted(self, estimator: Any) -> bool:
        return is_fitted(estimator)

    def sources(self, estimator: Any) -> list[Source]:
        return [replace(read_source(estimator), options={FOR_STAND_IN: True})]

    def make(self, estimator: Any, sources: Sequence[Source], models: Sequence[Model]) -> StandIn:
        saved = from_bytes(sources[0].data)
        head = saved.head
        kind = Kind(head["kind"])
        link_scale = head["link_scale"]
        if kind is Kind.ISOLATION:
            link_scale *= len(estimator.estimators_)
        takes_nan = _takes_nan(estimator, kind)
        stand_in = _stand_in_class(estimator, kind)(
            models[0],
            kind=kind.value,
            link=head["link"],
            link_scale=link_scale,
            allows_nan=takes_nan,
            allows_infinity=takes_nan and kind in (Kind.HISTOGRAM, Kind.ISOLATION),
        )
        labels = [label for labels in head["labels"] or () for label in labels]
        stand_in._has_labels = bool(labels)
        stand_in._has_fractional_labels = any(isinstance(each, float) and each % 1 for each in labels)
        thresholds = np.abs(saved.nodes.threshold)
        is_huge = np.isfinite(thresholds) & (thresholds >= EXACT_INTEGERS)
        stand_in._has_huge_thresholds = kind is not Kind.HISTOGRAM and bool(is_huge.any())
        if kind is Kind.BOOSTING:
            stand_in._leaves_allow_nan = _takes_nan(estimator.estimators_[0, 0], Kind.TREE)

        fitted_names = [name for name in vars(estimator) if name.endswith("_") and not name.startswith("_")]
        kept_names = [name for name in fitted_names if name not in _ATTRIBUTES_WITH_ESTIMATORS]
        copy_attributes(estimator, stand_in, [*kept_names, *_FITTED_PROPERTIES])
        return stand_in


def _stand_in_class(estimator: Any, kind: Kind) -> type[TreeModel]:
    if kind is Kind.ISOLATION:
        return CompiledIsolationForest
    if kind is Kind.TREE:
        return CompiledDecisionTreeClassifier if is_classifier(estimator) else CompiledDecisionTreeRegressor
    if not is_classifier(estimator):
        return CompiledTreeRegressor
    return CompiledForestClassifier if kind is Kind.FOREST else CompiledBoostingClassifier


def _takes_nan(estimator: Any, kind: Kind) -> bool:
    """Return whether dense input may hold NaN. For a tree, release, criterion and constraints decide."""
    if kind in (Kind.TREE, Kind.FOREST):
        tree = estimator if kind is Kind.TREE else estimator.estimators_[0]
        return bool(tree._support_missing_values(np.empty((0, 0))))
    return allows_nan(estimator)
