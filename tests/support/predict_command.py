"""Run `treecomp predict` in this process."""

import typer
from typer.testing import CliRunner

from treecomp.cli.commands import predict as predict_module


def run(*arguments, **options):
    app = typer.Typer()
    app.command()(predict_module.command)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result
