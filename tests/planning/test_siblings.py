"""What a template learns from live nodes that disagree, and from the other zones of its worker pool."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, GPU, HOST, ZONE
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.providers.mcm.kinds import MACHINE_SET, POOL_LABEL
from benchmarks.paper import DAY, DRIVER, PINNED, bought

DISK = "ephemeral-storage"
MIG = "nvidia.com/mig-1g.5gb"
ANYWHERE = [{"operator": "Exists"}]


def busy(paper, pool, name, *, age=DAY, labels=None, taint=None, cpu="3", **allocatable):
    """A node that stays, and has no room for a pod of 2 cpu."""
    taints = [{"key": taint, "effect": "NoSchedule"}] if taint else []
    node = paper.node(pool, name, age=age, taints=taints, **allocatable)
    node["metadata"]["labels"] |= labels or {}
    paper.pods(f"pinned-{name}", 1, cpu, on=name, annotations=PINNED, tolerations=ANYWHERE)
    return node


def worker_pool(paper, zones="ab", **settings):
    for zone in zones:
        paper.pool(zone, zone=zone, labels={POOL_LABEL: "workers"}, **settings)


def csi_node(paper, name, **driver):
    paper.add(kinds.CSI_NODE, name, spec={"drivers": [{"name": DRIVER, "nodeID": name, **driver}]})


def in_zone(zone, **labels):
    return {"nodeSelector": {ZONE: zone, **labels}}


# Labels


def test_a_declared_label_outranks_one_changed_by_hand(paper):
    paper.pool("p", labels={"tier": "front"})
    busy(paper, "p", "n1", labels={"tier": "debug"})
    paper.pods("front", 1, "2", nodeSelector={"tier": "front"})
    paper.pods("debug", 1, "2", nodeSelector={"tier": "debug"})
    plan = paper.plan()
    assert (bought(plan), list(plan.unplaced)) == ({"p": 1}, ["default/debug-0"])


def test_the_cloud_knows_a_zones_name_better_than_the_machine_class(paper):
    paper.pool("p", zone="1")
    busy(paper, "p", "n1", labels={ZONE: "north-1"})
    paper.pods("web", 1, "2", **in_zone("north-1"))
    assert bought(paper.plan()) == {"p": 1}


@pytest.mark.parametrize(
    ("newest_first", "wanted"),
    [
        (["ssd", "ssd", None], {"p": 1}),
        (["odd", "ssd", "ssd"], {"p": 1}),
        ([None, "ssd", "ssd"], {}),
        (["ssd", None], {}),
    ],
)
def test_a_label_needs_most_nodes_and_the_newest(paper, newest_first, wanted):
    paper.pool("p")
    for index, value in enumerate(newest_first, 1):
        busy(paper, "p", f"n{index}", age=index * DAY, labels=value and {"disk": value})
    paper.pods("db", 1, "2", nodeSelector={"disk": "ssd"})
    assert bought(paper.plan()) == wanted


def test_another_zone_shows_that_the_only_nodes_label_is_hand_made(paper):
    worker_pool(paper)
    busy(paper, "a", "n1", labels={"example.com/chosen": "yes"})
    busy(paper, "b", "n2")
    paper.pods("picky", 1, "2", nodeSelector={"example.com/chosen": "yes"})
    assert not paper.plan().create


def test_only_labels_that_hold_anywhere_cross_zones(paper):
    worker_pool(paper)
    shown = {
        "features.example.com/avx": "true",
        "hand-made": "yes",
        "cloud.example.com/zone-id": "az7",
        "cloud.example.com/network": "net-a",
        "disk.example.com/site": "north",
        "disk.example.com/location": "a",
    }
    busy(paper, "a", "n1", labels=shown)
    csi_node(paper, "n1", topologyKeys=["disk.example.com/site", "disk.example.com/location"])
    for key, value in shown.items():
        paper.pods(key.rpartition("/")[2], 1, "100m", **in_zone("b", **{key: value}))
    paper.pods("here", 1, "100m", **in_zone("b", **{"disk.example.com/location": "b"}))
    assert sorted(paper.plan().placements) == ["default/avx-0", "default/here-0"]


@pytest.mark.parametrize(("key", "value"), [("lvm.example.com/owner", "n1"), ("lvm.example.com/nodeid", "7f3a")])
def test_a_new_node_has_its_own_value_of_a_per_node_label(paper, key, value):
    paper.pool("p")
    paper.storage_class()
    busy(paper, "p", "n1", labels={key: value})
    csi_node(paper, "n1", topologyKeys=[key])
    paper.pods("old", 1, "2", **paper.claim("old", "a"))
    (term,) = paper.get(kinds.VOLUME, "volume-old")["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"] = [{"key": key, "operator": "In", "values": [value]}]
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "Exists"}]}]}
    paper.pods("new", 1, "2", affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
    plan = paper.plan()
    assert (list(plan.placements), list(plan.unplaced)) == (["default/new-0"], ["default/old-0"])


# Taints


@pytest.mark.parametrize(
    ("taints", "wanted"),
    [
        (["team", "team"], "large"),
        (["team"], "small"),
        (["team", "team", None], "small"),
        (["node.kubernetes.io/disk-pressure"] * 2, "small"),
        ([DRAIN_TAINT] * 2, "small"),
        ([f"status-taint.{CA_PREFIX}anything"] * 2, "small"),
        (["named-by-flag"] * 2, "small"),
    ],
)
def test_a_lasting_taint_on_every_node_is_expected_on_the_next(two_sizes, taints, wanted):
    for index, taint in enumerate(taints):
        busy(two_sizes, "small", f"n{index}", taint=taint)
    two_sizes.pods("web", 1, "2")
    plan = two_sizes.plan(status_taints=("named-by-flag",))
    assert bought(plan) == {wanted: 1}
    assert any("every node has taint team" in notice.message for notice in plan.warnings) == (wanted == "large")


@pytest.mark.parametrize(("third", "wanted"), [("team", {}), (None, {"b": 1})])
def test_taints_are_judged_over_the_whole_worker_pool(paper, third, wanted):
    worker_pool(paper, "abc")
    busy(paper, "a", "n1", taint="team")
    busy(paper, "a", "n2", taint="team")
    busy(paper, "c", "n3", taint=third)
    paper.pods("web", 1, "2", **in_zone("b"))
    assert bought(paper.plan()) == wanted


def test_a_machine_on_its_way_will_get_the_taint_too(two_sizes):
    busy(two_sizes, "small", "n1", taint="team")
    busy(two_sizes, "small", "n2", taint="team")
    two_sizes.machine("small", "n3")
    two_sizes.pods("web", 1, "2")
    assert bought(two_sizes.plan()) == {"large": 1}


# Room


@pytest.mark.parametrize(
    ("newest_first", "wanted"),
    [(["16Gi", "16Gi", "8Gi"], "small"), (["8Gi", "16Gi", "16Gi"], "large"), (["16Gi", "8Gi"], "large")],
)
def test_one_small_node_is_outvoted_unless_it_is_the_newest(two_sizes, newest_first, wanted):
    for index, memory in enumerate(newest_first, 1):
        busy(two_sizes, "small", f"n{index}", age=index * DAY, memory=memory)
    two_sizes.pods("cache", 1, "2", "12Gi")
    assert bought(two_sizes.plan()) == {wanted: 1}


@pytest.mark.parametrize(
    ("shown", "asked", "machines"),
    [
        ({DISK: "30Gi"}, {DISK: "10Gi"}, 2),
        ({"pods": "2"}, {}, 3),
        ({"example.com/key": "1"}, {"example.com/key": "1"}, 6),
    ],
)
def test_an_empty_zone_is_like_the_rest_of_its_worker_pool(paper, shown, asked, machines):
    worker_pool(paper)
    busy(paper, "a", "n1", **shown)
    paper.pods("web", 6, "100m", extra=asked, **in_zone("b"))
    assert bought(paper.plan()) == {"b": machines}


@pytest.mark.parametrize("difference", ["worker pool", "machine type", "rollout"])
def test_nodes_that_are_configured_otherwise_lend_no_disk(paper, difference):
    worker_pool(paper, "a", cpu=8 if difference == "machine type" else 4)
    paper.pool("b", zone="b", labels={POOL_LABEL: "others" if difference == "worker pool" else "workers"})
    busy(paper, "a", "n1", **{DISK: "30Gi"})
    if difference == "rollout":
        earlier = {"class": {"kind": "MachineClass", "name": "earlier"}}
        paper.get(MACHINE_SET, "a-set")["spec"]["template"] = {"spec": earlier}
    paper.pods("web", 1, extra={DISK: "1Gi"}, **in_zone("b"))
    assert f"Insufficient {DISK}" in paper.plan().unplaced["default/web-0"].message


def test_what_only_this_zone_declares_holds(paper):
    worker_pool(paper, "a")
    worker_pool(paper, "b", capacity="pods=2")
    busy(paper, "a", "n1")
    paper.pods("web", 4, "100m", **in_zone("b"))
    assert bought(paper.plan()) == {"b": 2}


def test_the_usual_attach_limit_crosses_zones(paper):
    worker_pool(paper)
    paper.storage_class()
    for index, count in enumerate([2, 2, 9]):
        busy(paper, "a", f"n{index}")
        csi_node(paper, f"n{index}", allocatable={"count": count})
    for index in range(4):
        paper.pods("db", 1, "100m", **paper.claim(f"data-{index}", "b"))
    assert bought(paper.plan()) == {"b": 2}


# Devices


@pytest.mark.parametrize(
    ("offers", "machines"),
    [
        ([{}], 2),
        ([{GPU: "0"}], 2),
        ([{}, {}], 0),
        ([{GPU: "0"}, {GPU: "2"}], 2),
        ([{GPU: "8"}, {GPU: "2"}], 2),
        ([{GPU: "4"}, {GPU: "4"}, {GPU: "2"}], 1),
        ([{GPU: "0", MIG: "7"}], 0),
        ([{MIG: "7"}, {GPU: "2"}], 2),
    ],
)
def test_a_new_node_has_the_devices_of_a_healthy_one(paper, offers, machines):
    paper.pool("p", gpus=2)
    for index, offer in enumerate(offers):
        busy(paper, "p", f"n{index}", cpu="4", **offer)
    paper.pods("train", 4, extra={GPU: "1"})
    assert len(paper.plan().create) == machines


def test_failed_devices_still_count_in_a_nodes_capacity(paper):
    paper.pool("p", gpus=2)
    busy(paper, "p", "n1", cpu="4", **{GPU: "1"})["status"]["capacity"] = {GPU: "2"}
    paper.pods("train", 1, extra={GPU: "2"})
    assert bought(paper.plan()) == {"p": 1}


def test_a_young_node_with_sliced_gpus_is_ready_and_the_guide(paper):
    paper.pool("p", gpus=1)
    busy(paper, "p", "n1", age=300, cpu="4", **{MIG: "2"})
    paper.pods("infer", 4, extra={MIG: "1"})
    assert bought(paper.plan()) == {"p": 2}


def serve_gpus_by_class(paper, condition="== 'gpu'"):
    test = f"device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type {condition}"
    spec = {"extendedResourceName": GPU, "selectors": [{"cel": {"expression": test}}]}
    paper.add(kinds.DEVICE_CLASS, "gpu", spec=spec)


def publish_devices(paper, node, *types):
    devices = [{"name": f"d{index}", "attributes": {"type": {"string": one}}} for index, one in enumerate(types)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": devices}
    paper.add(kinds.RESOURCE_SLICE, node, spec=spec)


def allocate(paper, name, node, device, annotations=None):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": 1}}
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": node, "device": device}
    paper.add(
        kinds.RESOURCE_CLAIM,
        name,
        meta={"annotations": annotations or {}},
        spec={"devices": {"requests": [request]}},
        status={"allocation": {"devices": {"results": [result]}}},
    )


@pytest.mark.parametrize(("declared", "age"), [(2, DAY), (2, 300), (0, DAY)])
def test_gpus_of_a_device_class_are_counted_on_live_and_new_nodes(paper, declared, age):
    paper.pool("p", gpus=declared)
    serve_gpus_by_class(paper)
    paper.node("p", "n1", age=age)
    publish_devices(paper, "n1", "gpu", "gpu", "channel")
    paper.pods("running", 1, "100m", on="n1", extra={GPU: "1"})
    allocate(paper, "running", "n1", "d0", {"resource.kubernetes.io/extended-resource-claim": "true"})
    paper.pods("train", 5, "100m", extra={GPU: "1"})
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"p": 2}, {})
    assert list(plan.placements.values()).count("n1") == 1


def test_the_scheduler_decides_which_devices_belong_to_a_class(paper):
    paper.pool("p", gpus=1)
    serve_gpus_by_class(paper, "!= 'channel'")
    paper.node("p", "n1")
    publish_devices(paper, "n1", "gpu", "channel")
    paper.pods("train", 3, "100m", extra={GPU: "1"})
    plan = paper.plan()
    assert (bought(plan), plan.unplaced) == ({"p": 2}, {})


def test_no_device_is_promised_twice_while_nodes_are_added(paper):
    paper.pool("p", high=4)
    paper.add(kinds.DEVICE_CLASS, "gpu", spec={})
    paper.node("p", "n1")
    publish_devices(paper, "n1", "gpu")
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": 1}}
    for index in range(5):
        paper.add(kinds.RESOURCE_CLAIM, f"gpu-{index}", spec={"devices": {"requests": [request]}})
        paper.pods("train", 1, "100m", resourceClaims=[{"name": "gpu", "resourceClaimName": f"gpu-{index}"}])
    plan = paper.plan()
    assert (bought(plan), len(plan.placements), len(set(plan.placements.values()))) == ({"p": 3}, 4, 4)


def test_a_node_is_emptied_onto_free_gpus_of_a_device_class(paper):
    paper.pool("p", gpus=1)
    serve_gpus_by_class(paper)
    busy(paper, "p", "home")
    publish_devices(paper, "home", "gpu")
    for name in ("n1", "n2"):
        paper.node("p", name)
        publish_devices(paper, name, "gpu")
        paper.pods("infer", 1, "100m", on=name, extra={GPU: "1"})
        allocate(paper, name, name, "d0", {"resource.kubernetes.io/extended-resource-claim": "true"})
    assert len(paper.plan().remove) == 1


def test_a_gpu_that_a_claim_holds_is_free_only_on_a_new_node(paper):
    worker_pool(paper)
    serve_gpus_by_class(paper)
    busy(paper, "a", "n1")
    publish_devices(paper, "n1", "gpu")
    allocate(paper, "held", "n1", "d0")
    paper.pods("near", 1, "100m", extra={GPU: "1"}, **in_zone("a"))
    paper.pods("far", 1, "100m", extra={GPU: "1"}, **in_zone("b"))
    assert bought(paper.plan()) == {"a": 1, "b": 1}


# Daemons


def run_daemon_at(paper, pool, newest_first):
    for index, cpu in enumerate(newest_first, 1):
        busy(paper, pool, f"n{index}", age=index * DAY)
        container = {"name": "main", "resources": {"requests": {"cpu": cpu, "memory": "128Mi"}}}
        paper.get(kinds.POD, f"agent-n{index}")["spec"]["containers"] = [container]


@pytest.mark.parametrize(
    ("newest_first", "wanted"),
    [
        (["100m", "100m"], "small"),
        (["100m", "1"], "large"),
        (["100m", "100m", "1"], "small"),
        (["1", "100m", "100m"], "large"),
    ],
)
def test_a_daemon_is_as_large_as_its_usual_pod_in_the_pool(two_sizes, newest_first, wanted):
    two_sizes.daemon("agent", "1")
    run_daemon_at(two_sizes, "small", newest_first)
    two_sizes.pods("web", 1, "3500m")
    assert bought(two_sizes.plan()) == {wanted: 1}


@pytest.mark.parametrize(
    ("status", "wanted"),
    [
        ({"observedGeneration": 2, "updatedNumberScheduled": 2}, "small"),
        ({"observedGeneration": 2}, "large"),
        ({"observedGeneration": 1, "updatedNumberScheduled": 2}, "large"),
    ],
)
def test_small_pods_of_an_earlier_revision_do_not_count(two_sizes, status, wanted):
    daemon = two_sizes.daemon("agent", "1")
    daemon["metadata"]["generation"], daemon["status"] = 2, status | {"currentNumberScheduled": 2}
    run_daemon_at(two_sizes, "small", ["100m", "100m"])
    two_sizes.pods("web", 1, "3500m")
    assert bought(two_sizes.plan()) == {wanted: 1}


@pytest.mark.parametrize(("worker", "wanted"), [("workers", {"b": 1}), ("others", {})])
def test_a_daemon_made_smaller_is_so_only_in_its_worker_pool(paper, worker, wanted):
    paper.daemon("agent", "1")
    worker_pool(paper, "a")
    paper.pool("b", zone="b", labels={POOL_LABEL: worker})
    run_daemon_at(paper, "a", ["100m", "100m"])
    paper.pods("web", 1, "3500m", **in_zone("b"))
    assert bought(paper.plan()) == wanted


@pytest.mark.parametrize(("asked", "wanted"), [({DISK: "1Gi"}, "large"), ({GPU: "1"}, "small")])
def test_a_daemon_finds_a_disk_on_any_node_but_not_a_device(two_sizes, asked, wanted):
    two_sizes.daemon("agent", "1", extra=asked)
    two_sizes.pods("web", 1, "3500m")
    assert bought(two_sizes.plan()) == {wanted: 1}


# Local storage


@pytest.fixture
def local(paper):
    worker_pool(paper)
    paper.storage_class()
    paper.add(kinds.CSI_DRIVER, DRIVER, spec={"storageCapacity": True})
    busy(paper, "a", "n1")
    return paper


def publish_storage(paper, key, value, **sizes):
    paper.add(
        kinds.STORAGE_CAPACITY, value, storageClassName="disk", nodeTopology={"matchLabels": {key: value}}, **sizes
    )


def want_storage(paper, size, count=1, zone="a"):
    for index in range(count):
        paper.pods("db", 1, "1100m", **paper.claim(f"data-{index}"), **in_zone(zone))
        paper.get(kinds.CLAIM, f"data-{index}")["spec"]["resources"]["requests"]["storage"] = size


@pytest.mark.parametrize(
    ("size", "count", "zone", "wanted"),
    [("30Gi", 1, "a", {"a": 1}), ("51Gi", 1, "a", {}), ("30Gi", 3, "a", {"a": 3}), ("25Gi", 2, "b", {"b": 1})],
)
def test_each_new_node_has_its_siblings_local_storage(local, size, count, zone, wanted):
    publish_storage(local, HOST, "n1", capacity="50Gi")
    want_storage(local, size, count, zone)
    assert bought(local.plan()) == wanted


@pytest.mark.parametrize(("largest", "wanted"), [("9Gi", {"a": 1}), ("5Gi", {})])
def test_a_new_nodes_disk_is_empty(local, largest, wanted):
    publish_storage(local, HOST, "n1", capacity="9Gi", maximumVolumeSize=largest)
    local.volume("used", HOST, "n1", claimRef={"namespace": "default", "name": "other"})
    want_storage(local, "10Gi")
    assert bought(local.plan()) == wanted


def test_a_zones_storage_is_not_copied_to_another(local):
    publish_storage(local, ZONE, "a", capacity="50Gi")
    want_storage(local, "10Gi", zone="b")
    assert "free storage" in local.plan().unplaced["default/db-0"].message


@pytest.mark.parametrize(("age", "wanted"), [(60, {}), (3600, {"a": 1})])
def test_a_young_node_is_given_time_to_publish_its_storage(local, age, wanted):
    publish_storage(local, HOST, "n1", capacity="50Gi")
    local.node("a", "n2", age=age)
    want_storage(local, "10Gi")
    plan = local.plan()
    assert (bought(plan), plan.unplaced) == (wanted, {})
