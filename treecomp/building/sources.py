"""Name the models that a caller gives as a list, a dict or a folder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from treecomp.artifact.container import is_artifact
from treecomp.errors import FileError, InputError, ModelError
from treecomp.importers.families import family_of, models_in
from treecomp.importers.mlflow import is_mlflow_folder
from treecomp.importers.packages import refuse_packaged_folder

Name = str | int  # Of a member of an ensemble.


def sources_by_name(sources: Any) -> dict[Name, Any]:
    if isinstance(sources, str | os.PathLike) and os.path.isdir(sources):  # noqa: PTH112  Text may be no path.
        if not holds_many_models(Path(sources)):
            raise InputError(
                f"{sources} is one MLflow model. Put it in a list, or give it to treecomp.compile."
            )
        return files_by_name([Path(sources)])
    if isinstance(sources, str | os.PathLike) and is_artifact(sources):
        raise InputError(f"{sources} is an artifact. Open it with treecomp.load, and give what that returns.")
    if not isinstance(sources, Iterable) and (models := models_in(sources)) is not None:
        sources = models
    if isinstance(sources, str | bytes | os.PathLike) or not isinstance(sources, Iterable):
        raise InputError(
            f"compile_many takes a list of models, a dict of them or a folder, not {sources!r:.80}."
        )
    # A forest of scikit-learn's would pass for a list of its trees. Plain containers need no importer loaded.
    if not isinstance(sources, list | tuple | Mapping) and family_of(sources):
        raise InputError(
            f"compile_many was given one {type(sources).__name__}. Put it in a list, or in a dict by name."
        )
    named = dict(sources.items() if isinstance(sources, Mapping) else enumerate(sources))
    if not named:
        raise InputError("compile_many was given no models. Give it at least one.")
    for name in named:
        if not isinstance(name, str | Integral):
            raise InputError(f"A member's name must be text or a whole number, not {name!r}.")
    return {str(name) if isinstance(name, str) else int(name): source for name, source in named.items()}


def holds_many_models(path: Path) -> bool:
    """Tell whether it is a folder of models, and not one model's file or folder."""
    return path.is_dir() and not is_mlflow_folder(path)


def files_by_name(paths: Iterable[Path]) -> dict[Name, Path]:
    """Name model files by their stems, or by as much of their paths as tells them apart."""
    files = [file for path in paths for file in _model_files(path)]
    for name_of in (_stem, lambda file: file.name, str):
        named: dict[Name, Path] = {name_of(file): file for file in files}
        if len(named) == len(files):
            return named
    [(repeated, _)] = Counter(files).most_common(1)
    raise InputError(f"{repeated} is given twice. Give each model once.")


def _model_files(path: Path) -> list[Path]:
    """Return a model itself, or a folder's files but for hidden ones and artifacts, or its MLflow folders."""
    try:
        if not holds_many_models(path):
            return [path]
        entries = [each for each in sorted(path.iterdir()) if not each.name.startswith(".")]
        files = [each for each in entries if each.is_file() and not is_artifact(each)]
        models = files or list(filter(is_mlflow_folder, entries))
    except OSError as error:
        raise FileError(f"Cannot list {path}: {error.strerror}.") from error
    refuse_packaged_folder(path)
    if not models:
        raise ModelError(
            f"The folder {path} holds no model files or MLflow folders. Give the one that has them."
        )
    return models


def _stem(file: Path) -> str:
    return file.absolute().name if file.is_dir() else Path(file.name.removesuffix(".gz")).stem
