"""Windows, budgets, rests and deadlines of moves, at the default timers."""

import asyncio
from datetime import UTC, datetime

import pytest

from autoscaler.model import kinds
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.timing import Timing
from autoscaler.runtime import journal
from autoscaler.sandbox.faults import FAULT
from benchmarks.paper import away_from
from benchmarks.troubles import LEASE
from tests.daemon.harness import (
    EVICT_FIRST,
    budget,
    deleted_nodes,
    deploy_on,
    node_names,
    pin,
    ready,
    tidy,
    watch_fewest_ready,
)
from tests.support import eventually, sample
from tests.virtual.support import in_virtual_time
from tests.virtual.test_controllers import MINUTE, replica

HOUR = 60 * MINUTE
SLOW = {FAULT: "slow-start=1m"}


async def one_app_on_each(sandbox, count, **pool):
    """The first node stays, and has room for all."""
    home, *others = await node_names(sandbox, "p", count + 1, surge=count, **pool)
    await pin(sandbox, "precious", home)
    for index, node in enumerate(others):
        await deploy_on(sandbox, f"app{index}", node, cpu="100m", annotations=SLOW | EVICT_FIRST)
    await asyncio.sleep(2 * MINUTE)
    sandbox.history.clear()
    return others


def most_at_once(sandbox):
    """Each successor takes over a minute to get ready."""
    evictions = sandbox.history.evictions
    return max(len({other.node for other in evictions if 0 <= other.at - one.at < MINUTE}) for one in evictions)


@in_virtual_time
async def test_pods_move_as_soon_as_the_window_opens_and_the_plan_says_when(sandbox):
    [node] = await one_app_on_each(sandbox, 1, disruption_window="Mon 03:00-03:10 Europe/Berlin")
    opens = datetime(2030, 1, 7, 2, tzinfo=UTC).timestamp()
    async with replica(sandbox) as leader:
        await asyncio.sleep(HOUR)
        assert leader.daemon.plans.published.plan.kept[node].message.endswith("next opens at 2030-01-07T02:00:00Z")
        await asyncio.sleep(opens + 5 * MINUTE - sandbox.plane.clock.now())
    [eviction] = sandbox.history.evictions
    assert (0 <= eviction.at - opens < 10, deleted_nodes(sandbox)) == (True, [node])


@in_virtual_time
async def test_a_window_that_closes_lets_the_move_end_and_starts_no_other(sandbox):
    home, node = await node_names(sandbox, "p", 2, disruption_window="01:00-01:02")
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, 5, "100m", annotations=SLOW)
    async with replica(sandbox) as leader:
        [undone] = await eventually(lambda: leader.events(journal.DrainUndone), timeout=2 * HOUR)
        assert (undone.reason.reason, len(sandbox.history.evictions), ready(sandbox, "web")) == (
            "OutsideDisruptionWindow",
            2,
            5,
        )


@pytest.mark.parametrize(
    ("cluster", "pool", "most"), sample([("", None, 4), ("", "2", 2), ("50%", None, 3), ("1", "3", 1)], quick=[0, 3])
)
@in_virtual_time
async def test_budgets_limit_the_nodes_that_are_drained_at_once(sandbox, cluster, pool, most):
    await one_app_on_each(sandbox, 5, disruption_budget=pool)
    async with replica(sandbox, options=Options(disruption_budget=cluster), timing=Timing(max_drain_parallelism=4)):
        await sandbox.wait_for_pool("p", 1)
    assert most_at_once(sandbox) == most


@in_virtual_time
async def test_drain_parallelism_binds_a_replacement(sandbox):
    for index, node in enumerate(await node_names(sandbox, "dear", 4, price=2, surge=4)):
        await deploy_on(sandbox, f"app{index}", node, cpu="3", annotations=SLOW)
    await sandbox.add_pool("cheap", cpu=16)
    async with replica(sandbox, options=Options(consolidate=Consolidate.REPLACE)):
        await sandbox.wait_for_pool("dear", 0)
        await tidy(sandbox)
    assert (most_at_once(sandbox), len(sandbox.history.evictions), sandbox.sizes()["cheap"]) == (1, 4, 1)


@in_virtual_time
async def test_a_budget_of_one_paces_many_nodes_and_each_pod_moves_once(sandbox):
    home, *others = await node_names(sandbox, "p", 5, surge=4)
    await sandbox.deploy("web", 10, "300m", annotations=SLOW)
    await eventually(lambda: ready(sandbox, "web") == 10)
    await pin(sandbox, "precious", home)
    await budget(sandbox, "web", maxUnavailable=1)
    to_move, fewest = (
        sum(pod["spec"]["nodeName"] != home for pod in sandbox.pods("web")),
        watch_fewest_ready(sandbox, "web"),
    )
    async with replica(sandbox):
        await sandbox.wait_for_pool("p", 1, timeout=45 * MINUTE)
    assert (fewest, len(sandbox.history.evictions), sorted(deleted_nodes(sandbox))) == (
        {"web": 9},
        to_move,
        sorted(others),
    )


