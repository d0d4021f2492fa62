"""A gang gets machines for all of its pods, or for none."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.times import format_time
from autoscaler.planning.state.provisioning_requests import CHECK_CAPACITY
from benchmarks.paper import Paper, bought, removed
from tests.gangs.samples import GANG, consuming, request


@pytest.fixture
def paper():
    paper = Paper()
    paper.pool("p", high=5)
    return paper


def placed(plan, app):
    return sum(key.startswith(f"default/{app}-") for key in plan.placements)


def ask(paper, name, count, *more, age=60, provisioned=None, **settings):
    template, asking = request(name, count, *more, **settings)
    paper.add(kinds.POD_TEMPLATE, name, template=template["template"])
    status = {}
    if provisioned is not None:
        since = format_time(paper.now - provisioned)
        status = {"conditions": [{"type": "Provisioned", "status": "True", "lastTransitionTime": since}]}
    return paper.add(kinds.PROVISIONING_REQUEST, name, age=age, spec=asking["spec"], status=status)


@pytest.mark.parametrize(("annotations", "count", "machines"), [(GANG, 5, 5), (GANG, 8, 0), ({}, 8, 5)])
def test_machines_for_all_or_for_none(paper, annotations, count, machines):
    paper.pods("train", count, "3", annotations=annotations)
    plan = paper.plan()
    assert (len(plan.create), len(plan.placements), len(plan.unplaced)) == (machines, machines, count - machines)


def test_every_pod_is_told_how_many_would_fit_and_why_no_more(paper):
    paper.pods("train", 8, "3")
    paper.get(kinds.REPLICA_SET, "train")["metadata"]["annotations"] = GANG
    [reason] = set(paper.plan().unplaced.values())
    assert reason.reason == "LimitReached"
    assert "ReplicaSet default/train needs room for 8 pods at once, and only 5 would get it" in reason.message
    assert "max-size of 5" in reason.message


def test_a_gang_may_span_pools(paper):
    paper.pool("dear", price=2, high=3)
    paper.pods("train", 8, "3", annotations=GANG)
    assert bought(paper.plan()) == {"p": 5, "dear": 3}


def test_a_gang_that_cannot_be_served_leaves_the_machines_to_others(paper):
    for app, count, annotations in (("huge", 8, GANG), ("small", 3, GANG), ("web", 4, {})):
        paper.pods(app, count, "3", annotations=annotations)
    plan = paper.plan()
    assert [placed(plan, app) for app in ("huge", "small", "web")] == [0, 3, 2]


@pytest.mark.parametrize(("priority", "served"), [(0, "older"), (10, "newer")])
def test_of_two_gangs_the_one_of_higher_priority_and_then_the_older_is_served(paper, priority, served):
    paper.pods("newer", 4, "3", annotations=GANG, priority=priority)
    for pod in paper.pods("older", 4, "3", annotations=GANG):
        pod["metadata"]["creationTimestamp"] = format_time(paper.now - 3600)
    plan = paper.plan()
    assert (placed(plan, served), len(plan.placements), len(plan.create)) == (4, 4, 4)


def test_pods_of_higher_priority_come_before_a_gang(paper):
    paper.pods("train", 4, "3", annotations=GANG)
    paper.pods("vital", 2, "3", priority=10)
    plan = paper.plan()
    assert (placed(plan, "vital"), placed(plan, "train"), len(plan.create)) == (2, 0, 2)


@pytest.mark.parametrize(
    ("odd", "code"), [({"cpu": "100"}, "Unschedulable"), ({"schedulingGates": [{"name": "g"}]}, "SchedulingGated")]
)
def test_one_pod_that_nothing_helps_holds_up_its_gang(paper, odd, code):
    paper.pods("train", 2, annotations=GANG)
    paper.pods("train", 1, annotations=GANG, **odd)
    plan = paper.plan()
    assert (plan.create, [reason.reason for reason in plan.unplaced.values()]) == ([], [code] * 3)


@pytest.mark.parametrize(("age", "machines"), [(2, 0), (11, 3)])
def test_a_controller_is_given_time_to_make_all_of_its_pods(paper, age, machines):
    for pod in paper.pods("train", 3, "3", annotations=GANG):
        pod["metadata"]["creationTimestamp"] = format_time(paper.now - age)
    paper.get(kinds.REPLICA_SET, "train")["spec"]["replicas"] = 8
    assert len(paper.plan().create) == machines


def test_a_value_that_is_not_true_or_false_is_warned_of(paper):
    paper.pods("train", 8, "3", annotations=dict.fromkeys(GANG, "yes"))
    [warning] = paper.plan().warnings
    assert "all-or-nothing: 'yes' is neither true nor false" in warning.message


@pytest.mark.parametrize(("count", "machines"), [(5, 5), (6, 0)])
def test_an_atomic_request_buys_all_or_nothing(paper, count, machines):
    ask(paper, "train", count)
    plan = paper.plan()
    assert (len(plan.create), len(plan.reserved), len(plan.unreserved)) == (machines, machines, count - machines)


@pytest.mark.parametrize(("count", "reserved"), [(2, 2), (3, 0)])
def test_a_check_for_capacity_buys_nothing_and_sees_no_new_machine(paper, count, reserved):
    paper.node("p", "empty")
    paper.pods("web", 1, "1", nodeSelector={"worker.gardener.cloud/pool": "q"})
    paper.pool("q")
    ask(paper, "check", count, "2", CHECK_CAPACITY)
    plan = paper.plan(consolidate="off")
    assert (bought(plan), list(plan.reserved.values())) == ({"q": 1}, ["empty"] * reserved)


def test_the_pods_of_a_check_buy_nothing_either(paper):
    ask(paper, "check", 1, "2", CHECK_CAPACITY)
    paper.pods("check", 1, "2", annotations=consuming("check"))
    plan = paper.plan()
    assert (plan.create, len(plan.unplaced), plan.unreserved) == ([], 1, {})


@pytest.mark.parametrize(("provisioned", "come", "going"), [(60, 0, 0), (60, 1, 0), (601, 1, 1)])
def test_room_is_booked_until_its_pods_come_or_ten_minutes_pass(paper, provisioned, come, going):
    paper.node("p", "one")
    paper.node("p", "two")
    ask(paper, "train", 2, provisioned=provisioned)
    paper.pods("train", come, "3", on="one", annotations=consuming("train"))
    plan = paper.plan()
    assert (plan.create, len(removed(plan)), len(plan.reserved)) == ([], going, 2 - come - going)


def test_pods_that_come_before_their_request_is_served_are_not_bought_for_twice(paper):
    ask(paper, "train", 4)
    paper.pods("train", 3, "3", annotations=consuming("train"))
    plan = paper.plan()
    assert (len(plan.create), len(plan.placements), len(plan.reserved)) == (4, 3, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"podSets": []}, "spec.podSets: Expected `array` of length >= 1"),
        ({"podSets": [{"podTemplateRef": {"name": "gone"}, "count": 1}]}, "PodTemplate default/gone is not found"),
        ({"podSets": [{"podTemplateRef": {"name": "bad"}, "count": 0}]}, "spec.podSets[0].count"),
        ({"podSets": [{"podTemplateRef": {"name": "bad"}, "count": 10**9}]}, "above the limit of 16384"),
        ({"parameters": {"ValidUntilSeconds": "1h"}}, "ValidUntilSeconds: '1h' is not a number"),
    ],
)
def test_a_bad_request_is_named_and_stops_no_other(paper, change, words):
    ask(paper, "bad", 1)["spec"] |= change
    ask(paper, "good", 1)
    plan = paper.plan()
    [warning] = plan.warnings
    assert (warning.object, words in warning.message, len(plan.create)) == ("ProvisioningRequest default/bad", True, 1)


def test_requests_for_others_are_left_alone(paper):
    ask(paper, "queued", 1, "3", "queued-provisioning.example.com")
    ask(paper, "named", 1, "3", CHECK_CAPACITY, processorInstance="other")
    plan = paper.plan()
    assert (plan.create, plan.unreserved, plan.warnings) == ([], {}, [])


def test_a_snapshot_keeps_no_environment_of_a_pod_template(paper):
    ask(paper, "train", 1)
    paper.get(kinds.POD_TEMPLATE, "train")["template"]["spec"]["containers"][0]["env"] = [{"value": "hidden"}]
    assert "hidden" not in repr(list(paper.snapshot().items()))
