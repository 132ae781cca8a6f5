"""Explain a dependency that cannot be imported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from treecomp.errors import MissingDependencyError


@contextmanager
def explaining_pyarrow() -> Iterator[None]:
    """Give a failed import of pyarrow its remedy. Every module of the package is imported within this.

    From 26 on, pyarrow refuses NumPy 1, but does not declare that, so pip installs the two together.
    """
    try:
        yield
    except ImportError as error:
        if isinstance(error, MissingDependencyError) or "pyarrow" not in str(error):
            raise
        remedy = "pip install pyarrow"
        if "NumPy" in str(error):
            remedy = 'pip install "numpy>=2", or to keep NumPy 1, pip install "pyarrow<26"'
        raise MissingDependencyError(
            f"This needs pyarrow, which cannot be imported ({error}). Run: {remedy}"
        ) from error
