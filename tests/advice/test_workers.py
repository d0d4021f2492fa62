"""The workers that `-o workers` gives for a Shoot, rule by rule of what Gardener admits."""

import json
import re

import pytest
import yaml
from msgspec.structs import replace

import autoscaler
from autoscaler.model.catalogue import MachineType
from autoscaler.providers.mcm.kinds import POOL_LABEL
from autoscaler.providers.mcm.workers import Shoot
from autoscaler.providers.retyping import Retyped
from benchmarks.paper import Paper
from tests.advice.samples import cluster_file, profile, run

TAINT = {"key": "team", "value": "x", "effect": "NoSchedule"}
WORKER = {
    "name": "general",
    "machine": {"type": "c4m16", "architecture": "amd64", "image": {"name": "linux", "version": "2.1.0"}},
    "minimum": 3,
    "maximum": 30,
    "maxSurge": 3,
    "maxUnavailable": 0,
    "zones": ["c", "a", "b"],
    "volume": {"type": "fast", "size": "50Gi"},
    "labels": {"tier": "web"},
    "taints": [TAINT],
    "cri": {"name": "containerd"},
    "providerConfig": {
        "cpuOptions": {"coreCount": 2},
        "volume": {"iops": 3000},
        "nodeTemplate": {"capacity": {"cpu": 4}},
    },
    "kubernetes": {"kubelet": {"maxPods": 64, "kubeReserved": {"cpu": "80m", "memory": "2Gi"}}},
    "systemComponents": {"allow": True},
}
OTHER = {"name": "m-8", "machine": {"type": "z"}, "minimum": 1, "maximum": 1}
TYPES = {
    "c4m16": (4, 16, {}),
    "m.8": (8, 32, {"storage": {"minSize": "80000Mi"}}),
    "retired": (8, 32, {"usable": False}),
    "not-in-b": (8, 32, {}),
    "arm": (8, 32, {"architecture": "arm64"}),
    "gen1": (8, 32, {"capabilities": {"hypervisor": ["gen1"]}}),
    "tiny": (8, 2, {}),
}
FLAVORS = [{"architecture": ["amd64"], "hypervisor": ["gen2"]}]
SPEC = {
    "regions": [{"name": "r1", "zones": [{"name": "a"}, {"name": "b", "unavailableMachineTypes": ["not-in-b"]}]}],
    "machineImages": [{"name": "linux", "versions": [{"version": "2.1.0", "capabilityFlavors": FLAVORS}]}],
}


def write(path, value):
    path.write_text(yaml.safe_dump(json.loads(json.dumps(value))))
    return path


def shoot_file(folder, *workers):
    return write(folder / "shoot.yaml", {"kind": "Shoot", "spec": {"provider": {"workers": workers}}})


def general(**pod_spec):
    paper = Paper()
    for zone in "abc":
        paper.pool(f"general-{zone}", zone=zone, low=1, labels={POOL_LABEL: "general", "tier": "web"}, taints=[TAINT])
    paper.pods("web", 48, "1", "10Mi", tolerations=[TAINT], **pod_spec)
    return paper


def advised_workers(folder, paper, *workers):
    """All but `m.8` are cheaper, and each is ruled out in another way."""
    prices = write(folder / "prices.yaml", dict.fromkeys(TYPES, 0.1) | {"c4m16": 1, "m.8": 1.2})
    catalogue = write(folder / "profile.yaml", profile(TYPES, **SPEC))
    flags = "--catalogue", catalogue, "--prices", prices, "--shoot", shoot_file(folder, *workers), "--types=*,arm"
    return yaml.safe_load(run("advise", "-f", cluster_file(folder, paper.objects), *flags, "-oworkers").stdout)


