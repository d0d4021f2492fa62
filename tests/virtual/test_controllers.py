"""What the runner and the controllers do when something fails at the worst moment. All timers have their defaults."""

import asyncio

import pytest
from aiohttp.test_utils import make_mocked_request
from structlog.testing import capture_logs

from autoscaler.controllers.scaleup.controller import ScaleUpController
from autoscaler.daemon.routes import make_app
from autoscaler.daemon.settings import Settings
from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import SeveralErrors, for_each
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.runtime import journal
from autoscaler.sandbox.replica import Replica
from tests.daemon.harness import node_names, pin, refused, resizes
from tests.support import eventually, name_of
from tests.virtual.support import GARDENERS_TIMERS, in_virtual_time

MINUTE = 60


def replica(sandbox, **settings):
    return Replica(sandbox.plane, sandbox.namespace, Settings(**{"timing": GARDENERS_TIMERS} | settings))


async def get(app, path):
    request = make_mocked_request("GET", path, app=app)
    response = await (await app.router.resolve(request)).handler(request)
    return response.status, response.body.decode()


@in_virtual_time
async def test_a_watch_that_blips_during_planning_only_delays_the_purchase(sandbox):
    await sandbox.add_pool("p")
    async with replica(sandbox) as leader:
        await asyncio.sleep(MINUTE)

        def blip(event):
            if isinstance(event, journal.Planned) and event.plan.create and not blips:
                blips.append(sandbox.plane.clock.now())
                watch = leader.daemon.cache.watches[kinds.SERVICE]
                watch.problem = "cut"
                asyncio.get_running_loop().call_later(1, setattr, watch, "problem", "")

        blips = []
        leader.daemon.journal.subscribe(blip)
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
    [purchase] = sandbox.history.resizes
    assert 1 <= purchase.at - blips[0] < 5


@in_virtual_time
async def test_a_controller_that_keeps_crashing_fails_liveness_until_it_recovers(sandbox, monkeypatch):
    async def crash(self, now):
        raise RuntimeError("a bug")

    await sandbox.add_pool("p")
    with monkeypatch.context() as patch:
        patch.setattr(ScaleUpController, "reconcile", crash)
        async with replica(sandbox) as leader:
            app = make_app(leader.daemon)
            await asyncio.sleep(14 * MINUTE)
            assert await get(app, "/healthz") == (200, "ok\n")
            await asyncio.sleep(2 * MINUTE)
            assert await get(app, "/healthz") == (503, "growing keeps failing\n")
            patch.undo()
            await asyncio.sleep(MINUTE)
            assert await get(app, "/healthz") == (200, "ok\n")


@in_virtual_time
async def test_a_former_leader_has_no_brakes_of_its_term(sandbox):
    for node in await node_names(sandbox, "p", 4, surge=5):
        await sandbox.set_ready(node, False)
    async with replica(sandbox) as first:
        await eventually(lambda: "ClusterUnhealthy" in first.daemon.brakes.on)
        async with replica(sandbox) as second:
            first.target.link.outage(MINUTE)
            await asyncio.sleep(2 * MINUTE)
            assert (first.is_leader, second.is_leader) == (False, True)
            assert (first.daemon.brakes.on, first.daemon.plans.published) == ({}, None)
            assert list(second.daemon.brakes.on) == ["ClusterUnhealthy"]


@in_virtual_time
async def test_one_renewal_that_hangs_does_not_cost_the_lease(sandbox):
    async def hang_once(request):
        if request.resource == "leases" and not hung:
            hung.append(request)
            await asyncio.sleep(MINUTE)

    hung = []
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.is_leader)
        leader.target.link.before = hang_once
        await asyncio.sleep(2 * MINUTE)
        assert hung
        assert [event.leader for event in leader.events(journal.Leading)] == [True]


@in_virtual_time
async def test_a_new_node_is_held_and_gets_its_pods_while_a_plan_is_still_being_made(sandbox):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    await refused(sandbox, "web", 2)
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.Bought))
        planners = leader.daemon.planners
        async with planners.main._lock, planners.spare._lock:  # No plan can end.
            await sandbox.wait_for_pods("web", 2)
            await eventually(lambda: leader.events(journal.Released), timeout=1)
        landed = leader.events(journal.Landed)
        assert len(leader.events(journal.Held)) == len(leader.events(journal.Admitted)) == 2
    assert sorted(event.planned_node for event in landed) == sorted(map(name_of, sandbox.nodes()))


