"""A drain needs room for the pods that the controllers will make, which may differ from those that it evicts."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.factory.revisions import REVISION_HASH
from autoscaler.model.factory.successors import SuccessorFactory
from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.reasons import Code
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.state.workloads import controller
from autoscaler.sandbox.builders import pod_template
from autoscaler.shadow.view import ShadowView
from benchmarks.paper import DRIVER, PINNED, away_from, bought, removed, selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
REVISION = "deployment.kubernetes.io/revision"
NEVER = {"preemptionPolicy": "Never"}


@pytest.fixture
def home(paper):
    """One node that stays and has 2 cpu free, and the node `n1`."""
    paper.pool("small")
    paper.full_node("small", "home", "2")
    paper.node("small", "n1")
    return paper


def declare(paper, app, cpu, **spec):
    """Gives the app's ReplicaSet a template."""
    template = paper.get(kinds.REPLICA_SET, app)["spec"]["template"] = pod_template(app, cpu, **spec)
    return template


def owned_by(kind, name):
    return [{"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": name, "controller": True}]


def container(name, **requests):
    return {"name": name, "resources": {"requests": requests}}


async def prove(paper, nodes, new_nodes=()):
    async with Planner(Options()) as planner:
        return await planner.prove_drain(*paper.inputs(), nodes, new_nodes)


@pytest.mark.parametrize(
    ("running", "declared", "goes"), [("1", "2", True), ("1", "2100m", False), ("2100m", "1", False)]
)
def test_a_successor_is_as_large_as_the_pod_or_its_template(home, running, declared, goes):
    home.pods("web", 1, running, on="n1")
    declare(home, "web", declared)
    assert removed(home.plan()) == (["n1"] if goes else [])


@pytest.mark.parametrize("kind", [kinds.STATEFUL_SET, kinds.JOB, kinds.REPLICATION_CONTROLLER], ids=lambda k: k.name)
def test_every_kind_of_controller_makes_its_successor_from_its_template(home, kind):
    (pod,) = home.pods("web", 1, on="n1")
    pod["metadata"]["ownerReferences"] = owned_by(kind, "owner")
    home.add(kind, "owner", spec={"template": pod_template("web", "3")})
    assert "successor of pod default/web-0 (its template asks for 3 cpu)" in home.plan().kept["n1"].message


@pytest.mark.parametrize(("declared", "goes"), [("1500m", True), ("1600m", False)])
def test_an_injected_sidecar_counts_beside_a_container_that_grows(home, declared, goes):
    home.pods("web", 1, on="n1", containers=[container("main", cpu="100m"), container("proxy", cpu="500m")])
    declare(home, "web", declared)
    assert bool(home.plan().remove) == goes


def test_a_limit_range_that_is_younger_than_the_pod_sizes_its_successor(home):
    home.pods("web", 1, on="n1", containers=[container("main")])
    declare(home, "web", "1", containers=[container("main")])
    assert removed(home.plan()) == ["n1"]
    home.add(kinds.LIMIT_RANGE, "sizes", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]})
    assert removed(home.plan()) == []


def in_zone(zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


@pytest.mark.parametrize(
    ("change", "goes"),
    [
        ({"nodeSelector": {ZONE: "a"}} | in_zone("a") | away_from("other"), True),
        ({"nodeSelector": {ZONE: "b"}}, False),
        (in_zone("b"), False),
        (away_from("pinned-home"), False),
        ({"resources": {"requests": {"cpu": "3"}}}, False),
        ({"initContainers": [container("warm-up", cpu="3")]}, False),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]}, False),
        ({"nodeName": "n1"}, False),
    ],
)
def test_a_successor_obeys_a_template_that_has_changed(home, change, goes):
    home.pods("web", 1, on="n1")
    declare(home, "web", "1", **change)
    assert bool(home.plan().remove) == goes


def test_anti_affinity_within_one_version_stays_within_it(home):
    term = {"topologyKey": HOST, "labelSelector": selector("web"), "matchLabelKeys": ["version"]}
    same_version = {"matchExpressions": [{"key": "version", "operator": "In", "values": ["2"]}]}
    admitted = term | {"labelSelector": selector("web") | same_version}
    (other,) = home.pods("web", 1, on="home")
    (pod,) = home.pods("web", 1, on="n1", affinity={"podAntiAffinity": {REQUIRED: [admitted]}})
    other["metadata"]["labels"]["version"], pod["metadata"]["labels"]["version"] = "1", "2"
    declare(home, "web", "1", affinity={"podAntiAffinity": {REQUIRED: [term]}})
    assert removed(home.plan()) == ["n1"]


