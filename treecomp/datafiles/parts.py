"""Find the files of a data set, its parts, from the paths, folders and globs on a command line."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from treecomp.datafiles.options import warn
from treecomp.errors import FileError, InputError, MissingFileError

STANDARD_INPUT = "-"

_WILDCARD = re.compile(r"[*?[]")
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What Hadoop, Spark, Dask, Jupyter and macOS leave beside the parts. None of it holds further rows.
_MARKER = re.compile(
    r"_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_\w+|.*\.crc|.*_\$folder\$|\.DS_Store|\._.*"
    r"|\.ipynb_checkpoints"
)
# The folders of these tables also hold the files of deleted rows, and only their logs tell which.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class DataPart(NamedTuple):
    name: str  # Its path, or "-".
    partitions: dict[str, str | None]  # The columns that its Hive folders give, such as `store=412`.
    folder: str | None = None  # The argument, if that was a folder.


def find_parts(arguments: Sequence[str]) -> list[DataPart]:
    """Return the arguments' files, in their order. Those of a folder or a glob are in natural order."""
    parts: dict[str, DataPart] = {}
    hidden: list[Path] = []
    for argument in arguments:
        # A shell expands `data/*` to the markers too.
        if len(arguments) > 1 and _is_bookkeeping(Path(argument)):
            hidden.append(Path(argument))
            continue
        folder = argument if _is_folder(argument) else None
        for name in _file_names(argument, hidden):
            real_path = name if name == STANDARD_INPUT else os.path.realpath(name)
            if real_path in parts:
                raise InputError(f"{name} is given twice, so its rows would be scored twice. Give it once.")
            parts[real_path] = DataPart(name, _partitions(name), folder)
    for path in dict.fromkeys(hidden):
        _check_left_out(path, parts)
    if not parts:
        raise FileError(f"{arguments[0]} and the other files hold no data. Give the files with the rows.")
    return list(parts.values())


def would_find(argument: str, path: Path) -> bool:
    """Return whether a folder or a glob would take a file at that path, which need not exist yet."""
    path = Path(os.path.realpath(path))
    folders = [argument] if _is_folder(argument) else []
    if _is_glob(argument):
        folders = _glob(argument)
        parents = _glob(f"{Path(glob.escape(str(Path.cwd())), argument).parent}{os.sep}")
        is_beside_matches = any(Path(parent).resolve() == path.parent for parent in parents)
        if is_beside_matches and fnmatch(path.name, Path(argument).name) and not _is_hidden(path.name):
            return True
    return any(
        path.is_relative_to(folder) and not any(map(_is_hidden, path.relative_to(folder).parts))
        for folder in (Path(name).resolve() for name in folders)
    )


def _is_folder(argument: str) -> bool:
    return argument != STANDARD_INPUT and os.path.isdir(argument)  # noqa: PTH112 (Path's can raise)


def _is_glob(argument: str) -> bool:
    """Return whether it is a pattern. A name that exists, such as `rows[1].csv`, never is."""
    return bool(_WILDCARD.search(argument)) and not os.path.lexists(argument)


def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)


def _file_names(argument: str, hidden: list[Path]) -> list[str]:
    """Return the argument's files. What it leaves out is added to `hidden`, here and below."""
    if _is_folder(argument):
        files = set(_files_in(Path(argument), hidden))
        if not files:
            raise FileError(f"The folder {argument} has no data files. Check the path.")
    elif _is_glob(argument):
        files = set(_matching_files(argument, hidden))
        if not files:
            raise MissingFileError(f"No data file matches {argument}. Check the path.")
    elif argument == STANDARD_INPUT or os.path.lexists(argument):
        return [argument]
    else:  # Said now, and not after the files before it are scored.
        raise MissingFileError(f"{argument} does not exist. Check the path.")
    return [str(path) for path in sorted(files, key=_natural_order)]


def _matching_files(pattern: str, hidden: list[Path]) -> Iterator[Path]:
    pattern_names = Path(pattern).parts
    # A hidden name counts only if the pattern asks for one, as `_*.csv` or `_old/*.csv` do.
    hidden_patterns = [name for name in pattern_names if _is_hidden(name)]
    for match in map(Path, _glob(pattern)):
        hidden_parents = [
            path
            for path in (match, *match.parents)
            if _is_hidden(path.name) and not any(fnmatch(path.name, asked) for asked in hidden_patterns)
        ]
        if hidden_parents:
            hidden.append(hidden_parents[-1])
        elif not match.is_dir():
            yield from () if _MARKER.fullmatch(match.name) else [match]
        elif pattern_names[-1] != "**":  # That matches the folder's files by itself.
            yield from _files_in(match, hidden)


def _files_in(folder: Path, hidden: list[Path]) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise FileError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    for log, table_format in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise _table_error(folder, table_format)
    for entry in entries:
        if _is_hidden(entry.name) or _MARKER.fullmatch(entry.name):
            hidden.append(entry)
        elif entry.is_dir():
            yield from _files_in(entry, hidden)
        else:
            yield entry


def _is_hidden(name: str) -> bool:
    """Return whether Spark would skip the name. A partition's column can start with an underscore."""
    return name != ".." and (name.startswith(".") or (name.startswith("_") and "=" not in name))


def _is_bookkeeping(path: Path) -> bool:
    """Return whether it is a marker, or a writer's own folder."""
    return bool(_MARKER.fullmatch(path.name)) or path.name in ("_temporary", *_TABLE_LOGS)


def _check_left_out(path: Path, parts: Mapping[str, DataPart]) -> None:
    """Refuse a hidden file or folder that holds files like the parts, since their rows would be lost."""
    if path.name in _TABLE_LOGS:
        raise _table_error(path.parent, _TABLE_LOGS[path.name])
    if _MARKER.fullmatch(path.name):
        return
    suffixes = {Path(part.name).suffix for part in parts.values()}
    files = [
        file for file in (path, *path.rglob("*")) if file.is_file() and os.path.realpath(file) not in parts
    ]
    if any(file.suffix in suffixes and file.stat().st_size for file in files):
        cause = (
            "The job that writes this data may not have finished"
            if path.name == "_temporary"
            else (f"Its name starts with {path.name[0]!r}, which marks what is no part of a data set")
        )
        raise InputError(
            f"{path} may hold rows. {cause}. Rename it, move it away, or name just the files to read."
        )
    if files:
        warn(f"{path} is left out, as its name starts with {path.name[0]!r}.")


def _table_error(folder: Path, table_format: str) -> InputError:
    return InputError(
        f"{folder} is a table of {table_format}, whose files can hold deleted rows. "
        "Write its current rows as plain Parquet, and give those."
    )


def _natural_order(path: Path) -> tuple[list[list[str | int]], Path]:
    """Return a sort key in which `part-2` comes before `part-10`. The path itself settles a tie."""
    pieces = [re.split(r"([0-9]+)", name) for name in path.parts]  # Text and digits take turns.
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(name)] for name in pieces], path


def _partitions(name: str) -> dict[str, str | None]:
    matches = (_PARTITION.fullmatch(folder) for folder in Path(name).parent.parts)
    return {
        unquote(match[1]): None if match[2] == _NULL_PARTITION else unquote(match[2])
        for match in matches
        if match
    }
