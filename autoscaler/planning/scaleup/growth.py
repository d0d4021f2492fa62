"""Finds nodes for pods. One attempt is usually enough; where its result hints at a better way, that is tried too."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from autoscaler.model.kinds import HOST
from autoscaler.planning.scaleup.attempt import Attempt, Tactics, Task, has_new_sites


def grow(task: Task) -> Attempt:
    first = Attempt(task, Tactics([task.classes])).run()
    ranks = sorted({pod_class.rank for pod_class in task.classes}, reverse=True)

    def badness(attempt: Attempt) -> tuple[list[int], float]:
        """Unplaced pods count first, from the highest priority down, and then the price."""
        left = Counter(task.class_of[key].rank for key in attempt.unplaced)
        return [left[rank] for rank in ranks], round(attempt.market().price, 9)

    best = min([first, *(Attempt(task, tactics).run() for tactics in _alternatives(task, first))], key=badness)
    if task.may_buy:  # Otherwise only the sites are of interest.
        best.explain()
    return best


def _alternatives(task: Task, first: Attempt) -> Iterator[Tactics]:
    """Other ways to go about it, each only if the first attempt shows the fault that it would mend."""
    classes = task.classes
    left = {task.class_of[key] for key in first.unplaced}
    placed = {
        task.class_of[pod.key] for site in first.sites.values() for pod in site.guests if pod.key in task.class_of
    }
    hopeful = [pod_class for pod_class in left if pod_class in placed or first.was_limited(pod_class)]
    if hopeful and placed and max(c.rank for c in hopeful) > min(c.rank for c in placed):
        # Pods of lower priority have taken room that is scarce.
        yield Tactics([list(turn) for _, turn in groupby(classes, key=lambda pod_class: pod_class.rank)])
    terms = {term for pod_class in placed for term in pod_class.rules.required}
    marks = {term for pod_class in placed for term in pod_class.marks}
    hindered = [c for c in classes if c in left and (c.marks & terms or marks.intersection(c.rules.repelled))]
    if hindered and placed.difference(hindered):
        # Pods that this plan placed may be in the way, so these go first.
        yield Tactics([hindered, [pod_class for pod_class in classes if pod_class not in hindered]])
    spread_over_hosts = any(spread.term.key == HOST for c in classes for spread in c.rules.spreads)
    if spread_over_hosts and (first.had_refusals or first.was_levelled):
        yield Tactics([classes], strict_hosts=True)
    if first.had_refusals and first.unplaced and has_new_sites(first.sites):
        # The machines were chosen with room for pods that then could not use it.
        yield Tactics([classes], given_up=first.unplaced)
    if first.recalled and has_new_sites(first.sites):
        # The stored loads may have been for other pods than these.
        yield Tactics([classes], recalls=False)
