"""What a user can say about a data file, and how a guess about one is reported."""

import sys
from dataclasses import dataclass
from typing import Literal

from treecomp.inputs import Matching, Unseen

DecimalMark = Literal[".", ","]
EmptyRows = Literal["skip", "score"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """None means: tell from the file, and stop where it could be read in two ways."""

    columns: Matching = "name"
    keep: tuple[str, ...] = ()
    keep_all: bool = False
    route: str | None = None  # The column that names each row's member.
    extras: tuple[str, ...] = ()  # Columns that a file may have, and that are no features by position.
    is_background: bool = False
    header: bool | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    empty_rows: EmptyRows | None = None
    multiline: bool = False
    unseen: Unseen = None  # None: do as the model's trainer does.
    n_jobs: int | None = None  # As for `predict`.


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
