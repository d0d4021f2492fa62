"""What a running MCM does with an order that fails, at the pace of a real cloud."""

import asyncio

import pytest

from autoscaler.sandbox.mcm.terms import PRIORITY, TRIGGER, is_frozen, now, phase_of
from benchmarks.invariants import Invariants
from tests.support import eventually, name_of
from tests.virtual.support import MINUTE, in_virtual_time


async def order_that_is_refused(sandbox, count):
    await sandbox.add_pool("p", replicas=count, fault="stock-out", wait=False)
    await eventually(lambda: list(map(phase_of, sandbox.machines())) == ["CrashLoopBackOff"] * count)
    return sandbox.machines()


async def take_back(sandbox, machines, state="{}"):
    for machine in machines:
        await sandbox.world.machines.patch(machine, {"metadata": {"annotations": {PRIORITY: "2"}}}, guarded=False)
    notes = {TRIGGER: ",".join(f"{name_of(m)}~{now()}" for m in machines), "shadowscale.dev/state": state}
    size = sandbox.sizes()["p"] - len(machines)
    sandbox.timing.early_deletion = 0
    await sandbox.patch_pool("p", {"metadata": {"annotations": notes}, "spec": {"replicas": size}})


@pytest.mark.parametrize(("version", "retried"), [("v0.62.1", 2), ("v0.59.0", 0)])
@in_virtual_time
async def test_a_refused_machine_goes_slowly_and_then_sets_off_the_others(sandbox, version, retried):
    await sandbox.set_mcm_version(version)
    first, *_ = await order_that_is_refused(sandbox, 3)
    await sandbox.set_fault("p", "")
    await take_back(sandbox, [first])
    await asyncio.sleep(19)
    assert (len(sandbox.machines()), sandbox.world.vms) == (3, {})
    await eventually(lambda: name_of(first) not in map(name_of, sandbox.machines()), timeout=25)
    await asyncio.sleep(1)
    assert sum(phase_of(machine) == "Pending" for machine in sandbox.machines()) == retried


@in_virtual_time
async def test_ten_refused_machines_go_in_one_patch_and_freeze_the_pool_briefly(sandbox):
    await take_back(sandbox, await order_that_is_refused(sandbox, 10))
    await sandbox.set_fault("p", "")
    await asyncio.sleep(5)
    await sandbox.add_pool("fall-back", zone="b", replicas=1, wait=False)
    await eventually(lambda: is_frozen(sandbox.world.pools.get("p")), timeout=2)
    await eventually(lambda: not sandbox.machines("p"), timeout=40)
    await eventually(lambda: not is_frozen(sandbox.world.pools.get("p")), timeout=MINUTE)
    assert [record.node for record in sandbox.history.deleted] == [""] * 10


@in_virtual_time
async def test_machines_that_never_join_are_replaced_within_seconds_of_the_creation_timeout(sandbox):
    await sandbox.add_pool("p", fault="never-join")
    await sandbox.patch_pool("p", {"spec": {"replicas": 3, "template": {"spec": {"creationTimeout": "60s"}}}})
    await asyncio.sleep(59)
    assert (len(sandbox.history.created), sandbox.history.deleted) == (3, [])
    await asyncio.sleep(9)
    assert [record.phase for record in sandbox.history.deleted] == ["Failed"] * 3
    assert len(sandbox.history.created) == 6


@pytest.mark.parametrize(
    ("patches", "backoff", "is_allowed"),
    [
        (["refused refused refused"], 300, True),
        (["running running", "refused"], 300, True),
        (["refused refused refused"], -300, False),
        (["refused refused", "running"], 300, False),
        (["running running running", "refused"], 300, False),
        (["refused refused running"], 300, False),
    ],
)
@in_virtual_time
async def test_the_invariants_allow_only_the_freeze_of_a_withdrawal_in_a_backoff(sandbox, patches, backoff, is_allowed):
    await sandbox.add_pool("p", replicas=3, surge=1)
    await sandbox.set_fault("p", "stock-out,slow-delete=5m")
    await sandbox.patch_pool("p", {"spec": {"replicas": 6}})
    await asyncio.sleep(10)
    machines = {"running": sandbox.machines()[:3], "refused": sandbox.machines()[3:]}
    invariants = Invariants(sandbox, staleness=0)
    invariants.watch()
    state = f'{{"backoff": {{"until": {sandbox.plane.clock.now() + backoff}}}}}'
    for patch in patches:
        await take_back(sandbox, [machines[kind].pop() for kind in patch.split()], state)
        await asyncio.sleep(1)
    await asyncio.sleep(MINUTE)
    assert len(sandbox.history.freezes) == 1
    assert ["freeze" in problem for problem in invariants.broken] == ([] if is_allowed else [True])
