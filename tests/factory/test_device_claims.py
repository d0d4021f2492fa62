"""Every sort of new pod gets its devices from its claim template, and a pod that ends gives them back."""

import json

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.sandbox.builders import pod_template, workload
from benchmarks.paper import Paper, bought, removed
from tests.reservations.samples import reservation

CARD = {"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "card"}]}
WISH = {"devices": {"requests": [{"name": "card", "exactly": {"deviceClassName": "card"}}]}}


def add_node(paper, name):
    paper.node("p", name)
    spec = {"driver": "x.test", "nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}}
    paper.add(kinds.RESOURCE_SLICE, name, spec=spec | {"devices": [{"name": "card-0"}, {"name": "card-1"}]})


def run_on(paper, app, node, card, **settings):
    (pod,) = paper.pods(app, 1, "100m", on=node, **CARD, **settings)
    name = pod["metadata"]["name"]
    pod["status"]["resourceClaimStatuses"] = [{"name": "card", "resourceClaimName": name}]
    result = {"request": "card", "driver": "x.test", "pool": node, "device": f"card-{card}"}
    paper.add(kinds.RESOURCE_CLAIM, name, spec=WISH, status={"allocation": {"devices": {"results": [result]}}})
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "uid": app, "controller": True}
    paper.get(kinds.REPLICA_SET, app)["metadata"]["ownerReferences"] = [owner]


@pytest.fixture
def paper():
    """One node with two cards."""
    paper = Paper()
    paper.pool("p")
    paper.add(kinds.DEVICE_CLASS, "card", spec={})
    paper.add(kinds.RESOURCE_CLAIM_TEMPLATE, "card", spec={"spec": WISH})
    add_node(paper, "n1")
    return paper


@pytest.fixture
def plan(paper, tmp_path):
    def plan(*manifests):
        (tmp_path / "new.json").write_text(json.dumps(manifests))
        return autoscaler.plan(autoscaler.load(tmp_path / "new.json", base=paper.snapshot()))

    return plan


def with_card(kind, app, replicas=None, cpu="100m"):
    return workload(kind, pod_template(app, cpu, **CARD), replicas)


def test_a_reservation_holds_devices(plan):
    made = plan(reservation("spare", 3, template=pod_template("spare", "100m", **CARD)))
    assert (bought(made), removed(made), made.unreserved) == ({"p": 1}, [], {})


def test_a_new_daemon_set_takes_its_device_on_old_and_new_nodes(plan):
    made = plan(with_card(kinds.DAEMON_SET, "probe"), with_card(kinds.DEPLOYMENT, "web", 3))
    assert (bought(made), made.unplaced) == ({"p": 2}, {})


def test_pods_of_a_new_template_get_the_devices_of_those_that_they_replace(paper, plan):
    for card in range(2):
        run_on(paper, "web", "n1", card)
    made = plan(with_card(kinds.DEPLOYMENT, "web", 2, "200m"))
    assert (bought(made), made.unplaced, made.what_if.machines) == ({}, {}, 0)


def test_a_successor_takes_a_device_that_a_new_workload_then_has_to_pay_for(paper, plan):
    add_node(paper, "n2")
    run_on(paper, "web", "n1", 0)
    run_on(paper, "web", "n2", 0)
    assert len(paper.plan().remove) == 1
    assert plan(with_card(kinds.DEPLOYMENT, "new", 1)).what_if.machines == 1
