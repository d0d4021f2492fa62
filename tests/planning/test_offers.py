"""Plans with pools on demand, and the objects that a clone is made of."""

import pytest

import autoscaler
from autoscaler.model.catalogue import Catalogue, MachineType
from autoscaler.providers.mcm import copies
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT, POOL_LABEL
from autoscaler.providers.retyping import name_for
from benchmarks.paper import Paper, bought

TYPES = {f"s{n}.{cpu}": (cpu, 4 * cpu, cpu * (0.1 + n / 100) + 0.02) for n in range(30) for cpu in (2, 4, 8, 16, 32)}
CATALOGUE = Catalogue(
    name="types.csv",
    types={name: MachineType(name=name, cpu=1000 * cpu, memory=gib * 2**30) for name, (cpu, gib, _) in TYPES.items()},
    prices={name: price for name, (_, _, price) in TYPES.items()},
)


def test_the_best_allowed_types_are_bought_and_only_those_are_listed():
    paper = Paper()
    paper.pool("p", types="*, !s0.*")
    paper.pods("web", 34)
    paper.pods("licensed", 1, nodeSelector={"node.kubernetes.io/instance-type": "s29.4"})
    plan = paper.plan(catalogue=CATALOGUE)
    assert bought(plan) == {name_for("p", "s1.32"): 1, name_for("p", "s29.4"): 1}
    assert plan.pools.keys() == {"p", *bought(plan)}


def test_the_patterns_maximum_holds_for_all_of_its_types_in_each_zone():
    paper = Paper()
    for zone in "ab":
        paper.pool(f"p-{zone}", zone=zone, types="*.2,*.4,*.8", high=2)
    paper.full_node("p-a", "old")
    paper.pods("web", 40)
    plan = paper.plan(catalogue=CATALOGUE)
    assert bought(plan) == {name_for("p-a", "s0.8"): 1, name_for("p-b", "s0.8"): 2}
    assert len(plan.unplaced) == 16
    assert all("maximum of 2 machines in pool p-a and its clones" in why.message for why in plan.unplaced.values())


@pytest.mark.parametrize(
    ("settings", "labels", "catalogue", "warning"),
    [
        ({}, {}, CATALOGUE, ""),
        ({"types": "*"}, {}, None, "no --catalogue is given"),
        ({"types": "z.*"}, {}, CATALOGUE, "types.csv has no other type that shadowscale.dev/types allows"),
        ({"types": "*"}, {POOL_LABEL: "p"}, CATALOGUE, "choose the Shoot's workers with `shadowscale advise`"),
    ],
)
def test_without_the_annotation_or_a_catalogue_and_under_gardener_only_the_pool_grows(
    settings, labels, catalogue, warning
):
    paper = Paper()
    paper.pool("p", **settings)
    paper.get(MACHINE_DEPLOYMENT, "p")["metadata"]["labels"] = labels
    paper.pods("web", 1)
    plan = paper.plan(catalogue=catalogue)
    assert bought(plan) == {"p": 1}
    assert [warning in each.message for each in plan.warnings] == [True] * bool(warning)


def test_a_paused_pattern_offers_nothing():
    paper = Paper()
    paper.pool("p", types="*", paused="scale-up")
    paper.pods("web", 1)
    assert paper.plan(catalogue=CATALOGUE).create == []


def machine_class(spec):
    hardware = {"instanceType": "old", "capacity": {"cpu": "4", "memory": "16Gi", "gpu": "0"}, "zone": "a"}
    return {
        "metadata": {"name": "c", "uid": "1"},
        "secretRef": {"name": "s"},
        "nodeTemplate": hardware,
        "providerSpec": spec,
    }


@pytest.mark.parametrize(
    "spec",
    [
        lambda name: {"machineType": name, "ami": "image"},
        lambda name: {"properties": {"hardwareProfile": {"vmSize": name}}},
        lambda name: {"spec": {"flavorName": name}},
        lambda name: {"instanceType": name},
        lambda name: {"server": [{"type": name}]},
    ],
)
def test_a_class_gets_its_type_where_each_cloud_reads_it(spec):
    tied = {"cpuOptions": {}, "capacityReservation": {}, "minCpuPlatform": "x"}
    made = copies.class_for(machine_class(spec("old") | tied), CATALOGUE.types["s0.8"], "new")
    assert (made["providerSpec"], made["secretRef"], made["metadata"]) == (spec("s0.8"), {"name": "s"}, {"name": "new"})
    assert made["nodeTemplate"]["capacity"] == {"cpu": "8", "memory": "32Gi", "gpu": "0"}


def test_a_class_whose_type_cannot_be_found_is_not_copied():
    with pytest.raises(autoscaler.InputError, match="MachineClass c: providerSpec: it does not name the type old"):
        copies.class_for(machine_class({"cores": 4}), CATALOGUE.types["s0.8"], "new")
