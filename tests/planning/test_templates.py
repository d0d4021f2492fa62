"""What a new node is taken to look like, from zero and beside a live one."""

import pytest

from autoscaler.model import kinds
from benchmarks.paper import bought

TEAM = {"key": "team", "value": "x", "effect": "NoSchedule"}


def test_gardeners_reservations_are_taken_off(paper):
    paper.pool("small", reserved=None)
    paper.pool("large", cpu=8, price=3, reserved=None)
    paper.pods("fits", 1, "3920m")
    paper.pods("not-quite", 1, "3921m")
    plan = paper.plan()
    assert plan.placements["default/not-quite-0"].startswith("large")


@pytest.mark.parametrize(
    ("daemon", "wanted"),
    [
        ({"tolerations": [{"operator": "Exists"}]}, "large"),
        ({}, "small"),
        ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"role": "edge"}}, "small"),
    ],
)
def test_only_daemons_that_will_run_there_take_room(paper, daemon, wanted):
    paper.pool("small", taints=[TEAM])
    paper.pool("large", cpu=8, price=3, taints=[TEAM])
    paper.daemon("agent", "1", **daemon)
    paper.pods("web", 1, "3500m", tolerations=[{"key": "team", "value": "x"}])
    assert bought(paper.plan()) == {wanted: 1}


@pytest.mark.parametrize("source", ["limits", "limit range", "runtime class", "live pod"])
def test_daemons_are_as_large_as_admission_will_make_them(two_sizes, source):
    container = {"name": "agent"}
    spec = two_sizes.daemon("agent", None, containers=[container])["spec"]["template"]["spec"]
    if source == "limits":
        container["resources"] = {"limits": {"cpu": "1"}}
    elif source == "limit range":
        two_sizes.add(kinds.LIMIT_RANGE, "all", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]})
    elif source == "runtime class":
        spec["runtimeClassName"] = "vm"
        two_sizes.add(kinds.RUNTIME_CLASS, "vm", overhead={"podFixed": {"cpu": "1"}})
    else:
        two_sizes.full_node("large", "n1", "7")
        two_sizes.get(kinds.POD, "agent-n1")["spec"]["containers"] = [
            container | {"resources": {"requests": {"cpu": 1}}}
        ]
    two_sizes.pods("web", 1, "3500m")
    assert bought(two_sizes.plan()) == {"large": 1}


def test_a_daemons_host_port_is_taken_on_every_new_node(two_sizes):
    listener = [{"name": "main", "ports": [{"containerPort": 80}]}]
    two_sizes.daemon("ingress", None, containers=listener, hostNetwork=True)
    two_sizes.pods("web", 1, containers=listener, hostNetwork=True)
    plan = two_sizes.plan()
    assert not plan.create
    assert "free ports" in plan.unplaced["default/web-0"].message


def test_a_live_node_corrects_its_pool_and_the_same_type_elsewhere(two_sizes):
    two_sizes.pool("small-b", zone="b")
    two_sizes.full_node("small", "n1")["status"]["allocatable"]["memory"] = "15Gi"
    two_sizes.pods("cache", 1, memory="15500Mi")
    plan = two_sizes.plan()
    assert bought(plan) == {"large": 1}
    assert [notice.object for notice in plan.warnings] == ["Pool small"]
    assert "memory is 15Gi, not 16Gi" in plan.warnings[0].message


def test_labels_are_copied_only_if_all_live_nodes_have_them(paper):
    paper.pool("small")
    paper.full_node("small", "n1")["metadata"]["labels"] |= {"disk": "ssd"}
    paper.full_node("small", "n2")["metadata"]["labels"] |= {"disk": "ssd", "chosen": "yes"}
    paper.pods("fast", 1, "3", nodeSelector={"disk": "ssd"})
    paper.pods("picky", 1, "3", nodeSelector={"chosen": "yes"})
    plan = paper.plan()
    assert (list(plan.placements), list(plan.unplaced)) == (["default/fast-0"], ["default/picky-0"])


@pytest.fixture
def devices(paper):
    paper.pool("accelerated")
    paper.add(kinds.DEVICE_CLASS, "card", spec={})
    for index in range(3):
        request = {"name": "card", "exactly": {"deviceClassName": "card", "allocationMode": "ExactCount", "count": 1}}
        paper.add(kinds.RESOURCE_CLAIM, f"card-{index}", spec={"devices": {"requests": [request]}})
        paper.pods("infer", 1, resourceClaims=[{"name": "card", "resourceClaimName": f"card-{index}"}])
    return paper


def test_devices_are_planned_from_a_siblings_resource_slices(devices):
    devices.full_node("accelerated", "n1")
    spec = {"driver": "cards.example.com", "nodeName": "n1", "devices": [{"name": "one"}, {"name": "two"}]}
    devices.add(
        kinds.RESOURCE_SLICE, "n1", spec=spec | {"pool": {"name": "n1", "generation": 1, "resourceSliceCount": 1}}
    )
    plan = devices.plan()
    assert bought(plan) == {"accelerated": 2}
    assert not plan.unplaced


def test_a_malformed_device_object_stops_nobody(devices):
    devices.add(kinds.DEVICE_CLASS, "broken", spec={"selectors": [{"cel": None}]})
    devices.add(kinds.RESOURCE_SLICE, "broken", spec={"devices": "many"})
    devices.pods("web", 1)
    plan = devices.plan()
    assert list(plan.placements) == ["default/web-0"]
    assert [notice.object for notice in plan.warnings] == ["DeviceClass broken", "ResourceSlice broken"]


def test_without_a_sibling_a_pod_with_devices_gets_a_reason(devices):
    plan = devices.plan()
    assert not plan.create
    assert "cannot allocate all claims" in plan.unplaced["default/infer-0"].message
