"""What a move may cost a workload: a gap, a gang's progress, local data, a shared disk, and one node for all pods."""

import json
import random
from collections import defaultdict

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, DO_NOT_DISRUPT, HOST, PREFIX, ZONE
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Code
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.state.drainability import blocker
from autoscaler.planning.state.workloads import surge_of
from autoscaler.reporting.explanation import node_text, pod_text
from autoscaler.reporting.page.plan import page
from autoscaler.reporting.table import plan_text
from benchmarks.paper import away_from, bought, removed, selector, spread
from tests.reporting.browser import expect, needs_browser, opened
from tests.support import sample

SAFE_TO_EVICT = CA_PREFIX + "safe-to-evict"
SAFE = {SAFE_TO_EVICT: "true"}
REQUESTED = {PREFIX + "remove": "true"}


def deployed(paper, app, on, cpu="1", *, count=1, surge=1, **settings):
    pods = paper.pods(app, count, cpu, on=on, **settings)
    sizes = {"desired-replicas": count, "max-replicas": count + surge}
    paper.get(kinds.REPLICA_SET, app)["metadata"] |= {
        "annotations": {f"deployment.kubernetes.io/{key}": str(size) for key, size in sizes.items()},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "controller": True}],
    }
    for pod in pods:
        pod["metadata"]["labels"][TEMPLATE_HASH] = "one"


