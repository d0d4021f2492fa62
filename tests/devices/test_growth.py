"""What is bought for pods with device claims."""

from collections import Counter

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.reasons import Code
from benchmarks.paper import PINNED, bought, removed
from tests.devices.samples import (
    DRIVER,
    LARGE,
    all_share,
    busy_node,
    card,
    each_claims,
    hold,
    model_is,
    publish,
    wish,
)


def two_types(paper, cheap, dear, price=2):
    paper.pool("cheap")
    paper.pool("dear", cpu=16, price=price)
    busy_node(paper, "cheap", "c1", cheap)
    busy_node(paper, "dear", "d1", dear)


def test_the_cheapest_mix_of_types_has_all_the_cards(paper):
    two_types(paper, 1, 6, price=3)
    paper.pods("single", 3, "100m", **each_claims(paper))
    paper.pods("double", 2, "100m", **each_claims(paper, "two", wish(count=2)))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"dear": 1, "cheap": 1}, {})
    assert plan.cost.bound == plan.cost.before + 7 * 3 / 6


def test_requests_that_overlap_do_not_count_a_card_twice(paper):
    two_types(paper, [card("fast"), card()], [card("fast")] * 2 + [card()] * 2, price=1.5)
    paper.pods("picky", 1, "50m", **each_claims(paper, "fast", wish(model_is("fast"))))
    paper.pods("any", 2, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"dear": 1}, {})


@pytest.mark.parametrize(
    ("spec", "cheap"),
    [
        (wish(LARGE), [card(memory="80Gi"), card(), card(), card()]),
        (
            {"devices": wish(count=2)["devices"] | {"constraints": [{"matchAttribute": f"{DRIVER}/model"}]}},
            [card("a"), card("a"), *map(card, "bcdefg")],
        ),
    ],
    ids=["selector", "constraint"],
)
def test_what_we_cannot_count_the_scheduler_does(paper, spec, cheap):
    two_types(paper, cheap, [card(memory="80Gi")] * 8)
    paper.pods("train", 4, "100m", **each_claims(paper, spec=spec))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"dear": 1}, {})


def test_a_claim_for_all_cards_takes_a_whole_machine_and_one_for_admin_access_none(paper):
    two_types(paper, 2, 8)
    paper.pods("whole", 3, "100m", **each_claims(paper, "all", wish(allocationMode="All")))
    paper.pods("monitor", 4, "100m", **each_claims(paper, "admin", wish(adminAccess=True)))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"cheap": 3}, {})


def test_pods_that_share_a_claim_get_one_machine_that_holds_them_all(paper):
    two_types(paper, 1, 1, price=2.5)
    paper.pods("wide", 3, "2", **all_share(paper, "first"))
    second = all_share(paper, "second")
    paper.pods("server", 1, "2", **second)
    paper.pods("helper", 2, "500m", **second)
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"dear": 1, "cheap": 1}, {})
    assert Counter(node for key, node in plan.placements.items() if "wide" in key).most_common(1)[0][1] == 3
    assert len({node for key, node in plan.placements.items() if "wide" not in key}) == 1


def test_no_second_machine_is_bought_for_pods_that_do_not_fit_beside_their_claim(paper):
    paper.pool("p")
    busy_node(paper, "p", "n1", 2)
    paper.pods("wide", 3, "2", **all_share(paper, "shared"))
    plan = paper.plan()
    assert (bought(plan), len(plan.placements)) == ({"p": 1}, 2)
    assert [reason.reason for reason in plan.unplaced.values()] == [Code.UNSCHEDULABLE]


def test_a_device_on_the_network_is_shared_across_nodes_and_given_out_once(paper):
    paper.pool("p")
    spec = publish(paper, "fabric", 2)["spec"]
    spec["allNodes"] = bool(spec.pop("nodeName"))
    paper.pods("wide", 3, "3", **all_share(paper, "shared"))
    paper.pods("own", 2, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (bought(plan), [key[:11] for key in plan.unplaced]) == ({"p": 3}, ["default/own"])


@pytest.mark.parametrize(("fields", "machines"), [({}, 3), ({"adminAccess": True}, 2)])
def test_a_daemon_takes_its_card_on_each_node_that_is_yet_to_come(paper, fields, machines):
    paper.daemon("probe", "100m", **each_claims(paper, "probe", wish(**fields)))
    paper.pool("p")
    paper.full_node("p", "n1", "3900m")
    publish(paper, "n1", 3)
    hold(paper, paper.get(kinds.POD, "probe-n1"), 0)
    paper.machine("p", "booting")
    paper.pods("train", 8, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"p": machines}, {})


@pytest.mark.parametrize(
    ("age", "has", "is_awaited"),
    [(900, [], True), (900, ["nics.example.com"], True), (1300, [], False)],
    ids=["no slice", "another driver's", "overdue"],
)
def test_a_new_node_is_arriving_until_it_has_published_its_slices_or_its_time_is_up(paper, age, has, is_awaited):
    paper.pool("p")
    busy_node(paper, "p", "old", 2)
    paper.node("p", "new", age=age)
    for driver in has:
        publish(paper, "new", 1, driver)
    paper.pods("train", 2, "100m", **each_claims(paper))
    plan = paper.plan()
    assert (plan.arriving, bought(plan), removed(plan)) == (
        ({"new": "p"}, {}, []) if is_awaited else ({}, {"p": 1}, ["new"])
    )


def test_no_node_is_awaited_for_slices_that_we_may_not_read(paper):
    paper.pool("p", devices=f"{DRIVER}=2")
    paper.node("p", "new", age=60)
    snapshot = paper.snapshot()
    assert autoscaler.plan(snapshot).arriving == {"new": "p"}
    snapshot.unreadable.add(kinds.RESOURCE_SLICE)
    assert autoscaler.plan(snapshot).arriving == {}


def test_a_class_can_be_asked_for_as_a_resource_of_its_own_name(paper):
    two_types(paper, 1, 4)
    paper.node("cheap", "c2")
    publish(paper, "c2", 1)
    paper.pods("keeper", 1, "100m", on="c2", annotations=PINNED)
    paper.pods("train", 5, "100m", extra={"deviceclass.resource.kubernetes.io/card": "1"})
    plan = paper.plan(scheduler_feature_gates="DRAExtendedResource=true")  # The default from Kubernetes 1.36.
    assert (bought(plan), plan.unplaced) == ({"dear": 1}, {})
    without = paper.plan(scheduler_feature_gates="DRAExtendedResource=false")
    assert (bought(without), len(without.unplaced)) == ({}, 5)
