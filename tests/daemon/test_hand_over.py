"""New nodes are held for their pods, whatever happens while they boot, and are opened again in time."""

import asyncio

import pytest

from autoscaler.cli.checks.hand_over import POLICY, POLICY_BINDING
from autoscaler.model import kinds
from autoscaler.model.kinds import ZONE, labels_of
from autoscaler.model.marks import HELD_TAINT
from autoscaler.model.nodes import taints_of
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT
from autoscaler.sandbox import builders
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.toolchain.binaries import OLDEST
from benchmarks.paper import spread
from tests.daemon.harness import (
    QUICK,
    WHOLE,
    admitted,
    deploy_tight_pack,
    deploy_two_spreads,
    free_the_lease,
    held,
    logged,
    node_names,
    open_nodes,
    pin,
    ranks,
    refused,
    resizes,
    run_tight_pack,
    tidy,
)
from tests.forks import ForkedDaemon
from tests.support import eventually, name_of, settled, shadowscale
from tests.virtual.test_holds import add_daemon_set, give_the_lease_to, set_taint


def homes(sandbox, app):
    return sorted(pod["spec"].get("nodeName", "") for pod in sandbox.pods(app))


async def one_zone_never_comes(sandbox, start_daemon, *flags, cpu="3"):
    """Returns once the node of zone a runs its pod, and is held for the sake of zone b's."""
    await sandbox.add_pool("a", zone="a", reserved=WHOLE)
    await sandbox.add_pool("b", zone="b", fault="never-join")
    for zone in "ab":
        await sandbox.deploy(f"in-{zone}", 1, cpu, nodeSelector={ZONE: zone})
        await refused(sandbox, f"in-{zone}", 1)
    daemon = await start_daemon(*QUICK, *flags)
    await sandbox.wait_for_pods("in-a", 1)
    assert held(sandbox) == homes(sandbox, "in-a")
    return daemon


async def test_a_tight_pack_lands_exactly_although_pods_come_and_go_while_its_machines_boot(sandbox, start_daemon):
    await deploy_tight_pack(sandbox)
    sandbox.timing.startup = 3600
    daemon = await start_daemon(*QUICK)
    await eventually(lambda: len(admitted(sandbox)) == 8)
    holds = [taint["value"] for node in sandbox.nodes() for taint in taints_of(node) if taint["key"] == HELD_TAINT]
    assert len(set(holds)) == 5
    await sandbox.target.delete(kinds.POD, "default", name_of(sandbox.pods("large")[0]))
    await sandbox.scale("whole", 1)
    await eventually(lambda: len(sandbox.pods("whole")) == 1)
    await sandbox.deploy("late", 2, "2")
    await eventually(lambda: len(admitted(sandbox)) == 9)
    open_nodes(sandbox)
    for app, count in {"small": 3, "large": 3, "whole": 1, "late": 2}.items():
        await sandbox.wait_for_pods(app, count)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 5)]
    assert len(logged(daemon, "admitted")) == 11
    assert await daemon.metric("shadowscale_landed_pods_total", node="planned") == 9
    assert not logged(daemon, "nominated") + logged(daemon, "failed")


async def test_pods_with_unbound_volumes_and_device_claims_land_as_planned(sandbox, start_daemon):
    def publish_a_device(node):
        name = name_of(node)
        spec = {"driver": "gpu.example.com", "nodeName": name, "devices": [{"name": "gpu"}]}
        spec["pool"] = {"name": name, "generation": 1, "resourceSliceCount": 1}
        return make(kinds.RESOURCE_SLICE, name, spec=spec)

    [first] = await node_names(sandbox, "p", 1)
    await pin(sandbox, "full", first, "4")
    await sandbox.apply(make(kinds.DEVICE_CLASS, "gpu", spec={}), publish_a_device(sandbox.nodes()[0]))
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for app in ("train-1", "train-2"):
        await sandbox.apply(make(kinds.RESOURCE_CLAIM, app, "default", spec={"devices": {"requests": [request]}}))
        await sandbox.deploy(app, 1, "1", resourceClaims=[{"name": "gpu", "resourceClaimName": app}])
        await refused(sandbox, app, 1)
    await sandbox.deploy("db", 2, "3", volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": disk}}}])
    await refused(sandbox, "db", 2)
    # The first node's device is there for the template. No cpu is left beside it.
    sandbox.timing.startup = 3600
    sandbox.history.clear()
    daemon = await start_daemon(*QUICK, "--consolidate=off")
    await eventually(lambda: len(admitted(sandbox)) == 4)
    await sandbox.apply(*map(publish_a_device, sandbox.nodes()))
    open_nodes(sandbox)
    for app, count in {"train-1": 1, "train-2": 1, "db": 2}.items():
        await sandbox.wait_for_pods(app, count)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 1, 3)]
    assert await daemon.metric("shadowscale_landed_pods_total", node="planned") == 4


