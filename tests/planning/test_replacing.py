"""N nodes become M cheaper ones."""

import pytest

from autoscaler.model.options import Consolidate
from benchmarks.paper import away_from, bought, removed, spread

REPLACE = {"consolidate": Consolidate.REPLACE}


def test_several_nodes_become_several_cheaper_ones(two_sizes):
    two_sizes.pool("medium", cpu=6, gib=24, price=1.4)
    for name in ("n1", "n2"):
        two_sizes.node("large", name)
        two_sizes.pods("wide", 1, "5", on=name)
        two_sizes.pods("narrow", 1, "2", on=name)
    assert not two_sizes.plan().remove
    plan = two_sizes.plan(**REPLACE)
    assert (removed(plan), bought(plan)) == (["n1", "n2"], {"medium": 2, "small": 1})
    assert {p.purpose for p in plan.create} == {r.cause for r in plan.remove} == {"replacement"}
    assert set(plan.placements.values()) == {purchase.node for purchase in plan.create}


@pytest.mark.parametrize(
    ("price", "saving", "goes"), [(1.0, 0, False), (0.96, 0.05, False), (0.94, 0.05, True), (0.96, 0.02, True)]
)
def test_a_replacement_must_save_enough(paper, price, saving, goes):
    paper.pool("old")
    paper.pool("new", price=price)
    paper.node("old", "n1")
    paper.pods("web", 1, "3", on="n1")
    assert bool(paper.plan(min_saving=saving, **REPLACE).remove) == goes


def test_a_well_used_node_is_not_replaced_along_with_a_wasteful_one(two_sizes):
    two_sizes.node("small", "tight")
    two_sizes.pods("web", 2, "2", on="tight")
    two_sizes.node("large", "wasteful")
    two_sizes.pods("web", 2, "2", on="wasteful")
    assert removed(two_sizes.plan(**REPLACE)) == ["wasteful"]


def test_a_preferred_pool_is_not_left_for_a_cheaper_one(paper):
    paper.pool("preferred", priority=1)
    paper.pool("cheap", price=0.1)
    paper.node("preferred", "n1")
    paper.pods("web", 1, "3", on="n1")
    assert not paper.plan(**REPLACE).remove


def test_a_replacement_keeps_a_spread_and_one_pod_to_a_host(paper):
    for zone in "abc":
        paper.pool(f"small-{zone}", zone=zone)
        paper.pool(f"large-{zone}", zone=zone, cpu=8, price=3)
        paper.node(f"large-{zone}", f"n-{zone}")
        paper.pods("web", 2, on=f"n-{zone}", **spread("web"))
        paper.pods("quorum", 1, on=f"n-{zone}", **away_from("quorum"))
    assert bought(paper.plan(**REPLACE)) == {"small-a": 1, "small-b": 1, "small-c": 1}


def test_a_budget_that_allows_one_disruption_only_paces_a_replacement(two_sizes):
    for name in ("n1", "n2"):
        two_sizes.node("large", name)
        two_sizes.pods("web", 1, on=name, **away_from("web"))
    two_sizes.budget("web", allowed=1)
    plan = two_sizes.plan(**REPLACE)
    assert (len(plan.remove), bought(plan)) == (2, {"small": 2})


def test_a_pool_at_its_minimum_may_not_be_replaced_away(two_sizes):
    two_sizes.pool("floor", cpu=8, price=3, low=1)
    two_sizes.node("floor", "n1")
    two_sizes.pods("web", 1, on="n1")
    assert not two_sizes.plan(**REPLACE).remove
