"""Each invariant of the chaos runs fires when it is broken by hand, and excuses no more than it says."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from autoscaler.model import kinds, marks
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import key_of
from autoscaler.sandbox.builders import make, pod_template, workload
from autoscaler.sandbox.faults import FAULT
from autoscaler.virtual.objects import name_of
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks.chaos import invariants
from benchmarks.chaos.load import GANG, REMOVE, SAFE_TO_EVICT, SURGE, Load
from benchmarks.chaos.provider import Mcm
from benchmarks.chaos.settings import Edit, Operator
from benchmarks.chaos.stops import Stops
from tests.virtual.support import in_virtual_time

STARTED = 100
"""Seconds after which a new machine or pod is ready."""


class Cluster:
    """The test plays the daemon, with a client that watches pods."""

    def __init__(self, plane, provider):
        self.store, self.client, self.provider = plane.target.store, plane.target.connect(), provider
        self.broken = []
        self._load = Load(self.store, seed=0)
        self.set_ready, self.pods = self._load.set_ready, self._load.pods_of
        invariants.watch(plane.target, provider, {"p": 3, "q": 3}, 4, self.broken.append)
        self.store.listeners.append(Stops(plane.target, provider, self.broken.append).notice)

    async def follow(self, kind, field_selector=""):
        params = {"resourceVersion": self.store.version, "fieldSelector": field_selector}
        async with self.client.stream(kind.path(), params) as events:
            async for _ in events:
                pass

    async def deploy(self, app, replicas, cpu="100m", annotations=None, wait=STARTED, **spec):
        template = pod_template(app, cpu, annotations={FAULT: "slow-start=30s", **(annotations or {})})
        deployment = workload(kinds.DEPLOYMENT, template, replicas)
        deployment["spec"] |= spec
        self.store.create(kinds.DEPLOYMENT, deployment)
        await asyncio.sleep(wait)
        return self.pods(app)

    async def evict(self, pod):
        await self.client.evict("default", name_of(pod))

    def detach(self, pod):
        notes = {marks.DETACHED: pod["metadata"]["labels"][marks.TEMPLATE_HASH]}
        change = {"metadata": {"labels": {marks.TEMPLATE_HASH: None}, "annotations": notes}}
        self.store.patch(kinds.POD, key_of(pod), change)

    def resize(self, pool, size, state=None):
        [key] = (key for key, found in self.store.objects[Mcm.pool_kind].items() if name_of(found) == pool)
        change = {"metadata": {"annotations": {marks.POOL_STATE: state}}, "spec": {"replicas": size}}
        self.store.patch(Mcm.pool_kind, key, change)

    def taint(self, node, key=marks.DRAIN_TAINT):
        self.store.patch(kinds.NODE, node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})

    def delete_machine(self, node):
        machines = self.store.objects[Mcm.machine_kind]
        [key] = (key for key, machine in machines.items() if self.provider.node_of(machine) == node)
        self.store.delete(Mcm.machine_kind, key)

    async def problems_at_rest(self):
        await invariants.check_rest(self.store, self.provider, self.broken.append, quiet_time=60, patience=120)
        return self.broken


@asynccontextmanager
async def cluster_of(nodes):
    async with VirtualControlPlane() as plane, Mcm.running(plane, seed=0) as provider:
        for name in ("p", "q"):
            await provider.add_pool(name, cpu=4, price=1, most=3)
        await provider.resize("p", nodes)
        cluster = Cluster(plane, provider)
        following = asyncio.create_task(cluster.follow(kinds.POD))
        yield cluster
        following.cancel()


@in_virtual_time
async def test_an_eviction_may_take_what_a_rollout_would_and_no_more():
    async with cluster_of(1) as cluster:
        first, second, unready, _ = await cluster.deploy("web", 4)
        await cluster.evict(first)
        assert cluster.broken == []
        await cluster.evict(second)
        cluster.set_ready(unready, False)
        await asyncio.sleep(1)
        await cluster.evict(unready)
        assert cluster.broken == [f"evicting {key_of(second)} left 2 of 4 pods ready, and its rollout keeps 3"]


@in_virtual_time
async def test_a_single_replica_needs_an_available_successor_unless_it_cannot_have_one():
    async with cluster_of(1) as cluster:
        await cluster.deploy("exclusive", 1, annotations={SURGE: "false"})
        for app, seconds in (("solo", 1), ("early", 40), ("patient", 60)):
            [pod] = await cluster.deploy(app, 1, minReadySeconds=20)
            cluster.detach(pod)
            await asyncio.sleep(seconds)
            await cluster.evict(pod)
        cluster.taint(*cluster.store.objects[kinds.NODE])
        await cluster.evict(*cluster.pods("exclusive"))
        solo, early = cluster.broken
        assert "solo" in solo and "left 0 of 1 pods ready," in solo
        assert "early" in early and "left 0 of 1 pods ready for 20 s" in early


@pytest.mark.parametrize(
    ("cpu", "cause", "is_allowed"), [("1", "", True), ("2", "", False), ("1", "replaced", False), ("2", "asked", True)]
)
@in_virtual_time
async def test_a_gap_is_allowed_off_a_node_under_half_full_or_on_request_and_never_for_a_replacement(
    cpu, cause, is_allowed
):
    async with cluster_of(1) as cluster:
        [pod] = await cluster.deploy("exclusive", 1, cpu, annotations={SURGE: "false"})
        node = pod["spec"]["nodeName"]
        if cause == "replaced":
            cluster.resize("q", 1, json.dumps({"replacement": {"plan": "a", "nodes": {node: ""}}}))
        elif cause == "asked":
            cluster.store.patch(kinds.NODE, node, {"metadata": {"annotations": {REMOVE: "true"}}})
        cluster.taint(node)
        await cluster.evict(pod)
        assert ["not worth a gap" in problem for problem in cluster.broken] == ([] if is_allowed else [True])


@pytest.mark.parametrize("edit", [Edit({"paused": "true"}), Edit(paused_pool="p")], ids=["cluster", "pool"])
@in_virtual_time
async def test_an_eviction_or_a_deletion_breaks_a_stop_from_when_its_sender_has_heard_of_it(edit):
    async with cluster_of(2) as cluster, asyncio.TaskGroup() as tasks:
        operator, pods = Operator(cluster.store, cluster.provider), await cluster.deploy("web", 12)
        cluster.client.link.lag_watches(10)
        watches = [(kinds.CONFIG_MAP, "metadata.name=shadowscale"), (Mcm.pool_kind,)]
        following = [tasks.create_task(cluster.follow(*watch)) for watch in watches]
        await asyncio.sleep(1)
        operator.apply(edit)
        await asyncio.sleep(9)
        await cluster.evict(pods[0])
        await asyncio.sleep(2)
        await cluster.evict(pods[1])
        [pool] = (pool for pool in cluster.store.objects[Mcm.pool_kind].values() if name_of(pool) == "p")
        await cluster.client.patch(Mcm.pool_kind, pool["metadata"]["namespace"], "p", {"spec": {"replicas": 1}})
        operator.apply(Edit())
        await cluster.evict(pods[2])
        for task in following:
            task.cancel()
        assert [problem.partition(" after the stop")[0] for problem in cluster.broken] == [
            f"{key_of(pods[1])} was evicted",
            "a machine of pool p was deleted",
        ]


@in_virtual_time
async def test_a_member_of_a_gang_must_stay():
    async with cluster_of(1) as cluster:
        pod, *_ = await cluster.deploy("ranks", 4, annotations={GANG: "true"})
        await cluster.evict(pod)
        assert cluster.broken == [f"{key_of(pod)} must stay, and was evicted"]


@in_virtual_time
async def test_a_successor_makes_up_for_one_detached_pod_only():
    async with cluster_of(1) as cluster:
        first, second, third = await cluster.deploy("web", 3)
        cluster.set_ready(third, False)
        cluster.detach(first)
        cluster.detach(second)
        await asyncio.sleep(10)
        cluster.set_ready(cluster.pods("web")[-1], False)
        await asyncio.sleep(STARTED)
        await cluster.evict(first)
        assert cluster.broken == []
        await cluster.evict(second)
        assert cluster.broken == [f"evicting {key_of(second)} left 1 of 3 pods ready, and its rollout keeps 3"]


@in_virtual_time
async def test_a_budget_binds_even_if_its_status_lets_the_eviction_through():
    async with cluster_of(1) as cluster:
        spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 4}
        budget = cluster.store.create(kinds.BUDGET, make(kinds.BUDGET, "web", "default", spec=spec))
        pod, *_ = await cluster.deploy("web", 4)
        cluster.store.set_status(kinds.BUDGET, budget, {"disruptionsAllowed": 1})
        await cluster.evict(pod)
        assert cluster.broken == [f"evicting {key_of(pod)} left 3 of 4 pods ready, and its budget keeps 4"]


@in_virtual_time
async def test_a_pod_that_turned_unready_is_excused_only_until_the_watch_has_told_of_it():
    async with cluster_of(1) as cluster:
        cluster.client.link.lag_watches(10)
        for app, seconds in (("unheard", 9), ("heard", 11)):
            evicted, unready, *_ = await cluster.deploy(app, 4)
            cluster.set_ready(unready, False)
            await asyncio.sleep(seconds)
            await cluster.evict(evicted)
        assert cluster.broken == [f"evicting {key_of(evicted)} left 2 of 4 pods ready, and its rollout keeps 3"]


@in_virtual_time
async def test_our_own_eviction_is_never_excused_even_if_it_lands_after_its_timeout():
    async def delay(request):
        request.delay = 40

    async with cluster_of(1) as cluster:
        late, prompt, *_ = await cluster.deploy("web", 4)
        cluster.client.link.lag_watches(60)
        cluster.client.link.before = delay
        with pytest.raises(ClusterError, match="no answer in time"):
            await cluster.evict(late)
        cluster.client.link.before = None
        await cluster.evict(prompt)
        assert cluster.broken == []
        await asyncio.sleep(11)
        assert cluster.broken == [f"evicting {key_of(late)} left 2 of 4 pods ready, and its rollout keeps 3"]


@in_virtual_time
async def test_a_pod_that_must_stay_keeps_its_machine():
    async with cluster_of(1) as cluster:
        [pod] = await cluster.deploy("precious", 1, annotations={SAFE_TO_EVICT: "false", SURGE: "false"})
        node = pod["spec"]["nodeName"]
        cluster.delete_machine(node)
        await asyncio.sleep(5)
        assert cluster.broken == [
            f"the machine of {node} was deleted from under {key_of(pod)}",
            f"evicting {key_of(pod)} left 0 of 1 pods ready, and its node is not worth a gap, so it keeps 1",
            f"{key_of(pod)} must stay, and was evicted",
        ]


@pytest.mark.parametrize(("seconds", "is_early"), [(20, True), (40, False)])
@in_virtual_time
async def test_a_machine_goes_only_when_the_successors_of_its_pods_are_ready(seconds, is_early):
    async with cluster_of(2) as cluster:
        [pod] = await cluster.deploy("exclusive", 1, annotations={SURGE: "false"})
        node = pod["spec"]["nodeName"]
        cluster.taint(node)
        await cluster.evict(pod)
        await asyncio.sleep(seconds)
        cluster.delete_machine(node)
        problem = f"the machine of {node} was deleted before {key_of(pod)} had a ready successor"
        assert cluster.broken == ([problem] if is_early else [])


@in_virtual_time
async def test_a_second_machine_for_the_same_pod_is_noticed_in_any_pool():
    async with cluster_of(0) as cluster:
        await cluster.deploy("batch", 1, "2500m", wait=1)
        cluster.resize("p", 1)
        assert cluster.broken == []
        cluster.resize("q", 1)
        assert cluster.broken == ["pool q grew, so 2 machines are on their way for pods that need 1"]


@in_virtual_time
async def test_a_second_replacement_of_the_same_node_is_noticed():
    async with cluster_of(0) as cluster:
        cluster.resize("q", 1, '{"replacement": {"plan": "a", "nodes": {"old": ""}}}')
        assert cluster.broken == []
        cluster.resize("q", 2, '{"replacement": {"plan": "b", "nodes": {"old": ""}}}')
        assert cluster.broken == ["pool q grew to replace old, whose replacement was on its way"]


@in_virtual_time
async def test_a_purchase_past_a_maximum_or_the_cap_is_noticed():
    async with cluster_of(0) as cluster:
        await cluster.deploy("batch", 9, "2500m", wait=1)
        cluster.resize("p", 4)
        cluster.resize("q", 1)
        assert cluster.broken == [
            "pool p grew to 4, past its maximum of 3",
            "the cluster grew to 5 nodes, past its cap of 4",
        ]


@in_virtual_time
async def test_a_cluster_is_not_at_rest_with_a_pending_or_detached_pod_a_taint_or_a_hold():
    async with cluster_of(2) as cluster:
        [pod] = await cluster.deploy("solo", 1)
        assert await cluster.problems_at_rest() == []
        cluster.detach(pod)
        await cluster.deploy("huge", 1, "9")
        tainted, held = cluster.store.objects[kinds.NODE]
        cluster.taint(tainted)
        cluster.taint(held, marks.HELD_TAINT)
        cluster.store.patch(kinds.NODE, tainted, {"metadata": {"annotations": {marks.MOVING: "some-uid"}}})
        [problem] = await cluster.problems_at_rest()
        assert f"{key_of(pod)} is detached" in problem
        assert "default/huge" in problem
        assert f"{tainted} has a note of moves" in problem
        assert f"{tainted} has the taint {marks.DRAIN_TAINT}" in problem
        assert f"{held} has the taint {marks.HELD_TAINT}" in problem
