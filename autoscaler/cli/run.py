"""`shadowscale run`: turns flags into Settings and starts the daemon."""

import asyncio
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from autoscaler.cli.flag_table import Values
from autoscaler.cli.flags import Clusters
from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.options import Options


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _daemon(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Daemon")


def run(
    clusters: Clusters,
    options: Options,
    address: Annotated[str, _daemon("HOST:PORT", "For health, metrics and the report.")] = Settings.address,
    expose_reports: Annotated[bool, _daemon(None, "Serve the report to other hosts too.", "--expose-reports")] = False,
    recommend_only: Annotated[bool, _daemon(None, "Publish plans and change nothing.", "--recommend-only")] = False,
    state_dir: Annotated[Path | None, _daemon("DIR", "Keep the decision log and the history here.")] = None,
    log_level: Annotated[Level, _daemon(None, "At debug, each round is logged.")] = Level.INFO,
    *,
    timers: Values,
) -> None:
    """Scale the cluster, until stopped."""
    lease = timers.groups["lease"]
    scale = lease.get("duration", LeaseSettings.duration) / LeaseSettings.duration
    lease.setdefault("renew_deadline", LeaseSettings.renew_deadline * scale)
    lease.setdefault("retry_period", LeaseSettings.retry_period * scale)
    settings = timers.settings(
        options,
        target_kubeconfig=clusters.target_kubeconfig,
        control_kubeconfig=clusters.control_kubeconfig,
        namespace=clusters.namespace or "",
        address=address,
        expose_reports=expose_reports,
        recommend_only=recommend_only,
        state_dir=state_dir,
        log_level=log_level,
    )
    start(settings, timers.notes)


def start(settings: Settings, notes: Sequence[str], ignored: Sequence[str] = ()) -> None:
    """Run the daemon, after a warning for each flag that is not taken at its word."""
    import structlog

    from autoscaler.daemon.serve import serve
    from autoscaler.reporting import logs

    logs.configure(settings.log_level)
    if ignored:
        structlog.get_logger().warning("these flags of cluster-autoscaler have no effect", flags=ignored)
    for note in notes:
        structlog.get_logger().warning(note)
    asyncio.run(serve(settings))
