"""The tables and advice that several commands print."""

import io
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Facts = dict[str, Any]  # A command's report, or a part of it, as --json prints it. The text is made of it.

_UNLIMITED_WIDTH = 1_000_000  # Characters. Rich has no setting for no limit.


def table(header: Sequence[str], rows: Iterable[Sequence[object]], width: int | None = None) -> str:
    """Return the rows in aligned columns, with "-" for None. Cells are folded only to fit a `width`."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(heading, overflow="fold") for heading in header), box=None, pad_edge=False)
    for row in rows:
        # Rich would read a plain string, such as "install ray[data]", as markup.
        grid.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))
    output = io.StringIO()
    Console(file=output, width=width or _UNLIMITED_WIDTH, force_terminal=False).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def outdated_advice(artifact: str | Path) -> str:
    return (
        f"{artifact} is from an earlier release, so its code is compiled again at first use. "
        f"`treecomp build {shlex.quote(str(artifact))} -o new.tcm` saves that wait."
    )
