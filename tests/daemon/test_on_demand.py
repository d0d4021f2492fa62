"""Pools on demand: the daemon clones a pattern, buys from the clone, keeps it in line and deletes it."""

import asyncio

import pytest
import yaml

import autoscaler
from autoscaler.model import marks
from autoscaler.model.kinds import PREFIX, annotations_of, labels_of
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.providers.retyping import name_for
from autoscaler.sandbox import builders
from tests.advice.samples import catalogue_file
from tests.daemon.harness import SHRINK, free_the_lease, logged, published, ready, resizes, tidy
from tests.forks import ForkedDaemon
from tests.install.pods import MANIFESTS
from tests.support import eventually, name_of, shadowscale
from tests.virtual.support import HOUR, in_virtual_time, quiet_replica, throughout

BEST, NEXT_BEST = name_for("p", "c8m32"), name_for("p", "c8m64")
ROWS = "c8m32,8,32,0.5", "c8m64,8,64,0.7", "c2m8,2,8,0.4"


@pytest.fixture
def catalogue(tmp_path):
    return catalogue_file(tmp_path, *ROWS)


def classes(sandbox):
    return sorted(map(name_of, sandbox.world.classes.all()))


async def test_a_type_without_a_pool_is_bought_follows_its_pattern_and_is_removed(sandbox, start_daemon, catalogue):
    await sandbox.add_pool("p", types="c8*", labels={"tier": "web"})
    await sandbox.add_pool("sold-out", cpu=8, gib=32, low=None, high=None, price=None, fault="stock-out")
    await sandbox.deploy("web", 2, "3", nodeSelector={"tier": "web"})
    daemon = await start_daemon(*SHRINK, f"--catalogue={catalogue}", "--initial-node-group-backoff-duration=5s")
    await sandbox.wait_for_pods("web", 2)
    assert [step for step in resizes(sandbox) if step[2]] == [(BEST, 0, 1), (NEXT_BEST, 0, 1)]
    assert [line["pool"] for line in logged(daemon, "backed off")] == [BEST]
    [node] = sandbox.nodes(NEXT_BEST)
    assert labels_of(node)["node.kubernetes.io/instance-type"] == "c8m64"

    template = {"spec": {"nodeTemplate": {"metadata": {"labels": {"team": "x"}}}}}
    await sandbox.patch_pool(
        "p", {"metadata": {"annotations": {PREFIX + "priority": "3"}}, "spec": {"template": template}}
    )
    await eventually(lambda: annotations_of(sandbox.world.pools.get(NEXT_BEST)).get(PREFIX + "priority") == "3")
    clone = await sandbox.pool(NEXT_BEST)
    assert clone["spec"]["template"]["spec"]["nodeTemplate"]["metadata"]["labels"]["team"] == "x"
    assert clone["spec"]["replicas"] == 1

    await sandbox.scale("web", 0)
    await eventually(lambda: sandbox.sizes() == {"p": 0, "sold-out": 0} and classes(sandbox) == ["p-1", "sold-out-1"])
    await tidy(sandbox)


async def test_it_needs_a_role_of_its_own_and_without_that_the_pattern_grows(split_sandbox, daemons, catalogue):
    sandbox = split_sandbox
    rules = [
        [rule for obj in yaml.safe_load_all((MANIFESTS / file).read_text()) for rule in obj.get("rules", ())]
        for file in ("base/daemon/rbac.yaml", "pools-on-demand/rbac.yaml")
    ]
    narrow = await sandbox.grant("narrow", {sandbox.namespace: rules[0]}, control=True)
    await sandbox.add_pool("p", types="c8*")
    await sandbox.deploy("web", 1, "3")
    flags = *SHRINK, f"--catalogue={catalogue}", f"--control-kubeconfig={narrow}"
    daemons.append(daemon := ForkedDaemon.run(sandbox, *flags))
    await sandbox.wait_for_pods("web", 1)
    assert sandbox.sizes() == {"p": 1}
    assert any("pool p is not cloned" in each["message"] for each in (await published(daemon))["warnings"])
    daemon.kill()

    await sandbox.grant("narrow", {sandbox.namespace: [*rules[0], *rules[1]]}, control=True)
    await free_the_lease(sandbox)
    daemons.append(ForkedDaemon.run(sandbox, *flags))
    await sandbox.scale("web", 2)
    await sandbox.wait_for_pool(BEST, 1)
    await sandbox.scale("web", 0)
    await eventually(lambda: sandbox.sizes() == {"p": 0} and classes(sandbox) == ["p-1"])


