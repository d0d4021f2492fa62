"""What a drain does next, as a plain function."""

import dataclasses

import pytest
from msgspec.structs import replace

from autoscaler.controllers.answers import No, Yes
from autoscaler.controllers.commands import CallOffDeletion, Detach, Evict
from autoscaler.controllers.disruption import recovery
from autoscaler.controllers.disruption.drain import Vetoed, last_look
from autoscaler.controllers.disruption.ledger import MachineDeletion, PodDetachment, PodEviction, WriteOutcome
from autoscaler.controllers.disruption.marks import Marks
from autoscaler.controllers.disruption.phases import Deleting, Emptying, ProvedMoves, Rollout, Tainted, Tainting
from autoscaler.controllers.disruption.recovery import Recovery
from autoscaler.controllers.disruption.steps import Delete, NodeState, Prove, ReadNode, ReadWorkload, Wait
from autoscaler.controllers.owners import OwnerKey
from autoscaler.model import kinds, marks
from autoscaler.model.reasons import Code, Reason
from tests.disruption.paper_drain import BY_BUDGET, FORBIDDEN, LOST

DELETION = MachineDeletion("p", ("machine-old",))


def together(phase, paper):
    return phase(plan="x", nodes=paper.nodes, since=paper.now, may_evict=True)


def alone(phase, paper):
    return phase(plan="x", nodes=paper.nodes, since=paper.now, was_empty=False)


def retried(paper, waiting):
    assert isinstance(waiting, Wait)
    paper.now = waiting.until
    return paper.run(waiting.drain)


def why_given_back(result):
    return result.given_back["old"].reason


def test_a_taint_counts_only_once_the_cache_shows_it(paper):
    shown = paper.wanted["old"]
    paper.wanted["old"] = Marks(shown.taints, moving="not written yet")
    waiting = paper.run(together(Tainting, paper))
    assert isinstance(waiting.drain, Tainting)
    assert "could not be tainted" in why_given_back(retried(paper, waiting)).message

    paper.wanted["old"] = shown
    waiting = paper.run(together(Tainting, paper))
    assert (type(waiting.drain), waiting.until - paper.now, retried(paper, waiting).request) == (Tainted, 5, Prove())


def test_a_proof_that_gets_no_answer_is_asked_for_again_and_then_undoes_the_drain(paper):
    result, began = retried(paper, paper.run(together(Tainted, paper))), paper.now
    while not getattr(result := paper.answer(result, LOST), "given_back", None):
        result = retried(paper, result)
        assert result.request == Prove()
    assert (paper.now - began, why_given_back(result).message) == (30, "the connection was cut")


def test_a_node_that_the_second_proof_refuses_is_given_back(paper):
    sent, no_place = retried(paper, paper.run(together(Tainted, paper))), Reason(Code.NO_PLACE, "it is full")
    assert why_given_back(paper.answer(sent, Yes(ProvedMoves(refused={"old": no_place})))) == no_place


def test_no_pod_is_evicted_on_the_word_of_the_cache(paper):
    paper.pods("web", 4, on="old")
    asked = paper.run(paper.evicting())
    assert (type(asked.request), asked.request.labels) == (ReadWorkload, {"app": "web"})
    paper.set_ready("web-3", False)
    fresh = paper.state()
    paper.set_ready("web-3", True)
    assert isinstance(retried(paper, paper.answer(asked, Yes(fresh))).request, ReadWorkload)


def test_pods_that_were_unready_at_the_proof_take_turns_once_they_are_ready(paper):
    paper.pods("web", 4, on="old")
    for number in range(4):
        paper.set_ready(f"web-{number}", False)
    drain = paper.evicting()
    discarded = paper.read(paper.run(drain))
    assert (discarded.request.only_if_unchanged, discarded.drain.moves) == (True, ())

    for number in range(4):
        paper.set_ready(f"web-{number}", True)
    sent = paper.read(paper.run(drain))
    paper.writes[PodEviction.of(sent.request.pod)] = WriteOutcome.MADE
    waiting = paper.answer(sent, Yes(None))
    assert (type(waiting), len(waiting.drain.moves), len(waiting.drain.tasks)) == (Wait, 1, 3)


def test_an_eviction_whose_answer_is_lost_keeps_its_move_and_its_node(paper):
    paper.pods("web", 1, on="old")
    paper.rollout = Rollout(1, 1, 0, 0)
    sent = paper.read(paper.run(paper.evicting()))
    paper.writes[PodEviction.of(sent.request.pod)] = WriteOutcome.UNKNOWN
    waiting = paper.answer(sent, LOST)
    assert paper.read(retried(paper, waiting)).request == sent.request

    paper.remove("web-0")
    successor = paper.successor(ready=False)
    waiting = paper.run(waiting.drain)
    assert [move.successor for move in waiting.drain.moves] == [f"default/{successor}"]
    paper.set_ready(successor, True)
    assert [type(drain) for drain in paper.run(waiting.drain).split_off] == [Emptying]


@pytest.mark.parametrize(
    ("answer", "seconds", "code"),
    [(FORBIDDEN, 0, Code.BLOCKED_BY_POD), (BY_BUDGET, 120, Code.BUDGET), (LOST, 120, Code.BLOCKED_BY_POD)],
)
def test_only_a_plain_no_ends_a_drain_at_once(paper, answer, seconds, code):
    paper.pods("web", 4, on="old")
    result, began = paper.read(paper.run(paper.evicting())), paper.now
    while not getattr(result := paper.answer(result, answer), "given_back", None):
        result = paper.read(retried(paper, result))
    assert (paper.now - began, why_given_back(result).reason) == (seconds, code)


