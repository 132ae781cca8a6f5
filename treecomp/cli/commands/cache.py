"""`treecomp cache`: look after the disk cache."""

import json
import shutil
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from treecomp.cache import folder as files
from treecomp.cache.disk import Cache
from treecomp.cache.sizes import format_size, parse_size
from treecomp.cli.options import AsJson
from treecomp.cli.printing import Facts, table
from treecomp.errors import ArtifactError, FileError, MissingFileError

command = typer.Typer(help="Show, check or empty the cache of compiled code.", no_args_is_help=True)


@command.command("dir")
def show_folder() -> None:
    """Print the cache's folder."""
    print(_folder())


@command.command("list")
def list_entries(as_json: AsJson = False) -> None:
    """List the entries, the most recently used first."""
    entries = files.entries(_folder())
    rows = [row for entry in entries if (row := _describe(entry))]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if rows:
        # In a pipe, each entry stays on one line.
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        print(table(("kind", "name", "target", "size", "last used"), map(_cells, rows), width))
    print(f"{_amount(entries)} in {_folder()}")


@command.command()
def verify() -> None:
    """Check every entry against its checksum and its key. Exits with 1 if any is damaged."""
    damaged = files.damaged(_folder())
    for entry in damaged:
        print(f"damaged: {entry.path}")
    print(f"Checked {_amount(files.entries(_folder()))}: {len(damaged) or 'none'} damaged.")
    if damaged:
        print("Damaged entries are never used. `treecomp cache prune` removes them.")
        raise typer.Exit(1)


@command.command()
def prune(
    max_size: Annotated[
        str | None, typer.Option(help="What to keep, such as 500M. By default, the cache's cap.")
    ] = None,
) -> None:
    """Remove damaged entries, and the least recently used beyond a size."""
    size = Cache.open(True).max_size if max_size is None else parse_size(max_size, "--max-size")
    removed_damaged = files.remove(files.damaged(_folder()))
    _shrink(size, already_removed=removed_damaged)


@command.command()
def clear() -> None:
    """Remove every entry. Running programs are not disturbed."""
    _shrink(0, already_removed=[])


def _cells(row: Facts) -> tuple[str | None, ...]:
    last_used = datetime.fromisoformat(row["last_used"])
    return row["kind"], row["name"], row["target"], format_size(row["bytes"]), f"{last_used:%Y-%m-%d %H:%M}"


def _shrink(size: int, already_removed: list[files.CacheFile]) -> None:
    surplus = files.surplus(_folder(), size)
    removed = files.remove(surplus)
    removed_entries = [file for file in already_removed + removed if file.path.suffix == files.ENTRY_SUFFIX]
    print(f"Removed {_amount(removed_entries)}.")
    if failure_count := len(surplus) - len(removed):
        raise FileError(
            f"Cannot remove {failure_count} of the files in {_folder()}. Check that you may write to it."
        )


def _folder() -> Path:
    if (folder := Cache.open(True).folder) is None:
        raise FileError("There is no cache folder. Set TREECOMP_CACHE_DIR.")
    return folder


def _describe(entry: files.CacheFile) -> Facts | None:
    """Return the entry's row of the list, or None if it has been removed meanwhile."""
    try:
        about = files.read_entry(entry.path).header.get("about", {})
    except MissingFileError:
        return None
    except (ArtifactError, FileError):
        about = {"kind": "damaged"}
    return {
        **{field: about.get(field) for field in ("kind", "name", "target")},
        "bytes": entry.size,
        "last_used": datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds"),
        "path": str(entry.path),
    }


def _amount(entries: list[files.CacheFile]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries):,} {noun} ({format_size(sum(entry.size for entry in entries))})"
