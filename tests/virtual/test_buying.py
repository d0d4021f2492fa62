"""Returns after a fall-back, commitments and the cluster's limits, at the default timers."""

import asyncio
import itertools
from contextlib import AsyncExitStack

import pytest

from autoscaler.controllers.disruption.price_history import PriceHistory
from autoscaler.model.kinds import PREFIX
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.plan import Purchase
from autoscaler.providers.mcm.kinds import MACHINE
from autoscaler.providers.protocol import Refused
from benchmarks import buying
from benchmarks.invariants import leftovers
from benchmarks.waits import ELASTIC_APP
from tests.daemon.harness import (
    annotate_node,
    deleted_nodes,
    deploy_on,
    free_the_lease,
    node_names,
    pin,
    ready,
    resizes,
)
from tests.support import eventually, name_of, sample
from tests.virtual.support import GARDENERS_TIMERS, in_virtual_time, quiet_replica

MINUTE, HOUR = 60, 3600
BETTER = {
    "spot": {"price": 0.4, "capacity_type": "spot"},
    "preferred": {"price": 2, "priority": 1},
    "cheaper": {"price": 0.5},
}


def replica(sandbox, **options):
    return quiet_replica(sandbox, options=Options(**options), timing=GARDENERS_TIMERS)


def purchases(sandbox):
    return [(pool, after - before) for pool, before, after in resizes(sandbox) if after > before]


async def set_price(sandbox, pool, price):
    await sandbox.patch_pool(pool, {"metadata": {"annotations": {PREFIX + "price": str(price)}}})


async def fall_back(sandbox, pods=3, **pools):
    """A stock-out is one of a machine type, so each pool gets its own."""
    for gib, (name, settings) in enumerate(pools.items(), 20):
        await sandbox.add_pool(name, fault="stock-out", gib=gib, surge=3, **settings)
    await sandbox.add_pool("fallback", surge=3)
    await sandbox.deploy("web", pods, "3")
    await sandbox.wait_for_pods("web", pods)
    await eventually(lambda: sandbox.sizes() == dict.fromkeys(pools, 0) | {"fallback": pods})
    sandbox.history.clear()


async def returned(sandbox, pods=3, timeout=8 * HOUR):
    await eventually(lambda: not sandbox.machines("fallback"), timeout=timeout)
    await sandbox.wait_for_pods("web", pods)


@pytest.mark.parametrize("better", sample(BETTER, quick=[0, 1]))
@pytest.mark.parametrize("mode", sample([Consolidate.REPACK, Consolidate.REPLACE], quick=[0]))
@in_virtual_time
async def test_one_machine_is_tried_until_it_comes_and_then_the_rest_follow(sandbox, better, mode):
    async with replica(sandbox, consolidate=mode, utilization_threshold=0.5):
        await fall_back(sandbox, better=BETTER[better])
        await asyncio.sleep(2.1 * HOUR)
        assert (purchases(sandbox), sandbox.history.evictions) == ([("better", 1)], [])
        await sandbox.set_fault("better", "")
        await returned(sandbox, timeout=2 * HOUR)
        await asyncio.sleep(3 * HOUR)
    assert purchases(sandbox) == [("better", 1), ("better", 1), ("better", 2)]
    assert (len(sandbox.history.evictions), leftovers(sandbox)) == (3, [])


@in_virtual_time
async def test_pools_that_stay_sold_out_do_not_keep_pods_from_one_that_delivers(sandbox):
    pools = {f"spot-{number}": BETTER["spot"] | {"price": number / 10} for number in (1, 2, 3)}
    async with replica(sandbox):
        await fall_back(sandbox, **pools)
        await sandbox.set_fault("spot-3", "")
        await returned(sandbox)
    assert sandbox.sizes() == {"spot-1": 0, "spot-2": 0, "spot-3": 3, "fallback": 0}


@in_virtual_time
async def test_a_return_goes_one_node_at_a_time_if_the_limit_leaves_room_for_one(sandbox):
    async with replica(sandbox, cores_total=(12, 16)):
        await fall_back(sandbox, spot=BETTER["spot"])
        await sandbox.set_fault("spot", "")
        await returned(sandbox)
    assert [pool for pool, *_ in resizes(sandbox)] == ["spot", "fallback"] * 3


