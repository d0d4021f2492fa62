"""Which pods and claims a workload is given when it has none yet."""

import json

import pytest

from autoscaler.inputs.files import read_files, write_snapshot
from autoscaler.inputs.whatif import imagined_pods
from autoscaler.model import kinds
from autoscaler.model.pods import Owner
from autoscaler.sandbox.builders import make, pod_template, workload

TEMPLATE = pod_template("web")


@pytest.fixture
def load(tmp_path):
    def load(*objects):
        (tmp_path / "input").write_text(json.dumps(objects))
        return read_files([tmp_path / "input"])

    return load


def job(status=None, **spec):
    return make(kinds.JOB, "web", spec={"template": TEMPLATE, **spec}, status=status)


def owned(kind, name, labels=None):
    return {"labels": labels, "ownerReferences": [Owner(kind.api_version, kind.name, name, "u").to_reference()]}


@pytest.mark.parametrize(
    ("obj", "count"),
    [
        (workload(kinds.DEPLOYMENT, TEMPLATE, 3), 3),
        (workload(kinds.DEPLOYMENT, TEMPLATE), 1),
        (workload(kinds.DEPLOYMENT, TEMPLATE, 0), 0),
        (workload(kinds.STATEFUL_SET, TEMPLATE, 2), 2),
        (workload(kinds.DEPLOYMENT, pod_template("machine-controller-manager"), 1), 0),
        (job(), 1),
        (job(parallelism=5, completions=100), 5),
        (job(parallelism=5, completions=2), 2),
        (job(parallelism=5, suspend=True), 0),
        (job({"conditions": [{"type": "Complete", "status": "True"}]}), 0),
    ],
)
def test_a_workload_gets_as_many_pods_as_its_controller_would_start(load, obj, count):
    snapshot = load(obj)
    assert [pod.template.requests["cpu"] for pod in snapshot.pods.values() if pod.is_pending] == [1000] * count
    assert imagined_pods(snapshot) == ({f"{obj['kind']} default/web": list(snapshot.pods)} if count else {})


@pytest.mark.parametrize(
    ("kind", "child"),
    [
        (kinds.DEPLOYMENT, make(kinds.REPLICA_SET, "web-1", meta=owned(kinds.DEPLOYMENT, "web"))),
        (kinds.DEPLOYMENT, make(kinds.POD, "x", meta=owned(kinds.REPLICA_SET, "web-1", {"pod-template-hash": "1"}))),
        (kinds.STATEFUL_SET, make(kinds.POD, "web-0", meta=owned(kinds.STATEFUL_SET, "web"))),
    ],
)
def test_a_workload_that_has_started_gets_none_and_its_author_is_told(load, kind, child):
    snapshot = load(workload(kind, TEMPLATE, 3), child)
    assert not imagined_pods(snapshot)
    assert [(n.object, "adds no pods" in n.message) for n in snapshot.notices] == [(f"{kind.name} default/web", True)]


def test_a_saved_snapshot_gains_no_pods(load, tmp_path):
    snapshot = load(workload(kinds.STATEFUL_SET, TEMPLATE, 2))
    snapshot.pods.clear()
    with (tmp_path / "saved").open("wb") as file:
        write_snapshot(snapshot, file)
    assert not read_files([tmp_path / "saved"]).pods


def test_the_pods_are_admitted_as_the_api_server_would(load):
    limits = make(kinds.LIMIT_RANGE, "l", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]})
    template = pod_template("web", containers=[{"name": "bare"}], priorityClassName="high")
    written = make(kinds.POD, "written", spec=template["spec"])
    stored = make(kinds.POD, "stored", meta={"uid": "u"}, spec=template["spec"])
    high = make(kinds.PRIORITY_CLASS, "high", value=7)
    pods = load(workload(kinds.DEPLOYMENT, template), written, stored, limits, high).pods.values()
    assert {pod.name: (pod.template.requests.get("cpu"), pod.template.priority) for pod in pods} == {
        "web-what-if-0": (2000, 7),
        "written": (2000, 7),
        "stored": (None, 0),
    }


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_each_pod_of_a_stateful_set_gets_its_own_claim(load, mode):
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    database = workload(kinds.STATEFUL_SET, TEMPLATE, 2)
    database["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    ]
    left_over = make(kinds.CLAIM, "data-web-0", meta={"uid": "u"}, spec={"volumeName": "old"})
    snapshot = load(database, left_over, make(kinds.STORAGE_CLASS, "disk", meta=default, volumeBindingMode=mode))
    used = [
        v["persistentVolumeClaim"]["claimName"]
        for p in snapshot.pods.values()
        for v in p.template.spec.get("volumes", ())
    ]
    assert snapshot.of(kinds.CLAIM)["default/data-web-0"]["spec"] == {"volumeName": "old"}
    if mode == "Immediate":
        assert used == ["data-web-0"]
        assert "cannot foresee" in snapshot.notices[0].message
    else:
        assert used == ["data-web-0", "data-web-1"]
        assert snapshot.of(kinds.CLAIM)["default/data-web-1"]["spec"]["storageClassName"] == "disk"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (workload(kinds.DEPLOYMENT, pod_template("bad"), 10**9), "out of range"),
        (workload(kinds.DEPLOYMENT, pod_template("bad"), -1), "out of range"),
        (make(kinds.DEPLOYMENT, "bad", spec={"replicas": 1}), "spec.template.spec.containers: missing"),
    ],
)
def test_a_bad_workload_is_named_and_the_others_go_on(load, bad, cause):
    snapshot = load(bad, job())
    assert cause in snapshot.rejected[kinds.DEPLOYMENT, "default/bad"].cause
    assert list(imagined_pods(snapshot)) == ["Job default/web"]
