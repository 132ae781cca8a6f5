"""Every error that treecomp raises. Each takes one message, so that it survives pickling."""

import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from types import FrameType


class TreecompError(Exception):
    """The base of all treecomp errors."""


class ModelError(TreecompError, ValueError):
    """A model is damaged, or is not a model."""


class UnsupportedModelError(ModelError):
    """A model is sound, but treecomp cannot reproduce its trainer's answers."""


class InputError(TreecompError, ValueError):
    """The rows or options of a call do not fit the model."""


class RefusedValueError(InputError):
    """Native code has met a value that the model has no answer for. It does not tell which."""


class UnknownMemberError(InputError, KeyError):
    """An ensemble has no member of that name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class TargetError(TreecompError, ValueError):
    """A target is misspelt, or targets cannot be combined."""


class IncompatibleTargetError(TreecompError, RuntimeError):
    """No code at hand can run on this CPU."""


class ArtifactError(TreecompError, ValueError):
    """A saved artifact is damaged, or comes from a newer release."""


class FileError(TreecompError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class MissingDependencyError(TreecompError, ImportError):
    """An optional package is needed and is not installed."""


class ClusterError(TreecompError, RuntimeError):
    """A Ray cluster has no node that can do what was asked."""


class TreecompWarning(UserWarning):
    """Something costs time, or the input may not mean what the caller takes it to."""


def damaged(fault: str) -> ModelError:
    return ModelError(f"The model is damaged: {fault}. Save it again from its trainer.")


def require(holds: object, fault: str) -> None:
    """Check something that holds for every sound model."""
    if not holds:
        raise damaged(fault)


@contextmanager
def naming(place: str, kind: type[TreecompError] = TreecompError) -> Iterator[None]:
    """Start the message of an error of that kind with the place where it arose, unless that is empty."""
    try:
        yield
    except kind as error:
        if not place:
            raise
        raise type(error)(f"{place}: {error}") from error.__cause__


def warn(message: str) -> None:
    """Give a warning that points to the user's own line."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("treecomp.", "numpy.")):
        frame = frame.f_back
        depth += 1
    warnings.warn(message, TreecompWarning, stacklevel=depth)


def listed(names: Collection[object], spell: Callable[[object], str] = repr, *, most: int = 8) -> str:
    """Return the first few names for a message, and a count of the rest."""
    shown = ", ".join(map(spell, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