@in_virtual_time
async def test_pending_pods_wait_two_seconds_for_a_slow_scale_down_and_only_then_is_a_second_scheduler_run(sandbox):
    await sandbox.add_pool("p")
    async with replica(sandbox) as leader:
        planners = leader.daemon.planners
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        assert (bool(planners.main.scheduler_minor), bool(planners.spare.scheduler_minor)) == (True, False)
        async with planners.for_scale_down():
            await sandbox.scale("web", 2)
            await eventually(lambda: sandbox.sizes() == {"p": 2}, timeout=5)
        assert planners.spare.scheduler_minor


@pytest.mark.parametrize(("resource", "line"), [("events", "an event"), ("configmaps", "the status ConfigMap")])
@in_virtual_time
async def test_a_report_that_cannot_be_written_is_logged_once_and_stops_nothing(sandbox, resource, line):
    async def refuse(request):
        if request.resource == resource and request.method != "GET":
            raise ApiError(500, "a webhook is down")

    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    sandbox.plane.target.link.before = refuse
    with capture_logs() as logs:
        async with replica(sandbox) as leader:
            await sandbox.wait_for_pods("web", 2)
            await asyncio.sleep(20 * MINUTE)
            assert await get(make_app(leader.daemon), "/healthz") == (200, "ok\n")
    assert [entry["cause"] for entry in logs if entry["event"] == f"cannot write {line}"] == ["a webhook is down"]


@in_virtual_time
async def test_recommend_only_runs_the_same_timers_and_brakes_and_writes_nothing(sandbox):
    async def note(request):
        methods.add(request.method)

    home, *others = await node_names(sandbox, "p", 5, surge=5)
    await pin(sandbox, "precious", home)
    methods, adviser = set(), replica(sandbox, recommend_only=True)
    adviser.target.link.before = note
    async with adviser:
        plans = adviser.daemon.plans
        await asyncio.sleep(29 * MINUTE)
        assert plans.published.plan.remove == []
        await asyncio.sleep(2 * MINUTE)
        assert sorted(removal.node for removal in plans.published.plan.remove) == sorted(others)
        for node in others:
            await sandbox.set_ready(node, False)
        await sandbox.deploy("web", 1, "4")
        await asyncio.sleep(MINUTE)
        assert list(adviser.daemon.brakes.on) == ["ClusterUnhealthy"]
        assert (len(plans.published.plan.create), plans.published.plan.remove) == (1, [])
        assert not adviser.events(journal.Errored)
    assert (methods, resizes(sandbox)[1:]) == ({"GET"}, [])


@in_virtual_time
async def test_no_error_of_requests_that_were_sent_together_is_dropped():
    async def fail(error):
        raise error

    refusals = [ApiError(403, "the first"), ApiError(500, "the second")]
    with pytest.raises(SeveralErrors, match="the first; the second"):
        await for_each(refusals, fail)
    with pytest.raises(ExceptionGroup) as raised:
        await for_each([*refusals, bug := KeyError("a bug")], fail)
    assert raised.value.exceptions == (*refusals, bug)


@in_virtual_time
async def test_an_unexpected_error_in_one_write_leaves_no_other_running():
    async def write(item):
        await asyncio.sleep(item)
        done.append(1 / item)

    done = []
    with pytest.raises(ZeroDivisionError):
        await for_each([0, 1, 2], write)
    assert (done, len(asyncio.all_tasks())) == ([1, 0.5], 1)


@in_virtual_time
async def test_a_plan_for_a_pending_pod_keeps_the_moves_and_the_bound_of_the_last_whole_one(sandbox):
    await sandbox.add_pool("p", replicas=2)
    await sandbox.deploy("web", 2, "500m")
    await sandbox.wait_for_pods("web", 2)
    async with replica(sandbox, recommend_only=True) as daemon:
        await asyncio.sleep(35 * MINUTE)
        whole, published = daemon.daemon.plans.published.plan, []
        daemon.daemon.journal.subscribe(lambda event: published.append(getattr(event, "plan", None)))
        await sandbox.deploy("huge", 1, "99")
        quick = await eventually(lambda: next((plan for plan in published if plan and plan.unplaced), None))
    assert len(whole.placements) == 1 and whole.cost.bound < 0.5
    assert (quick.placements, quick.remove, quick.cost) == (whole.placements, whole.remove, whole.cost)


@in_virtual_time
async def test_the_metrics_of_the_limits_follow_the_clusters_totals(sandbox):
    await sandbox.add_pool("p", high=10)
    async with replica(sandbox, options=Options(cores_total=(2, 32))) as leader:
        app = make_app(leader.daemon)
        await asyncio.sleep(MINUTE)
        lines = (await get(app, "/metrics"))[1].splitlines()
    assert [float(line.split()[-1]) for line in lines if "_limits_" in line and "#" not in line] == [
        2,
        32,
        0,
        160 * 2**30,
    ]