@pytest.mark.parametrize(("revision", "goes"), [("10", False), ("8", True)])
def test_during_a_rollout_the_successor_may_be_of_the_new_version(home, revision, goes):
    home.pods("web", 1, on="n1")
    declare(home, "web", "1")
    parent = {"ownerReferences": owned_by(kinds.DEPLOYMENT, "shop")}
    home.get(kinds.REPLICA_SET, "web")["metadata"] |= parent | {"annotations": {REVISION: "9"}}
    spec = {"replicas": 1, "template": pod_template("web", "3")}
    home.add(kinds.REPLICA_SET, "other", meta=parent | {"annotations": {REVISION: revision}}, spec=spec)
    assert bool(home.plan().remove) == goes


async def test_the_last_proof_and_the_room_for_leaving_nodes_count_successors(home):
    home.pods("web", 1, "500m", on="n1")
    declare(home, "web", "2")
    home.node("small", "n2")
    home.pods("api", 1, "500m", on="n2")
    home.get(kinds.NODE, "n2")["spec"]["unschedulable"] = True
    async with Planner(Options()) as planner:
        plan = await planner.plan(*home.inputs(), pacing=Pacing(leaving=["n1"]))
    assert (plan.remove, plan.kept["n2"].reason) == ([], Code.NO_PLACE)
    declare(home, "web", "3")
    assert (await prove(home, ["n1"])).refused["n1"].reason is Code.NO_PLACE


async def test_a_replacement_is_large_enough_for_the_successors(two_sizes):
    two_sizes.pool("medium", cpu=6, price=1.5)
    two_sizes.node("large", "old")
    two_sizes.pods("web", 1, on="old")
    declare(two_sizes, "web", "5")
    async with Planner(Options(consolidate=Consolidate.REPLACE)) as planner:
        assert bought(await planner.plan(*two_sizes.inputs())) == {"medium": 1}
    two_sizes.node("small", "new", taints=[{"key": CLOSED_TAINT, "effect": "NoSchedule"}])
    assert (await prove(two_sizes, ["old"], new_nodes=["new"])).nodes == []


