"""`shadowscale cleanup`: takes our marks off a cluster, before going back to another autoscaler."""

import asyncio

import typer

from autoscaler.cli.flags import Clusters


def cleanup(clusters: Clusters) -> None:
    """Remove every taint, nomination and mark that the daemon left."""
    from autoscaler.daemon.cleanup import clean_up
    from autoscaler.providers.installation import find_installation

    async def work() -> None:
        async with clusters.connect() as (target, control, namespace):
            found = await find_installation(control, namespace, clusters.choice)
            await clean_up(target, found.open(), found.api.name, typer.echo)

    asyncio.run(work())
