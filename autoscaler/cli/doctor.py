"""`shadowscale doctor`: says whether the daemon would work here, and what to do where it would not."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from autoscaler.cli.flags import Clusters
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.options import Options
from autoscaler.model.outages import outages
from autoscaler.model.words import printable
from autoscaler.providers.checks import Finding


def doctor(
    clusters: Clusters,
    options: Options,
    recommend_only: Annotated[bool, typer.Option("--recommend-only", help="Ask for no right to write.")] = False,
) -> None:
    """Check access, provider, pools and scheduler before you run."""

    async def report() -> bool:
        healthy = True
        async for finding in _examine(clusters, options, recommend_only):
            print(f"{finding.level:<8} {printable(finding.text)}", flush=True)
            if finding.remedy:
                print(f"{'':<8} {printable(finding.remedy)}")
            healthy &= finding.level != "problem"
        return healthy

    raise typer.Exit(0 if asyncio.run(report()) else 1)


async def _examine(clusters: Clusters, options: Options, recommend_only: bool) -> AsyncIterator[Finding]:
    from autoscaler.cli.checks import access, fitness, hand_over, spelling
    from autoscaler.kube.discovery import is_served
    from autoscaler.providers.installation import find_installation
    from autoscaler.settings.config_map import configured

    async with clusters.connect() as (target, control, namespace):
        try:
            for role, client in (("target", target), ("control", control)):
                remedy = f"Check the server's address and the credentials in --{role}-kubeconfig."
                yield Finding("ok", f"the {role} cluster answers, with Kubernetes {await client.version()}")
            found = await find_installation(control, namespace, options)
            provider, options = found.checks(), found.options
            async for finding in access.check_permissions(
                target, control, namespace, provider, recommend_only=recommend_only
            ):
                yield finding

            remedy = "Put that right and run doctor again: the other checks need to read the cluster."
            snapshot, options = configured(await found.read_snapshot(target), options)
            for caution in options.cautions:
                yield Finding("warning", caution)
            for notice in snapshot.notices:
                yield Finding("warning", f"{notice.object}: {notice.message}")
            for cause in outages(snapshot).values():
                yield Finding("warning", cause, "Repair that API. Until then, nodes whose removal depends on it stay.")
            if kinds.RESERVATION not in outages(snapshot) and not await is_served(target, kinds.RESERVATION):
                yield Finding("ok", "the optional Reservation CRD is not installed; manifests/crd has it")
            for finding in (
                *provider.check_provider(snapshot, namespace),
                *fitness.check_pools(snapshot, options, namespace, provider),
                *fitness.check_scheduler(snapshot, options),
            ):
                yield finding
            for check in (
                fitness.check_scheduler_flags(target, options),
                spelling.check_spelling(target, control, namespace, provider),
                fitness.check_lease(target),
                *([] if recommend_only else [hand_over.check_hand_over(target, snapshot)]),
            ):
                async for finding in check:
                    yield finding
        except ClusterError as error:
            yield Finding("problem", str(error), remedy)
