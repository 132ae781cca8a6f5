"""Live objects from a release of their library that is newer than any that treecomp is tested with.

Such an object may have a parameter or a fitted attribute that changes its answers. Users put attributes of
their own on estimators too, so an unknown one counts only if the library's predicting code reads it.
`treecomp.runtime.checking` then compares the answers.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from treecomp.importers.fields import quoted, unknown
from treecomp.importers.wrappers import is_from

PREDICTING_METHODS = ("predict", "predict_proba", "decision_function", "score_samples")
_NAME_ON_SELF = re.compile(r"""(?:\bself\.|attr\(\s*self,\s*["'])(\w+)""")


@dataclass(frozen=True, slots=True, kw_only=True)
class LaterReleases:
    """How a family's live objects are checked, if their release is newer than `newest_tested`."""

    newest_tested: tuple[int, int, int]
    attributes: str  # The names that the tested releases' predicting code reads, with spaces between.
    # Takes an object, rows and whether raw scores are wanted. It returns None if the object gives none.
    predict: Callable[[Any, Any, bool], Any]
    # Lists the objects inside one whose own methods it calls to predict.
    parts: Callable[[Any], Iterable[object]] = lambda model: ()

    def refuse_unknown_attributes(self, model: object, library: str) -> None:
        """Raise if its predictions may depend on an attribute that is unknown, and is in use."""
        for part in (model, *self.parts(model)):
            part_class: type = type(part)
            names = _names_read_to_predict(part_class, library) & vars(part).keys()
            for name in sorted(names - set(self.attributes.split())):
                if not _is_unused(part, name, library):
                    raise unknown(f"the attribute {quoted(name)} on its {part_class.__name__}")


@functools.cache
def _names_read_to_predict(model_class: type, library: str) -> set[str]:
    """Return each name that the library's predicting methods use on `self`, or the methods that they call."""
    library_classes = [base for base in model_class.__mro__ if is_from(base, library)]
    found: set[str] = set()
    pending = set(PREDICTING_METHODS)
    while pending:
        name = pending.pop()
        found.add(name)
        for base in library_classes:
            member: Any = vars(base).get(name)
            with suppress(OSError, TypeError):  # It is no function, or its source is not installed.
                pending.update(_NAME_ON_SELF.findall(inspect.getsource(getattr(member, "fget", member))))
        pending -= found
    return found


def _is_unused(model: object, name: str, library: str) -> bool:
    """Tell whether the attribute is None, or is a parameter that has its default value."""
    value = vars(model)[name]
    library_classes = [base for base in type(model).__mro__ if is_from(base, library)]
    parameters = [inspect.signature(base).parameters.get(name) for base in library_classes]
    defaults = [None, *(parameter.default for parameter in parameters if parameter)]
    return any(type(value) is type(default) and value == default for default in defaults)