async def test_only_the_pod_that_a_smaller_machine_cannot_take_is_planned_again(sandbox, start_daemon):
    await sandbox.add_pool("p", reserved=WHOLE, fault="small-node=0.75")
    await sandbox.deploy("web", 4, "1")
    await refused(sandbox, "web", 4)
    daemon = await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 4)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 1), ("p", 1, 2)]
    assert len(logged(daemon, "admitted")) <= 6  # The scheduler may leave out another pod than the next plan does.
    assert not logged(daemon, "backed off")


async def test_a_node_is_released_at_its_deadline_and_admits_newcomers_until_then(sandbox, start_daemon):
    await one_zone_never_comes(sandbox, start_daemon, "--max-node-hold-time=12s")
    await sandbox.deploy("newcomer", 1, "500m", nodeSelector={ZONE: "a"})
    await sandbox.wait_for_pods("newcomer", 1)
    assert admitted(sandbox, "newcomer")
    await eventually(lambda: not held(sandbox))
    assert homes(sandbox, "in-b") == [""]


async def test_a_clean_stop_releases_every_node(sandbox, start_daemon):
    daemon = await one_zone_never_comes(sandbox, start_daemon)
    assert await daemon.stop() == 0
    assert [taint for node in await sandbox.target.list(kinds.NODE) for taint in taints_of(node)] == []


async def test_a_new_leader_releases_what_a_dead_one_held(sandbox, start_daemon):
    daemon = await one_zone_never_comes(sandbox, start_daemon, "--max-node-hold-time=1h")
    daemon.kill()
    await free_the_lease(sandbox)
    await settled(sandbox)
    assert held(sandbox)
    await start_daemon(*QUICK, "--max-node-hold-time=1h")
    await eventually(lambda: not held(sandbox))


async def test_a_pod_of_higher_priority_is_let_in_to_preempt(sandbox, start_daemon):
    await sandbox.apply(make(kinds.PRIORITY_CLASS, "high", value=1000))
    await one_zone_never_comes(sandbox, start_daemon, "--max-node-hold-time=1h", "--nodes=0:1:a", "--nodes=0:1:b")
    [node] = held(sandbox)
    await sandbox.deploy("vital", 1, "3", priorityClassName="high", nodeSelector={ZONE: "a"})
    await sandbox.wait_for_pods("vital", 1)
    assert homes(sandbox, "vital") == held(sandbox) == [node]


async def test_a_daemon_that_is_shut_out_keeps_its_room(sandbox, start_daemon):
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("logs", "1")))
    await one_zone_never_comes(sandbox, start_daemon, "--max-node-hold-time=10s", cpu="2500m")
    [node] = held(sandbox)
    assert not sandbox.pods("logs")
    await sandbox.deploy("newcomer", 1, "1", nodeSelector={ZONE: "a"})
    await sandbox.wait_for_pods("newcomer", 1)
    await sandbox.wait_for_pods("logs", 2)
    assert homes(sandbox, "newcomer") != [node]


