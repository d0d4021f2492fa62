"""When the daemon must stand still, and that it moves on afterwards."""

import json

from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import has_taint
from autoscaler.sandbox import gardener
from tests.daemon.harness import (
    SHRINK,
    deleted_nodes,
    deploy_on,
    events,
    kept_for,
    left_pending,
    logged,
    node_names,
    pin,
    resizes,
    tidy,
)
from tests.support import eventually


async def test_nothing_changes_while_mcm_is_down_or_a_pool_is_paused(sandbox, start_daemon):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await sandbox.add_pool("big", cpu=8, paused="scale-up")
    await sandbox.stop_mcm()
    sandbox.history.clear()
    await sandbox.deploy("web", 1, "7")
    daemon = await start_daemon(*SHRINK)
    await kept_for(daemon, victim, "ProviderDown")
    await sandbox.patch_pool("p", {"metadata": {"annotations": {"shadowscale.dev/paused": "true"}}})
    await left_pending(daemon, "web")
    assert not resizes(sandbox)
    await sandbox.start_mcm()
    await kept_for(daemon, victim, "Paused")
    await left_pending(daemon, "web", "paused")
    assert not resizes(sandbox)
    for pool in ("p", "big"):
        await sandbox.patch_pool(pool, {"metadata": {"annotations": {"shadowscale.dev/paused": None}}})
    await sandbox.wait_for_pods("web", 1)
    await sandbox.wait_for_pool("p", 1)
    assert deleted_nodes(sandbox) == [victim]


async def test_nothing_is_removed_during_mass_unreadiness(sandbox, start_daemon):
    home, idle, *others = await node_names(sandbox, "p", 6, surge=5)
    await pin(sandbox, "precious", home)
    for node in others:
        await sandbox.set_ready(node, False)
    sandbox.history.clear()
    daemon = await start_daemon(*SHRINK, "--scale-down-unready-time=1s")
    await kept_for(daemon, idle, "ClusterUnhealthy")
    await eventually(lambda: events(sandbox, "ClusterUnhealthy"))
    assert not resizes(sandbox)
    for node in others[1:]:
        await sandbox.set_ready(node, True)
    await sandbox.wait_for_pool("p", 1)
    assert sorted(deleted_nodes(sandbox)) == sorted([idle, *others])


async def test_the_api_server_restarts_in_the_middle_of_a_purchase_and_a_drain(sandbox, start_daemon):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", victim)
    await sandbox.add_pool("big", cpu=8, price=3, fault="slow-boot=3s")
    sandbox.history.clear()
    await sandbox.deploy("heavy", 1, "7500m")
    daemon = await start_daemon(*SHRINK, "--node-delete-delay-after-taint=2s", "--scale-down-delay-after-failure=1s")
    await eventually(lambda: sandbox.sizes()["big"] and has_taint(sandbox.world.nodes.get(victim), DRAIN_TAINT))
    await sandbox.restart_api(down_for=2)
    await sandbox.wait_for_pods("heavy", 1)
    await sandbox.wait_for_pool("p", 1)
    await sandbox.wait_for_pods("web", 1)
    await tidy(sandbox)
    assert deleted_nodes(sandbox) == [victim]
    assert resizes(sandbox) == [("big", 0, 1), ("p", 2, 1)]
    assert logged(daemon, "watch interrupted")
    assert sandbox.plane.target.token not in daemon.log
    assert all(isinstance(json.loads(line), dict) for line in daemon.log.splitlines())


async def test_a_cluster_wakes_from_hibernation_with_a_purchase_and_a_drain_cut_short(sandbox, start_daemon):
    home, victim = await node_names(sandbox, "p", 2, low=1)
    await deploy_on(sandbox, "web", home, cpu="3")
    await sandbox.add_pool("big", cpu=8, price=3, fault="slow-boot=1h")
    await sandbox.deploy("heavy", 1, "7500m")
    flags = *SHRINK, "--node-delete-delay-after-taint=1h"
    daemon = await start_daemon(*flags)
    await eventually(lambda: sandbox.sizes()["big"] and has_taint(sandbox.world.nodes.get(victim), DRAIN_TAINT))

    # Gardener's order: the autoscaler, the machines, MCM.
    limits = {"p": (1, 10), "big": (0, 10)}
    assert await daemon.stop() == 0
    await gardener.reconcile(sandbox, limits, hibernate=True)
    await eventually(lambda: not sandbox.machines())
    await sandbox.stop_mcm()
    await sandbox.set_fault("big", "")
    sandbox.history.clear()

    # On waking, it may be up before MCM is.
    daemon = await start_daemon(*flags)
    await left_pending(daemon, "heavy")
    assert not resizes(sandbox)
    await gardener.reconcile(sandbox, limits)
    await sandbox.start_mcm()
    await sandbox.wait_for_pods("web", 1)
    await sandbox.wait_for_pods("heavy", 1)
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 1), ("big", 0, 1)]
    assert not logged(daemon, "backed off")