async def test_the_library_buys_a_clone_and_cleanup_deletes_it_only_once_it_is_empty(sandbox, catalogue):
    await sandbox.add_pool("p", types="c8*")
    await sandbox.deploy("web", 2, "3")
    await eventually(lambda: len(sandbox.pods("web")) == 2)
    kubeconfig, options = sandbox.plane.target.kubeconfig, options_with(catalogue)
    cluster = await autoscaler.observe_async(kubeconfig, namespace=sandbox.namespace)
    async with autoscaler.mcm_provider(kubeconfig, sandbox.namespace, options) as provider:
        plan = await autoscaler.plan_async(cluster, options, provider=provider)
        [offer] = [pool for pool in provider.list_pools(cluster)[0] if pool.name == plan.create[0].pool]
        await provider.provision(offer, plan.create, plan.id)
    await sandbox.wait_for_pods("web", 2)
    await shadowscale(sandbox, "cleanup")
    assert sandbox.sizes() == {"p": 0, BEST: 1}
    await sandbox.scale("web", 0)
    await sandbox.patch_pool(BEST, {"spec": {"replicas": 0}})
    await sandbox.wait_for_pool(BEST, 0)
    assert BEST in (await shadowscale(sandbox, "cleanup")).stdout
    await eventually(lambda: sandbox.sizes() == {"p": 0} and classes(sandbox) == ["p-1"])


def options_with(catalogue):
    return autoscaler.Options(catalogue=autoscaler.load_catalogue(catalogue))


WRITES = [
    *("POST machineclasses", "POST machinedeployments", "PATCH machinedeployments"),
    *("PUT machineclasses", "PATCH machinedeployments", "PATCH machinedeployments"),
    *("DELETE machinedeployments", "DELETE machineclasses"),
]
"""Make and buy; follow the pattern, and remove the machine; delete."""


@pytest.mark.parametrize("fatal", range(len(WRITES) + 1), ids=["never", *WRITES])
@in_virtual_time
async def test_a_kill_after_any_write_loses_and_repeats_nothing(sandbox, catalogue, fatal):
    writes, has_died = [], asyncio.Event()

    async def count(request):
        if request.method != "GET" and request.resource in ("machineclasses", "machinedeployments"):
            writes.append(f"{request.method} {request.resource}")
            if len(writes) == fatal:
                has_died.set()
                return True
        return False

    async def daemon():
        async with quiet_replica(sandbox, options=options_with(catalogue)) as first:
            first.control.link.after = count
            await has_died.wait()
            await first.kill()
        async with quiet_replica(sandbox, options=options_with(catalogue)):
            await asyncio.Event().wait()

    await sandbox.add_pool("p", types="c8*")
    await sandbox.deploy("web", 2, "3")
    running = asyncio.create_task(daemon())
    await sandbox.wait_for_pods("web", 2)
    await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "priority": "3"}}})
    await eventually(lambda: annotations_of(sandbox.world.pools.get(BEST)).get(PREFIX + "priority"))
    await sandbox.scale("web", 0)
    await eventually(lambda: not sandbox.machines(), timeout=3 * HOUR)
    await throughout(HOUR - 120, lambda: BEST in sandbox.sizes())
    await eventually(lambda: sandbox.sizes() == {"p": 0} and classes(sandbox) == ["p-1"], timeout=2 * HOUR)
    await asyncio.sleep(HOUR / 2)
    assert resizes(sandbox) == [(BEST, 0, 1), (BEST, 1, 0)]
    assert writes == WRITES[: fatal or None]
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


