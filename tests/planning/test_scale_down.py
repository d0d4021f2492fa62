"""Which nodes go, and why the others stay."""

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, HOST, ZONE
from autoscaler.model.nodes import REMOVE_ANNOTATION
from autoscaler.model.options import Consolidate
from autoscaler.model.reasons import Code
from autoscaler.providers.mcm.kinds import MACHINE_DEPLOYMENT
from benchmarks.paper import away_from, bought, removed, spread

SAFE = CA_PREFIX + "safe-to-evict"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


@pytest.fixture
def home(paper):
    """One node that stays and has 3 cpu free, and the node `n1`."""
    paper.pool("small")
    paper.full_node("small", "home", "1")
    paper.node("small", "n1")
    return paper


def test_room_is_promised_only_once(home):
    home.node("small", "n2")
    for node in ("n1", "n2"):
        home.pods("web", 1, "2500m", on=node)
    plan = home.plan()
    (gone,) = plan.remove
    assert (gone.machine, gone.cause) == (f"machine-{gone.node}", "repack")
    assert list(plan.placements.values()) == ["home"]
    assert set(plan.kept) == {"home", "n1", "n2"} - {gone.node}


def test_an_empty_cheap_node_stays_if_that_frees_a_dear_one(two_sizes):
    two_sizes.node("small", "cheap")
    two_sizes.node("large", "dear")
    two_sizes.pods("web", 1, on="dear")
    assert removed(two_sizes.plan()) == ["dear"]


def test_equal_nodes_are_taken_from_the_fullest_zone(zones):
    for name in ("a1", "b1", "b2", "b3", "c1"):
        zones.node(name[0], name)
        zones.pods("web", 1, "1100m", on=name)
    assert [name[0] for name in removed(zones.plan())][:2] == ["b", "b"]


def test_the_minimum_is_kept(paper):
    paper.pool("small", low=2)
    for name in ("n1", "n2", "n3"):
        paper.node("small", name)
    plan = paper.plan()
    assert [removal.cause for removal in plan.remove] == ["empty"]
    assert {why.reason for why in plan.kept.values()} == {Code.MIN_SIZE}


def test_a_node_that_a_pending_pod_needs_stays(home):
    home.pods("web", 1, "4")
    plan = home.plan()
    assert (plan.create, plan.remove, plan.kept["n1"].reason) == ([], [], Code.NEEDED)


def test_one_plan_grows_one_pool_and_shrinks_another(home):
    home.pool("large", cpu=8)
    home.pods("wide", 1, "7")
    home.pods("web", 1, on="n1")
    plan = home.plan()
    assert (bought(plan), removed(plan), plan.placements["default/web-0"]) == ({"large": 1}, ["n1"], "home")


@pytest.mark.parametrize(
    ("pod", "options", "code"),
    [
        ({"annotations": {SAFE: "false"}}, {}, Code.NOT_SAFE_TO_EVICT),
        ({"annotations": {SAFE: "on-completion"}}, {}, Code.NOT_SAFE_TO_EVICT),
        ({"annotations": {SAFE: "false"}, "priority": -50}, {}, None),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}, Code.BLOCKED_BY_POD),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "1h"}}, {}, Code.BLOCKED_BY_POD),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "1m"}}, {}, None),
        ({"volumes": SCRATCH}, {"skip_nodes_with_local_storage": False}, None),
        ({"volumes": SCRATCH}, {}, Code.LOCAL_STORAGE),
        (
            {"volumes": SCRATCH, "annotations": {SAFE + "-local-volumes": "scratch"}},
            {"skip_nodes_with_local_storage": True},
            None,
        ),
        ({"schedulerName": "volcano"}, {}, Code.BLOCKED_BY_POD),
        ({"cpu": "much"}, {}, Code.BLOCKED_BY_POD),
        ({}, {"min_replica_count": 2}, Code.NOT_REPLICATED),
        ({}, {"consolidate": Consolidate.EMPTY}, Code.NOT_EMPTY),
        ({"tolerations": [{"operator": "Exists"}]}, {}, Code.NO_PLACE),
        (away_from("pinned-home"), {}, Code.NO_PLACE),
        ({"nodeSelector": {HOST: "n1"}}, {}, Code.NO_PLACE),
    ],
)
def test_a_pod_keeps_its_node_and_is_named(home, pod, options, code):
    home.pods("web", 1, on="n1", **pod)
    plan = home.plan(**options)
    if code:
        assert plan.kept["n1"].reason is code
        assert "default/web-0" in plan.kept["n1"].message
    assert removed(plan) == ([] if code else ["n1"])


