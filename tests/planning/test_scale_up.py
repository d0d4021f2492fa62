"""Which machines are bought, within which limits."""

import random

import pytest

from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, GPU
from autoscaler.model.reasons import Code
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT
from autoscaler.sandbox.builders import GPU_TAINT
from benchmarks.paper import bought

STARTING = [{"key": GARDENER_STARTUP_TAINT, "effect": "NoSchedule"}]


def test_one_plan_mixes_machine_types(two_sizes):
    two_sizes.pods("wide", 1, "6")
    two_sizes.pods("narrow", 3, "3")
    plan = two_sizes.plan()
    assert bought(plan) == {"large": 1, "small": 3}
    assert (plan.cost.before, plan.cost.after) == (0, 5.5)
    assert (plan.pools["small"].observed, plan.pools["small"].target) == (0, 3)


def test_packs_tighter_than_first_fit(paper):
    paper.pool("small")
    for app, cpu, count in (
        ("a", "2100m", 3),
        ("b", "1200m", 3),
        ("c", "700m", 3),
        ("d", "1400m", 2),
        ("e", "1300m", 4),
    ):
        paper.pods(app, count, cpu)
    plan = paper.plan()
    assert bought(plan) == {"small": 5}
    assert plan.cost.bound == 5


def test_priority_comes_before_price_and_spills_over_at_the_maximum(paper):
    paper.pool("cheap", price=0.1)
    paper.pool("preferred", price=5, priority=10, high=2)
    paper.pods("web", 3, "3")
    assert bought(paper.plan()) == {"preferred": 2, "cheap": 1}


def test_equal_pools_share_the_machines(zones):
    zones.full_node("a", "n1")
    zones.full_node("a", "n2")
    zones.pods("web", 4, "3")
    assert bought(zones.plan()) == {"b": 2, "c": 2}


def test_the_cluster_wide_maximum_holds_and_is_named(two_sizes):
    two_sizes.full_node("small", "n1")
    two_sizes.pods("web", 5, "4")
    plan = two_sizes.plan(max_nodes_total=3)
    assert bought(plan) == {"large": 2}
    (reason,) = plan.unplaced.values()
    assert reason.reason is Code.LIMIT_REACHED
    assert "--max-nodes-total" in reason.message


def test_scarce_room_goes_to_the_higher_priority(paper):
    paper.pool("small", high=1)
    paper.pods("batch", 4, "1")
    paper.pods("vital", 1, "3", priority=100)
    plan = paper.plan()
    assert "default/vital-0" in plan.placements
    assert len(plan.unplaced) == 3
    assert "pool small is at its max-size of 1" in next(iter(plan.unplaced.values())).message


def test_a_pool_under_its_minimum_grows_and_its_room_is_used(paper):
    paper.pool("cheap", price=0.1)
    paper.pool("floor", low=2)
    paper.pods("web", 1, "3")
    plan = paper.plan()
    assert [(purchase.pool, purchase.purpose) for purchase in plan.create] == [("floor", "minimum")] * 2


def test_a_paused_pool_is_named_as_the_reason(paper):
    paper.pool("small", paused="scale-up")
    paper.pods("web", 1)
    plan = paper.plan()
    assert not plan.create
    assert plan.unplaced["default/web-0"].reason is Code.PAUSED
    assert "paused" in plan.unplaced["default/web-0"].message


def test_a_hopeless_pod_gets_the_schedulers_words_and_stops_nobody(two_sizes):
    two_sizes.pods("giant", 1, "64")
    two_sizes.pods("web", 1)
    plan = two_sizes.plan()
    assert bought(plan) == {"small": 1}
    assert plan.unplaced["default/giant-0"].message == "a new node of pool large or small: Insufficient cpu"


def test_gpu_machines_are_bought_only_for_pods_that_ask(paper):
    paper.pool("small")
    paper.pool("gpu", cpu=8, gpus=2, price=0.5, taints=[GPU_TAINT])
    paper.pods("train", 3, extra={GPU: "1"}, tolerations=[{"key": GPU, "operator": "Exists"}])
    paper.pods("web", 1)
    assert bought(paper.plan()) == {"gpu": 2, "small": 1}


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"schedulingGates": [{"name": "example.com/wait"}]}, Code.SCHEDULING_GATED),
        ({"priority": -11}, Code.EXPENDABLE),
        ({"schedulerName": "volcano"}, Code.UNKNOWN_SCHEDULER),
        ({"annotations": {CA_PREFIX + "pod-scale-up-delay": "1h"}}, Code.SCALE_UP_DELAYED),
        ({"cpu": "lots"}, Code.INVALID_POD),
        ({"tolerations": "all"}, Code.INVALID_POD),
    ],
)
def test_pods_that_buy_nothing_say_why(paper, settings, code):
    paper.pool("small")
    paper.pods("odd", 1, **({"cpu": "3"} | settings))
    paper.pods("web", 1, "3", schedulerName="bin-packing-scheduler")
    plan = paper.plan()
    assert bought(plan) == {"small": 1}
    assert {key: why.reason for key, why in plan.unplaced.items()} == {"default/odd-0": code}


