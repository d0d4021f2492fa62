"""Gangs whose annotation stands on a custom controller, and requests whose pods have claims."""

import copy
import json

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE, Kind
from autoscaler.model.pods import Owner
from autoscaler.planning.state.gangs import ALL_OR_NOTHING, gang_of
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.crds import PROVISIONING_REQUESTS
from benchmarks.paper import Paper, bought
from tests.daemon.harness import QUICK, left_pending
from tests.gangs.samples import GANG, reaches, request, serve_requests
from tests.reservations.samples import install_crd
from tests.support import SHADOWSCALE, execute, shadowscale

TORCH = Kind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", namespaced=True)
JOB_SET = Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", namespaced=True)
LEADERS = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", namespaced=True)
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs", namespaced=True)
SCALED_JOB = Kind("keda.sh/v1alpha1", "ScaledJob", "scaledjobs", namespaced=True)
TRAIN_JOB = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", namespaced=True)


def owned_by(kind, name, uid=""):
    return {"ownerReferences": [Owner(kind.api_version, kind.name, name, uid or name).to_reference()]}


def chain(paper, kinds_from_top, annotated, branch="a", value="true"):
    """A pending pod below these controllers. The branches share only the topmost."""
    above = {}
    for depth, kind in enumerate([*kinds_from_top, kinds.POD]):
        name, notes = f"{branch}{depth}" if depth else "top", {ALL_OR_NOTHING: value} if depth == annotated else {}
        paper.add(kind, name, meta=above | {"annotations": notes}, spec=pod_template(name, "3")["spec"])
        above = owned_by(kind, name)
    return f"default/{name}"


@pytest.mark.parametrize(
    ("controllers", "annotated", "gang"),
    [
        ([TORCH], 0, "PyTorchJob default/top"),
        ([TORCH], None, None),
        *(([JOB_SET, kinds.JOB], depth, "JobSet default/top") for depth in range(3)),
        ([TRAIN_JOB, JOB_SET, kinds.JOB], 0, "TrainJob default/top"),
        ([LEADERS, kinds.STATEFUL_SET, kinds.POD, kinds.STATEFUL_SET], 4, "LeaderWorkerSet default/top"),
        ([CRON_JOB, kinds.JOB], 0, "Job default/a1"),
        ([SCALED_JOB, kinds.JOB], 1, "Job default/a1"),
    ],
)
def test_a_gang_spans_the_annotated_controller_or_the_whole_set(controllers, annotated, gang):
    paper = Paper()
    key = chain(paper, controllers, annotated, value="True")
    found = gang_of((snapshot := paper.snapshot()).pods[key].template, snapshot)
    assert (found and found.name) == gang


@pytest.mark.parametrize(("high", "machines"), [(1, {}), (2, {"p": 2})])
def test_no_job_of_a_job_set_gets_a_machine_without_the_others(high, machines):
    paper = Paper()
    paper.pool("p", high=high)
    for branch in "ab":
        chain(paper, [JOB_SET, kinds.JOB], 2, branch)
    assert bought(paper.plan()) == machines


def with_scratch_disk(name, storage_class):
    template, asking = request(name, 1, "1")
    claim = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    template["template"]["spec"]["volumes"] = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
    return template, asking


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_a_request_gets_its_room_where_its_scratch_disk_can_be_made(mode):
    paper = Paper()
    paper.pool("a")
    paper.pool("b", zone="b", price=2)
    only_b = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    paper.add(kinds.STORAGE_CLASS, "disk", provisioner="x.test", volumeBindingMode=mode, allowedTopologies=only_b)
    paper.objects += with_scratch_disk("train", "disk")
    assert bought(paper.plan()) == {"b": 1}


async def test_the_daemon_reads_a_custom_controller_and_the_claims_of_requests(sandbox, start_daemon):
    await sandbox.add_pool("p", replicas=1, high=2)
    node = sandbox.nodes()[0]["metadata"]["name"]
    definition = copy.deepcopy(PROVISIONING_REQUESTS) | {"metadata": {"name": "pytorchjobs.kubeflow.org"}}
    definition["spec"] |= {"group": TORCH.group, "names": {"kind": TORCH.name, "plural": TORCH.plural}}
    await install_crd(sandbox, TORCH, definition)
    await serve_requests(sandbox)
    daemon = await start_daemon(*QUICK)

    cards = {"driver": "x.test", "nodeName": node, "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}}
    wish = {"devices": {"requests": [{"name": "card", "exactly": {"deviceClassName": "card"}}]}}
    template, asking = request("cards", 2, "100m")
    template["template"]["spec"]["resourceClaims"] = [{"name": "card", "resourceClaimTemplateName": "card"}]
    await sandbox.apply(
        make(kinds.DEVICE_CLASS, "card", spec={}),
        make(kinds.RESOURCE_SLICE, "cards", spec=cards | {"devices": [{"name": "one"}, {"name": "two"}]}),
        make(kinds.RESOURCE_CLAIM_TEMPLATE, "card", "default", spec={"spec": wish}),
        *(template, asking, *with_scratch_disk("scratch", "missing")),
    )
    await reaches(sandbox, "cards", "Provisioned")
    await reaches(sandbox, "scratch", "Provisioned", "False", "CapacityIsNotFound")

    # One of the three starts on the node that is there. The pool has a machine for only one of the others.
    torch = await sandbox.target.create(TORCH, make(TORCH, "train", "default", meta={"annotations": GANG}))
    meta = owned_by(TORCH, "train", torch["metadata"]["uid"]) | {"labels": {"app": "train"}}
    await sandbox.apply(
        *(make(kinds.POD, f"rank-{n}", "default", meta=meta, spec=pod_template("", "3")["spec"]) for n in range(3))
    )
    await left_pending(daemon, "rank", "PyTorchJob default/train")
    assert sandbox.sizes() == {"p": 1}

    snapshot = json.loads((await shadowscale(sandbox, "snapshot")).stdout)
    assert [each["metadata"]["annotations"] for each in snapshot["items"] if each["kind"] == "CustomController"] == [
        GANG
    ]
    target, control = await gardener.kubeconfigs(sandbox)
    done = await execute(
        *SHADOWSCALE, "plan", "-ojson", f"--target-kubeconfig={target}", f"--control-kubeconfig={control}"
    )
    warnings = {each["object"]: each["message"] for each in json.loads(done.stdout)["warnings"]}
    assert warnings["PyTorchJob.kubeflow.org"].startswith("we may not list them")
