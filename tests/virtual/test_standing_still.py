"""What must keep the daemon from buying or removing does so for hours, and no longer than its cause lasts."""

import asyncio

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, PREFIX
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import has_taint
from autoscaler.model.timing import Timing
from autoscaler.providers.state import ProviderSettings
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import make
from tests.daemon.harness import annotate_node, deleted_nodes, deploy_on, free_the_lease, node_names, pin, resizes
from tests.support import eventually, name_of
from tests.virtual.support import DAY, HOUR, MINUTE, in_virtual_time, quiet_replica

LONG = 2 * HOUR
"""Four times as long as an idle node lasts by default."""
# Without these, MCM would replace a machine that is unready or does not join.
PATIENT_MCM = {"spec": {"template": {"spec": {"healthTimeout": "48h", "creationTimeout": "48h"}}}}


async def home_and_idle(sandbox, idle=1, **pool):
    """Returns the idle nodes."""
    home, *others = await node_names(sandbox, "p", 1 + idle, **pool)
    await pin(sandbox, "precious", home)
    sandbox.history.clear()
    return others


async def assert_nothing_changes(sandbox, seconds=LONG):
    sandbox.history.clear()
    await asyncio.sleep(seconds)
    assert (resizes(sandbox), sandbox.history.deleted, sandbox.history.evictions) == ([], [], [])


def note_writes(client):
    """From now on, all but those of the Lease."""
    writes = []

    async def note(request):
        if request.method != "GET" and request.resource != "leases":
            writes.append(f"{request.method} {request.path}")

    client.link.before = note
    return writes


async def pause(sandbox, pool, value):
    await sandbox.patch_pool(pool, {"metadata": {"annotations": {PREFIX + "paused": value}}})


@in_virtual_time
async def test_while_mcm_is_down_and_then_while_the_pools_are_paused(sandbox):
    idle = await home_and_idle(sandbox)
    await sandbox.add_pool("big", cpu=8)
    await sandbox.stop_mcm()
    await sandbox.deploy("web", 1, "7")
    async with quiet_replica(sandbox):
        await assert_nothing_changes(sandbox)
        await pause(sandbox, "p", "true")
        await pause(sandbox, "big", "scale-up")
        await sandbox.start_mcm()
        assert not resizes(sandbox)
        await assert_nothing_changes(sandbox)
        for pool in ("p", "big"):
            await pause(sandbox, pool, None)
        await sandbox.wait_for_pods("web", 1)
        await sandbox.wait_for_pool("p", 1)
    assert deleted_nodes(sandbox) == idle


@in_virtual_time
async def test_during_mass_unreadiness(sandbox):
    idle, *others = await home_and_idle(sandbox, 5, surge=5)
    await sandbox.patch_pool("p", PATIENT_MCM)
    for node in others:
        await sandbox.set_ready(node, False)
    async with quiet_replica(sandbox):
        await assert_nothing_changes(sandbox)
        for node in others[1:]:
            await sandbox.set_ready(node, True)
        await sandbox.wait_for_pool("p", 1)
    assert sorted(deleted_nodes(sandbox)) == sorted([idle, *others])


@in_virtual_time
async def test_in_hibernation(sandbox):
    [home] = await node_names(sandbox, "p", 1, low=1)
    await deploy_on(sandbox, "web", home, cpu="3")
    await gardener.reconcile(sandbox, {"p": (1, 10)}, hibernate=True)
    await eventually(lambda: not sandbox.machines())
    await sandbox.stop_mcm()
    async with quiet_replica(sandbox):
        await assert_nothing_changes(sandbox)
        await sandbox.start_mcm()
        await sandbox.wait_for_pods("web", 1)
    assert resizes(sandbox) == [("p", 0, 1)]


@in_virtual_time
async def test_while_mcm_might_pick_another_machine(sandbox):
    await sandbox.set_mcm_version("v0.55.1")
    [idle] = await home_and_idle(sandbox)
    async with quiet_replica(sandbox):
        await assert_nothing_changes(sandbox)
        await annotate_node(sandbox, idle, {"node.machine.sapcloud.io/preserve": "now"})
        await sandbox.set_mcm_version("v0.62.1")
        assert not resizes(sandbox)
        await assert_nothing_changes(sandbox)


@in_virtual_time
async def test_during_a_rollout(sandbox):
    [idle] = await home_and_idle(sandbox)
    await sandbox.patch_pool("p", PATIENT_MCM)
    await sandbox.set_fault("p", "slow-boot=24h")
    await gardener.roll(sandbox, "p")
    await eventually(lambda: len(sandbox.machines("p")) == 3)
    # MCM's annotation would keep the node too. This is about the pool.
    sandbox.steps.deployments.pause()
    await annotate_node(sandbox, idle, {CA_PREFIX + "scale-down-disabled": None})
    async with quiet_replica(sandbox):
        await assert_nothing_changes(sandbox)


