"""A stop gets through to a drain under way, and a move that nobody carries on is undone or finished."""

import pytest

from autoscaler.kube.pod_writes import patch_detached
from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, controller_of, key_of
from autoscaler.model.snapshot import Snapshot
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    EVICT_FIRST,
    PROTECTED,
    SHRINK,
    annotate_node,
    deleted_nodes,
    deploy_on,
    kept_for,
    logged,
    node_names,
    pool_state,
    ready,
    tidy,
    watch_fewest_ready,
)
from tests.daemon.test_moves import detached, victim_with
from tests.support import eventually, name_of, sample, shadowscale

RETRY = "--scale-down-delay-after-failure=1s"
STOPS = {
    "paused": ({"paused": "scale-down", "min-savng": "0.1"}, "Paused"),
    "off": ({"consolidate": "off"}, "ConsolidationOff"),
    "bad window": ({"disruption-window": "02:00-05:00 Europe/Berln"}, "MovesNotAllowed"),
    "pool": (None, "Paused"),
}


async def configure(sandbox, data):
    await sandbox.apply(make(kinds.CONFIG_MAP, "shadowscale", "kube-system", data=data))


async def stop(sandbox, how, pool="p"):
    """Returns the reason that it gives to the nodes."""
    data, code = STOPS[how]
    if data:
        await configure(sandbox, data)
    else:
        await sandbox.patch_pool(pool, {"metadata": {"annotations": {PREFIX + "paused": "true"}}})
    return code


async def resume(sandbox):
    await configure(sandbox, {})
    for pool in sandbox.world.pools.all():
        await sandbox.patch_pool(name_of(pool), {"metadata": {"annotations": {PREFIX + "paused": None}}})


async def start_unready(sandbox, app, is_so=True):
    """Whether the pods that the app makes from now on never get ready."""
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", app, {"spec": {"paused": True}})
    [name] = {owner["name"] for pod in sandbox.pods(app) if (owner := controller_of(pod))}
    template = {"metadata": {"annotations": {FAULT: "not-ready" if is_so else None}}}
    await sandbox.target.patch(kinds.REPLICA_SET, "default", name, {"spec": {"template": template}})


async def recover(sandbox, app):
    await start_unready(sandbox, app, False)
    for pod in sandbox.pods(app):
        await sandbox.target.patch(kinds.POD, "default", name_of(pod), {"metadata": {"annotations": {FAULT: None}}})


@pytest.mark.or_virtual
@pytest.mark.parametrize("how", sample(list(STOPS), quick=[0]))
async def test_a_stop_moves_no_further_pod_reattaches_and_lifts_the_taint(sandbox, start_daemon, how):
    _, victim = await victim_with(sandbox, solo=(1, {}), web=(4, {}))
    [old] = sandbox.pods("solo")
    for app in ("solo", "web"):
        await start_unready(sandbox, app)
    daemon = await start_daemon(*SHRINK, RETRY)
    await eventually(lambda: detached(sandbox) and sandbox.history.evictions)
    await kept_for(daemon, victim, await stop(sandbox, how))
    await eventually(lambda: logged(daemon, "reattached"))
    await recover(sandbox, "web")
    await tidy(sandbox)
    await eventually(lambda: list(map(key_of, sandbox.pods("solo"))) == [key_of(old)])
    assert (len(sandbox.history.evictions), deleted_nodes(sandbox), ready(sandbox, "web")) == (1, [], 4)

    await start_unready(sandbox, "solo", False)
    await resume(sandbox)
    await eventually(lambda: deleted_nodes(sandbox) == [victim])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_stop_finishes_the_move_of_a_detached_pod_whose_successor_is_ready(sandbox, start_daemon):
    home, victim = await victim_with(sandbox, solo=(1, {}))
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "solo", {"spec": {"minReadySeconds": 6}})
    fewest = watch_fewest_ready(sandbox, "solo")
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: ready(sandbox, "solo") == 2)
    await kept_for(daemon, victim, await stop(sandbox, "paused"))
    await tidy(sandbox)
    [left] = await sandbox.wait_for_pods("solo", 1)
    assert [entry["plan"] for entry in logged(daemon, "evicted")] == [""], "the drain should have ended before"
    assert (left["spec"]["nodeName"], fewest, deleted_nodes(sandbox)) == (home, {"solo": 1}, [])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_removal_on_request_obeys_a_pause_but_needs_no_consolidation(sandbox, start_daemon):
    _, victim = await victim_with(sandbox, web=(2, {}))
    await annotate_node(sandbox, victim, {PREFIX + "remove": "true"})
    code = await stop(sandbox, "paused")
    await kept_for(await start_daemon(*SHRINK, "--consolidate=off"), victim, code)
    await resume(sandbox)
    await eventually(lambda: deleted_nodes(sandbox) == [victim])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
