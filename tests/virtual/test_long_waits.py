"""Holds, moves and watches that wait for something do not give up before their time."""

import asyncio

import pytest

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE
from autoscaler.model.outages import outages
from autoscaler.model.timing import HandOver, Timing
from autoscaler.providers.mcm.kinds import MCM
from autoscaler.providers.state import ProviderSettings
from tests.daemon.harness import deleted_nodes, deploy_on, free_the_lease, held, node_names, pin, ready, refused
from tests.gangs.samples import GANG, watch_most_bound
from tests.support import eventually, name_of, sample
from tests.virtual.support import DAY, HOUR, MINUTE, in_virtual_time, quiet_replica, throughout

PATIENT = ProviderSettings(provision_time=DAY)


async def add_a_pool_that_takes_hours(sandbox, name, **settings):
    await sandbox.add_pool(name, fault="slow-boot=3h", **settings)
    await sandbox.patch_pool(name, {"spec": {"template": {"spec": {"creationTimeout": "24h"}}}})


@in_virtual_time
async def test_a_node_stays_held_for_the_rest_of_its_purchase_and_after_its_leaders_death(sandbox):
    await sandbox.add_pool("a", zone="a")
    await add_a_pool_that_takes_hours(sandbox, "b", zone="b")
    for zone in "ab":
        await sandbox.deploy(f"in-{zone}", 1, nodeSelector={ZONE: zone})
        await refused(sandbox, f"in-{zone}", 1)
    async with quiet_replica(sandbox, timing=Timing(max_hold_time=DAY), provider=PATIENT) as leader:
        await sandbox.wait_for_pods("in-a", 1)
        await throughout(2 * HOUR, lambda: held(sandbox))
        await leader.kill()
    await throughout(30 * MINUTE, lambda: held(sandbox))
    async with quiet_replica(sandbox, provider=PATIENT):
        await eventually(lambda: not held(sandbox), timeout=15 * MINUTE)


@pytest.mark.parametrize("way", sample([HandOver.EXACT, HandOver.TOGETHER], quick=[0]))
@in_virtual_time
async def test_a_new_leader_holds_a_gangs_nodes_until_the_last_has_come(sandbox, way):
    await sandbox.add_pool("quick", high=2)
    await add_a_pool_that_takes_hours(sandbox, "slow", high=1, price=2)
    await sandbox.deploy("train", 3, "3", annotations=GANG)
    await refused(sandbox, "train", 3)
    most, settings = (
        watch_most_bound(sandbox, "train"),
        {"timing": Timing(hand_over=way, scan_interval=5 * MINUTE), "provider": PATIENT},
    )
    async with quiet_replica(sandbox, **settings) as first:
        await eventually(lambda: len(held(sandbox)) == 2)
        await first.kill()
    await free_the_lease(sandbox)
    async with quiet_replica(sandbox, **settings):
        await throughout(2.5 * HOUR, lambda: most == [0] and len(held(sandbox)) == 2)
        await sandbox.wait_for_pods("train", 3)


async def one_pod_to_move(sandbox):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "solo", victim)
    return victim


@in_virtual_time
async def test_a_detached_pod_runs_until_its_successor_has_been_ready_for_long_enough(sandbox):
    victim = await one_pod_to_move(sandbox)
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "solo", {"spec": {"minReadySeconds": HOUR}})
    await asyncio.sleep(HOUR)
    async with quiet_replica(sandbox, timing=Timing(max_pod_start_time=DAY)):
        await eventually(lambda: ready(sandbox, "solo") == 2)
        await asyncio.sleep(HOUR - MINUTE)
        assert not sandbox.history.evictions
        await sandbox.wait_for_pool("p", 1)
    assert deleted_nodes(sandbox) == [victim]


@in_virtual_time
async def test_an_evicted_pod_is_never_reattached_because_the_watch_lags(sandbox):
    victim, writes = await one_pod_to_move(sandbox), []
    [pod] = sandbox.pods("solo")

    async def lag(request):
        if request.method != "GET" and name_of(pod) in request.path.split("/"):
            writes.append(request.resource)
            if request.resource == "pods/eviction":
                leader.target.link.silence_open_watches()

    async with quiet_replica(sandbox) as leader:
        leader.target.link.before = lag
        await asyncio.sleep(3 * HOUR)
    assert (writes[writes.index("pods/eviction") :], deleted_nodes(sandbox)) == (["pods/eviction"], [victim])


def fail(client, status, *resources):
    async def refuse(request):
        if request.resource in resources:
            raise ApiError(status, f"{status} out of order")

    client.link.before = refuse
    for resource in resources:
        client.link.cut_watches(resource)


@in_virtual_time
async def test_an_optional_kind_that_keeps_failing_never_makes_the_cache_stale(sandbox):
    client = sandbox.plane.target.connect()
    async with ClusterCache(client, client, sandbox.namespace, MCM) as cache:
        await cache.wait_synced()
        fail(client, 500, "namespaces")
        await eventually(lambda: outages(cache.live))
        await throughout(2 * HOUR, lambda: (cache.problems(), cache.stale_for) == ({}, 0))


@in_virtual_time
async def test_nothing_is_given_up_on_while_a_required_kind_keeps_failing(sandbox):
    client = sandbox.plane.target.connect()
    async with ClusterCache(client, client, sandbox.namespace, MCM) as cache:
        await cache.wait_synced()
        fail(client, 500, "poddisruptionbudgets", "jobs")
        await eventually(lambda: len(cache.problems()) == 2)
        await throughout(2 * HOUR, lambda: len(cache.problems()) == 2 and not outages(cache.live))


@in_virtual_time
async def test_objects_outlast_the_refusals_of_a_starting_api_server_but_not_lasting_ones(sandbox):
    client = sandbox.plane.target.connect()
    async with ClusterCache(client, client, sandbox.namespace, MCM) as cache:
        await cache.wait_synced()
        fail(client, 403, "namespaces")
        await throughout(25, lambda: "default" in cache.live.of(kinds.NAMESPACE))
        await eventually(lambda: not cache.live.of(kinds.NAMESPACE), timeout=MINUTE)
