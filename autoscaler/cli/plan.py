"""`shadowscale plan` and `shadowscale snapshot`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flags import Clusters, Files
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
) -> None:
    """Show what would be bought, moved and removed."""
    import asyncio

    from autoscaler.cli.inputs import read_input

    text = asyncio.run(_render(read_input(files, clusters), options, output))
    sys.stdout.buffer.write(text + b"\n")


def snapshot(*, files: Files = None, clusters: Clusters) -> None:
    """Print the cluster for `plan -f`, without secrets."""
    from autoscaler.cli.inputs import read_input
    from autoscaler.inputs.files import write_snapshot

    write_snapshot(read_input(files, clusters), sys.stdout.buffer)


async def _render(cluster: "Snapshot", options: Options, output: PlanFormat) -> bytes:
    from autoscaler.inputs.whatif import imagined_pods
    from autoscaler.library.api import pools_of
    from autoscaler.planning.planner import Planner
    from autoscaler.reporting.table import plan_text, what_if_text
    from autoscaler.settings.config_map import configured

    cluster, options = configured(cluster, options)
    pools, notices = pools_of(cluster, options)
    what_if = []
    async with Planner(options) as planner:
        made = await planner.plan(cluster, pools, notices)
        if output is PlanFormat.JSON:
            return made.to_json()
        if imagined := imagined_pods(cluster):
            without = cluster.copy()
            for pods in imagined.values():
                for key in pods:
                    del without.pods[key]
            what_if = what_if_text(made, await planner.plan(without, pools), imagined)
    if output is PlanFormat.HTML:
        from autoscaler.reporting.page import page

        return page(made, cluster, pools, what_if)
    return plan_text(made, cluster, pools, what_if).encode()