def test_a_detachment_without_an_answer_never_turns_into_an_eviction(paper):
    paper.pods("web", 1, on="old")
    paper.rollout = Rollout(1, 0, 1, 0)
    result = paper.read(paper.run(paper.evicting(surged=["default/web-0"])))
    paper.writes[PodDetachment.of(result.request.pod)] = WriteOutcome.UNKNOWN
    while not getattr(result := paper.answer(result, LOST), "given_back", None):
        result = paper.read(retried(paper, result))
        assert isinstance(result.request, Detach)
    assert "could not be detached" in why_given_back(result).message


def test_a_detached_pod_is_evicted_once_its_successor_has_been_ready_for_long_enough(paper):
    paper.pods("web", 1, on="old")
    paper.rollout = Rollout(1, 0, 1, 20)
    sent = paper.read(paper.run(paper.evicting(surged=["default/web-0"])))
    paper.annotate("web-0", {marks.DETACHED: "hash"})
    paper.successor(ready=True)
    waiting = paper.answer(sent, Yes(None))
    assert waiting.until - paper.now == 20
    eviction = paper.read(retried(paper, waiting)).request
    assert (type(eviction), eviction.pod.key, eviction.only_if_unchanged) == (Evict, "default/web-0", True)


@pytest.mark.parametrize("other", ["missing", "unready"])
def test_a_detached_pod_waits_for_a_pod_that_its_workload_lacked_but_not_for_one_that_was_unready(paper, other):
    """Of two new pods, nobody can tell which one is the successor."""
    paper.pods("web", 2, on="old")
    paper.rollout = Rollout(2, 0, 1, 0)
    if other == "missing":
        paper.remove("web-1")
    else:
        paper.set_ready("web-1", False)
    drain = paper.evicting(surged=["default/web-0"])
    sent = paper.read(paper.run(dataclasses.replace(drain, tasks=drain.tasks[:1])))
    paper.annotate("web-0", {marks.DETACHED: "hash"})
    paper.successor(ready=True)
    result = paper.answer(sent, Yes(None))
    if other == "missing":
        assert isinstance(result, Wait)
        paper.successor(ready=True)
        result = paper.run(result.drain)
    assert isinstance(paper.read(result).request, Evict)


def test_a_pod_that_the_cache_has_yet_to_see_is_not_taken_for_gone(paper):
    paper.pods("filler", 1, on="old", priority=-99)
    ahead = replace(paper.pod("filler-0"), resource_version="7")
    paper.remove("filler-0")
    paper.pods_version = 6
    asked = paper.run(alone(Emptying, paper))
    sent = paper.answer(asked, Yes(NodeState(paper.snapshot().nodes["old"], [ahead])))
    assert (asked.request, sent.request.pod) == (ReadNode("old"), ahead)

    paper.writes[PodEviction.of(ahead)] = WriteOutcome.MADE
    waiting = paper.answer(sent, Yes(None))
    assert isinstance(waiting.drain, Emptying)
    paper.pods_version = 8
    assert paper.run(waiting.drain).request == Delete()


def test_a_cache_that_has_not_seen_an_eviction_cannot_say_that_the_workload_lacks_no_pod(paper):
    """It has also missed the scale-up that made the evicted pod."""
    paper.pods("web", 1, on="home")
    paper.pods("web", 1, on="old")
    paper.rollout = Rollout(2, 1, 0, 0)
    sent = paper.read(paper.run(paper.evicting()))
    ahead = replace(sent.request.pod, resource_version="7")
    drain = dataclasses.replace(sent.drain, moves=(dataclasses.replace(sent.drain.moves[0], pod=ahead),))
    paper.remove("web-1")
    paper.get(kinds.REPLICA_SET, "web")["spec"]["replicas"] = 1
    paper.writes[PodEviction.of(ahead)], paper.pods_version = WriteOutcome.MADE, 6
    assert retried(paper, paper.run(drain)).drain.moves
    undone = Recovery(annotation="", owners=frozenset({OwnerKey.of(ahead)}), deadline=paper.now + 600)
    assert recovery.observe(undone, paper.cluster(), paper.now).until == undone.deadline

    paper.writes, paper.pods_version = {}, 8
    assert recovery.observe(undone, paper.cluster(), paper.now).until == paper.now
    assert retried(paper, paper.run(drain)).split_off


def test_a_pod_that_has_come_to_the_node_vetoes_the_deletion(paper):
    sent = paper.run(alone(Deleting, paper))
    paper.pods("late", 1, on="old")
    stop = last_look(sent.drain, NodeState(paper.snapshot().nodes["old"], [paper.pod("late-0")]), paper.cluster(), 0)
    assert "was not part of the proof" in why_given_back(paper.answer(sent, No(Vetoed(stop)))).message


@pytest.mark.parametrize("was_made", [True, False])
def test_a_node_whose_deletion_may_have_been_made_is_given_back_only_once_we_know_that_it_was_not(paper, was_made):
    sent = paper.run(alone(Deleting, paper))
    paper.writes[DELETION] = WriteOutcome.UNKNOWN
    waiting = paper.answer(sent, LOST)
    paper.objection = Reason(Code.NEEDED, "a pod wants it back")
    asked = paper.run(waiting.drain)
    for _ in range(20):
        asked = retried(paper, paper.answer(asked, LOST))
    assert isinstance(asked.request, CallOffDeletion)

    paper.writes[DELETION] = WriteOutcome.MADE if was_made else WriteOutcome.NOT_MADE
    ended = paper.answer(asked, Yes(None))
    assert (ended.drain.nodes, list(ended.given_back)) == ({}, [] if was_made else ["old"])
