"""How pools are read from Cluster API's objects, and how the provider and the cluster are chosen."""

import json

import pytest
import yaml

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, PREFIX, ZONE
from autoscaler.providers.choice import read_pools
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, MIN_SIZE
from autoscaler.providers.clusterapi.failures import find_refusal
from autoscaler.providers.clusterapi.kinds import MACHINE, MACHINE_POOL, TOPOLOGY_OWNED
from autoscaler.providers.clusterapi.objects import AnyMachine, read
from autoscaler.sandbox import builders as mcm
from autoscaler.sandbox.builders import pod_template, workload
from autoscaler.sandbox.clusterapi.builders import pool
from autoscaler.virtual.objects import make
from tests.advice.samples import catalogue_file
from tests.support import SHADOWSCALE, execute

GIB = 2**30
WEB = workload(kinds.DEPLOYMENT, pod_template("web", "3"), 4)


def snapshot_of(*objects):
    snapshot = autoscaler.Snapshot()
    for obj in objects:
        snapshot.add(obj)
    return snapshot


def pools_of(*objects, **options):
    pools, notices = read_pools(snapshot_of(*objects), autoscaler.Options(**options))
    return pools, [notice.message for notice in notices]


def without_capacity(objects):
    for name in ("cpu", "memory"):
        del objects[1]["metadata"]["annotations"][FROM_ZERO + name]
    return objects


async def run(folder, objects, *args):
    (file := folder / "cluster.json").write_text(json.dumps(objects))
    return await execute(*SHADOWSCALE, *args, "-f", file)


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
def test_cluster_autoscalers_annotations_count_and_ours_outrank_them(version):
    theirs = {"maxPods": "58", "ephemeral-disk": "100Gi", "gpu-count": "2", "gpu-type": "amd.com/gpu"}
    theirs |= {"labels": "a=1, b=2", "taints": "t=v:NoSchedule,bare:NoExecute", "csi-driver": "ebs=25"}
    notes = {FROM_ZERO + key: text for key, text in theirs.items()} | {PREFIX + "labels": "b=3"}
    notes["cluster.x-k8s.io/autoscaling-options-scaledownunneededtime"] = "2m"
    objects = pool("p", low=1, high=7, max_size=5, annotations=notes, version=version)
    objects[0]["status"] = {"capacity": {"cpu": "64", "memory": "1Ti"}, "nodeInfo": {"architecture": "arm64"}}
    objects[0]["spec"]["template"]["spec"]["spotMarketOptions"] = {}
    objects[1]["spec"]["template"]["metadata"]["labels"] = {"team": "x", "node-role.kubernetes.io/worker": ""}
    [found], warnings = pools_of(*objects)
    assert found.capacity == {
        "cpu": 4000,
        "memory": 16 * GIB,
        "pods": 58,
        "ephemeral-storage": 100 * GIB,
        "amd.com/gpu": 2,
    }
    assert (found.min_size, found.max_size, found.unneeded_time, found.volume_limits) == (1, 5, 120, {"ebs": 25})
    assert (found.instance_type, found.zone, found.capacity_type, warnings) == ("c4m16", "a", "spot", [])
    assert {
        "a": "1",
        "b": "3",
        "kubernetes.io/arch": "arm64",
        "node-role.kubernetes.io/worker": "",
    }.items() <= found.labels.items()
    assert "team" not in found.labels
    assert found.taints == ({"key": "t", "value": "v", "effect": "NoSchedule"}, {"key": "bare", "effect": "NoExecute"})


def test_gpus_of_a_dra_driver_are_devices():
    [found], _ = pools_of(
        *pool("p", annotations={FROM_ZERO + "gpu-count": "2", FROM_ZERO + "dra-driver": "gpu.nvidia.com"})
    )
    assert ([(group.driver, group.count) for group in found.devices], GPU in found.capacity) == (
        [("gpu.nvidia.com", 2)],
        False,
    )


def test_the_template_of_any_infrastructure_provider_gives_the_capacity():
    template, deployment = without_capacity(pool("p"))
    template |= {"kind": "HetznerMachineTemplate", "status": {"capacity": {"cpu": 8, "memory": "8Gi"}}}
    deployment["spec"]["template"]["spec"]["infrastructureRef"]["kind"] = template["kind"]
    assert pools_of(template, deployment)[0][0].capacity == {"cpu": 8000, "memory": 8 * GIB, "pods": 110}


def test_a_pool_that_is_known_only_by_its_nodes_keeps_one():
    objects = without_capacity(pool("p", replicas=1, zone="1"))
    spec = {"clusterName": "sandbox", "providerID": "cloud://1"}
    machine = make(MACHINE, "m", meta={"labels": objects[1]["spec"]["selector"]["matchLabels"]}, spec=spec)
    status = {"capacity": {"cpu": "8", "memory": "8Gi"}, "allocatable": {"cpu": "7", "memory": "8Gi"}}
    node = make(kinds.NODE, "n", meta={"labels": {ZONE: "eastus-1"}}, spec={"providerID": "cloud://1"}, status=status)
    [found], _ = pools_of(*objects, machine, node)
    assert (found.min_size, found.capacity["cpu"], found.reserved["cpu"], found.zone) == (1, 8000, 1000, "eastus-1")
    assert "cpu and /memory: missing" in pools_of(*objects)[1][0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"low": None}, f"{MIN_SIZE}: missing"),
        ({"low": 11}, f"{MIN_SIZE}: 11 is above"),
        ({"high": "ten"}, "max-size: 'ten' is not a whole number"),
        ({"cpu": "four"}, f"{FROM_ZERO}cpu: "),
        ({"annotations": {FROM_ZERO + "taints": "gpu"}}, "taints: 'gpu' is not key=value:Effect"),
        ({"replicas": "2"}, "spec.replicas"),
    ],
)
def test_a_bad_pool_is_named_with_its_field_and_the_others_go_on(settings, words):
    pools, [warning] = pools_of(*pool("bad", **settings), *pool("good"))
    assert [each.name for each in pools] == ["good"]
    assert warning.startswith("pool bad is left alone: ") and words in warning


