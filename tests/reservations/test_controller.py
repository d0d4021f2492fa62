"""Reservations on the sandbox, with the daemon running."""

import json
import re
import time
from pathlib import Path

import pytest
import yaml

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of, get_path
from autoscaler.model.times import format_time
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.crds import CRD
from tests.daemon.harness import keeps_every_node
from tests.reservations.samples import install_crd, koordinator, reservation
from tests.support import eventually, name_of

QUICK = (
    *("--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=0s", "--scale-down-unused-time=1s"),
    *("--node-delete-delay-after-taint=200ms", "--scan-interval=500ms", "--batch-window=200ms"),
    "--leader-elect-lease-duration=6s",
)


@pytest.fixture(autouse=True)
async def _definition(sandbox):
    await install_crd(sandbox)


def pod(name, app="web", cpu="3", **spec):
    template = pod_template(app, cpu, **spec)
    return make(kinds.POD, name, "default", meta=template["metadata"], spec=template["spec"])


async def fetch(sandbox, name):
    return await sandbox.target.get(kinds.RESERVATION, "default", name)


async def reaches(sandbox, name, timeout=60, **wanted):
    """Wait for these fields of the status, where None stands for absent, and return the object."""
    last = {}

    async def matches():
        last.update(await fetch(sandbox, name))
        return {field: get_path(last, "status", field) for field in wanted} == wanted

    try:
        await eventually(matches, timeout=timeout)
    except TimeoutError:
        pytest.fail(f"{name}: wanted {wanted}, but the status is {last.get('status')}")
    return last


def owners(*pods):
    return [{"name": name_of(pod), "uid": pod["metadata"]["uid"]} for pod in pods]


async def test_a_pod_that_arrives_into_reserved_room_runs_without_a_new_machine(sandbox, start_daemon):
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    await sandbox.add_pool("p")
    await sandbox.apply(yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]))
    daemon = await start_daemon(*QUICK)
    ready = await reaches(sandbox, "launch", phase="Available", unused=2)
    assert ready["status"]["nodes"] == sorted(map(name_of, sandbox.nodes("p")))

    await sandbox.set_fault("p", "never-join")  # From here on, no new machine could help.
    await sandbox.deploy("web", 1, "3")
    used = await reaches(
        sandbox, "launch", phase="Available", unused=1, currentOwners=owners(*await sandbox.wait_for_pods("web", 1))
    )
    assert used["status"]["allocated"] == {"cpu": "3", "memory": "128Mi", "pods": "1"}

    await keeps_every_node(sandbox, daemon)
    assert (sandbox.sizes(), await fetch(sandbox, "launch")) == ({"p": 2}, used)
    assert (len(sandbox.history.created), sandbox.history.deleted) == (2, [])


async def test_room_that_a_stranger_takes_is_restored_and_room_used_once_is_not(sandbox, start_daemon):
    await sandbox.add_pool("p")
    await sandbox.apply(reservation("r", useOnce=True))
    await start_daemon(*QUICK)
    await reaches(sandbox, "r", phase="Available")
    await sandbox.apply(pod("stranger", "other"))
    await sandbox.wait_for_pool("p", 2)
    await reaches(sandbox, "r", phase="Available", currentOwners=None, nodes=[name_of(sandbox.nodes("p")[1])])

    await sandbox.apply(pod("owner"))
    [owner] = await sandbox.wait_for_pods("web", 1)
    await reaches(sandbox, "r", phase="Used", currentOwners=owners(owner))
    await sandbox.target.delete(kinds.POD, "default", "owner", grace_period=0)
    await sandbox.wait_for_pool("p", 1)
    await reaches(sandbox, "r", phase="Used", currentOwners=None, usedBy=[owner["metadata"]["uid"]], unused=0)


async def test_what_happened_while_the_daemon_was_down_is_corrected_within_a_minute(sandbox, start_daemon):
    cases = ("deleted", "unbound", "renamed", "vanished")
    await sandbox.add_pool("p", replicas=1, low=1)
    await sandbox.apply(make(kinds.NODE, "doomed"), *(reservation(case, cpu="500m", app=case) for case in cases))
    await sandbox.apply(pod("deleted", "deleted", "500m"), pod("renamed", "renamed", "500m"))
    await sandbox.apply(pod("vanished", "vanished", "500m", nodeName="doomed"))
    daemon = await start_daemon(*QUICK)
    for case in ("deleted", "renamed", "vanished"):
        await reaches(sandbox, case, currentOwners=owners(await sandbox.target.get(kinds.POD, "default", case)))
    assert await daemon.stop() == 0

    for case in ("deleted", "renamed"):
        await sandbox.target.delete(kinds.POD, "default", case, grace_period=0)
    await sandbox.apply(pod("renamed", "renamed", "250m"), pod("unbound", "unbound", nodeSelector={"no": "where"}))
    unbound = await eventually(lambda: sandbox.pods("unbound"))
    counted = {"currentOwners": owners(*unbound), "allocated": {"cpu": "3", "example.com/dongle": "1"}}
    await sandbox.target.patch(kinds.RESERVATION, "default", "unbound", {"status": counted}, subresource="status")
    await sandbox.target.delete(kinds.NODE, None, "doomed")
    successor = await sandbox.wait_for_pods("renamed", 1)
    assert (await fetch(sandbox, "deleted"))["status"]["allocated"]["cpu"] == "500m"

    await start_daemon(*QUICK)
    deadline, node = time.monotonic() + 60, name_of(sandbox.nodes("p")[0])
    nobody = {"currentOwners": None, "allocated": None}
    for case, wanted in {
        "deleted": nobody | {"unused": 1},
        "unbound": nobody | {"phase": "Pending"},
        "renamed": {"currentOwners": owners(*successor), "allocated": {"cpu": "250m", "memory": "128Mi", "pods": "1"}},
        "vanished": nobody | {"nodes": [node]},
    }.items():
        await reaches(sandbox, case, deadline - time.monotonic(), **wanted)


