"""Whose turn it is, as plain functions."""

from dataclasses import replace

import pytest

from autoscaler.controllers.disruption.ledger import PodEviction, WriteOutcome
from autoscaler.controllers.disruption.moves import Way, turn, why_not_retire
from autoscaler.controllers.disruption.phases import Move, Rollout, Stop
from autoscaler.controllers.disruption.steps import Until
from autoscaler.controllers.disruption.successors import with_successors
from autoscaler.model.clock import NEVER
from autoscaler.model.kinds import PREFIX
from benchmarks.paper import PINNED
from tests.disruption.paper_drain import WEB

FIRST = ["default/web-0"]


def turn_of(paper, drain, name="web-0", **state):
    return turn(paper.pod(name), paper.state(**state), drain, paper.cluster(), paper.now)


def move_of(paper, name, **fields):
    known = frozenset(pod.uid for pod in paper.snapshot().pods.values())
    usual = {"workload": WEB, "is_surge": False, "unready_before": 0, "not_successors": known}
    return Move(pod=paper.pod(name), since=paper.now, **usual | fields)


@pytest.mark.parametrize(
    ("unavailable", "surge", "unready", "proof", "way"),
    [
        (1, 1, 0, {}, Way.EVICT),
        (1, 1, 1, {}, None),
        (2, 1, 1, {}, Way.EVICT),
        (1, 1, 1, {"surged": FIRST}, Way.SURGE),
        (0, 1, 0, {"surged": FIRST}, Way.SURGE),
        # It may give up a pod that its rollout would keep only where we know that no successor can start first.
        (0, 1, 0, {}, None),
        (0, 1, 0, {"cannot_surge": FIRST}, Way.EVICT),
        (0, 1, 1, {"cannot_surge": FIRST}, None),
        (0, 0, 0, {}, Way.EVICT),
        # It has lost its surge since the proof.
        (1, 0, 0, {"surged": FIRST}, Way.EVICT),
    ],
)
def test_a_workload_gives_what_its_rollout_would(paper, unavailable, surge, unready, proof, way):
    paper.pods("web", 4, on="old")
    paper.rollout = Rollout(4, unavailable, surge, 0)
    for number in range(unready):
        paper.set_ready(f"web-{3 - number}", False)
    assert turn_of(paper, paper.evicting(**proof)) == (way or Until(paper.now + 120))


def test_a_workload_that_stays_short_stops_the_drain(paper):
    paper.pods("web", 4, on="old")
    paper.set_ready("web-3", False)
    drain = paper.evicting()
    paper.now += 120
    assert "too few ready pods" in turn_of(paper, drain).reason.message


@pytest.mark.parametrize("outcome", [WriteOutcome.UNKNOWN, WriteOutcome.MADE])
def test_a_pod_that_we_may_have_evicted_does_not_count_but_may_be_evicted_again(paper, outcome):
    paper.pods("web", 4, on="old")
    paper.writes[PodEviction.of(paper.pod("web-3"))] = outcome
    assert isinstance(turn_of(paper, paper.evicting()), Until)
    assert turn_of(paper, paper.evicting(), "web-3") is Way.EVICT


def test_a_pod_that_has_only_just_turned_ready_does_not_count(paper):
    paper.pods("web", 4, on="old")
    assert isinstance(turn_of(paper, paper.evicting(), warming_up={"web-3"}), Until)


def test_an_unready_pod_goes_at_once_unless_it_must_stay(paper):
    paper.pods("web", 4, on="old")
    for number in range(4):
        paper.set_ready(f"web-{number}", False)
    paper.annotate("web-1", PINNED)
    assert turn_of(paper, paper.evicting()) is Way.DISCARD
    assert turn_of(paper, paper.evicting(), "web-1").reason.reason == "NotSafeToEvictAnnotation"


@pytest.mark.parametrize(("unavailable", "way"), [(1, Until(NEVER)), (2, Way.EVICT)])
def test_moves_under_way_count_against_the_rollout(paper, unavailable, way):
    paper.pods("web", 4, on="old")
    paper.rollout = Rollout(4, unavailable, 0, 0)
    drain = replace(paper.evicting(), moves=(move_of(paper, "web-3"),))
    paper.remove("web-3")
    assert turn_of(paper, drain) == way


@pytest.mark.parametrize(("opted_in", "way"), [("true", Way.SURGE), ("", None)])
def test_a_budget_that_allows_nothing_stops_a_surge_unless_the_pod_has_opted_in(paper, opted_in, way):
    paper.pods("web", 4, on="old", annotations={PREFIX + "surge": opted_in})
    paper.budget("web", 0)
    assert turn_of(paper, paper.evicting(surged=FIRST)) == (way or Until(paper.now + 120))


@pytest.mark.parametrize("unready", ["", "web-1", "web-2"])
def test_a_detached_pod_serves_on_while_its_successor_or_another_pod_has_turned_unready(paper, unready):
    paper.pods("web", 2, on="old")
    paper.rollout = Rollout(2, 0, 1, 0)
    move = move_of(paper, "web-0", is_surge=True, successor="default/web-2", ready_since=paper.now)
    drain = replace(paper.evicting(), moves=(move,))
    paper.successor(ready=True)
    if unready:
        paper.set_ready(unready, False)
    now, later = (why_not_retire(move, paper.state(), drain, paper.cluster(), paper.now + wait) for wait in (0, 120))
    assert (now, isinstance(later, Stop)) == (Until(paper.now + 120) if unready else None, bool(unready))


def test_each_move_gets_a_successor_of_its_own_even_if_the_cache_shows_both_at_once(paper):
    paper.pods("web", 2, on="old")
    earlier = move_of(paper, "web-0")
    first = paper.successor(ready=False)
    later = move_of(paper, "web-1")
    second = paper.successor(ready=False)
    cluster = paper.cluster()
    moves = with_successors([earlier, later], cluster.live, cluster.owned)
    assert [move.successor for move in moves] == [f"default/{first}", f"default/{second}"]

    paper.remove(first)
    cluster = paper.cluster()
    assert [move.successor for move in with_successors(moves, cluster.live, cluster.owned)] == ["", f"default/{second}"]
