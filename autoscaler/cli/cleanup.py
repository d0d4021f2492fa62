"""`shadowscale cleanup`: takes our marks off a cluster, before going back to another autoscaler."""

import asyncio

import typer

from autoscaler.cli.flags import Clusters
from autoscaler.model.options import Options


def cleanup(clusters: Clusters) -> None:
    """Remove every taint, nomination and mark that the daemon left."""
    from autoscaler.daemon.cleanup import clean_up
    from autoscaler.providers.mcm.kinds import MCM
    from autoscaler.providers.mcm.provider import McmProvider

    async def work() -> None:
        async with clusters.connect() as (target, control, namespace):
            await clean_up(target, McmProvider(control, namespace, Options()), MCM.name, typer.echo)

    asyncio.run(work())
