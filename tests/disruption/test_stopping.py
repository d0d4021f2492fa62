"""What keeps the next move from beginning, and what becomes of those under way."""

import pytest

from autoscaler.controllers.answers import Yes
from autoscaler.controllers.commands import Evict
from autoscaler.controllers.disruption.ledger import PodEviction, WriteOutcome
from autoscaler.controllers.disruption.phases import Rollout, Stopping
from autoscaler.controllers.disruption.steps import Wait, WorkloadState
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.model.reasons import Code, Reason
from tests.disruption.paper_drain import LOST


def first_eviction(paper, outcome):
    paper.pods("web", 4, on="old")
    sent = paper.read(paper.run(paper.evicting()))
    paper.writes[PodEviction.of(sent.request.pod)] = outcome
    return sent


def reason_of(result):
    return result.given_back["old"].reason.reason


def test_an_eviction_in_doubt_is_not_repeated_after_a_stop_and_its_successor_is_awaited_until_it_has_a_node(paper):
    sent = first_eviction(paper, WriteOutcome.UNKNOWN)
    paper.objection = Reason(Code.PAUSED, "paused")
    waiting = paper.answer(sent, LOST)
    paper.now += 20
    waiting = paper.run(waiting.drain)
    assert (type(waiting), type(waiting.drain)) == (Wait, Stopping)
    paper.objection = None
    paper.successor(ready=False)
    assert reason_of(paper.run(waiting.drain)) is Code.PAUSED


@pytest.mark.parametrize(
    ("options", "code"),
    [({"disruption_budget": "0"}, Code.MOVES_NOT_ALLOWED), ({"consolidate": "empty"}, Code.NOT_EMPTY)],
)
def test_not_even_an_unready_pod_moves_once_the_settings_allow_no_moves(paper, options, code):
    paper.pods("web", 4, on="old")
    paper.set_ready("web-0", False)
    paper.options = Options(**options)
    assert reason_of(paper.run(paper.evicting())) is code


def test_a_provider_that_stays_down_lets_the_move_end_and_no_other_begin(paper):
    sent = first_eviction(paper, WriteOutcome.MADE)
    paper.objection = Reason(Code.PROVIDER_DOWN, "down")
    waiting = paper.answer(sent, Yes(None))
    paper.successor(ready=True)
    waiting = paper.run(waiting.drain)
    assert (type(waiting), waiting.drain.moves, waiting.until) == (Wait, (), paper.now + 10)
    paper.now += 10
    assert reason_of(paper.run(waiting.drain)) is Code.PROVIDER_DOWN


@pytest.mark.parametrize("worth_a_gap", [(), ("old",)])
def test_a_workload_that_has_shrunk_to_one_replica_since_the_proof_gets_a_gap_only_if_that_is_worth_it(
    paper, worth_a_gap
):
    paper.pods("web", 1, on="old")
    parent = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "d", "controller": True}
    paper.get(kinds.REPLICA_SET, "web")["metadata"]["ownerReferences"] = [parent]
    read = WorkloadState(name="Deployment default/web", rollout=Rollout(1, 1, 0, 0), pods=[paper.pod("web-0")])
    result = paper.answer(paper.run(paper.evicting(worth_a_gap=worth_a_gap)), Yes(read))
    if worth_a_gap:
        assert isinstance(result.request, Evict) and "Deployment default/web has no ready pod" in result.request.gap
    else:
        assert reason_of(result) is Code.GAP
