"""The `shadowscale` command: its subcommands, and the exit code of each error."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from autoscaler.cli.flags import spread
from autoscaler.model.errors import InputError, ShadowscaleError
from autoscaler.report.words import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shadowscale {version('shadowscale')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120})
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A node autoscaler that asks the real kube-scheduler. Try `shadowscale demo`."""


for module, name in (
    ("demo", "demo"),
    ("plan", "plan"),
    ("run", "run"),
    ("explain", "explain"),
    ("explain", "compare"),
    ("plan", "snapshot"),
    ("doctor", "doctor"),
    ("cleanup", "cleanup"),
    ("sandbox", "app"),
):
    if find_spec(f"autoscaler.cli.{module}"):
        found = getattr(import_module(f"autoscaler.cli.{module}"), name)
        app.add_typer(found, name="sandbox") if name == "app" else app.command()(spread(found))


def exit_on_error(command: Callable[[], object]) -> None:
    """Run a command, and turn our own errors into a message with exit code 2 (bad input) or 1."""
    try:
        command()
    except ShadowscaleError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def main() -> None:
    exit_on_error(app)
