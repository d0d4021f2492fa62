"""`--max-spot-share` limits what a plan buys, and moves nothing."""

import pytest

from autoscaler.model import kinds
from benchmarks.paper import PINNED, Paper, bought, removed


def two_pools(spot_nodes=0, other_nodes=0, **on_demand):
    paper = Paper()
    paper.pool("spot", price=0.3, capacity_type="spot", high=20)
    paper.pool("fixed", **{"high": 20} | on_demand)
    for pool, count in (("spot", spot_nodes), ("fixed", other_nodes)):
        for index in range(count):
            paper.node(pool, f"{pool}-{index}")
            paper.pods(f"on-{pool}", 1, "4", on=f"{pool}-{index}")
    return paper


@pytest.mark.parametrize(
    ("share", "present", "expected"),
    [
        (1, (0, 0), {"spot": 8}),
        (0, (0, 0), {"fixed": 8}),
        (0.5, (0, 0), {"spot": 4, "fixed": 4}),
        (0.7, (0, 0), {"spot": 5, "fixed": 3}),
        (0.5, (0, 4), {"spot": 6, "fixed": 2}),
        (0.25, (4, 0), {"fixed": 8}),
    ],
)
def test_spot_machines_are_bought_up_to_the_share_that_the_cluster_ends_with(share, present, expected):
    paper = two_pools(*present)
    paper.pods("web", 8, "4")
    plan = paper.plan(max_spot_share=share, consolidate="empty")
    assert (bought(plan), plan.remove, plan.unplaced) == (expected, [], {})


def test_pods_wait_with_the_cause_once_the_other_pools_are_full():
    paper = two_pools(high=2)
    paper.pods("web", 8, "4")
    plan = paper.plan(max_spot_share=0.5)
    assert bought(plan) == {"spot": 2, "fixed": 2}
    assert (
        "its maximum of 50 % of its cores on spot machines (--max-spot-share)" in plan.unplaced["default/web-7"].message
    )


@pytest.mark.parametrize(("present", "returning"), [((0, 8), 2), ((8, 0), 0)])
def test_pods_return_to_spot_only_up_to_the_share_and_never_leave_for_it(present, returning):
    plan = two_pools(*present).plan(max_spot_share=0.25, consolidate="replace")
    assert (bought(plan), len(removed(plan))) == ({"spot": returning} if returning else {}, returning)


@pytest.mark.parametrize(("flag", "key", "spot"), [(1, "0.5", 2), (0.25, "1", 1), (0, "0.5", 0), (1, "half", 0)])
def test_the_config_map_can_only_tighten_it_and_a_bad_value_does_not_fail_open(flag, key, spot):
    paper = two_pools()
    paper.pods("web", 4, "4", annotations=PINNED)
    paper.add(kinds.CONFIG_MAP, "shadowscale", "kube-system", data={"max-spot-share": key})
    assert bought(paper.plan(max_spot_share=flag)).get("spot", 0) == spot