@pytest.mark.parametrize(
    ("storage_class", "goes"),
    [
        ({}, True),
        ({"allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]}, False),
        ({"volumeBindingMode": "Immediate"}, False),
    ],
)
def test_a_successor_gets_a_fresh_ephemeral_volume_where_its_class_allows(zones, storage_class, goes):
    zones.add(
        kinds.STORAGE_CLASS, "disk", provisioner=DRIVER, **{"volumeBindingMode": "WaitForFirstConsumer"} | storage_class
    )
    zones.full_node("a", "home", "1")
    zones.node("b", "n1")
    zones.claim("build-0-scratch", "b")
    wish = {
        key: value for key, value in zones.get(kinds.CLAIM, "build-0-scratch")["spec"].items() if key != "volumeName"
    }
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": wish}}}]
    zones.pods("build", 1, on="n1", volumes=volumes)
    declare(zones, "build", "1", volumes=volumes)
    assert bool(zones.plan().remove) == goes


@pytest.mark.parametrize(("policy", "goes"), [({}, True), (NEVER, False)])
async def test_only_a_pod_that_preempts_can_have_the_room_of_expendable_pods(home, policy, goes):
    home.pods("filler", 1, "2", on="home", priority=-99)
    home.pods("web", 1, on="n1", **policy)
    assert bool((await prove(home, ["n1"])).nodes) == goes
    async with Planner(Options()) as planner:
        assert bool((await planner.plan(*home.inputs())).remove) == goes


def test_a_priority_class_may_forbid_the_successor_to_preempt(home):
    home.add(kinds.PRIORITY_CLASS, "patient", value=0, **NEVER)
    home.pods("filler", 1, "2", on="home", priority=-99)
    home.pods("web", 1, on="n1")
    declare(home, "web", "1", priorityClassName="patient")
    assert removed(home.plan()) == []


def test_a_pod_that_never_preempts_takes_the_free_room_and_leaves_the_rest_to_those_that_do(home):
    home.pods("filler", 1, "1500m", on="home", priority=-99)
    home.pods("patient", 1, "500m", on="n1", **NEVER)
    home.pods("web", 1, "1500m", on="n1")
    assert removed(home.plan()) == ["n1"]


def test_a_nomination_is_no_preemption_for_a_pod_that_never_preempts(paper):
    paper.pool("small")
    paper.full_node("small", "home", "1")
    paper.pods("filler", 1, "3", on="home", priority=-99)
    (pod,) = paper.pods("patient", 1, "2", **NEVER)
    pod["status"]["nominatedNodeName"] = "home"
    assert bought(paper.plan()) == {"small": 1}


@pytest.mark.parametrize("is_tainted", [False, True])
async def test_pods_may_land_on_a_node_that_was_to_go_but_stays(zones, is_tainted):
    zones.storage_class()
    zones.full_node("b", "home", "1")
    for name in ("idle", "stuck"):
        zones.node("a", name, taints=[{"key": DRAIN_TAINT, "effect": "NoSchedule"}] * is_tainted)
    zones.pods("db", 1, "100m", on="idle", **zones.claim("zonal", "a"))
    zones.pods("cache", 1, "1", on="stuck", **zones.claim("local", "a"))
    (term,) = zones.get(kinds.VOLUME, "volume-local")["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"] = [{"key": HOST, "operator": "In", "values": ["stuck"]}]
    proof = await prove(zones, ["idle", "stuck"])
    assert (proof.nodes, list(proof.refused)) == (["idle"], ["stuck"])
    if not is_tainted:
        async with Planner(Options()) as planner:
            assert (await planner.plan(*zones.inputs())).placements == {"default/db-0": "stuck"}


@pytest.mark.parametrize(("verdict", "goes"), [("Infeasible", True), ("Deferred", False)])
def test_an_infeasible_resize_takes_no_room(home, verdict, goes):
    (pod,) = home.pods("resized", 1, "2", on="home", annotations=PINNED)
    pod["status"]["containerStatuses"] = [container("main", cpu="1", memory="128Mi")]
    pod["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": verdict})
    home.pods("web", 1, on="n1")
    assert bool(home.plan().remove) == goes


@pytest.mark.parametrize(
    ("requests", "own", "charged"), [({}, {}, 2000), ({"cpu": "1"}, {}, 1000), ({}, {"cpu": "300m"}, 300)]
)
def test_a_pod_level_limit_is_the_request_unless_there_is_another(paper, requests, own, charged):
    resources = {"limits": {"cpu": "2", "memory": "1Gi"}, "requests": requests}
    paper.pods("web", 1, resources=resources, containers=[container("main", **own)])
    assert paper.snapshot().pods["default/web-0"].template.requests == {"cpu": charged, "memory": 2**30, "pods": 1}


def test_templates_are_kept_only_while_they_make_pods_and_never_shown_to_the_scheduler(paper):
    for app, count in (("live", 1), ("history", 0)):
        paper.pods(app, count)
        declare(paper, app, "1")
    sets = paper.snapshot().of(kinds.REPLICA_SET)
    assert [key for key, one in sets.items() if "template" in one["spec"]] == ["default/live"]
    view = ShadowView()
    view.mirror(kinds.REPLICA_SET, sets)
    served = view.list(kinds.REPLICA_SET)
    assert b"matchLabels" in served
    assert b"template" not in served


def half_updated(paper, old, new, strategy, *, sibling=True):
    """A StatefulSet whose db-0 on n1 is of the `old` revision. Its db-1 on home, if any, is of the `new` one."""
    spec = {"replicas": 2, "template": pod_template("db", **new), "updateStrategy": strategy}
    paper.add(kinds.STATEFUL_SET, "db", spec=spec, status={"currentRevision": "old", "updateRevision": "new"})
    for name, node, revision, fields in [("db-0", "n1", "old", old), ("db-1", "home", "new", new)][: 1 + sibling]:
        meta = {"labels": {"app": "db", REVISION_HASH: revision}, "ownerReferences": owned_by(kinds.STATEFUL_SET, "db")}
        paper.add(kinds.POD, name, meta=meta, spec=pod_template("db", **fields)["spec"] | {"nodeName": node})


SMALL, LARGE = {"cpu": "100m"}, {"cpu": "3"}
PARTITION, ON_DELETE = {"rollingUpdate": {"partition": 1}}, {"type": "OnDelete"}
ON_N1, ON_HOME = (SMALL | {"nodeSelector": {HOST: name}} for name in ("n1", "home"))


@pytest.mark.parametrize(
    ("old", "new", "strategy", "goes"),
    [
        (ON_N1, ON_HOME, PARTITION, False),
        (SMALL, SMALL | {"nodeSelector": {ZONE: "b"}}, PARTITION, True),
        (ON_N1, SMALL, ON_DELETE, True),
        (SMALL, SMALL | {"nodeSelector": {ZONE: "b"}}, ON_DELETE, False),
        (ON_N1, ON_HOME, {"type": "RollingUpdate"}, False),
    ],
)
def test_a_stateful_set_makes_the_revision_that_its_strategy_says(home, old, new, strategy, goes):
    half_updated(home, old, new, strategy)
    assert bool(home.plan().remove) == goes


def doubt(paper, name, unreadable=()):
    snapshot = paper.snapshot()
    snapshot.unreadable.update(unreadable)
    pod = snapshot.pods[f"default/{name}"]
    return SuccessorFactory(snapshot).make(pod, controller(pod.template, snapshot)).doubt


def test_a_pod_stays_whose_next_revision_is_known_neither_by_template_nor_by_pod(home):
    half_updated(home, SMALL, SMALL, PARTITION, sibling=False)
    home.get(kinds.POD, "db-0")["metadata"]["labels"][REVISION_HASH] = "between"
    assert "revision old, of which we know neither" in home.plan().kept["n1"].message
    stored = {"spec": {"template": pod_template("db", **LARGE)}}
    home.add(
        kinds.CONTROLLER_REVISION, "old", meta={"ownerReferences": owned_by(kinds.STATEFUL_SET, "db")}, data=stored
    )
    assert "its template asks for 3 cpu" in home.plan().kept["n1"].message


SCRATCH = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "gone"}}}}]


