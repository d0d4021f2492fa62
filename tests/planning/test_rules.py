"""Affinity, spread, ports and volumes."""

from collections import Counter

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.reasons import Code
from benchmarks.paper import DRIVER, PINNED, away_from, bought, near, spread


def all_placed(paper, **options):
    plan = paper.plan(**options)
    assert not plan.unplaced
    return plan


def per_zone(plan, app):
    pools = {purchase.node: purchase.pool for purchase in plan.create}
    return sorted(Counter(pools[node] for key, node in plan.placements.items() if f"/{app}-" in key).values())


def test_a_zone_spread_gets_every_zone(zones):
    zones.pods("web", 7, "500m", **spread("web"))
    assert per_zone(all_placed(zones), "web") == [2, 2, 3]


def test_a_zone_spread_buys_nothing_when_the_zones_it_has_will_do(zones):
    zones.machine("a", "booting")
    zones.pods("web", 3, "500m", **spread("web"))
    assert not all_placed(zones).create


def test_the_odd_pod_of_a_spread_goes_where_room_is_paid_for(zones):
    for zone in "abc":
        zones.node(zone, f"n-{zone}")
        zones.pods("web", 1, "3", on=f"n-{zone}", **spread("web"))
    zones.machine("c", "booting")
    zones.pods("web", 1, "3", **spread("web"))
    assert all_placed(zones).placements == {"default/web-3": "booting"}


def test_a_full_zone_at_its_maximum_holds_the_others_back(paper):
    paper.pool("a", zone="a", high=1)
    paper.pool("b", zone="b")
    paper.full_node("a", "n1")
    paper.pods("web", 4, "3", **spread("web"))
    plan = paper.plan()
    assert bought(plan) == {"b": 1}
    assert {why.reason for why in plan.unplaced.values()} == {Code.LIMIT_REACHED}
    assert "pool a is at its max-size" in plan.unplaced["default/web-3"].message


def test_a_zone_that_cannot_get_a_node_does_not_hold_back_a_spread_around_other_pods(paper):
    paper.pool("a")
    paper.pool("b", zone="b", price=2)
    paper.pool("c", zone="c", high=0)
    for zone, count, cpu in (("a", 4, "1"), ("b", 2, "2")):
        paper.node(zone, f"n-{zone}")
        paper.pods("db", count, cpu, on=f"n-{zone}", annotations=PINNED)
    paper.pods("backup", 1, **spread("db"))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"b": 1}, {})


def test_a_zone_too_small_for_its_share_is_not_opened(paper):
    paper.pool("a", zone="a", high=1)
    paper.pool("b", zone="b")
    paper.pods("web", 6, "3", **spread("web"))
    assert bought(all_placed(paper)) == {"b": 6}


def test_pods_of_different_sizes_share_one_spread(zones):
    for cpu in ("3", "2900m", "2800m", "2700m", "2600m", "2500m"):
        zones.pods("web", 1, cpu, **spread("web"))
    assert bought(all_placed(zones)) == {"a": 2, "b": 2, "c": 2}


def test_a_spread_counts_each_revision_by_itself(zones):
    rule = spread("web", matchLabelKeys=["revision"])
    for zone in "abc":
        zones.full_node(zone, f"n-{zone}", "3")
    for pod in zones.pods("web", 3, "100m", on="n-a", **rule):
        pod["metadata"]["labels"] = {"app": "web", "revision": "1"}
    for pod in zones.pods("web", 3, "2", **rule):
        pod["metadata"]["labels"] = {"app": "web", "revision": "2"}
    assert bought(all_placed(zones)) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(("count", "more", "machines"), [(4, {}, 1), (10, {}, 3), (4, {"minDomains": 4}, 4)])
def test_a_host_spread_from_zero_takes_the_fewest_hosts(paper, count, more, machines):
    paper.pool("small")
    paper.pods("web", count, **spread("web", HOST, **more))
    assert bought(all_placed(paper)) == {"small": machines}


def test_a_full_host_without_a_pod_sets_the_level_of_a_host_spread(two_sizes):
    two_sizes.full_node("small", "n1")
    two_sizes.pods("web", 3, "100m", **spread("web", HOST))
    assert bought(all_placed(two_sizes)) == {"small": 3}


