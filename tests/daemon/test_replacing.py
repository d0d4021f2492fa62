"""Nodes are replaced by cheaper ones, which are usable before the first pod is evicted."""

import asyncio

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.sandbox import gardener
from autoscaler.sandbox.mcm.terms import phase_of
from tests.daemon.harness import (
    EVICT_FIRST,
    SAFE_TO_EVICT,
    SHRINK,
    WHOLE,
    admitted,
    annotate_node,
    budget,
    deleted_nodes,
    deploy_on,
    free_the_lease,
    keeps_every_node,
    logged,
    node_names,
    pool_state,
    resizes,
    tidy,
)
from tests.support import eventually, sample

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
    assert sorted((await pool_state(sandbox, "cheap"))["replacement"]["nodes"]) == sorted(old)
    await free_the_lease(sandbox)
    daemon = await start_daemon(*REPLACE)
    await eventually(lambda: sandbox.history.evictions)
    assert [phase_of(machine) for machine in sandbox.machines("cheap")] == ["Running"] * 2
    await sandbox.wait_for_pool("dear", 0)
    for app in "abc":
        await sandbox.wait_for_pods(app, 2)
    await tidy(sandbox)
    await keeps_every_node(sandbox, daemon)
    assert sandbox.sizes() == {"dear": 0, "cheap": 2}
    assert [resize for resize in resizes(sandbox) if resize[2] > resize[1]] == [("cheap", 0, 2)]
    assert sorted(deleted_nodes(sandbox)) == sorted(old)
    assert len(sandbox.history.evictions) == 6
    assert [entry["problem"] for entry in logged(daemon, "replacement ended")] == [""]
    assert len(admitted(sandbox)) == 6


@pytest.mark.parametrize("way", sample(["exact", "nominate", "gardener"], quick=[0, 2]))
async def test_successors_fill_the_new_nodes_exactly_in_each_way_of_handing_over(sandbox, start_daemon, way):
    old = await node_names(sandbox, "dear", 4, price=2, surge=4)
    for node, (app, count, cpu) in zip(old, [("a", 2, "1"), ("b", 1, "4"), ("c", 1, "3"), ("d", 1, "3")], strict=True):
        await deploy_on(sandbox, app, node, count, cpu, annotations=SAFE_TO_EVICT)
    await sandbox.add_pool("cheap", cpu=6, price=0.5, reserved=WHOLE)
    sandbox.history.clear()
    flags = *REPLACE, "--scale-down-utilization-threshold=1.1", f"--hand-over={way.replace('gardener', 'exact')}"
    roles = (
        dict(zip(("target", "control"), await gardener.kubeconfigs(sandbox), strict=True)) if way == "gardener" else {}
    )
    daemon = await start_daemon(*flags, **roles)
    await sandbox.wait_for_pool("dear", 0)
    await eventually(lambda: [pod["status"]["phase"] for pod in sandbox.pods()] == ["Running"] * 5)
    await tidy(sandbox)
    assert sandbox.sizes() == {"dear": 0, "cheap": 2}
    assert [entry["problem"] for entry in logged(daemon, "replacement ended")] == [""]
    released = [len(entry["nodes"]) for entry in logged(daemon, "released")]
    assert (released, bool(admitted(sandbox))) == {
        "exact": ([2], True),
        "gardener": ([1, 1], False),
        "nominate": ([], False),
    }[way]


async def test_a_replacement_that_is_delivered_in_part_is_ended_and_not_tried_again(sandbox, start_daemon):
    old = await three_dear_nodes(sandbox, "quota=1")
    flags = *REPLACE, "--initial-node-group-backoff-duration=1s"
    daemon = await start_daemon(*flags)
    [ended] = await eventually(lambda: logged(daemon, "replacement ended"))
    assert ended["problem"] == "pool cheap did not deliver"
    await daemon.stop()
    daemon = await start_daemon(*flags)

    async def cooling_off():
        return "no replacement before" in (await daemon.get("/plan"))[1]

    await eventually(cooling_off)
    # The one machine that came is paid for, and takes the pods of one old node. The other two stay.
    await sandbox.wait_for_pool("dear", 2)
    for app in "abc":
        await sandbox.wait_for_pods(app, 2)
    await keeps_every_node(sandbox, daemon)
    assert [resize for resize in resizes(sandbox) if resize[2] > resize[1]] == [("cheap", 0, 2)]
    assert sandbox.sizes() == {"dear": 2, "cheap": 1}
    assert len(set(old) & set(deleted_nodes(sandbox))) == 1


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_pool_that_fails_a_replacement_does_not_stop_one_from_another_pool(sandbox, start_daemon):
    [old] = await node_names(sandbox, "dear", 1, price=4)
    await deploy_on(sandbox, "web", old, cpu="2")
    await sandbox.add_pool("cheapest", price=1, fault="quota=0")
    await sandbox.add_pool("cheap", price=2)
    daemon = await start_daemon(*REPLACE, "--initial-node-group-backoff-duration=1s")
    await eventually(lambda: len(logged(daemon, "replacement ended")) == 2)
    await sandbox.wait_for_pods("web", 1)
    await keeps_every_node(sandbox, daemon)
    assert sandbox.sizes() == {"dear": 0, "cheapest": 0, "cheap": 1}
    assert [entry["problem"] for entry in logged(daemon, "replacement ended")] == ["pool cheapest did not deliver", ""]


async def test_a_node_that_cannot_be_drained_is_the_only_one_that_is_not_replaced_again(sandbox, relay, start_relayed):
    stuck, other = await node_names(sandbox, "dear", 2, price=4)
    await deploy_on(sandbox, "stuck", stuck, cpu="3", annotations=EVICT_FIRST)
    await deploy_on(sandbox, "web", other, cpu="3")
    await annotate_node(sandbox, other, {CA_PREFIX + "scale-down-disabled": "true"})
    await sandbox.add_pool("cheap", price=1)

    async def forbid(call):
        if call.resource == "pods/eviction" and "stuck" in call.body:
            await budget(sandbox, "stuck", maxUnavailable=0)
            await asyncio.sleep(0.5)

    relay.before = forbid
    daemon = await start_relayed(*REPLACE, "--max-pod-eviction-time=1s", "--scale-down-unused-time=1s")
    await eventually(lambda: logged(daemon, "replacement ended"))
    assert (await pool_state(sandbox, "dear"))["drainBackoff"]["nodes"] == [stuck]
    await sandbox.wait_for_pool("cheap", 0)
    await sandbox.target.delete(kinds.BUDGET, "default", "stuck")
    await annotate_node(sandbox, other, {CA_PREFIX + "scale-down-disabled": None})
    await eventually(lambda: other in deleted_nodes(sandbox))
    await keeps_every_node(sandbox, daemon)
    assert sandbox.sizes() == {"dear": 1, "cheap": 1}
