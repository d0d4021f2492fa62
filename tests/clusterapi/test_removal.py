"""A removal takes exactly the chosen machine or none, in each of the ways in which lowering a count takes another.

Where a test can, it first shows that the trap is there.
"""

import asyncio

import pytest

from autoscaler.model.kinds import PREFIX
from autoscaler.providers.clusterapi.kinds import HOOK, PAUSED, TOPOLOGY_NAME
from autoscaler.providers.protocol import Refused
from autoscaler.sandbox.clusterapi.world import DELETE_MARK
from tests.clusterapi.support import annotate, deleted, hooked, names, provider_and_pool, remediate, settled_at
from tests.support import eventually


@pytest.fixture
async def three(sandbox):
    """By name, which is the order in which a MachineSet would pick them."""
    await sandbox.add_pool("p", replicas=3)
    return names(sandbox)


async def remove(sandbox, *machines, confirm=None):
    provider, pool = await provider_and_pool(sandbox)
    await provider.deprovision(pool, machines, confirm=confirm)


async def test_a_mark_that_somebody_left_takes_a_plain_decrement_but_not_ours(sandbox, three):
    await annotate(sandbox, three[1], {DELETE_MARK: "yes"})
    await remove(sandbox, three[2])
    await settled_at(sandbox, 2)
    assert deleted(sandbox) == [three[2]]
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await eventually(lambda: sandbox.world.picked == [three[1]])


async def test_a_machine_that_is_being_remediated_does_not_absorb_it_and_is_replaced(sandbox, three):
    await sandbox.set_fault("p", "slow-delete=2s")
    await remediate(sandbox, three[0])
    await remove(sandbox, three[2])
    await settled_at(sandbox, 2)
    assert deleted(sandbox) == [three[0], three[2]]
    assert set(names(sandbox)) & set(three) == {three[1]}


async def test_nothing_goes_once_the_victim_has_been_replaced(sandbox, three):
    provider, pool = await provider_and_pool(sandbox)
    await remediate(sandbox, three[2])
    await eventually(lambda: three[2] not in names(sandbox) and len(names(sandbox)) == 3)
    await provider.deprovision(pool, [three[2]])
    await settled_at(sandbox, 3)
    assert deleted(sandbox) == [three[2]]


async def test_the_count_is_lowered_only_when_the_controllers_have_seen_the_deletion(sandbox, three):
    sandbox.timing.cache_lag = 1.5
    await remove(sandbox, three[2])
    await settled_at(sandbox, 2)
    assert (deleted(sandbox), sandbox.history.throw_aways) == ([three[2]], [])
    await annotate(sandbox, three[1], {DELETE_MARK: "yes"})
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await eventually(lambda: sandbox.world.picked == [three[0]])


async def test_the_victim_goes_although_the_count_is_up_again_before_the_set_has_seen_it_down(sandbox, three):
    sandbox.steps.deployments.pause()
    removal = asyncio.create_task(remove(sandbox, three[2]))
    await eventually(lambda: sandbox.sizes() == {"p": 2})
    await sandbox.patch_pool("p", {"spec": {"replicas": 3}})
    sandbox.steps.deployments.resume()
    await removal
    await settled_at(sandbox, 3)
    assert deleted(sandbox) == [three[2]]


async def test_nothing_goes_in_a_rollout(sandbox, three):
    await sandbox.set_fault("p", "never-join")
    await sandbox.roll("p")
    await eventually(lambda: len(names(sandbox)) == 4)
    with pytest.raises(Refused, match="being updated"):
        await remove(sandbox, three[2])
    assert (deleted(sandbox), hooked(sandbox), sandbox.sizes()) == ([], [], {"p": 3})


async def test_a_rollout_that_begins_during_a_removal_keeps_the_count_and_is_not_held_up(sandbox, three):
    await remove(sandbox, three[2], confirm=lambda: sandbox.roll("p"))
    await eventually(lambda: not set(three) & set(names(sandbox)))
    await settled_at(sandbox, 3)


@pytest.mark.parametrize("what", ["Cluster", "MachineDeployment"])
async def test_no_write_piles_up_while_paused(sandbox, three, what):
    if what == "Cluster":
        await sandbox.patch_cluster({"spec": {"paused": True}})
    else:
        await sandbox.patch_pool("p", {"metadata": {"annotations": {PAUSED: ""}}})
    provider, pool = await provider_and_pool(sandbox)
    assert what in pool.no_growth.message
    with pytest.raises(Refused, match=f"{what} .* is paused"):
        await provider.deprovision(pool, [three[2]])
    assert (hooked(sandbox), sandbox.sizes()) == ([], {"p": 3})


async def test_a_pool_whose_rollouts_are_paused_still_shrinks(sandbox, three):
    await sandbox.patch_pool("p", {"spec": {"paused": True}})
    await remove(sandbox, three[2])
    await settled_at(sandbox, 2)


async def test_a_pool_whose_cluster_sets_its_replicas_is_left_alone(sandbox, three):
    def topology(**entry):
        return {"spec": {"topology": {"workers": {"machineDeployments": [{"name": "md-0", **entry}]}}}}

    await sandbox.patch_pool("p", {"metadata": {"labels": {TOPOLOGY_NAME: "md-0"}}})
    await sandbox.patch_cluster(topology())
    provider, pool = await provider_and_pool(sandbox)
    await sandbox.patch_cluster(topology(replicas=3))
    with pytest.raises(Refused, match=r"machineDeployments\[md-0\].replicas"):
        await provider.deprovision(pool, [three[2]])
    assert (deleted(sandbox), sandbox.sizes()) == ([], {"p": 3})


async def test_a_count_that_somebody_lowers_meanwhile_is_not_lowered_again(sandbox, three):
    provider, pool = await provider_and_pool(sandbox)
    await annotate(sandbox, three[2], {HOOK: "shadowscale"})
    await remediate(sandbox, three[2])
    await eventually(lambda: sandbox.world.phase_of(sandbox.world.machines.get(three[2])) == "Deleting")
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await provider.deprovision(pool, [three[2]])
    await settled_at(sandbox, 2)
    assert deleted(sandbox) == [three[2]]


async def test_a_refusal_at_the_last_moment_leaves_no_hook(sandbox, three):
    async def refuse():
        raise Refused("a pod has come")

    with pytest.raises(Refused):
        await remove(sandbox, three[2], confirm=refuse)
    await settled_at(sandbox, 3)


async def test_cleanup_takes_our_hook_off_even_in_a_pool_that_cannot_be_read(sandbox, three):
    provider, _ = await provider_and_pool(sandbox)
    await annotate(sandbox, three[2], {HOOK: "shadowscale"})
    await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "price": "dear"}}})
    await remediate(sandbox, three[2])
    await provider.clean_up()
    await settled_at(sandbox, 3)
