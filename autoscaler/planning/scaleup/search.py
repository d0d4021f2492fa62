"""Finds nodes for pods. One attempt is usually enough; where its result hints at a better way, that is tried too."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from autoscaler.model.kinds import HOST
from autoscaler.model.reasons import Code
from autoscaler.planning.scaleup.attempt import Attempt, AttemptSettings, ScaleUpProblem, has_new_nodes
from autoscaler.planning.scaleup.pod_classes import PodClass


def find_nodes(problem: ScaleUpProblem) -> Attempt:
    first = Attempt(problem, AttemptSettings([problem.classes])).run()
    ranks = sorted({pod_class.rank for pod_class in problem.classes}, reverse=True)

    def badness(attempt: Attempt) -> tuple[list[int], float]:
        """Unplaced pods count first, from the highest priority down, and then the price."""
        left = Counter(problem.class_of[key].rank for key in attempt.unplaced)
        return [left[rank] for rank in ranks], round(attempt.pool_limits().price, 9)

    best = min([first, *(Attempt(problem, settings).run() for settings in _alternatives(problem, first))], key=badness)
    if _is_held_by_totals(problem, best) and len({pool.priority for pool in problem.cluster.pools.values()}) > 1:
        # A preferred pool may have used up a limit within which others would take more pods. Price is no reason.
        unranked = Attempt(problem, replace(best.settings, ranks_pools=False)).run()
        best = min(best, unranked, key=lambda attempt: badness(attempt)[0])
    if problem.may_buy:  # Otherwise only the nodes are of interest.
        best.explain()
    return best


def _is_held_by_totals(problem: ScaleUpProblem, attempt: Attempt) -> bool:
    """Whether it has bought machines, and one of the cluster's limits may have kept it from buying more."""
    is_limited = any(reason.reason is Code.LIMIT_REACHED for reason in attempt.unplaced.values())
    return bool(problem.cluster.totals.limits) and is_limited and attempt.nodes.keys() != problem.nodes.keys()


def _alternatives(problem: ScaleUpProblem, first: Attempt) -> Iterator[AttemptSettings]:
    """Other ways to go about it, each only if the first attempt shows the fault that it would mend."""
    classes = problem.classes
    planned = (pod.key for node in first.nodes.values() for pod in node.planned_pods)
    placed = {problem.class_of[key] for key in planned if key in problem.class_of}
    left = {problem.class_of[key] for key in first.unplaced}
    short_of_room = [pod_class for pod_class in left if pod_class in placed or first.was_limited(pod_class)]
    if short_of_room and placed and max(c.rank for c in short_of_room) > min(c.rank for c in placed):
        # Pods of lower priority have taken room that is scarce.
        yield AttemptSettings([list(turn) for _, turn in groupby(classes, key=lambda pod_class: pod_class.rank)])
    hindered = _hindered_by(placed, [pod_class for pod_class in classes if pod_class in left])
    if hindered and placed.difference(hindered):
        # Pods that this plan placed may be in the way, so these go first.
        yield AttemptSettings([hindered, [pod_class for pod_class in classes if pod_class not in hindered]])
    spread_over_hosts = any(spread.term.key == HOST for c in classes for spread in c.constraints.spreads)
    if spread_over_hosts and (first.had_refusals or first.repaired_host_spread):
        # The first attempt took the hosts to fill evenly, and they may not have.
        yield AttemptSettings([classes], strict_hosts=True)
    if first.had_refusals and first.unplaced and has_new_nodes(first.nodes):
        # The machines were chosen with room for pods that then could not use it.
        yield AttemptSettings([classes], given_up=first.unplaced)
    if first.restored_packing and has_new_nodes(first.nodes):
        # The stored loads may have been for other pods than these.
        yield AttemptSettings([classes], restores_packing=False)


def _hindered_by(placed: Collection[PodClass], left: Sequence[PodClass]) -> list[PodClass]:
    """The `left` classes that a rule of the `placed` ones selects, or whose anti-affinity selects one of those."""
    rules = {term for pod_class in placed for term in pod_class.constraints.required}
    selecting = {term for pod_class in placed for term in pod_class.matched_terms}
    return [
        pod_class
        for pod_class in left
        if pod_class.matched_terms & rules or selecting.intersection(pod_class.constraints.anti_affinity)
    ]
