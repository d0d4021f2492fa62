import asyncio

import yaml

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE, condition_of, get_path, labels_of
from autoscaler.model.times import parse_time
from autoscaler.sandbox.builders import make, pod_template, workload
from autoscaler.sandbox.mcm.terms import phase_of
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.budgets import is_healthy
from autoscaler.virtual.loop import START, run
from autoscaler.virtual.plane import VirtualControlPlane
from tests.daemon.harness import WHOLE, budget, deploy_on, node_names, pin, refused
from tests.support import ROOT, eventually, name_of
from tests.virtual.support import in_virtual_time


def nominate(sandbox, pod, node):
    status = {"status": {"nominatedNodeName": node}}
    return sandbox.target.patch(kinds.POD, "default", name_of(pod), status, subresource="status")


def cordon(sandbox, node, closed):
    return sandbox.target.patch(kinds.NODE, None, node, {"spec": {"unschedulable": closed}})


@in_virtual_time
async def test_a_machine_that_never_joins_is_replaced_after_its_thirty_minutes(sandbox):
    await sandbox.add_pool("p", fault="never-join")
    await sandbox.patch_pool("p", {"spec": {"replicas": 1, "template": {"spec": {"creationTimeout": "30m"}}}})
    await asyncio.sleep(1790)
    (machine,) = sandbox.machines()
    assert phase_of(machine) == "Pending"
    await asyncio.sleep(20)
    first, second = sandbox.history.created
    assert 1800 <= second.at - first.at < 1801
    assert parse_time(machine["metadata"]["creationTimestamp"]) == int(first.at)
    assert START < parse_time(machine["status"]["currentStatus"]["lastUpdateTime"]) < START + 60


def test_a_seed_fixes_names_and_times_which_are_a_real_cloud_s():
    async def lives(seed):
        async with VirtualControlPlane(seed=seed, split=True) as plane, Sandbox(plane, seed=seed) as sandbox:
            moments = [plane.clock.now()]
            await sandbox.add_pool("p", replicas=3)
            moments.append(plane.clock.now())
            await sandbox.patch_pool("p", {"spec": {"replicas": 0}})
            await sandbox.wait_for_pool("p", 0)
            assert 120 < moments[1] - moments[0] < 360
            assert 20 < plane.clock.now() - moments[1] < 42
            return sandbox.history.deleted

    assert run(lives(1)) == run(lives(1)) != run(lives(2))


@in_virtual_time
async def test_the_real_scheduler_refuses_a_pod_and_places_it_once_a_node_comes(sandbox):
    await sandbox.add_pool("p", replicas=1)
    apart = [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    await sandbox.deploy("web", 2, affinity=affinity)
    await asyncio.sleep(1000)
    (waiting,) = [pod for pod in sandbox.pods("web") if not is_healthy(pod)]
    refusal = condition_of(waiting, "PodScheduled")
    assert refusal["message"].startswith("0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules.")
    assert (refusal["reason"], refusal["lastTransitionTime"] < sandbox.plane.target.store.timestamp(-990)) == (
        "Unschedulable",
        True,
    )
    await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
    await sandbox.wait_for_pool("p", 2)
    pods = await sandbox.wait_for_pods("web", 2, timeout=25)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2


@in_virtual_time
async def test_room_that_a_pod_leaves_goes_to_the_highest_priority(sandbox):
    await node_names(sandbox, "p", 1)
    await sandbox.deploy("first", 1, "4")
    await sandbox.wait_for_pods("first", 1)
    await sandbox.deploy("low", 1, "4")
    await sandbox.deploy("high", 1, "4", priorityClassName="system-cluster-critical")
    await asyncio.sleep(20)
    await sandbox.scale("first", 0)
    await sandbox.wait_for_pods("high", 1, timeout=15)
    await refused(sandbox, "low", 1)


@in_virtual_time
async def test_a_nomination_holds_room_and_is_dropped_at_a_failed_try(sandbox):
    (node,) = await node_names(sandbox, "p", 1)
    await cordon(sandbox, node, True)
    for app in ("older", "nominated"):
        await sandbox.deploy(app, 1, "3")
        await refused(sandbox, app, 1)
    await nominate(sandbox, sandbox.pods("nominated")[0], node)
    await asyncio.sleep(60)
    assert sandbox.pods("nominated")[0]["status"]["nominatedNodeName"] == node
    await sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"labels": {"any": "change"}}})
    await asyncio.sleep(30)
    assert "nominatedNodeName" not in sandbox.pods("nominated")[0]["status"]

    await nominate(sandbox, sandbox.pods("nominated")[0], node)
    await cordon(sandbox, node, False)
    await sandbox.wait_for_pods("nominated", 1)
    await refused(sandbox, "older", 1)


@in_virtual_time
async def test_a_nominated_pod_goes_to_its_node_and_not_to_the_best(sandbox):
    full, empty = await node_names(sandbox, "p", 2)
    await pin(sandbox, "resident", full, "2")
    await sandbox.deploy("web", 1, schedulingGates=[{"name": "example.com/gate"}])
    (pod,) = await eventually(lambda: sandbox.pods("web"))
    await nominate(sandbox, pod, full)
    await sandbox.target.patch(kinds.POD, "default", name_of(pod), {"spec": {"schedulingGates": None}})
    await sandbox.deploy("other", 1)
    assert (await sandbox.wait_for_pods("web", 1))[0]["spec"]["nodeName"] == full
    assert (await sandbox.wait_for_pods("other", 1))[0]["spec"]["nodeName"] == empty


