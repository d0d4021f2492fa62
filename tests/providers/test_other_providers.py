"""The core knows no provider: another one's kinds, labels and taints count as MCM's do, and MCM's then do not."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import autoscaler
from autoscaler.kube.sources import read_snapshot
from autoscaler.model import kinds
from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import GPU
from autoscaler.model.provider_api import ProviderApi
from autoscaler.providers.clusterapi.kinds import MACHINE_DEPLOYMENT as POOL
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT, MACHINE_DEPLOYMENT, MCM, POOL_LABEL
from benchmarks.paper import PINNED, Paper, bought

UNINITIALIZED = "node.cluster.x-k8s.io/uninitialized"
GROUP_LABEL = "node.cluster.x-k8s.io/group"
GPU_LABEL = "node.cluster.x-k8s.io/gpu"
CLUSTER_API = ProviderApi(
    name="Cluster API",
    conventions=Conventions(
        startup_taints=(UNINITIALIZED,), worker_pool_labels=(GROUP_LABEL,), gpu_type_labels=(GPU_LABEL,)
    ),
    kinds=(POOL,),
    pool_kind=POOL,
    annotation_domains=("cluster.x-k8s.io",),
)
PLAIN = ProviderApi(name="a plain provider")
CHECK = Path(__file__).parents[2] / "scripts" / "no-provider-names"


def plan_under(api, paper, **options):
    return autoscaler.plan(replace(paper.snapshot(), conventions=api.conventions), autoscaler.Options(**options))


@pytest.mark.parametrize(
    ("api", "taint", "wanted"),
    [
        (CLUSTER_API, UNINITIALIZED, {}),
        (CLUSTER_API, GARDENER_STARTUP_TAINT, {"p": 1}),
        (MCM, GARDENER_STARTUP_TAINT, {}),
        (PLAIN, UNINITIALIZED, {"p": 1}),
    ],
)
def test_a_young_node_is_waited_for_only_if_its_taint_is_the_providers(api, taint, wanted):
    paper = Paper()
    paper.pool("p")
    paper.node("p", "young", age=30, taints=[{"key": taint, "effect": "NoSchedule"}])
    paper.pods("web", 1, "2")
    assert bought(plan_under(api, paper)) == wanted


@pytest.mark.parametrize(
    ("api", "label", "wanted"),
    [(CLUSTER_API, GROUP_LABEL, {"b": 1}), (CLUSTER_API, POOL_LABEL, {}), (MCM, POOL_LABEL, {"b": 1})],
)
def test_an_empty_zone_learns_from_the_pools_that_the_providers_label_groups_with_it(api, label, wanted):
    paper = Paper()
    for zone in "ab":
        paper.pool(zone, zone=zone, labels={label: "workers"})
    paper.node("a", "n1")["metadata"]["labels"]["example.com/driver"] = "ready"
    paper.pods("pinned", 1, "3", on="n1", annotations=PINNED)
    paper.pods("web", 1, "2", nodeSelector={kinds.ZONE: "b", "example.com/driver": "ready"})
    assert bought(plan_under(api, paper)) == wanted


@pytest.mark.parametrize(("api", "wanted"), [(CLUSTER_API, {"p": 1}), (MCM, {"p": 2})])
def test_a_gpu_limit_goes_by_the_providers_label(api, wanted):
    paper = Paper()
    paper.pool("p", labels={GPU_LABEL: "t4"}, annotations={"shadowscale.dev/capacity": f"{GPU}=1"})
    paper.pods("web", 2, "3")
    assert bought(plan_under(api, paper, gpu_total={"t4": (0, 1)})) == wanted


def test_a_registered_providers_objects_are_saved_and_loaded_beside_mcms_of_the_same_name(tmp_path):
    size = {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "5"}
    snapshot = autoscaler.Snapshot()
    for version, replicas in (("cluster.x-k8s.io/v1beta1", 1), (MACHINE_DEPLOYMENT.api_version, 2)):
        meta = {"name": "p", "annotations": size | {"example.com/note": "dropped"}}
        snapshot.add({"apiVersion": version, "kind": POOL.name, "metadata": meta, "spec": {"replicas": replicas}})
    autoscaler.save(snapshot, tmp_path / "saved.json")

    loaded = autoscaler.load(tmp_path / "saved.json")
    assert [loaded.of(kind)["default/p"]["spec"]["replicas"] for kind in (POOL, MACHINE_DEPLOYMENT)] == [1, 2]
    assert loaded.of(POOL)["default/p"]["metadata"]["annotations"] == size
    assert loaded.conventions.startup_taints == (GARDENER_STARTUP_TAINT, UNINITIALIZED)


async def test_a_live_read_asks_for_the_providers_kinds_and_no_others(sandbox):
    await sandbox.add_pool("p")
    clusters = sandbox.target, sandbox.control, sandbox.namespace
    assert [len((await read_snapshot(*clusters, api)).of(MACHINE_DEPLOYMENT)) for api in (MCM, PLAIN)] == [1, 0]
    with pytest.raises(autoscaler.ClusterError, match=r"no machinedeployments\.cluster\.x-k8s\.io.*Cluster API runs"):
        await read_snapshot(*clusters, CLUSTER_API)


def test_a_snapshot_takes_mcms_objects_when_nothing_else_has_been_imported():
    pool = {"apiVersion": MACHINE_DEPLOYMENT.api_version, "kind": MACHINE_DEPLOYMENT.name, "metadata": {"name": "p"}}
    program = f"from autoscaler import Snapshot; s = Snapshot(); s.add({pool}); print(len(list(s.items())))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "1\n"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("# MCM retries for ever.", 1),
        ("GARDENER_TAINT = 1", 1),
        ('print("apply it to the Shoot")', 1),
        ('"machine.sapcloud.io"', 1),
        ('Notice(f"MachineDeployment {name}")', 1),
        ("MACHINE_CLASS = 1", 1),
        ("# Its machine set.", 1),
        ('"node.cluster.x-k8s.io/uninitialized"', 1),
        ("# A machine may overshoot, and escaping that takes capital.", 0),
    ],
)
def test_the_lint_check_finds_a_providers_name(tmp_path, line, status):
    (tmp_path / "module.py").write_text(f"x = 1\n{line}\n")
    result = subprocess.run([CHECK, tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode, "module.py:2:" in result.stdout) == (status, bool(status))


def test_the_lint_check_fails_on_a_folder_that_is_gone(tmp_path):
    assert subprocess.run([CHECK, tmp_path / "renamed"], capture_output=True, check=False).returncode == 2
