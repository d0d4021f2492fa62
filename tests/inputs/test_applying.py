"""Manifests that are laid over a cluster, as a chart renders them or as a person writes them."""

import json

import pytest

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.kinds import HOST
from autoscaler.model.manifest_spelling import check_template
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from autoscaler.sandbox.builders import make, pod_template, pool, workload
from benchmarks.paper import Paper, away_from, selector
from tests.reservations.samples import reservation


@pytest.fixture
def paper():
    paper = Paper()
    paper.pool("p")
    paper.node("p", "n1")
    return paper


@pytest.fixture
def load(paper, tmp_path):
    def load(*manifests):
        (tmp_path / "chart.json").write_text(json.dumps(manifests))
        return autoscaler.load(tmp_path / "chart.json", base=paper.snapshot())

    return load


def changes(snapshot):
    return [(each.kind, each.key, each.after) for each in snapshot.what_if.changes] if snapshot.what_if else []


def bare_pod(name, cpu="3", **annotations):
    return make(kinds.POD, name, meta={"annotations": annotations}, spec=pod_template(name, cpu)["spec"])


def job(name, annotations=None, **spec):
    return make(kinds.JOB, name, meta={"annotations": annotations}, spec={"template": pod_template(name), **spec})


def test_what_the_cluster_has_filled_in_stays(paper, load):
    paper.storage_class()
    paper.pods("db", 1, on="n1", **paper.claim("data", "a"))
    paper.budget("db", 7, minAvailable=1)
    paper.add(
        kinds.JOB, "done", spec=job("done")["spec"], status={"conditions": [{"type": "Complete", "status": "True"}]}
    )
    paper.add(kinds.RESERVATION, "once", spec=reservation("once")["spec"], status={"usedBy": ["somebody"]})
    paper.add(kinds.RESOURCE_CLAIM, "card", spec={}, status={"allocation": {"devices": {}}})
    before = paper.snapshot()
    after = load(
        make(kinds.CLAIM, "data", spec={"resources": {"requests": {"storage": "2Gi"}}}),
        make(kinds.BUDGET, "db", spec={"selector": selector("db"), "minAvailable": 1}),
        make(kinds.RESOURCE_CLAIM, "card", spec={}),
        *(job("done"), bare_pod("db-0"), reservation("once"), *pool("p", price=2)),
    )
    claim = after.claims["default/data"]
    assert (claim.volume_name, claim.is_bound, claim.storage_class, claim.size) == ("volume-data", True, "disk", 2**31)
    assert after.budgets["default/db"].disruptions_allowed == 7
    assert (after.pods, changes(after)) == (before.pods, [])
    for kind, key in ((kinds.RESERVATION, "default/once"), (kinds.RESOURCE_CLAIM, "default/card")):
        assert after.of(kind)[key]["status"] == before.of(kind)[key]["status"]
    machines = after.of(MACHINE_DEPLOYMENT)["default/p"]
    assert (machines["spec"]["replicas"], machines["metadata"]["annotations"]["shadowscale.dev/price"]) == (1, "2")


@pytest.mark.parametrize(
    ("spec", "allowed"), [({"maxUnavailable": 1}, 1), ({"minAvailable": "30%"}, 2), ({"minAvailable": 4}, 0)]
)
def test_a_new_or_changed_budget_allows_what_its_controller_would(paper, load, spec, allowed):
    paper.pods("web", 4, "100m", on="n1")
    paper.budget("web", 3, minAvailable=1)
    budgets = load(*(make(kinds.BUDGET, name, spec={"selector": selector("web"), **spec}) for name in ("web", "new")))
    assert [budget.disruptions_allowed for budget in budgets.budgets.values()] == [allowed] * 2


def test_hooks_and_suspended_jobs_are_left_out_and_named(load):
    snapshot = load(
        bare_pod("smoke", **{"helm.sh/hook": "test"}),
        job("migrate", {"helm.sh/hook": "pre-install,pre-upgrade"}),
        job("queued", suspend=True, parallelism=4),
    )
    assert not snapshot.pods
    assert [(notice.object, notice.message) for notice in snapshot.notices] == [
        ("Pod default/smoke", "it is a hook (helm.sh/hook: test), so it is left out"),
        ("Job default/migrate", "it is a hook (helm.sh/hook: pre-install,pre-upgrade), so it is left out"),
        ("Job default/queued", "it is suspended, so the plan leaves out the 4 pods that it will start"),
    ]


def test_the_library_prices_a_what_if_and_a_bare_pod_is_part_of_it(load):
    price = autoscaler.plan(load(bare_pod("tool"), workload(kinds.DEPLOYMENT, pod_template("web", "3"), 2))).what_if
    assert (price.machines, price.per_hour) == (3, 3)  # The empty node could have gone.
    assert [each.workload for each in price.workloads] == ["Pod default/tool", "Deployment default/web"]


