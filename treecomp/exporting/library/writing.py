"""Write a library's files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from treecomp.artifact import outputs
from treecomp.artifact.atomic import atomic_write, write_file
from treecomp.errors import FileError, warn
from treecomp.exporting.c_sources import protect_foreign_sources, source_files
from treecomp.exporting.library import c_sources, linking, python_module
from treecomp.exporting.library.contents import Library, libraries_of
from treecomp.exporting.library.description import to_json
from treecomp.exporting.library.objects import compile_objects, object_names
from treecomp.runtime.members import Members

_EXECUTABLE = 0o777


def write_libraries(
    members: Members, folder: Path, name: str, category_columns: Sequence[str], inputs: Sequence[Path]
) -> list[Path]:
    """Return the files. Targets of several platforms get a subfolder each. No input is replaced."""
    libraries = libraries_of(members, name, category_columns)
    if len(libraries) == 1:
        return _write(libraries[0], folder, inputs)
    return [file for library in libraries for file in _write(library, folder / library.platform, inputs)]


def _write(library: Library, folder: Path, inputs: Sequence[Path]) -> list[Path]:
    header, example = source_files(folder, library.name)
    texts = {
        header: c_sources.header(library).encode(),
        example: c_sources.example(library).encode(),
        # NAME.json may well be an XGBoost model.
        folder / f"lib{library.name}.json": to_json(library),
    }
    library_file = folder / library.file_name
    part_names = [*object_names(library), *linking.text_inputs(library)]
    outputs.protect_inputs(inputs, [*texts, library_file, *(folder / name for name in part_names)])
    protect_foreign_sources(folder, library.name)
    module = folder / f"{library.name}.py"
    warnings = []
    if obstacle := python_module.obstacle(module):
        warnings.append(f"The Python module {module} was not written, as {obstacle}")
    else:
        texts[module] = python_module.text_of(library)
    outputs.make_folder(folder)

    script_name, script_text = linking.link_script(library)
    script = folder / script_name
    with tempfile.TemporaryDirectory(prefix="treecomp-") as temporary:
        scratch = Path(temporary)
        _write_parts(library, scratch)
        if obstacle := linking.link(library, scratch, library_file):
            remedy = _remedy(library, folder, script_name)
            warnings.append(f"{library_file} was not linked, as {obstacle}\n{remedy}")
            _remove_earlier(library_file)
            files = [_copy(scratch / name, folder) for name in part_names]
            write_file(script, script_text.encode(), mode=_EXECUTABLE)
            files.append(script)
        else:
            _remove_earlier(script)
            files = [_copy(scratch / library.file_name, folder)]
    for file, content in texts.items():
        write_file(file, content)
    for warning in warnings:
        warn(warning)
    return [*files, *texts]


def _remove_earlier(file: Path) -> None:
    """Remove an earlier export's library, or the script that links it. The new header would not fit it."""
    try:
        file.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot remove {file}: {error.strerror}. Export to another folder.") from error


def _write_parts(library: Library, folder: Path) -> None:
    for name, content in zip(object_names(library), compile_objects(library), strict=True):
        write_file(folder / name, content, durable=False)
    for name, text in linking.text_inputs(library).items():
        write_file(folder / name, text.encode())


def _copy(source: Path, folder: Path) -> Path:
    """Copy to a new file. A running service has the old one mapped, and would crash if that changed."""
    destination = folder / source.name
    with source.open("rb") as content, atomic_write(destination, mode=source.stat().st_mode) as file:
        shutil.copyfileobj(content, file)
    return destination


def _remedy(library: Library, folder: Path, script_name: str) -> str:
    remedy = f"Its objects are in {folder}. On {library.platform}, run {script_name} or this command there."
    if (folder / library.file_name).exists():
        remedy += " The earlier library there has been removed."
    return f"{remedy}\n    {linking.link_command(library)}"