async def test_an_expired_reservation_frees_its_machines_placed_or_not(sandbox, start_daemon):
    await sandbox.add_pool("p", cpu=4)
    await sandbox.add_pool("stuck", cpu=16, gib=64, price=9, high=1, fault="slow-boot=10m")
    await sandbox.apply(reservation("placed"), reservation("hopeless", cpu="99", app="x"))
    await start_daemon(*QUICK)
    await reaches(sandbox, "placed", phase="Available")
    await sandbox.apply(reservation("coming", cpu="14", app="y"))
    await eventually(lambda: sandbox.sizes() == {"p": 1, "stuck": 1})
    await reaches(sandbox, "coming", phase="Pending")
    hopeless = await reaches(sandbox, "hopeless", phase="Pending")
    assert "Insufficient cpu" in condition_of(hopeless, "Ready")["message"]

    soon = {"spec": {"expires": format_time(time.time() + 2)}}
    for name in ("placed", "hopeless", "coming"):
        await sandbox.target.patch(kinds.RESERVATION, "default", name, soon)
    for name in ("placed", "hopeless", "coming"):
        await reaches(sandbox, name, phase="Expired", unused=0, nodes=None)
    sandbox.advance(600)
    await eventually(lambda: sandbox.sizes() == {"p": 0, "stuck": 0})


async def test_an_invalid_one_is_refused_or_told_its_field_and_the_others_go_on(sandbox, start_daemon):
    for spec, field in (
        ({"replicas": -1}, "spec.replicas"),
        ({"ttl": "2 days"}, "spec.ttl"),
        ({"owners": [{}]}, "spec.owners"),
    ):
        with pytest.raises(ApiError, match=f"422 .*{field}"):
            await sandbox.target.create(kinds.RESERVATION, reservation("refused", **spec))
    await sandbox.add_pool("p", replicas=1)
    pinned = reservation("pinned", template=pod_template("x", nodeName="n"))
    empty = [{"name": "main", "resources": {"request": {"cpu": "1"}}}]
    misspelt = reservation("misspelt", template=pod_template("x", containers=empty))
    classless = reservation("classless", template=pod_template("x", priorityClassName="gone"))
    await sandbox.apply(reservation("garbled", cpu="lots"), pinned, misspelt, classless, reservation("good", cpu="1"))
    await start_daemon(*QUICK)
    for name, field in (
        ("garbled", "containers[0].resources.requests: cpu"),
        ("pinned", "spec.template.spec.nodeName"),
        ("misspelt", "containers[0].resources.request: unknown field"),
        ("classless", "PriorityClass gone is not found"),
    ):
        assert field in condition_of(await reaches(sandbox, name, phase="Invalid"), "Ready")["message"]
    await reaches(sandbox, "good", phase="Available")
    await sandbox.apply(reservation("garbled", cpu="1"))
    await reaches(sandbox, "garbled", phase="Available", observedGeneration=2)


async def test_two_profiles_and_two_replicas_run_one_controller(sandbox, start_daemon, tmp_path):
    profiles = [{"schedulerName": name} for name in ("default-scheduler", "bin-packing-scheduler")]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": profiles,
    }
    (tmp_path / "config").write_text(json.dumps(config))
    await sandbox.add_pool("p", replicas=1)
    for name in ("default-scheduler", "bin-packing-scheduler"):
        await sandbox.apply(reservation(name, template=pod_template("web", schedulerName=name)))
    replicas = [await start_daemon(*QUICK, f"--scheduler-config={tmp_path / 'config'}") for _ in range(2)]
    for name in ("default-scheduler", "bin-packing-scheduler"):
        await reaches(sandbox, name, phase="Available")

    def starts():
        return [len(re.findall(r'"controller": ?"reservations"', replica.log)) for replica in replicas]

    assert sorted(starts()) == [0, 1]
    await replicas[starts().index(1)].stop()
    await sandbox.apply(reservation("later"))
    await reaches(sandbox, "later", unused=1)
    assert starts() == [1, 1]


async def test_koordinators_reservations_are_counted_and_never_written(sandbox, start_daemon):
    kind = kinds.KOORDINATOR_RESERVATION
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "scope": "Cluster",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    await install_crd(sandbox, kind, make(CRD, f"{kind.plural}.{kind.group}", spec=spec))
    await sandbox.add_pool("p", replicas=1)
    [held] = map(name_of, sandbox.nodes("p"))
    await sandbox.apply(koordinator("placed", {"phase": "Available", "nodeName": held}), koordinator("pending"))
    written = await sandbox.target.list(kind)
    daemon = await start_daemon(*QUICK)
    await sandbox.wait_for_pool("p", 2)
    await keeps_every_node(sandbox, daemon)
    assert sandbox.sizes() == {"p": 2}
    assert await sandbox.target.list(kind) == written

    await sandbox.target.delete(kind, None, "pending")
    await sandbox.wait_for_pool("p", 1)
    assert [name_of(node) for node in sandbox.nodes("p")] == [held]
