"""A kind that cannot be read never makes a removal look safe, and keeps no node that does not depend on it."""

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.outages import note_outage
from benchmarks.paper import removed


@pytest.mark.parametrize(
    ("kind", "staying"),
    [
        (kinds.CONFIG_MAP, []),
        (kinds.JOB, []),
        (kinds.CSI_NODE, ["disk"]),
        (kinds.DEVICE_CLASS, ["device"]),
        (kinds.NAMESPACE, ["device", "disk", "plain"]),
        (kinds.RESERVATION, ["device", "disk", "empty", "plain"]),
        (kinds.DEPLOYMENT, ["device", "disk", "empty", "plain"]),
    ],
)
def test_only_the_nodes_that_depend_on_a_failing_kind_stay(paper, tmp_path, kind, staying):
    paper.pool("small")
    paper.storage_class()
    paper.full_node("small", "home", "1")["status"]["allocatable"]["example.com/fpga"] = "1"
    for name in ("empty", "plain", "disk"):
        paper.node("small", name)
    paper.node("small", "device", **{"example.com/fpga": "1"})
    paper.pods("web", 1, "100m", on="plain")
    paper.pods("db", 1, "100m", on="disk", **paper.claim("data", zone="a"))
    [pod] = paper.pods("encoder", 1, "100m", on="device")
    pod["spec"]["containers"][0]["resources"]["requests"]["example.com/fpga"] = "1"
    snapshot = paper.snapshot()
    note_outage(snapshot, kind, "500 out of order")
    autoscaler.save(snapshot, tmp_path / "saved.json")

    plan = autoscaler.plan(autoscaler.load(tmp_path / "saved.json"))
    assert removed(plan) == sorted({"device", "disk", "empty", "plain"} - set(staying))
    assert all(f"{kind.plural} cannot be read" in plan.kept[node].message for node in staying)
    assert any("500 out of order" in warning.message for warning in plan.warnings)
