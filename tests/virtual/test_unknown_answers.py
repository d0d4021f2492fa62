"""Requests that fail, lose their answer or land late, each at its worst moment. All timers have their defaults."""

import asyncio

import pytest

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds, marks
from autoscaler.model.kinds import annotations_of
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.runtime import journal
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    EVICT_FIRST,
    deleted_nodes,
    deploy_on,
    node_names,
    pin,
    ready,
    resizes,
    watch_fewest_ready,
)
from tests.support import eventually, name_of
from tests.virtual.support import in_virtual_time
from tests.virtual.test_controllers import MINUTE, replica

HOUR = 60 * MINUTE
SLOW = {FAULT: "slow-start=5m"}


async def node_with(sandbox, count, annotations=None):
    """A node with so many pods of `web`, which another has room for."""
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", node, count, "100m", annotations=annotations or {})
    await eventually(lambda: ready(sandbox, "web") == count, timeout=10 * MINUTE)
    sandbox.history.clear()
    return node


def is_resize(request):
    return request.method == "PATCH" and request.resource == "machinedeployments" and "spec" in request.body


@pytest.mark.parametrize("failing", ["dry run", "resourcequotas", "networkpolicies", "deployments"])
@in_virtual_time
async def test_a_single_replica_is_not_evicted_because_a_question_fails(sandbox, failing):
    node = await node_with(sandbox, 1)
    fewest = watch_fewest_ready(sandbox, "web")

    async def fail(request):
        if not request.watch and (request.is_dry_run if failing == "dry run" else request.resource == failing):
            raise ApiError(500, "out of order")

    async with replica(sandbox) as leader:
        leader.target.link.before = fail
        await asyncio.sleep(2 * HOUR)
        assert (sandbox.history.evictions, leader.events(journal.DrainStarted)) == ([], [])
        leader.target.link.before = None
        await sandbox.wait_for_pool("p", 1, timeout=HOUR)
    assert (fewest, deleted_nodes(sandbox)) == ({"web": 1}, [node])


@in_virtual_time
async def test_evictions_whose_answers_are_lost_still_take_turns_and_are_reported_once(sandbox):
    await node_with(sandbox, 3, SLOW | EVICT_FIRST)
    fewest = watch_fewest_ready(sandbox, "web")
    async with replica(sandbox) as leader:
        for _ in range(3):
            leader.target.link.lose_next_answer("pods/eviction")
        await eventually(lambda: sandbox.history.deleted, timeout=2 * HOUR)
        assert (fewest, ready(sandbox, "web"), len(leader.events(journal.Evicted))) == ({"web": 2}, 3, 3)


@pytest.mark.parametrize("delay", [0, 45])
@in_virtual_time
async def test_a_deletion_without_an_answer_is_reported_as_what_it_was(sandbox, delay):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)

    async def slow(request):
        request.delay = delay * is_resize(request)

    async def lose(request):
        return is_resize(request)

    async with replica(sandbox) as leader:
        leader.control.link.before, leader.control.link.after = slow, lose
        await asyncio.sleep(HOUR)
        assert ([each.node for each in leader.events(journal.Removed)], deleted_nodes(sandbox)) == ([node], [node])
        assert leader.events(journal.DrainUndone) == []


@pytest.mark.parametrize("then", ["goes on", "is killed"])
@in_virtual_time
async def test_a_purchase_that_lands_late_is_not_made_again_in_another_pool(sandbox, then):
    await sandbox.add_pool("first")
    await sandbox.add_pool("second", price=2)
    sent = asyncio.Event()

    async def slow(request):
        if is_resize(request) and not sent.is_set():
            request.delay = 50
            sent.set()

    async with replica(sandbox) as leader:
        leader.control.link.before = slow
        await sandbox.deploy("web", 1, "3")
        await sent.wait()
        await sandbox.patch_pool("second", {"metadata": {"annotations": {kinds.PREFIX + "price": "0.5"}}})
        if then == "is killed":
            await leader.kill()
        async with replica(sandbox):
            await asyncio.sleep(10 * MINUTE)
    assert (len(resizes(sandbox)), ready(sandbox, "web")) == (1, 1)


@in_virtual_time
async def test_a_pool_whose_writes_fail_holds_up_only_its_own_pods(sandbox):
    for name in ("broken", "sound"):
        await sandbox.add_pool(name, labels={"only": name})

    async def fail(request):
        if request.method == "PATCH" and request.path.endswith("machinedeployments/broken"):
            raise ApiError(500, "its webhook is down")

    async with replica(sandbox, options=Options(max_nodes_total=2)) as leader:
        leader.control.link.before = fail
        await sandbox.deploy("first", 1, "3", nodeSelector={"only": "broken"})
        await asyncio.sleep(20)
        await sandbox.deploy("second", 2, "3", nodeSelector={"only": "sound"})
        await asyncio.sleep(MINUTE)
        assert sandbox.sizes() == {"broken": 0, "sound": 1}  # The purchase in doubt counts towards the limit.


