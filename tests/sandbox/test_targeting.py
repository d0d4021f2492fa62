"""Which Machine the stand-in deletes, release by release. The intended victim is never the oldest."""

import time

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.sandbox.mcm.terms import MARKED, PRESERVE, PRIORITY, STAMP, TRIGGER, expiry_of, phase_of
from tests.support import eventually, name_of, sample, settled

NOW, EARLIER = format_time(time.time()), format_time(time.time() - 3600)


async def three_machines(sandbox, version="v0.62.1"):
    await sandbox.set_mcm_version(version)
    await sandbox.add_pool("p", replicas=3)
    return [name_of(machine) for machine in sandbox.machines("p")]


async def ask(sandbox, replicas, trigger, stamp=NOW):
    notes = {TRIGGER: trigger, STAMP: stamp}
    await sandbox.patch_pool("p", {"metadata": {"annotations": notes}, "spec": {"replicas": replicas}})


async def annotate(sandbox, machine, notes):
    await sandbox.control.patch(MACHINE, sandbox.namespace, machine, {"metadata": {"annotations": notes}})
    await eventually(lambda: notes.items() <= annotations_of(sandbox.world.machines.get(machine)).items())


def deleted(sandbox):
    return [record.machine for record in sandbox.history.deleted]


async def test_a_bare_decrement_takes_the_oldest_machine_whatever_runs_on_it(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("precious", 1, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    [pod] = await sandbox.wait_for_pods("precious", 1)
    [first] = sandbox.machines("p")
    for size in (3, 2):
        await sandbox.patch_pool("p", {"spec": {"replicas": size}})
        await sandbox.wait_for_pool("p", size)
    [record] = sandbox.history.deleted
    assert (record.machine, record.pods) == (name_of(first), (kinds.key_of(pod),))
    assert [eviction.pod for eviction in sandbox.history.evictions] == [kinds.key_of(pod)]
    assert [(resize.before, resize.after) for resize in sandbox.history.resizes] == [(1, 3), (3, 2)]


@pytest.mark.or_virtual
@pytest.mark.parametrize(
    ("version", "entry", "hits"),
    sample(
        [
            ("v0.55.1", "{}", False),
            ("v0.56.0", "{}", True),
            ("v0.60.2", "{}", True),
            ("v0.61.2", "{}", True),
            ("v0.61.2", "{}~" + NOW, False),
            ("v0.61.3", "{}~" + NOW, True),
            ("v0.62.1", "{}", True),
            ("v0.62.1", "ghost~" + NOW + ",{}~" + NOW, True),
            ("v0.62.1", "{}~yesterday", False),
            ("v0.62.1", "{}~" + NOW + "~" + NOW, False),
            ("v0.62.1", "ghost, {}", False),
        ],
        quick=[7],
    ),
    ids=lambda value: str(value).replace(NOW, "T"),
)
async def test_an_entry_that_the_release_cannot_read_costs_the_oldest_machine(sandbox, version, entry, hits):
    oldest, victim, _ = await three_machines(sandbox, version)
    sandbox.timing.early_deletion, sandbox.timing.startup = 0, 3600
    await ask(sandbox, 2, entry.format(victim))
    await sandbox.wait_for_pool("p", 2)
    extra = [record.machine for record in sandbox.history.throw_aways]
    assert deleted(sandbox) == [victim if hits else oldest, *extra]
    assert len(sandbox.history.created) == 3 + (version == "v0.60.2")
    assert (TRIGGER in annotations_of(await sandbox.pool("p"))) == (version == "v0.55.1")


@pytest.mark.or_virtual
@pytest.mark.parametrize(
    ("version", "entry", "stamp", "goes"),
    sample(
        [
            ("v0.57.0", "{}", NOW, False),
            ("v0.60.2", "{}", NOW, True),
            ("v0.61.2", "{}", NOW, False),
            ("v0.62.1", "{}~" + NOW, NOW, True),
            ("v0.62.1", "{}~" + NOW, EARLIER, False),
        ],
        quick=[4],
    ),
    ids=lambda value: str(value).replace(NOW, "T").replace(EARLIER, "earlier"),
)
async def test_down_and_up_again_while_mcm_is_stopped(sandbox, version, entry, stamp, goes):
    _, victim, _ = await three_machines(sandbox, version)
    await sandbox.stop_mcm()
    await ask(sandbox, 2, entry.format(victim), stamp)
    await sandbox.patch_pool("p", {"spec": {"replicas": 3}})
    pool = await sandbox.pool("p")
    assert pool["status"]["observedGeneration"] < pool["metadata"]["generation"]
    await sandbox.start_mcm()
    if goes:
        await eventually(lambda: len(sandbox.history.created) == 4)
    else:
        await eventually(lambda: annotations_of(sandbox.world.machines.get(victim))[PRIORITY] == "1")
        await settled(sandbox)
        assert not deleted(sandbox)
    assert deleted(sandbox) == [victim] * goes


async def test_removing_an_entry_does_not_undo_it(sandbox):
    _, victim, _ = await three_machines(sandbox)
    sandbox.steps.sets.pause()
    await ask(sandbox, 3, f"{victim}~{NOW}", EARLIER)
    await eventually(lambda: annotations_of(sandbox.world.machines.get(victim)).get(MARKED) == NOW)
    await ask(sandbox, 2, None, EARLIER)
    sandbox.steps.sets.resume()
    await sandbox.wait_for_pool("p", 2)
    assert deleted(sandbox) == [victim]


async def test_a_gap_between_mark_and_decrement_makes_a_short_lived_machine(sandbox):
    survivor, victim, other = await three_machines(sandbox)
    sandbox.timing.write_gap = 3
    await ask(sandbox, 2, f"{victim}~{NOW}")
    await eventually(lambda: len(sandbox.history.created) == 4)
    assert deleted(sandbox) == [victim]
    assert {survivor, other} < set(sandbox.world.machines.objects)


async def test_a_lower_priority_goes_first_but_preservation_outranks_it(sandbox):
    _, second, third = await three_machines(sandbox)
    await annotate(sandbox, second, {PRIORITY: "2"})
    await annotate(sandbox, third, {PRIORITY: "1", PRESERVE: "now"})
    await eventually(lambda: expiry_of(sandbox.world.machines.get(third)))
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await sandbox.wait_for_pool("p", 2)
    assert deleted(sandbox) == [second]


async def test_machines_in_trouble_go_before_running_ones(sandbox):
    await sandbox.add_pool("p", replicas=1)
    for fault, size, phase in (("never-join", 2, "Pending"), ("never-join,internal", 3, "CrashLoopBackOff")):
        await sandbox.set_fault("p", fault)
        await sandbox.patch_pool("p", {"spec": {"replicas": size}})
        await eventually(lambda phase=phase: phase in map(phase_of, sandbox.machines()))
    for size in (2, 1):
        await sandbox.patch_pool("p", {"spec": {"replicas": size}})
        await eventually(lambda size=size: len(sandbox.machines()) == size)
    assert [record.phase for record in sandbox.history.deleted] == ["CrashLoopBackOff", "Pending"]


@pytest.mark.or_virtual
@pytest.mark.parametrize(("version", "waits"), sample([("v0.61.2", True), ("v0.62.1", False)], quick=[1]))
async def test_a_machine_deleted_without_a_decrement_is_replaced(sandbox, version, waits):
    _, victim, _ = await three_machines(sandbox, version)
    await sandbox.set_fault("p", "slow-delete=1h")
    await sandbox.control.delete(MACHINE, sandbox.namespace, victim)
    await eventually(lambda: phase_of(sandbox.world.machines.get(victim)) == "Terminating")
    if waits:
        await settled(sandbox)
        assert len(sandbox.history.created) == 3
    else:
        await eventually(lambda: sandbox.world.pools.get("p")["status"]["replicas"] == 4)
    await sandbox.set_fault("p", "")
    assert victim not in map(name_of, await sandbox.wait_for_pool("p", 3))
