"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[
    Path, typer.Argument(help="A model file or an MLflow folder, a folder of those, or a .tcm artifact.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MetadataJson = Annotated[
    str | None,
    typer.Option(metavar="JSON", help='Facts of your own to keep with the model, such as {"version": 7}.'),
]
Missing = Annotated[
    float | None,
    typer.Option(metavar="NUMBER", help="For XGBoost: a number that marks a missing value, besides NaN."),
]
