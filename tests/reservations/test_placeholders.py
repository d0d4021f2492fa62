"""How much reserved room is unused, worked out from the pods."""

import json

import pytest

from autoscaler.model import kinds
from autoscaler.model.pods import Owner
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time
from autoscaler.planning.state.reservations import placeholders, usages
from autoscaler.sandbox.builders import make, pod_template
from tests.reservations.samples import koordinator, reservation

NOON = "2026-01-31T12:00:00Z"
BORN = {"creationTimestamp": "2026-01-31T11:00:00Z"}


def cluster(*objects):
    snapshot = Snapshot(taken_at=parse_time(NOON))
    for obj in (make(kinds.NODE, "n"), *objects):
        snapshot.add(obj)
    return snapshot


def pod(name, node="n", *, app="web", namespace="default", phase=None, meta=None, **spec):
    template = pod_template(app, nodeName=node, **spec)
    meta = template["metadata"] | {"uid": name} | (meta or {})
    return make(kinds.POD, name, namespace, meta=meta, spec=template["spec"], status={"phase": phase})


def unused(*objects):
    return len(placeholders(cluster(*objects))[0])


@pytest.mark.parametrize(
    ("other", "left"),
    [
        (pod("running"), 2),
        (pod("pending", None), 2),
        (pod("gated", None, schedulingGates=[{"name": "g"}]), 3),
        (pod("stranger", app="other"), 3),
        (pod("foreigner", namespace="elsewhere"), 3),
        (pod("done", phase="Succeeded"), 3),
        (pod("leaving", meta={"deletionTimestamp": NOON}), 3),
        (pod("orphan", "vanished"), 3),
    ],
    ids=lambda value: value["metadata"]["name"] if isinstance(value, dict) else "",
)
def test_only_a_live_owner_uses_a_unit(other, left):
    assert unused(reservation("r", 3), other) == left


def test_a_pod_uses_one_reservation_only_the_oldest_with_room():
    found = usages(
        cluster(reservation("a", 2, meta={"creationTimestamp": NOON}), reservation("z", meta=BORN), pod("1"), pod("2"))
    )
    assert {key: ([p.name for p in u.owners], len(u.placeholders)) for key, u in found.items()} == {
        "default/z": (["1"], 0),
        "default/a": (["2"], 1),
    }


def test_an_owner_may_be_named_by_its_deployment():
    def under(kind, name):
        return {"ownerReferences": [Owner("apps/v1", kind, name, "u").to_reference()]}

    objects = (
        make(kinds.REPLICA_SET, "web-1", meta=under("Deployment", "web")),
        pod("p", meta=under("ReplicaSet", "web-1")),
    )
    for rule, left in (
        ({"controller": {"kind": "Deployment", "name": "web"}}, 0),
        ({"controller": {"kind": "ReplicaSet", "name": "web-1"}}, 0),
        ({"controller": {"kind": "Deployment", "name": "api"}}, 1),
        ({"controller": {"kind": "Deployment", "name": "web"}, "labelSelector": {"matchLabels": {"a": "b"}}}, 1),
    ):
        assert unused(reservation("r", owners=[rule]), *objects) == left


def test_room_used_once_is_not_restored_unless_its_pod_never_ran():
    once = reservation("r", 3, useOnce=True) | {"status": {"usedBy": ["deleted", "unbound"]}}
    usage = usages(cluster(once, pod("done", phase="Succeeded"), pod("unbound", None)))["default/r"]
    assert (usage.spent, [p.name for p in usage.waiting], usage.placeholders) == (["deleted", "done"], ["unbound"], [])
    assert unused(reservation("r", 3) | {"status": once["status"]}) == 3


@pytest.mark.parametrize(
    ("spec", "left"),
    [
        ({"ttl": "59m"}, 0),
        ({"ttl": "61m"}, 1),
        ({"ttl": "0"}, 1),
        ({"expires": NOON}, 0),
        ({"ttl": "2h", "expires": NOON}, 0),
    ],
)
def test_the_earlier_expiry_ends_it(spec, left):
    assert unused(reservation("r", meta=BORN, **spec)) == left


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"replicas": -1}, "spec.replicas"),
        ({"replicas": 10**9}, "spec.replicas"),
        ({"ttl": "2 days"}, "spec.ttl"),
        ({"expires": "tomorrow"}, "spec.expires"),
        ({"useonce": True}, "useonce"),
        ({"template": {}}, "spec.template.spec.containers"),
        ({"template": pod_template("x", nodeName="n")}, "spec.template.spec.nodeName"),
        ({"owners": [{}]}, "spec.owners[0]"),
        ({"owners": [{"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}]}, "[0].values"),
    ],
)
def test_an_invalid_one_names_its_field_and_the_others_go_on(spec, field):
    pods, [notice] = placeholders(cluster(reservation("bad", **spec), reservation("good")))
    assert notice.object == "Reservation default/bad" and field in notice.message
    assert [(p.template.owner.kind, p.template.owner.name) for p in pods] == [("Reservation", "good")]


def test_a_pending_koordinator_reservation_is_demand_for_the_stock_scheduler():
    [placeholder], _ = placeholders(cluster(koordinator("k")))
    assert (placeholder.is_pending, placeholder.template.scheduler, placeholder.template.requests["cpu"]) == (
        True,
        "default-scheduler",
        3000,
    )
    assert unused(koordinator("k", meta=BORN, ttl="30m0s")) == 0
    assert unused(koordinator("k", meta=BORN, ttl="0s", expires=NOON)) == 1
    assert unused(koordinator("k", {"phase": "Failed"}), koordinator("l", {"phase": "Succeeded", "nodeName": "n"})) == 0


def test_an_available_one_occupies_what_its_owners_have_left():
    status = {"phase": "Available", "nodeName": "n", "allocatable": {"cpu": "3"}, "allocated": {"cpu": "3"}}
    note = {"scheduling.koordinator.sh/reservation-allocated": json.dumps({"name": "k", "uid": "k-uid"})}
    shared, user = koordinator("k", status, meta={"uid": "k-uid"}, allocateOnce=False), pod("user", annotations=note)
    for objects, cpu in (
        ([shared], 3000),
        ([shared, user], 2000),
        ([koordinator("k", status, meta={"uid": "new"}), user], 3000),
    ):
        [placeholder], _ = placeholders(cluster(*objects))
        assert (placeholder.node, placeholder.template.requests["cpu"]) == ("n", cpu)
    assert unused(koordinator("k", status, meta={"uid": "k-uid"}), user) == 0
    assert unused(koordinator("k", status | {"nodeName": "vanished"})) == 0
