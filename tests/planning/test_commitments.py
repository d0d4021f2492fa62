"""A pool's first machines are paid for anyway."""

import pytest

from autoscaler.model.options import Consolidate
from benchmarks.paper import away_from, bought, near, removed


@pytest.fixture
def committed(paper):
    paper.pool("committed", price=2, prepaid=2)
    paper.pool("cheap")
    return paper


def costs(plan):
    return plan.cost.before, plan.cost.after, plan.cost.bound


@pytest.mark.parametrize(
    ("pods", "machines", "after"),
    [(1, {"committed": 1}, 4), (2, {"committed": 2}, 4), (5, {"committed": 2, "cheap": 3}, 7)],
)
def test_prepaid_machines_are_filled_first_and_add_nothing_to_the_price(committed, pods, machines, after):
    committed.pods("web", pods, "4")
    plan = committed.plan()
    assert (bought(plan), costs(plan)) == (machines, (4, after, after))


def test_they_come_before_a_pool_of_higher_priority(committed):
    committed.pool("preferred", price=3, priority=5)
    committed.pods("web", 3, "4")
    assert bought(committed.plan()) == {"committed": 2, "preferred": 1}


def test_a_machine_on_its_way_has_taken_its_place(committed):
    committed.machine("committed", "coming")
    committed.pods("web", 3, "4")
    assert bought(committed.plan()) == {"committed": 1, "cheap": 1}


def test_a_commitment_does_not_raise_the_maximum(paper):
    paper.pool("committed", prepaid=5, high=2)
    paper.pods("web", 3, "4")
    plan = paper.plan()
    assert (bought(plan), len(plan.unplaced), costs(plan)) == ({"committed": 2}, 1, (5, 5, 5))


def test_they_are_filled_first_by_pods_of_many_sizes_and_by_pods_with_rules(committed):
    for size in range(135):
        committed.pods(f"app{size}", 1, f"{100 + size}m")
    committed.pods("quorum", 3, "100m", **away_from("quorum"))
    committed.pods("cache", 3, "100m", **near("quorum"))
    plan = committed.plan()
    assert (bought(plan), plan.unplaced) == ({"committed": 2, "cheap": 4}, {})


def test_the_other_machine_goes_although_the_prepaid_one_is_dearer_and_emptier(committed):
    committed.node("committed", "paid")
    committed.pods("few", 1, on="paid")
    committed.node("cheap", "other")
    committed.pods("many", 2, on="other")
    plan = committed.plan()
    assert (removed(plan), costs(plan), plan.create) == (["other"], (5, 4, 4), [])


@pytest.mark.parametrize("mode", [Consolidate.REPACK, Consolidate.REPLACE])
@pytest.mark.parametrize("pods", [0, 1])
def test_only_the_machines_beyond_the_commitment_are_removed(committed, mode, pods):
    committed.full_node("cheap", "roomy", cpu="100m")
    for name in ("n1", "n2", "n3"):
        committed.node("committed", name)
        committed.pods("web", pods, on=name)
    plan = committed.plan(consolidate=mode)
    assert (len(plan.remove), plan.create, costs(plan)) == (1, [], (7, 5, 5))
    reasons = {(why.reason, why.message) for name, why in plan.kept.items() if name != "roomy"}
    assert reasons == {("SavesTooLittle", "pool committed has 2 prepaid machines")}


def test_a_prepaid_node_goes_if_it_is_unready_or_its_removal_is_requested(committed):
    committed.node("committed", "broken", ready=False)
    committed.node("committed", "unwanted", annotations={"shadowscale.dev/remove": "true"})
    plan = committed.plan()
    assert (removed(plan), costs(plan)) == (["broken", "unwanted"], (4, 4, 4))


@pytest.mark.parametrize("mode", [Consolidate.REPACK, Consolidate.REPLACE])
def test_running_pods_move_to_as_many_machines_as_are_prepaid_and_unused(committed, mode):
    committed.pool("preferred", price=1.5, priority=5, high=3)
    for name in ("n1", "n2", "n3"):
        committed.node("preferred", name)
        committed.pods("web", 1, "4", on=name)
    plan = committed.plan(consolidate=mode)
    assert (bought(plan), len(plan.remove), costs(plan)) == ({"committed": 2}, 2, (8.5, 5.5, 5))


def test_pods_do_not_leave_a_prepaid_machine_for_spot_or_a_higher_priority(committed):
    committed.pool("spot", price=0.1, capacity_type="spot", priority=5)
    for name in ("n1", "n2"):
        committed.node("committed", name)
        committed.pods("web", 1, "3", on=name)
    assert not committed.plan().remove