def stateful(paper, app, on, cpu="1", *, count=1, **settings):
    paper.add(kinds.STATEFUL_SET, app, spec={"replicas": count, "selector": selector(app)})
    for pod in paper.pods(app, count, cpu, on=on, **settings):
        pod["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet"


def reasons(plan):
    return {name: why.reason for name, why in plan.kept.items() if name != "home"}


@pytest.fixture
def roomy(paper):
    """Any pod fits on `home`. `paper.on(name)` adds a node of 4 cpu."""
    paper.pool("huge", cpu=64, gib=256, price=16, high=1)
    paper.pool("p", high=30)
    paper.full_node("huge", "home", "1")
    paper.on = lambda name, **settings: paper.node("p", name, **settings)["metadata"]["name"]
    paper.storage_class()
    return paper


def test_a_gap_is_accepted_only_under_half_full_or_on_somebodys_word(roomy):
    on = roomy.on
    stateful(roomy, "half", on("half"), "2")
    stateful(roomy, "memory", on("memory"), "100m", memory="9Gi")
    deployed(roomy, "disk", on("disk"), "3", **roomy.claim("disk", "a"))
    deployed(roomy, "recreated", on("recreated"), "3", surge=0)
    deployed(roomy, "shy", on("shy"), "3", annotations={PREFIX + "surge": "False"})
    deployed(roomy, "zonal", on("zonal"), "3", **away_from("zonal", key=ZONE))
    stateful(roomy, "light", on("light"), "1999m")
    stateful(roomy, "marked", on("marked"), "3", annotations=SAFE)
    stateful(roomy, "requested", on("requested", annotations=REQUESTED), "3")
    roomy.pods("bare", 1, "3", on=on("bare"))
    deployed(roomy, "surging", on("surging"), "3")
    stateful(roomy, "pair", on("pair"), "1500m", count=2)
    plan = roomy.plan()
    assert reasons(plan) == dict.fromkeys(["half", "memory", "disk", "recreated", "shy", "zonal"], Code.GAP)
    assert list(plan.gaps) == [f"default/{app}-0" for app in ("bare", "light", "marked", "requested")]
    assert "only one node can attach claim default/disk" in plan.kept["disk"].message
    assert "75% full" in plan.kept["disk"].message


@pytest.mark.parametrize("better", [{"price": 0.5}, {"price": 0.5, "capacity_type": "spot"}, {"priority": 9}])
def test_no_replacement_is_worth_a_gap(paper, better):
    for name, notes in (("plain", {}), ("marked", SAFE)):
        paper.pool(name)
        paper.node(name, name, taints=[{"key": "closed", "effect": "NoSchedule"}])
        stateful(paper, name, name, annotations=notes)
    paper.pool("better", **better)
    plan = paper.plan(consolidate=Consolidate.REPLACE if better == {"price": 0.5} else Consolidate.REPACK)
    assert (bought(plan), reasons(plan), list(plan.gaps)) == ({"better": 1}, {"plain": Code.GAP}, ["default/marked-0"])


async def test_the_daemons_plan_and_proof_go_by_whether_the_successor_really_starts_first(roomy):
    deployed(roomy, "busy", roomy.on("busy"), "3")
    deployed(roomy, "light", roomy.on("light"), "1")
    roomy.on("new")
    both, inputs = ["default/busy-0", "default/light-0"], roomy.inputs()
    async with Planner(Options()) as planner:
        plan = await planner.plan(*inputs, pacing=Pacing(max_replaced=10, cannot_surge=both))
        assert (reasons(plan), list(plan.gaps)) == ({"busy": Code.GAP}, ["default/light-0"])
        proof = await planner.prove_drain(*inputs, ["busy", "light"], may_surge=both)
        assert (proof.nodes, proof.worth_a_gap) == (["busy", "light"], ["light"])
        proof = await planner.prove_drain(*inputs, ["busy", "light"])
        assert (proof.nodes, proof.refused["busy"].reason) == (["light"], Code.GAP)
        proof = await planner.prove_drain(*inputs, ["light"], ["new"])
        assert (proof.nodes, proof.refused["light"].reason) == ([], Code.GAP)


@pytest.fixture
def with_a_gap(roomy):
    stateful(roomy, "db", roomy.on("n1"))
    return roomy.plan(), *roomy.inputs()


def test_the_json_the_table_and_explain_name_the_gap(with_a_gap):
    plan, snapshot, pools = with_a_gap
    stored = json.loads(plan.to_json())
    why = stored.pop("gaps")["default/db-0"]
    assert why.startswith("it is the only replica of StatefulSet default/db")
    assert f"Moves that mean a gap in service: 1\n  default/db-0: {why}" in plan_text(plan, snapshot, pools)
    assert f"gap in service: {why}" in pod_text("default/db-0", snapshot, {"Plan": plan}, {}, [])
    assert "gap in service for default/db-0" in node_text("n1", snapshot, pools, {"Plan": plan}, [])
    assert Plan.from_json(json.dumps(stored)).placements == plan.placements


@needs_browser
async def test_the_page_names_the_gap(with_a_gap, tmp_path):
    (file := tmp_path / "plan.html").write_bytes(page(*with_a_gap))
    async with opened(file.as_uri()) as tab:
        await expect(tab.locator(".cards")).to_contain_text("1 of them with a gap in service")
        await expect(tab.locator("#gaps")).to_contain_text("only replica of StatefulSet default/db")


def test_a_gang_local_data_and_a_shared_disk_keep_their_nodes(roomy):
    on, gang = roomy.on, {PREFIX + "all-or-nothing": "true"}
    roomy.pods("gang", 2, on=on("gang"), annotations=gang)
    roomy.pods(
        "request", 2, on=on("request"), annotations={"autoscaling.x-k8s.io/consume-provisioning-request": "gone"}
    )
    roomy.pods("excused", 2, on=on("excused"), annotations=gang | SAFE)
    roomy.pods("data", 1, on=on("data"), volumes=[{"name": "cache", "emptyDir": {}}])
    mounts = {"claim": roomy.claim("one", "a"), "many": roomy.claim("many", "a")}
    mounts["inline"] = {"volumes": [{"name": "data", "azureDisk": {"diskName": "d", "diskURI": "d"}}]}
    roomy.get(kinds.CLAIM, "many")["spec"]["accessModes"] = ["ReadWriteMany"]
    for name, mount in mounts.items():
        roomy.pods(f"{name}-writer", 1, on=on(name), **mount)
        roomy.pods(f"{name}-reader", 1, on=name, annotations=SAFE, **mount)
    plan = roomy.plan()
    shared = dict.fromkeys(["claim", "inline"], Code.SHARED_DISK)
    assert reasons(plan) == {"gang": Code.GANG, "request": Code.GANG, "data": Code.LOCAL_STORAGE, **shared}
    assert removed(plan) == ["excused", "many"]


@pytest.mark.parametrize(
    ("source", "surge"),
    [
        ({"awsElasticBlockStore": {"volumeID": "v", "readOnly": True}}, 0),
        ({"azureDisk": {"diskURI": "v"}}, 0),
        ({"cinder": {"volumeID": "v"}}, 0),
        ({"fc": {"wwids": ["v"]}}, 0),
        ({"flexVolume": {"driver": "v"}}, 0),
        ({"gcePersistentDisk": {"pdName": "v"}}, 0),
        ({"iscsi": {"iqn": "v"}}, 0),
        ({"portworxVolume": {"volumeID": "v"}}, 0),
        ({"rbd": {"image": "v"}}, 0),
        ({"vsphereVolume": {"volumePath": "v"}}, 0),
        ({"persistentVolumeClaim": {"claimName": "missing"}}, 0),
        ({"persistentVolumeClaim": {"claimName": "either"}}, 0),
        ({"persistentVolumeClaim": {"claimName": "either", "readOnly": True}}, 1),
        ({"rbd": {"image": "v", "readOnly": True}}, 1),
        ({"csi": {"driver": "secrets.example.com"}}, 1),
        ({"nfs": {"server": "files"}}, 1),
    ],
    ids=str,
)
def test_no_successor_starts_beside_a_pod_whose_disk_is_for_one_node(paper, source, surge):
    paper.add(kinds.CLAIM, "either", spec={"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]})
    deployed(paper, "db", "n1", volumes=[{"name": "data", **source}])
    snapshot = paper.snapshot()
    assert surge_of(snapshot.pods["default/db-0"], snapshot) == surge


def test_a_pod_with_a_disk_for_one_pod_returns_to_spot(paper):
    paper.storage_class()
    paper.pool("steady")
    paper.pool("spot", price=0.3, capacity_type="spot")
    paper.node("steady", "n1")
    paper.pods("db", 1, "2", on="n1", **paper.claim("data", "a"))
    paper.get(kinds.CLAIM, "data")["spec"]["accessModes"] = ["ReadWriteOncePod"]
    plan = paper.plan()
    assert (bought(plan), removed(plan)) == ({"spot": 1}, ["n1"])


@pytest.mark.parametrize(
    ("key", "protecting", "harmless"),
    [
        (SAFE_TO_EVICT, ["False", "FALSE", " false", "On-Completion", "no", "ture", ""], ["true", "True"]),
        (DO_NOT_DISRUPT, ["True", "TRUE", "yes", "1 hour", "", "1h"], ["false", "False", "1m"]),
    ],
)
def test_a_pods_protection_counts_in_any_letter_case_and_when_unreadable(paper, key, protecting, harmless):
    for value in (*protecting, *harmless):
        paper.pods("web", 1, on="n1", annotations={key: value})
    snapshot = paper.snapshot()
    blocking = [pod for pod in snapshot.pods.values() if blocker(pod, snapshot, Options())]
    assert [pod.template.annotations[key] for pod in blocking] == protecting


@pytest.mark.parametrize("key", [CA_PREFIX + "scale-down-disabled", DO_NOT_DISRUPT])
def test_so_does_a_nodes(roomy, key):
    for number, value in enumerate(["False", "True", "yes", ""]):
        roomy.on(f"n{number}", annotations={key: value})
    assert removed(roomy.plan()) == ["n0"]


@pytest.mark.parametrize(
    ("first", "retries", "goes"),
    [("Count", 0, False), ("Count", 1, True), ("FailIndex", 1, False), ("Ignore", 0, True)],
)
def test_a_rule_on_the_exit_code_decides_before_a_later_one_on_the_disruption(paper, first, retries, goes):
    rules = [
        {"action": first, "onExitCodes": {"operator": "In", "values": [143]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
    ]
    paper.add(kinds.JOB, "train", spec={"backoffLimit": retries, "podFailurePolicy": {"rules": rules}})
    paper.pods("train", 1, on="n1")[0]["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "kind": "Job"}
    snapshot = paper.snapshot()
    assert (blocker(snapshot.pods["default/train-0"], snapshot, Options()) is None) == goes


def nodes_after(paper, plan):
    """By app."""
    homes = defaultdict(set)
    for pod in paper.snapshot().pods.values():
        homes[pod.template.labels["app"]].add(plan.placements.get(pod.key, pod.node))
    return homes


async def whole_plan_and_next_step(paper, **options):
    async with Planner(Options(**options)) as planner:
        return [await planner.plan(*paper.inputs(**options), pacing=Pacing(max_replaced=most)) for most in (0, 10)]


@pytest.mark.parametrize(("price", "machines", "left"), [(0.5, 2, 0), (1.5, 1, 1)])
async def test_a_new_spot_pool_never_gets_all_of_a_workload_on_one_node(paper, price, machines, left):
    paper.pool("steady")
    paper.pool("spot", cpu=32, gib=128, price=price, capacity_type="spot")
    for number in range(5):
        paper.node("steady", f"n{number}")
        paper.pods("web", 1, "3", on=f"n{number}")
    for name in ("n0", "n1"):
        paper.pods("db", 1, "500m", on=name)
    whole, step = await whole_plan_and_next_step(paper)
    assert (bought(whole), len(whole.kept)) == ({"spot": machines}, left)
    assert (bought(step), len(step.kept)) == ({"spot": 1}, 1)  # The pool has yet to show that it delivers.
    for plan in (whole, step):
        assert [len(homes) for homes in nodes_after(paper, plan).values()] == [2, 2]


@pytest.mark.parametrize(
    ("home", "rule", "left"),
    [
        ("spot", {}, 1),
        ("steady", {}, 0),
        ("steady", spread("web", HOST, whenUnsatisfiable="ScheduleAnyway"), 1),
        ("steady", spread("web", HOST, nodeTaintsPolicy="Honor"), 1),
        ("steady", spread("other", HOST, whenUnsatisfiable="ScheduleAnyway"), 0),
    ],
)
async def test_repacking_gathers_a_workload_only_on_a_steady_node_and_if_it_does_not_mind(paper, home, rule, left):
    paper.pool("steady", high=4)
    paper.pool("spot", price=0.3, high=1, capacity_type="spot", taints=[] if home == "spot" else [{"key": "spot"}])
    paper.full_node(home, "home", "1")
    names = ["n1", "n2", "n3"]
    for name in names:
        paper.node("steady", name)
        paper.pods("web", 1, "500m", on=name, **rule)
    async with Planner(Options()) as planner:
        plan, proof = await planner.plan(*paper.inputs()), await planner.prove_drain(*paper.inputs(), names)
    assert list(reasons(plan).values()) == [why.reason for why in proof.refused.values()] == [Code.GATHERS] * left


def test_a_workload_is_not_gathered_on_a_node_that_spot_would_then_replace(paper):
    paper.pool("steady")
    paper.pool("spot", price=0.6, capacity_type="spot")
    for name in ("n1", "n2"):
        paper.node("steady", name)
        paper.pods("db", 1, on=name)
    assert bought(paper.plan()) == {"spot": 2}


def test_a_workload_of_one_node_or_of_a_node_that_is_asked_for_may_end_on_one_spot_node(paper):
    paper.pool("steady")
    paper.pool("spot", price=0.3, high=1, capacity_type="spot")
    paper.full_node("spot", "home", "1")
    paper.node("steady", "whole")
    paper.pods("web", 2, "500m", on="whole")
    paper.node("steady", "asked", annotations=REQUESTED)
    for name in ("home", "asked"):
        paper.pods("db", 1, "500m", on=name)
    assert removed(paper.plan()) == ["asked", "whole"]


@pytest.mark.parametrize("seed", sample(range(40), quick=[0]))
async def test_no_random_plan_or_step_gathers_a_workload_on_a_spot_node(paper, seed):
    rng = random.Random(seed)
    paper.pool("steady")
    paper.pool("spot", cpu=rng.choice([4, 16]), gib=64, price=rng.choice([0.3, 0.9]), capacity_type="spot")
    for number in range(rng.randint(2, 7)):
        paper.node(rng.choice(["steady", "steady", "spot"]), f"n{number}")
        for app in rng.choices("abcde", k=rng.randint(1, 4)):
            paper.pods(app, 1, rng.choice(["200m", "900m"]), on=f"n{number}")
    several = [app for app, homes in nodes_after(paper, Plan()).items() if len(homes) > 1]
    mode = rng.choice([Consolidate.REPACK, Consolidate.REPLACE])
    for plan in await whole_plan_and_next_step(paper, consolidate=mode):
        assert [app for app in several if len(nodes_after(paper, plan)[app]) == 1] == []


@pytest.mark.parametrize(
    "loads",
    [
        [[11, 13, 19, 5, 4, 2, 9], [14, 3, 3, 19, 16, 5, 4], [3, 8, 17, 7]],
        [[16, 13, 2, 11, 7, 15, 2], [2, 5, 7, 11, 7, 19, 13], [1, 24, 3, 10]],
    ],
)
async def test_neither_the_plan_nor_the_daemon_drains_machines_to_buy_them_again(paper, loads):
    paper.pool("large", cpu=8, gib=32, price=2)
    paper.pool("small")
    for number, sizes in enumerate(loads):
        paper.node("large", f"n{number}")
        for size in sizes:
            paper.pods(f"a{size}00", 1, f"{size}00m", on=f"n{number}")
    for plan in await whole_plan_and_next_step(paper, consolidate=Consolidate.REPLACE):
        assert (bought(plan), removed(plan), len(plan.placements)) == ({"small": 1}, ["n2"], 4)
