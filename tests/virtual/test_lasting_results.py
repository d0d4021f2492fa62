"""Once a repack or a replacement has ended, or room is reserved, the cluster stays as it is for hours."""

import asyncio

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.options import Consolidate, Options
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.crds import CRD
from tests.daemon.harness import (
    EVICT_FIRST,
    WHOLE,
    annotate_node,
    budget,
    deleted_nodes,
    deploy_on,
    node_names,
    pin,
    pool_state,
    ready,
    resizes,
)
from tests.reservations.samples import install_crd, koordinator, reservation
from tests.support import eventually, name_of
from tests.virtual.support import HOUR, MINUTE, in_virtual_time, quiet_replica

LONG = 3 * HOUR
REPLACE = Options(consolidate=Consolidate.REPLACE)


def purchases(sandbox):
    return [(pool, before, after) for pool, before, after in resizes(sandbox) if after > before]


async def three_dear_nodes(sandbox, fault=""):
    """Their pods fill two cheap machines of 6 cpus exactly."""
    for node, app in zip(await node_names(sandbox, "dear", 3, price=2, surge=3), "abc", strict=True):
        await deploy_on(sandbox, app, node, 2, "2")
    await sandbox.add_pool("cheap", cpu=6, price=1, reserved=WHOLE, fault=fault)
    sandbox.history.clear()


@in_virtual_time
async def test_nothing_is_bought_after_a_repack(sandbox):
    home, second, third = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", second, 2)
    await deploy_on(sandbox, "db", third)
    sandbox.history.clear()
    async with quiet_replica(sandbox):
        await asyncio.sleep(LONG)
    assert (resizes(sandbox), len(sandbox.history.evictions)) == ([("p", 3, 2), ("p", 2, 1)], 3)


@in_virtual_time
async def test_a_replacement_is_not_followed_by_another(sandbox):
    await three_dear_nodes(sandbox)
    async with quiet_replica(sandbox, options=REPLACE):
        await asyncio.sleep(LONG)
    assert (sandbox.sizes(), purchases(sandbox)) == ({"dear": 0, "cheap": 2}, [("cheap", 0, 2)])
    assert len(sandbox.history.evictions) == 6


@in_virtual_time
async def test_a_replacement_that_was_delivered_in_part_cools_off_also_under_a_new_leader(sandbox):
    await three_dear_nodes(sandbox, "quota=1")
    async with quiet_replica(sandbox, options=REPLACE):
        await eventually(lambda: sandbox.history.deleted)
        await asyncio.sleep(MINUTE)
    async with quiet_replica(sandbox, options=REPLACE):
        await asyncio.sleep(45 * MINUTE)  # The first pause lasts about an hour.
    assert purchases(sandbox) == [("cheap", 0, 2)]


@in_virtual_time
async def test_pods_stay_in_the_second_best_pool_while_the_best_does_not_deliver(sandbox):
    [old] = await node_names(sandbox, "dear", 1, price=4)
    await deploy_on(sandbox, "web", old, cpu="2")
    await sandbox.add_pool("cheapest", price=1, fault="quota=0")
    await sandbox.add_pool("cheap", price=2)
    sandbox.history.clear()
    async with quiet_replica(sandbox, options=REPLACE):
        await asyncio.sleep(LONG)
    assert [step for step in resizes(sandbox) if step[0] != "cheapest"] == [("cheap", 0, 1), ("dear", 1, 0)]
    assert (len(sandbox.history.evictions), ready(sandbox, "web")) == (1, 1)


@in_virtual_time
async def test_a_node_that_could_not_be_drained_is_left_alone_while_its_neighbour_is_replaced(sandbox):
    stuck, other = await node_names(sandbox, "dear", 2, price=4)
    await deploy_on(sandbox, "stuck", stuck, cpu="3", annotations=EVICT_FIRST)
    await deploy_on(sandbox, "web", other, cpu="3")
    await annotate_node(sandbox, other, {CA_PREFIX + "scale-down-disabled": "true"})
    await sandbox.add_pool("cheap", price=1)

    async def forbid(request):
        if request.resource == "pods/eviction" and "stuck" in request.path:
            await budget(sandbox, "stuck", maxUnavailable=0)
            await asyncio.sleep(1)

    async def has_failed():
        return "drainBackoff" in await pool_state(sandbox, "dear")

    async with quiet_replica(sandbox, options=REPLACE) as leader:
        leader.target.link.before = forbid
        await eventually(has_failed)
        leader.target.link.before = None
        until = (await pool_state(sandbox, "dear"))["drainBackoff"]["until"]
        await sandbox.target.delete(kinds.BUDGET, "default", "stuck")
        await annotate_node(sandbox, other, {CA_PREFIX + "scale-down-disabled": None})
        await sandbox.wait_for_pool("dear", 0, timeout=LONG)
    assert [node for node in deleted_nodes(sandbox) if node in (stuck, other)] == [other, stuck]
    assert min(eviction.at for eviction in sandbox.history.evictions if eviction.node == stuck) >= until


@in_virtual_time
async def test_reserved_room_keeps_its_node_and_its_status_is_not_written_again(sandbox):
    await install_crd(sandbox)
    await sandbox.add_pool("p")
    await sandbox.apply(reservation("launch", 2))
    async with quiet_replica(sandbox):
        await sandbox.wait_for_pool("p", 2)
        await sandbox.deploy("web", 1, "3")
        await asyncio.sleep(10 * MINUTE)
        used = await sandbox.target.get(kinds.RESERVATION, "default", "launch")
        await asyncio.sleep(LONG)
    assert (used["status"]["unused"], resizes(sandbox)) == (1, [("p", 0, 2)])
    assert await sandbox.target.get(kinds.RESERVATION, "default", "launch") == used


@in_virtual_time
async def test_koordinators_reservations_keep_their_nodes_and_are_never_written(sandbox):
    kind = kinds.KOORDINATOR_RESERVATION
    names, versions = {"kind": kind.name, "plural": kind.plural}, [{"name": "v1alpha1", "served": True}]
    spec = {"group": kind.group, "scope": "Cluster", "names": names, "versions": versions}
    await install_crd(sandbox, kind, make(CRD, f"{kind.plural}.{kind.group}", spec=spec))
    await sandbox.add_pool("p", replicas=1)
    [held] = map(name_of, sandbox.nodes("p"))
    await sandbox.apply(koordinator("placed", {"phase": "Available", "nodeName": held}), koordinator("pending"))
    written = await sandbox.target.list(kind)
    async with quiet_replica(sandbox):
        await asyncio.sleep(LONG)
    assert (resizes(sandbox), await sandbox.target.list(kind)) == ([("p", 1, 2)], written)
