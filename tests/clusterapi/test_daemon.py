"""The daemon on Cluster API, in virtual time: failures, holds, kills, versions and neighbours."""

import asyncio

import pytest

from autoscaler.daemon.settings import Settings
from autoscaler.model import kinds, marks
from autoscaler.model.errors import InputError
from autoscaler.model.nodes import has_taint
from autoscaler.model.options import Options
from autoscaler.model.timing import Timing
from autoscaler.providers.clusterapi.kinds import HOOK, MACHINE_SET
from autoscaler.runtime.journal import BackedOff
from autoscaler.sandbox.clusterapi.clouds import CLOUDS
from autoscaler.sandbox.replica import Replica
from tests.clusterapi.support import annotate, deleted, hooked, names, settled_at, virtual_sandbox
from tests.daemon.harness import admitted, deploy_tight_pack, pin, resizes, run_tight_pack
from tests.support import eventually, name_of

pytestmark = pytest.mark.only_virtual
MINUTE = 60
TIMING = Timing(unneeded_time=30, delay_after_add=30)


def daemon(sandbox, **options):
    return Replica(sandbox.plane, sandbox.namespace, Settings(timing=TIMING, options=Options(**options)))


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_stock_out_backs_off_at_once_with_the_clouds_words_and_its_order_is_taken_back(sandbox, cloud):
    await sandbox.add_pool("p", cloud=cloud, fault="stock-out")
    await sandbox.add_pool("dear", cloud=cloud, cpu=8, price=5)
    async with daemon(sandbox) as replica:
        await sandbox.deploy("web", 3, "3")
        await sandbox.wait_for_pods("web", 3, timeout=MINUTE)
        await settled_at(sandbox, 0)
        [backoff] = replica.events(BackedOff)
    assert (backoff.code, resizes(sandbox)[0], len(sandbox.history.created)) == ("ResourceExhausted", ("p", 0, 3), 5)
    told = [
        event["message"] for event in await sandbox.target.list(kinds.EVENT) if event["involvedObject"]["kind"] == "Pod"
    ]
    assert any(CLOUDS[cloud].sold_out in message for message in told)


@pytest.mark.parametrize("fault", ["never-join", "not-ready"])
async def test_an_order_times_out_although_a_health_check_keeps_replacing_its_machine(sandbox, fault):
    await sandbox.add_pool("p", fault=fault)
    await sandbox.add_pool("dear", cpu=8, price=5)
    async with daemon(sandbox) as replica:
        await sandbox.deploy("web", 1, "3")
        await asyncio.sleep(19 * MINUTE)
        assert (sandbox.sizes(), len(sandbox.history.created)) == ({"p": 1, "dear": 0}, 2)
        await sandbox.wait_for_pods("web", 1, timeout=8 * MINUTE)
        await settled_at(sandbox, 0)
        assert [each.code for each in replica.events(BackedOff)] == ["Timeout"]


async def test_a_pool_that_makes_no_machines_says_why_and_is_not_waited_for_for_ever(sandbox):
    sandbox.world.blocked = "KubeadmControlPlane main is upgrading"
    await sandbox.add_pool("p")
    async with daemon(sandbox) as replica:
        await sandbox.deploy("web", 1, "3")
        await asyncio.sleep(25 * MINUTE)
        [why] = replica.daemon.plans.published.plan.unplaced.values()
        assert "is upgrading" in why.message
        sandbox.world.blocked = ""
        sandbox.steps.wake_all()
        await sandbox.wait_for_pods("web", 1)
    assert resizes(sandbox) == [("p", 0, 1)]


@pytest.mark.parametrize("has_set_up", [False, True])
async def test_new_nodes_are_held_for_their_pods(sandbox, has_set_up):
    if has_set_up:  # Then it is exact even for a node that is ready at once.
        sandbox.world.registration_taints = [{"key": marks.NEW_TAINT, "effect": "NoSchedule"}]
        sandbox.timing.startup = 0
    was_open = []
    sandbox.world.nodes.listeners.append(
        lambda node: was_open.append(not node["spec"].get("taints") and marks.PLAN not in kinds.annotations_of(node))
    )
    await deploy_tight_pack(sandbox)
    async with daemon(sandbox):
        await run_tight_pack(sandbox)
    assert (sandbox.sizes(), len(admitted(sandbox)), any(was_open)) == ({"p": 5, "dear": 0}, 8, False)


async def test_a_node_that_waits_for_us_is_let_in_even_if_it_is_of_no_managed_pool(sandbox):
    sandbox.world.registration_taints = [{"key": marks.NEW_TAINT, "effect": "NoSchedule"}]
    await sandbox.add_pool("p", low=None, high=None, price=None, replicas=1)
    await sandbox.deploy("web", 1)
    async with daemon(sandbox):
        await sandbox.wait_for_pods("web", 1, timeout=MINUTE)
    assert not has_taint(sandbox.nodes()[0], marks.NEW_TAINT)


