"""`shadowscale run`: turns flags into Settings and starts the daemon."""

import asyncio
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from autoscaler.cli.flags import Clusters
from autoscaler.controllers.timing import Timing
from autoscaler.daemon.settings import LeaseSettings, Settings
from autoscaler.machines.ledger import Terms
from autoscaler.machines.mcm.manager import parse_release
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.times import parse_duration, spell_duration


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _seconds(text: str | float) -> float:
    try:
        return parse_duration(text) if isinstance(text, str) else text
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


def _duration(text: str = "", default: float = 0) -> Any:
    """Without a text it is left out of the help, and stands in the manual only."""
    shown = spell_duration(default)
    return typer.Option(
        parser=_seconds, metavar="TIME", help=text, show_default=shown, hidden=not text, rich_help_panel="Daemon"
    )


def _daemon(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Daemon")


Duration = Annotated[float, _duration()]
Count = Annotated[int, typer.Option(min=1, hidden=True)]


def run(
    clusters: Clusters,
    options: Options,
    address: Annotated[str, _daemon("HOST:PORT", "For health, metrics and the report.")] = Settings.address,
    recommend_only: Annotated[bool, _daemon(None, "Publish plans and change nothing.", "--recommend-only")] = False,
    state_dir: Annotated[Path | None, _daemon("DIR", "Keep the decision log here.")] = None,
    scale_down_unneeded_time: Annotated[
        float, _duration("Before an unneeded node goes.", Timing.unneeded_time)
    ] = Timing.unneeded_time,
    scale_down_delay_after_add: Annotated[
        float, _duration("Before a pool that grew shrinks.", Timing.delay_after_add)
    ] = Timing.delay_after_add,
    scale_down_unready_time: Duration = Timing.unready_time,
    scale_down_unused_time: Duration = Timing.unused_time,
    scale_down_delay_after_delete: Duration = Timing.delay_after_delete,
    scale_down_delay_after_failure: Duration = Timing.delay_after_failure,
    max_scale_down_parallelism: Count = Timing.max_scale_down_parallelism,
    max_drain_parallelism: Count = Timing.max_drain_parallelism,
    max_graceful_termination_sec: Count = Timing.max_graceful_termination,
    max_pod_eviction_time: Duration = Timing.max_pod_eviction_time,
    node_delete_delay_after_taint: Duration = Timing.delay_after_taint,
    batch_window: Duration = Timing.batch_window,
    scan_interval: Duration = Timing.scan_interval,
    max_node_provision_time: Duration = Terms.provision_time,
    initial_node_group_backoff_duration: Duration = Terms.initial_backoff,
    max_node_group_backoff_duration: Duration = Terms.max_backoff,
    mcm_version: Annotated[str, typer.Option(hidden=True)] = "",
    leader_elect_lease_duration: Duration = LeaseSettings.duration,
    log_level: Annotated[Level, typer.Option(hidden=True)] = Level.INFO,
) -> None:
    """Scale the cluster, until stopped."""
    from autoscaler.daemon.serve import serve

    if mcm_version:
        parse_release(mcm_version)
    lease_scale = leader_elect_lease_duration / LeaseSettings.duration
    settings = Settings(
        target_kubeconfig=clusters.target_kubeconfig,
        control_kubeconfig=clusters.control_kubeconfig,
        namespace=clusters.namespace or "",
        address=address,
        recommend_only=recommend_only,
        state_dir=state_dir,
        options=options,
        timing=Timing(
            batch_window=batch_window,
            scan_interval=scan_interval,
            unneeded_time=scale_down_unneeded_time,
            unready_time=scale_down_unready_time,
            unused_time=scale_down_unused_time,
            delay_after_add=scale_down_delay_after_add,
            delay_after_delete=scale_down_delay_after_delete,
            delay_after_failure=scale_down_delay_after_failure,
            max_scale_down_parallelism=max_scale_down_parallelism,
            max_drain_parallelism=max_drain_parallelism,
            max_graceful_termination=max_graceful_termination_sec,
            max_pod_eviction_time=max_pod_eviction_time,
            delay_after_taint=node_delete_delay_after_taint,
        ),
        terms=Terms(
            provision_time=max_node_provision_time,
            initial_backoff=initial_node_group_backoff_duration,
            max_backoff=max_node_group_backoff_duration,
            mcm_version=mcm_version,
        ),
        lease=LeaseSettings(
            duration=leader_elect_lease_duration,
            renew_deadline=LeaseSettings.renew_deadline * lease_scale,
            retry_period=LeaseSettings.retry_period * lease_scale,
        ),
        log_level=log_level,
    )
    asyncio.run(serve(settings))
