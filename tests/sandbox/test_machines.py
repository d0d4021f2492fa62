"""A Machine's life in the stand-in: boot, faults, timeouts, health and deletion."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, annotations_of, condition_of, controller_of, get_path, labels_of
from autoscaler.model.nodes import has_taint
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT
from autoscaler.sandbox import builders
from autoscaler.sandbox.faults import Faults, parse_faults
from autoscaler.sandbox.mcm.terms import MACHINE_LABEL, PRIORITY, STAMP, TRIGGER, expiry_of, now, phase_of
from tests.support import eventually, name_of, sample, settled


async def phases(sandbox, *wanted, pool="p"):
    await eventually(lambda: sorted(map(phase_of, sandbox.machines(pool))) == sorted(wanted), f"the phases {wanted}")
    return sandbox.machines(pool)


async def failed_machines(sandbox):
    return await eventually(lambda: get_path(sandbox.world.pools.get("p"), "status", "failedMachines"))


async def test_a_machine_arrives_step_by_step(sandbox):
    sandbox.steps.machines.pause()
    await sandbox.add_pool("p", replicas=1, gpus=1, fault="slow-boot=1m,stuck-taint,late-gpu=1m")
    [machine] = await phases(sandbox, "")
    assert "status" not in machine
    assert labels_of(machine)["name"] == "p"
    assert controller_of(sandbox.world.sets.get(controller_of(machine)["name"]))["name"] == "p"

    sandbox.steps.machines.resume()
    [machine] = await phases(sandbox, "Pending")
    assert annotations_of(machine)[PRIORITY] == "3"
    assert labels_of(machine)["node"] != name_of(machine)
    assert not sandbox.nodes()

    sandbox.advance(61)
    [node] = await eventually(sandbox.nodes)
    assert has_taint(node, GARDENER_STARTUP_TAINT)
    assert node["spec"]["providerID"] != machine["spec"]["providerID"]
    assert node["status"]["allocatable"] == {"cpu": "3920m", "memory": "15260Mi", "pods": "110"}
    await settled(sandbox)
    assert phase_of(sandbox.machines()[0]) == "Pending"

    await sandbox.set_fault("p", "late-gpu=1m")
    await sandbox.wait_for_pool("p", 1)
    assert labels_of(sandbox.nodes()[0])[MACHINE_LABEL] == name_of(machine)
    assert GPU not in sandbox.nodes()[0]["status"]["allocatable"]
    sandbox.advance(61)
    await eventually(lambda: sandbox.nodes()[0]["status"]["allocatable"].get(GPU) == "1")


async def test_a_stock_out_is_retried_after_ten_minutes_then_fails_and_starts_over(sandbox):
    await sandbox.add_pool("p", replicas=1, fault="stock-out")
    [machine] = await phases(sandbox, "CrashLoopBackOff")
    [entry] = await failed_machines(sandbox)
    assert entry["lastOperation"]["errorCode"] == "ResourceExhausted"
    assert entry["lastOperation"]["description"].startswith("Cloud provider message - ")
    assert "providerID" not in machine["spec"]

    sandbox.advance(1201)
    await eventually(lambda: len(sandbox.history.created) == 2)
    assert [(record.machine, record.phase) for record in sandbox.history.deleted] == [(name_of(machine), "Failed")]
    await phases(sandbox, "CrashLoopBackOff")
    await sandbox.set_fault("p", "")
    sandbox.advance(300)
    await settled(sandbox)
    assert phase_of(sandbox.machines()[0]) == "CrashLoopBackOff"
    sandbox.advance(301)
    [machine] = await sandbox.wait_for_pool("p", 1)
    assert "errorCode" not in machine["status"]["lastOperation"]
    assert sandbox.sizes() == {"p": 1}


async def test_a_stock_out_covers_one_type_in_one_zone(sandbox):
    await sandbox.add_pool("p", fault="stock-out")
    await sandbox.add_pool("twin", replicas=1, wait=False)
    await sandbox.add_pool("elsewhere", replicas=1, zone="b")
    await phases(sandbox, "CrashLoopBackOff", pool="twin")


@pytest.mark.or_virtual
@pytest.mark.parametrize(
    ("fault", "code", "running"),
    sample(
        [
            ("quota=1", "ResourceExhausted", 1),
            ("internal", "Internal", 0),
            ("unauthenticated", "Unauthenticated", 0),
            ("init-error", "Uninitialized", 0),
        ],
        quick=[0],
    ),
)
async def test_cloud_errors_carry_their_codes(sandbox, fault, code, running):
    await sandbox.add_pool("p", replicas=2, fault=fault)
    machines = await phases(sandbox, *["Running"] * running, *["CrashLoopBackOff"] * (2 - running))
    failing = next(machine for machine in machines if phase_of(machine) != "Running")
    assert failing["status"]["lastOperation"]["errorCode"] == code
    assert ("providerID" in failing["spec"]) == (fault == "init-error")


async def test_a_vm_that_never_joins_fails_without_a_code(sandbox):
    seen = []
    sandbox.world.machines.listeners.append(lambda machine: seen.append(get_path(machine, "status", "lastOperation")))
    await sandbox.add_pool("p", replicas=1, fault="never-join")
    await phases(sandbox, "Pending")
    sandbox.advance(1201)
    await eventually(lambda: len(sandbox.history.created) == 2)
    [failure] = [operation for operation in seen if get_path(operation, "state") == "Failed"][:1]
    assert "failed to join the cluster" in failure["description"]
    assert "errorCode" not in failure


async def test_unhealthy_machines_can_recover_and_are_replaced_one_at_a_time(sandbox):
    await sandbox.add_pool("p", replicas=3)
    nodes = [name_of(node) for node in sandbox.nodes()]
    for node in nodes:
        await sandbox.set_ready(node, False)
    await phases(sandbox, "Unknown", "Unknown", "Unknown")
    await sandbox.set_ready(nodes[0], True)
    await phases(sandbox, "Running", "Unknown", "Unknown")
    await sandbox.set_fault("p", "never-join")
    sandbox.advance(601)
    await phases(sandbox, "Running", "Unknown", "Pending")
    await settled(sandbox)
    assert len(sandbox.history.deleted) == 1
    await sandbox.set_fault("p", "")
    await sandbox.wait_for_pool("p", 3)
    assert {record.node for record in sandbox.history.deleted} == set(nodes[1:])


async def test_a_preserved_failed_machine_keeps_its_place_and_cannot_be_named(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.patch_pool("p", {"spec": {"autoPreserveFailedMachineMax": 1}})
    healthy, broken = sandbox.machines()
    await sandbox.set_ready(labels_of(broken)["node"], False)
    await phases(sandbox, "Running", "Unknown")
    sandbox.advance(601)
    await eventually(lambda: sandbox.world.pools.get("p")["status"].get("preservedFailedReplicas") == 1)
    await eventually(lambda: sandbox.nodes()[1]["spec"].get("unschedulable"))
    assert expiry_of(sandbox.machines()[1])
    assert len(sandbox.history.created) == 2

    notes = {TRIGGER: name_of(broken), STAMP: now()}
    await sandbox.patch_pool("p", {"metadata": {"annotations": notes}, "spec": {"replicas": 1}})
    await phases(sandbox, "Failed")
    assert [record.machine for record in sandbox.history.deleted] == [name_of(healthy)]
    sandbox.advance(96 * 3600)
    await sandbox.wait_for_pool("p", 1)


async def test_a_drain_respects_budgets_until_its_timeout(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("db", 1)
    [pod] = await sandbox.wait_for_pods("db", 1)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    await sandbox.apply(builders.make(kinds.BUDGET, "db", spec=budget))
    await sandbox.patch_pool("p", {"spec": {"replicas": 0}})
    [entry] = await failed_machines(sandbox)
    assert entry["lastOperation"]["type"] == "Delete"
    assert sandbox.world.pools.get("p")["status"]["replicas"] == 1
    assert sandbox.nodes()[0]["spec"]["unschedulable"]
    assert condition_of(sandbox.nodes()[0], "Terminating")["reason"] == "ScaleDown"
    assert list(map(name_of, sandbox.pods())) == [name_of(pod)]

    sandbox.advance(7201)
    await sandbox.wait_for_pool("p", 0)
    assert not await sandbox.target.list(kinds.NODE)
    assert set((await sandbox.pool("p"))["status"]) == {"conditions", "observedGeneration"}


@pytest.mark.or_virtual
@pytest.mark.parametrize(("version", "phase"), sample([("v0.60.2", "Unknown"), ("v0.62.1", "Running")], quick=[1]))
async def test_newer_releases_replace_the_machine_of_a_deleted_node(sandbox, version, phase):
    await sandbox.set_mcm_version(version)
    await sandbox.add_pool("p", replicas=1)
    await sandbox.target.delete(kinds.NODE, None, name_of(sandbox.nodes()[0]))
    await eventually(lambda: sandbox.history.deleted or phase_of(sandbox.machines()[0]) == "Unknown")
    await phases(sandbox, phase)


async def test_a_machine_without_its_class_waits_silently(sandbox):
    machine_class, pool = builders.pool("p", replicas=1, fault="small-node=0.5")
    await sandbox.apply(pool)
    await phases(sandbox, "")
    sandbox.advance(7200)
    await settled(sandbox)
    assert "status" not in sandbox.machines()[0]
    await sandbox.apply(machine_class)
    await sandbox.wait_for_pool("p", 1)
    assert sandbox.nodes()[0]["status"]["capacity"]["cpu"] == "2"


def test_faults_are_read_from_a_list():
    assert parse_faults(" quota=0, slow-boot = 1m30s,not-ready,") == Faults(quota=0, slow_boot=90, not_ready=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("stockout", "try stock-out"),
        ("quota=-1", "quota: '-1' is not a count"),
        ("slow-boot", "slow-boot: '' is not a duration"),
        ("small-node=2", "is not a share"),
        ("stock-out=false", "takes no value"),
    ],
)
def test_a_wrong_fault_is_explained(text, words):
    with pytest.raises(InputError, match=words):
        parse_faults(text)
