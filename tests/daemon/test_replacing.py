"""Nodes are replaced by cheaper ones, which are usable before the first pod is evicted."""

from autoscaler.sandbox.mcm.terms import phase_of
from tests.daemon.harness import (
    SHRINK,
    WHOLE,
    deleted_nodes,
    deploy_on,
    free_the_lease,
    ledger,
    logged,
    node_names,
    resizes,
    tidy,
)
from tests.support import eventually, steadily

REPLACE = (*SHRINK, "--consolidate=replace")


async def three_dear_nodes(sandbox, fault):
    """Their pods fill two cheap machines of 6 cpus exactly."""
    old = await node_names(sandbox, "dear", 3, price=2, surge=3)
    for node, app in zip(old, "abc", strict=True):
        await deploy_on(sandbox, app, node, 2, "2")
    await sandbox.add_pool("cheap", cpu=6, price=1, reserved=WHOLE, fault=fault)
    sandbox.history.clear()
    return old


async def test_three_nodes_become_two_cheaper_ones_although_the_leader_dies(sandbox, start_daemon):
    old = await three_dear_nodes(sandbox, "slow-boot=4s")
    daemon = await start_daemon(*REPLACE)
    await eventually(lambda: sandbox.sizes()["cheap"])
    daemon.kill()
    assert sorted((await ledger(sandbox, "cheap"))["replacement"]["nodes"]) == sorted(old)
    await free_the_lease(sandbox)
    daemon = await start_daemon(*REPLACE)
    await eventually(lambda: sandbox.history.evictions)
    assert [phase_of(machine) for machine in sandbox.machines("cheap")] == ["Running"] * 2
    await sandbox.wait_for_pool("dear", 0)
    for app in "abc":
        await sandbox.wait_for_pods(app, 2)
    await tidy(sandbox)
    await steadily(lambda: sandbox.sizes() == {"dear": 0, "cheap": 2}, 3)
    assert [resize for resize in resizes(sandbox) if resize[2] > resize[1]] == [("cheap", 0, 2)]
    assert sorted(deleted_nodes(sandbox)) == sorted(old)
    assert len(sandbox.history.evictions) == 6
    assert [entry["problem"] for entry in logged(daemon, "replacement ended")] == [""]


async def test_a_replacement_that_is_delivered_in_part_is_undone_and_not_tried_again(sandbox, start_daemon):
    await three_dear_nodes(sandbox, "quota=1")
    flags = *REPLACE, "--initial-node-group-backoff-duration=1s"
    daemon = await start_daemon(*flags)
    [ended] = await eventually(lambda: logged(daemon, "replacement ended"))
    assert ended["problem"] == "pool cheap did not deliver"
    await daemon.stop()
    daemon = await start_daemon(*flags)

    async def cooling_off():
        return "no replacement before" in (await daemon.get("/plan"))[1]

    await eventually(cooling_off)
    await steadily(lambda: [r for r in resizes(sandbox) if r[2] > r[1]] == [("cheap", 0, 2)], 4)
    for app in "abc":
        await sandbox.wait_for_pods(app, 2)
    deleted_nodes(sandbox)
