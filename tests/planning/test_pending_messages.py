"""What a pod that stays pending is told. It speaks of the cluster's nodes and of pools, never of virtual nodes."""

import pytest
from msgspec.structs import replace

from autoscaler.model.kinds import ZONE
from autoscaler.model.options import Options
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.planner import Planner
from benchmarks.paper import away_from

SOLD_OUT = Reason(Code.BACKED_OFF, "pool small is backed off after ResourceExhausted: sold out")


async def reason_with(paper, holds, **options):
    paper.pods("web", 1, "3")
    snapshot, pools = paper.inputs()
    async with Planner(Options(**options)) as planner:
        plan = await planner.plan(snapshot, [replace(pool, no_growth=holds.get(pool.name)) for pool in pools])
    return plan.unplaced["default/web-0"]


async def test_held_pools_give_their_own_reason_and_are_each_named_once(two_sizes):
    two_sizes.pool("tiny", cpu=1, high=0)
    reason = await reason_with(two_sizes, {"small": SOLD_OUT, "large": Reason(Code.PROVIDER_DOWN, "MCM is down")})
    assert reason == Reason(
        Code.BACKED_OFF, f"a new machine would help, but {SOLD_OUT.message}; pool large: MCM is down"
    )


async def test_a_size_limit_is_the_reason_if_it_is_one_of_the_obstacles(paper):
    paper.pool("small")
    paper.pool("spare", high=0)
    reason = await reason_with(paper, {"small": SOLD_OUT})
    message = f"a new machine would help, but pool spare is at its max-size of 0; {SOLD_OUT.message}"
    assert reason == Reason(Code.LIMIT_REACHED, message)


async def test_a_backoff_does_not_hide_the_clusters_maximum(paper):
    paper.pool("small")
    paper.full_node("small", "n1")
    reason = await reason_with(paper, {"small": SOLD_OUT}, max_nodes_total=1)
    assert reason.reason is Code.LIMIT_REACHED
    assert "--max-nodes-total" in reason.message


def test_existing_nodes_and_each_pool_have_their_own_objection(paper):
    paper.pool("narrow", zone="a", gib=64)
    paper.pool("shallow", zone="a", cpu=16)
    paper.pool("far", zone="b", cpu=16, gib=64)
    paper.node("narrow", "n1")
    paper.machine("far", "booting")
    paper.pods("other", 1, "16", nodeSelector={ZONE: "b"})
    paper.pods("wide", 1, "8", "32Gi", nodeSelector={ZONE: "a"})
    assert paper.plan().unplaced["default/wide-0"].message.split("; ") == [
        "existing nodes: Insufficient cpu",
        "a new node of pool far: node(s) didn't match Pod's node affinity/selector",
        "a new node of pool narrow: Insufficient cpu",
        "a new node of pool shallow: Insufficient memory",
    ]


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]])
def test_nodes_that_are_yet_to_come_object_to_nothing(paper, tolerations):
    paper.pool("small")
    paper.pods("quorum", 2, tolerations=tolerations, **away_from("quorum", key=ZONE))
    (reason,) = paper.plan().unplaced.values()
    assert reason.message == "a new node of pool small: node(s) didn't match pod anti-affinity rules"


def test_a_cordoned_node_is_not_taken_for_a_virtual_one(paper):
    paper.pool("small")
    paper.full_node("small", "n1")["spec"]["unschedulable"] = True
    paper.machine("small", "booting")
    paper.pods("giant", 1, "64")
    message = paper.plan().unplaced["default/giant-0"].message
    assert message == "existing nodes: node(s) were unschedulable; a new node of pool small: Insufficient cpu"


def test_a_pod_that_names_its_node_hears_only_of_that_one(paper):
    paper.pool("small")
    paper.full_node("small", "n1")
    paper.machine("small", "booting")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    paper.pods("tied", 1, affinity={"nodeAffinity": required})
    assert paper.plan().unplaced["default/tied-0"].message.startswith("existing nodes: Insufficient cpu; a new node")


def test_a_fault_of_the_pod_is_told_under_its_real_name(paper):
    paper.pool("small")
    paper.pods("train", 1, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    assert paper.plan().unplaced["default/train-0"].message == 'pod "default/train-0": ResourceClaim not created yet'


def test_a_node_that_stays_counts_no_virtual_nodes(paper):
    paper.pool("small")
    paper.full_node("small", "n1", "1")
    paper.node("small", "n2")
    paper.machine("small", "booting")
    paper.pods("web", 1, on="n2", **away_from("pinned-n1"))
    message = paper.plan(consolidate="repack").kept["n2"].message
    assert "anti-affinity" in message
    assert "0/" not in message