def test_a_host_spread_shares_the_machines_of_other_pods(paper):
    paper.pool("small")
    paper.pods("web", 4, "1", **spread("web", HOST))
    paper.pods("worker", 8, "1")
    paper.pods("solid", 1, "4")
    assert bought(all_placed(paper)) == {"small": 5}


def test_a_spread_is_proved_again_when_a_repair_adds_its_zones(paper):
    paper.pool("a", zone="a", high=1)
    paper.pool("b", zone="b", price=2)
    paper.pods("web", 4, "100m", nodeSelector={"kubernetes.io/os": "linux"}, **spread("web", HOST))
    paper.pods("late", 1, "4", **near("web", key="kubernetes.io/os"))
    paper.pods("hermit", 1, "100m", **away_from("late", key=ZONE))
    plan = all_placed(paper)
    per_host = Counter(node for key, node in plan.placements.items() if "/web-" in key)
    counts = [per_host[purchase.node] for purchase in plan.create]
    assert max(counts) - min(counts) <= 1


def test_zone_and_host_spread_together(zones):
    rules = [*spread("web")["topologySpreadConstraints"], *spread("web", HOST)["topologySpreadConstraints"]]
    zones.pods("web", 18, "1", topologySpreadConstraints=rules)
    assert bought(all_placed(zones)) == {"a": 2, "b": 2, "c": 2}


def test_one_per_zone(zones):
    zones.pods("quorum", 4, "100m", **away_from("quorum", key=ZONE))
    plan = zones.plan()
    assert bought(plan) == {"a": 1, "b": 1, "c": 1}
    (reason,) = plan.unplaced.values()
    assert "anti-affinity" in reason.message


def test_two_applications_that_avoid_each_other(two_sizes):
    two_sizes.pods("cat", 3, **away_from("dog"))
    two_sizes.pods("dog", 3)
    assert bought(all_placed(two_sizes)) == {"small": 2}


def test_a_running_pods_anti_affinity_keeps_newcomers_out_of_its_zone(paper):
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.node("a", "n1")
    paper.pods("hermit", 1, on="n1", **away_from("web", key=ZONE))
    paper.pods("web", 1)
    assert bought(all_placed(paper, consolidate="off")) == {"b": 1}


def test_a_pod_of_this_plan_is_lifted_out_of_anothers_only_zone(paper):
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.pods("hermit", 1, "2", **away_from("tied", key=ZONE))
    paper.pods("tied", 1, nodeSelector={ZONE: "a"})
    assert bought(all_placed(paper)) == {"a": 1, "b": 1}


def test_pods_that_must_share_a_host_get_one_that_holds_them_all(two_sizes):
    two_sizes.pods("store", 1, "3")
    two_sizes.pods("cache", 1, "2", **near("store"))
    two_sizes.pods("proxy", 1, "2", **near("cache"))
    assert bought(all_placed(two_sizes)) == {"large": 1}


def test_each_leader_gets_its_follower(two_sizes):
    two_sizes.pods("cache", 3, "1", **away_from("cache"))
    two_sizes.pods("web", 3, "3", affinity=near("cache")["affinity"] | away_from("web")["affinity"])
    assert bought(all_placed(two_sizes)) == {"small": 3}


@pytest.mark.parametrize(("count", "left"), [(3, 0), (5, 1)])
def test_a_group_that_follows_itself_goes_onto_one_host(two_sizes, count, left):
    two_sizes.pods("flock", count, "2", **near("flock"))
    plan = two_sizes.plan()
    assert (bought(plan), len(plan.unplaced)) == ({"large": 1}, left)


def test_a_leader_goes_to_the_zone_that_its_follower_needs(paper):
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.pods("store", 1, "3")
    paper.pods("reader", 1, "3", nodeSelector={ZONE: "b"}, **near("store", key=ZONE))
    assert bought(all_placed(paper)) == {"b": 2}


def test_a_group_that_follows_itself_takes_a_zone_with_room_for_all(paper):
    paper.pool("a", zone="a", high=1)
    paper.pool("b", zone="b", price=2)
    paper.pods("flock", 3, "3", **near("flock", key=ZONE))
    assert bought(all_placed(paper)) == {"b": 3}


