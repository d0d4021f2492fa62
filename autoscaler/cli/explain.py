"""`shadowscale explain` and `shadowscale compare`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flags import Clusters, Files, typed_fields, with_given
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.options import Options
from autoscaler.model.reasons import Notice
from autoscaler.model.subjects import Subject
from autoscaler.model.words import printable

if TYPE_CHECKING:
    from autoscaler.cli.daemon_pod import Pages

StateDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Read the decision log in a daemon's state folder.")]
Address = Annotated[str, typer.Option(metavar="HOST:PORT", help="Ask the daemon at this address.")]


class TextFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def explain(
    subject: Annotated[Subject, typer.Argument(metavar="pod|workload|node", case_sensitive=False)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="[NAMESPACE/]POD or WORKLOAD, or a node or machine.")],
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
    from autoscaler.cli.records import from_address, read_decisions, read_plan, read_settings
    from autoscaler.library.explaining import explain_async
    from autoscaler.settings.config_map import configured
    from autoscaler.settings.exported import imported

    paths = "/decisions", "/plan", "/settings"
    pages = from_address(address, paths) if address else None if files or state_dir else _from_pod(clusters, paths)
    log = read_decisions(state_dir, pages)
    current, settings = (read_plan(pages), read_settings(pages)) if pages else (None, None)
    address = pages.source if pages else ""
    snapshot = read_input(files, clusters, options)
    with ExitStack() as stack:
        if settings:
            options = with_given(stack.enter_context(imported(settings, address))[0], options, context)
        else:
            snapshot, options = configured(snapshot, options, typed_fields(context))
        if settings and settings.calls_extenders and not options.call_extenders:
            message = "this daemon calls extenders; pass its --scheduler-config and --call-extenders to do so too"
            snapshot.notices += (Notice(address, message),)
        print(asyncio.run(explain_async(subject, name, snapshot, options, current, log)))


def _from_pod(clusters: Clusters, paths: Sequence[str]) -> "Pages | None":
    """An explanation is of use without the daemon too."""
    import asyncio

    from autoscaler.cli.daemon_pod import read_from_pod

    try:
        return asyncio.run(read_from_pod(clusters, paths))
    except ClusterError as error:
        print("warning: the daemon's timers and history are left out:", printable(str(error)), file=sys.stderr)
        return None


def compare(
    clusters: Clusters,
    state_dir: StateDir = None,
    address: Address = "",
    output: Annotated[TextFormat, typer.Option("--output", "-o", help="The form of the report.")] = TextFormat.TABLE,
) -> None:
    """Set recommendations against what another autoscaler did."""
    import asyncio

    import msgspec

    from autoscaler.cli.daemon_pod import read_from_pod
    from autoscaler.cli.records import from_address, read_decisions
    from autoscaler.reporting import comparison

    paths = ["/decisions"]
    pages = from_address(address, paths) if address else None
    if not (state_dir or pages):
        hint = "pass the --state-dir or the --address of `shadowscale run --recommend-only`"
        try:
            pages = asyncio.run(read_from_pod(clusters, paths))
        except InputError as error:
            raise InputError(f"{error}; or {hint}") from None
        if not pages:
            raise InputError(f"found no pod of the daemon; {hint}")
    result = comparison.compare(read_decisions(state_dir, pages))
    print(msgspec.json.encode(result).decode() if output is TextFormat.JSON else comparison.comparison_text(result))
