"""A plan does no damage for a saving, moves a pod only when that pays, and is the same at every run."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE
from autoscaler.model.options import Consolidate
from autoscaler.model.reasons import Code
from benchmarks import workloads
from benchmarks.paper import bought, removed, selector, spread
from tests.support import sample

IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_ERROR = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0, 42]}}
FAIL_ON_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}


@pytest.fixture
def home(paper):
    paper.pool("p")
    paper.full_node("p", "home", "1")
    paper.node("p", "n1")
    return paper


@pytest.mark.parametrize(
    ("spec", "failed", "pods", "options", "goes"),
    [
        ({}, 5, 1, {}, True),
        ({}, 6, 1, {}, False),
        ({"backoffLimit": 0}, 0, 1, {}, False),
        ({"backoffLimit": 1}, 0, 2, {}, False),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE, FAIL_ON_ERROR]}}, 0, 2, {}, True),
        ({"podFailurePolicy": {"rules": [FAIL_ON_ERROR, IGNORE]}}, 0, 1, {}, False),
        ({"podFailurePolicy": {"rules": [FAIL_ON_42]}}, 0, 1, {}, True),
        ({"backoffLimitPerIndex": 0}, 0, 1, {}, False),
        ({"backoffLimitPerIndex": 1}, 9, 1, {}, True),
        ({}, 0, 1, {"let_jobs_finish": True}, False),
    ],
)
def test_a_job_that_an_eviction_would_fail_keeps_its_node(home, spec, failed, pods, options, goes):
    home.add(kinds.JOB, "train", spec=spec, status={"failed": failed})
    for pod in home.pods("train", pods, "100m", on="n1"):
        pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "kind": "Job"}
    plan = home.plan(**options)
    assert removed(plan) == ["n1"] * goes
    assert goes or (plan.kept["n1"].reason is Code.JOB and "Job train" in plan.kept["n1"].message)


SOFT_SPREAD = spread("web", whenUnsatisfiable="ScheduleAnyway")
APART = {"weight": 1, "podAffinityTerm": {"labelSelector": selector("web"), "topologyKey": ZONE}}
SOFT_ANTI_AFFINITY = {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [APART]}}}


@pytest.mark.parametrize("rule", [SOFT_SPREAD, SOFT_ANTI_AFFINITY])
def test_no_move_worsens_a_preference_across_zones(paper, rule):
    for zone in "ab":
        paper.pool(zone, zone=zone)
        paper.node(zone, f"{zone}1")
        paper.pods("web", 1, "500m", on=f"{zone}1", **rule)
    plan = paper.plan()
    assert (plan.remove, {reason.reason for reason in plan.kept.values()}) == ([], {Code.ZONE_PREFERENCE})
    paper.full_node("b", "b2", "3")
    assert paper.plan().placements == {"default/web-1": "b2"}
    paper.pool("cheap-a", zone="a", price=0.5)
    paper.pool("cheapest-b", zone="b", price=0.1)
    assert bought(paper.plan(consolidate=Consolidate.REPLACE)) == {"cheap-a": 1}


def test_each_eviction_is_weighed_against_the_saving(home):
    home.pods("web", 10, "10m", on="n1")
    assert removed(home.plan(eviction_cost=4)) == ["n1"]
    assert home.plan(eviction_cost=4.1).kept["n1"].reason is Code.SAVES_TOO_LITTLE


@pytest.mark.parametrize(("price", "goes"), [(0.7, True), (0.8, False)])
def test_a_replacement_must_pay_for_its_evictions(paper, price, goes):
    paper.pool("p")
    paper.pool("cheap", price=price)
    paper.node("p", "n1")
    paper.pods("web", 10, "10m", on="n1")
    assert removed(paper.plan(consolidate=Consolidate.REPLACE)) == ["n1"] * goes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"disruption_budget": "0"}, "is 0 nodes"),
        ({"disruption_window": "Mon 00:00-00:01 Pacific/Chatham"}, "next opens at"),
    ],
)
def test_the_clusters_window_or_budget_stops_moves_and_empty_nodes_still_go(home, options, words):
    home.now = 1_900_000_000
    home.node("p", "empty")
    home.pods("web", 1, on="n1")
    plan = home.plan(**options)
    assert removed(plan) == ["empty"]
    assert words in plan.kept["n1"].message


@pytest.mark.parametrize("mode", sample([Consolidate.REPACK, Consolidate.REPLACE], quick=[0]))
def test_one_input_gives_one_plan_in_which_no_pod_lands_on_a_node_that_goes(mode):
    paper = workloads.generate("fragmented", 2, 0.25)
    for index in range(0, 30, 3):
        paper.pods("spread", 1, "100m", on=f"node-{index + index % 4 % 3}", **spread("spread", skew=4))
    first, *others = (paper.plan(consolidate=mode, eviction_cost=0) for _ in range(3))
    assert len(first.remove) > 10
    assert [(plan.create, plan.remove, plan.cost) for plan in others] == [(first.create, first.remove, first.cost)] * 2
    assert set(first.placements.values()).isdisjoint(removed(first))
    new, pods = {purchase.node for purchase in first.create}, paper.snapshot().pods
    repacked = {removal.node for removal in first.remove if removal.cause == "repack"}
    assert not [key for key, node in first.placements.items() if node in new and pods[key].node in repacked]


def test_a_time_budget_that_cuts_in_is_warned_of(paper):
    paper.pool("p")
    paper.pods("web", 3)
    assert [warning.object for warning in paper.plan(time_budget=0).warnings] == ["--time-budget"]
