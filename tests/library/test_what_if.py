"""The price of a change to a cluster that is running."""

import json

import pytest

from autoscaler.inputs.files import read_files
from autoscaler.library.api import pools_of
from autoscaler.library.what_if import price_what_if
from autoscaler.model import kinds
from autoscaler.model.options import Consolidate, Options
from autoscaler.planning.planner import Planner
from autoscaler.reporting.table import what_if_text
from autoscaler.sandbox.builders import pod_template, workload
from benchmarks.paper import Paper
from benchmarks.workloads import generate
from tests.support import shadowscale


@pytest.fixture
def priced(tmp_path):
    async def priced(paper, *manifests, **options):
        (tmp_path / "new.json").write_text(json.dumps(manifests))
        cluster, options = read_files([tmp_path / "new.json"], paper.snapshot()), Options(**options)
        async with Planner(options) as planner:
            return cluster.what_if and await price_what_if(
                planner, cluster, cluster.what_if, pools_of(cluster, options)[0]
            )

    return priced


@pytest.fixture
def full():
    """Three nodes at 1 an hour, each with two of the six pods of the Deployment `web`, and no room left."""
    paper = Paper()
    paper.pool("p")
    for name in ("n1", "n2", "n3"):
        paper.node("p", name)
        paper.pods("web", 2, "2", on=name)
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}
    replica_set = paper.get(kinds.REPLICA_SET, "web")
    replica_set["metadata"]["ownerReferences"], replica_set["spec"]["replicas"] = [owner], 6
    return paper


def web(replicas, cpu="2"):
    return workload(kinds.DEPLOYMENT, pod_template("web", cpu), replicas)


AUTOSCALER = {
    "apiVersion": "autoscaling/v2",
    "kind": "HorizontalPodAutoscaler",
    "metadata": {"name": "web"},
    "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 8},
}


@pytest.mark.parametrize(
    ("manifest", "lines"),
    [
        (web(10), ["the changes add 2 machines and 2.00 per hour", "web: 6 -> 10 pods"]),
        (web(2), ["the changes save 2 machines and 2.00 per hour", "web: 6 -> 2 pods"]),
        (web(None, "3"), ["the changes add 3 machines and 3.00 per hour", "web: 6 pods of a new template"]),
        (web(4, "1"), ["the changes save 2 machines and 2.00 per hour", "web: 6 -> 4 pods of a new template"]),
        (AUTOSCALER, ["the changes add 1 machine and 1.00 per hour", "web: 6 -> 8 pods"]),
        (
            workload(kinds.DAEMON_SET, pod_template("agent", "500m")),
            ["the new workloads add 3 machines and 3.00 per hour", "agent: 3 pods"],
        ),
    ],
)
async def test_a_change_is_priced_as_the_difference(priced, full, manifest, lines):
    first, second = what_if_text(await priced(full, manifest))
    assert [first.removeprefix("What-if: "), second.partition("default/")[2]] == lines


async def test_a_new_image_is_no_change(priced, full):
    manifest = web(6)
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "newer"
    assert await priced(full, manifest) is None


async def test_a_node_that_would_go_and_now_has_to_stay_is_not_free(priced, full):
    full.node("p", "empty")
    assert (await priced(full, workload(kinds.DEPLOYMENT, pod_template("new", "3")))).per_hour == 1


@pytest.mark.parametrize("mode", [Consolidate.REPACK, Consolidate.REPLACE])
async def test_one_small_pod_costs_nothing_in_a_cluster_that_has_much_to_shrink(priced, mode):
    price = await priced(
        generate("fragmented", 1, 0.3), workload(kinds.DEPLOYMENT, pod_template("small", "50m")), consolidate=mode
    )
    assert (price.machines, price.per_hour) == (0, 0)


async def test_a_running_deployment_and_stateful_set_on_a_real_cluster(sandbox, tmp_path):
    await sandbox.add_pool("p", replicas=1)
    database = workload(kinds.STATEFUL_SET, pod_template("db", "1500m"), 1)
    await sandbox.apply(web(1), database)
    await sandbox.wait_for_pods("", 2)
    (tmp_path / "new.json").write_text(json.dumps([web(3), database | {"spec": database["spec"] | {"replicas": 3}}]))
    plan = json.loads((await shadowscale(sandbox, "plan", "-f", tmp_path / "new.json", "-ojson")).stdout)
    assert (plan["whatIf"]["perHour"], [each["after"] for each in plan["whatIf"]["workloads"]]) == (2, [3, 3])
    assert {"default/db-1", "default/db-2"} < plan["placements"].keys()