STARTUP = {"tolerations": [{"key": GARDENER_STARTUP_TAINT, "operator": "Exists"}]}
PLUGIN = {"volumes": [{"name": "socket", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]}


@pytest.mark.parametrize(
    ("spec", "is_held"), [(STARTUP | {"priorityClassName": "system-node-critical"}, True), (PLUGIN, False)]
)
async def test_a_vital_daemon_gets_in_first_or_the_node_is_not_held(sandbox, start_daemon, spec, is_held):
    sandbox.timing.startup = 3600
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, builders.pod_template("agent", "100m", **spec)))
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1)
    daemon = await start_daemon(*QUICK)
    await eventually(lambda: logged(daemon, "admitted" if is_held else "nominated"))
    assert (held(sandbox) == homes(sandbox, "agent")) and len(held(sandbox)) == is_held
    open_nodes(sandbox)
    await sandbox.wait_for_pods("web", 1)
    await sandbox.wait_for_pods("agent", 1)
    assert len(logged(daemon, "held")) == is_held


async def test_a_spread_that_honours_taints_does_not_wait_for_the_deadline(sandbox, start_daemon):
    """The full node in zone a is all that the pods for zone b see of that zone, while its new node is held."""
    [full] = await node_names(sandbox, "a", 1, zone="a")
    await pin(sandbox, "full", full, "4")
    await sandbox.add_pool("b", zone="b", reserved=WHOLE)
    await sandbox.deploy("web", 6, "1", **spread("web", nodeTaintsPolicy="Honor"))
    await refused(sandbox, "web", 6)
    await start_daemon(*QUICK, "--max-node-hold-time=1h")
    await sandbox.wait_for_pods("web", 6)
    await tidy(sandbox)
    assert sandbox.sizes() == {"a": 2, "b": 1}


async def test_the_pods_of_a_spread_are_admitted_in_turn_so_that_no_try_fails(sandbox, start_daemon):
    for zone, fault in (("a", ""), ("b", "slow-boot=2s")):
        await sandbox.add_pool(zone, zone=zone, reserved=WHOLE, fault=fault)
    await sandbox.deploy("web", 6, "1", **spread("web", minDomains=2))
    await refused(sandbox, "web", 6)
    daemon = await start_daemon(*QUICK)
    await sandbox.wait_for_pods("web", 6)
    turns = [entry["node"] for entry in logged(daemon, "admitted")]
    assert [len(set(turns[first : first + 2])) for first in (0, 2, 4)] == [2, 2, 2]


async def test_pods_whose_toleration_admission_refuses_are_nominated_and_doctor_says_so(sandbox, start_daemon):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    check = {"expression": "object.metadata.labels.app != 'small'", "message": "hands off"}
    await sandbox.apply(
        make(POLICY, "frozen", spec={"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
        make(POLICY_BINDING, "frozen", spec={"policyName": "frozen", "validationActions": ["Deny"]}),
    )
    await sandbox.deploy("small", 1)
    await refused(sandbox, "small", 1)

    async def doctor_warns():
        return "namespace default cannot be given our toleration" in (await shadowscale(sandbox, "doctor")).stdout

    await eventually(doctor_warns)
    await deploy_tight_pack(sandbox)
    daemon = await start_daemon(*QUICK)
    await run_tight_pack(sandbox)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 5)]
    assert {labels_of(pod)["app"] for pod in admitted(sandbox)} == {"large", "whole"}
    assert len({entry["pod"] for entry in logged(daemon, "nominated")}) == 3
    assert all("hands off" in entry["cause"] for entry in logged(daemon, "not admitted"))
    assert not logged(daemon, "failed") + logged(daemon, "a feature is off")


async def test_without_tolerations_small_pods_of_a_spread_leave_the_room_of_large_ones_alone(sandbox, start_daemon):
    await deploy_two_spreads(sandbox)
    sandbox.timing.startup = 3600
    daemon = await start_daemon(*QUICK, "--hand-over=together")
    await eventually(lambda: len(held(sandbox)) == 4)
    opened = {}  # Their ranks, in the order in which they open.
    sandbox.world.nodes.listeners.append(lambda _: opened.update(ranks(sandbox)))
    open_nodes(sandbox)
    await sandbox.wait_for_pods("small", 8)
    await sandbox.wait_for_pods("large", 4)
    assert opened == dict.fromkeys(homes(sandbox, "small"), 1) | dict.fromkeys(homes(sandbox, "large"), 2)
    assert list(opened.values()) == [1, 1, 2, 2]
    assert set(sandbox.sizes().values()) == {1}
    assert not logged(daemon, "nominated")