def test_a_machine_pool_is_left_alone_with_a_warning():
    pools, [warning] = pools_of(*pool("p"), make(MACHINE_POOL, "asg", spec={"clusterName": "sandbox", "replicas": 1}))
    assert len(pools) == 1 and "MachinePool asg is not scaled" in warning


@pytest.mark.parametrize(
    ("status", "event", "code"),
    [
        ({"failureReason": "CreateError", "failureMessage": "VcpuLimitExceeded: 32 vCPUs"}, "", "ResourceExhausted"),
        (
            {
                "conditions": [
                    {"status": "False", "reason": "InstanceProvisionFailed", "message": "RequestLimitExceeded"}
                ]
            },
            "",
            "CreateFailed",
        ),
        ({"conditions": [{"type": "Ready", "status": "False", "reason": "InstanceStateError"}]}, "", "CreateFailed"),
        ({"conditions": [{"type": "VMRunning", "status": "False", "reason": "Creating"}]}, "", None),
        ({}, "Quota 'CPUS' exceeded. Limit: 24.0", "ResourceExhausted"),
        ({}, "error retrieving bootstrap data", None),
        ({"infrastructureReady": True}, "ZONE_RESOURCE_POOL_EXHAUSTED", None),
    ],
)
def test_only_a_refusal_counts_as_one(status, event, code):
    status = read({"status": status}, AnyMachine).status
    assert getattr(find_refusal(status, status, event), "code", None) == code


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda md: md["metadata"].update(labels={TOPOLOGY_OWNED: ""}), "ClusterClass"),
        (
            lambda md: md["spec"]["template"]["spec"]["infrastructureRef"].update(kind="VSphereMachineTemplate"),
            "VSphere",
        ),
    ],
)
def test_pools_on_demand_are_refused_where_a_copy_is_not_safe(tmp_path, change, words):
    objects, catalogue = pool("p", types="*"), autoscaler.load_catalogue(catalogue_file(tmp_path, "c8m32,8,32,0.5"))
    assert len(pools_of(*objects, catalogue=catalogue)[0]) == 2
    change(objects[1])
    pools, [warning] = pools_of(*objects, catalogue=catalogue)
    assert len(pools) == 1 and "is not cloned" in warning and words in warning


@pytest.mark.parametrize(
    ("objects", "flags", "wanted"),
    [
        (pool("c"), (), "c"),
        ([*pool("c"), *mcm.pool("m")], (), "--provider"),
        ([*pool("c"), *mcm.pool("m")], ("--provider=clusterapi",), "c"),
        ([*pool("c", low=None, high=None, price=None), *mcm.pool("m")], (), "m"),
        ([*pool("c"), *pool("d", cluster="other")], (), "--cluster-name"),
        ([*pool("c"), *pool("d", cluster="other")], ("--cluster-name=other",), "d"),
    ],
)
async def test_the_provider_and_the_cluster_are_chosen_or_asked_for(tmp_path, objects, flags, wanted):
    done = await run(tmp_path, [*objects, WEB], "plan", "-o", "json", *flags)
    if wanted.startswith("--"):
        assert done.returncode == 2 and wanted in done.stderr
    else:
        assert [each["pool"] for each in json.loads(done.stdout)["create"]] == [wanted] * 4


async def test_a_snapshot_keeps_one_cluster_and_nothing_of_the_cloud_account(tmp_path):
    objects = [*pool("c"), *pool("d", cluster="other")]
    objects[0]["spec"]["template"]["spec"]["iamInstanceProfile"] = "confidential"
    objects[0]["metadata"]["annotations"] = {"cluster.x-k8s.io/conversion-data": "confidential"}
    saved = (await run(tmp_path, objects, "snapshot", "--cluster-name=sandbox")).stdout
    assert "confidential" not in saved
    assert [(each.name, each.instance_type) for each in pools_of(*json.loads(saved)["items"])[0]] == [("c", "c4m16")]


async def test_advised_pools_are_cluster_apis_and_cost_what_was_advised(tmp_path):
    flags = "advise", f"--catalogue={catalogue_file(tmp_path, 'c4m8,4,8,0.25')}", "-o"
    objects = [*pool("p", labels={"tier": "web"}), WEB]
    objects[0]["spec"]["template"]["spec"]["ami"] = {"id": "ami-1"}
    advice = json.loads((await run(tmp_path, objects, *flags, "json")).stdout)
    template, deployment = yaml.safe_load_all((await run(tmp_path, objects, *flags, "pools")).stdout)
    assert template["spec"]["template"]["spec"] == {"instanceType": "c4m8", "ami": {"id": "ami-1"}}
    plan = json.loads((await run(tmp_path, [template, deployment, WEB], "plan", "-o", "json")).stdout)
    assert plan["cost"]["after"] * 730 == pytest.approx(advice["cost"]["advised"]) == 730


async def test_a_replay_takes_its_pools(tmp_path):
    (history := tmp_path / "load.csv").write_text("name,start,end,cpu,memory\njob,0,3600,3,1Gi\n")
    result = json.loads((await run(tmp_path, pool("p"), "replay", f"--history={history}", "-o", "json")).stdout)
    assert (list(result["pools"]), result["pods"]["neverRan"]) == (["p"], 0)
