"""The hand-over's deadlines, at their defaults."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from structlog.testing import capture_logs

from autoscaler.model.kinds import ZONE
from autoscaler.model.timing import HandOver, Timing
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.runtime import journal
from autoscaler.virtual import scheduling
from tests.daemon.harness import (
    WHOLE,
    deploy_tight_pack,
    deploy_two_spreads,
    held,
    ranks,
    refused,
    resizes,
    run_tight_pack,
    tidy,
)
from tests.support import eventually, name_of
from tests.virtual.support import in_virtual_time
from tests.virtual.test_controllers import MINUTE, replica


async def deploy_with_a_zone_that_never_comes(sandbox):
    await sandbox.add_pool("a", zone="a")
    await sandbox.add_pool("b", zone="b", fault="never-join")
    for zone in "ab":
        await sandbox.deploy(f"in-{zone}", 1, nodeSelector={ZONE: zone})
        await refused(sandbox, f"in-{zone}", 1)


async def seconds_held_after_start(sandbox):
    await eventually(lambda: held(sandbox) and all(vm.started for vm in sandbox.world.vms.values() if vm.registered))
    started = sandbox.plane.clock.now()
    await eventually(lambda: not held(sandbox))
    return sandbox.plane.clock.now() - started


@pytest.mark.parametrize(("way", "seconds"), [(HandOver.EXACT, 2 * MINUTE), (HandOver.TOGETHER, 30)])
@in_virtual_time
async def test_how_long_a_node_waits_for_the_rest_of_its_purchase(sandbox, way, seconds):
    await deploy_with_a_zone_that_never_comes(sandbox)
    async with replica(sandbox, timing=Timing(hand_over=way)):
        assert await seconds_held_after_start(sandbox) == pytest.approx(seconds, abs=2)
        await sandbox.wait_for_pods("in-a", 1)


@in_virtual_time
async def test_the_batch_window_runs_from_the_last_pod_and_not_from_its_refusal(sandbox, monkeypatch):
    await sandbox.add_pool("p")
    async with replica(sandbox, timing=Timing(batch_window=10)) as leader:
        await asyncio.sleep(MINUTE)
        monkeypatch.setattr(scheduling, "_LAG", 4)
        await sandbox.deploy("web", 1)
        came = sandbox.plane.clock.now()
        await refused(sandbox, "web", 1)
        assert sandbox.plane.clock.now() - came >= 4
        await eventually(lambda: leader.events(journal.Bought))
    assert sandbox.history.resizes[0].at - came == pytest.approx(10, abs=1)


@in_virtual_time
async def test_the_deadline_holds_while_a_watch_is_cut_off(sandbox):
    await deploy_with_a_zone_that_never_comes(sandbox)
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.Admitted))
        leader.daemon.cache.watches[MACHINE].problem = "cut"
        assert await seconds_held_after_start(sandbox) == pytest.approx(2 * MINUTE, abs=2)


@in_virtual_time
async def test_a_new_leader_does_not_begin_the_two_minutes_anew(sandbox):
    await deploy_with_a_zone_that_never_comes(sandbox)
    async with replica(sandbox) as first:
        await sandbox.wait_for_pods("in-a", 1)
        await first.kill()
    await asyncio.sleep(20)
    assert held(sandbox)
    async with replica(sandbox) as second:
        await eventually(lambda: second.is_leader)
        assert await seconds_held_after_start(sandbox) == pytest.approx(15, abs=2)


@in_virtual_time
async def test_a_node_that_never_starts_and_cannot_be_withdrawn_is_released_too(sandbox):
    await sandbox.add_pool("p", fault="stuck-taint")
    await sandbox.deploy("web", 1)
    async with replica(sandbox):
        await eventually(lambda: held(sandbox))
        await sandbox.stop_mcm()
        await eventually(lambda: not held(sandbox), timeout=20 * MINUTE)
        assert len(sandbox.nodes()) == 1


@in_virtual_time
async def test_the_next_leader_holds_again_what_a_clean_stop_has_released_before_its_time(sandbox):
    await deploy_tight_pack(sandbox)
    sandbox.timing.boot, sandbox.timing.startup = (100, 101), 90
    async with replica(sandbox) as first:
        await eventually(lambda: len(first.events(journal.Admitted)) == 8)
    await eventually(lambda: not held(sandbox), timeout=1)
    async with replica(sandbox) as second:
        await run_tight_pack(sandbox)
        await tidy(sandbox)
        assert len(second.events(journal.Held)) == 5
    assert resizes(sandbox) == [("p", 0, 5)]


@in_virtual_time
async def test_the_pods_of_a_machine_that_never_comes_get_another_and_the_rest_stay_put(sandbox):
    await sandbox.add_pool("p", reserved=WHOLE)
    await sandbox.add_pool("dear", price=2, reserved=WHOLE)
    await sandbox.deploy("web", 4, "2")
    async with replica(sandbox) as leader:
        await eventually(lambda: len(sandbox.world.vms) == 2)
        next(iter(sandbox.world.vms.values())).boot = 1e6
        await sandbox.wait_for_pods("web", 4)
        await tidy(sandbox)
        assert len(leader.events(journal.Admitted)) == 4
    assert sandbox.sizes() == {"p": 1, "dear": 1}


@in_virtual_time
async def test_a_pod_that_stays_pending_beside_room_is_retried_ever_less_often(sandbox):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1)
    await refused(sandbox, "web", 1)
    [_, scheduler, *_] = sandbox.plane._tasks
    scheduler.cancel()  # The cluster's scheduler is down.
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.Retried))
        await asyncio.sleep(30 * MINUTE)
        assert len(leader.events(journal.Retried)) == 1 + 5 + 4  # After 10, 21, 42, 84 and 168 s, then every 300.
        assert not leader.events(journal.BackedOff)
    assert resizes(sandbox) == [("p", 0, 1)]


@in_virtual_time
async def test_recommend_only_holds_nothing_and_stays_calm_while_anothers_node_starts(sandbox):
    sandbox.timing.startup = 300
    await sandbox.add_pool("p", replicas=1, wait=False)
    await sandbox.deploy("web", 1)
    with capture_logs() as logs:
        async with replica(sandbox, recommend_only=True):
            await eventually(sandbox.nodes)
            await asyncio.sleep(10)
    assert (held(sandbox), 0 < sum(entry["event"] == "not executed" for entry in logs) < 10) == ([], True)


@pytest.mark.parametrize(("ending", "seconds"), [("none", 15), ("kill", 15), ("stop", 0)])
@in_virtual_time
async def test_the_soft_taints_of_a_release_do_not_stay(sandbox, ending, seconds):
    await deploy_two_spreads(sandbox)
    async with AsyncExitStack() as stack:
        first = await stack.enter_async_context(replica(sandbox, timing=Timing(hand_over=HandOver.TOGETHER)))
        ranked = await eventually(lambda: set(ranks(sandbox)))  # A node that comes late is released on its own.
        if ending == "kill":
            await first.kill()
            second = await stack.enter_async_context(replica(sandbox))
            await eventually(lambda: second.is_leader)
        elif ending == "stop":
            await stack.aclose()
        began = sandbox.plane.clock.now()
        await eventually(lambda: ranked.isdisjoint(ranks(sandbox)))
        assert sandbox.plane.clock.now() - began == pytest.approx(seconds, abs=2)


@in_virtual_time
async def test_a_node_that_has_registered_and_is_not_held_yet_keeps_its_purchase_held(sandbox):
    await sandbox.add_pool("a", zone="a")
    await sandbox.add_pool("b", zone="b", fault="slow-boot=60s")
    for zone in "ab":
        await sandbox.deploy(f"in-{zone}", 1, nodeSelector={ZONE: zone})
        await refused(sandbox, f"in-{zone}", 1)

    async def delay_the_second_hold(request):
        if request.method == "PUT" and request.resource == "nodes" and len(sandbox.nodes()) == 2:
            leader.target.link.before = None
            await asyncio.sleep(2)
            held_meanwhile.extend(held(sandbox))

    sandbox.timing.boot, sandbox.timing.startup, held_meanwhile = (10, 11), 10, []
    async with replica(sandbox) as leader:
        leader.target.link.before = delay_the_second_hold
        await sandbox.wait_for_pods("in-b", 1)
    assert held_meanwhile == [name_of(sandbox.nodes("a")[0])]