async def test_without_tolerations_a_node_with_other_pods_too_gets_one_nomination_from_a_spread(sandbox, start_daemon):
    for zone in "ab":
        await sandbox.add_pool(zone, zone=zone, reserved=WHOLE)
        await sandbox.deploy(f"in-{zone}", 1, "1", nodeSelector={ZONE: zone})
        await refused(sandbox, f"in-{zone}", 1)
    await sandbox.deploy("web", 6, "1", **spread("web"))
    await refused(sandbox, "web", 6)
    sandbox.timing.startup = 3600
    await start_daemon(*QUICK, "--hand-over=together")

    def nominations(*apps):
        pods = (pod for app in apps for pod in sandbox.pods(app))
        return sorted(filter(None, (pod["status"].get("nominatedNodeName") for pod in pods)))

    await eventually(lambda: len(held(sandbox)) == 2)
    await eventually(lambda: nominations("web") == nominations("in-a", "in-b") == sorted(held(sandbox)))
    open_nodes(sandbox)
    for app, count in {"web": 6, "in-a": 1, "in-b": 1}.items():
        await sandbox.wait_for_pods(app, count)


async def test_a_pod_that_an_old_scheduler_overlooks_is_retried_and_costs_its_pool_nothing(tmp_path, daemons):
    """A pod of the spread's own kind is bound in the other zone, which does not wake the waiting one."""
    async with ControlPlane(tmp_path, minor=OLDEST) as plane, Sandbox(plane) as sandbox:
        [here], [there] = [await node_names(sandbox, zone, 1, zone=zone, high=1) for zone in "ab"]
        await pin(sandbox, "full", there, "3500m")
        await sandbox.deploy("web", 2, "1", **spread("web"))
        await eventually(lambda: homes(sandbox, "web") == ["", here])
        await asyncio.sleep(4)  # Until it has left its backoff, of which the scheduler gives no sign.
        await pin(sandbox, "web", there)
        await eventually(lambda: homes(sandbox, "web") == sorted(["", here, there]))
        await asyncio.sleep(2)  # Were it woken after all, it would be bound by now, and the daemon would retry nothing.
        daemons.append(daemon := ForkedDaemon.run(sandbox, *QUICK))
        await sandbox.wait_for_pods("web", 3)
        [retried] = logged(daemon, "retried")
        assert (retried["level"], retried["node"]) == ("warning", here)
        assert "topology spread" in retried["refusal"]
        assert await daemon.metric("shadowscale_retried_pods_total") == 1
        assert not logged(daemon, "backed off") + logged(daemon, "bought")


async def test_a_hold_lets_in_what_lifts_a_late_taint_and_a_standby_lifts_it_once_it_is_overdue(sandbox, start_daemon):
    setup, flags = "example.com/setup", (*QUICK, "--startup-taint=example.com/setup", "--max-node-hold-time=1s")
    sandbox.timing.startup = 3600
    await add_daemon_set(sandbox, setup)
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1)
    leader = await start_daemon(*flags)
    [node] = await eventually(lambda: held(sandbox))
    await set_taint(sandbox, node, setup, is_on=True)
    open_nodes(sandbox)
    await sandbox.wait_for_pods("agent", 1, timeout=30)
    await eventually(lambda: len(logged(leader, "held")) == 2 and held(sandbox))

    leader.kill()
    await give_the_lease_to(sandbox, "cluster-autoscaler-abc")
    standby = await start_daemon(*flags)
    await eventually(lambda: logged(standby, "lifted an overdue hold") and not held(sandbox))
    assert not logged(standby, "leading")
    await set_taint(sandbox, node, setup, is_on=False)
    await sandbox.wait_for_pods("web", 1)
