"""What treecomp needs to know of a library's scikit-learn wrappers, and the checks that they all share."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from treecomp.errors import ModelError, UnsupportedModelError
from treecomp.forest import Forest, Schema
from treecomp.importers.classes import classes_of
from treecomp.process.libraries import is_instance

Saved = tuple[bytes, dict[str, Any]]  # A live object as `Source.data` and `Source.options`.


class InputSettings(NamedTuple):
    """How one fitted wrapper reads rows. Its stand-in keeps these, and so needs no trainer."""

    reads_tables: bool = True  # Otherwise it makes an array of an Arrow or polars table.
    drops_qid: bool = False  # It takes a frame's column "qid" for the query, and not for a feature.


def installed_release(library: str) -> tuple[int, ...]:
    """Return the three numbers of an imported library's version. One that it lacks, as in 0.90, is 0."""
    numbers = re.findall(r"\d+", sys.modules[library].__version__)
    return tuple(map(int, [*numbers, 0][:3]))


def not_fitted(estimator: object) -> ModelError:
    return ModelError(f"This {type(estimator).__name__} is not fitted. Call fit before compiling it.")


def is_overridden(estimator: object, method: str, library: str) -> bool:
    """Tell whether calling the method runs code that is not the library's."""
    if method in vars(estimator):
        return True
    defining_classes = [base for base in type(estimator).__mro__ if method in vars(base)]
    # Each class can call the next through super(), but the library's last calls no further.
    if any(is_from(base, library) for base in defining_classes):
        while not is_from(defining_classes[-1], library):
            defining_classes.pop()
    # The function is checked too, since a class of the library's may have been patched.
    return not all(
        is_from(base, library) and is_from(vars(base)[method], library) for base in defining_classes
    )


def refuse_override(estimator: object, method: str, library: str, remedy: str) -> None:
    """Raise if calling the method runs code that is not the library's."""
    if is_overridden(estimator, method, library):
        raise UnsupportedModelError(
            f"This {type(estimator).__name__} has its own {method}, which compiled code would not run, so "
            f"the answers would differ. {remedy}, and apply your own steps around that."
        )


def is_from(class_or_function: object, library: str) -> bool:
    module = getattr(class_or_function, "__module__", None) or ""
    return module.partition(".")[0] == library


class WrapperRules(ABC):
    """A library's folder has one subclass. `read_source` and `treecomp.sklearn` use it."""

    library: str
    base_class: str  # The name of the class that all of the library's wrappers derive from.
    booster_accessor: str  # How a user gets the Booster out of a wrapper, for messages.
    classifier_stand_in: str  # The name of the class in `treecomp.sklearn` that acts as its classifiers.
    fitted_attributes: tuple[str, ...] = ()  # For a stand-in to copy, besides scikit-learn's usual ones.

    @abstractmethod
    def save(self, wrapper: Any) -> Saved:
        """Save a fitted wrapper's model, with the options that make it predict as the wrapper does."""

    @abstractmethod
    def classifier_parameters(self, wrapper: Any) -> dict[str, Any]:
        """Return the keyword arguments of `classifier_stand_in`."""

    def is_fitted(self, wrapper: Any) -> bool:
        return getattr(wrapper, "_Booster", None) is not None

    def input_settings(self, wrapper: Any) -> InputSettings:
        return InputSettings()

    def convert_input(self, X: Any, schema: Schema, settings: InputSettings) -> Any:
        """Convert input that the wrapper reads differently from `Model.predict`, without the library."""
        return X

    def fallback_options(self, wrapper: Any) -> dict[str, Any] | None:
        """Return the `Source.options` that change, if the wrapper's arithmetic differs for some input."""
        return None

    def takes_fallback(self, X: object) -> bool:
        """Tell whether this is input for which `fallback_options` apply."""
        return False

    def importances_would_crash(self, get_forest: Callable[[], Forest]) -> bool:
        """Tell whether reading the wrapper's `feature_importances_` would end the process."""
        return False

    # The rest is the same for every library.

    def is_wrapper(self, value: object) -> bool:
        return is_instance(value, self.library, self.base_class)

    def is_classifier(self, wrapper: object) -> bool:
        """Tell whether the trainer takes it for one. A mixin of scikit-learn's changes no prediction."""
        trainers_classes = [base for base in type(wrapper).__mro__ if is_from(base, self.library)]
        return any("predict_proba" in vars(base) for base in trainers_classes)

    def compiled_method(self, wrapper: object) -> str:
        """Name the one method that a compiled model stands for. A classifier's `predict` may be its own."""
        return "predict_proba" if self.is_classifier(wrapper) else "predict"

    def check_and_save(self, wrapper: Any) -> Saved:
        if not self.is_fitted(wrapper):
            raise not_fitted(wrapper)
        self.refuse_override(wrapper, self.compiled_method(wrapper))
        data, options = self.save(wrapper)
        if classes := classes_of(wrapper):
            options["classes"] = list(classes)
        return data, options

    def refuse_override(self, wrapper: object, method: str) -> None:
        refuse_override(wrapper, method, self.library, f"Give treecomp.compile its {self.booster_accessor}")
