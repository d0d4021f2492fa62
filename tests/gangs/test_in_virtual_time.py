"""Gangs and requests at the default timers, and a leader that is killed after each of its writes."""

import asyncio
import itertools

import pytest

from autoscaler.model import kinds
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.timing import HandOver, Timing
from autoscaler.planning.state.provisioning_requests import CHECK_CAPACITY
from autoscaler.runtime import journal
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.plane import VirtualControlPlane
from tests.daemon.harness import events, held, refused, resizes, tidy
from tests.gangs.samples import GANG, bound, consuming, reaches, request, serve_requests, watch_most_bound
from tests.support import eventually, sample
from tests.virtual.support import in_virtual_time, quiet_replica
from tests.virtual.test_controllers import MINUTE, replica

WAYS = [HandOver.EXACT, HandOver.TOGETHER]


async def deploy_gang(sandbox, count=4):
    await sandbox.deploy("train", count, "3", annotations=GANG)
    await refused(sandbox, "train", count)
    return watch_most_bound(sandbox, "train")


async def add_a_quick_and_a_slow_pool(sandbox, fault="slow-boot=10m"):
    await sandbox.add_pool("quick", high=3)
    await sandbox.add_pool("slow", high=1, price=2, fault=fault)


@pytest.mark.parametrize("way", WAYS)
@in_virtual_time
async def test_no_pod_starts_until_the_last_node_has_come(sandbox, way):
    await add_a_quick_and_a_slow_pool(sandbox)
    most = await deploy_gang(sandbox)
    async with replica(sandbox, timing=Timing(hand_over=way)):
        await asyncio.sleep(9 * MINUTE)
        assert (len(held(sandbox)), most) == (3, [0])
        await sandbox.wait_for_pods("train", 4)
        await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("quick", 0, 3), ("slow", 0, 1)]


@pytest.mark.parametrize("ending", ["kill", "stop"])
@in_virtual_time
async def test_a_new_leader_goes_on_holding(sandbox, ending):
    await add_a_quick_and_a_slow_pool(sandbox)
    most = await deploy_gang(sandbox)
    async with replica(sandbox) as first:
        await asyncio.sleep(5 * MINUTE)
        if ending == "kill":
            await first.kill()
    async with replica(sandbox):
        await asyncio.sleep(4 * MINUTE)
        assert (len(held(sandbox)), most) == (3, [0])
        await sandbox.wait_for_pods("train", 4)


@in_virtual_time
async def test_another_pool_makes_up_for_one_that_runs_out(sandbox):
    await sandbox.add_pool("cheap", fault="quota=3")
    await sandbox.add_pool("dear", price=2)
    await deploy_gang(sandbox)
    async with replica(sandbox) as leader:
        await sandbox.wait_for_pods("train", 4)
        await tidy(sandbox)
        assert not leader.events(journal.GangBackedOff)
    assert sandbox.sizes() == {"cheap": 3, "dear": 1}


@pytest.mark.parametrize("way", sample(WAYS, quick=[0]))
@in_virtual_time
async def test_without_one_the_machines_are_given_back_ever_less_often_until_there_are_enough(sandbox, way):
    await sandbox.add_pool("p", fault="quota=5")
    most = await deploy_gang(sandbox, 8)
    settings = {"timing": Timing(hand_over=way), "options": Options(consolidate=Consolidate.OFF)}
    async with quiet_replica(sandbox, **settings) as leader:
        await eventually(lambda: leader.events(journal.GangBackedOff))
        await sandbox.wait_for_pool("p", 0)
        await asyncio.sleep(120 * MINUTE)
        assert most == [0]
        assert 4 <= len(leader.events(journal.Bought)) <= 7  # After 5, 10 and 20 minutes, and then every 30.
        assert {each.code for each in leader.events(journal.BackedOff)} == {"ResourceExhausted"}
        told = [each for each in await events(sandbox, "FailedScaleUp") if "gives back" in each["message"]]
        assert len({each["involvedObject"]["name"] for each in told}) == 8
        await sandbox.set_fault("p", "")
        await sandbox.wait_for_pods("train", 8)
        await tidy(sandbox)
    assert sandbox.sizes() == {"p": 8}


@in_virtual_time
async def test_nodes_wait_for_the_provision_time_and_no_longer(sandbox):
    await sandbox.add_pool("quick", high=3)
    patient = {"autoscaler.gardener.cloud/max-node-provision-time": "2h"}
    await sandbox.add_pool("slow", high=1, price=2, fault="never-join", annotations=patient)
    most = await deploy_gang(sandbox)
    async with replica(sandbox) as leader:
        await eventually(sandbox.nodes)
        began = sandbox.plane.clock.now()
        await eventually(lambda: leader.events(journal.GangBackedOff))
        assert sandbox.plane.clock.now() - began == pytest.approx(20 * MINUTE, abs=10)
        await eventually(lambda: sandbox.sizes()["quick"] == 0, timeout=3 * MINUTE)
    assert most == [0]


@in_virtual_time
async def test_a_gang_that_waits_holds_up_no_other_pod(sandbox):
    await sandbox.add_pool("p", high=3)
    await deploy_gang(sandbox)
    async with replica(sandbox) as leader:
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        await tidy(sandbox)
        assert not leader.events(journal.GangBackedOff)
    assert resizes(sandbox) == [("p", 0, 1)]


