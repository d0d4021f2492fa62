"""`shadowscale replay`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import PastLoad
from autoscaler.cli.plan import PlanFormat
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.words import printable

if TYPE_CHECKING:
    from autoscaler.replay.report import Replay

_TRY = "Replay again with these keys of the ConfigMap. A page tries three usual ones, unless this is `none`."
_Tries = Annotated[list[str] | None, typer.Option("--try", metavar="KEY=VALUE,...", help=_TRY)]
_Pools = Annotated[
    list[Path] | None, typer.Option("--filename", "-f", metavar="FILE", help="Pools to add, or to change by name.")
]


def replay(
    *,
    results: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="The results for --sum.")] = None,
    past: PastLoad,
    files: _Pools = None,
    output: Annotated[PlanFormat, typer.Option("--output", "-o", help="The form of the report.")] = PlanFormat.TABLE,
    tries: _Tries = None,
    add: Annotated[bool, typer.Option("--sum", help="Add up results that -o json has written.")] = False,
    options: Options,
    timers: Values,
    context: typer.Context,
) -> None:
    """Show what a past load would have cost."""
    from autoscaler.replay import report
    from autoscaler.replay.page import replay_page
    from autoscaler.replay.sums import add_up, read_results

    if add or results:
        if not (add and results) or past.is_given or files or tries:
            raise InputError("--sum takes the files that `replay -o json` has written, and no load, pools or --try")
        result = add_up(read_results(results))
    elif past.is_given:
        result = _replayed(
            past, files, tries or ([] if output is PlanFormat.HTML else ["none"]), options, timers, context
        )
    else:
        raise InputError("name the load with --history, or with --prometheus")
    for warning in result.warnings:
        print("warning:", printable(warning), file=sys.stderr)
    if output is PlanFormat.TABLE:
        print(report.replay_text(result))
    else:
        sys.stdout.buffer.write((replay_page(result) if output is PlanFormat.HTML else result.to_json()) + b"\n")


def _replayed(
    past: PastLoad, files: list[Path] | None, tries: list[str], options: Options, timers: Values, context: typer.Context
) -> "Replay":
    """Without any `tries`, it makes the usual ones."""
    from msgspec.structs import replace

    from autoscaler.cli.histories import prepared, progress_bar
    from autoscaler.inputs.files import read_files
    from autoscaler.replay.alternatives import parse_alternative, try_alternative, usual_alternatives
    from autoscaler.replay.player import play
    from autoscaler.replay.report import summarise
    from autoscaler.replay.source import Warnings

    asked = [parse_alternative(text) for text in tries if text != "none"]
    warnings, cluster, alternatives = Warnings(timers.notes), read_files(files) if files else None, []
    with prepared(past, cluster, options, timers, context, warnings) as (recording, trial, assumptions):
        with progress_bar("Replaying") as on_progress:
            player = play(recording, trial, warnings, on_progress)
        for settings in asked if tries else usual_alternatives(trial):
            with progress_bar(f"Trying {' '.join(settings)}") as on_progress:
                alternatives.append(try_alternative(recording, trial, settings, on_progress))
    return replace(summarise(player, recording, assumptions, warnings.lines()), alternatives=alternatives)
