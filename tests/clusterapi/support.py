"""What the tests of Cluster API share."""

from contextlib import asynccontextmanager

from autoscaler.model.kinds import annotations_of
from autoscaler.model.options import Options
from autoscaler.providers.clusterapi.kinds import HOOK
from autoscaler.providers.installation import find_installation
from autoscaler.sandbox.clusterapi.sandbox import ClusterApiSandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.loop import running_clock
from autoscaler.virtual.plane import VirtualControlPlane
from tests.support import eventually, name_of


@asynccontextmanager
async def virtual_sandbox(**settings):
    async with (
        VirtualControlPlane(split=True) as plane,
        ClusterApiSandbox(plane, **{"timing": Pace()} | settings) as made,
    ):
        yield made


def hooked(sandbox):
    return [name_of(machine) for machine in sandbox.machines() if HOOK in annotations_of(machine)]


def names(sandbox, pool="p"):
    return sorted(map(name_of, sandbox.machines(pool)))


def deleted(sandbox):
    return [record.machine for record in sandbox.history.deleted]


async def annotate(sandbox, machine, annotations):
    kind = sandbox.world.machines.watch.source.kind
    await sandbox.control.patch(kind, sandbox.namespace, machine, {"metadata": {"annotations": annotations}})


async def remediate(sandbox, machine):
    """As a MachineHealthCheck does."""
    await sandbox.world.machines.delete(sandbox.world.machines.get(machine))


async def settled_at(sandbox, size, pool="p"):
    await eventually(lambda: sandbox.sizes()[pool] == size and not hooked(sandbox), f"{pool} to have the size {size}")
    await sandbox.wait_for_pool(pool, size)
    assert sandbox.world.picked == []


async def provider_and_pool(sandbox, pool="p"):
    """As the library gives them."""
    found = await find_installation(sandbox.control, sandbox.namespace, Options())
    provider, snapshot = found.open(clock=running_clock()), await found.read_snapshot(sandbox.target)
    return provider, next(
        each for each in provider.list_pools(snapshot.at(running_clock().now()))[0] if each.name == pool
    )
