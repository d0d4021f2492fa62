"""Puts repacking and replacing together, so that each pod moves once and straight to where it stays."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.replace import replace_nodes, replaceable, worth_replacing
from autoscaler.planning.scaledown.scopes import Scope, Scopes, buying_only

Repacker = Callable[[Collection[str]], Consolidation]
"""Repacks afresh, given the nodes that are to take no pods."""


class _Way(NamedTuple):
    repacked: Consolidation
    whole: Consolidation
    """The same with the replacement."""
    cost: tuple[int, float, int]
    """Of the whole: the nodes that are left although a higher priority would take their pods, and then its own."""


def repack_and_replace(repack: Repacker, scopes: Scopes) -> Consolidation:
    """The whole destination."""
    return min(_ways(repack, scopes), key=lambda way: way.cost).whole


def next_step(
    repack: Repacker, scopes: Scopes, most_nodes: int, preferred: Sequence[str], *, is_busy: bool
) -> Consolidation:
    """What the daemon does next on the way there: it repacks, and then replaces `most_nodes` at a time."""
    ways = list(_ways(repack, scopes))
    repacked, whole, _ = min(ways, key=lambda way: way.cost)

    def replacing(scope: Scope) -> Consolidation:
        return _with_replacement(repacked, scope, most_nodes, preferred, first=whole.replaced)

    step = repacked
    if whole.replaced and not (step.removed or is_busy):
        for scope in (scope for scope in scopes.in_turn if scope.nodes & whole.replaced):
            step = replacing(scope)
            trials = map(replacing, _trials(scope, step, scopes.untried))
            if (step := next((trial for trial in trials if trial.replaced), step)).replaced:
                break
        else:  # It pays only for more nodes at once, or its drain fails. So their room is of use again.
            return min((way.repacked for way in ways), key=Consolidation.cost)
    waiting = Reason(Code.REPLACEMENT_UNDER_WAY, "it is to be replaced, once other nodes have come or gone")
    step.kept |= dict.fromkeys(whole.replaced & step.kept.keys(), waiting)
    return step


def _trials(scope: Scope, step: Consolidation, untried: Collection[str]) -> Iterator[Scope]:
    """In place of a step that counts on several machines which may not come: one of them, or as few as free a node."""
    new = (node for name, node in step.nodes.items() if name not in step.cluster.nodes)
    bought = Counter(node.pool for node in new if node.pool in untried)
    for pool, most in bought.most_common(1):
        counts = (2**power for power in range(most.bit_length()))
        yield from (scope._replace(pools={pool: count}) for count in counts if count < bought.total())


def _ways(repack: Repacker, scopes: Scopes) -> Iterator[_Way]:
    """Repacking may fill nodes that are then worth replacing. If so, it is tried again with those taking no pods.

    The nodes that it had emptied may then stay in their place, or take no pods either and be replaced too.
    """
    outranked = {name for scope in scopes.in_turn if not scope.must_save for name in scope.nodes}

    def way(repacked: Consolidation) -> _Way:
        whole = repacked
        for scope in scopes.in_turn:
            done, whole = whole.replaced, _with_replacement(whole, scope)
            while whole.replaced != done and not scope.must_save:  # Once the best pools are full, the next best.
                done, whole = whole.replaced, _with_replacement(whole, scope)
        return _Way(repacked, whole, (len(outranked.difference(whole.removed)), *whole.cost()))

    first = repack(())
    yield way(first)
    going: list[str] = []
    for scope in scopes.in_turn:
        candidates = replaceable(first, scope.nodes)
        if any(node.planned_pods for node in candidates):
            with buying_only(first.cluster, scope.pools):
                going += [node.name for node in worth_replacing(first, candidates, must_save=scope.must_save)]
    if going:
        yield way(repack(going))
        yield way(repack([*going, *first.removed]))


def _with_replacement(
    before: Consolidation, scope: Scope, most_nodes: int = 0, preferred: Sequence[str] = (), first: Collection[str] = ()
) -> Consolidation:
    """A copy, in which those nodes of the scope are replaced that are worth it and that no pod is moved to."""
    untouched = [node for node in replaceable(before, scope.nodes) if not any(pod.node for pod in node.planned_pods)]
    untouched.sort(key=lambda node: node.name not in first)
    with buying_only(before.cluster, scope.pools):
        replace_nodes(after := copy.copy(before), untouched, most_nodes, preferred, must_save=scope.must_save)
    return after