@in_virtual_time
async def test_a_new_leader_keeps_an_emptied_node_until_the_successor_is_ready(sandbox):
    node = await node_with(sandbox, 1, {FAULT: "slow-start=8m"} | EVICT_FIRST)
    async with replica(sandbox) as leader:
        await eventually(lambda: sandbox.history.evictions, timeout=HOUR)
        await leader.kill()
    async with replica(sandbox, timing=Timing(unneeded_time=MINUTE)) as leader:
        await asyncio.sleep(5 * MINUTE)
        assert "ready successors" in leader.daemon.plans.published.plan.kept[node].message
        await eventually(lambda: sandbox.history.deleted, timeout=5 * MINUTE)
        assert ready(sandbox, "web") == 1


@in_virtual_time
async def test_a_note_of_moves_that_cannot_be_read_keeps_the_node_for_the_longest_wait(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    notes = {marks.MOVING: "{", kinds.PREFIX + "remove": "true"}
    await sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"annotations": notes}})
    async with replica(sandbox):
        await asyncio.sleep(9 * MINUTE)
        assert sandbox.sizes() == {"p": 2}
        await sandbox.wait_for_pool("p", 1, timeout=3 * MINUTE)


@in_virtual_time
async def test_a_leader_that_stops_does_not_attach_a_pod_again_that_it_has_evicted(sandbox):
    await node_with(sandbox, 1, {FAULT: "slow-stop=20s"})
    [old] = sandbox.pods("web")
    fewest, evicted = watch_fewest_ready(sandbox, "web"), asyncio.Event()

    async def lag(request):
        if request.resource == "pods/eviction":
            leader.target.link.lag_watches(20, "pods")
            request.delay = 3
            evicted.set()

    async with replica(sandbox) as leader:
        leader.target.link.before = lag
        await evicted.wait()
        await asyncio.sleep(1)
    await asyncio.sleep(MINUTE)
    assert (fewest, leader.events(journal.Reattached)) == ({"web": 1}, [])
    assert name_of(old) not in map(name_of, sandbox.pods("web"))


@in_virtual_time
async def test_recommend_only_recommends_no_removal_that_the_daemon_would_refuse_and_sends_no_write(sandbox):
    home, node, empty = await node_names(sandbox, "p", 3, surge=3)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "solo", node, cpu="100m")
    [_, sick] = await deploy_on(sandbox, "web", node, 2, "100m", annotations=EVICT_FIRST)
    await sandbox.target.patch(kinds.POD, "default", name_of(sick), {"metadata": {"annotations": {FAULT: "not-ready"}}})
    await eventually(lambda: ready(sandbox, "web") == 1)
    recommended, refusals, writes = set(), set(), []

    def note(event):
        if isinstance(event, journal.Planned):
            recommended.update(removal.node for removal in event.plan.remove)
            refusals.update(why.message.partition(" to spare")[0] for why in event.plan.kept.values())

    async with replica(sandbox, recommend_only=True) as daemon:
        daemon.target.write_guard = lambda: writes.append(1)
        daemon.daemon.journal.subscribe(note)
        await asyncio.sleep(2 * HOUR)
    assert (recommended, writes, daemon.events(journal.Errored)) == ({empty}, [], [])
    assert "Deployment default/web has too few ready pods" in refusals
    assert not any(marks.MOVING in annotations_of(each) for each in sandbox.nodes())


@in_virtual_time
async def test_a_pod_that_turns_unready_while_an_answer_is_on_its_way_counts(sandbox):
    await node_with(sandbox, 4, SLOW | EVICT_FIRST)
    last, struck = name_of(sandbox.pods("web")[-1]), []

    async def answer_slowly(request):
        if (
            request.resource == "pods"
            and "/namespaces/default/" in request.path
            and request.method == "GET"
            and not struck
        ):
            struck.append(True)
            await sandbox.target.patch(kinds.POD, "default", last, {"metadata": {"annotations": {FAULT: "not-ready"}}})
            await asyncio.sleep(20)

    fewest = watch_fewest_ready(sandbox, "web")
    async with replica(sandbox) as leader:
        leader.target.link.after = answer_slowly
        await asyncio.sleep(2 * HOUR)
    assert (struck, fewest) == ([True], {"web": 3})


@in_virtual_time
async def test_a_pod_that_lands_while_the_last_look_is_on_its_way_keeps_the_node(sandbox):
    home, node = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    looks = []

    async def answer_slowly(request):
        if (request.method, request.path, request.watch) == ("GET", "/api/v1/pods", False):
            looks.append(request)
            if len(looks) == 3:
                await pin(sandbox, "latecomer", node)
                await asyncio.sleep(20)

    async with replica(sandbox) as leader:
        await asyncio.sleep(MINUTE)
        leader.target.link.after = answer_slowly
        await asyncio.sleep(HOUR)
    assert (len(looks), deleted_nodes(sandbox)) == (3, [])
