"""The `shadowscale` command: its subcommands, and the exit code of each error."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from autoscaler.cli import sandbox
from autoscaler.cli.advise import advise
from autoscaler.cli.cleanup import cleanup
from autoscaler.cli.demo import demo
from autoscaler.cli.doctor import doctor
from autoscaler.cli.explain import compare, explain
from autoscaler.cli.flags import FlagCommand, spread
from autoscaler.cli.pause import pause, resume
from autoscaler.cli.plan import plan, snapshot
from autoscaler.cli.replay import replay
from autoscaler.cli.run import run
from autoscaler.cli.status import status
from autoscaler.model.errors import InputError, ShadowscaleError
from autoscaler.model.words import printable
from autoscaler.version import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shadowscale {VERSION}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120})
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A node autoscaler that asks the real kube-scheduler. Try `shadowscale demo`."""


for _command in (demo, plan, run, status, pause, resume, explain, compare, replay, advise, snapshot, doctor, cleanup):
    app.command(cls=FlagCommand)(spread(_command))
app.add_typer(sandbox.app, name="sandbox")


def exit_on_error(command: Callable[[], object]) -> None:
    """Run a command, and turn our own errors into a message with exit code 2 (bad input) or 1."""
    try:
        command()
    except ShadowscaleError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def main() -> None:
    exit_on_error(app)
