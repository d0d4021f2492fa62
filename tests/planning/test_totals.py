"""Limits on the whole cluster's cores, memory, GPUs and price."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, HOST
from autoscaler.model.options import Consolidate
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT
from benchmarks.paper import away_from, bought, removed, spread

GPU_LABEL = "nvidia.com/gpu.product"
REPLACE = {"consolidate": Consolidate.REPLACE}


def reasons(by_name):
    return {(why.reason, why.message) for why in by_name.values()}


def gpu_pool(paper, name, gpus, **settings):
    paper.pool(name, cpu=8, gpus=gpus, labels={GPU_LABEL: name.partition("-")[0]}, **settings)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"cores_total": (0, 15)}, "15 cores (--cores-total)"),
        ({"memory_total": (0, 48)}, "48 GiB of memory (--memory-total)"),
        ({"max_price_total": 0.3}, "0.3 an hour (--max-price-total)"),
    ],
)
def test_pods_beyond_a_maximum_wait_and_are_told_which(paper, limit, words):
    for zone in "ab":
        paper.pool(zone, zone=zone, price=0.1)
    paper.pods("web", 5, "4")
    plan = paper.plan(**limit)
    assert (len(plan.create), len(plan.unplaced)) == (3, 2)
    message = f"a new machine would help, but the cluster would exceed its maximum of {words}"
    assert reasons(plan.unplaced) == {("LimitReached", message)}


def test_nodes_without_a_pool_and_machines_on_their_way_or_on_their_way_out_count(paper):
    paper.pool("p")
    paper.add(kinds.NODE, "foreign", status={"capacity": {"cpu": "16"}, "allocatable": {"cpu": "1"}})
    paper.machine("p", "coming")
    paper.node("p", "going", phase="Terminating")
    paper.get(MACHINE, "machine-going")["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    paper.get(MACHINE_DEPLOYMENT, "p")["spec"]["replicas"] = 1
    paper.pods("web", 9, "4")
    assert bought(paper.plan(cores_total=(0, 32))) == {"p": 2}


def test_a_cluster_above_its_maximum_neither_grows_nor_loses_nodes_that_it_needs(paper):
    paper.pool("p")
    for name in ("n1", "n2"):
        paper.node("p", name)
        paper.pods("web", 1, "4", on=name)
    paper.pods("web", 1, "4")
    plan = paper.plan(cores_total=(0, 4), max_price_total=1)
    assert (plan.create, plan.remove, len(plan.unplaced)) == ([], [], 1)


def test_the_packer_buys_dearer_machines_if_only_they_hold_all_pods_within_the_limit(paper):
    paper.pool("wasteful", cpu=16, gib=16)
    paper.pool("fitting", cpu=4, gib=16, price=1.5)
    paper.pods("web", 5, "1", "16Gi")
    assert bought(paper.plan()) == {"wasteful": 5}
    plan = paper.plan(cores_total=(0, 32))
    assert (bought(plan), plan.unplaced) == ({"wasteful": 1, "fitting": 4}, {})


def test_so_it_does_for_pods_of_many_sizes(paper):
    paper.pool("wasteful", cpu=32, gib=16, high=100)
    paper.pool("fitting", cpu=4, gib=16, price=1.5, high=100)
    for size in range(400):
        paper.pods(f"app{size}", 1, "100m", f"{800 + size}Mi")
    plan = paper.plan(cores_total=(0, 108))
    assert (bought(plan), plan.unplaced) == ({"fitting": 25}, {})


def test_a_priority_gives_way_where_it_would_leave_pods_waiting(paper):
    paper.pool("preferred", price=3, priority=1)
    paper.pool("cheap")
    paper.pods("web", 4, "4")
    assert bought(paper.plan(max_price_total=12)) == {"preferred": 4}
    plan = paper.plan(max_price_total=6)
    assert (plan.unplaced, plan.cost.after <= 6) == ({}, True)


def test_pods_of_higher_priority_get_what_the_limit_allows(paper):
    paper.pool("p")
    paper.pods("low", 8, "1")
    urgent = paper.pods("urgent", 2, "4", priority=100)
    assert list(paper.plan(cores_total=(0, 8)).placements) == [f"default/{pod['metadata']['name']}" for pod in urgent]


@pytest.mark.parametrize("by_host", [False, True])
@pytest.mark.parametrize(("cores", "machines"), [(24, [2, 2, 2]), (36, [3, 3, 3])])
def test_a_spread_shares_the_limit_among_its_zones(zones, cores, machines, by_host):
    for zone in "abc":
        zones.full_node(zone, f"n-{zone}")
    rules = spread("web")["topologySpreadConstraints"] + by_host * spread("web", HOST, 4)["topologySpreadConstraints"]
    zones.pods("web", 60, topologySpreadConstraints=rules)
    plan = zones.plan(cores_total=(0, 12 + cores))
    assert (sorted(bought(plan).values()), len(plan.placements)) == (machines, cores)
    assert {why.reason for why in plan.unplaced.values()} == {"LimitReached"}


def test_a_spread_that_the_limit_cuts_short_is_shared_again_at_the_lowest_price(paper):
    for zone, price in (("a", 1.2), ("b", 1), ("c", 2)):
        paper.pool(zone, zone=zone, price=price)
        paper.full_node(zone, f"n-{zone}")
    paper.pods("web", 22, **spread("web"))
    paper.pods("other", 10)
    plan = paper.plan(cores_total=(0, 36))
    assert len(plan.placements) == 24
    assert plan.cost.after <= 11.6 + 1e-6


def test_gpus_are_limited_by_type_and_other_machines_are_not(paper):
    gpu_pool(paper, "a100-small", 1)
    gpu_pool(paper, "a100-large", 4, price=3)
    gpu_pool(paper, "t4", 1)
    paper.node("a100-small", "starting")  # It does not report its GPU yet.
    for name in ("a100", "t4"):
        paper.pods(name, 8, extra={GPU: "1"}, nodeSelector={GPU_LABEL: name})
    plan = paper.plan(gpu_total={"a100": (0, 6)})
    assert bought(plan) == {"a100-large": 1, "a100-small": 1, "t4": 8}
    assert all("6 GPUs of type a100 (--gpu-total)" in why.message for why in plan.unplaced.values())
    assert len(paper.plan(gpu_total={GPU: (0, 6)}).placements) == 5


def test_a_maximum_of_0_is_no_limit(paper):
    paper.pool("p")
    paper.pods("web", 3, "4")
    assert bought(paper.plan(cores_total=(0, 0))) == {"p": 3}


def test_pool_minimums_are_filled_only_within_the_limits(paper):
    paper.pool("a", low=2)
    paper.pool("b", low=3, cpu=8)
    paper.pool("c", low=3, cpu=2)
    assert bought(paper.plan(cores_total=(0, 20))) == {"a": 2, "b": 1, "c": 2}


def test_prepaid_machines_count_against_the_price_but_can_always_be_had(paper):
    paper.pool("committed", price=2, prepaid=2)
    paper.pool("cheap")
    paper.pods("web", 6, "4")
    assert bought(paper.plan(max_price_total=5)) == {"committed": 2, "cheap": 1}
    assert bought(paper.plan(max_price_total=1)) == {"committed": 2}
    assert bought(paper.plan(cores_total=(0, 4))) == {"committed": 1}


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"cores_total": (9, 99)}, "9 cores (--cores-total)"),
        ({"memory_total": (48, 999)}, "48 GiB of memory (--memory-total)"),
    ],
)
def test_a_minimum_stops_removals_and_buys_nothing(paper, limit, words):
    paper.pool("p")
    assert not paper.plan(**limit).create
    for number in range(5):
        paper.node("p", f"n{number}")
    paper.machine("p", "coming")
    plan = paper.plan(**limit)
    assert len(plan.remove) == 2
    assert reasons(plan.kept) == {("LimitReached", f"the cluster would fall below its minimum of {words}")}


def test_a_minimum_of_gpus_keeps_no_other_node(paper):
    gpu_pool(paper, "t4", 1)
    paper.pool("p")
    paper.node("t4", "gpu", **{GPU: "1"})
    paper.node("p", "plain")
    assert removed(paper.plan(gpu_total={"t4": (2, 9)})) == ["plain"]


@pytest.mark.parametrize(
    ("limit", "replaced"),
    [
        ({"cores_total": (0, 24)}, 2),
        ({"cores_total": (0, 23)}, 1),
        ({"cores_total": (0, 19)}, 0),
        ({"max_price_total": 6}, 1),
        ({"cores_total": (8, 99)}, 2),
        ({"cores_total": (12, 99)}, 1),
        ({"cores_total": (13, 99)}, 0),
    ],
)
def test_a_replacement_stays_within_the_limits_while_it_overlaps_and_afterwards(two_sizes, limit, replaced):
    for name in ("n1", "n2"):
        two_sizes.node("large", name)
        two_sizes.pods("web", 1, "4", on=name, **away_from("web"))
    plan = two_sizes.plan(**limit, **REPLACE)
    assert (len(plan.remove), len(plan.create)) == (replaced, replaced)


@pytest.mark.parametrize(("named", "machines", "warnings"), [("l4", 1, 0), ("nvidia.com/gpu", 1, 0), ("L4", 2, 1)])
def test_a_gpu_type_that_no_pool_has_is_pointed_out(paper, named, machines, warnings):
    paper.pool("gpu", gpus=1, labels={"gardener.cloud/accelerator": "l4"})
    paper.pods("train", 2, extra={"nvidia.com/gpu": "1"})
    plan = paper.plan(gpu_total={named: (0, 1)})
    assert (len(plan.create), [each.object for each in plan.warnings]) == (machines, ["--gpu-total"] * warnings)
