"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(help="A model file, a folder of them, or a .tcm artifact.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Missing = Annotated[
    float | None,
    typer.Option(metavar="NUMBER", help="For XGBoost: a number that marks a missing value, besides NaN."),
]
