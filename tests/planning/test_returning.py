"""Pods on a fall-back return to the preferred or the cheaper pool, without `--consolidate replace`."""

import pytest

from autoscaler.model.options import Consolidate, Options
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.state.fallbacks import Shortage
from benchmarks.paper import DAY, PINNED, bought, removed

SPOT = {"price": 0.4, "capacity_type": "spot"}
BETTER = {"spot": SPOT, "preferred": {"price": 2, "priority": 1}}


@pytest.fixture
def fallen(paper):
    paper.pool("fallback")
    for name in ("n1", "n2", "n3"):
        paper.node("fallback", name)
        paper.pods("web", 2, "2", on=name)
    return paper


async def next_step(paper, shortages=None, **options):
    async with Planner(Options(**options)) as planner:
        return await planner.plan(*paper.inputs(**options), pacing=Pacing(max_replaced=10, shortages=shortages or {}))


@pytest.mark.parametrize("better", BETTER)
@pytest.mark.parametrize(("mode", "moved"), [("off", 0), ("empty", 0), ("repack", 3), ("replace", 3)])
def test_pods_return_in_the_modes_that_move_pods(fallen, better, mode, moved):
    fallen.pool("better", **BETTER[better])
    plan = fallen.plan(consolidate=Consolidate(mode))
    assert [(new.pool, new.purpose) for new in plan.create] == [("better", "replacement")] * moved
    assert [old.cause for old in plan.remove] == ["replacement"] * moved


@pytest.mark.parametrize(
    "pool",
    [
        {"price": 0.4},
        SPOT | {"price": 0.96},
        SPOT | {"priority": -1},
        SPOT | {"taints": [{"key": "spot", "effect": "NoSchedule"}]},
        SPOT | {"paused": "true"},
    ],
)
def test_nothing_moves_to_a_pool_that_is_merely_cheaper_or_is_not_better(fallen, pool):
    fallen.pool("other", **pool)
    assert not fallen.plan().remove


def test_pods_do_not_move_between_spot_pools_for_price(paper):
    paper.pool("dear", **SPOT)
    paper.pool("cheap", **SPOT | {"price": 0.1})
    paper.node("dear", "n1")
    paper.pods("web", 1, "3", on="n1")
    assert not paper.plan().remove


@pytest.mark.parametrize("better", BETTER)
def test_a_protected_pod_stays_and_the_pools_maximum_holds(fallen, better):
    fallen.pool("better", **BETTER[better], high=1)
    for name in ("n1", "n3"):
        fallen.pods("precious", 1, "0", on=name, annotations=PINNED)
    plan = fallen.plan()
    assert (removed(plan), bought(plan)) == (["n2"], {"better": 1})


def test_pods_return_to_the_highest_priority_that_has_room(fallen):
    fallen.pool("best", priority=2, price=3, high=1)
    fallen.pool("good", priority=1, price=2)
    assert bought(fallen.plan()) == {"best": 1, "good": 2}


def test_a_preferred_pool_that_cannot_grow_is_not_left_for_a_cheaper_one(paper):
    """Its pods would return as soon as they had made room there."""
    paper.pool("preferred", priority=1, high=1)
    paper.pool("cheap", price=0.1)
    paper.pool("dear", price=2)
    for pool in ("preferred", "dear"):
        paper.node(pool, pool)
        paper.pods("web", 1, "3", on=pool)
    assert removed(paper.plan(consolidate=Consolidate.REPLACE)) == ["dear"]


@pytest.mark.parametrize("better", BETTER)
@pytest.mark.parametrize("mode", [Consolidate.REPACK, Consolidate.REPLACE])
@pytest.mark.parametrize(("cpu", "machines", "nodes"), [(4, 1, 1), (8, 1, 2), (2, 2, 1)])
async def test_the_daemon_first_tries_as_few_machines_as_free_a_node(fallen, better, mode, cpu, machines, nodes):
    fallen.pool("better", **BETTER[better], cpu=cpu)
    plan = await next_step(fallen, consolidate=mode)
    assert (bought(plan), len(plan.remove)) == ({"better": machines}, nodes)


async def test_it_tries_one_pool_of_several(fallen):
    for zone in "abc":
        fallen.pool(zone, zone=zone, **SPOT)
    assert len((await next_step(fallen)).create) == 1


@pytest.mark.parametrize(("failed_ago", "machines"), [(2 * DAY, 3), (DAY / 2, 1)])
async def test_it_buys_the_rest_once_the_pool_has_delivered_since_its_last_failure(fallen, failed_ago, machines):
    fallen.pool("spot", **SPOT)
    fallen.full_node("spot", "delivered")
    failed = fallen.now - failed_ago
    assert bought(await next_step(fallen, {"spot": Shortage(failed, failed, failed + 300)})) == {"spot": machines}


@pytest.mark.parametrize("threshold", [None, 0.5])
async def test_nodes_that_were_bought_during_a_shortage_return_to_any_cheaper_pool_however_full(fallen, threshold):
    fallen.pool("cheaper", price=0.5)
    fallen.full_node("cheaper", "delivered")
    fallen.node("fallback", "stand-in", age=3 * DAY)
    fallen.pods("web", 2, "2", on="stand-in")
    failed = fallen.now - 3 * DAY - 10
    plan = await next_step(fallen, {"cheaper": Shortage(failed, failed, failed + 300)}, utilization_threshold=threshold)
    assert (removed(plan), bought(plan)) == (["stand-in"], {"cheaper": 1})


def test_a_utilization_threshold_keeps_the_other_nodes(fallen):
    fallen.pool("spot", **SPOT)
    assert {why.reason for why in fallen.plan(utilization_threshold=0.5).kept.values()} == {"NotUnderutilized"}


def test_a_node_that_is_asked_to_go_and_whose_pods_fit_on_no_other_returns_like_the_rest(paper):
    paper.pool("fallback")
    paper.pool("better", **SPOT)
    paper.node("fallback", "n1")["metadata"]["annotations"] = {"shadowscale.dev/remove": "true"}
    paper.pods("web", 2, "2", on="n1")
    plan = paper.plan()
    assert (bought(plan), [old.node for old in plan.remove]) == ({"better": 1}, ["n1"])
