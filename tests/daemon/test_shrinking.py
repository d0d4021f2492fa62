"""Only the intended machine is removed, and only once. The victim is never the oldest, which MCM would pick itself."""

import asyncio

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, key_of
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import REMOVE_ANNOTATION, has_taint
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import pod_template, workload
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    EVICT_FIRST,
    PROTECTED,
    SHRINK,
    annotate_node,
    budget,
    deleted_nodes,
    deploy_on,
    events,
    keeps_every_node,
    kept_for,
    logged,
    node_names,
    pin,
    pool_state,
    renewals,
    resizes,
    tidy,
)
from tests.support import eventually, name_of, sample

SLOW_DELETE = "slow-delete=2s"


async def home_and_victim(sandbox, **settings):
    home, victim = await node_names(sandbox, "p", 2, **settings)
    await pin(sandbox, "precious", home)
    await sandbox.set_fault("p", SLOW_DELETE)
    sandbox.history.clear()
    return home, victim


async def test_a_repack_evicts_within_its_budget_and_buys_nothing_afterwards(sandbox, start_daemon):
    home, second, third = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home)
    await sandbox.apply(workload(kinds.DAEMON_SET, pod_template("agent", "100m")))
    await deploy_on(sandbox, "web", second, 2, annotations={FAULT: "slow-stop=1s"})
    await deploy_on(sandbox, "db", third)
    await budget(sandbox, "web", minAvailable=0)
    await sandbox.set_fault("p", SLOW_DELETE)
    sandbox.history.clear()
    target, control = await gardener.kubeconfigs(sandbox)
    daemon = await start_daemon(*SHRINK, target=target, control=control)
    await sandbox.wait_for_pool("p", 1)
    pods = await sandbox.wait_for_pods("web", 2) + await sandbox.wait_for_pods("db", 1)
    await tidy(sandbox)
    await keeps_every_node(sandbox, daemon)
    assert resizes(sandbox) == [("p", 3, 2), ("p", 2, 1)]
    assert sorted(deleted_nodes(sandbox)) == sorted([second, third])
    assert {pod["spec"]["nodeName"] for pod in pods} == {home}
    moved = [eviction for eviction in sandbox.history.evictions if "agent" not in eviction.pod]
    assert len(moved) == 3, "a pod went to the node that was next, and was evicted again"
    assert len(sandbox.history.evictions) == 5
    assert len(await events(sandbox, "ScaleDown", "Pod")) == 3
    assert not logged(daemon, "failed")


@pytest.mark.or_virtual
@pytest.mark.parametrize("version", sample(["v0.60.2", "v0.61.2", "v0.61.3", "v0.62.1"], quick=[3]))
async def test_each_release_of_mcm_deletes_the_named_machine(sandbox, start_daemon, version):
    await sandbox.set_mcm_version(version)
    _, victim = await home_and_victim(sandbox)
    sandbox.timing.write_gap = 0.3
    await start_daemon(*SHRINK)
    await eventually(lambda: sandbox.history.deleted)
    await sandbox.wait_for_pool("p", 1)
    assert deleted_nodes(sandbox) == [victim]
    assert sandbox.history.created == [], "MCM made a throw-away machine"
    assert resizes(sandbox) == [("p", 2, 1)]


async def test_nothing_is_decremented_where_mcm_might_pick_another_machine(sandbox, start_daemon):
    await sandbox.set_mcm_version("v0.55.1")
    _, victim = await home_and_victim(sandbox)
    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, victim, "CannotTarget", "v0.55.1")
    await annotate_node(sandbox, victim, {"node.machine.sapcloud.io/preserve": "now"})
    await sandbox.set_mcm_version("v0.62.1")
    await kept_for(daemon, victim, "CannotTarget", "is preserved")
    assert not resizes(sandbox)


