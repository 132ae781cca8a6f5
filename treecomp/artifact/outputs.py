"""Write built and exported files without harming their inputs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from treecomp.errors import FileError, InputError


def protect_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse to replace an input, by whatever path or link it is reached. A folder stands for its files."""
    files = (file for path in inputs for file in (path.iterdir() if path.is_dir() else [path]))
    inputs_by_identity = {identity: path for path in files if (identity := _file_identity(path))}
    for output in outputs:
        identity = _file_identity(output)
        if identity in inputs_by_identity:
            raise InputError(
                f"The output would replace {inputs_by_identity[identity]}. Give the output another name."
            )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise FileError(f"{folder} is a file, and the output must name a folder here.") from None
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from error


def _file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which all links to a file share; None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
