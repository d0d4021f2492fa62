"""`shadowscale replay`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import typed_fields, with_given
from autoscaler.cli.plan import PlanFormat
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.times import parse_duration
from autoscaler.model.words import printable

_Histories = Annotated[
    list[Path], typer.Option(metavar="PATH", help="A daemon's state folder, its /history, or a CSV file of pods.")
]
_Pools = Annotated[
    list[Path] | None, typer.Option("--filename", "-f", metavar="FILE", help="Pools to add, or to change by name.")
]


def replay(
    *,
    history: _Histories,
    files: _Pools = None,
    boot_time: Annotated[str, typer.Option(metavar="TIME", help="Default: as recorded, or else 3m.")] = "",
    output: Annotated[PlanFormat, typer.Option("--output", "-o", help="The form of the report.")] = PlanFormat.TABLE,
    options: Options,
    timers: Values,
    context: typer.Context,
) -> None:
    """Show what a past load would have cost."""
    import msgspec

    from autoscaler.inputs.files import read_files
    from autoscaler.library.api import pools_of
    from autoscaler.replay import report
    from autoscaler.replay.page import replay_page
    from autoscaler.replay.player import play
    from autoscaler.replay.source import Warnings, open_recording
    from autoscaler.replay.trial import PoolFormat, prepare
    from autoscaler.reporting import logs
    from autoscaler.reporting.table import NO_POOLS
    from autoscaler.settings.config_map import apply_config_map
    from autoscaler.settings.exported import imported, without_stops

    try:
        boot = parse_duration(boot_time) if boot_time else None
    except InputError as error:
        raise InputError(f"--boot-time: {error}") from None
    logs.configure("error")
    warnings = Warnings(timers.notes)
    with (
        open_recording(history, warnings) as recording,
        imported(recording.settings, recording.name) as (recorded_options, timing, provider),
    ):
        for group, recorded in (("timing", timing), ("provider", provider)):
            timers.groups[group] = asdict(recorded) | timers.groups[group]
        settings = timers.settings(with_given(without_stops(recorded_options), options, context))
        cluster = read_files(files) if files else None
        if cluster:  # Its ConfigMap counts over the history, and a typed flag over both.
            typed = typed_fields(context)
            applied = apply_config_map(cluster, settings.options, settings.timing, typed=typed)
            settings = replace(settings, options=applied.options, timing=applied.timing)
            options = apply_config_map(cluster, options, timing, typed=typed).options
            for line in applied.options.cautions:
                warnings.add(line)
        pool_format = PoolFormat(
            read=pools_of, objects="MachineDeployments and their MachineClasses", none_found=NO_POOLS
        )
        trial, assumptions = prepare(recording, cluster, pool_format, settings, options.prices, boot, warnings)
        with _progress_bar(recording.end - recording.start) as on_progress:
            player = play(recording, trial, warnings, on_progress)
    result = report.summarise(player, recording, assumptions, warnings.lines())
    for warning in result.warnings:
        print("warning:", printable(warning), file=sys.stderr)
    if output is PlanFormat.TABLE:
        print(report.replay_text(result))
    else:
        sys.stdout.buffer.write((replay_page if output is PlanFormat.HTML else msgspec.json.encode)(result) + b"\n")


@contextmanager
def _progress_bar(seconds: float) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2) as progress:
        task = progress.add_task("Replaying", total=seconds)
        yield lambda played: progress.update(task, completed=played)