def test_names_that_cannot_stand_in_a_url_stop_nobody(two_sizes):
    odd_name, odd_namespace = two_sizes.pods("web", 2)
    odd_name["metadata"]["name"], odd_namespace["metadata"]["namespace"] = "</b>%", "a/b"
    plan = two_sizes.plan()
    assert list(plan.placements) == ["default/</b>%"]
    assert "metadata.namespace" in plan.unplaced["a/b/web-1"].message


def test_a_pending_pod_that_is_being_deleted_buys_nothing(two_sizes):
    two_sizes.pods("web", 1)[0]["metadata"]["deletionTimestamp"] = format_time(two_sizes.now)
    plan = two_sizes.plan()
    assert (plan.create, plan.unplaced["default/web-0"].reason) == ([], Code.TERMINATING)


def test_a_preempting_pod_counts_as_placed_and_its_victim_as_gone(paper):
    paper.pool("small")
    paper.node("small", "n1")
    paper.pods("victim", 1, "4", on="n1")[0]["metadata"]["deletionTimestamp"] = format_time(paper.now + 30)
    paper.pods("vital", 1, "3", priority=100)[0]["status"]["nominatedNodeName"] = "n1"
    paper.pods("web", 1, "1")
    paper.pods("late", 1, "2")
    plan = paper.plan()
    assert plan.placements["default/vital-0"] == plan.placements["default/web-0"] == "n1"
    assert bought(plan) == {"small": 1}


@pytest.mark.parametrize(("policy", "wanted"), [("PreemptLowerPriority", {}), ("Never", {"small": 1})])
def test_expendable_pods_give_way_only_to_pods_that_preempt(paper, policy, wanted):
    paper.pool("small")
    paper.node("small", "n1")
    paper.pods("filler", 1, "4", on="n1", priority=-100)
    paper.pods("web", 1, "3", preemptionPolicy=policy)
    assert bought(paper.plan()) == wanted


def test_machines_on_their_way_are_packed_before_any_is_bought(paper):
    paper.pool("small")["spec"]["replicas"] = 1
    paper.machine("small", "booting")
    paper.node("small", "starting", phase="Pending", age=30, taints=STARTING)
    paper.pods("a", 3, "1800m")
    paper.pods("b", 6, "1100m")
    plan = paper.plan()
    assert not plan.create
    assert set(plan.placements.values()) == set(plan.arriving) == {"booting", "starting", "small-ordered-1"}


def test_a_status_taint_on_an_arriving_node_is_expected_to_pass(paper):
    paper.pool("small")
    paper.node("small", "n1", phase="Pending", age=30, taints=[{"key": "example.com/busy", "effect": "NoSchedule"}])
    paper.pods("web", 1)
    assert (bought(paper.plan()), bought(paper.plan(status_taints=("example.com/busy",)))) == ({"small": 1}, {})


def test_a_young_node_is_trusted_to_get_its_gpus(paper):
    paper.pool("gpu", gpus=1)
    paper.node("gpu", "n1", age=60)
    paper.pods("train", 1, extra={GPU: "1"})
    assert paper.plan().placements == {"default/train-0": "n1"}


def test_a_nominated_pod_stays_with_its_arriving_node(paper):
    paper.pool("small")
    for name in ("n1", "n2"):
        paper.node("small", name, phase="Pending", age=30, taints=STARTING)
    for pod, node in zip(paper.pods("web", 2), ("n2", "n1"), strict=True):
        pod["status"]["nominatedNodeName"] = node
    assert paper.plan().placements == {"default/web-0": "n2", "default/web-1": "n1"}


def test_a_waiting_daemon_pod_is_not_counted_twice(paper):
    paper.pool("small")
    paper.daemon("agent", "1")
    paper.node("small", "n1", phase="Pending", age=30, taints=STARTING)
    agent = paper.get(kinds.POD, "agent-n1")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [agent["spec"].pop("nodeName")]}]}
    agent["spec"]["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    agent["status"] = {"phase": "Pending"}
    paper.pods("web", 1, "3")
    plan = paper.plan()
    assert plan.placements == {"default/agent-n1": "n1", "default/web-0": "n1"}


def test_pods_that_all_differ_in_size_stay_near_the_bound(two_sizes):
    rng = random.Random(1)
    two_sizes.pool("many", high=200, price=0.9)
    for _ in range(300):
        two_sizes.pods("tuned", 1, f"{rng.randint(100, 1500)}m", f"{rng.randint(200, 5000)}Mi")
    plan = two_sizes.plan()
    assert not plan.unplaced
    assert plan.cost.bound <= plan.cost.after <= plan.cost.bound * 1.06


def test_the_order_of_the_objects_does_not_change_the_plan(two_sizes):
    for index, cpu in enumerate(("300m", "700m", "1100m", "1900m", "2500m", "5")):
        two_sizes.pods(f"app{index}", 4, cpu)
    first = two_sizes.plan()
    random.Random(1).shuffle(two_sizes.objects)
    assert two_sizes.plan() == first


@pytest.mark.parametrize("state", ["not-ready", "network-unavailable"])
@pytest.mark.parametrize(("age", "purchases"), [(60, {}), (3600, {"p": 1})])
def test_a_new_node_that_is_ready_and_has_yet_to_lose_its_taint_is_still_arriving(paper, state, age, purchases):
    paper.pool("p")
    paper.node("p", "new", age=age, taints=[{"key": f"node.kubernetes.io/{state}", "effect": "NoSchedule"}])
    paper.pods("web", 1)
    assert bought(paper.plan()) == purchases
