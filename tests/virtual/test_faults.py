import asyncio

import pytest

from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.providers.mcm.kinds import MCM
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.replica import Replica
from tests.support import eventually, name_of
from tests.virtual.support import in_virtual_time


def add(client, name):
    return client.create(kinds.NAMESPACE, make(kinds.NAMESPACE, name))


async def added(sandbox):
    return {name_of(found) for found in await sandbox.target.list(kinds.NAMESPACE)} & set("abc")


@pytest.mark.parametrize("writes", [1, 300], ids=["resumed", "listed again"])
@in_virtual_time
async def test_the_cache_catches_up_after_an_outage(sandbox, writes):
    client = sandbox.plane.target.connect()
    async with ClusterCache(client, client, sandbox.namespace, MCM) as cache:
        await cache.wait_synced()
        client.link.outage(600)
        for number in range(writes):
            await add(sandbox.target, f"n{number}")
        await asyncio.sleep(590)
        assert kinds.NAMESPACE in cache.problems()
        assert "n0" not in cache.live.of(kinds.NAMESPACE)
        await eventually(lambda: not cache.problems(), timeout=30)
        assert len(cache.live.of(kinds.NAMESPACE)) == 3 + writes


@in_virtual_time
async def test_a_quiet_watch_stays_open_and_a_silenced_or_cut_one_is_replaced(sandbox):
    link, opened = sandbox.target.link, []

    async def note(request):
        if request.watch and request.resource == "nodes":
            opened.append(request)

    link.before = note
    await asyncio.sleep(3600)
    assert len(opened) == 0
    link.cut_watches("nodes")
    await asyncio.sleep(5)
    assert len(opened) == 1
    link.silence_open_watches()
    await asyncio.sleep(80)
    assert len(opened) == 2


@in_virtual_time
async def test_nothing_happens_while_the_server_is_down(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1)
    store = sandbox.plane.target.store
    version = store.version
    await sandbox.restart_api(down_for=900)
    assert store.writes_after(kinds.REPLICA_SET, version)[0].new["metadata"]["creationTimestamp"] > store.timestamp(-30)
    await sandbox.wait_for_pods("web", 1)


@in_virtual_time
async def test_a_write_whose_answer_is_lost_takes_effect(sandbox):
    client = sandbox.plane.target.connect()
    client.link.lose_next_answer("namespaces")
    with pytest.raises(ClusterError, match="the connection was cut"):
        await add(client, "a")
    await add(client, "b")
    assert await added(sandbox) == {"a", "b"}


@in_virtual_time
async def test_hooks_can_refuse_hang_and_kill(sandbox):
    client = sandbox.plane.target.connect()
    twin = client.twin()

    async def refuse(request):
        raise ApiError(403, "forbidden")

    async def kill(request):
        client.kill()

    for hook, cause in ((refuse, "forbidden"), (lambda _: asyncio.sleep(31), "no answer in time")):
        client.link.before = hook
        with pytest.raises(ClusterError, match=cause):
            await add(client, "a")
    client.link.before, client.link.after = None, kill
    with pytest.raises(ClusterError, match="cut"):
        await add(client, "b")
    await asyncio.sleep(86400)
    with pytest.raises(ClusterError, match="refused"):
        await add(twin, "c")
    assert await added(sandbox) == {"b"}


@in_virtual_time
async def test_the_write_guard_stops_the_writes_of_its_client_alone(sandbox):
    def guard():
        raise ClusterError("not the leader")

    client = sandbox.plane.target.connect()
    client.write_guard = guard
    with pytest.raises(ClusterError, match="not the leader"):
        await add(client, "a")
    await add(client.twin(), "b")
    assert name_of(await client.get(kinds.NAMESPACE, None, "b")) == "b"
    assert await added(sandbox) == {"b"}


@in_virtual_time
async def test_a_malformed_pod_is_refused_by_name(sandbox):
    pod = make(kinds.POD, "bad", "default", spec=pod_template("bad", cpu="much")["spec"])
    with pytest.raises(ApiError, match=r"Pod default/bad is invalid: .*much"):
        await sandbox.target.create(kinds.POD, pod)


@in_virtual_time
async def test_a_frozen_replica_loses_the_lease_and_learns_so_when_it_thaws(sandbox):
    async with Replica(sandbox.plane, sandbox.namespace) as first:
        await eventually(lambda: first.is_leader)
        async with Replica(sandbox.plane, sandbox.namespace) as second:
            await first.freeze(60)
            assert (first.is_leader, second.is_leader) == (True, True)
            await asyncio.sleep(1)
            assert (first.is_leader, second.is_leader) == (False, True)
