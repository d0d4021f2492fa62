"""The verdict protocol, with the real kube-scheduler."""

import json
import threading

import pytest

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.options import Options
from autoscaler.shadow.config import API_VERSION, SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate
from benchmarks.paper import DRIVER, Paper, bought, spread

HEADER = {"apiVersion": API_VERSION, "kind": "KubeSchedulerConfiguration"}


@pytest.fixture
def scheduler():
    scheduler = Scheduler(locate("kube-scheduler"), SchedulerConfig.load(None), Options(), threading.Event())
    yield scheduler
    scheduler.close()


def node(name, zone="a", **spec):
    meta = {"name": name, "labels": {HOST: name, ZONE: zone}}
    return {"metadata": meta, "spec": spec, "status": {"allocatable": {"cpu": "100", "pods": "110"}}}


def pod(cpu="1", hint="", **spec):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    return {
        "metadata": {"name": "web", "namespace": "default", "labels": {"app": "web"}},
        "spec": {"schedulerName": "default-scheduler", "containers": [container], **spec},
        "status": {"nominatedNodeName": hint},
    }


def test_no_pod_overtakes_a_new_node_or_a_deletion(scheduler):
    for index in range(60):
        scheduler.view.put(kinds.NODE, node(name := f"n{index}"))
        (first,) = scheduler.place([pod("100")])
        scheduler.remove_pod(first.key)
        (second,) = scheduler.place([pod("100")])
        assert first.node == second.node == name


def test_no_pod_overtakes_an_attach_limit(scheduler):
    scheduler.view.put(kinds.NODE, node("n1"))
    paper = Paper()
    paper.storage_class()
    mount = paper.claim("data")
    snapshot = paper.snapshot()
    for kind in (*snapshot.objects, kinds.CLAIM, kinds.NODE):
        scheduler.view.mirror(kind, snapshot.of(kind))
    for count in (0, 1) * 20:
        driver = {"name": "disk.example.com", "allocatable": {"count": count}}
        scheduler.view.put(kinds.CSI_NODE, {"metadata": {"name": "n1"}, "spec": {"drivers": [driver]}})
        assert scheduler.ask([pod(**mount)])[0].feasible_nodes == (["n1"] if count else ())


def test_no_pod_overtakes_a_storage_capacity(scheduler):
    paper = Paper()
    paper.storage_class()
    paper.add(kinds.CSI_DRIVER, DRIVER, spec={"storageCapacity": True})
    mount = paper.claim("data")
    snapshot = paper.snapshot()
    for kind in (*snapshot.objects, kinds.CLAIM):
        scheduler.view.mirror(kind, snapshot.of(kind))
    scheduler.view.put(kinds.NODE, node("n1"))
    for size, fits in (("2Gi", True), ("1Mi", False), ("2Gi", True)):
        capacity = {"storageClassName": "disk", "nodeTopology": {}, "capacity": size}
        scheduler.view.put(kinds.STORAGE_CAPACITY, {"metadata": {"name": "n1", "namespace": "default"}, **capacity})
        assert scheduler.will_restart
        assert bool(scheduler.ask([pod(**mount)])[0].feasible_nodes) == fits


def test_a_whole_nominated_spread_is_judged_in_order(scheduler):
    for zone in "abc":
        scheduler.view.put(kinds.NODE, node(zone, zone))
    hints = "abc" * 100
    assert "".join(verdict.node for verdict in scheduler.place([pod(hint=h, **spread("web")) for h in hints])) == hints


def test_the_binding_is_the_verdict_not_the_hint(scheduler):
    for zone in "ab":
        scheduler.view.put(kinds.NODE, node(zone, zone))
    assert [verdict.node for verdict in scheduler.place([pod(hint="a", **spread("web"))] * 2)] == ["a", "b"]


def test_the_feasible_nodes_are_not_sampled(scheduler):
    for index in range(400):
        scheduler.view.put(kinds.NODE, node(f"n{index}", "ab"[index % 2]))
    (verdict,) = scheduler.ask([pod(nodeSelector={ZONE: "a"})])
    assert (verdict.node, set(verdict.feasible_nodes)) == ("", {f"n{index}" for index in range(0, 400, 2)})


def test_messages_do_not_count_our_marker_node(scheduler):
    assert scheduler.place([pod()])[0].message == "0/0 nodes are available."
    scheduler.view.put(kinds.NODE, node("cordoned", unschedulable=True))
    assert scheduler.place([pod()])[0].message == "0/1 nodes are available: 1 node(s) were unschedulable."


def planned_with(tmp_path, config, **pod_spec):
    paper = Paper()
    paper.pool("a", zone="a")
    paper.pool("b", zone="b", price=2)
    paper.pods("web", 2, **pod_spec)
    (path := tmp_path / "scheduler.yaml").write_text(config if isinstance(config, str) else json.dumps(HEADER | config))
    return paper.plan(scheduler_config=path)


def test_every_profile_of_the_users_configuration_has_its_say(tmp_path):
    in_b = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}
    args = {"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": in_b}}
    config = {"profiles": [{}, {"schedulerName": "zonal", "pluginConfig": [{"name": "NodeAffinity", "args": args}]}]}
    assert bought(planned_with(tmp_path, config)) == {"a": 1}
    assert bought(planned_with(tmp_path, config, schedulerName="zonal")) == {"b": 1}


def test_the_scheduler_overrules_our_arithmetic(tmp_path):
    config = {
        "profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"ignoredResources": ["example.com/x"]}}]}]
    }
    assert bought(planned_with(tmp_path, config, extra={"example.com/x": "1"})) == {"a": 1}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("kind: [", "line 1"),
        ("kind: Pod", "kind: expected one KubeSchedulerConfiguration"),
        ({"apiVersion": "kubescheduler.config.k8s.io/v1beta2"}, "apiVersion: expected"),
        ({"profiles": "all"}, "profiles: expected a list"),
        ({"profiles": [{"schedulerName": 7}]}, "schedulerName: expected text"),
        ({"profiles": [{"plugins": {"filter": {"enabled": [{"name": "Magic"}]}}}]}, '"Magic" does not exist'),
        ({"paralelism": 2}, 'unknown field "paralelism"'),
    ],
)
def test_a_bad_configuration_is_named_with_its_cause(tmp_path, config, words):
    with pytest.raises(InputError, match=r"scheduler\.yaml") as caught:
        planned_with(tmp_path, config)
    assert words in str(caught.value)


def test_a_bad_feature_gate_is_named():
    paper = Paper()
    paper.pods("web", 1)
    with pytest.raises(InputError, match=r"--scheduler-feature-gates.*Teleport"):
        paper.plan(scheduler_feature_gates="Teleport=true")