@pytest.mark.parametrize("moment", ["nodes 1", "machines 1"], ids=["after the taint", "just before the decrement"])
async def test_a_protected_pod_that_lands_in_the_middle_of_a_removal_survives(sandbox, relay, start_relayed, moment):
    _, victim = await home_and_victim(sandbox)

    async def land(call):
        if call.scales and relay.writes()[-1:] == [moment] and not sandbox.pods("late"):
            await pin(sandbox, "late", victim, annotations=PROTECTED)

    relay.after = land
    daemon = await start_relayed(*SHRINK, "--max-bulk-soft-taint-count=0")  # The first write is then the drain's.
    [undone] = await eventually(lambda: logged(daemon, "drain undone"))
    await tidy(sandbox)
    assert "default/late" in undone["reason"]
    assert (resizes(sandbox), sandbox.history.evictions) == ([], [])
    await sandbox.wait_for_pods("late", 1)
    await eventually(lambda: events(sandbox, "ScaleDownFailed", "Node"))


async def test_a_drain_that_a_budget_blocks_is_undone(sandbox, relay, start_relayed):
    _, victim = await home_and_victim(sandbox)
    await deploy_on(sandbox, "web", victim, annotations=EVICT_FIRST)

    async def forbid(call):
        if call.resource == "pods/eviction":
            await budget(sandbox, "web", maxUnavailable=0)
            await asyncio.sleep(0.5)

    relay.before = forbid
    daemon = await start_relayed(*SHRINK, "--max-pod-eviction-time=1s")
    await eventually(lambda: logged(daemon, "drain undone"))
    await tidy(sandbox)
    await kept_for(daemon, victim, "NotEnoughPdb", "not tried again before")
    assert (resizes(sandbox), sandbox.history.evictions) == ([], [])
    await eventually(lambda: events(sandbox, "ScaleDownFailed", "Pod"))


async def test_an_evicted_pod_whose_room_is_taken_gets_its_node_back_instead_of_a_new_one(
    sandbox, relay, start_relayed
):
    home, victim = await home_and_victim(sandbox)
    await deploy_on(sandbox, "web", victim, cpu="2", annotations=EVICT_FIRST)

    async def take_the_room(call):
        if call.resource == "pods/eviction":
            await pin(sandbox, "intruder", home, "3")

    relay.before = take_the_room
    daemon = await start_relayed(*SHRINK)
    [undone] = await eventually(lambda: logged(daemon, "drain undone"))
    [pod] = await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert undone["reason"].startswith("NoPlaceToMovePods")
    assert (pod["spec"]["nodeName"], resizes(sandbox)) == (victim, [])


async def test_a_deletion_that_takes_long_is_decremented_once_and_never_freezes_the_pool(sandbox, start_daemon):
    home, *victims = await node_names(sandbox, "p", 3, surge=0)
    await pin(sandbox, "precious", home)
    await sandbox.set_fault("p", "slow-delete=1h")
    sandbox.history.clear()
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: sandbox.history.deleted)
    await daemon.stop()
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: logged(daemon, "planned"))
    await renewals(sandbox, 2)
    assert resizes(sandbox) == [("p", 3, 2)]
    assert has_taint(sandbox.world.nodes.get(deleted_nodes(sandbox)[0]), DRAIN_TAINT)
    await sandbox.set_fault("p", "")
    sandbox.advance(3600)
    await sandbox.wait_for_pool("p", 1)
    assert sorted(deleted_nodes(sandbox)) == sorted(victims)
    assert resizes(sandbox) == [("p", 3, 2), ("p", 2, 1)]


@pytest.mark.parametrize("version", sample(["v0.60.2", "v0.61.2", "v0.62.1"], quick=[0]))
async def test_shrinking_then_growing_while_mcm_is_silently_stopped_strands_nothing(sandbox, start_daemon, version):
    await sandbox.set_mcm_version(version)  # Each would keep the drained machine if it never saw the lower size.
    home, victim = await home_and_victim(sandbox)
    await sandbox.stop_mcm(silently=True)
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: logged(daemon, "removed"))
    await sandbox.deploy("web", 1, "4")
    await eventually(lambda: logged(daemon, "postponed"))
    assert resizes(sandbox) == [("p", 2, 1)]
    await sandbox.start_mcm()
    [pod] = await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert deleted_nodes(sandbox) == [victim]
    assert pod["spec"]["nodeName"] not in (home, victim)
    assert resizes(sandbox) == [("p", 2, 1), ("p", 1, 2)]