def test_a_new_worker_is_a_copy_with_a_type_that_its_zones_image_and_kubelet_allow(tmp_path):
    unmanaged, new = advised_workers(tmp_path, general(), WORKER, OTHER)
    assert unmanaged == OTHER
    assert re.fullmatch(r"general-m-8-\w+|gen\w*-m-8-\w{4}", new["name"])  # Its type's name is taken.
    assert new == WORKER | {
        "name": new["name"],
        "machine": WORKER["machine"] | {"type": "m.8"},
        "maximum": 27,
        "volume": {"type": "fast", "size": "79Gi"},
        "providerConfig": {
            "volume": {"iops": 3000},
            "nodeTemplate": {"capacity": {"cpu": "8", "memory": "32Gi", "gpu": "0"}},
        },
        "annotations": {"shadowscale.dev/price": "1.2", "shadowscale.dev/reserved": "cpu=0,memory=2458Mi"},
    }


@pytest.mark.parametrize(("strategy", "machine_type"), [("AutoRollingUpdate", "m.8"), ("AutoInPlaceUpdate", "c4m16")])
def test_a_worker_that_pods_select_keeps_its_name_and_in_place_also_its_type(tmp_path, strategy, machine_type):
    paper = general(nodeSelector={POOL_LABEL: "general"})
    [worker] = advised_workers(tmp_path, paper, WORKER | {"updateStrategy": strategy})
    assert (worker["name"], worker["machine"]["type"]) == ("general", machine_type)


def workers_for(folder, names, *, low=0, high=1, most_nodes=0, zones="abc"):
    """Without a plan. None among the names stands for today's type."""
    types = {name: (8, 32, {}) for name in names if name}
    spec = profile(types, limits={"maxNodesTotal": most_nodes})
    shoot = Shoot(shoot_file(folder, WORKER), autoscaler.load_catalogue(write(folder / "profile.yaml", spec)))
    today = general().inputs()[1]
    advised = [
        Retyped(
            replace(pool, min_size=low, max_size=high), pool, name and MachineType(name=name, cpu=1, memory=1), False
        )
        for name in names
        for pool in today
        if pool.zone in zones
    ]
    return shoot.workers_for(advised, today)


def test_names_are_unique_dns_labels_of_at_most_15_characters(tmp_path):
    names = [
        "m6i.xlarge",
        "m6i-xlarge",
        "Standard_D4s_v5",
        "n2d-highmem-128-extended",
        "n2d-highmem-128-extra",
        "general",
    ]
    found = [worker["name"] for worker in workers_for(tmp_path, names)]
    assert found[::2][:2] == ["m6i-xlarge", "d4s-v5"]
    assert len({*found, "general"}) == 7
    assert all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,13}[a-z0-9])?", name) for name in found)


def test_a_type_that_stays_changes_only_in_its_limits_so_that_it_does_not_roll(tmp_path):
    kept, _ = workers_for(tmp_path, [None, "m.8"], low=1, high=4)
    assert kept == WORKER | {"minimum": 3, "maximum": 12}


def test_zones_keep_their_order_and_each_gets_a_machine_of_the_maximum(tmp_path):
    [worker] = workers_for(tmp_path, ["m.8"], zones="ac")
    assert (worker["zones"], worker["maximum"]) == (["c", "a"], 2)


def test_limits_stay_within_the_profiles_max_nodes_total(tmp_path):
    assert workers_for(tmp_path, ["m.8"], high=50, most_nodes=20)[0]["maximum"] == 20
    with pytest.raises(autoscaler.InputError, match="minimums add up to 24, above the profile's maxNodesTotal of 20"):
        workers_for(tmp_path, ["m.8", "m.9"], low=4, high=5, most_nodes=20)


@pytest.mark.parametrize(
    ("workers", "cause"),
    [
        ([], "spec.provider.workers: expected a list of workers"),
        ([{"name": "general"}], r"spec.provider.workers\[0\]: Object missing required field `machine`"),
        ([OTHER], "pool general-a is of the worker general, which the Shoot lacks"),
    ],
)
def test_a_shoot_that_does_not_fit_names_the_cause(tmp_path, workers, cause):
    with pytest.raises(autoscaler.InputError, match=cause):
        Shoot(shoot_file(tmp_path, *workers), None).workers_for([], general().inputs()[1])