@pytest.mark.parametrize(
    ("change", "unreadable", "cause"),
    [
        ({"priorityClassName": "gone"}, (), "PriorityClass gone is not found"),
        ({"runtimeClassName": "vm"}, [kinds.RUNTIME_CLASS], "RuntimeClass vm, which we cannot read"),
        ({"containers": [container("main")]}, [kinds.LIMIT_RANGE], "may give its container main another size"),
        ({"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "gone"}]}, (), "gone is not found"),
        ({"volumes": SCRATCH}, (), "the StorageClass of its ephemeral volume tmp is not found"),
        ({"priorityClassName": "usual"}, [kinds.RUNTIME_CLASS, kinds.LIMIT_RANGE], ""),
    ],
)
def test_a_successor_that_cannot_be_foreseen_or_made_says_why(home, change, unreadable, cause):
    home.add(kinds.PRIORITY_CLASS, "usual", value=0)
    home.pods("web", 1, on="n1")
    declare(home, "web", "1", **change)
    found = doubt(home, "web-0", unreadable)
    assert cause in found and bool(found) == bool(cause)


@pytest.mark.parametrize(("generation", "goes"), [(1, True), (2, False)])
def test_a_toleration_that_only_the_pod_has_counts_if_its_template_was_never_edited(home, generation, goes):
    home.get(kinds.NODE, "home")["spec"]["taints"] = [{"key": "special", "effect": "NoSchedule"}]
    home.pods("web", 1, on="n1", tolerations=[{"key": "special", "operator": "Exists"}])
    declare(home, "web", "1")
    home.get(kinds.REPLICA_SET, "web")["metadata"]["generation"] = generation
    assert bool(home.plan().remove) == goes


@pytest.mark.parametrize("paused", [True, False])
def test_only_a_paused_deployment_is_sure_to_make_its_old_version(home, paused):
    home.pods("web", 1, on="n1", nodeSelector={ZONE: "a"})
    declare(home, "web", "1", nodeSelector={ZONE: "a"})
    home.get(kinds.REPLICA_SET, "web")["metadata"]["ownerReferences"] = owned_by(kinds.DEPLOYMENT, "shop")
    home.add(
        kinds.DEPLOYMENT, "shop", spec={"paused": paused, "template": pod_template("web", nodeSelector={ZONE: "b"})}
    )
    assert ("a rollout is under way" in doubt(home, "web-0")) != paused
