"""A hold gives way to what makes its node usable, and ends by its deadline even if no replica gets to lead."""

import asyncio
from contextlib import suppress

import pytest

from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import edit_node, hold
from autoscaler.model import kinds
from autoscaler.model.marks import HELD_UNTIL
from autoscaler.model.nodes import taints_of
from autoscaler.model.options import Options
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT, MACHINE
from autoscaler.runtime import journal
from autoscaler.sandbox import builders
from tests.daemon.harness import annotate_node, held, node_names, resizes, tidy
from tests.support import eventually, name_of, sample
from tests.virtual.support import HOUR, MINUTE, in_virtual_time, throughout
from tests.virtual.test_controllers import replica
from tests.virtual.test_hand_over import deploy_with_a_zone_that_never_comes

SETUP = "example.com/setup"


async def add_daemon_set(sandbox, *tolerated, name="agent", **spec):
    tolerations = [{"key": key, "operator": "Exists"} for key in tolerated]
    template = builders.pod_template(name, "100m", tolerations=tolerations, **spec)
    await sandbox.apply(builders.workload(kinds.DAEMON_SET, template))


async def set_taint(sandbox, name, key, *, is_on):
    def edit(node):
        others = [taint for taint in taints_of(node) if taint["key"] != key]
        node["spec"]["taints"] = others + [{"key": key, "effect": "NoSchedule"}] * is_on

    await edit_node(sandbox.target, name, edit)


async def give_the_lease_to(sandbox, holder):
    with suppress(ApiError):
        await sandbox.target.delete(kinds.LEASE, "kube-system", "cluster-autoscaler")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 86400}
    await sandbox.apply(builders.make(kinds.LEASE, "cluster-autoscaler", "kube-system", spec=spec))


@pytest.mark.parametrize(
    ("key", "flags", "annotations"),
    sample(
        [
            (SETUP, (SETUP,), {}),
            (SETUP, (), {"shadowscale.dev/startup-taints": SETUP}),
            ("cni.example.com/agent-not-ready", (), {}),
        ],
        quick=[0, 2],
    ),
)
@in_virtual_time
async def test_a_plain_daemon_gets_in_to_lift_a_taint_that_came_after_the_hold(sandbox, key, flags, annotations):
    await add_daemon_set(sandbox, key)
    await add_daemon_set(sandbox, name="logs")
    await sandbox.add_pool("p", annotations=annotations)
    await sandbox.deploy("web", 1)
    async with replica(sandbox, options=Options(startup_taints=flags)):
        [node] = await eventually(lambda: held(sandbox))
        await set_taint(sandbox, node, key, is_on=True)
        await sandbox.wait_for_pods("agent", 1, timeout=100)
        if key == SETUP:  # It is known to be still starting, and is held again for its pods.
            assert held(sandbox) == [node]
        await set_taint(sandbox, node, key, is_on=False)
        await sandbox.wait_for_pods("web", 1, timeout=30)
        await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 1)]


@pytest.mark.parametrize("priority", ["system-node-critical", None])
@in_virtual_time
async def test_a_daemon_that_selects_a_late_label_gets_in_while_the_node_starts(sandbox, priority):
    await add_daemon_set(sandbox, GARDENER_STARTUP_TAINT, nodeSelector={"late": "1"}, priorityClassName=priority)
    await sandbox.add_pool("p", fault="stuck-taint")
    await sandbox.deploy("web", 1)
    async with replica(sandbox) as leader:
        [node] = await eventually(lambda: held(sandbox))
        await throughout(2, lambda: held(sandbox))
        await sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"labels": {"late": "1"}}})
        await eventually(lambda: leader.events(journal.Released), timeout=1)
        await sandbox.wait_for_pods("agent", 1, timeout=15)
        assert (held(sandbox), len(leader.events(journal.Held))) == ([node], 2)
        await sandbox.set_fault("p", "")
        await sandbox.wait_for_pods("web", 1, timeout=100)