@in_virtual_time
async def test_while_another_removal_would_freeze_the_pool_also_under_a_new_leader(sandbox):
    idle = await home_and_idle(sandbox, 2, surge=0)
    await sandbox.set_fault("p", "slow-delete=24h")
    async with quiet_replica(sandbox):
        await eventually(lambda: sandbox.history.deleted)
    async with quiet_replica(sandbox):
        await asyncio.sleep(LONG)
        assert (resizes(sandbox), sandbox.history.freezes) == ([("p", 3, 2)], [])
        assert has_taint(sandbox.world.nodes.get(deleted_nodes(sandbox)[0]), DRAIN_TAINT)
        await sandbox.set_fault("p", "")
        await sandbox.wait_for_pool("p", 1)
    assert sorted(deleted_nodes(sandbox)) == sorted(idle)


@in_virtual_time
async def test_until_the_timers_of_each_pool_have_run(sandbox):
    idle = await home_and_idle(sandbox)
    patient = {"autoscaler.gardener.cloud/scale-down-unneeded-time": "3h0m0s"}
    other = {"key": "other", "effect": "NoSchedule"}
    await sandbox.add_pool("patient", replicas=1, zone="b", annotations=patient, taints=[other], high=1)
    await sandbox.add_pool("busy", cpu=8, price=2)
    await sandbox.deploy("big", 1, "7")
    async with quiet_replica(sandbox, timing=Timing(delay_after_add=3 * HOUR)):
        await sandbox.wait_for_pods("big", 1)
        await sandbox.scale("big", 0)
        await asyncio.sleep(2.5 * HOUR)
        assert deleted_nodes(sandbox) == idle
        await eventually(lambda: sandbox.sizes() == {"p": 1, "patient": 0, "busy": 0})


@in_virtual_time
async def test_while_a_pool_whose_node_was_too_small_is_backed_off(sandbox):
    await sandbox.add_pool("p", fault="small-node=0.5")
    await sandbox.deploy("web", 1, "3")
    backoff = ProviderSettings(initial_backoff=DAY, max_backoff=DAY, backoff_reset=DAY)
    async with quiet_replica(sandbox, provider=backoff):
        await asyncio.sleep(LONG)
    assert resizes(sandbox) == [("p", 0, 1), ("p", 1, 0)]


@in_virtual_time
async def test_an_idle_daemon_writes_nothing_and_plans_only_every_ten_minutes(sandbox):
    first, second = await node_names(sandbox, "p", 2)
    await deploy_on(sandbox, "web", first, cpu="3")
    await deploy_on(sandbox, "db", second, cpu="3")
    async with quiet_replica(sandbox) as leader:
        await asyncio.sleep(HOUR)
        plans, writes = leader.plans_made, note_writes(leader.target)
        for minute in range(LONG // MINUTE):
            noise = {"metadata": {"annotations": {"example.com/beat": str(minute)}}}
            await sandbox.target.patch(kinds.NODE, None, first, noise)
            await sandbox.target.patch(kinds.POD, "default", name_of(sandbox.pods("web")[0]), noise)
            await asyncio.sleep(MINUTE)
    assert writes == []
    assert leader.plans_made - plans == pytest.approx(LONG / (10 * MINUTE), abs=1)


@in_virtual_time
async def test_while_cluster_autoscaler_renews_its_lease(sandbox):
    async def renew_as_ca(serial):
        renewed = f"2030-01-07T00:00:00.{serial:06}Z"  # Only its changes count.
        spec = {"holderIdentity": "cluster-autoscaler-x2x9k", "leaseDurationSeconds": 90, "renewTime": renewed}
        await sandbox.apply(make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=spec))

    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1, "3")
    await renew_as_ca(0)
    async with quiet_replica(sandbox) as standby:
        for minute in range(1, LONG // MINUTE):
            await asyncio.sleep(MINUTE)
            await renew_as_ca(minute)
        assert (standby.is_leader, resizes(sandbox)) == (False, [])
        await sandbox.wait_for_pods("web", 1)


@pytest.mark.parametrize("resource", ["nodes", "machines"], ids=["after the taint", "just before the decrement"])
@in_virtual_time
async def test_a_leader_that_was_frozen_in_a_removal_writes_nothing_once_it_thaws(sandbox, resource):
    await home_and_idle(sandbox)
    is_removing = asyncio.Event()

    async def wait_to_be_frozen(request):
        is_closed = any(has_taint(node, DRAIN_TAINT) for node in await sandbox.target.list(kinds.NODE))
        if request.method != "GET" and request.resource == resource and is_closed:
            is_removing.set()
            await asyncio.sleep(1)

    async with quiet_replica(sandbox) as frozen:
        frozen.target.link.after = wait_to_be_frozen
        await is_removing.wait()
        frozen.target.link.after = None
        freeze = asyncio.create_task(frozen.freeze(HOUR))
        await free_the_lease(sandbox)
        await sandbox.deploy("web", 1, "4")
        async with quiet_replica(sandbox):
            writes = note_writes(frozen.target)
            await freeze
            await sandbox.wait_for_pods("web", 1)
            await asyncio.sleep(LONG)
            assert (frozen.is_leader, writes, resizes(sandbox)) == (False, [], [])