@pytest.mark.parametrize(
    ("owner", "notes", "goes"),
    [
        (None, {}, False),
        (None, {SAFE: "true"}, True),
        ("Workflow", {}, False),
        ("Reservation", {}, False),
        ("StatefulSet", {SAFE: "true"}, False),
    ],
)
def test_a_pod_moves_only_if_something_brings_it_back(home, owner, notes, goes):
    (pod,) = home.pods("web", 1, on="n1", annotations=notes)
    pod["metadata"]["ownerReferences"] = [pod["metadata"]["ownerReferences"][0] | {"kind": owner}] if owner else []
    assert removed(home.plan()) == (["n1"] if goes else [])


@pytest.mark.parametrize("key", [CA_PREFIX + "scale-down-disabled", "karpenter.sh/do-not-disrupt"])
def test_a_node_annotation_outranks_even_a_request(home, key):
    home.get(kinds.NODE, "n1")["metadata"]["annotations"] = {key: "true", REMOVE_ANNOTATION: "true"}
    assert home.plan().kept["n1"].reason is Code.SCALE_DOWN_DISABLED


def test_a_request_removes_that_node_even_with_consolidation_off(home):
    home.node("small", "asked", annotations={REMOVE_ANNOTATION: "true"})
    home.pods("web", 1, on="asked")
    plan = home.plan(consolidate=Consolidate.OFF)
    assert [(removal.node, removal.cause) for removal in plan.remove] == [("asked", "requested")]


@pytest.mark.parametrize(("threshold", "goes"), [("0.5", False), ("0.6", True)])
def test_a_pools_threshold_comes_before_the_flag(home, threshold, goes):
    notes = home.get(MACHINE_DEPLOYMENT, "small")["metadata"]["annotations"]
    notes["autoscaler.gardener.cloud/scale-down-utilization-threshold"] = threshold
    home.pods("web", 1, "2", on="n1")
    assert removed(home.plan(utilization_threshold=0.1)) == (["n1"] if goes else [])


@pytest.mark.parametrize("fault", ["spent", "twice covered", "stale", "unreadable"])
def test_a_budget_that_would_refuse_keeps_the_node(home, fault):
    home.pods("web", 2, on="n1")
    budget = home.budget("web", allowed=0 if fault == "spent" else 2)
    if fault == "twice covered":
        home.budget("web", allowed=2, name="again")
    elif fault == "stale":
        budget["metadata"]["generation"] = 2
    elif fault == "unreadable":
        budget["spec"]["selector"] = "app=web"
    reason = home.plan().kept["n1"]
    assert reason.reason is Code.BUDGET
    assert "default/web" in reason.message


def test_an_unready_pod_spends_no_budget_that_always_allows_it(home):
    home.pods("web", 1, on="n1")[0]["status"]["conditions"] = []
    home.budget("web", allowed=0, unhealthyPodEvictionPolicy="AlwaysAllow")
    assert removed(home.plan()) == ["n1"]


def test_a_volume_ties_its_pod_to_its_zone(zones):
    zones.storage_class()
    zones.full_node("a", "home", "1")
    zones.node("b", "n1")
    zones.pods("db", 1, on="n1", **zones.claim("data", "b"))
    assert "PersistentVolume's node affinity" in zones.plan().kept["n1"].message


@pytest.mark.parametrize("key", [HOST, ZONE])
def test_a_tainted_node_still_counts_for_a_spread(zones, key):
    for zone in "abc":
        zones.node(zone, f"n-{zone}")
        zones.pods("web", 1, "100m", on=f"n-{zone}", **spread("web", key))
    assert not zones.plan().remove


def test_evicted_pods_land_by_the_schedulers_scores_not_by_our_arithmetic(paper):
    """There is room for both pods, but the stock scheduler sends the first to the only node that the second fits."""
    paper.pool("small")
    paper.full_node("small", "snug", "2")
    paper.full_node("small", "roomy", "1")
    paper.node("small", "n1")
    paper.pods("picky", 1, "1", on="n1", nodeSelector={ZONE: "a"})
    paper.pods("wide", 1, "3", on="n1")
    assert "default/wide-0 would have no place" in paper.plan().kept["n1"].message
    for pod in ("picky-0", "wide-0"):
        paper.get(kinds.POD, pod)["spec"]["schedulerName"] = "bin-packing-scheduler"
    assert removed(paper.plan()) == ["n1"]


@pytest.mark.parametrize(("unready", "gone"), [(1, 2), (4, 0)])
def test_nothing_goes_during_mass_unreadiness(home, unready, gone):
    for index in range(unready):
        home.node("small", f"down-{index}", ready=False)
    assert len(home.plan().remove) == gone


def test_no_pod_is_moved_to_a_node_that_is_unready_cordoned_or_yet_to_come(paper):
    paper.pool("small", low=3)
    paper.node("small", "n1")
    paper.pods("web", 1, on="n1")
    paper.machine("small", "booting")
    keep = {CA_PREFIX + "scale-down-disabled": "true"}
    paper.node("small", "down", ready=False, annotations=keep)
    paper.node("small", "cordoned", annotations=keep)["spec"]["unschedulable"] = True
    assert paper.plan().kept["n1"].reason is Code.NO_PLACE
