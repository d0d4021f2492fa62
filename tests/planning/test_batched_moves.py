"""The moves of many nodes are proved in one question, also for pods with spreads, anti-affinities and volumes."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.kinds import HOST
from autoscaler.model.selectors import SelectorIndex, selects
from autoscaler.planning.scaledown import guided, neighbours
from autoscaler.planning.scaledown.consolidation import Consolidation
from benchmarks.paper import away_from, removed, spread
from tests.daemon.harness import SAFE_TO_EVICT


@pytest.fixture
def half_empty(paper):
    """Each node has one pod of each kind, and each application six pods, two to a zone."""
    paper.storage_class()
    for zone in "abc":
        paper.pool(zone, zone=zone, high=30)
    names = [(zone, f"{zone}{number}") for number in range(6) for zone in "abc"]
    for zone, name in names:
        paper.node(zone, name)
        paper.pods(f"db-{name}", 1, "600m", on=name, annotations=SAFE_TO_EVICT, **paper.claim(name, zone))
    rules = {"hard": spread, "soft": lambda app: spread(app, whenUnsatisfiable="ScheduleAnyway"), "apart": away_from}
    for kind, rule in rules.items():
        numbers = random.Random(kind).sample(range(6), 6)
        for place, number in enumerate(numbers):
            for zone in "abc":
                app = f"{kind}-{place // 2}"
                paper.pods(app, 1, "600m", on=f"{zone}{number}", **rule(app))
    return paper


def test_no_node_that_goes_needs_a_question_for_each_pod_and_the_plan_is_the_same(half_empty, monkeypatch):
    alone, drain_alone = set(), Consolidation._drain_alone
    monkeypatch.setattr(Consolidation, "_drain_alone", lambda *args: alone.add(args[1]) or drain_alone(*args))
    batched = half_empty.plan()
    assert len(batched.remove) >= 5 and alone.isdisjoint(removed(batched))
    monkeypatch.setattr(guided, "can_foresee", lambda _: False)
    one_by_one = half_empty.plan()
    assert alone >= set(removed(batched))
    assert (batched.remove, batched.placements) == (one_by_one.remove, one_by_one.placements)


def test_a_wrong_guess_is_overruled_by_the_scheduler(paper, monkeypatch):
    paper.pool("p")
    for name in "abc":
        paper.node("p", name)
        paper.pods("web", 1, "500m", on=name, **away_from("web", key=HOST))
    monkeypatch.setattr(neighbours.Neighbours, "allowed", lambda *_: True)
    assert paper.plan().remove == []


_LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy"))
_EXPRESSION = st.fixed_dictionaries({"key": st.sampled_from("abc"), "operator": st.sampled_from(["Exists", "NotIn"])})
_SELECTOR = st.fixed_dictionaries(
    {}, optional={"matchLabels": _LABELS, "matchExpressions": st.lists(_EXPRESSION, max_size=1)}
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.none() | _SELECTOR, max_size=6), _LABELS)
def test_the_index_finds_the_selectors_that_trying_each_would(selectors, labels):
    index = SelectorIndex((selector, number) for number, selector in enumerate(selectors))
    assert index.matching(labels) == [number for number, selector in enumerate(selectors) if selects(selector, labels)]
