"""Quantities, durations, and what a pod is charged."""

import json

import pytest

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.quantities import parse_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_duration, rfc_3339


@pytest.mark.parametrize(
    ("resource", "text", "value"),
    [
        ("cpu", "0.5", 500),
        ("cpu", 0.1, 100),
        ("cpu", ".25", 250),
        ("cpu", "2.", 2000),
        ("cpu", "100u", 1),
        ("cpu", "1e-1", 100),
        ("memory", "1e3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "129M", 129_000_000),
        ("memory", "+1.5Gi", 3 * 2**29),
        ("memory", "1500m", 2),
        ("memory", 1024, 1024),
    ],
)
def test_every_spelling_of_a_quantity(resource, text, value):
    assert parse_quantity(resource, text) == value


@pytest.mark.parametrize("text", ["", "1K", "1 Gi", "1gb", "-1", "1e99", "0x10", "NaN", "1,5"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(InputError, match="memory"):
        parse_quantity("memory", text)


def test_go_durations():
    assert [parse_duration(text) for text in ("0", "1h0m0s", "1.5m", "250ms")] == [0, 3600, 90, 0.25]
    for text in ("10", "1d", "-1s", "5m later", "9" * 400 + "h"):
        with pytest.raises(InputError):
            parse_duration(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-24T10:13:35Z",
        "2026-12-24 10:13:35Z",
        "2026-12-24T10:13:35+0000",
        "2026-12-24t10:13:35z",
        "2026-12-24T12:13:35+02",
        "2026-12-24T10:13:35",
        "2026-12-24T10:13:35,5Z",
        "20261224T101335Z",
        "2026-12-24 11:13:35 +0100 CET",
        " 2026-12-24 10:13:35 UTC ",
    ],
)
def test_every_spelling_of_a_time(text):
    assert rfc_3339(text) == "2026-12-24T10:13:35Z"


@pytest.mark.parametrize(
    "text", ["", "12/24/2026", "2026-02-30T00:00:00Z", "2026-12-24 10:13 CET", "0001-01-01T00:00+01"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        rfc_3339(text)


@pytest.mark.parametrize(
    "given",
    [
        *({"prices": {"m5": price}} for price in (10**400, 1.1e12, -1, float("nan"), "1", None)),
        {"pool_limits": {"p": (3, 1)}},
        {"time_budget": float("nan")},
    ],
)
def test_options_that_cannot_be_planned_with_are_refused(given):
    with pytest.raises(InputError, match=next(iter(given))):
        Options(**given)


def box(cpu, name="main", **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **more}


def read(spec, status=None, **meta):
    snapshot = Snapshot()
    snapshot.add({"metadata": {"name": "web", **meta}, "spec": spec, "status": status}, kinds.POD)
    return snapshot


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"containers": [box(1), box(2)], "overhead": {"cpu": "100m"}}, None, 3100),
        ({"containers": [box(1)], "initContainers": [box(3), box(1, restartPolicy="Always")]}, None, 3000),
        ({"containers": [box(1)], "initContainers": [box(1, restartPolicy="Always"), box(3)]}, None, 4000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, None, 2000),
        ({"containers": [box(1)], "resources": {"requests": {"cpu": 5}}}, None, 5000),
        ({"containers": [box(1)]}, {"containerStatuses": [box(2)]}, 2000),
    ],
)
def test_a_pod_is_charged_as_the_scheduler_charges_it(spec, status, millicores):
    assert read(spec, status).pods["default/web"].template.requests == {"cpu": millicores, "pods": 1}


def test_a_malformed_object_is_set_aside_with_its_field_and_cause():
    causes = [
        read(spec).rejected[kinds.POD, "default/web"].cause
        for spec in ({"containers": [box("x")]}, {"priority": "high"})
    ]
    assert causes[0].startswith("spec.containers[0].resources.requests: cpu: 'x' is not a quantity")
    assert causes[1] == "spec.priority: Expected `int`, got `str`"


def test_a_number_that_the_scheduler_could_not_decode_is_refused_here():
    assert "spec.priority" in read({"priority": 2**31}).rejected[kinds.POD, "default/web"].cause


def test_nothing_confidential_is_kept():
    container = box(1, env=[{"name": "KEY", "value": "hunter2"}], args=["hunter2"])
    volume = {"name": "v", "csi": {"driver": "d", "volumeAttributes": {"key": "hunter2"}}}
    notes = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    (kept,) = read({"containers": [container], "volumes": [volume]}, annotations=notes).items()
    assert "hunter2" not in json.dumps(kept)