async def moves_under_a_wobble(sandbox, period):
    """Two pools are in turn a fifth cheaper than the other. In the end the one without the pod stays so."""
    [node] = await node_names(sandbox, "a", 1)
    await deploy_on(sandbox, "web", node, cpu="3")
    await sandbox.add_pool("b", price=1.25)
    sandbox.history.clear()
    async with replica(sandbox, consolidate=Consolidate.REPLACE):
        for price in (1.25, 0.8) * 4:
            await set_price(sandbox, "b", price)
            await asyncio.sleep(period)
        moves = len(purchases(sandbox))
        await set_price(sandbox, "b", 1.25 if sandbox.sizes()["b"] else 0.8)
        await eventually(lambda: len(purchases(sandbox)) > moves, timeout=6 * HOUR)
    return moves


@pytest.mark.parametrize(("period", "moves"), sample([(20 * MINUTE, 0), (2 * HOUR, 1)], quick=[0]))
@in_virtual_time
async def test_pods_follow_a_price_that_lasts_and_not_one_that_wobbles(sandbox, period, moves):
    assert await moves_under_a_wobble(sandbox, period) == moves


@pytest.mark.exhaustive
@in_virtual_time
async def test_without_the_history_of_prices_they_would_follow_each_slow_swing(sandbox, monkeypatch):
    monkeypatch.setattr(PriceHistory, "settles_at", lambda *_: 0)
    assert await moves_under_a_wobble(sandbox, 2 * HOUR) == 7


@in_virtual_time
async def test_a_price_that_dips_just_as_a_pools_delay_ends_moves_nothing(sandbox):
    await sandbox.add_pool("a")
    await sandbox.add_pool("b", price=1.25)
    async with replica(sandbox, consolidate=Consolidate.REPLACE):
        await sandbox.deploy("web", 1, "3")
        await asyncio.sleep(55 * MINUTE)
        await set_price(sandbox, "b", 0.8)
        await asyncio.sleep(10 * MINUTE)
        await set_price(sandbox, "b", 1.25)
        await asyncio.sleep(HOUR)
    assert purchases(sandbox) == [("a", 1)]


@in_virtual_time
async def test_a_node_whose_removal_is_requested_takes_the_first_saving_and_the_weeks_checks_let_it(sandbox):
    await buying.add_elastic_app(sandbox, replicas=2)
    broken = []
    async with quiet_replica(sandbox, options=Options(consolidate=Consolidate.REPLACE)):
        await sandbox.wait_for_pods(ELASTIC_APP, 2)
        buying.BuyingChecks(sandbox, broken.append).watch()
        [old] = map(name_of, sandbox.nodes(buying.SPOT))
        await annotate_node(sandbox, old, {PREFIX + "remove": "true"})
        await asyncio.sleep(5 * MINUTE)
        await set_price(sandbox, buying.SPOT, 1.3)
        await eventually(lambda: not sandbox.machines(buying.SPOT), timeout=10 * MINUTE)
    assert (sandbox.sizes()[buying.ON_DEMAND], broken) == (1, [])


@pytest.mark.parametrize("absence", ["no leader", "a stale cache"])
@in_virtual_time
async def test_a_price_has_not_held_while_nobody_watched_it(sandbox, absence):
    [node] = await node_names(sandbox, "a", 1)
    await deploy_on(sandbox, "web", node, cpu="3")
    await sandbox.add_pool("b", price=0.8)
    sandbox.history.clear()
    async with AsyncExitStack() as stack:
        leader = await stack.enter_async_context(replica(sandbox, consolidate=Consolidate.REPLACE))
        await asyncio.sleep(25 * MINUTE)
        watch = leader.daemon.cache.watches[MACHINE]
        if absence == "no leader":
            await leader.kill()
        watch.problem = "cut"
        await set_price(sandbox, "b", 1.25)
        await asyncio.sleep(20 * MINUTE)
        await set_price(sandbox, "b", 0.8)
        await asyncio.sleep(1)
        watch.problem = ""
        if absence == "no leader":
            await free_the_lease(sandbox)
            await stack.enter_async_context(replica(sandbox, consolidate=Consolidate.REPLACE))
        await asyncio.sleep(29 * MINUTE)
        assert purchases(sandbox) == []
        await eventually(lambda: purchases(sandbox) == [("b", 1)], timeout=2 * MINUTE)


@in_virtual_time
async def test_purchases_that_were_each_planned_within_a_limit_cannot_exceed_it_together(sandbox):
    for name in "ab":
        await sandbox.add_pool(name)
    async with replica(sandbox, cores_total=(0, 7)) as leader, AsyncExitStack() as stack:
        await eventually(lambda: leader.plans_made)
        provider = leader.daemon.open_provider(stack)
        pools = provider.inventory().pools.values()
        orders = (provider.provision(pool, [Purchase(pool=pool.name, node="new")], "plan") for pool in pools)
        first, second = await asyncio.gather(*orders, return_exceptions=True)
    assert (first, type(second), sandbox.sizes()) == (None, Refused, {"a": 1, "b": 0})
    assert "7 cores (--cores-total)" in str(second)


