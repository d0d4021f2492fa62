"""What the protocol promises, for each provider over its stand-in."""

import asyncio

import pytest
from msgspec.structs import replace

from autoscaler.model.kinds import PREFIX
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import MachineState
from autoscaler.providers.protocol import Refused
from autoscaler.sandbox.clusterapi.sandbox import ClusterApiSandbox
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.plane import VirtualControlPlane
from tests.clusterapi.support import deleted, names, provider_and_pool
from tests.support import eventually

pytestmark = pytest.mark.only_virtual
ONE = [Purchase(pool="p", node="new")]


@pytest.fixture(params=["mcm", "v1beta2", "v1beta1"])
async def sandbox(request):
    async with VirtualControlPlane() as plane:
        is_mcm = request.param == "mcm"
        made = (
            Sandbox(plane, timing=Pace()) if is_mcm else ClusterApiSandbox(plane, timing=Pace(), version=request.param)
        )
        async with made:
            await made.add_pool("p", replicas=3, low=1, high=4)
            yield made


async def test_a_pool_is_read_with_its_machines_and_their_nodes(sandbox):
    _, pool = await provider_and_pool(sandbox)
    assert (pool.size, pool.min_size, pool.max_size, pool.price, pool.instance_type) == (3, 1, 4, 1, "c4m16")
    assert {machine.state for machine in pool.machines} == {MachineState.RUNNING}
    assert {machine.node for machine in pool.machines} == set(sandbox.world.nodes.objects)


async def test_a_purchase_is_made_once_and_within_the_maximum(sandbox):
    provider, pool = await provider_and_pool(sandbox)
    with pytest.raises(Refused, match="maximum"):
        await provider.provision(pool, ONE * 2, "plan")
    await provider.provision(pool, ONE, "plan")
    with pytest.raises(Refused, match="now has size 4"):
        await provider.provision(pool, ONE, "plan")
    await sandbox.wait_for_pool("p", 4)


@pytest.mark.parametrize("position", range(3))
async def test_exactly_the_named_machine_goes_however_often_it_is_named(sandbox, position):
    provider, pool = await provider_and_pool(sandbox)
    victim = names(sandbox)[position]
    for _ in range(2):
        await provider.deprovision(pool, [victim])
    await sandbox.wait_for_pool("p", 2)
    assert (deleted(sandbox), sandbox.sizes()) == ([victim], {"p": 2})


async def test_nothing_goes_below_the_minimum_in_a_pause_or_under_a_reused_name(sandbox):
    provider, pool = await provider_and_pool(sandbox)
    with pytest.raises(Refused, match="minimum"):
        await provider.deprovision(pool, names(sandbox))
    others = replace(pool, machines=tuple(replace(machine, uid="another") for machine in pool.machines))
    with pytest.raises(Refused, match="not the one that was planned"):
        await provider.deprovision(others, names(sandbox)[:1])
    await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "paused": "true"}}})
    with pytest.raises(Refused, match="paused"):
        await provider.deprovision(pool, names(sandbox)[:1])
    assert (deleted(sandbox), sandbox.sizes()) == ([], {"p": 3})


async def test_a_refused_machine_is_a_failure_and_only_such_a_one_is_withdrawn(sandbox):
    await sandbox.set_fault("p", "stock-out")
    provider, pool = await provider_and_pool(sandbox)
    await provider.provision(pool, ONE, "plan")
    await eventually(lambda: any(map(sandbox.world.refusal_of, sandbox.machines())))
    await asyncio.sleep(1)
    provider, pool = await provider_and_pool(sandbox)
    *running, failing = pool.machines
    assert (failing.state, pool.backoff_code) == (MachineState.FAILING, "ResourceExhausted")
    with pytest.raises(Refused, match="has recovered"):
        await provider.deprovision(pool, [running[0].name], withdrawing=True)
    await provider.deprovision(pool, [failing.name], withdrawing=True)
    await sandbox.wait_for_pool("p", 3)
    assert deleted(sandbox) == [failing.name]
