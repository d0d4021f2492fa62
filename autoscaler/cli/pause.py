"""`shadowscale pause` and `shadowscale resume`."""

import asyncio
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.flags import Clusters
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.options import Paused
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP
from autoscaler.model.words import printable

if TYPE_CHECKING:
    from autoscaler.kube.client import Client

PATIENCE = 30.0
_EFFECTS = {
    Paused.TRUE: "Paused: nothing is bought, moved or removed. Machines that were ordered still arrive.",
    Paused.SCALE_DOWN: "Paused: nothing is moved or removed. Purchases go on.",
    Paused.SCALE_UP: "Paused: nothing is bought. Removals go on.",
    Paused.FALSE: "Resumed.",
}


class Direction(StrEnum):
    SCALE_DOWN = "scale-down"
    SCALE_UP = "scale-up"


def pause(
    clusters: Clusters,
    only: Annotated[Direction | None, typer.Argument(metavar="[scale-down|scale-up]", help="Default: both.")] = None,
) -> None:
    """Stop the daemon from changing anything, and wait for that."""
    asyncio.run(_set_paused(clusters.target_kubeconfig, Paused(only or "true")))


def resume(clusters: Clusters) -> None:
    """Lift the pause, and wait until the daemon has seen that."""
    asyncio.run(_set_paused(clusters.target_kubeconfig, Paused.FALSE))


async def _set_paused(kubeconfig: Path | None, wanted: Paused) -> None:
    from autoscaler.kube.client import Client

    async with Client.connect(kubeconfig) as target:
        await _write_key(target, wanted)
        cause = "the cluster does not answer"
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while cause := await _why_not_obeyed(target, wanted):
                    await asyncio.sleep(0.5)
    if cause:
        written = f"paused is {wanted} in ConfigMap {SETTINGS_CONFIG_MAP}, and counts for any daemon that reads it"
        raise ClusterError(f"no leader has obeyed in {PATIENCE:.0f} s: {cause}\n{written}")
    print(printable(_EFFECTS[wanted]))


async def _write_key(target: "Client", wanted: Paused) -> None:
    from autoscaler.kube.client import ApiError

    (namespace, name), data = SETTINGS_CONFIG_MAP.split("/"), {"paused": wanted.value}
    try:
        await target.patch(kinds.CONFIG_MAP, namespace, name, {"data": data})
    except ApiError as error:
        if error.status != 404:
            raise
        await target.create(kinds.CONFIG_MAP, {"metadata": {"namespace": namespace, "name": name}, "data": data})


async def _why_not_obeyed(target: "Client", wanted: Paused) -> str:
    from autoscaler.cli.leader import is_renewed, read_overview, why_outdated

    try:
        if (seen := await read_overview(target)) is None:
            return "no acting daemon has published a status in this cluster"
        if problem := await why_outdated(target, seen):
            return problem
        if seen.paused != wanted:
            return "; ".join([f"the leader still has paused: {seen.paused}", *seen.brakes.values(), *seen.cautions])
        active = [each for each in seen.drains if each.phase != "stopping"]
        if active and wanted in (Paused.TRUE, Paused.SCALE_DOWN):
            return f"the drain of {active[0].node} still waits for {active[0].waits_for}"
        # The status may have said so before, and its writer may have died a moment ago.
        return "" if await is_renewed(target, seen) else f"{seen.leader} no longer renews Lease {seen.lease}"
    except ClusterError as error:
        return str(error)
