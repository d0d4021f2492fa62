"""Claims count for pods that do not exist yet, as they do for pending ones."""

import json

import autoscaler
from autoscaler.inputs.files import read_files
from autoscaler.model import kinds
from autoscaler.model.reasons import Code
from autoscaler.sandbox.builders import pod_template, workload
from benchmarks.paper import PINNED, bought, removed
from tests.devices.samples import (
    all_share,
    busy_node,
    claim_template,
    each_claims,
    from_template,
    hold,
    publish,
    wish,
)
from tests.gangs.samples import request
from tests.reservations.samples import reservation


def test_a_what_if_workload_brings_its_claim_template_and_its_daemon(paper, tmp_path):
    paper.pool("p")
    busy_node(paper, "p", "n1", 5)
    manifests = [
        claim_template(),
        claim_template("two", wish(count=2)),
        workload(kinds.DEPLOYMENT, pod_template("train", "100m", **from_template("two")), 4),
        workload(kinds.STATEFUL_SET, pod_template("serve", "100m", **from_template()), 2),
    ]

    def machines(*more):
        (tmp_path / "new.json").write_text(json.dumps([*manifests, *more]))
        return bought(autoscaler.plan(read_files([tmp_path / "new.json"], paper.snapshot())))

    assert machines() == {"p": 2}
    assert machines(workload(kinds.DAEMON_SET, pod_template("probe", "10m", **from_template()))) == {"p": 3}


def test_a_request_and_a_reservation_hold_cards_beside_pending_pods(paper):
    paper.pool("p")
    paper.full_node("p", "n1", "1")
    publish(paper, "n1", 2)
    uses = each_claims(paper)
    template, asked = request("train", 3)
    template["template"] = pod_template("train", "100m", **uses)
    paper.objects += [template, asked, reservation("spare", 2, template=pod_template("web", "100m", **uses))]
    paper.pods("now", 1, "100m", **uses)
    plan = paper.plan()
    assert (bought(plan), len(plan.reserved), plan.unplaced, plan.unreserved) == ({"p": 2}, 5, {}, {})


def node_with_a_user(paper, name, cards, uses, **settings):
    paper.node("p", name)
    publish(paper, name, cards)
    hold(paper, paper.pods("infer" if not settings else name, 1, "100m", on=name, **uses, **settings)[0], 0)


def test_only_as_many_nodes_are_emptied_as_there_are_cards_for_successors(paper):
    paper.pool("p")
    uses = each_claims(paper)
    node_with_a_user(paper, "home", 3, uses, annotations=PINNED)
    for name in ("n1", "n2", "n3"):
        node_with_a_user(paper, name, 1, uses)
    plan = paper.plan()
    (left,) = {"n1", "n2", "n3"} - set(removed(plan))
    assert plan.kept[left].reason is Code.NO_PLACE


def test_a_node_is_replaced_only_by_a_type_with_cards_for_its_pods(paper):
    paper.pool("p", price=4)
    paper.pool("none", price=0.5)
    paper.pool("cheaper", devices="cards.example.com=1")
    node_with_a_user(paper, "n1", 8, each_claims(paper))
    paper.pods("infer", 1, "100m", on="n1", **from_template())
    hold(paper, paper.get(kinds.POD, "infer-1"), 1)
    plan = paper.plan(consolidate=autoscaler.Consolidate.REPLACE)
    assert (bought(plan), removed(plan)) == ({"cheaper": 2}, ["n1"])


def test_a_pod_that_names_its_claim_keeps_its_node(paper):
    paper.pool("p")
    paper.full_node("p", "home", "1")
    publish(paper, "home", 1)
    paper.node("p", "n1")
    publish(paper, "n1", 1)
    hold(paper, paper.pods("infer", 1, "100m", on="n1", **all_share(paper, "infer-0-card"))[0], 0)
    assert removed(paper.plan()) == []


def test_no_pod_with_a_claim_is_moved_on_the_word_of_a_scheduler_that_cannot_allocate(paper):
    paper.pool("p")
    uses = each_claims(paper)
    node_with_a_user(paper, "home", 2, uses, annotations=PINNED)
    node_with_a_user(paper, "n1", 1, uses)
    assert removed(paper.plan()) == ["n1"]
    assert "from Kubernetes 1.34 on" in paper.plan(kubernetes_version="1.30").kept["n1"].message