@in_virtual_time
async def test_a_drain_keeps_to_the_budget_and_leaves_the_daemons(sandbox):
    await sandbox.apply(workload(kinds.DAEMON_SET, pod_template("agent", "100m")))
    old, new = await node_names(sandbox, "p", 2)
    await sandbox.wait_for_pods("agent", 2)
    await deploy_on(sandbox, "web", old, 3)
    await budget(sandbox, "web", minAvailable=2)
    healthy = []
    sandbox.world.pods.listeners.append(lambda _: healthy.append(sum(map(is_healthy, sandbox.pods("web")))))
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await sandbox.wait_for_pool("p", 1)
    pods = await sandbox.wait_for_pods("web", 3) + await sandbox.wait_for_pods("agent", 1)
    assert {pod["spec"]["nodeName"] for pod in pods} == {new}
    assert (min(healthy), len(sandbox.history.evictions)) == (2, 3)


@in_virtual_time
async def test_a_rollout_keeps_to_its_surge_and_its_unavailable_pods(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 4, "100m")
    await sandbox.wait_for_pods("web", 4)
    seen = []
    sandbox.world.pods.listeners.append(lambda _: seen.append(sandbox.pods("web")))
    await sandbox.deploy("web", 4, "200m")
    await asyncio.sleep(120)
    assert [pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in seen[-1]] == ["200m"] * 4
    assert (max(map(len, seen)), min(sum(map(is_healthy, pods)) for pods in seen)) == (5, 3)


@in_virtual_time
async def test_a_replica_set_lets_go_of_a_relabelled_pod_and_takes_it_back(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1)
    (pod,) = await sandbox.wait_for_pods("web", 1)
    for labels, count in (({"pod-template-hash": None}, 2), (labels_of(pod), 1)):
        await sandbox.target.patch(kinds.POD, "default", name_of(pod), {"metadata": {"labels": labels}})
        assert name_of(pod) in map(name_of, await sandbox.wait_for_pods("web", count))


@in_virtual_time
async def test_a_quota_refuses_pods_until_it_is_lifted(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.apply(make(kinds.QUOTA, "few", "default", spec={"hard": {"pods": "1"}}))
    await sandbox.deploy("web", 3)
    await asyncio.sleep(600)
    (replica_set,) = await sandbox.target.list(kinds.REPLICA_SET, "default")
    assert "exceeded quota: few" in condition_of(replica_set, "ReplicaFailure")["message"]
    assert len(sandbox.pods("web")) == 1
    await sandbox.target.delete(kinds.QUOTA, "default", "few")
    await sandbox.wait_for_pods("web", 3)


@in_virtual_time
async def test_a_volume_is_made_in_its_pod_s_zone_and_ties_the_pod_to_it(sandbox):
    (node,) = await node_names(sandbox, "a", 1)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await sandbox.apply(make(kinds.CLAIM, "data", "default", spec=spec))
    await sandbox.deploy("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    (pod,) = await sandbox.wait_for_pods("db", 1)
    (volume,) = sandbox.world.volumes.all()
    (term,) = get_path(volume, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
    assert term["matchExpressions"] == [{"key": ZONE, "operator": "In", "values": ["a"]}]
    await sandbox.add_pool("b", zone="b", replicas=1)
    await cordon(sandbox, node, True)
    await sandbox.target.evict("default", name_of(pod))
    await refused(sandbox, "db", 1)
    await sandbox.scale("db", 0)
    await sandbox.target.delete(kinds.CLAIM, "default", "data")
    await eventually(lambda: not sandbox.world.volumes.all())


@in_virtual_time
async def test_a_definition_makes_its_kind_served(sandbox):
    await sandbox.apply(yaml.safe_load((ROOT / "manifests/crd/reservations.yaml").read_text()))
    await sandbox.apply(make(kinds.RESERVATION, "room", "default", spec={}))
    assert [name_of(found) for found in await sandbox.target.list(kinds.RESERVATION)] == ["room"]


@in_virtual_time
async def test_nothing_is_remembered_of_what_has_gone(sandbox):
    await sandbox.add_pool("p", reserved=WHOLE)
    store, world, sizes = sandbox.plane.target.store, sandbox.world, []
    for _ in range(3):
        await sandbox.patch_pool("p", {"spec": {"replicas": 2}})
        await sandbox.deploy("web", 5)
        await sandbox.target.create(kinds.EVENT, {"metadata": {"generateName": "e-"}})
        await sandbox.wait_for_pods("web", 5)
        await sandbox.target.delete(kinds.DEPLOYMENT, "default", "web")
        await sandbox.patch_pool("p", {"spec": {"replicas": 0}})
        await asyncio.sleep(7200)
        sandbox.history.clear()
        holders = (
            world,
            *world.stores,
            sandbox.history,
            sandbox.steps,
            *sandbox.steps.all,
            store,
            sandbox.plane.target,
        )
        tables = [value for holder in holders for value in vars(holder).values() if isinstance(value, dict | set)]
        sizes.append([len(table) for table in tables if table is not store._forgotten_up_to])
    assert sizes[1] == sizes[2]
