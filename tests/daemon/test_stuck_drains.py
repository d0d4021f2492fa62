"""Drains that could go round in circles, or wait for what does not concern them."""

import asyncio

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, key_of, labels_of
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.runtime import journal
from autoscaler.sandbox.builders import MCM, make
from autoscaler.sandbox.faults import FAULT
from tests.daemon.harness import (
    EVICT_FIRST,
    QUICK,
    SHRINK,
    annotate_node,
    deleted_nodes,
    deploy_on,
    events,
    kept_for,
    logged,
    node_names,
    pin,
    ready,
    resizes,
    watch_fewest_ready,
)
from tests.daemon.test_stops import RETRY, start_unready
from tests.support import eventually, name_of, sample
from tests.virtual.support import HOUR, MINUTE, in_virtual_time, quiet_replica

HAS_HASH = {"matchExpressions": [{"key": "pod-template-hash", "operator": "Exists"}]}
SELECTS_ON_HASH = make(kinds.NETWORK_POLICY, "by-hash", "default", spec={"podSelector": HAS_HASH})
"""It forbids a surge, and no plan can see it."""


@pytest.mark.or_virtual
@pytest.mark.parametrize("notes", sample([{}, EVICT_FIRST], quick=[0]), ids=str)
async def test_the_node_with_mcms_own_pod_drains(sandbox, start_daemon, notes):
    [victim] = await node_names(sandbox, "p", 1)
    spec = {"nodeName": None}
    template = {"metadata": {"annotations": {FAULT: "slow-start=2s", **notes}}, "spec": spec}
    await sandbox.control.patch(kinds.DEPLOYMENT, sandbox.namespace, MCM, {"spec": {"template": template}})

    def hosts():
        return [pod["spec"].get("nodeName") for pod in sandbox.world.pods.all() if labels_of(pod).get("app") == MCM]

    await eventually(lambda: hosts() == [victim])
    await deploy_on(sandbox, "web", victim, 2, "100m")
    [home] = await node_names(sandbox, "q", 1)
    await pin(sandbox, "precious", home)
    daemon = await start_daemon(*SHRINK)
    await eventually(lambda: deleted_nodes(sandbox) == [victim])
    assert (hosts(), logged(daemon, "drain undone")) == ([home], [])


@pytest.mark.or_virtual
@pytest.mark.exhaustive
@pytest.mark.parametrize("empty_nodes", [2, 0])
async def test_a_requested_removal_waits_for_no_timer_beside_a_cheaper_pool(sandbox, start_daemon, empty_nodes):
    """Its pods go to an empty node, or else to a new one."""
    busy, *_ = await node_names(sandbox, "dear", 1 + empty_nodes, price=4, surge=2)
    await deploy_on(sandbox, "web", busy, 3)
    await sandbox.add_pool("cheap")
    await start_daemon(*QUICK, "--consolidate=replace", "--node-delete-delay-after-taint=300ms")
    await annotate_node(sandbox, busy, {PREFIX + "remove": "true"})
    await eventually(lambda: deleted_nodes(sandbox) == [busy], timeout=2 * MINUTE)
    assert sandbox.sizes().get("cheap", 0) == (0 if empty_nodes else 1)


@pytest.mark.or_virtual
@pytest.mark.exhaustive
async def test_a_refused_surge_means_a_gap_only_off_a_node_under_half_full_and_we_say_so(sandbox, start_daemon):
    home, light, heavy = await node_names(sandbox, "p", 3)
    await pin(sandbox, "precious", home, "0")
    await deploy_on(sandbox, "small", light, cpu="1")
    await deploy_on(sandbox, "large", heavy, cpu="2")
    await sandbox.apply(SELECTS_ON_HASH)
    daemon = await start_daemon(*SHRINK, RETRY)
    await eventually(lambda: deleted_nodes(sandbox) == [light])
    await kept_for(daemon, heavy, "WouldLeaveGap", "default/large")
    [evicted], [event] = logged(daemon, "evicted"), await eventually(lambda: events(sandbox, "ScaleDownGap"))
    assert "Deployment default/small has no ready pod" in evicted["gap"]
    assert (evicted["gap"] in event["message"], event["type"]) == (True, "Warning")

    fewest = watch_fewest_ready(sandbox, "large")
    await sandbox.target.delete(kinds.NETWORK_POLICY, "default", "by-hash")
    await eventually(lambda: deleted_nodes(sandbox) == [light, heavy])
    assert fewest == {"large": 1}