async def test_a_rollout_is_left_alone(sandbox, start_daemon):
    _, victim = await home_and_victim(sandbox)
    await sandbox.set_fault("p", "slow-boot=1h")
    await gardener.roll(sandbox, "p")
    await eventually(lambda: len(sandbox.machines("p")) == 3)
    # MCM's annotation would keep the node too. This is about the pool.
    sandbox.steps.deployments.pause()
    await annotate_node(sandbox, victim, {CA_PREFIX + "scale-down-disabled": None})
    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, victim, "Rollout")
    assert not resizes(sandbox) and not sandbox.history.deleted


async def test_timers_belong_to_their_pool_and_a_request_skips_them(sandbox, start_daemon):
    home, idle = await home_and_victim(sandbox)
    patient = {"autoscaler.gardener.cloud/scale-down-unneeded-time": "1h0m0s"}
    other = {"key": "other", "effect": "NoSchedule"}
    await sandbox.add_pool("patient", replicas=1, zone="b", annotations=patient, taints=[other], high=1)
    await sandbox.add_pool("busy", cpu=8, price=2)
    await sandbox.deploy("big", 1, "7")
    daemon = await start_daemon(*SHRINK, "--scale-down-delay-after-add=1h")
    await sandbox.wait_for_pods("big", 1)
    await sandbox.scale("big", 0)
    [waiting], [grown] = ([name_of(node) for node in sandbox.nodes(pool)] for pool in ("patient", "busy"))
    await sandbox.wait_for_pool("p", 1)
    await kept_for(daemon, waiting, "NotUnneededLongEnough", "it goes at")
    await kept_for(daemon, grown, "RecentlyChanged", "pool busy grew")
    assert deleted_nodes(sandbox) == [idle]
    for node in (waiting, grown, home):
        await annotate_node(sandbox, node, {REMOVE_ANNOTATION: "true"})
    await eventually(lambda: sandbox.sizes() == {"p": 1, "patient": 0, "busy": 0})
    await kept_for(daemon, home, "NotReplicated", "default/precious")


async def test_an_evicted_pod_gets_its_own_grace_period(sandbox, start_daemon):
    _, victim = await home_and_victim(sandbox)
    [pod] = await deploy_on(
        sandbox, "web", victim, annotations={FAULT: "slow-stop=1h"}, terminationGracePeriodSeconds=900
    )
    await start_daemon(*SHRINK)
    await eventually(lambda: sandbox.history.evictions)
    grace = await eventually(lambda: sandbox.world.pods.get(key_of(pod))["metadata"].get("deletionGracePeriodSeconds"))
    assert (grace, resizes(sandbox)) == (900, [])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_idle_nodes_that_wait_for_mcm_serve_the_load_that_returns_in_a_stock_out(sandbox, start_daemon):
    nodes = await node_names(sandbox, "p", 6, surge=1)
    await sandbox.set_fault("p", "slow-delete=1h,stock-out")
    sandbox.history.clear()
    await start_daemon(*SHRINK)
    await eventually(lambda: len(sandbox.history.deleted) == 2)
    await sandbox.deploy("web", 4, "3")
    pods = await sandbox.wait_for_pods("web", 4)
    assert {pod["spec"]["nodeName"] for pod in pods} == set(nodes) - set(deleted_nodes(sandbox))
    assert resizes(sandbox) == [("p", 6, 5), ("p", 5, 4)]


@pytest.mark.or_virtual
@pytest.mark.parametrize(
    "delay", sample(["300ms", "1h"], quick=[0]), ids=["while its deletion is delayed", "just after the taint"]
)
async def test_a_tainted_idle_node_is_given_back_to_a_pending_pod(sandbox, start_daemon, delay):
    _, victim = await home_and_victim(sandbox)
    await annotate_node(sandbox, victim, {f"delay-deletion.{CA_PREFIX}backup": "true"})
    daemon = await start_daemon(*SHRINK, f"--node-delete-delay-after-taint={delay}")
    await eventually(lambda: has_taint(sandbox.world.nodes.get(victim), DRAIN_TAINT))
    await eventually(lambda: delay == "1h" or logged(daemon, "drain started"))
    await sandbox.deploy("web", 1, "4")
    [pod] = await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert (pod["spec"]["nodeName"], resizes(sandbox)) == (victim, [])
    assert await pool_state(sandbox, "p") == {}, "giving a node back takes no write of the pool state"
