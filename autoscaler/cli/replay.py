"""`shadowscale replay`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import PastLoad
from autoscaler.cli.plan import PlanFormat
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.words import printable

_Pools = Annotated[
    list[Path] | None, typer.Option("--filename", "-f", metavar="FILE", help="Pools to add, or to change by name.")
]


def replay(
    *,
    past: PastLoad,
    files: _Pools = None,
    output: Annotated[PlanFormat, typer.Option("--output", "-o", help="The form of the report.")] = PlanFormat.TABLE,
    options: Options,
    timers: Values,
    context: typer.Context,
) -> None:
    """Show what a past load would have cost."""
    import msgspec

    from autoscaler.cli.histories import prepared, progress_bar
    from autoscaler.inputs.files import read_files
    from autoscaler.replay import report
    from autoscaler.replay.page import replay_page
    from autoscaler.replay.player import play
    from autoscaler.replay.source import Warnings

    if not past.is_given:
        raise InputError("name the load with --history, or with --prometheus")
    warnings, cluster = Warnings(timers.notes), read_files(files) if files else None
    with (
        prepared(past, cluster, options, timers, context, warnings) as (recording, trial, assumptions),
        progress_bar("Replaying") as on_progress,
    ):
        player = play(recording, trial, warnings, on_progress)
    result = report.summarise(player, recording, assumptions, warnings.lines())
    for warning in result.warnings:
        print("warning:", printable(warning), file=sys.stderr)
    if output is PlanFormat.TABLE:
        print(report.replay_text(result))
    else:
        sys.stdout.buffer.write((replay_page if output is PlanFormat.HTML else msgspec.json.encode)(result) + b"\n")
