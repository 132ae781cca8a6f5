"""Copy a fitted estimator, with a stand-in for each tree model that it holds."""

from __future__ import annotations

import os
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import chain, islice
from types import MethodType
from typing import Any

from treecomp.artifact.metadata import Metadata, metadata_text
from treecomp.building.workers import Outcome, compile_sources
from treecomp.cache.disk import Cache
from treecomp.errors import ModelError, TreecompError, UnsupportedModelError, naming
from treecomp.importers import Source, family_table
from treecomp.importers.missing import with_missing
from treecomp.importers.refusals import ANY_LIBRARY
from treecomp.importers.sklearn.estimators import reads_its_trees_itself
from treecomp.model import Model
from treecomp.portable import CompiledBase
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.checking import check_folded, check_untested_release
from treecomp.runtime.members import Members
from treecomp.sklearn.catboost import CatboostMaker
from treecomp.sklearn.finding import Found, find
from treecomp.sklearn.pipelines import attach, find_folds
from treecomp.sklearn.stand_in import StandIn, StandInMaker, mirror
from treecomp.sklearn.tree_models import TreeModelMaker
from treecomp.sklearn.wrappers import WrapperMaker
from treecomp.targets import Targets, parse_targets

_WRAPPER_MAKERS = [WrapperMaker(family.wrappers) for family in family_table().values() if family.wrappers]
MAKERS: tuple[StandInMaker, ...] = (*_WRAPPER_MAKERS, TreeModelMaker(), CatboostMaker())

Replacements = dict[int, Any]  # By the id of an object: what the copy has in its place. deepcopy's "memo".


@in_default_float_mode
def compile(
    estimator: Any,
    *,
    target: Targets = "native",
    cache: bool | str | os.PathLike[str] = True,
    n_jobs: int | None = None,
    missing: float | None = None,
    metadata: Metadata | None = None,
) -> Any:
    """Return a copy of a fitted estimator in which every tree model is compiled. The original is untouched.

    The estimator may be a tree model itself, or hold some at any depth, as a Pipeline or a search does.
    A Pipeline's last steps are folded into its model, as far as they can be.
    The options are those of `treecomp.compile_many`.
    """
    targets = parse_targets(target)
    opened_cache = Cache.open(cache)
    model_of = partial(_model, cache=opened_cache, metadata=metadata_text(metadata))
    found = find(estimator, _ends_the_search)
    originals = _tree_models(estimator, found)

    sources: list[list[Source]] = []
    for path, original, maker in originals:
        with naming(_place(estimator, path)):
            sources.append(maker.sources(original))
            check_untested_release(original, opened_cache)
    outcomes = iter(compile_sources(list(chain(*sources)), targets, opened_cache, n_jobs, missing))

    # What is compiled already never changes, so the copy shares it.
    replacements: Replacements = {
        id(value): value for _, value in found if isinstance(value, StandIn | CompiledBase)
    }
    for (path, original, maker), its_sources in zip(originals, sources, strict=True):
        with naming(_place(estimator, path)):
            models = list(map(model_of, islice(outcomes, len(its_sources))))
            stand_in = maker.make(original, its_sources, models)
            mirror(original, stand_in, is_alone=original is estimator)
        replacements[id(original)] = stand_in
    for path, value in found:
        if isinstance(value, MethodType):
            with naming(_place(estimator, path)):
                replacements[id(value)] = _same_method(value, replacements[id(value.__self__)])
    copied = _copy(estimator, replacements)

    own_sources = {
        id(original): with_missing(first, missing)
        for (_, original, _), (first, *_) in zip(originals, sources, strict=True)
    }
    folds = find_folds(estimator, _ends_the_search, own_sources)
    folded = compile_sources([fold.source for fold in folds], targets, opened_cache, n_jobs)
    for fold, outcome in zip(folds, folded, strict=True):
        with suppress(UnsupportedModelError):  # The steps then run as they are.
            check_folded(fold.folded_steps, fold.model, opened_cache)
            attach(fold, model_of(outcome), replacements)
    return copied


