"""`shadowscale plan` and `shadowscale snapshot`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flags import Clusters, Files, typed_fields
from autoscaler.model.options import Options

if TYPE_CHECKING:
    from autoscaler.model.snapshot import Snapshot


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


def plan(
    *,
    files: Files = None,
    output: Annotated[PlanFormat, typer.Option("--output", "-o", help="The form of the plan.")] = PlanFormat.TABLE,
    clusters: Clusters,
    options: Options,
    context: typer.Context,
) -> None:
    """Show what would be bought, moved and removed."""
    import asyncio

    from autoscaler.cli.inputs import read_input
    from autoscaler.settings.config_map import configured

    text = asyncio.run(
        _render(*configured(read_input(files, clusters, options), options, typed_fields(context)), output)
    )
    sys.stdout.buffer.write(text + b"\n")


def snapshot(*, files: Files = None, clusters: Clusters) -> None:
    """Print the cluster for `plan -f`, without secrets."""
    from autoscaler.cli.inputs import read_input
    from autoscaler.inputs.files import write_snapshot
    from autoscaler.providers.choice import keep_chosen, resolved

    cluster = read_input(files, clusters, clusters.choice)
    if clusters.provider or clusters.cluster_name:
        keep_chosen(cluster, resolved(cluster, clusters.choice))
    write_snapshot(cluster, sys.stdout.buffer)


async def _render(cluster: "Snapshot", options: Options, output: PlanFormat) -> bytes:
    from msgspec.structs import replace

    from autoscaler.library.api import pools_of
    from autoscaler.library.what_if import price_what_if
    from autoscaler.planning.planner import Planner
    from autoscaler.reporting.table import plan_text, what_if_text

    pools, notices = pools_of(cluster, options)
    async with Planner(options) as planner:
        made = await planner.plan(cluster, pools, notices)
        priced = cluster.what_if and await price_what_if(planner, cluster, cluster.what_if, pools)
    pools = [pool for pool in pools if pool.name in made.pools]
    if output is PlanFormat.JSON:
        return (replace(made, what_if=priced) if priced else made).to_json()
    what_if = what_if_text(priced) if priced else []
    if output is PlanFormat.HTML:
        from autoscaler.reporting.page.plan import page

        return page(replace(made, what_if=priced) if priced else made, cluster, pools, what_if)
    return plan_text(made, cluster, pools, what_if).encode()
