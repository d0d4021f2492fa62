"""`shadowscale cleanup`: takes our marks off a cluster, before going back to another autoscaler."""

import asyncio
from typing import Annotated

import typer

from autoscaler.cli.flags import Clusters
from autoscaler.model.words import printable


def cleanup(
    clusters: Clusters,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be taken off.")] = False,
) -> None:
    """Remove every taint, nomination and mark that the daemon left."""
    from autoscaler.daemon.cleanup import clean_up
    from autoscaler.providers.installation import find_installation

    async def work() -> None:
        async with clusters.connect() as (target, control, namespace):
            found = await find_installation(control, namespace, clusters.choice)
            await clean_up(target, found.open(), found.api.name, lambda line: print(printable(line)), dry_run=dry_run)

    asyncio.run(work())