@pytest.mark.parametrize("write", range(1, 7))
async def test_a_kill_after_any_write_to_the_provider_leaves_one_machine_bought_and_that_one_removed(sandbox, write):
    await sandbox.add_pool("p", replicas=1)
    [first] = names(sandbox)
    await pin(sandbox, "precious", name_of(sandbox.nodes()[0]), "3")
    server, writes = sandbox.plane.control, []

    def count(change):
        if (request := server.serving) and "ours" in request.heard:
            writes.append(request.method)
            if len(writes) == write:
                victim.target.kill()
                victim.control.kill()

    async def grow_and_shrink():
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        await asyncio.sleep(20)
        await sandbox.scale("web", 0)
        await settled_at(sandbox, 1)

    async with daemon(sandbox) as victim:
        victim.control.link.heard["ours"] = 1
        server.store.listeners.append(count)
        await eventually(lambda: victim.is_leader)
        async with daemon(sandbox):
            await grow_and_shrink()
            await victim.kill()
    assert writes == ["PATCH", "PATCH", "PATCH", "DELETE", "PATCH", "PATCH"][:write]
    assert (names(sandbox), resizes(sandbox), len(deleted(sandbox))) == ([first], [("p", 1, 2), ("p", 2, 1)], 1)


async def test_it_grows_and_shrinks_on_v1beta1():
    async with virtual_sandbox(version="v1beta1") as sandbox:
        await sandbox.add_pool("p")
        async with daemon(sandbox):
            await sandbox.deploy("web", 2, "3")
            await sandbox.wait_for_pods("web", 2)
            await sandbox.scale("web", 0)
            await settled_at(sandbox, 0)


async def test_another_clusters_pools_and_hooks_are_left_alone(sandbox):
    await sandbox.add_pool("p", price=2)
    await sandbox.add_pool("theirs", cluster="other", replicas=1, fault="slow-boot=9m")
    await eventually(lambda: names(sandbox, "theirs"))
    await annotate(sandbox, names(sandbox, "theirs")[0], {HOOK: "shadowscale"})
    with pytest.raises(InputError, match=r"other.*sandbox.*--cluster-name"):
        await daemon(sandbox).__aenter__()
    async with daemon(sandbox, cluster_name="sandbox"):
        await sandbox.deploy("web", 1, "3")
        await sandbox.wait_for_pods("web", 1)
        await sandbox.scale("web", 0)
        await eventually(lambda: not sandbox.machines("p"))
    assert (sandbox.sizes(), hooked(sandbox)) == ({"p": 0, "theirs": 1}, names(sandbox, "theirs"))


async def test_nothing_is_bought_for_a_cluster_whose_nodes_are_elsewhere(sandbox):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.add_pool("theirs", cluster="other")
    await sandbox.deploy("web", 3, "3")
    async with daemon(sandbox, cluster_name="other") as replica:
        await asyncio.sleep(MINUTE)
        assert "belong to the cluster sandbox" in replica.daemon.plans.published.plan.warnings[0].message
    assert resizes(sandbox) == []


async def test_a_lone_machine_set_is_a_pool(sandbox):
    template, deployment = sandbox.pool_objects("p")
    await sandbox.apply(template, deployment | {"kind": MACHINE_SET.name})
    async with daemon(sandbox):
        await sandbox.deploy("web", 2, "3")
        await sandbox.wait_for_pods("web", 2)
        await sandbox.scale("web", 1)
        await eventually(lambda: len(sandbox.machines()) == 1)
    assert (sandbox.world.sets.get("p")["spec"]["replicas"], sandbox.world.picked) == (1, [])


async def test_a_hook_is_taken_off_when_its_pool_is_no_longer_managed(sandbox):
    await sandbox.add_pool("p", replicas=1, low=None, high=None, price=None)
    await annotate(sandbox, names(sandbox)[0], {HOOK: "shadowscale"})
    async with daemon(sandbox):
        await settled_at(sandbox, 1)
    assert deleted(sandbox) == []


async def test_while_the_controllers_are_down_the_count_is_not_lowered(sandbox):
    await sandbox.add_pool("p", replicas=3)
    for step in sandbox.steps.controllers:
        step.pause()
    async with daemon(sandbox):
        await asyncio.sleep(30 * MINUTE)
        assert sandbox.sizes() == {"p": 3}
        for step in sandbox.steps.controllers:
            step.resume()
        await settled_at(sandbox, 0)
    assert len(sandbox.history.created) == 3