@pytest.mark.parametrize("how", ["paused", "pool"])
async def test_a_stop_calls_a_replacement_off_and_its_evicted_pods_successor_is_still_steered(
    sandbox, start_daemon, how
):
    """A ReplicaSet that may make no pod stands for a controller that waits for the old one to end."""
    [old] = await node_names(sandbox, "dear", 1, price=4)
    await deploy_on(sandbox, "web", old, 3, annotations=EVICT_FIRST)
    await sandbox.add_pool("cheap")
    await sandbox.apply(make(kinds.QUOTA, "none", "default", spec={"hard": {"pods": "0"}}))
    sandbox.history.clear()
    daemon = await start_daemon(*SHRINK, RETRY, "--consolidate=replace")
    await eventually(lambda: sandbox.history.evictions)
    for pool in ("dear", "cheap"):
        await stop(sandbox, how, pool)
    await eventually(lambda: any(entry["phase"] == "stopping" for entry in logged(daemon, "drain progressed")))
    await sandbox.target.delete(kinds.QUOTA, "default", "none")
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "web", {"spec": {"minReadySeconds": 1}})  # Wakes it.
    [ended] = await eventually(lambda: logged(daemon, "replacement ended"))
    await tidy(sandbox)
    hosts = [pod["spec"]["nodeName"] for pod in await sandbox.wait_for_pods("web", 3)]
    assert (hosts.count(old), len(sandbox.history.evictions), deleted_nodes(sandbox)) == (2, 1, [])
    assert ("called off" in ended["problem"], len(logged(daemon, "admitted"))) == (True, 1)
    assert not [key for pool in ("dear", "cheap") for key in await pool_state(sandbox, pool) if "ackoff" in key]

    await resume(sandbox)
    await eventually(lambda: deleted_nodes(sandbox) == [old])


async def left_detached(sandbox, app, *, keep_owner=True):
    """As a leader that has died leaves them."""
    pods = sandbox.pods(app)
    for obj in pods:
        read = Snapshot()
        read.add(await sandbox.target.get(kinds.POD, "default", name_of(obj)), kinds.POD)
        await patch_detached(sandbox.target, read.pods[key_of(obj)], keep_owner=keep_owner, dry_run=False)
    await eventually(lambda: len(sandbox.pods(app)) == 2 * len(pods))
    return {key_of(pod) for pod in pods}


@pytest.mark.or_virtual
@pytest.mark.parametrize("keep_owner", sample([False, True], quick=[0]))
async def test_a_new_leader_finishes_the_moves_whose_successor_is_ready_and_undoes_the_others(
    sandbox, start_daemon, keep_owner
):
    await check_end_of_moves(sandbox, lambda: start_daemon(*SHRINK, "--consolidate=off"), keep_owner)


@pytest.mark.exhaustive
async def test_so_does_cleanup(sandbox):
    await check_end_of_moves(sandbox, lambda: shadowscale(sandbox, "cleanup"), keep_owner=True)


async def check_end_of_moves(sandbox, take_over, keep_owner):
    await victim_with(sandbox, done=(1, {}), stuck=(1, {}), half=(2, {}), guarded=(1, PROTECTED))
    for app in ("stuck", "half"):
        await start_unready(sandbox, app)
    apps = ("done", "stuck", "half", "guarded")
    old = {app: await left_detached(sandbox, app, keep_owner=keep_owner) for app in apps}
    lucky = next(pod for pod in sandbox.pods("half") if key_of(pod) not in old["half"])
    await sandbox.target.patch(kinds.POD, "default", name_of(lucky), {"metadata": {"annotations": {FAULT: None}}})
    await eventually(lambda: [ready(sandbox, app) for app in apps] == [2, 1, 3, 2])
    fewest = watch_fewest_ready(sandbox, *apps)
    await take_over()
    await eventually(lambda: not detached(sandbox) and [len(sandbox.pods(app)) for app in apps] == [1, 1, 2, 1])
    survivors = {app: len(old[app] & set(map(key_of, sandbox.pods(app)))) for app in apps[:3]}
    evicted = sorted(app for app in apps for each in sandbox.history.evictions if each.pod in old[app])
    assert (survivors, evicted) == ({"done": 0, "stuck": 1, "half": 1}, ["done", "half"])
    assert fewest == {"done": 1, "stuck": 1, "half": 2, "guarded": 1}