@in_virtual_time
async def test_a_node_that_the_last_plan_has_not_seen_is_not_given_back_for_another_gang(sandbox):
    await serve_requests(sandbox)
    await sandbox.add_pool("p", high=3)
    await sandbox.apply(*request("huge", 4), *request("train", 2))
    sandbox.steps.machines.pause()
    async with quiet_replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.Bought))
        sandbox.plane.loop.thread_time = 6 * MINUTE  # The nodes get their names, and register, during one plan.
        await sandbox.deploy("web", 1, "100m")
        await asyncio.sleep(10)
        sandbox.plane.loop.thread_time = 0
        sandbox.steps.machines.resume()
        await reaches(sandbox, "train", "Provisioned")
        assert not leader.events(journal.GangBackedOff)
    assert resizes(sandbox) == [("p", 0, 2)]


@in_virtual_time
async def test_a_request_is_provisioned_once_its_nodes_run_and_its_room_is_kept_for_ten_minutes(sandbox):
    await serve_requests(sandbox)
    await add_a_quick_and_a_slow_pool(sandbox)
    await sandbox.apply(*request("train", 4))
    async with replica(sandbox):
        await reaches(sandbox, "train", "Provisioned")
        began = sandbox.plane.clock.now()
        assert (len(sandbox.nodes()), held(sandbox)) == (4, [])
        await reaches(sandbox, "train", "BookingExpired", reason="CapacityReservationTimeExpired")
        assert (sandbox.plane.clock.now() - began, len(sandbox.nodes())) == (pytest.approx(600, abs=10), 4)
        await eventually(lambda: not sandbox.nodes(), timeout=100 * MINUTE)


@in_virtual_time
async def test_a_request_gives_back_what_it_got_and_fails_when_its_time_is_up(sandbox):
    await serve_requests(sandbox)
    await sandbox.add_pool("p", fault="quota=3")
    await sandbox.apply(*request("train", 4, ValidUntilSeconds="1500"))
    async with replica(sandbox) as leader:
        await eventually(lambda: leader.events(journal.GangBackedOff))
        await sandbox.wait_for_pool("p", 0)
        assert "gave its machines back" in (await reaches(sandbox, "train", "Provisioned", "False"))["message"]
        await reaches(sandbox, "train", "Failed", reason="Expired")


@in_virtual_time
async def test_a_check_waits_for_room_unless_it_may_not_retry_and_a_missing_template_fails_after_a_minute(sandbox):
    await serve_requests(sandbox)
    await sandbox.add_pool("p")
    await sandbox.apply(*request("patient", 1, "3", CHECK_CAPACITY), request("orphan", 1)[1])
    await sandbox.apply(*request("hasty", 1, "3", CHECK_CAPACITY, noRetry="true"))
    async with replica(sandbox):
        await reaches(sandbox, "orphan", "Provisioned", "False", "FailedToCreatePods")
        await reaches(sandbox, "hasty", "Failed", reason="CapacityIsNotFound")
        await reaches(sandbox, "patient", "Provisioned", "False", "CapacityIsNotFound")
        await reaches(sandbox, "orphan", "Failed", reason="FailedToCreatePods")
        assert resizes(sandbox) == []
        await sandbox.patch_pool("p", {"spec": {"replicas": 1}})
        await reaches(sandbox, "patient", "Provisioned", reason="CapacityIsFound")


async def a_gang_is_served(sandbox):
    await sandbox.add_pool("quick", high=1)
    await sandbox.add_pool("slow", high=1, price=2, fault="slow-boot=5m")
    await deploy_gang(sandbox, 2)
    yield
    await eventually(lambda: bound(sandbox, "train"))
    assert len(sandbox.nodes()) == 2
    await sandbox.wait_for_pods("train", 2)
    await tidy(sandbox)
    assert sorted(resizes(sandbox)) == [("quick", 0, 1), ("slow", 0, 1)]


async def a_gang_gives_back(sandbox):
    await sandbox.add_pool("p", fault="quota=2")
    most = await deploy_gang(sandbox, 3)
    yield
    await eventually(lambda: sandbox.history.deleted and not sandbox.machines())
    assert most == [0]


async def a_request_is_served(sandbox):
    await serve_requests(sandbox)
    await sandbox.add_pool("p")
    await sandbox.apply(*request("train", 2))
    yield
    await reaches(sandbox, "train", "Provisioned")
    await sandbox.deploy("train", 2, "3", annotations=consuming("train"))
    await reaches(sandbox, "train", "BookingExpired", reason="CapacityBookingConsumed")
    await tidy(sandbox)
    assert resizes(sandbox) == [("p", 0, 2)]


async def play(story, fatal_write):
    """Returns whether the leader got as far as that write."""
    async with VirtualControlPlane() as plane, Sandbox(plane) as sandbox:
        await anext(steps := story(sandbox))
        writes, is_dead = itertools.count(1), asyncio.Event()

        async def die(call):
            is_own = call.resource in (kinds.LEASE.plural, kinds.EVENT.plural, kinds.CONFIG_MAP.plural)
            if call.method != "GET" and not is_own and next(writes) == fatal_write:
                first.target.kill()
                is_dead.set()
                return True
            return False

        async with replica(sandbox) as first:
            first.target.link.after = die
            ending = asyncio.ensure_future(anext(steps, None))
            await eventually(lambda: is_dead.is_set() or ending.done())
            await first.kill()
        async with replica(sandbox):
            await ending
        return is_dead.is_set()


@pytest.mark.parametrize("story", sample([a_gang_is_served, a_gang_gives_back, a_request_is_served], quick=[0]))
@in_virtual_time
async def test_a_kill_after_each_write(story):
    write = 1
    while await play(story, write):
        write += 1
    assert write > 8
