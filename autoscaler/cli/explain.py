"""`shadowscale explain` and `shadowscale compare`."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flags import Clusters, Files, typed_fields, with_given
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.reasons import Notice

if TYPE_CHECKING:
    from autoscaler.model.plan import Plan
    from autoscaler.model.snapshot import Snapshot
    from autoscaler.reporting.decisions import Decision

StateDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Read the decision log in a daemon's state folder.")]
Address = Annotated[str, typer.Option(metavar="HOST:PORT", help="Ask a running daemon instead.")]


class Subject(StrEnum):
    POD = "pod"
    NODE = "node"


class ComparisonFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def explain(
    subject: Annotated[Subject, typer.Argument(metavar="pod|node", case_sensitive=False)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="[NAMESPACE/]POD, or the name of a node or machine.")],
    *,
    files: Files = None,
    state_dir: StateDir = None,
    address: Address = "",
    clusters: Clusters,
    options: Options,
    context: typer.Context,
) -> None:
    """Say why a pod is pending, or why a node came, stays or went."""
    import asyncio

    from autoscaler.cli.inputs import read_input
    from autoscaler.cli.records import read_decisions, read_plan, read_settings
    from autoscaler.settings.config_map import configured
    from autoscaler.settings.exported import imported

    log = read_decisions(state_dir, address)
    current = read_plan(address) if address else None
    settings = read_settings(address) if address else None
    snapshot = read_input(files, clusters, options)
    with ExitStack() as stack:
        if settings:
            options = with_given(stack.enter_context(imported(settings, address))[0], options, context)
        else:
            snapshot, options = configured(snapshot, options, typed_fields(context))
        if settings and settings.calls_extenders and not options.call_extenders:
            message = "this daemon calls extenders; pass its --scheduler-config and --call-extenders to do so too"
            snapshot.notices += (Notice(address, message),)
        print(asyncio.run(_explain(subject, name, snapshot, options, current, log)))


def compare(
    state_dir: StateDir = None,
    address: Address = "",
    output: Annotated[
        ComparisonFormat, typer.Option("--output", "-o", help="The form of the report.")
    ] = ComparisonFormat.TABLE,
) -> None:
    """Set recommendations against what another autoscaler did."""
    import msgspec

    from autoscaler.cli.records import read_decisions
    from autoscaler.reporting import comparison

    if not (state_dir or address):
        raise InputError("pass the --state-dir or the --address of `shadowscale run --recommend-only`")
    result = comparison.compare(read_decisions(state_dir, address))
    print(
        msgspec.json.encode(result).decode() if output is ComparisonFormat.JSON else comparison.comparison_text(result)
    )


async def _explain(
    subject: Subject, name: str, snapshot: "Snapshot", options: Options, current: "Plan | None", log: "list[Decision]"
) -> str:
    from autoscaler.library.api import pools_of
    from autoscaler.planning.planner import Planner
    from autoscaler.reporting import explanation
    from autoscaler.reporting.table import NO_POOLS, paragraphs, warning_lines

    pools, notices = pools_of(snapshot, options)
    is_pod = subject is Subject.POD
    name = explanation.find_pod(name, snapshot, log) if is_pod else explanation.find_node(name, snapshot, pools, log)
    async with Planner(options) as planner:
        fresh = await planner.plan(snapshot, pools, notices)
        plans = {"The daemon's plan": current, "With no waiting periods, plan": fresh} if current else {"Plan": fresh}
        if is_pod:
            pending = name in snapshot.pods and snapshot.pods[name].is_pending
            rows = await planner.explain_pod(snapshot, pools, name) if pending else {}
            text = explanation.pod_text(name, snapshot, plans, rows, log)
        else:
            text = explanation.node_text(name, snapshot, pools, plans, log)
    return "\n\n".join(filter(None, [text, paragraphs([] if pools else [NO_POOLS], warning_lines(fresh))]))
