"""A request that fails at the worst moment takes no workload down. tests/virtual/test_unknown_answers.py has more."""

import pytest
from aiohttp import web

from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of
from autoscaler.model.marks import MOVING
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    EVICT_FIRST,
    SHRINK,
    deleted_nodes,
    free_the_lease,
    kept_for,
    logged,
    published,
    ready,
    resizes,
    watch_fewest_ready,
)
from tests.daemon.test_moves import victim_with
from tests.support import eventually, name_of

RETRY = "--scale-down-delay-after-failure=1s"


async def set_fault(sandbox, pods, fault):
    for pod in pods:
        await sandbox.target.patch(kinds.POD, "default", name_of(pod), {"metadata": {"annotations": {FAULT: fault}}})


async def test_lost_answers_and_a_failed_dry_run_change_nothing_but_the_pace(sandbox, relay, start_relayed):
    _, victim = await victim_with(sandbox, solo=(1, {}), shy=(2, EVICT_FIRST))
    fewest, failed = watch_fewest_ready(sandbox, "solo", "shy"), []

    async def fail_dry_runs(call):
        if "dryRun" in call.url.query and len(failed) < 2:
            failed.append(call)
            return web.json_response({"kind": "Status", "message": "a webhook is down"}, status=500)
        return None

    async def lose(call):
        return call.scales and call.resource in ("pods", "pods/eviction", "machinedeployments")

    relay.answers["pods"], relay.after = fail_dry_runs, lose
    daemon = await start_relayed(*SHRINK, RETRY)
    await eventually(lambda: sandbox.history.deleted)
    assert (fewest, ready(sandbox, "shy"), deleted_nodes(sandbox)) == ({"solo": 1, "shy": 1}, 2, [victim])
    await eventually(lambda: logged(daemon, "removed"))
    counts = [len(logged(daemon, event)) for event in ("detached", "evicted", "removed", "drain undone")]
    assert (len(failed), counts) == (2, [1, 3, 1, 0])


async def test_pods_that_turn_ready_just_before_their_eviction_take_turns(sandbox, relay, start_relayed):
    await victim_with(sandbox, web=(4, {}))
    old, fewest = sandbox.pods("web"), {}
    await set_fault(sandbox, old, "not-ready")
    await eventually(lambda: ready(sandbox, "web") == 0)

    async def recover(call):
        if call.resource == "pods/eviction" and not fewest:
            await set_fault(sandbox, old, None)
            await eventually(lambda: ready(sandbox, "web") == 4)
            fewest["since"] = watch_fewest_ready(sandbox, "web")

    relay.before = recover
    await start_relayed(*SHRINK)
    await eventually(lambda: sandbox.history.deleted)
    statuses = [call.status for call in relay.calls if call.resource == "pods/eviction"]
    assert (statuses, fewest["since"]["web"] >= 3) == ([409, 201, 201, 201, 201], True)


async def test_a_new_leader_keeps_the_emptied_node_until_the_successor_is_ready(sandbox, start_daemon):
    _, victim = await victim_with(sandbox, solo=(1, EVICT_FIRST))
    await sandbox.target.patch(kinds.DEPLOYMENT, "default", "solo", {"spec": {"paused": True}})
    [replica_set] = await sandbox.target.list(kinds.REPLICA_SET, "default")
    sick = {"spec": {"template": {"metadata": {"annotations": {FAULT: "not-ready"}}}}}
    await sandbox.target.patch(kinds.REPLICA_SET, "default", name_of(replica_set), sick)
    first = await start_daemon(*SHRINK)
    await eventually(lambda: sandbox.history.evictions)
    first.kill()
    await free_the_lease(sandbox)
    second = await start_daemon(*SHRINK, RETRY)
    await kept_for(second, victim, "BlockedByPod", "ready successors")
    assert [name_of(node) for node in sandbox.nodes() if MOVING in annotations_of(node)] == [victim]
    await set_fault(sandbox, await sandbox.wait_for_pods("solo", 1), None)
    await eventually(lambda: sandbox.history.deleted)
    assert (ready(sandbox, "solo"), deleted_nodes(sandbox)) == (1, [victim])


@pytest.mark.parametrize("was_made", [True, False])
async def test_a_purchase_without_an_answer_is_made_and_reported_once(sandbox, relay, start_relayed, was_made):
    await sandbox.add_pool("p")
    sent = []

    def is_first_purchase(call):
        if call.scales and '"replicas"' in call.body and not sent:
            sent.append(call)
        return bool(sent) and call is sent[0]

    async def time_out(call):
        if is_first_purchase(call):
            return web.json_response({"kind": "Status", "message": "timeout"}, status=504)
        return None

    async def lose(call):
        return is_first_purchase(call)

    if was_made:
        relay.after = lose
    else:
        relay.answers["machinedeployments"] = time_out
    daemon = await start_relayed(*SHRINK)
    await sandbox.deploy("web", 1, "3")
    await sandbox.wait_for_pods("web", 1)
    assert (len(sent), resizes(sandbox), len(logged(daemon, "bought"))) == (1, [("p", 0, 1)], 1)


async def test_recommend_only_proves_a_drain_and_says_what_it_assumes(sandbox, relay, start_relayed):
    _, victim = await victim_with(sandbox, web=(2, EVICT_FIRST))
    sick = sandbox.pods("web")[:1]
    await set_fault(sandbox, sick, "not-ready")
    await eventually(lambda: ready(sandbox, "web") == 1)
    daemon = await start_relayed(*SHRINK, "--scale-down-delay-after-failure=2s", "--recommend-only")
    await kept_for(daemon, victim, "BlockedByPod", "too few ready pods")
    await set_fault(sandbox, sick, None)

    async def is_recommended():
        return [removal["node"] for removal in (await published(daemon)).get("remove", ())] == [victim]

    await eventually(is_recommended)
    assert [call for call in relay.calls if call.method != "GET"] == []
    assert "permissions of our manifests are assumed" in logged(daemon, "recommending only")[0]["note"]
