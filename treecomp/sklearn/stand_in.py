"""What the stand-ins of every library share, and what a library must supply to have some."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if

from treecomp.errors import InputError, UnsupportedModelError
from treecomp.forest import Array, Schema
from treecomp.importers import Source
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.sklearn.tags import MirroredTags, save_tags

Method = TypeVar("Method", bound=Callable[..., Any])

# Meta-estimators choose among these with `hasattr`, so to have one more or one fewer changes their answers.
_PREDICTING_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples")
_SCORES = (ClassifierMixin.score, RegressorMixin.score)


def if_original_has_it(method: Method) -> Method:
    """Decorate a method that only some originals have. A stand-in for the others does not have it either."""

    def is_present(stand_in: StandIn) -> bool:
        return method.__name__ not in stand_in._absent_methods

    decorated: Method = available_if(is_present)(method)
    return decorated


@dataclass(eq=False, repr=False)
class StandIn(MirroredTags, BaseEstimator):  # type: ignore[misc]
    """Holds the compiled `model` and nothing of the trainer, which need not be installed to unpickle it."""

    # Methods that it has even if its original does not, where no meta-estimator holds it.
    methods_when_alone: ClassVar[frozenset[str]] = frozenset()

    model: Model
    # Older pickles lack these attributes, and so get the defaults. All state is of types that skops trusts.
    _absent_methods: Collection[str] = field(default=("apply",), init=False)
    # Its model has a Pipeline's steps folded in, and takes the rows as they come.
    _is_behind_steps: bool = field(default=False, init=False)
    # By method and parameter: a flag, an alias or None.
    _requested_metadata: dict[str, dict[str, Any]] = field(init=False)

    def __post_init__(self) -> None:
        self._absent_methods = set()

    @property
    def _metadata_request(self) -> MetadataRequest:
        """Return what scikit-learn's `get_metadata_routing` reads, and its `set_*_request` methods assign.

        It is kept as plain dicts, since the object holds its estimator and differs between releases.
        """
        request = MetadataRequest(owner=type(self).__name__)
        for method, aliases in self._requested_metadata.items():
            for parameter, alias in aliases.items():
                if alias is None:  # `add_request` would count it as the user's choice, and not as a default.
                    getattr(request, method).requests[parameter] = None
                else:
                    getattr(request, method).add_request(param=parameter, alias=alias)
        return request

    @_metadata_request.setter
    def _metadata_request(self, request: MetadataRequest) -> None:
        self._requested_metadata = {method: dict(aliases) for method, aliases in request._serialize().items()}

    def behind_steps(self, model: Model) -> Self:
        """Return the stand-in that has, in place of its model, the same one with some steps folded in."""
        folded = copy(self)
        folded.model = model
        folded._is_behind_steps = True
        return folded

    def fit(self, X: object, y: object = None, sample_weight: object = None, **options: object) -> NoReturn:
        # Doing nothing would let a Pipeline refit its other steps under trees that stay as they were.
        raise InputError(
            "A compiled estimator cannot be fitted. If it is in a Pipeline, the earlier steps have just been "
            "fitted again, so discard that Pipeline. Fit the original, and compile it again."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self


class Classifier(MirroredTags, ClassifierMixin):  # type: ignore[misc]
    score = if_original_has_it(ClassifierMixin.score)


class Regressor(MirroredTags, RegressorMixin):  # type: ignore[misc]
    score = if_original_has_it(RegressorMixin.score)


class StandInMaker(ABC):
    """Makes the stand-ins for some libraries' estimators. `compiling.MAKERS` lists one of each subclass."""

    @abstractmethod
    def claims(self, value: object) -> bool:
        """Return whether the value is one of those estimators, fitted or not."""

    @abstractmethod
    def is_fitted(self, estimator: Any) -> bool: ...

    @abstractmethod
    def sources(self, estimator: Any) -> list[Source]:
        """Return what must be compiled, usually one source. Raise a ModelError if it can have no stand-in."""

    @abstractmethod
    def make(self, estimator: Any, sources: Sequence[Source], models: Sequence[Model]) -> StandIn:
        """Return a stand-in with the fitted attributes. `models` were compiled from the sources."""


def schema_of(model: Model) -> Schema:
    (schema,) = members_of(model).schemas
    return schema


def per_class(probabilities: Array) -> Array:
    """Return a column for each class. A binary model gives only the probability of the second."""
    if probabilities.ndim != 1:
        return probabilities
    both = np.empty((len(probabilities), 2), probabilities.dtype)
    both[:, 0] = 1 - probabilities
    both[:, 1] = probabilities
    return both


def softmax(scores: Array) -> Array:
    """Return each row's probabilities, by the steps of SciPy and of scikit-learn, so with their last bits."""
    powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def copy_attributes(original: object, stand_in: StandIn, names: Iterable[str]) -> None:
    """Copy those that the original has."""
    for name in names:
        with suppress(AttributeError):
            setattr(stand_in, name, _plain_copy(getattr(original, name)))


def _plain_copy(value: Any) -> Any:
    """Return a deep copy that skops can load without trusting further types."""
    if isinstance(value, dict):  # Such as an OrderedDict.
        return {key: _plain_copy(part) for key, part in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 0:  # CatBoost's way to say None.
        return value.item()
    return deepcopy(value)


def mirror(original: Any, stand_in: StandIn, *, is_alone: bool) -> None:
    """Give the stand-in its original's tags and requests, and hide the methods that the original lacks."""
    absent = set(stand_in._absent_methods)
    absent.update(name for name in (*_PREDICTING_METHODS, "apply") if not hasattr(original, name))
    if getattr(getattr(original, "score", None), "__func__", None) not in _SCORES:
        absent.add("score")  # The original's computes something else.
    stand_in._absent_methods = absent - stand_in.methods_when_alone if is_alone else absent
    with suppress(AttributeError):  # Old wrappers have no tags of the kind that a new scikit-learn asks for.
        stand_in._saved_tags = save_tags(original)
    has_requests = hasattr(original, "_get_metadata_request")  # CatBoost's classes have none.
    stand_in._metadata_request = original._get_metadata_request() if has_requests else MetadataRequest("")
    copy_attributes(original, stand_in, ["_auto_request_sample_weight"])  # From scikit-learn 1.10.
    if is_alone:
        return
    for name in _PREDICTING_METHODS:
        if hasattr(original, name) and not hasattr(stand_in, name):
            raise UnsupportedModelError(
                f"This {type(original).__name__} has its own {name}, which compiled code would not run, and "
                "which the estimator around it may call. Fit the library's own class in its place."
            )
