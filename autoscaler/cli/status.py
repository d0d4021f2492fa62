"""`shadowscale status`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.explain import Address, TextFormat
from autoscaler.cli.flags import Clusters
from autoscaler.model.errors import ClusterError

if TYPE_CHECKING:
    from autoscaler.reporting.overview import Overview

NO_DAEMON = (
    "no daemon has published a status in this cluster, and no pod of one was found; for one that only recommends from "
    "another cluster, pass --control-kubeconfig and --namespace, or else its --address"
)


def status(
    clusters: Clusters,
    address: Address = "",
    output: Annotated[TextFormat, typer.Option("--output", "-o", help="The form of the status.")] = TextFormat.TABLE,
) -> None:
    """Show what the daemon is doing. The exit code is 1 if it is gone."""
    import msgspec

    from autoscaler.cli.records import from_address
    from autoscaler.reporting.overview import Overview
    from autoscaler.reporting.overview_text import overview_text

    if not address:
        seen, problem = asyncio.run(_find(clusters))
    elif body := from_address(address, ["/status"]).bodies["/status"]:
        seen, problem = Overview.from_json(body, f"{address}/status"), ""
    else:
        raise ClusterError(f"the daemon at {address} is starting, or is a standby")
    if output is TextFormat.JSON:
        print(msgspec.json.encode(msgspec.to_builtins(seen) | {"problem": problem}).decode())
    else:
        print(overview_text(seen, problem))
    raise typer.Exit(1 if problem else 0)


async def _find(clusters: Clusters) -> tuple["Overview", str]:
    """With why it may no longer hold."""
    from autoscaler.cli.daemon_pod import read_from_pod
    from autoscaler.cli.leader import read_overview, why_outdated
    from autoscaler.kube.client import Client
    from autoscaler.reporting.overview import Overview

    async with Client.connect(clusters.target_kubeconfig) as target:
        published = await read_overview(target)
        problem = await why_outdated(target, published) if published else ""
    if published and not problem:
        return published, ""
    try:
        if (pages := await read_from_pod(clusters, ["/status"])) and pages.bodies["/status"]:
            return Overview.from_json(pages.bodies["/status"], pages.source), ""
    except ClusterError:
        if not published:
            raise
    if not published:
        raise ClusterError(NO_DAEMON)
    return published, problem
