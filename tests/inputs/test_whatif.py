"""Which pods and claims a workload in the files is given."""

import json

import pytest

from autoscaler.inputs.files import read_files, write_snapshot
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


def imagined_pods(snapshot):
    return {f"{each.kind} {each.key}": each.pending for each in snapshot.what_if.changes} if snapshot.what_if else {}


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
    ("kind", "owner"),
    [
        (kinds.DEPLOYMENT, owned(kinds.REPLICA_SET, "web-1", {"pod-template-hash": "1"})),
        (kinds.STATEFUL_SET, owned(kinds.STATEFUL_SET, "web")),
    ],
)
def test_a_workload_that_runs_like_this_already_gets_none_and_its_author_is_told(load, kind, owner):
    snapshot = load(workload(kind, TEMPLATE, 1), make(kinds.POD, "web-0", meta=owner, spec=TEMPLATE["spec"]))
    assert not imagined_pods(snapshot)
    assert [(n.object, "adds no pods" in n.message) for n in snapshot.notices] == [(f"{kind.name} default/web", True)]


def other(api_version, kind, uid=None, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "web", "uid": uid}, "spec": spec}


@pytest.mark.parametrize(("settings", "count"), [({}, 3), ({"uid": "u"}, 0), ({"suspend": True}, 0)])
def test_a_new_cron_job_gets_the_pods_of_one_run(load, settings, count):
    snapshot = load(other("batch/v1", "CronJob", jobTemplate={"spec": job(parallelism=3)["spec"]}, **settings))
    assert (len(snapshot.pods), list(imagined_pods(snapshot))) == (count, ["CronJob default/web"] * bool(count))


@pytest.mark.parametrize(("replicas", "count"), [(None, 4), (6, 6), (20, 8)])
def test_an_autoscaler_keeps_a_workload_within_its_range(load, replicas, count):
    limits = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 4, "maxReplicas": 8}
    autoscaler = other("autoscaling/v2", "HorizontalPodAutoscaler", **limits)
    assert len(load(autoscaler, workload(kinds.DEPLOYMENT, TEMPLATE, replicas)).pods) == count


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (other("argoproj.io/v1alpha1", "Rollout", template=TEMPLATE), "may start pods"),
        (other("kafka.example.com/v1", "Kafka", brokers={"replicas": 3}), "may start pods"),
        (workload(kinds.REPLICA_SET, TEMPLATE, 2), "may start pods"),
        (other("argoproj.io/v1alpha1", "Rollout", uid="u", template=TEMPLATE), None),
        (other("cert-manager.io/v1", "Certificate", secretName="web"), None),
        (other("batch/v1", "CronJob", schedule="@daily"), "spec.jobTemplate.spec: missing"),
        (
            other("autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef={"kind": "Deployment", "name": "x"}),
            "not found",
        ),
        (other("autoscaling/v2", "HorizontalPodAutoscaler", minReplicas="2"), "spec.scaleTargetRef: expected"),
    ],
)
def test_what_may_start_pods_and_cannot_be_expanded_gets_a_warning(load, obj, message):
    assert [message in notice.message for notice in load(obj).notices] == [True] * bool(message)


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