def test_a_pod_may_follow_a_daemon(two_sizes):
    two_sizes.daemon("agent", "100m")
    two_sizes.pods("client", 3, "1", **near("agent"))
    assert bought(all_placed(two_sizes)) == {"small": 1}


def test_a_host_port_is_used_once_on_each_node(two_sizes):
    for app, port, count in (("web", 80, 2), ("admin", 80, 1), ("dns", 53, 3)):
        two_sizes.pods(app, count, containers=[{"name": "main", "ports": [{"hostPort": port, "containerPort": port}]}])
    assert bought(all_placed(two_sizes)) == {"small": 3}


@pytest.mark.parametrize(("address", "machines"), [("127.0.0.2", 1), ("", 2)])
def test_a_host_port_clashes_only_on_the_same_address(two_sizes, address, machines):
    for app, host in (("one", "127.0.0.1"), ("other", address)):
        two_sizes.pods(app, 1, containers=[{"name": "main", "ports": [{"hostPort": 80, "hostIP": host}]}])
    assert bought(all_placed(two_sizes)) == {"small": machines}


def test_a_spread_by_region_does_not_disturb_one_by_zone(zones):
    keys = ("topology.kubernetes.io/region", ZONE)
    zones.pods(
        "web", 30, topologySpreadConstraints=[spread("web", key)["topologySpreadConstraints"][0] for key in keys]
    )
    assert bought(all_placed(zones)) == {"a": 3, "b": 3, "c": 3}


def test_a_stateful_set_spreads_its_unbound_claims_and_follows_its_bound_ones(zones):
    zones.storage_class()
    for index, zone in enumerate(("c", "c", None, None, None, None)):
        zones.pods("db", 1, "3", **spread("db"), **zones.claim(f"data-{index}", zone))
    assert bought(all_placed(zones)) == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("zone", ["a", None])
def test_attach_limits_come_from_a_sibling(paper, zone):
    paper.pool("small")
    paper.storage_class()
    paper.full_node("small", "n1")
    paper.add(kinds.CSI_NODE, "n1", spec={"drivers": [{"name": DRIVER, "nodeID": "n1", "allocatable": {"count": 2}}]})
    for index in range(5):
        paper.pods("db", 1, "100m", **paper.claim(f"data-{index}", zone))
    assert bought(all_placed(paper)) == {"small": 3}


def test_an_ephemeral_volume_is_planned_before_its_claim_exists(zones):
    zones.storage_class(allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}])
    claim = {
        "storageClassName": "disk",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    zones.pods("job", 2, volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}])
    assert bought(all_placed(zones)) == {"b": 1}


def test_no_room_is_bought_for_pods_that_the_scheduler_then_refuses(two_sizes):
    two_sizes.pool("other", zone="b", high=1)
    two_sizes.full_node("other", "n1")
    two_sizes.pods("web", 1, "3", **spread("web"))
    two_sizes.pods("web", 1, "5", **spread("web"))
    two_sizes.pods("web", 1, "2500m", **spread("web"))
    plan = two_sizes.plan()
    assert (len(plan.placements), len(plan.create)) == (1, 1)
    assert plan.cost.after - plan.cost.before == (2.5 if "default/web-1" in plan.placements else 1)


def test_pods_that_share_an_unbound_claim_end_up_in_one_zone(zones):
    zones.storage_class()
    zones.pods("web", 3, "3", **zones.claim("shared"))
    assert list(bought(all_placed(zones)).values()) == [3]


def test_a_volume_that_exists_once_is_given_once(zones):
    zones.storage_class(provisioner="kubernetes.io/no-provisioner")
    zones.volume("only", ZONE, "b", local={"path": "/data"})
    for index in range(2):
        zones.pods("db", 1, "3", **zones.claim(f"data-{index}"))
    plan = zones.plan()
    assert (bought(plan), len(plan.unplaced)) == ({"b": 1}, 1)


def test_a_missing_claim_is_named(zones):
    zones.pods("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "lost"}}])
    assert 'persistentvolumeclaim "lost" not found' in zones.plan().unplaced["default/db-0"].message
