"""The stand-ins for kubelets and storage, under the real controllers and scheduler."""

from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE, get_path, labels_of
from autoscaler.sandbox import builders
from autoscaler.sandbox.faults import FAULT
from tests.support import eventually, name_of, settled


async def test_an_evicted_pod_stops_in_its_own_time_and_is_replaced(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1, annotations={FAULT: "slow-stop=25s"}, schedulerName="bin-packing-scheduler")
    [pod] = await sandbox.wait_for_pods("web", 1)
    await sandbox.target.evict("default", name_of(pod))
    await settled(sandbox)
    assert sandbox.world.pods.get(kinds.key_of(pod))
    sandbox.advance(25)
    await eventually(lambda: not sandbox.world.pods.get(kinds.key_of(pod)))
    assert name_of((await sandbox.wait_for_pods("web", 1))[0]) != name_of(pod)


async def test_a_pod_stays_gone_when_the_answer_to_its_deletion_comes_late(sandbox, monkeypatch):
    delete, answered = sandbox.target.delete, []

    async def slow_delete(kind, namespace, name, **settings):
        answer = await delete(kind, namespace, name, **settings)
        await eventually(lambda: not sandbox.world.pods.get(f"{namespace}/{name}"))
        answered.append(name)
        return answer

    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1)
    [pod] = await sandbox.wait_for_pods("web", 1)
    monkeypatch.setattr(sandbox.target, "delete", slow_delete)
    await sandbox.scale("web", 0)
    await eventually(lambda: name_of(pod) in answered)
    assert not sandbox.world.pods.get(kinds.key_of(pod))


async def test_daemon_pods_come_and_go_with_their_nodes(sandbox):
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("agent", "100m")))
    await sandbox.add_pool("p", replicas=2)
    await sandbox.wait_for_pods("agent", 2)
    await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
    await sandbox.wait_for_pods("agent", 1)
    assert [record.pods for record in sandbox.history.deleted] == [()]


async def test_a_job_completes(sandbox):
    await sandbox.add_pool("p", replicas=1)
    template = builders.pod_template("once", annotations={FAULT: "finish=0.2s"}, restartPolicy="Never")
    await sandbox.apply(builders.make(kinds.JOB, "once", spec={"template": template}))

    async def succeeded():
        return get_path(await sandbox.target.get(kinds.JOB, "default", "once"), "status", "succeeded")

    assert await eventually(succeeded) == 1


async def test_a_claim_gets_a_volume_in_its_pods_zone_and_gives_it_back(sandbox):
    await sandbox.add_pool("p", replicas=1, zone="b", volume_limits="disk.sandbox.shadowscale.dev=1")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await sandbox.apply(builders.make(kinds.CLAIM, "data", spec=spec))
    await sandbox.deploy("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    await sandbox.wait_for_pods("db", 1)
    [volume], [node], [csi_node] = (
        sandbox.world.volumes.all(),
        sandbox.nodes(),
        await sandbox.target.list(kinds.CSI_NODE),
    )
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    assert term["matchExpressions"][0]["values"] == [labels_of(node)[ZONE]] == ["b"]
    assert csi_node["spec"]["drivers"][0]["allocatable"] == {"count": 1}

    await sandbox.scale("db", 0)
    await sandbox.target.delete(kinds.CLAIM, "default", "data")
    await eventually(lambda: not sandbox.world.volumes.all())