async def buy_up_to_the_limits(sandbox):
    await sandbox.add_pool("committed", price=2, prepaid=1)
    await sandbox.add_pool("cheap")
    await sandbox.deploy("web", 3, "3")
    yield {"cores_total": (0, 11), "max_price_total": 3.5}
    await eventually(lambda: ready(sandbox, "web") == 2)
    await asyncio.sleep(10 * MINUTE)
    assert sorted(resizes(sandbox)) == [("cheap", 0, 1), ("committed", 0, 1)]


async def shrink_to_the_commitment_and_the_minimum(sandbox):
    await node_names(sandbox, "committed", 2, price=2, prepaid=1)
    home, *_ = await node_names(sandbox, "cheap", 3)
    await pin(sandbox, "precious", home)
    sandbox.history.clear()
    yield {"cores_total": (12, 99)}
    await asyncio.sleep(1.2 * HOUR)
    assert (sandbox.sizes(), len(deleted_nodes(sandbox))) == ({"committed": 1, "cheap": 2}, 2)


async def return_to_spot(sandbox):
    """The first try fails."""
    timer = {"autoscaler.gardener.cloud/scale-down-unneeded-time": "10s"}
    [old] = await node_names(sandbox, "fallback", 1, annotations=timer)
    await deploy_on(sandbox, "web", old, cpu="3")
    await sandbox.add_pool("spot", fault="quota=0", **BETTER["spot"])
    sandbox.history.clear()
    yield {}
    await eventually(lambda: sandbox.history.deleted)
    await sandbox.set_fault("spot", "")
    await returned(sandbox, pods=1)
    assert resizes(sandbox) == [("spot", 0, 1), ("spot", 1, 0), ("spot", 0, 1), ("fallback", 1, 0)]
    assert deleted_nodes(sandbox) == ["", old]


@in_virtual_time
async def killed_after(sandbox, story, number, writes):
    """The daemon dies once that write has taken effect, before it hears so, and another takes over."""
    steps = story(sandbox)
    options, is_dead = await anext(steps), asyncio.Event()

    async def kill(request):
        is_chatter = request.resource in ("leases", "events") or request.method == "GET"
        if not is_chatter and request.status == 200:
            writes.append(request.resource)
        if len(writes) == number:
            first.target.kill()
            is_dead.set()

    async def take_over():
        await is_dead.wait()
        await first.kill()
        await free_the_lease(sandbox)
        async with replica(sandbox, **options):
            await asyncio.Future()

    first = replica(sandbox, **options)
    first.target.link.after = kill
    async with first, asyncio.TaskGroup() as tasks:
        successor = tasks.create_task(take_over())
        await anext(steps, None)
        await eventually(lambda: not leftovers(sandbox))
        successor.cancel()


@pytest.mark.parametrize(
    "story", sample([buy_up_to_the_limits, shrink_to_the_commitment_and_the_minimum, return_to_spot], quick=[0])
)
@pytest.mark.long
def test_a_kill_after_any_write_changes_nothing_in_the_end(story):
    for number in itertools.count(1):
        killed_after(story=story, number=number, writes=(writes := []))
        if len(writes) < number:
            break
    assert {"machinedeployments", "machines", "nodes"} <= set(writes)


@in_virtual_time
async def test_the_weeks_checks_catch_a_daemon_that_knows_nothing_of_all_this(sandbox):
    await buying.add_elastic_app(sandbox, replicas=0)
    await sandbox.patch_pool(buying.COMMITTED, {"metadata": {"annotations": {PREFIX + "prepaid": None}}})
    await sandbox.patch_pool(buying.COMMITTED, {"spec": {"replicas": 1}})
    await sandbox.wait_for_pool(buying.COMMITTED, 1)
    broken = []
    checks = buying.BuyingChecks(sandbox, broken.append)
    checks.watch()
    async with replica(sandbox, consolidate=Consolidate.REPLACE):
        await sandbox.wait_for_pool(buying.COMMITTED, 0)
        await sandbox.scale(ELASTIC_APP, 1)
        await sandbox.wait_for_pods(ELASTIC_APP, 1)
        await set_price(sandbox, buying.SPOT, 1.3)
        await eventually(lambda: not sandbox.machines(buying.SPOT), timeout=3 * HOUR)
    await checks.await_return()
    await sandbox.patch_pool(buying.SPOT, {"spec": {"replicas": 18}})
    for words in ("was removed", "was unused", "to the fall-back", "have not returned", "beyond the limits"):
        assert any(words in problem for problem in broken), words
