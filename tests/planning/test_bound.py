"""The lower bound on a plan's price, under rules that keep pods to one a host."""

import pytest

from autoscaler.model.options import Options
from autoscaler.planning.planner import Pacing, Planner
from benchmarks.paper import PINNED, away_from


def with_own_labels(pods):
    for pod in pods:
        meta = pod["metadata"]
        meta["labels"] = meta["labels"] | {"statefulset.kubernetes.io/pod-name": meta["name"]}


def test_pods_with_labels_of_their_own_still_need_a_host_each(two_sizes):
    with_own_labels(two_sizes.pods("db", 7, "100m", **away_from("db")))
    cost = two_sizes.plan().cost
    assert (cost.bound, cost.after) == (7, 7)


@pytest.mark.parametrize("count", [5, 210])
def test_pods_of_different_sizes_share_their_rule(paper, count):
    paper.pool("small", high=300)
    for index in range(count):
        paper.pods("db", 1, f"{100 + index}m", **away_from("db"))
    assert paper.plan(time_budget=0.1).cost.bound == count


def test_a_host_port_needs_a_host_whoever_uses_it(two_sizes):
    for app in ("web", "admin"):
        two_sizes.pods(app, 2, containers=[{"name": "main", "ports": [{"hostPort": 80}]}])
    assert two_sizes.plan().cost.bound == 4


def test_free_room_takes_one_pod_on_each_host_that_has_none(two_sizes):
    two_sizes.full_node("small", "n1", "1")
    two_sizes.node("small", "n2")
    two_sizes.pods("db", 1, "100m", on="n2", annotations=PINNED, **away_from("db"))
    with_own_labels(two_sizes.pods("db", 3, "100m", **away_from("db")))
    cost = two_sizes.plan().cost
    assert (cost.bound, cost.after) == (4, 4)


def test_pods_under_different_rules_may_share_hosts(paper):
    # The priority makes the plan dearer than the best one, so that the plan's own price does not cap the bound.
    paper.pool("cheap")
    paper.pool("preferred", price=3, priority=10)
    for app in ("db", "queue"):
        with_own_labels(paper.pods(app, 3, "100m", **away_from(app)))
    cost = paper.plan().cost
    assert (cost.bound, cost.after) == (3, 9)


async def test_a_drain_under_way_leaves_the_bound_as_it_was(paper):
    paper.pool("p")
    for name in ("n1", "n2"):
        paper.node("p", name)
        paper.pods("web", 1, on=name)
    async with Planner(Options()) as planner:
        plan = await planner.plan(*paper.inputs(), pacing=Pacing(leaving={"n1"}))
    assert plan.cost.bound == 0.5
