"""Proving one of several equal nodes gives the same verdicts as proving them all."""

import threading

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autoscaler.model.kinds import HOST, ZONE
from autoscaler.model.options import Options
from autoscaler.planning.bench import Bench
from autoscaler.planning.scaleup.classes import classify
from autoscaler.planning.scaleup.proof import prove
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.survey import Survey
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate
from tests.paper import Paper, away_from, spread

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


def surveyed(paper):
    return Survey(*paper.inputs(), Options(), (), {})


@pytest.fixture(scope="module")
def bench():
    def start():
        return Scheduler(locate("kube-scheduler"), SchedulerConfig.load(None), Options(), threading.Event())

    bench = Bench(start, surveyed(Paper()))
    yield bench
    bench.close()


def judge(bench, groups, share):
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
    survey = surveyed(paper)
    market, sites, trials = Market(survey, {}), {}, []
    for pool, pods in proposed:
        site = market.new_site(pool)
        sites[site.name] = site
        trials += [(survey.snapshot.pods[f"default/{pod}"], site.name) for pod in pods]
    classes = classify(survey, sites, survey.pending, hidden_rules=False)
    bench.focus(survey, {pod.template for pod in survey.pending}, scoring=False)
    asked = []

    def counting(sites, trials):
        asked.extend(trials)
        return Bench.place(bench, sites, trials)

    bench.place = counting
    proof = prove(bench, sites, trials, {pod.key: c for c in classes for pod in c.pods}, share=share)
    return all(pod in proof.sites[name].guests for pod, name in trials), len(asked)


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(GROUPS)
@example([("a", ["named"], 2)])
@example([("a", ["one-per-zone"], 2)])
@example([("a", ["large"] * 3, 3)])
def test_one_proof_for_equal_nodes_changes_no_verdict(bench, groups):
    assert judge(bench, groups, share=True)[0] == judge(bench, groups, share=False)[0]


def test_equal_nodes_do_share_one_proof(bench):
    groups = [("a", ["small", "large"], 5)]
    assert (judge(bench, groups, share=True), judge(bench, groups, share=False)) == ((True, 2), (True, 10))