@pytest.mark.parametrize(
    ("strategy", "sizes"),
    [
        ({}, [2000] * 4),
        ({"rollingUpdate": {"partition": 2}}, [100, 100, 2000, 2000]),
        ({"type": "OnDelete"}, [100] * 3 + [2000]),
    ],
)
def test_a_new_template_replaces_only_the_pods_that_the_strategy_updates(paper, load, strategy, sizes):
    old = workload(kinds.STATEFUL_SET, pod_template("db", "100m"), 3)
    paper.add(kinds.STATEFUL_SET, "db", spec=old["spec"], status={"currentRevision": "one", "updateRevision": "one"})
    for pod in paper.pods("db", 3, "100m", on="n1"):
        pod["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet"
        pod["metadata"]["labels"] = {"app": "db", "controller-revision-hash": "one"}
    new = workload(kinds.STATEFUL_SET, pod_template("db", "2"), 4)
    new["spec"]["updateStrategy"] = strategy
    pods = load(new).pods
    assert [pods[f"default/db-{number}"].template.requests["cpu"] for number in range(4)] == sizes


def test_a_pod_that_the_api_server_would_refuse_is_not_priced(paper, load):
    paper.add(kinds.LIMIT_RANGE, "sizes", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]})
    snapshot = load(workload(kinds.DEPLOYMENT, pod_template("web", "2")))
    assert "its request for cpu is above its limit of 1" in snapshot.rejected[kinds.DEPLOYMENT, "default/web"].cause
    assert not snapshot.pods


@pytest.mark.parametrize(
    ("api_version", "kind", "meant"),
    [
        ("apps/v1", "Deploymnet", "apps/v1 Deployment"),
        ("apps/v1", "StatefullSet", "apps/v1 StatefulSet"),
        ("v1", "Pdo", "v1 Pod"),
        ("batch/v1", "Cronjob", "batch/v1 CronJob"),
        ("batch/v1", "Jobs", "batch/v1 Job"),
        ("shadowscale.dev/v1alpha1", "Reservaton", "shadowscale.dev/v1alpha1 Reservation"),
        ("storage.k8.io/v1", "StorageClass", "storage.k8s.io/v1 StorageClass"),
        ("machine.sapcloud.io/v1alpha1", "MachineDeployement", "machine.sapcloud.io/v1alpha1 MachineDeployment"),
        ("apps/v1", "App", "apps/v1 has no such kind"),
        *(("v1", kind, "") for kind in ("Secret", "ServiceAccount", "Endpoints", "ResourceQuota")),
        ("serving.knative.dev/v1", "Service", ""),
        ("events.k8s.io/v1", "Event", ""),
        ("networking.k8s.io/v1", "IngressClass", ""),
        ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", ""),
        ("storage.k8s.io/v1", "VolumeAttributesClass", ""),
    ],
)
def test_a_misspelt_kind_is_named_and_a_real_one_is_not(load, api_version, kind, meant):
    notices = load({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}}).notices
    assert [meant in notice.message for notice in notices] == [True] * bool(meant)


def main(**fields):
    return {"containers": [{"name": "main", **fields}]}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (
            main(resources={"request": {"cpu": "1"}}),
            "containers[0].resources.request: unknown field; did you mean requests?",
        ),
        (main(resource={"requests": {"cpu": "1"}}), "containers[0].resource: unknown field; did you mean resources?"),
        (main(resources={"cpu": "1"}), "containers[0].resources.cpu: this field does not belong here"),
        (main(requests={"cpu": "1"}), "containers[0].requests: this field does not belong here"),
        ({"nodeselector": {HOST: "n1"}}, "spec.nodeselector: unknown field; did you mean nodeSelector?"),
        (away_from("web")["affinity"], "spec.podAntiAffinity: this field does not belong here"),
        (
            {"tolerations": [{"key": "a", "efect": "NoSchedule"}]},
            "tolerations[0].efect: unknown field; did you mean effect?",
        ),
    ],
)
def test_a_misspelt_field_refuses_a_reservation_or_a_manifest(load, spec, cause):
    template = pod_template("web", **spec)
    rejected = load(reservation("web", template=template), workload(kinds.DEPLOYMENT, template)).rejected
    assert [cause in rejected[kind, "default/web"].cause for kind in (kinds.RESERVATION, kinds.DEPLOYMENT)] == [
        True
    ] * 2


async def test_no_real_field_of_a_pod_template_is_taken_for_a_misspelt_one(sandbox):
    schemas = (await sandbox.target.request("GET", "/openapi/v3/api/v1"))["components"]["schemas"]

    def every_field(schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            return every_field(schemas[reference.rpartition("/")[2]])
        if "items" in schema:
            return [every_field(schema["items"])]
        return {name: every_field(field) for name, field in schema.get("properties", {}).items()}

    template = every_field(schemas["io.k8s.api.core.v1.PodTemplateSpec"])
    assert "hostPID" in template["spec"]
    check_template(template, "template")
