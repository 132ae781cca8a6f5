"""Archives and folders that package a model. Each is told by the names of its files, and none is unpacked."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from treecomp.errors import UnsupportedModelError, listed
from treecomp.importers.refusals import (
    SPARK_ADVICE,
    conversion,
    not_a_model,
    other_library,
)

_MAX_TAR_MEMBERS = 1000  # A tar archive has no index, so listing it all means reading it all.
_TAR_START = re.compile(rb".{257}ustar|BZh|\xfd7zXZ", re.DOTALL)  # Plain, or under bzip2 or xz.

# A file that marks each kind of package, and what to tell the user. The first that is present decides.
_MARKERS = {
    r"metadata/part-0.*": f"This is a model saved by Spark ML. {SPARK_ADVICE}",
    r"model\.ini": str(conversion("an H2O MOJO")),
    r"(saved_model|keras_metadata)\.pb": str(other_library("a TensorFlow SavedModel")),
    r"data_spec\.pb": str(other_library("a YDF model")),
    r"model\.weights\.h5": str(other_library("a Keras model")),
}
_SKOPS_ADVICE = "If you trust the file, load it yourself with skops.io.load and compile the object."


def refuse_packaged_folder(folder: Path) -> None:
    """Raise if the folder is one packaged model, and not a collection of model files."""
    names = sorted(path.name for path in folder.glob("*"))
    names += [f"metadata/{path.name}" for path in folder.glob("metadata/*")]
    if message := _describe_by_marker(names) or _describe_model_inside(names):
        raise UnsupportedModelError(f"{folder}: {message}")


def refuse_archive(data: bytes) -> None:
    """Raise if the data is a zip or tar archive whose files can be listed."""
    if names := _zip_names(data):
        raise UnsupportedModelError(_describe_zip_format(names) or _describe_archive("zip", names))
    if names := _tar_names(data):
        raise UnsupportedModelError(_describe_archive("tar", names))


def _describe_zip_format(names: Sequence[str]) -> str | None:
    """Describe a file whose own format is a zip archive, which nobody is meant to unpack."""
    if "xl/workbook.xml" in names:
        return str(not_a_model("an Excel workbook"))
    if _matching(r"data\.pkl", names) and _matching("version", names):
        return str(other_library("a PyTorch file"))
    besides_arrays = [name for name in names if not name.endswith((".npy", ".npz", ".bin"))]
    if besides_arrays == ["schema.json"]:
        return f"This is a skops file. {_SKOPS_ADVICE}"
    if all(name.endswith(".npy") for name in names):
        return str(not_a_model("a file of NumPy arrays"))
    return None


def _describe_archive(kind: str, names: Sequence[str]) -> str:
    if message := _describe_by_marker(names):
        return message
    if message := _describe_model_inside(names):
        return f"This is a {kind} archive, so unpack it first. {message}"
    return f"This is a {kind} archive that holds {listed(names)}. Unpack it, and give the model file inside."


def _zip_names(data: bytes) -> list[str]:
    import zipfile  # Like tarfile, it is slow to import, and only an error message needs it.

    # For a damaged archive, zipfile raises errors of many unrelated classes.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return [member.filename for member in archive.infolist() if not member.is_dir()]
    return []


def _tar_names(data: bytes) -> list[str]:
    if not _TAR_START.match(data):  # tarfile tries each decompressor, which is slow on some other files.
        return []
    import tarfile

    with suppress(Exception), tarfile.open(fileobj=io.BytesIO(data)) as archive:  # As with zipfile.
        members = islice(archive, _MAX_TAR_MEMBERS)
        return [member.name.removeprefix("./") for member in members if member.isfile()]
    return []


def _describe_model_inside(names: Sequence[str]) -> str | None:
    """Describe a package from which a model can be taken as it is."""
    if _matching("MLmodel", names):
        return "It holds an MLflow model. Give the folder that has the file MLmodel."
    if _matching("_SUCCESS", names) and (parts := _matching(r"part-\d.*", names)):
        return (
            "It holds files that Spark wrote. If they come from saveNativeModel, "
            f"give the model file in it, {listed(parts)}. Join several parts in order first."
        )
    return None


def _describe_by_marker(names: Sequence[str]) -> str | None:
    return next((message for pattern, message in _MARKERS.items() if _matching(pattern, names)), None)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Return the names that match at any depth, since an archive may hold its package inside a folder."""
    at_any_depth = re.compile(f"(.*/)?{pattern}")
    return [name for name in names if at_any_depth.fullmatch(name)]
