"""What the queue remembers of a drain that has moved on."""

from types import SimpleNamespace

import pytest

from autoscaler.controllers.answers import Yes
from autoscaler.controllers.disruption.drain import step
from autoscaler.controllers.disruption.ledger import PodEviction, WriteOutcome
from autoscaler.controllers.disruption.phases import Evicting, ProvedMoves, Rollout, Tainting
from autoscaler.controllers.disruption.queue import Queue
from autoscaler.controllers.disruption.rounds import _credit_budgets
from autoscaler.controllers.disruption.steps import Next, Reply
from autoscaler.model.timing import Timing
from autoscaler.runtime.journal import Journal


def queue_after_one_move(paper):
    """The node's only pod has been evicted, its successor is ready, and the node has gone on alone."""
    paper.pods("web", 1, on="old")
    paper.rollout, cluster = Rollout(1, 1, 0, 0), paper.cluster()
    clock, settings = SimpleNamespace(now=lambda: paper.now), SimpleNamespace(timing=Timing())
    queue = Queue(clock, cluster.live, cluster.owned, Journal(), settings)
    queue.add(Tainting(plan="x", nodes=paper.nodes, since=0, may_evict=True), ProvedMoves(), later=(), due=())

    def apply(result):
        queue.apply(queue.view().active[0], result)
        return result

    asked = apply(paper.run(apply(Next(paper.evicting())).drain))
    sent = apply(step(asked.drain, paper.cluster(), paper.now, Reply(asked.request, Yes(paper.state()))))
    paper.writes[PodEviction.of(sent.request.pod)] = WriteOutcome.MADE
    paper.successor(ready=True)
    while isinstance(drain := queue.view().active[0], Evicting):
        apply(step(drain, paper.cluster(), paper.now))
    return queue


@pytest.mark.parametrize(("seconds", "allowed"), [(29, 1), (30, 0)])
def test_a_budget_that_our_move_has_spent_is_credited_until_its_status_can_have_followed(paper, seconds, allowed):
    queue, ends = queue_after_one_move(paper), paper.now + 30
    paper.budget("web", 0)
    paper.now += seconds
    snapshot = paper.snapshot()
    assert _credit_budgets(snapshot, queue.view()) == ([ends] if allowed else [])
    assert snapshot.budgets["default/web"].disruptions_allowed == allowed


def test_a_move_that_has_spent_no_budget_calls_for_no_later_plan(paper):
    queue = queue_after_one_move(paper)
    paper.budget("web", 1)
    assert _credit_budgets(paper.snapshot(), queue.view()) == []
