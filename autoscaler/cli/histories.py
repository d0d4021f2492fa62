"""The past load that the flags of `replay` and `advise` name, and the settings under which it is played."""

import gzip
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import typer
from rich.console import Console
from rich.progress import Progress

from autoscaler.advice.api import pool_format
from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import PastLoad, typed_fields, with_given
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.replay.player import Trial
from autoscaler.replay.prometheus import LOOKBACK, Prometheus
from autoscaler.replay.seen_pods import entries_of
from autoscaler.replay.source import LONGEST, Recording, Warnings, open_recording
from autoscaler.replay.trial import pools_in, prepare
from autoscaler.reporting import logs
from autoscaler.reporting.history import surroundings
from autoscaler.settings.config_map import apply_config_map
from autoscaler.settings.exported import imported, without_stops

_LONG_UNITS = {"d": 24, "w": 7 * 24}


@contextmanager
def prepared(
    past: PastLoad,
    cluster: Snapshot | None,
    options: Options,
    timers: Values,
    context: typer.Context,
    warnings: Warnings,
) -> Iterator[tuple[Recording, Trial, list[str]]]:
    """With what the trial assumes. `cluster` has the pools to add or to change."""
    boot = _duration("--boot-time", past.boot_time) if past.boot_time else None
    logs.configure("error")
    with (
        _history_files(past, cluster, options, warnings) as paths,
        open_recording(paths, warnings) as recording,
        imported(recording.settings, recording.name) as (recorded_options, timing, provider),
    ):
        for group, recorded in (("timing", timing), ("provider", provider)):
            timers.groups[group] = asdict(recorded) | timers.groups[group]
        settings = timers.settings(with_given(without_stops(recorded_options), options, context))
        if cluster:  # Its ConfigMap counts over the history, and a typed flag over both.
            typed = typed_fields(context)
            applied = apply_config_map(cluster, settings.options, settings.timing, typed=typed)
            settings = replace(settings, options=applied.options, timing=applied.timing)
            options = apply_config_map(cluster, options, timing, typed=typed).options
            for line in applied.options.cautions:
                warnings.add(line)
        yield recording, *prepare(recording, cluster, pool_format(), settings, options.prices, boot, warnings)


@contextmanager
def _history_files(
    past: PastLoad, cluster: Snapshot | None, options: Options, warnings: Warnings
) -> Iterator[list[Path]]:
    if not past.prometheus:
        yield past.history or []
        return
    if cluster is None:
        raise InputError(f"Prometheus names no pools; pass a snapshot, or {pool_format().objects}, with -f")
    pools = pools_in(cluster, pool_format(), options, warnings, are_needed=True)
    seconds, end = _duration("--since", past.since), round(time.time())
    if not 0 < seconds <= LONGEST:
        raise InputError(f"--since: {past.since} is not a time above 0 and up to two years")
    prometheus = Prometheus(past.prometheus, past.prometheus_token_file, past.prometheus_selector.strip("{} "))
    with progress_bar("Reading Prometheus") as on_progress:
        pods = prometheus.pods(end - seconds, end, warnings.add, on_progress)
    if not any(pod.requests for pod in pods.values()):
        wanted = f"kube_pod_container_resource_requests series in the last {past.since}"
        raise InputError(f"--prometheus: {prometheus.name} has no {wanted}; does it scrape kube-state-metrics?")
    if (span := end - min(pod.first for pod in pods.values())) < 0.9 * seconds - LOOKBACK:
        warnings.add(f"{prometheus.name} has pods for only the last {format_duration(span)}")
    pools = [surroundings.declared(pool) for pool in pools]
    entries = entries_of(pods, end - seconds, pools, dict(surroundings.objects_in(cluster)), warnings.add)
    with tempfile.TemporaryDirectory(prefix="shadowscale-") as folder:
        path = past.save_history or Path(folder, "history.gz")
        try:
            path.write_bytes(gzip.compress(b"".join(msgspec.json.encode(entry) + b"\n" for entry in entries), 6))
        except OSError as error:
            raise InputError(f"--save-history: {path}: {error.strerror}") from None
        yield [path]


def _duration(flag: str, text: str) -> float:
    """It may have days and weeks, as in Prometheus."""
    in_hours = re.sub(r"(\d{1,9}(?:\.\d+)?)([dw])", lambda found: f"{float(found[1]) * _LONG_UNITS[found[2]]:f}h", text)
    try:
        return parse_duration(in_hours)
    except InputError as error:
        raise InputError(f"{flag}: {str(error).replace(in_hours, text)}") from None


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives the function that takes the share which is done."""
    with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2) as progress:
        task = progress.add_task(title, total=1)
        yield lambda share: progress.update(task, completed=share)
