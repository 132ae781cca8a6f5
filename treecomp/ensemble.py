"""Many compiled models that score as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, overload

from treecomp.building.sources import Name
from treecomp.calls.description import all_feature_names
from treecomp.calls.trainer_options import Options, translate_for_ensemble
from treecomp.forest import Array
from treecomp.inputs import Matching, Unseen
from treecomp.model import Model
from treecomp.portable import CompiledBase
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.forks import cached_property
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.background import Background, as_background, make_background, values_against
from treecomp.runtime.ensemble import statistics
from treecomp.runtime.ensemble.routed_shap import RoutedExplainer
from treecomp.runtime.ensemble.routing import Router
from treecomp.runtime.ensemble.scorer import EnsembleScorer
from treecomp.runtime.ensemble.shap import KindOf, explain_blend
from treecomp.runtime.members import Members
from treecomp.runtime.results import without_single_axis
from treecomp.runtime.variants import Variants, scorer_of


class Ensemble(CompiledBase):
    """Models from `treecomp.compile_many`. Results are float64, with a last axis for several outputs.

    The methods take `X`, `raw_score`, `columns`, `unseen` and `n_jobs` as `Model.predict` does, and the
    trainers' spellings of those.
    """

    def __init__(self, members: Members) -> None:
        super().__init__(members)
        self._scorers = Variants(members, EnsembleScorer)
        self._member_count = float(len(members.selectors))
        # A model learns the layout of its input, so it is kept for the next call.
        self._model_at = cache(lambda index: Model(members.single(index)))
        self._scorer_at = cache(lambda index: scorer_of(members.single(index)))

    @property
    def names(self) -> tuple[Name, ...]:
        """The members' names, in order: the keys of a dict of sources, or the positions in a list."""
        assert self._members.names is not None
        return self._members.names

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns that the members need between them. None if a member has no names for its features."""
        return all_feature_names(self._members.schemas)

    def __len__(self) -> int:
        return len(self.names)

    def keys(self) -> tuple[Name, ...]:
        """Return `names`. With it, `{**ensemble}` is a dict of the members."""
        return self.names

    def __iter__(self) -> Iterator[Name]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self._members.by_name

    @overload
    def __getitem__(self, names: Name) -> Model: ...
    @overload
    def __getitem__(self, names: Iterable[Name]) -> Model | Ensemble: ...
    def __getitem__(self, names: Name | Iterable[Name]) -> Model | Ensemble:
        """Return the member of that name, or for a list of names an ensemble of those, in that order."""
        if isinstance(names, str) or not isinstance(names, Iterable):
            return self.member(names)
        return Ensemble(self._members.subset(self._members.by_name.distinct_indices(names)))

    def member(self, name: Name) -> Model:
        """Return one member as a model of its own."""
        return self._model_at(self._members.by_name.index(name))

    def predict(
        self,
        /,
        X: Any,
        *,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return every member's predictions, of shape (rows, members). A member's are contiguous."""
        options = self._options(X, raw_score, columns, unseen, n_jobs, trainer_options)
        each = self._score(X, options, EnsembleScorer.each)
        return without_single_axis(each.transpose(1, 0, 2))

    def predict_sum(
        self,
        /,
        X: Any,
        *,
        weights: Any = None,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Sum the members' predictions, in member order. `weights` is a list, or a dict by name."""
        options = self._options(X, raw_score, columns, unseen, n_jobs, trainer_options)
        checked = None if weights is None else self._members.by_name.weights(weights)
        return self._score(X, options, EnsembleScorer.weighted_sum, checked, 1.0)

    def predict_mean(
        self,
        /,
        X: Any,
        *,
        weights: Any = None,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return `predict_sum` divided by the sum of the weights."""
        options = self._options(X, raw_score, columns, unseen, n_jobs, trainer_options)
        if weights is None:
            return self._score(X, options, EnsembleScorer.weighted_sum, None, self._member_count)
        return self._score(X, options, EnsembleScorer.weighted_sum, *self._weights_and_total(weights))

    @in_default_float_mode
    def predict_quantiles(
        self,
        /,
        X: Any,
        quantiles: Any,
        *,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return `numpy.quantile` across the members: (rows, quantiles), or (rows,) for a single number."""
        quantiles = statistics.checked_quantiles(quantiles)
        options = self._options(X, raw_score, columns, unseen, n_jobs, trainer_options)
        summarize = partial(statistics.quantiles_of, quantiles=quantiles.reshape(-1))
        values = self._score(X, options, EnsembleScorer.summarized, summarize, quantiles.size)
        return without_single_axis(values if quantiles.ndim else values[:, 0])

    @in_default_float_mode
    def predict_std(
        self,
        /,
        X: Any,
        *,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return `numpy.std` across the members, which divides by their number."""
        options = self._options(X, raw_score, columns, unseen, n_jobs, trainer_options)
        values = self._score(X, options, EnsembleScorer.summarized, statistics.deviation_of, 1)
        return without_single_axis(values[:, 0])

    def predict_routed(
        self,
        /,
        X: Any,
        keys: Any,
        *,
        default: Name | float | None = None,
        raw_score: bool = False,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
        **trainer_options: Any,
    ) -> Array:
        """Return, for each row, the prediction of the member that its key names.

        `keys` has one for each row, or is the name of their column. A row with an unknown or missing key is
        an error, unless `default` is the name of the member that takes it, or NaN.
        """
        if trainer_options:
            raw_score, columns, _, n_jobs = self._options(
                X, raw_score, columns, unseen, n_jobs, trainer_options
            )
        return self._routers.run(
            Router.predict, X, columns, unseen, keys, default, raw_score, columns, unseen, n_jobs, keys=keys
        )

    @in_default_float_mode
    def explain(
        self,
        X: Any,
        *,
        weights: Any = None,
        background: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return the SHAP values of `predict_mean(X, raw_score=True)`, of shape (rows, features + 1).

        The features are `feature_names`, or the columns of `X` where those are taken by position. The bias
        comes last. The result is sparse where that of every member is. `background` is as in `Model.explain`.
        """
        weights = self._members.by_name.mean_weights(weights)
        options = CallOptions(True, columns, unseen, n_jobs)
        kind_of = self._kinds_against(background, columns, unseen)

        def explain(members: Members, rows: Any) -> Any:
            return explain_blend(members, self.feature_names, rows, weights, kind_of, options)

        return self._variants.run(explain, X, columns, unseen)

    @in_default_float_mode
    def explain_routed(
        self,
        X: Any,
        keys: Any,
        *,
        default: Name | float | None = None,
        background: Any = None,
        columns: Matching = "name",
        unseen: Unseen = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return the SHAP values of `predict_routed(X, keys, raw_score=True)`, laid out as `explain` does.

        A feature that a row's member lacks has 0. Each member is compared with all the rows of `background`.
        """
        options = CallOptions(True, columns, unseen, n_jobs)
        kind_of = self._kinds_against(background, columns, unseen)
        return self._routed_explainers.run(
            RoutedExplainer.explain, X, columns, unseen, keys, default, kind_of, options, keys=keys
        )

    @in_default_float_mode
    def background(
        self, rows: Any, *, weights: Any = None, columns: Matching = "name", unseen: Unseen = None
    ) -> Background:
        """Return what `Model.background` does. Each member reduces the rows when it first needs them."""
        return make_background(rows, weights, self._members, columns, unseen)

    def _kinds_against(self, given: Any, columns: Matching, unseen: Unseen) -> KindOf:
        background = as_background(given, self._members, columns, unseen)
        return lambda index: values_against(
            background, self._members.selectors[index], self._scorer_at(index)
        )

    def _score(self, X: Any, options: CallOptions, method: Callable[..., Array], *arguments: Any) -> Array:
        return self._scorers.run(method, X, options.columns, options.unseen, *arguments, options)

    def _options(
        self,
        X: Any,
        raw_score: bool,
        columns: Matching,
        unseen: Unseen,
        n_jobs: int | None,
        trainer_options: Options,
    ) -> CallOptions:
        if trainer_options:
            raw_score, columns, n_jobs = translate_for_ensemble(
                trainer_options, self._members, X, raw_score, columns, n_jobs
            )
        return CallOptions(bool(raw_score), columns, unseen, n_jobs)

    @in_default_float_mode
    def _weights_and_total(self, weights: Any) -> tuple[Array, float]:
        checked = self._members.by_name.mean_weights(weights)
        return checked, float(checked.sum())

    @cached_property
    def _routers(self) -> Variants[Router]:
        return Variants(self._members, Router)

    @cached_property
    def _routed_explainers(self) -> Variants[RoutedExplainer]:
        return Variants(self._members, partial(RoutedExplainer, feature_names=self.feature_names))

    @cached_property
    def _variants(self) -> Variants[Members]:
        return Variants(self._members, lambda members: members)

    def __repr__(self) -> str:
        targets = ", ".join(map(str, self._members.targets))
        return f"<treecomp.Ensemble: {len(self):,} members, built for {targets}>"
