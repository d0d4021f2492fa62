"""The in-memory cloud and its provider: by themselves, and under the real daemon."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.model import kinds, marks
from autoscaler.model.errors import ClusterError
from autoscaler.model.nodes import taints_of
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import MachineState, Pool
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import ProviderSettings
from autoscaler.runtime.journal import BackedOff, Bought, Errored
from autoscaler.sandbox.builders import pod_template, workload
from autoscaler.virtual.budgets import is_healthy
from autoscaler.virtual.cloud import STARTUP_TAINT, Cloud, CloudPace
from autoscaler.virtual.plane import VirtualControlPlane
from autoscaler.virtual.provider import MEMORY, MemoryProvider
from autoscaler.virtual.replica import MemoryReplica
from tests.virtual.support import in_virtual_time

HOUR = 3600
PACE = CloudPace(boot=(100, 100), startup=20, delete=(30, 30), pod_start=(5, 5))


def pool(name="p", **fields):
    usual = {"capacity": {"cpu": 4000, "memory": 16 * 2**30, "pods": 110}, "price": 1.0, "max_size": 5}
    return Pool(name=name, **usual | fields)


@asynccontextmanager
async def cluster(*pools, pace=PACE):
    async with VirtualControlPlane() as plane, Cloud(plane.target.store, pace) as cloud:
        for each in pools:
            cloud.put_pool(each)
        yield SimpleNamespace(plane=plane, cloud=cloud, store=plane.target.store)


@asynccontextmanager
async def provided(*pools, pace=PACE, **options):
    """A cluster with a provider, and no daemon."""
    async with cluster(*pools, pace=pace) as box:
        box.client, clock = box.plane.target.connect(), box.plane.clock
        async with ClusterCache(box.client, box.client, "default", MEMORY, clock) as box.cache:
            await box.cache.wait_synced()
            provider = MemoryProvider(box.cloud, box.client, box.cache, clock, Options(**options), ProviderSettings())
            with provider.listening() as box.provider:
                yield box


def seen(box, name="p"):
    inventory = box.provider.inventory()
    return inventory.pools[name], inventory.status[name]


def states(box):
    return [machine.state for machine in seen(box)[0].machines]


def purchases(count):
    return [Purchase(pool="p", node=f"new-{n}", load={"web": 1}) for n in range(count)]


async def buy(box, count, plan="plan-1"):
    await box.provider.provision(seen(box)[0], purchases(count), plan)
    return seen(box)[0].machines[-count:]


def nodes(box):
    return box.store.objects[kinds.NODE]


def ready_pods(box, app):
    pods = box.store.objects[kinds.POD].values()
    return [pod for pod in pods if kinds.labels_of(pod)["app"] == app and is_healthy(pod)]


def deploy(box, app, replicas, cpu="3", kind=kinds.DEPLOYMENT, **spec):
    box.store.create(kind, workload(kind, pod_template(app, cpu, **spec), replicas))


@in_virtual_time
async def test_a_machine_boots_into_the_node_that_its_pool_declares():
    lasting, passing = {"key": "team", "effect": "PreferNoSchedule"}, {"key": "network", "effect": "NoSchedule"}
    declared = pool(
        labels={"team": "a"},
        taints=(lasting, passing),
        startup_taints=("network",),
        reserved={"cpu": 500},
        volume_limits={"disk": 7},
    )
    async with provided(declared) as box:
        deploy(box, "agent", None, "100m", kinds.DAEMON_SET)
        [machine] = await buy(box, 1)
        await asyncio.sleep(99)
        assert (states(box), nodes(box)) == ([MachineState.ARRIVING], {})
        await asyncio.sleep(20)
        assert (states(box), ready_pods(box, "agent")) == ([MachineState.ARRIVING], [])
        assert taints_of(nodes(box)[machine.node]) == [lasting, passing, STARTUP_TAINT]
        await asyncio.sleep(7)
        node = box.cache.live.nodes[machine.node]
        assert (states(box), node.taints, node.allocatable["cpu"]) == ([MachineState.RUNNING], (lasting,), 3500)
        assert node.labels == {"team": "a", kinds.HOST: machine.node}
        assert [pod["spec"]["nodeName"] for pod in ready_pods(box, "agent")] == [machine.node]
        [driver] = box.store.get(kinds.CSI_NODE, machine.node)["spec"]["drivers"]
        assert (driver["name"], driver["allocatable"]) == ("disk", {"count": 7})


@in_virtual_time
async def test_a_purchase_that_is_repeated_or_passes_a_limit_is_refused():
    async with provided(pool(max_size=3), pool("other"), cores_total=(0, 16)) as box:
        before, _ = seen(box)
        await buy(box, 2)
        with pytest.raises(Refused, match="now has size 2, not 0"):
            await box.provider.provision(before, purchases(2), "plan-1")
        with pytest.raises(Refused, match="maximum of 3"):
            await buy(box, 2)
        with pytest.raises(Refused, match="cores-total"):
            await box.provider.provision(seen(box, "other")[0], purchases(3), "plan-2")
        assert [each.size for each in box.provider.inventory().pools.values()] == [0, 2]


@in_virtual_time
async def test_exactly_the_named_machine_goes_with_its_node_and_pods_and_only_once():
    async with provided(pool(min_size=2)) as box:
        deploy(box, "agent", None, "100m", kinds.DAEMON_SET)
        first, named, last = await buy(box, 3)
        await asyncio.sleep(200)
        for _ in range(2):
            await box.provider.deprovision(seen(box)[0], [named.name])
        assert states(box) == [MachineState.RUNNING, MachineState.LEAVING, MachineState.RUNNING]
        assert (seen(box)[0].size, seen(box)[1].deletion_slots, seen(box)[1].state.orders[0].count) == (2, 1, 2)
        assert await box.provider.cancel_deletions(["p"]) == {named.node}
        with pytest.raises(Refused, match="minimum of 2"):
            await box.provider.deprovision(seen(box)[0], [last.name])
        await asyncio.sleep(29)
        assert (box.cloud.pools["p"].billed, box.cache.live.nodes[named.node].cordoned) == (3, True)
        await asyncio.sleep(2)
        assert [machine.name for machine in seen(box)[0].machines] == [first.name, last.name]
        assert {pod.node for pod in box.cache.live.pods.values()} == nodes(box).keys() == {first.node, last.node}


@in_virtual_time
async def test_neither_a_refusing_confirmation_nor_a_daemon_that_does_not_lead_changes_anything():
    async def object_to_it():
        raise Refused("a pod has come")

    def fence():
        raise ClusterError("the lease is lost")

    async with provided(pool()) as box:
        [machine] = await buy(box, 1)
        before = box.provider.inventory()
        with pytest.raises(Refused, match="a pod has come"):
            await box.provider.deprovision(seen(box)[0], [machine.name], confirm=object_to_it)
        box.client.write_guard = fence
        for write in (
            buy(box, 1),
            box.provider.deprovision(seen(box)[0], [machine.name]),
            box.provider.update_state("p", lambda state: replace(state, epoch=1)),
            box.provider.annotate_plan(machine.name, "plan-1"),
        ):
            with pytest.raises(ClusterError, match="the lease is lost"):
                await write
        assert box.provider.inventory() is before


@in_virtual_time
async def test_a_refused_machine_is_free_and_is_not_withdrawn_once_it_is_on_its_way():
    async def restock():
        box.cloud.set_sold_out("p", False)

    async with provided(pool()) as box:
        heard = []
        box.cache.subscribe(heard.append)
        box.cloud.set_sold_out("p", True)
        [machine] = await buy(box, 1)
        assert [box.provider.shows_failure(change.new) for change in heard] == [False, True]
        assert (seen(box)[0].backoff_code, box.cloud.pools["p"].billed) == ("ResourceExhausted", 0)
        with pytest.raises(Refused, match="has recovered"):
            await box.provider.deprovision(seen(box)[0], [machine.name], withdrawing=True, confirm=restock)
        await asyncio.sleep(121)
        assert (states(box), seen(box)[0].no_growth, box.cloud.pools["p"].billed) == ([MachineState.RUNNING], None, 1)


@in_virtual_time
async def test_a_machine_fails_when_it_is_overdue_or_its_node_is_not_admitted():
    async with provided(pool(provision_time=60), pool("bad", taints=({"key": 1},))) as box:
        await buy(box, 1)
        await box.provider.provision(seen(box, "bad")[0], purchases(1), "plan-1")
        assert box.provider.inventory().valid_until == box.plane.clock.now() + 60
        await asyncio.sleep(61)
        assert [failure.code for failure in seen(box)[1].failures] == ["Timeout"]
        await asyncio.sleep(60)
        [failure] = seen(box, "bad")[1].failures
        assert (states(box), failure.code, "taints" in failure.message) == ([MachineState.RUNNING], "InvalidNode", True)


@in_virtual_time
async def test_a_machine_and_its_pods_follow_the_health_of_its_node():
    async with provided(pool()) as box:
        box.cloud.add_running("p", 1)
        assert states(box) == [MachineState.ARRIVING]  # The cache does not have its Node yet.
        deploy(box, "web", 1)
        [node] = nodes(box).values()
        for status, state, ready in (("False", MachineState.UNHEALTHY, 0), ("True", MachineState.RUNNING, 1)):
            await asyncio.sleep(10)
            box.store.set_status(kinds.NODE, node, {"conditions": [{"type": "Ready", "status": status}]})
            await asyncio.sleep(1)
            assert (states(box), len(ready_pods(box, "web"))) == ([state], ready)


@in_virtual_time
async def test_machines_are_told_by_their_orders_until_those_are_closed():
    async with provided(pool()) as box:
        [first], [second] = await buy(box, 1), await buy(box, 1, "plan-2")
        assert [seen(box)[1].plan_of(machine.name) for machine in (first, second)] == ["plan-1", "plan-2"]
        assert seen(box)[0].loads == ({"web": 1}, {"web": 1})
        await box.provider.annotate_plan(first.name, "plan-1")
        box.provider.close_orders("p")
        assert (seen(box)[0].loads, seen(box)[1].orders, seen(box)[1].plans) == ((), {}, {first.name: "plan-1"})


@in_virtual_time
async def test_options_and_a_new_declaration_count_at_once():
    async with provided(pool(instance_type="m", price_is_estimate=True), pool("priced", instance_type="m")) as box:
        await buy(box, 1)
        box.provider.reconfigure(Options(prices={"m": 7}, pool_limits={"p": (1, 9), "absent": (0, 1)}))
        assert (seen(box)[0].price, seen(box)[0].max_size, seen(box, "priced")[0].price) == (7, 9, 1)
        assert ["absent" in warning.message for warning in box.provider.inventory().warnings] == [True]
        box.cloud.put_pool(pool(labels={"team": "b"}))
        await buy(box, 1, "plan-2")
        assert [machine.outdated for machine in seen(box)[0].machines] == [True, False]


@in_virtual_time
async def test_the_daemon_falls_back_from_a_sold_out_pool_and_gives_all_back_afterwards():
    async with cluster(pool("cheap"), pool("dear", price=2)) as box, MemoryReplica(box.plane, box.cloud) as replica:
        box.cloud.set_sold_out("cheap", True)
        deploy(box, "web", 3)
        await asyncio.sleep(200)
        assert (len(ready_pods(box, "web")), [each.size for each in box.cloud.pools.values()]) == (3, [0, 3])
        assert [(event.pool.name, event.code) for event in replica.events(BackedOff)] == [
            ("cheap", "ResourceExhausted")
        ]
        box.store.delete(kinds.DEPLOYMENT, "default/web")
        await asyncio.sleep(3 * HOUR)
        assert (nodes(box), [each.machines for each in box.cloud.pools.values()]) == ({}, [{}, {}])
        assert not replica.events(Errored)


@in_virtual_time
async def test_a_new_leader_finds_the_order_of_one_that_died_and_buys_nothing_again():
    async with cluster(pool()) as box:
        deploy(box, "web", 2)
        async with MemoryReplica(box.plane, box.cloud, Settings()) as first:
            await asyncio.sleep(20)
            [bought] = first.events(Bought)
            await first.kill()
        async with MemoryReplica(box.plane, box.cloud, Settings()) as second:
            await asyncio.sleep(300)
            assert (second.is_leader, second.events(Bought), len(ready_pods(box, "web"))) == (True, [], 2)
        assert [kinds.annotations_of(node)[marks.PLAN] for node in nodes(box).values()] == [bought.plan] * 2