@in_virtual_time
async def test_a_workload_rests_between_one_drain_and_the_next(sandbox):
    home, first, second = await node_names(sandbox, "p", 3)
    await sandbox.deploy("web", 3, "1")
    await sandbox.wait_for_pods("web", 3)
    await pin(sandbox, "precious", home)
    await pin(sandbox, "for-a-while", second)
    async with replica(sandbox):
        await asyncio.sleep(5 * MINUTE)
        await sandbox.target.delete(kinds.POD, "default", "for-a-while")
        await sandbox.wait_for_pool("p", 1, timeout=2 * HOUR)
    one, other = sandbox.history.evictions
    assert (one.node, other.node) == (first, second)
    assert 30 * MINUTE <= other.at - one.at < 31 * MINUTE


@in_virtual_time
async def test_a_successor_has_ten_minutes_to_get_ready_and_its_node_goes_no_sooner(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, annotations={FAULT: "slow-start=11m"} | EVICT_FIRST)
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.DrainUndone))
        assert sandbox.plane.clock.now() - sandbox.history.evictions[0].at == pytest.approx(10 * MINUTE, abs=3)
    assert deleted_nodes(sandbox) == []


@in_virtual_time
async def test_a_workload_that_is_short_of_ready_pods_loses_no_more(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, annotations=EVICT_FIRST)
    await sandbox.target.patch(kinds.NODE, None, node, {"spec": {"unschedulable": True}})
    await sandbox.scale("web", 2)
    [sick] = [pod for pod in await sandbox.wait_for_pods("web", 2) if pod["spec"]["nodeName"] == home]
    await sandbox.target.patch(
        kinds.POD, "default", sick["metadata"]["name"], {"metadata": {"annotations": {FAULT: "not-ready"}}}
    )
    async with replica(sandbox) as leader:
        await asyncio.sleep(31 * MINUTE)
        assert "Deployment default/web has too few ready pods" in leader.daemon.plans.published.plan.kept[node].message
    assert sandbox.history.evictions == []


@in_virtual_time
async def test_a_detached_pod_is_not_evicted_while_the_controller_manager_is_down(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "solo", node)
    [controllers, *_] = sandbox.plane._tasks
    controllers.cancel()
    async with replica(sandbox) as leader:
        [undone] = await eventually(lambda: leader.events(journal.DrainUndone))
        await eventually(lambda: leader.events(journal.Reattached))
    assert ("no successor" in undone.reason.message, sandbox.history.evictions) == (True, [])


@in_virtual_time
async def test_a_successor_that_is_refused_gives_the_node_back_at_once(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "solo", node, cpu="2")

    async def take_the_room(request):
        if request.method == "PATCH" and leader.events(journal.DrainStarted) and not sandbox.pods("intruder"):
            await pin(sandbox, "intruder", home, "3")

    async with replica(sandbox) as leader:
        leader.target.link.before = take_the_room
        await eventually(lambda: leader.events(journal.Detached))
        [undone] = await eventually(lambda: leader.events(journal.DrainUndone), timeout=1)
        await tidy(sandbox)
    assert (undone.reason.reason, sandbox.history.evictions, sandbox.sizes()) == ("NoPlaceToMovePods", [], {"p": 2})


@pytest.mark.parametrize(
    ("cpu", "cost", "minutes"), [("2", 1, 30), ("3", 1, 90), ("3", 0, 30), ("1", 1, 30), ("3900m", 1, 240)]
)
@in_virtual_time
async def test_a_node_that_is_over_half_full_must_be_unneeded_for_longer(sandbox, cpu, cost, minutes):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, cpu=cpu)
    started = sandbox.plane.clock.now()
    async with replica(sandbox, options=Options(eviction_cost=cost), lease=LEASE):
        await sandbox.wait_for_pool("p", 1, timeout=5 * HOUR)
    assert sandbox.history.evictions[0].at - started == pytest.approx(minutes * MINUTE, abs=30)


@in_virtual_time
async def test_a_pod_whose_successor_has_a_node_needs_no_second_one_and_restarts_no_timer(sandbox):
    """While it waits for that successor, its only other place would be the node that is to go next."""
    first, second, *staying = await node_names(sandbox, "p", 4)
    for index, name in enumerate(staying):
        await pin(sandbox, f"pinned-{index}", name)
    closed = (second, staying[1])
    for name in closed:
        await sandbox.target.patch(kinds.NODE, None, name, {"spec": {"unschedulable": True}})
    await sandbox.deploy("pair", 2, "100m", annotations=SLOW, **away_from("pair"))
    await sandbox.wait_for_pods("pair", 2)
    for name in closed:
        await sandbox.target.patch(kinds.NODE, None, name, {"spec": {"unschedulable": False}})
    await deploy_on(sandbox, "web", second)
    async with replica(sandbox):
        await asyncio.sleep(40 * MINUTE)
    assert deleted_nodes(sandbox) == [first, second]
