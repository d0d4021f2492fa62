"""Workloads, budgets, claims and quotas as typed values."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.quotas import parse_quota
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import parse_workload


def make(kind, meta=None, **body):
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "web", **(meta or {})}, **body}


def holding(*objects):
    snapshot = Snapshot()
    for obj in objects:
        snapshot.add(obj)
    return snapshot


def rolling(max_unavailable):
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": max_unavailable}}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [(rolling(2), 2), (rolling(0), 0), (rolling("50%"), 3), (rolling("10%"), 0), ({}, 1), ({"type": "Recreate"}, None)],
)
def test_a_rolling_update_is_resolved_against_the_replicas_and_rounded_down(strategy, expected):
    deployment = make(kinds.DEPLOYMENT, spec={"replicas": 7, "strategy": strategy})
    assert parse_workload(kinds.DEPLOYMENT, deployment).max_unavailable == expected


@pytest.mark.parametrize(("note", "expected"), [("4", 4), ("0", 0), ("many", None), ("9" * 5000, None)])
def test_a_replica_set_tells_the_size_of_its_deployment(note, expected):
    meta = {"annotations": {"deployment.kubernetes.io/desired-replicas": note}}
    replica_set = parse_workload(kinds.REPLICA_SET, make(kinds.REPLICA_SET, meta, spec={"minReadySeconds": 5}))
    assert replica_set.desired_replicas == expected
    assert (replica_set.replicas, replica_set.min_ready_seconds, replica_set.max_unavailable) == (1, 5, None)


@pytest.mark.parametrize(("condition", "has_ended"), [("Complete", True), ("Failed", True), ("Suspended", False)])
def test_a_job_runs_no_more_pods_than_it_needs_and_ends_either_way(condition, has_ended):
    status = {"conditions": [{"type": condition, "status": "True"}]}
    spec = {"parallelism": 5, "completions": 3, "suspend": not has_ended}
    job = parse_workload(kinds.JOB, make(kinds.JOB, spec=spec, status=status))
    assert (job.replicas, job.has_ended, job.is_suspended) == (3, has_ended, not has_ended)


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        (kinds.DEPLOYMENT, {"strategy": rolling("half")}, "spec.strategy.rollingUpdate.maxUnavailable: 'half' is not"),
        (kinds.DEPLOYMENT, {"strategy": rolling(-1)}, "spec.strategy.rollingUpdate.maxUnavailable: -1 is not"),
        (kinds.STATEFUL_SET, {"replicas": "two"}, "spec.replicas: Expected `int`"),
        (kinds.BUDGET, {"selector": []}, "spec.selector: Expected `object`"),
        (kinds.CLAIM, {"resources": {"requests": {"storage": "1GB"}}}, "spec.resources.requests: storage: '1GB' is"),
    ],
)
def test_a_bad_object_is_rejected_in_place_of_its_earlier_version_and_spares_the_rest(kind, spec, cause):
    snapshot = holding(make(kind), make(kind, {"name": "other"}), make(kind, spec=spec))
    assert snapshot.rejected[kind, "default/web"].cause.startswith(cause)
    assert list(snapshot.of(kind)) == ["default/other"]


def test_an_object_that_is_read_by_itself_is_named_in_the_error():
    with pytest.raises(InputError, match=r"^Deployment default/web: spec\.replicas: Expected `int`"):
        parse_workload(kinds.DEPLOYMENT, make(kinds.DEPLOYMENT, spec={"replicas": "two"}))
    with pytest.raises(InputError, match=r"^ResourceQuota default/web: status\.hard: cpu: 'lots' is not a quantity"):
        parse_quota(make(kinds.QUOTA, status={"hard": {"requests.cpu": "lots"}}))


@pytest.mark.parametrize(("observed", "allowed"), [(2, 1), (1, 0)])
def test_a_credited_budget_is_saved_as_it_reads(observed, allowed):
    status = {"observedGeneration": observed, "disruptionsAllowed": 0}
    spent = holding(make(kinds.BUDGET, {"generation": 2}, status=status)).budgets["default/web"]
    credited = spent.with_allowed(1)
    assert (spent.disruptions_allowed, credited.disruptions_allowed) == (0, allowed)
    assert holding(credited.obj).budgets["default/web"] == credited


def test_a_copy_keeps_every_typed_object_that_the_original_loses():
    typed = (kinds.JOB, kinds.DAEMON_SET, kinds.BUDGET, kinds.CLAIM)
    snapshot = holding(*map(make, typed))
    copy = snapshot.copy()
    for kind in typed:
        snapshot.discard(kind, "default/web")
    assert list(snapshot.items()) == []
    assert [obj["kind"] for obj in copy.items()] == [kind.name for kind in typed]


@pytest.mark.parametrize(
    ("name", "hard", "used", "room_for"),
    [
        ("pods", "3", "1", 2),
        ("count/pods", "3", "3", 0),
        ("requests.cpu", "2", "1200m", 1),
        ("limits.cpu", "2", "0", 2),
        ("requests.memory", "1Gi", "2Gi", 3),  # Overdrawn, but these pods ask for none of it.
    ],
)
def test_a_quota_has_room_for_what_is_left_of_it(name, hard, used, room_for):
    container = {"name": "main", "resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "1"}}}
    pod = holding(make(kinds.POD, spec={"containers": [container]})).pods["default/web"]
    quota = parse_quota(make(kinds.QUOTA, status={"hard": {name: hard}, "used": {name: used}}))
    assert max(count for count in range(4) if quota.has_room_for([pod] * count)) == room_for
