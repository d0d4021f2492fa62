"""Soft taints, waits that follow the load, and streams of pods, over hours."""

import asyncio

import pytest

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.timing import Timing
from autoscaler.sandbox.builders import make
from autoscaler.virtual.loop import running_clock
from tests.daemon.harness import WHOLE, deploy_on, node_names, pin, resizes
from tests.daemon.test_surplus import soft_taints
from tests.support import eventually
from tests.virtual.support import HOUR, MINUTE, in_virtual_time, quiet_replica, throughout


async def held_by_jobs(sandbox, count):
    nodes = await node_names(sandbox, "p", count, high=count)
    for position, name in enumerate(nodes):
        await pin(sandbox, f"job-{position}", name, f"{100 + position}m")
    return nodes


async def minutes_until_it_shrinks(sandbox):
    started = running_clock().now()
    await eventually(lambda: any(after < before for _, before, after in resizes(sandbox)), timeout=3 * HOUR)
    return round((sandbox.history.resizes[-1].at - started) / MINUTE)


async def short_jobs(sandbox, node, minutes, cpu="2"):
    for minute in range(minutes):
        await pin(sandbox, f"short-{minute}", node, cpu)
        await asyncio.sleep(MINUTE)
        await sandbox.target.delete(kinds.POD, "default", f"short-{minute}")


@pytest.mark.parametrize(
    ("timing", "pool", "home_cpu", "stream", "minutes"),
    [
        ({}, {}, "3", 1, 5),
        ({}, {}, "3", 3, 118),
        ({}, {}, "100m", 3, 5),
        ({"unneeded_time": 600}, {}, "3", 3, 10),
        ({}, {"scale_down_unneeded_time": "20m"}, "100m", 1, 20),
    ],
    ids=["one pod", "a stream", "a stream with room elsewhere", "a flag", "an annotation"],
)
@in_virtual_time
async def test_an_empty_node_waits_longer_if_it_is_spare_unless_a_time_is_given(
    sandbox, timing, pool, home_cpu, stream, minutes
):
    notes = {f"autoscaler.gardener.cloud/{key.replace('_', '-')}": value for key, value in pool.items()}
    home, other = await node_names(sandbox, "p", 2, annotations=notes)
    await pin(sandbox, "precious", home, home_cpu)
    await asyncio.sleep(2 * HOUR)
    async with quiet_replica(sandbox, timing=Timing(**timing)):
        await short_jobs(sandbox, other, stream, "1200m")
        assert await minutes_until_it_shrinks(sandbox) == pytest.approx(minutes, abs=2.5 if minutes > 30 else 0)


@pytest.mark.parametrize(
    ("cpu", "timing", "minutes"),
    [
        ("100m", {}, 5),
        ("1", {}, 10),
        ("3", {}, 12.5),
        ("1", {"unneeded_time": 900}, 15),
        ("3", {"unneeded_time": 900}, 45),
    ],
)
@in_virtual_time
async def test_a_node_with_little_or_few_pods_on_it_is_repacked_sooner_unless_a_time_is_given(
    sandbox, cpu, timing, minutes
):
    home, other = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", other, cpu=cpu)
    async with quiet_replica(sandbox, timing=Timing(**timing)):
        assert await minutes_until_it_shrinks(sandbox) == pytest.approx(minutes, abs=1)


@pytest.mark.parametrize(("counts", "pool"), [((5, 5, 5), "large"), ((13, 1, 1), "small"), ((8, 7), "small")])
@in_virtual_time
async def test_one_or_two_deployments_are_no_stream_to_buy_for(sandbox, counts, pool):
    await node_names(sandbox, "large", 1, cpu=16, gib=64, price=3)
    await sandbox.add_pool("small", reserved=WHOLE)
    sandbox.history.clear()
    async with quiet_replica(sandbox):
        for number, count in enumerate(counts):
            await asyncio.sleep(2 * MINUTE)
            await sandbox.deploy(f"app-{number}", count)
        await asyncio.sleep(1)
        await sandbox.deploy("next", 1, "2")
        await sandbox.wait_for_pods("next", 1)
    assert [name for name, _, _ in resizes(sandbox)] == [pool]


@pytest.mark.parametrize(("change", "pool"), [("growth", "large"), ("rollouts", "small")])
@in_virtual_time
async def test_the_pods_of_rollouts_are_no_stream_to_buy_for(sandbox, change, pool):
    await node_names(sandbox, "large", 1, cpu=16, gib=64, price=3)
    await sandbox.add_pool("small", reserved=WHOLE)
    apps = ["first", "second", "third"]
    for app in apps:
        await sandbox.deploy(app, 5 if change == "rollouts" else 0)
    await asyncio.sleep(3 * HOUR)
    sandbox.history.clear()
    async with quiet_replica(sandbox):
        for app in apps:
            await sandbox.deploy(app, 5, labels={"release": "2"})
            await asyncio.sleep(20 * MINUTE)
        await sandbox.deploy("next", 1, "4")
        await sandbox.wait_for_pods("next", 1)
    assert {name for name, _, _ in resizes(sandbox)} == {pool}


@pytest.mark.parametrize(
    "stop", [{"paused": "true"}, {"consolidate": "off"}, {"max-bulk-soft-taint-count": "0"}, {"paused": "?"}]
)
@in_virtual_time
async def test_a_stop_takes_the_soft_taints_off_and_none_follows(sandbox, stop):
    await held_by_jobs(sandbox, 3)
    async with quiet_replica(sandbox):
        await eventually(lambda: len(soft_taints(sandbox)) == 2)
        await sandbox.apply(make(kinds.CONFIG_MAP, "shadowscale", "kube-system", data=stop))
        await asyncio.sleep(12)
        await throughout(HOUR, lambda: not soft_taints(sandbox))


@in_virtual_time
async def test_soft_taints_go_on_a_few_at_a_time_and_then_nothing_is_written_or_planned(sandbox):
    await held_by_jobs(sandbox, 6)
    async with quiet_replica(sandbox, timing=Timing(max_bulk_soft_taint_count=2)) as leader:
        await eventually(lambda: soft_taints(sandbox))
        for expected in (2, 4, 5):
            await asyncio.sleep(5)
            assert len(soft_taints(sandbox)) == expected
            await asyncio.sleep(5)
        versions = [node["metadata"]["resourceVersion"] for node in sandbox.nodes()]
        await asyncio.sleep(HOUR)
        assert [node["metadata"]["resourceVersion"] for node in sandbox.nodes()] == versions
        assert leader.plans_made <= 8


@in_virtual_time
async def test_a_node_that_cannot_be_written_stops_no_other_and_the_next_leader_lifts_what_a_dead_one_left(sandbox):
    first, second, third = await held_by_jobs(sandbox, 3)

    async def refuse(request):
        if request.method == "PUT" and request.path.endswith(first):
            raise ApiError(500, "a webhook is down")

    async with quiet_replica(sandbox) as leader:
        leader.target.link.before = refuse
        await asyncio.sleep(MINUTE)
        assert list(soft_taints(sandbox)) == [second]
        leader.target.link.before = None
        await eventually(lambda: len(soft_taints(sandbox)) == 2)
        await leader.kill()
    for name in (first, second, third):
        await pin(sandbox, f"large-{name}", name, "3800m")
    async with quiet_replica(sandbox):
        await eventually(lambda: not soft_taints(sandbox), timeout=HOUR)