@in_virtual_time
async def test_what_we_did_not_make_is_never_deleted_and_a_stop_keeps_our_own(sandbox, catalogue):
    await sandbox.add_pool("p", types="c8*", high=1)
    await sandbox.add_pool(BEST, low=None, high=None, price=None)  # It has the very name of a clone.
    await sandbox.deploy("web", 4, "3")
    async with quiet_replica(sandbox, options=options_with(catalogue)):
        await eventually(lambda: ready(sandbox, "web") == 2)
        await throughout(HOUR, lambda: sandbox.sizes() == {"p": 0, BEST: 0, NEXT_BEST: 1})
        mark = {marks.CLONE: annotations_of(await sandbox.pool(NEXT_BEST))[marks.CLONE]}
        copied = builders.pool("copy", annotations=mark, paused="scale-up")
        copied[0]["metadata"]["annotations"] = mark
        await sandbox.apply(*copied)
        await sandbox.scale("web", 0)
        await eventually(lambda: not sandbox.machines(), timeout=3 * HOUR)
        await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "paused": "true"}}})
        await throughout(3 * HOUR, lambda: NEXT_BEST in sandbox.sizes())
        await sandbox.patch_pool("p", {"metadata": {"annotations": {PREFIX + "paused": None}}})
        await asyncio.sleep(3 * HOUR)
    assert sandbox.sizes() == {"p": 0, BEST: 0, "copy": 0}
    assert classes(sandbox) == sorted(["copy-1", "p-1", f"{BEST}-1"])


@in_virtual_time
async def test_clones_roll_to_a_new_class_one_after_another_and_outlive_their_pattern(sandbox, catalogue):
    await sandbox.add_pool("p", types="c8*")
    await sandbox.deploy("web", 1, "7")
    await sandbox.deploy("db", 1, "7", "40Gi")
    async with quiet_replica(sandbox, options=options_with(catalogue)):
        await eventually(lambda: ready(sandbox, "web") == ready(sandbox, "db") == 1)
        old, new_class = set(map(name_of, sandbox.machines())), builders.pool("p")[0]
        new_class |= {"metadata": {"name": "p-2"}, "providerSpec": {"machineType": "c4m16", "ami": "new"}}
        await sandbox.apply(new_class)
        await sandbox.patch_pool("p", {"spec": {"template": {"spec": {"class": {"name": "p-2"}}}}})
        await throughout(HOUR, lambda: len(sandbox.machines()) <= 3)
        assert old.isdisjoint(map(name_of, sandbox.machines()))
        ours = [each["providerSpec"] for each in sandbox.world.classes.all() if marks.CLONE in annotations_of(each)]
        assert sorted(ours, key=str) == [{"machineType": name, "ami": "new"} for name in ("c8m32", "c8m64")]

        await sandbox.control.delete(MACHINE_DEPLOYMENT, sandbox.namespace, "p")
        await sandbox.scale("web", 2)
        await throughout(HOUR, lambda: len(sandbox.machines()) == 2)
        for app in ("web", "db"):
            await sandbox.scale(app, 0)
        await eventually(lambda: (sandbox.sizes(), classes(sandbox)) == ({}, ["p-1", "p-2"]), timeout=5 * HOUR)


@in_virtual_time
async def test_no_pod_waits_for_a_clone_that_cannot_be_made(sandbox, catalogue):
    await sandbox.add_pool("p", types="c8*")
    await sandbox.control.patch(MACHINE_CLASS, sandbox.namespace, "p-1", {"providerSpec": {"cores": 4}})
    await sandbox.deploy("web", 1, "3")
    async with quiet_replica(sandbox, options=options_with(catalogue)):
        await eventually(lambda: sandbox.sizes() == {"p": 1}, timeout=30)
    assert classes(sandbox) == ["p-1"]
