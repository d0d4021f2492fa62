"""What scaling costs beside the Machines that were asked for: throw-away Machines, freezes and revision history."""

import time

import pytest

from autoscaler.model.kinds import annotations_of, condition_of
from autoscaler.model.times import format_time
from autoscaler.sandbox.mcm.terms import REVISION_HISTORY, STAMP, TRIGGER, UNFREEZE, is_frozen, phase_of, replicas_of
from tests.support import eventually, name_of, sample, settled

NOW, EARLIER = format_time(time.time()), format_time(time.time() - 3600)


def only_set(sandbox, pool="p"):
    [machine_set] = sandbox.world.sets.under(pool)
    return machine_set


async def annotate(sandbox, notes, **spec):
    await sandbox.patch_pool("p", {"metadata": {"annotations": notes}, "spec": spec})


async def remove_the_younger_of_two(sandbox, version, entry, stamp=NOW, surge=1):
    """Returns once the set has its lower count and has acted on it."""
    await sandbox.set_mcm_version(version)
    await sandbox.add_pool("p", replicas=2, surge=surge)
    await sandbox.set_fault("p", "slow-boot=1h,slow-delete=1h")
    survivor, victim = map(name_of, sandbox.machines())
    await annotate(sandbox, {TRIGGER: entry.format(victim), STAMP: stamp}, replicas=1)
    await eventually(lambda: replicas_of(only_set(sandbox)) == 1)
    await eventually(lambda: [name_of(m) for m in sandbox.machines() if phase_of(m) != "Terminating"] == [survivor])


@pytest.mark.or_virtual
@pytest.mark.parametrize(
    ("version", "entry", "stamp", "share", "extra"),
    sample(
        [
            ("v0.60.2", "{}", NOW, 0, 1),
            ("v0.61.3", "{}~" + NOW, NOW, 1, 0),
            ("v0.62.1", "{}~" + NOW, NOW, 1, 1),
            ("v0.62.1", "{}~" + NOW, NOW, 0, 0),
            ("v0.62.1", "{}~" + NOW, EARLIER, 1, 0),
        ],
        quick=[0],
    ),
    ids=lambda value: str(value).replace(NOW, "T").replace(EARLIER, "earlier"),
)
async def test_a_named_removal_can_make_a_throw_away_machine(sandbox, version, entry, stamp, share, extra):
    sandbox.timing.early_deletion = share
    await remove_the_younger_of_two(sandbox, version, entry, stamp)
    assert len(sandbox.history.created) == 2 + extra
    assert sandbox.history.throw_aways == sandbox.history.created[2:]


async def test_by_default_the_first_removal_makes_one_and_the_second_does_not(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.set_fault("p", "slow-boot=1h")
    for size in (1, 0):
        await annotate(sandbox, {TRIGGER: f"{name_of(sandbox.machines()[-1])}~{NOW}", STAMP: NOW}, replicas=size)
        await sandbox.wait_for_pool("p", size)
        assert len(sandbox.history.throw_aways) == 1
    assert sandbox.world.races == 2


@pytest.mark.or_virtual
@pytest.mark.parametrize(("share", "freezes"), sample([(1, ["p"]), (0, [])], quick=[0]))
async def test_a_throw_away_machine_counts_towards_a_freeze(sandbox, share, freezes):
    sandbox.timing.early_deletion = share
    await remove_the_younger_of_two(sandbox, "v0.62.1", "{}~" + NOW, surge=0)
    await check_passes(sandbox)
    await eventually(lambda: [freeze.pool for freeze in sandbox.history.freezes] == freezes)


async def check_passes(sandbox):
    due = sandbox.world.next_freeze_check
    sandbox.advance(60)
    await eventually(lambda: sandbox.world.next_freeze_check > due and sandbox.steps.safety.is_idle)


async def freeze(sandbox, fault=""):
    await sandbox.add_pool("p", replicas=2, surge=0)
    await sandbox.set_fault("p", f"slow-delete=1h,{fault}")
    await sandbox.patch_pool("p", {"spec": {"replicas": 0}})
    await eventually(lambda: set(map(phase_of, sandbox.machines())) == {"Terminating"})
    await check_passes(sandbox)
    assert is_frozen(only_set(sandbox))


@pytest.mark.or_virtual
@pytest.mark.parametrize("lifted_by", sample(["the next minute", "a machine of another pool"], quick=[0]))
async def test_a_freeze_outlasts_its_cause(sandbox, lifted_by):
    await freeze(sandbox)
    await sandbox.set_fault("p", "")
    await sandbox.wait_for_pool("p", 0)
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await settled(sandbox)
    assert is_frozen(sandbox.world.pools.get("p")) and not sandbox.machines()
    if lifted_by == "the next minute":
        sandbox.advance(60)
    else:
        await sandbox.add_pool("other", replicas=1)
    await sandbox.wait_for_pool("p", 1, timeout=30)
    await eventually(lambda: not is_frozen(sandbox.world.pools.get("p")))
    assert len(sandbox.history.freezes) == 1


async def test_only_the_set_may_be_frozen_and_a_person_can_thaw_it(sandbox):
    await freeze(sandbox, "freeze-set-only")
    await eventually(lambda: condition_of(only_set(sandbox), "Frozen"))
    pool = await sandbox.pool("p")
    assert not is_frozen(pool)
    assert not condition_of(pool, "Frozen")
    await annotate(sandbox, {UNFREEZE: "True"})
    await check_passes(sandbox)
    assert not is_frozen(only_set(sandbox))
    assert UNFREEZE not in annotations_of(await sandbox.pool("p"))


async def test_each_copied_change_lengthens_the_revision_history(sandbox):
    await sandbox.add_pool("p")
    node_template = {"spec": {"nodeTemplate": {"metadata": {"labels": {"new": "1"}}}}}
    steps = [
        ({}, {}, None),
        ({"note": "a"}, {}, "1"),
        ({"note": "b", "other": "b"}, {}, "1,1"),
        ({"note": None, TRIGGER: None, "kubectl.kubernetes.io/last-applied-configuration": "{}"}, {}, "1,1"),
        ({"note": "c"}, {"template": node_template}, "1,1,1,1"),
    ]
    for size, (notes, spec, history) in enumerate(steps, 1):
        await annotate(sandbox, notes, replicas=size, **spec)
        await eventually(lambda size=size: replicas_of(only_set(sandbox)) == size)
        assert annotations_of(only_set(sandbox)).get(REVISION_HISTORY) == history


async def test_a_full_revision_history_stops_the_pool_until_it_is_trimmed(sandbox):
    await sandbox.add_pool("p", annotations={"note": "a"})
    await sandbox.fill_revision_history("p", room=2)
    await annotate(sandbox, {"note": "b"}, replicas=1)
    await sandbox.wait_for_pool("p", 1)
    await annotate(sandbox, {"note": "c"}, replicas=2)
    await settled(sandbox)
    assert len(sandbox.machines()) == 1
    await sandbox.fill_revision_history("p", room=1000)
    await sandbox.wait_for_pool("p", 2)
