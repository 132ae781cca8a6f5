"""The `treecomp` command. Each module of `commands` is one subcommand, and names it `command`."""

import importlib
import io
import pkgutil
import sys
import warnings
from typing import Annotated

import typer

import treecomp
from treecomp.cli import commands
from treecomp.errors import TreecompError
from treecomp.process.float_mode import in_default_float_mode


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"treecomp {treecomp.__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile LightGBM, XGBoost and CatBoost models to native code."""


def _make_app(arguments: list[str]) -> typer.Typer:
    """Make the app. If the arguments name a subcommand it has only that one, and so starts sooner."""
    app = typer.Typer(
        callback=_global_options, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [name for name in arguments[:1] if name in names] or names:
        command = importlib.import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


@in_default_float_mode
def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Into a file, the default code page cannot hold every name.
    try:
        _make_app(sys.argv[1:])(prog_name="treecomp")
    except TreecompError as error:
        sys.exit(f"error: {error}")