@in_virtual_time
async def test_a_started_node_opens_for_a_new_critical_daemon_and_not_for_a_plain_one(sandbox):
    await deploy_with_a_zone_that_never_comes(sandbox)
    async with replica(sandbox):
        await sandbox.wait_for_pods("in-a", 1)
        await add_daemon_set(sandbox, GARDENER_STARTUP_TAINT, name="logs")
        await throughout(20, lambda: held(sandbox))
        await add_daemon_set(sandbox, priorityClassName="system-node-critical")
        await eventually(lambda: not held(sandbox), timeout=1)


@pytest.mark.parametrize("has_started", [True, False])
@in_virtual_time
async def test_a_standby_lifts_the_hold_of_a_dead_leader_and_not_of_a_live_one(sandbox, has_started):
    await deploy_with_a_zone_that_never_comes(sandbox)
    await sandbox.set_fault("a", "" if has_started else "stuck-taint")
    async with replica(sandbox) as first:
        await eventually(lambda: first.is_leader)
        async with replica(sandbox) as standby:
            await eventually(lambda: held(sandbox))
            await throughout(2 * MINUTE if has_started else 5 * MINUTE, lambda: held(sandbox))
            await first.kill()
            await give_the_lease_to(sandbox, "cluster-autoscaler-abc")
            await eventually(lambda: not held(sandbox), timeout=2 * MINUTE + 10)
            assert (standby.events(journal.Leading), len(standby.events(journal.Released))) == ([], 1)
    assert HELD_UNTIL not in sandbox.nodes()[0]["metadata"]["annotations"]


async def hold_by_hand(sandbox, until=None):
    [node] = await node_names(sandbox, "p", 1)
    now = sandbox.plane.clock.now()
    await edit_node(sandbox.target, node, lambda obj: hold(obj, f"{int(now * 1000)}-abc"))
    await annotate_node(sandbox, node, {HELD_UNTIL: format_time(now + until) if isinstance(until, int) else until})


@pytest.mark.parametrize(
    ("holder", "until", "seconds"),
    sample(
        [
            ("cluster-autoscaler-abc", None, 2 * MINUTE),
            ("shadowscale_earlier-release", None, 40 * MINUTE),
            ("cluster-autoscaler-abc", "soon", 2 * MINUTE),
            ("cluster-autoscaler-abc", -HOUR, 2 * MINUTE),
            ("cluster-autoscaler-abc", 10 * MINUTE, 10 * MINUTE),
        ],
        quick=[0, 1, 2],
    ),
)
@in_virtual_time
async def test_when_a_hold_is_overdue(sandbox, holder, until, seconds):
    await hold_by_hand(sandbox, until)
    await give_the_lease_to(sandbox, holder)
    async with replica(sandbox):
        await throughout(seconds, lambda: held(sandbox))
        await eventually(lambda: not held(sandbox), timeout=10)


@in_virtual_time
async def test_a_replica_that_cannot_reach_the_machines_lifts_it_despite_failures_and_a_recommender_never(sandbox):
    await hold_by_hand(sandbox, until=10)
    async with replica(sandbox, recommend_only=True):
        await throughout(MINUTE, lambda: held(sandbox))
    failures = []

    async def fail(request):
        if request.resource == MACHINE.plural or (request.method == "PUT" and len(failures) < 3):
            failures.extend([request] * (request.method == "PUT"))
            raise ApiError(500, "etcdserver: leader changed")

    cut_off = replica(sandbox)
    cut_off.target.link.before = fail
    async with cut_off:
        await eventually(lambda: not held(sandbox), timeout=30)
        assert (len(failures), cut_off.is_leader) == (3, False)


@in_virtual_time
async def test_a_standby_whose_watch_lags_does_not_lift_a_hold_that_was_put_off(sandbox):
    await hold_by_hand(sandbox, until=30)
    await give_the_lease_to(sandbox, "shadowscale_other")
    async with replica(sandbox) as standby:
        await asyncio.sleep(10)
        standby.target.link.lag_watches(MINUTE, "nodes")
        later = format_time(sandbox.plane.clock.now() + HOUR)
        await annotate_node(sandbox, name_of(sandbox.nodes()[0]), {HELD_UNTIL: later})
        await throughout(2 * MINUTE, lambda: held(sandbox))
