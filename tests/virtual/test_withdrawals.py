"""An order that fails is taken back whole, before MCM acts on it, and its machines get no pods meanwhile."""

import asyncio

import pytest

from autoscaler.providers.state import ProviderSettings
from autoscaler.sandbox.mcm.terms import is_frozen
from autoscaler.sandbox.replica import Replica
from tests.daemon.harness import deleted_nodes, pool_state, refused, resizes
from tests.support import eventually, sample
from tests.virtual.support import HOUR, MINUTE, in_virtual_time, quiet_replica


async def ten_pods_and_a_pool_with(sandbox, fault):
    await sandbox.add_pool("p", surge=1, high=10, fault=fault)
    await sandbox.deploy("web", 10, "3")
    await refused(sandbox, "web", 10)


@pytest.mark.parametrize(
    ("version", "fault", "working"),
    sample(
        [
            ("v0.62.1", "quota=3", 3),
            ("v0.60.2", "stock-out", 0),
            ("v0.61.3", "internal", 0),
            ("v0.62.1", "init-error", 0),
        ],
        quick=[0, 1],
    ),
)
@in_virtual_time
async def test_refusals_that_come_one_by_one_are_withdrawn_in_one_patch(sandbox, version, fault, working):
    await sandbox.set_mcm_version(version)
    await ten_pods_and_a_pool_with(sandbox, fault)
    async with quiet_replica(sandbox):
        await eventually(lambda: len(sandbox.machines()) == 10)
        for delay, machine in enumerate(sandbox.machines()):
            sandbox.world.marks[machine["metadata"]["uid"]]["asked"] = sandbox.world.clock.now() + delay
        await eventually(lambda: len(resizes(sandbox)) == 2)
        await sandbox.set_fault("p", "")
        until = (await pool_state(sandbox, "p"))["backoff"]["until"]
        await asyncio.sleep(until - 1 - sandbox.plane.clock.now())
        assert resizes(sandbox) == [("p", 0, 10), ("p", 10, working)]
        assert (len(sandbox.history.created), len(sandbox.world.vms)) == (10, working)
        assert not is_frozen(sandbox.world.pools.get("p"))


@in_virtual_time
async def test_a_cloud_call_that_hangs_does_not_hold_up_the_withdrawal_for_long(sandbox):
    await ten_pods_and_a_pool_with(sandbox, "stock-out")
    async with quiet_replica(sandbox):
        machine, *_ = await eventually(sandbox.machines)
        sandbox.world.marks[machine["metadata"]["uid"]]["asked"] = sandbox.world.clock.now() + HOUR
        await eventually(lambda: sandbox.sizes() == {"p": 1}, timeout=32)


@pytest.mark.parametrize(
    ("creation_timeout", "provision_time", "patience"),
    sample(
        [(None, 20 * MINUTE, 19 * MINUTE), ("45m", 20 * MINUTE, 44 * MINUTE), ("60s", 20 * MINUTE, 45), (None, 90, 90)],
        quick=[0, 1, 2],
    ),
)
@in_virtual_time
async def test_an_order_that_never_joins_is_given_up_before_mcm_replaces_it(
    sandbox, creation_timeout, provision_time, patience
):
    await ten_pods_and_a_pool_with(sandbox, "never-join")
    await sandbox.patch_pool("p", {"spec": {"template": {"spec": {"creationTimeout": creation_timeout}}}})
    async with quiet_replica(sandbox, provider=ProviderSettings(provision_time=provision_time)):
        await eventually(lambda: len(resizes(sandbox)) == 2)
        await asyncio.sleep(3 * MINUTE)
    order, withdrawal = sandbox.history.resizes
    assert (withdrawal.after, withdrawal.at - order.at) == (0, pytest.approx(patience, abs=2))
    assert (len(sandbox.history.created), sandbox.machines()) == (10, [])


@pytest.mark.parametrize("fault", ["stuck-taint", "never-join"])
@in_virtual_time
async def test_a_withdrawn_machine_that_comes_to_life_gets_no_pod(sandbox, fault):
    await sandbox.add_pool("p", fault=fault)
    await sandbox.deploy("web", 1)
    async with Replica(sandbox.plane, sandbox.namespace):
        await asyncio.sleep(600)
        await sandbox.stop_mcm(silently=True)
        await eventually(lambda: sandbox.sizes() == {"p": 0})
        await sandbox.set_fault("p", "")
        await asyncio.sleep(120)
        assert len(sandbox.nodes()) == 1
        await sandbox.start_mcm()
        await eventually(lambda: sandbox.history.deleted)
        assert len(deleted_nodes(sandbox)) == 1
        await sandbox.wait_for_pods("web", 1)
