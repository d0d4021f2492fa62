"""Several spreads on one pod, and anti-affinities that select by what a pod is not."""

from collections import Counter

import pytest

from autoscaler.model.kinds import HOST, ZONE
from benchmarks.paper import away_from, bought, spread

CAPACITY = "example.com/capacity-type"
NOT_OURS = {"key": "app", "operator": "NotIn", "values": ["tenant"]}
NO_APP = {"key": "app", "operator": "DoesNotExist"}


def spreads(app, *keys):
    return {"topologySpreadConstraints": [spread(app, key)["topologySpreadConstraints"][0] for key in keys]}


def shunning(requirement, key, **more):
    term = {"topologyKey": key, "labelSelector": {"matchExpressions": [requirement]}, **more}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def add_pools(paper, names, **settings):
    """A name is a capacity type and a zone, such as `spot-a`."""
    for name in names.split():
        kind, zone = name.split("-")
        paper.pool(name, zone=zone, labels={CAPACITY: kind}, price=0.5 if kind == "spot" else 1, **settings)


def per_pool(plan):
    assert not plan.unplaced
    pools = {purchase.node: purchase.pool for purchase in plan.create}
    return Counter(pools[node] for node in plan.placements.values())


@pytest.mark.parametrize(("cpu", "machines"), [(4000, 1), (1000, 3), (200, 2)])
def test_two_spreads_fill_every_machine(paper, cpu, machines):
    add_pools(paper, "spot-a spot-b spot-c")
    add_pools(paper, "regular-a regular-b regular-c", high=machines)
    paper.pods("web", 6 * machines * 4000 // cpu, f"{cpu}m", **spreads("web", ZONE, CAPACITY))
    plan = paper.plan()
    assert not plan.unplaced
    assert list(bought(plan).values()) == [machines] * 6


def test_two_spreads_take_no_more_pools_than_they_need(paper):
    add_pools(paper, "spot-a spot-b regular-a regular-b")
    paper.pods("web", 8, **spreads("web", ZONE, CAPACITY))
    assert bought(paper.plan()) in ({"spot-a": 1, "regular-b": 1}, {"spot-b": 1, "regular-a": 1})


def test_two_spreads_make_up_for_a_pool_that_does_not_exist(paper):
    add_pools(paper, "spot-a spot-b regular-b regular-c")
    for cpu in ("900m", "1"):
        paper.pods("web", 12, cpu, **spreads("web", ZONE, CAPACITY))
    plan = paper.plan()
    assert per_pool(plan) == {"spot-a": 8, "spot-b": 4, "regular-b": 4, "regular-c": 8}
    assert len(plan.create) == 6


def test_two_spreads_leave_a_domain_alone_that_is_too_full(paper):
    add_pools(paper, "spot-a spot-b regular-a regular-b")
    paper.node("spot-a", "n1")
    paper.pods("web", 8, "500m", on="n1", **spreads("web", ZONE, CAPACITY))
    paper.pods("web", 4, **spreads("web", ZONE, CAPACITY))
    assert per_pool(paper.plan(consolidate="off")) == {"regular-b": 4}


def test_one_per_zone_and_spread_by_capacity_type(paper):
    add_pools(paper, "spot-a spot-b spot-c regular-a regular-b regular-c")
    paper.full_node("regular-a", "n1")
    paper.pods("quorum", 3, **away_from("quorum", key=ZONE), **spread("quorum", CAPACITY))
    plan = paper.plan()
    assert sorted(pool[-1] for pool in per_pool(plan)) == ["a", "b", "c"]
    assert plan.cost.after - plan.cost.before == 2


@pytest.mark.parametrize(("count", "machines"), [(11, 3), (13, 6), (20, 6), (50, 15)])
def test_spreads_by_zone_and_host_take_the_fewest_hosts(zones, count, machines):
    zones.pods("web", count, **spreads("web", ZONE, HOST))
    plan = zones.plan()
    per_zone, per_host = per_pool(plan).values(), Counter(plan.placements.values()).values()
    assert max(per_zone) - min(per_zone) <= 1 and max(per_host) - min(per_host) <= 1
    assert len(plan.create) == machines


@pytest.mark.parametrize(("second", "cpu"), [("web", "900m"), ("api", "1")])
def test_pods_of_two_sizes_or_applications_share_hosts_under_zone_and_host_spreads(zones, second, cpu):
    zones.pods("web", 25, **spreads("web", ZONE, HOST))
    zones.pods(second, 25, cpu, **spreads(second, ZONE, HOST))
    plan = zones.plan()
    assert not plan.unplaced
    assert len(plan.create) <= 15


@pytest.mark.parametrize("others", [NOT_OURS, NO_APP])
def test_a_tenant_that_avoids_all_others_may_join_its_own_pods(paper, others):
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.node("a", "n1")
    paper.pods("tenant", 1, "3", on="n1", **shunning(others, ZONE))
    paper.pods("tenant", 2, "3", **shunning(others, ZONE))
    paper.pool("a-large", zone="a", cpu=8, price=1.5)
    assert per_pool(paper.plan(consolidate="off")) == {"a-large": 2}


def test_others_keep_out_of_a_tenants_zone(paper):
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.node("a", "n1")
    paper.pods("tenant", 1, on="n1", **shunning(NOT_OURS, ZONE))
    paper.pods("stranger", 1)
    assert per_pool(paper.plan(consolidate="off")) == {"b": 1}


@pytest.mark.parametrize("others", [NOT_OURS | {"values": ["tenant", "agent"]}, NO_APP])
def test_a_tenant_shares_a_host_with_the_pods_that_it_exempts(paper, others):
    paper.pool("small")
    paper.node("small", "n1")
    paper.pods("agent", 1, on="n1")
    paper.pods("tenant", 1, **shunning(others, HOST, namespaceSelector={}))
    assert paper.plan().placements == {"default/tenant-0": "n1"}


def test_tenants_that_arrive_together_each_get_a_zone(zones):
    for app in ("red", "green", "blue"):
        zones.pods(app, 6, **shunning({"key": "app", "operator": "NotIn", "values": [app]}, ZONE))
    plan = zones.plan()
    assert per_pool(plan) == {"a": 6, "b": 6, "c": 6}
    assert len(plan.create) == 6