def _maker_of(value: object) -> StandInMaker | None:
    return next((maker for maker in MAKERS if maker.claims(value)), None)


def _is_fitted_tree_model(value: object) -> bool:
    maker = _maker_of(value)
    return maker is not None and maker.is_fitted(value)


def _owner(value: object) -> object:
    """Return a method's object, or else the value. `FunctionTransformer(forest.apply)` holds a method."""
    return value.__self__ if isinstance(value, MethodType) else value


def _ends_the_search(value: object) -> bool:
    return (
        _is_fitted_tree_model(_owner(value))
        or isinstance(value, StandIn | CompiledBase)
        or reads_its_trees_itself(value)
    )


def _tree_models(estimator: object, found: list[Found]) -> list[tuple[str, Any, StandInMaker]]:
    """Return each fitted tree model once, with its path and its maker. Unfitted ones are templates."""
    if maker := _maker_of(estimator):
        return [("", estimator, maker)]  # If it is not fitted, its maker says so.
    by_id: dict[int, tuple[str, Any, StandInMaker]] = {}
    for path, value in found:
        model = _owner(value)
        if (maker := _maker_of(model)) and maker.is_fitted(model):
            by_id.setdefault(id(model), (path, model, maker))
    if not by_id:
        raise ModelError(
            f"There is nothing to compile in this {type(estimator).__name__}: it holds no fitted tree "
            f"estimator of {ANY_LIBRARY} that is not compiled yet. Fit it first. "
            "For a Booster or a file, use treecomp.compile."
        )
    return list(by_id.values())


def _place(estimator: object, path: str) -> str:
    """Return what an error calls a part of the estimator. The whole needs no name."""
    return f"{type(estimator).__name__}{path}" if path else ""


def _model(outcome: Outcome, cache: Cache, metadata: str) -> Model:
    if isinstance(outcome, TreecompError):
        raise outcome
    return Model(Members.of([outcome], cache).with_metadata(metadata))


def _same_method(method: MethodType, stand_in: StandIn) -> Any:
    """Return the stand-in's method of that name. deepcopy would bind the original's function to it."""
    if not hasattr(stand_in, method.__name__):
        raise UnsupportedModelError(
            f"It is the {method.__name__} of a {type(method.__self__).__name__}, and a compiled model has no "
            "such method. Compile the estimator's other parts one by one."
        )
    return getattr(stand_in, method.__name__)


def _copy(estimator: object, replacements: Replacements) -> Any:
    remedy = "Compile the models inside it one by one, and put them in place yourself."
    try:
        _copy_proxies(estimator, replacements)
        copied = deepcopy(estimator, replacements)
    except Exception as error:  # Copying runs the objects' own code, which may raise anything.
        raise ModelError(
            f"This {type(estimator).__name__} cannot be copied ({type(error).__name__}: {error}). {remedy}"
        ) from error
    for path, value in find(copied, _ends_the_search):
        if _is_fitted_tree_model(_owner(value)):
            raise UnsupportedModelError(
                f"{type(estimator).__name__}{path}: An object that holds it has its own way of being copied, "
                f"which leaves the model uncompiled. {remedy}"
            )
    return copied


def _copy_proxies(estimator: object, replacements: Replacements) -> None:
    """Copy each FrozenEstimator by hand. It hands on `__deepcopy__`, which would copy only its model."""

    def is_proxy(value: object) -> bool:
        return hasattr(value, "__deepcopy__") and not hasattr(type(value), "__deepcopy__")

    for _, value in find(estimator, lambda value: _ends_the_search(value) or is_proxy(value)):
        if is_proxy(value) and id(value) not in replacements:
            copied = replacements[id(value)] = object.__new__(type(value))
            vars(copied).update(deepcopy(vars(value), replacements))
