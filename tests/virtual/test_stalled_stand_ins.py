"""Where the stand-ins for MCM and the kubelet wait, they do so for a day, or until the timeout that ends the wait."""

import asyncio

from autoscaler.model.kinds import annotations_of, condition_of, key_of, labels_of
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.sandbox import builders, gardener
from autoscaler.sandbox.faults import FAULT
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.terms import is_frozen, phase_of, replicas_of
from tests.support import eventually, name_of
from tests.virtual.support import DAY, HOUR, MINUTE, in_virtual_time, throughout


def phases(sandbox):
    return sorted(map(phase_of, sandbox.machines()))


def set_sizes(sandbox):
    """The oldest set first."""
    sets = sorted(sandbox.world.sets.all(), key=lambda found: annotations_of(found)[terms.REVISION])
    return list(map(replicas_of, sets))


async def resize(sandbox, replicas, notes=None):
    await sandbox.patch_pool("p", {"metadata": {"annotations": notes or {}}, "spec": {"replicas": replicas}})


@in_virtual_time
async def test_a_manual_update_waits_for_a_person_and_stalls_on_a_change_of_replicas(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await gardener.update_in_place(sandbox, "p", manual=True)
    await eventually(lambda: all(terms.CANDIDATE in labels_of(node) for node in sandbox.nodes()))
    await throughout(DAY, lambda: set_sizes(sandbox) == [2, 0] and phases(sandbox) == ["Running"] * 2)
    await gardener.select_for_update(sandbox, name_of(sandbox.nodes()[1]))
    await eventually(lambda: set_sizes(sandbox) == [1, 1])
    await resize(sandbox, 3)
    await gardener.select_for_update(sandbox, name_of(sandbox.nodes()[0]))
    await throughout(4 * HOUR, lambda: set_sizes(sandbox) == [1, 1])


@in_virtual_time
async def test_an_update_that_is_slow_and_then_fails_holds_up_the_rest(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.set_fault("p", "slow-update=1h,update-fails")
    await gardener.update_in_place(sandbox, "p")
    await eventually(lambda: "InPlaceUpdating" in phases(sandbox))
    await throughout(19 * MINUTE, lambda: phases(sandbox) == ["InPlaceUpdating", "Running"])
    await asyncio.sleep(2 * MINUTE)
    await throughout(
        4 * HOUR, lambda: (phases(sandbox), set_sizes(sandbox)) == (["InPlaceUpdateFailed", "Running"], [2, 0])
    )
    assert "UpdateFailed" in [condition_of(node, "InPlaceUpdate").get("reason") for node in sandbox.nodes()]


@in_virtual_time
async def test_an_old_stamp_deletes_nothing_after_the_size_went_down_and_up_again(sandbox):
    await sandbox.add_pool("p", replicas=3)
    victim = name_of(sandbox.machines()[1])
    await sandbox.stop_mcm()
    await resize(sandbox, 2, {terms.TRIGGER: f"{victim}~2030-01-07T00:00:00Z", terms.STAMP: "2030-01-06T23:00:00Z"})
    await resize(sandbox, 3)
    await sandbox.start_mcm()
    await asyncio.sleep(4 * HOUR)
    assert annotations_of(sandbox.world.machines.get(victim))[terms.PRIORITY] == "1"
    assert not sandbox.history.deleted


@in_virtual_time
async def test_an_old_release_replaces_a_deleted_machine_only_once_it_is_gone(sandbox):
    await sandbox.set_mcm_version("v0.61.2")
    await sandbox.add_pool("p", replicas=2)
    await sandbox.set_fault("p", "slow-delete=5h")
    await sandbox.control.delete(MACHINE, sandbox.namespace, name_of(sandbox.machines()[1]))
    await asyncio.sleep(4.5 * HOUR)
    assert len(sandbox.history.created) == 2
    await eventually(lambda: len(sandbox.history.created) == 3)


@in_virtual_time
async def test_a_machine_with_a_stuck_taint_is_pending_until_its_timeout(sandbox):
    await sandbox.add_pool("p", replicas=1, fault="stuck-taint")
    await eventually(sandbox.nodes)
    await throughout(15 * MINUTE, lambda: phases(sandbox) == ["Pending"])


@in_virtual_time
async def test_a_stock_out_that_has_ended_is_not_noticed_for_ten_minutes(sandbox):
    await sandbox.add_pool("p", replicas=1, fault="stock-out")
    await eventually(lambda: phases(sandbox) == ["CrashLoopBackOff"])
    await sandbox.set_fault("p", "")
    await throughout(9.5 * MINUTE, lambda: phases(sandbox) == ["CrashLoopBackOff"])
    await eventually(lambda: phases(sandbox) == ["Pending"], timeout=MINUTE)


@in_virtual_time
async def test_a_second_unhealthy_machine_waits_for_the_replacement_of_the_first(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.set_fault("p", "never-join")
    for node in sandbox.nodes():
        await sandbox.set_ready(name_of(node), False)
    await eventually(lambda: sandbox.history.deleted)
    await asyncio.sleep(19 * MINUTE)
    assert len(sandbox.history.deleted) == 1


@in_virtual_time
async def test_a_machine_without_its_class_waits_silently(sandbox):
    _, pool = builders.pool("p", replicas=1)
    await sandbox.apply(pool)
    await eventually(sandbox.machines)
    await throughout(4 * HOUR, lambda: "status" not in sandbox.machines()[0])


@in_virtual_time
async def test_a_freeze_stops_all_creation_and_outlasts_its_cause_until_the_next_check(sandbox):
    await sandbox.add_pool("p", replicas=4, surge=1)
    await sandbox.set_fault("p", "slow-delete=24h")
    await resize(sandbox, 0)
    await eventually(lambda: is_frozen(sandbox.world.pools.get("p")))
    await resize(sandbox, 1)
    await asyncio.sleep(4 * HOUR)
    due = sandbox.world.next_freeze_check
    await eventually(lambda: sandbox.world.next_freeze_check > due)
    sandbox.timing.delete = sandbox.timing.delete_spread = 0
    await sandbox.set_fault("p", "")
    await eventually(lambda: not sandbox.machines(), timeout=5)
    await throughout(50, lambda: is_frozen(sandbox.world.pools.get("p")))
    assert len(sandbox.history.created) == 4
    await sandbox.wait_for_pool("p", 1)


@in_virtual_time
async def test_nothing_is_made_while_mcm_is_down(sandbox):
    await sandbox.add_pool("p")
    await sandbox.stop_mcm()
    await resize(sandbox, 2)
    await asyncio.sleep(4 * HOUR)
    assert not sandbox.history.created


@in_virtual_time
async def test_a_full_revision_history_stops_the_pool(sandbox):
    await sandbox.add_pool("p", annotations={"note": "a"})
    await sandbox.fill_revision_history("p", room=0)
    await resize(sandbox, 1, {"note": "b"})
    await asyncio.sleep(2 * MINUTE)  # It is tried twice a second, and each try is 256 kB.
    assert not sandbox.history.created


@in_virtual_time
async def test_an_evicted_pod_takes_all_of_its_time_to_stop(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1, annotations={FAULT: "slow-stop=2h"}, terminationGracePeriodSeconds=DAY)
    [pod] = await sandbox.wait_for_pods("web", 1)
    await sandbox.target.evict("default", name_of(pod))
    await throughout(2 * HOUR - MINUTE, lambda: sandbox.world.pods.get(key_of(pod)))
    await eventually(lambda: not sandbox.world.pods.get(key_of(pod)), timeout=2 * MINUTE)
