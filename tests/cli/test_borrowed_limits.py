"""Whoever only looks at a cluster, and has set no limits, gets those of cluster-autoscaler."""

import json

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.sandbox import builders
from autoscaler.sandbox.pods import CONTROL_HOST
from benchmarks.paper import Paper, bought
from tests.advice.samples import catalogue_file, cluster_file
from tests.daemon.harness import QUICK, left_pending, published
from tests.support import eventually, shadowscale
from tests.virtual.support import HOUR, in_virtual_time, quiet_replica, throughout

UNMANAGED = {"low": None, "high": None, "price": None, "reserved": None}
SAID = "taken from the --nodes flags of Deployment"


def cluster_autoscaler(namespace, *words):
    container = {"name": "main", "image": "ca", "command": ["./cluster-autoscaler", "--token=secret", *words]}
    template = builders.pod_template("cluster-autoscaler", containers=[container], nodeName=CONTROL_HOST)
    return builders.workload(kinds.DEPLOYMENT, template, 1, namespace)


@pytest.mark.parametrize(
    ("settings", "limits", "namespace", "machines"),
    [
        (UNMANAGED, {}, "default", 2),
        ({"high": 3}, {}, "default", 3),
        (UNMANAGED, {"p": (0, 1)}, "default", 1),
        (UNMANAGED, {}, "elsewhere", 0),
    ],
)
def test_they_count_only_without_annotations_and_flags(tmp_path, settings, limits, namespace, machines):
    paper = Paper()
    paper.pool("p", **settings)
    paper.pods("web", 5, "3")
    words = "--nodes=9:1:default.q", "--nodes", "0:2:default.p"
    cluster = autoscaler.load(cluster_file(tmp_path, [*paper.objects, cluster_autoscaler(namespace, *words)]))
    autoscaler.save(cluster, saved := tmp_path / "snapshot.json")
    assert "secret" not in saved.read_text()
    plan = autoscaler.plan(autoscaler.load(saved), autoscaler.Options(pool_limits=limits))
    assert (bought(plan).get("p", 0), len(plan.placements) + len(plan.unplaced)) == (machines, 5)
    told = " ".join(each.message for each in plan.warnings)
    assert (SAID in told, "'9:1:default.q' is not MIN:MAX:POOL" in told) == (machines == 2,) * 2


async def test_plan_doctor_advise_and_recommend_only_take_them_and_say_so(sandbox, start_daemon, tmp_path):
    await sandbox.add_pool("p", **UNMANAGED)
    await sandbox.apply(cluster_autoscaler(sandbox.namespace, f"--nodes=0:2:{sandbox.namespace}.p"))
    await sandbox.deploy("web", 3, "3")
    daemon = await start_daemon(*QUICK, "--recommend-only")
    await left_pending(daemon, "web", "max-size of 2")
    for plan in (await published(daemon), json.loads((await shadowscale(sandbox, "plan", "-ojson")).stdout)):
        assert len(plan["create"]) == 2
        assert SAID in plan["warnings"][0]["message"]
    assert SAID in (await shadowscale(sandbox, "doctor")).stdout
    advice = await shadowscale(sandbox, "advise", "--catalogue", catalogue_file(tmp_path, "c.4,4,8,0.01"), "-opools")
    assert SAID in advice.stderr
    assert "providerSpec: {}" in advice.stdout


@in_virtual_time
async def test_recommend_only_follows_them_and_a_daemon_that_acts_takes_none(sandbox):
    await sandbox.add_pool("p", **UNMANAGED)
    await sandbox.apply(cluster_autoscaler(sandbox.namespace, "--nodes=0:1:p"))
    await sandbox.deploy("web", 3, "3")
    async with quiet_replica(sandbox), quiet_replica(sandbox, recommend_only=True) as watching:

        def recommended():
            return watching.daemon.plans.published and len(watching.daemon.plans.published.plan.create)

        await eventually(lambda: recommended() == 1)
        await sandbox.apply(cluster_autoscaler(sandbox.namespace, "--nodes=0:5:p"))
        await eventually(lambda: recommended() == 3, timeout=90)
        await throughout(HOUR, lambda: sandbox.sizes() == {"p": 0})