@in_virtual_time
async def test_the_first_plan_after_a_refused_surge_has_lapsed_counts_on_that_surge_again(sandbox):
    home, heavy = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home, "0")
    await deploy_on(sandbox, "large", heavy, cpu="2")
    await sandbox.apply(SELECTS_ON_HASH)
    async with quiet_replica(sandbox, timing=Timing(unneeded_time=10, delay_after_failure=10)):
        await asyncio.sleep(25)
        await sandbox.target.delete(kinds.NETWORK_POLICY, "default", "by-hash")
        assert deleted_nodes(sandbox) == []
        await eventually(lambda: deleted_nodes(sandbox) == [heavy], timeout=2 * MINUTE)


@in_virtual_time
async def test_no_replacement_is_bought_for_a_single_replica_whose_surge_would_be_refused(sandbox):
    [old] = await node_names(sandbox, "dear", 1, price=4)
    await deploy_on(sandbox, "solo", old)
    await sandbox.add_pool("cheap")
    await sandbox.apply(SELECTS_ON_HASH)
    sandbox.history.clear()
    async with quiet_replica(sandbox, options=Options(consolidate="replace")):
        await asyncio.sleep(2 * HOUR)
        assert resizes(sandbox) == []
        await sandbox.target.delete(kinds.NETWORK_POLICY, "default", "by-hash")
        await sandbox.wait_for_pool("dear", 0, timeout=3 * HOUR)


@pytest.mark.parametrize("change", sample(["template", "request", "none"], quick=[0]))
@in_virtual_time
async def test_a_drain_whose_successor_never_got_ready_is_not_tried_again_until_something_changes(sandbox, change):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "solo", victim)
    await start_unready(sandbox, "solo")
    async with quiet_replica(sandbox) as leader:
        await asyncio.sleep(3 * HOUR)
        assert len(leader.events(journal.Detached)) == 1
        assert "not tried again until that changes" in leader.daemon.plans.published.plan.kept[victim].message
        if change == "template":
            await start_unready(sandbox, "solo", False)
        elif change == "request":
            await annotate_node(sandbox, victim, {PREFIX + "remove": "true"})
        await asyncio.sleep(22 * HOUR + 20 * MINUTE if change == "none" else 40 * MINUTE)
        assert len(leader.events(journal.Detached)) == 2


@in_virtual_time
async def test_a_drain_whose_successor_was_refused_is_not_tried_again_until_a_node_would_suit_that(sandbox):
    """Only the real successors ask for a label, as if by an admission webhook. So no proof foresees their refusal."""
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    [old] = await deploy_on(sandbox, "solo", victim)
    store = sandbox.plane.target.store
    create = store.create

    def with_selector(kind, obj):
        return create(kind, obj | {"spec": obj["spec"] | {"nodeSelector": {"a": "b"}}} if kind is kinds.POD else obj)

    store.create = with_selector
    async with quiet_replica(sandbox) as leader:
        for hour in range(3):
            await asyncio.sleep(HOUR)
            await sandbox.target.patch(kinds.NODE, None, home, {"metadata": {"labels": {"other": str(hour)}}})
        assert (len(leader.events(journal.Detached)), list(map(key_of, sandbox.pods("solo")))) == (1, [key_of(old)])
        await sandbox.target.patch(kinds.NODE, None, home, {"metadata": {"labels": {"a": "b"}}})
        await sandbox.wait_for_pool("p", 1, timeout=HOUR)
    assert (ready(sandbox, "solo"), list(map(name_of, sandbox.nodes()))) == (1, [home])
