"""Proving one of several equal nodes gives the same verdicts as proving them all."""

import threading

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.options import Options
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.scaleup.proof import prove
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate
from benchmarks.paper import Paper, away_from, spread

APPS = {
    "small": {"cpu": "500m"},
    "large": {"cpu": "1500m"},
    "tolerant": {"tolerations": [{"key": "team", "operator": "Exists"}]},
    "zonal": {"nodeSelector": {ZONE: "a"}},
    "port": {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]},
    "named": {"nodeSelector": {HOST: "a-new-1"}},
    "spread": spread("spread"),
    "one-per-zone": away_from("one-per-zone", key=ZONE),
    "shy": away_from("small", key=ZONE),
}
LOADS = st.lists(st.sampled_from(sorted(APPS)), min_size=1, max_size=3)
GROUPS = st.lists(st.tuples(st.sampled_from(["a", "b", "tainted"]), LOADS, st.integers(2, 3)), min_size=1, max_size=2)


def state_of(paper):
    return ClusterState(*paper.inputs(), Options(), (), {})


@pytest.fixture(scope="module")
def simulator():
    def start():
        return Scheduler(locate("kube-scheduler"), SchedulerConfig.load(None), Options(), threading.Event())

    simulator = Simulator(start, state_of(Paper()))
    yield simulator
    simulator.close()


def judge(simulator, groups, share):
    """Whether the whole proposal holds, and how many pods the scheduler was asked about."""
    paper = Paper()
    paper.pool("a", zone="a")
    paper.pool("b", zone="b")
    paper.pool("tainted", zone="b", taints=[{"key": "team", "effect": "NoSchedule"}])
    proposed = [
        (pool, [paper.pods(app, 1, **APPS[app])[0]["metadata"]["name"] for app in load])
        for pool, load, copies in groups
        for _ in range(copies)
    ]
    cluster = state_of(paper)
    pool_limits, nodes, assignments = PoolLimits(cluster, {}), {}, []
    for pool, pods in proposed:
        node = pool_limits.new_node(pool)
        nodes[node.name] = node
        assignments += [(cluster.snapshot.pods[f"default/{pod}"], node.name) for pod in pods]
    classes = classify(cluster, nodes, cluster.pending, hidden_rules=False)
    simulator.prepare_for(cluster, {pod.template for pod in cluster.pending}, scoring=False)
    asked = []

    def counting(nodes, assignments):
        asked.extend(assignments)
        return Simulator.place(simulator, nodes, assignments)

    simulator.place = counting
    proof = prove(simulator, nodes, assignments, {pod.key: c for c in classes for pod in c.pods}, share=share)
    return all(pod in proof.nodes[name].planned_pods for pod, name in assignments), len(asked)


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(GROUPS)
@example([("a", ["named"], 2)])
@example([("a", ["one-per-zone"], 2)])
@example([("a", ["large"] * 3, 3)])
def test_one_proof_for_equal_nodes_changes_no_verdict(simulator, groups):
    assert judge(simulator, groups, share=True)[0] == judge(simulator, groups, share=False)[0]


def test_equal_nodes_do_share_one_proof(simulator):
    groups = [("a", ["small", "large"], 5)]
    assert (judge(simulator, groups, share=True), judge(simulator, groups, share=False)) == ((True, 2), (True, 10))
