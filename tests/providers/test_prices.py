"""Capacity types, the price file, and a pool's annotations on its node template."""

import pytest

from autoscaler.inputs.prices import PriceFile
from autoscaler.model.errors import InputError
from benchmarks.paper import Paper, bought

PRICES = """
c4m16:
  on-demand: 1
  Spot: {a: 0.3}
  b: {spot: 0.2}
  c: 0.9
c8m16: 2
"""


def price_file(tmp_path, text):
    (tmp_path / "prices.yaml").write_text(text)
    return PriceFile(tmp_path / "prices.yaml")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ""),
        ({"capacity_type": "spot"}, "spot"),
        ({"capacity_type": "on-demand", "labels": {"karpenter.sh/capacity-type": "spot"}}, "on-demand"),
        ({"labels": {"eks.amazonaws.com/capacityType": "ON_DEMAND"}}, "on-demand"),
        ({"labels": {"kubernetes.azure.com/scalesetpriority": "spot"}}, "spot"),
        ({"labels": {"cloud.google.com/gke-spot": "true"}}, "spot"),
        ({"labels": {"cloud.google.com/gke-spot": "false"}}, ""),
    ],
)
def test_a_pools_capacity_type(settings, expected):
    paper = Paper()
    paper.pool("p", **settings)
    assert [pool.capacity_type for pool in paper.inputs()[1]] == [expected]


def test_each_pool_gets_the_most_exact_price(tmp_path):
    paper = Paper()
    for zone in "abc":
        paper.pool(f"spot-{zone}", zone=zone, price=None, capacity_type="spot")
    paper.pool("plain", zone="c", price=None)
    paper.pool("large-spot", cpu=8, price=None, capacity_type="spot")
    paper.pool("own", price=5)
    prices = {pool.name: pool.price for pool in paper.inputs(prices=price_file(tmp_path, PRICES))[1]}
    assert prices == {"spot-a": 0.3, "spot-b": 0.2, "spot-c": 0.9, "plain": 1, "large-spot": 2, "own": 5}


def test_without_prices_spot_is_bought_before_its_twin():
    paper = Paper()
    paper.pool("a-plain", price=None)
    paper.pool("b-spot", price=None, capacity_type="spot")
    paper.pods("web", 2, "3")
    assert bought(paper.plan()) == {"b-spot": 2}


def test_a_zone_that_no_pool_has_is_warned_of(tmp_path):
    paper = Paper()
    paper.pool("p", price=None)
    plan = paper.plan(prices=price_file(tmp_path, "c4m16: {a: 1, sopt: 0.3}"))
    assert [notice.message for notice in plan.warnings] == ["no pool is in the zone sopt"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c4m16: 1\nx9.huge: 8\nc4m32: 2", []),
        ("c4m61: 1", ["no MachineClass has the instance type c4m61"]),
        ("C4M16: 1\nx9.huge: 8\nx9.tiny: 2", ["no MachineClass has the instance type C4M16"]),
        ("c4m16: 1\nx: 2\nc4m16: 3", ["the prices name c4m16 twice; the later entry counts"]),
        ('{\n\t"c4m16":1,\n\t"c4m16":3\n}', ["the prices name c4m16 twice; the later entry counts"]),
        ("c4m16: 1\n---\nc4m16: 3", ["the prices name c4m16 twice; the later entry counts"]),
        ("c4m16: {spot: 1, Spot: 3}", ["the prices name c4m16/spot twice; the later entry counts"]),
    ],
)
def test_a_type_that_is_repeated_or_misspelt_is_named_and_one_that_is_only_spare_is_not(tmp_path, text, expected):
    paper = Paper()
    paper.pool("p", price=None)
    assert [notice.message for notice in paper.plan(prices=price_file(tmp_path, text)).warnings] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb:\n  spot:\n    z: cheap", r"prices.yaml:4: b.spot.z: 'cheap' is not a price"),
        ("a: {x: {y: 1}}", r"prices.yaml:1: a.x.y: .* one zone"),
        ("a: {spot: {on-demand: 1}}", "one zone"),
        ("a: {}", r"a: '\{\}' is not a price"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        price_file(tmp_path, text)


def test_a_pool_is_configured_by_its_node_template_unless_it_says_otherwise():
    paper = Paper()
    for name, price in (("inherits", None), ("own", 2), ("broken", None)):
        template = paper.pool(name, high=None, price=price)["spec"]["template"]["spec"]["nodeTemplate"]
        notes = {"max-size": "7", "price": "3", "prepaid": "some" if name == "broken" else "1"}
        template["metadata"]["annotations"] = {f"shadowscale.dev/{key}": value for key, value in notes.items()}
    found = {pool.name: (pool.max_size, pool.price, pool.prepaid) for pool in paper.inputs()[1]}
    assert found == {"inherits": (7, 3, 1), "own": (7, 2, 1)}
    assert "shadowscale.dev/prepaid: 'some' is not a whole number" in paper.plan().warnings[0].message
