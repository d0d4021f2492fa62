"""Scale-down at Gardener's timers, which take hours on a real cluster."""

import asyncio

from autoscaler.daemon.settings import Settings
from autoscaler.model import kinds, marks
from autoscaler.model.kinds import annotations_of
from autoscaler.model.options import Consolidate, Options
from autoscaler.runtime import journal
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.replica import Replica
from tests.daemon.harness import EVICT_FIRST, annotate_node, deleted_nodes, deploy_on, node_names, pin, resizes
from tests.support import eventually, name_of
from tests.virtual.support import GARDENERS_TIMERS, HOUR, MINUTE, in_virtual_time


def replica(sandbox, **settings):
    return Replica(sandbox.plane, sandbox.namespace, Settings(timing=GARDENERS_TIMERS, **settings))


async def home_and_victim(sandbox):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    sandbox.history.clear()
    return home, victim


@in_virtual_time
async def test_an_empty_node_goes_after_thirty_minutes_and_no_sooner(sandbox):
    _, victim = await home_and_victim(sandbox)
    started = sandbox.plane.clock.now()
    async with replica(sandbox):
        await sandbox.wait_for_pool("p", 1)
    assert deleted_nodes(sandbox) == [victim]
    assert 30 * MINUTE <= sandbox.history.resizes[0].at - started < 31 * MINUTE


@in_virtual_time
async def test_a_pool_that_grew_shrinks_after_an_hour(sandbox):
    await sandbox.add_pool("p")
    async with replica(sandbox):
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        await sandbox.scale("web", 0)
        await eventually(lambda: len(resizes(sandbox)) == 2, timeout=2 * HOUR)
    grew, shrank = sandbox.history.resizes
    assert HOUR <= shrank.at - grew.at < HOUR + MINUTE


@in_virtual_time
async def test_a_small_pod_that_comes_and_goes_does_not_keep_resetting_the_timer(sandbox):
    # Either node can take the other's pods. The small pod goes to the emptier one, and makes it the fuller.
    first, second = await node_names(sandbox, "p", 2)
    await deploy_on(sandbox, "a", first, cpu="1")
    await deploy_on(sandbox, "b", second, cpu="1100m")
    await sandbox.deploy("blip", 0, "200m")
    async with replica(sandbox):
        for count in (1, 0, 1, 0):
            await asyncio.sleep(10 * MINUTE)
            await sandbox.scale("blip", count)
    assert deleted_nodes(sandbox) == [first]


@in_virtual_time
async def test_a_timer_outlives_leaders_that_last_ten_minutes_each(sandbox):
    _, victim = await home_and_victim(sandbox)
    for _ in range(4):
        async with replica(sandbox) as leader:
            await asyncio.sleep(10 * MINUTE)
            await leader.kill()
    assert deleted_nodes(sandbox) == [victim]


@in_virtual_time
async def test_a_stored_timer_goes_when_its_node_is_needed_again(sandbox):
    _, node = await home_and_victim(sandbox)
    async with replica(sandbox):
        await eventually(lambda: marks.UNNEEDED_SINCE in annotations_of(sandbox.world.nodes.get(node)))
    await sandbox.deploy("web", 1, "4")
    await asyncio.sleep(HOUR)
    async with replica(sandbox):
        await eventually(lambda: marks.UNNEEDED_SINCE not in annotations_of(sandbox.world.nodes.get(node)), timeout=60)
        await sandbox.scale("web", 0)
        await asyncio.sleep(29 * MINUTE)
        assert resizes(sandbox) == []
        await sandbox.wait_for_pool("p", 1)


@in_virtual_time
async def test_a_successor_that_is_never_made_gives_the_node_back(sandbox):
    _, victim = await home_and_victim(sandbox)
    await deploy_on(sandbox, "first", victim, cpu="500m", annotations=EVICT_FIRST)
    await deploy_on(sandbox, "second", victim, cpu="500m", annotations=EVICT_FIRST)
    await sandbox.apply(make(kinds.QUOTA, "full", "default", spec={"hard": {"pods": "1"}}))
    async with replica(sandbox) as leader:
        [undone] = await eventually(lambda: leader.events(journal.DrainUndone))
        await asyncio.sleep(MINUTE)
    assert "no successor of pod default/" in undone.reason.message
    assert (resizes(sandbox), len(sandbox.history.evictions)) == ([], 1)
    assert not sandbox.world.nodes.get(victim)["spec"].get("taints")


@in_virtual_time
async def test_a_drain_that_queued_for_the_planner_is_proved_on_what_is_there_by_then(sandbox):
    home, victim = await home_and_victim(sandbox)
    await deploy_on(sandbox, "web", victim, cpu="2")
    async with replica(sandbox) as leader:
        await annotate_node(sandbox, victim, {"shadowscale.dev/remove": "true"})
        await eventually(lambda: "tainted" in [event.phase for event in leader.events(journal.DrainProgressed)])
        async with leader.daemon.planners.for_scale_down():  # As a slow round would hold it.
            await asyncio.sleep(20)
            await pin(sandbox, "intruder", home, "3")
            await asyncio.sleep(20)
        [undone] = await eventually(lambda: leader.events(journal.DrainUndone))
    assert (undone.reason.reason, sandbox.history.evictions) == ("NoPlaceToMovePods", [])


@in_virtual_time
async def test_a_node_that_was_empty_in_the_plan_is_not_drained_of_a_pod_that_came_since(sandbox, monkeypatch):
    _, victim = await home_and_victim(sandbox)
    async with replica(sandbox, options=Options(consolidate=Consolidate.EMPTY)) as leader:
        await asyncio.sleep(29 * MINUTE)
        planner = leader.daemon.planners.main

        async def overtaken_plan(*args):
            monkeypatch.undo()
            plan = await planner.plan(*args)
            await asyncio.sleep(MINUTE)
            await deploy_on(sandbox, "web", victim)
            return plan

        monkeypatch.setattr(planner, "plan", overtaken_plan)
        await asyncio.sleep(HOUR)
    assert [pod["spec"]["nodeName"] for pod in sandbox.pods("web")] == [victim]
    assert (sandbox.history.evictions, resizes(sandbox)) == ([], [])


@in_virtual_time
async def test_taking_the_taint_off_by_hand_stops_a_drain(sandbox):
    _, victim = await home_and_victim(sandbox)
    await annotate_node(sandbox, victim, {"delay-deletion.cluster-autoscaler.kubernetes.io/x": "true"})
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.DrainStarted))
        await asyncio.sleep(30)
        await sandbox.target.patch(kinds.NODE, None, victim, {"spec": {"taints": None}})
        await asyncio.sleep(10 * MINUTE)
        [undone] = leader.events(journal.DrainUndone)
    assert "somebody took the taint" in undone.reason.message
    assert [name_of(node) for node in sandbox.nodes()][1:] == [victim]
