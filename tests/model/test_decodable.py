"""Whatever is wrong with an object, it is either refused by name or passed on in a form that the scheduler decodes.

The scheduler lists a kind as a whole, so one object that it cannot decode would stop every verdict.
"""

import copy
import threading

import pytest
from msgspec import inspect

from autoscaler.model import device_fields, fields, kinds
from autoscaler.model.options import Options
from autoscaler.model.quantities import quantity_text
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import rfc_3339
from autoscaler.shadow.api import SERVED
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate
from benchmarks.paper import Paper, bought

TIME = "2026-12-24T10:13:35Z"
ODD = [
    *(None, True, 1.5, -1, 2**31, 2**63, 1e300, [], {}, [1], {"metadata": 1}, "", "text", "\ud800", {"\udc00": "x"}),
    *(" 1Gi", "\N{FULLWIDTH DIGIT ONE}", "1 Gi", "2026-12-24 10:13:35Z", "2026-12-24T10:13:35+0000", "2026-12-24"),
    *("0001-01-01T00:00:00+00:00", "9999-12-31T23:59:59.9999999+00:00", "9999-12-31T23:59:59-01:00"),
]


def filled(schema, name=""):
    """A value with every field that a msgspec type has."""
    match schema:
        case inspect.TypedDictType():
            return {field.name: filled(field.type, field.name) for field in schema.fields}
        case inspect.DictType():
            return {"key": filled(schema.value_type)}
        case inspect.ListType():
            return [filled(schema.item_type)]
        case inspect.BoolType():
            return True
        case inspect.StrType():
            return TIME if "Time" in name else "1"
    return 1


def filled_device(schema):
    if isinstance(schema, dict):
        return {key: filled_device(item) for key, item in schema.items()}
    if isinstance(schema, list):
        return [filled_device(schema[0])]
    if schema.__name__ == "_selector":
        return {"cel": {"expression": "true"}}
    return {str: "1", bool: True, quantity_text: "1", rfc_3339: TIME}.get(schema, 1)


def sample(kind):
    body = filled(inspect.type_info(fields.type_of(kind)))
    return body | filled_device(device_fields.SCHEMAS.get(kind, {}))


def mutants(value):
    """Copies that each hold one path down to an odd value, and nothing else."""
    yield from ODD
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({key: mutant} for mutant in mutants(item))
    elif isinstance(value, list):
        yield from ([mutant] for mutant in mutants(value[0]))


def test_the_scheduler_decodes_every_object_that_is_not_refused():
    snapshot = Snapshot()
    for kind in SERVED:
        whole = sample(kind)
        snapshot.add(copy.deepcopy(whole), kind)
        assert not [key for rejected_kind, key in snapshot.rejected if rejected_kind is kind]
        for index, mutant in enumerate(mutants(whole)):
            if isinstance(mutant, dict) and isinstance(meta := mutant.get("metadata", {}), dict):
                snapshot.add(mutant | {"metadata": meta | {"name": f"odd-{index}"}}, kind)
    assert len(snapshot.rejected) > 1000 and len(snapshot.pods) > 1000

    scheduler = Scheduler(locate("kube-scheduler"), SchedulerConfig.load(None), Options(), threading.Event())
    try:
        for obj in snapshot.items():
            if obj["kind"] == "Pod":
                obj["spec"] |= {"schedulerName": "nobody"}
            scheduler.view.put(kinds.kind_of(obj), obj)
        spec = {"schedulerName": "default-scheduler", "nodeSelector": {"no": "node"}}
        [verdict] = scheduler.place([{"metadata": {"name": "asked", "namespace": "default"}, "spec": spec}])
    finally:
        scheduler.close()
    assert "nodes are available" in verdict.message


@pytest.mark.parametrize("typed", ["2026-12-24 10:13:35Z", "2026-12-24T10:13:35+0000"])
def test_a_cluster_with_loosely_typed_times_is_planned(typed):
    paper = Paper()
    paper.pool("p")
    paper.storage_class()
    paper.pods("db", 1, **paper.claim("data", "a"))
    for obj in paper.objects:
        obj["metadata"]["creationTimestamp"] = typed
    plan = paper.plan()
    assert (bought(plan), plan.warnings) == ({"p": 1}, [])


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (
            kinds.RESOURCE_SLICE,
            {"spec": {"devices": [{"capacity": {"memory": {"value": "80 GB"}}}]}},
            "spec.devices[0].capacity.memory.value: '80 GB' is not a quantity",
        ),
        (
            kinds.RESOURCE_SLICE,
            {"spec": {"devices": [{"attributes": {"driver": {"version": 1.2}}}]}},
            "spec.devices[0].attributes.driver.version: expected text",
        ),
        (kinds.RESOURCE_CLAIM, {"status": {"reservedFor": {}}}, "status.reservedFor: expected a list"),
        (
            kinds.RESOURCE_CLAIM,
            {"spec": {"devices": {"requests": [{"exactly": {"count": -1}}]}}},
            "spec.devices.requests[0].exactly.count: expected a whole number from 1 up",
        ),
        (kinds.POD, {"spec": {"nodeSelector": {"disk": "\ud800"}}}, r"spec.nodeSelector.disk: '\ud800' cannot be"),
    ],
)
def test_a_refusal_names_the_field(kind, body, cause):
    snapshot = Snapshot()
    snapshot.add({"metadata": {"name": "odd"}, **body}, kind)
    [rejected] = snapshot.rejected.values()
    assert rejected.cause.startswith(cause)


def test_a_device_field_of_a_later_release_is_passed_on():
    snapshot = Snapshot()
    snapshot.add({"metadata": {"name": "card"}, "spec": {"novelty": {"depth": 1}}}, kinds.DEVICE_CLASS)
    assert snapshot.of(kinds.DEVICE_CLASS)["card"]["spec"] == {"novelty": {"depth": 1}}


def test_a_claim_from_a_file_gets_the_api_servers_defaults():
    paper = Paper()
    paper.pool("p")
    paper.add(kinds.DEVICE_CLASS, "card", spec={})
    pool = {"name": "shared", "generation": 1, "resourceSliceCount": 1}
    paper.add(
        kinds.RESOURCE_SLICE, "s", spec={"driver": "d", "allNodes": True, "pool": pool, "devices": [{"name": "a"}]}
    )
    request = {"name": "card", "exactly": {"deviceClassName": "card"}}
    paper.add(kinds.RESOURCE_CLAIM, "card", spec={"devices": {"requests": [request]}})
    paper.pods("infer", 1, resourceClaims=[{"name": "card", "resourceClaimName": "card"}])
    assert list(paper.plan().placements) == ["default/infer-0"]
