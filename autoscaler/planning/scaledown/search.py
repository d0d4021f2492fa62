"""Puts repacking and replacing together, so that each pod moves once and straight to where it stays."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.replace import (
    bought_back,
    least_savings,
    replace_nodes,
    replaceable,
    worth_replacing,
)
from autoscaler.planning.scaledown.scopes import Scope, Scopes, buying_only
from autoscaler.planning.state.sim_nodes import SimNodes

Repacker = Callable[[Mapping[str, Reason], Collection[str]], Consolidation]
"""Repacks afresh, given more nodes to keep and the nodes that are to take no pods."""


class _Way(NamedTuple):
    repacked: Consolidation
    whole: Consolidation
    """The result once the replacements are made too."""
    cost: tuple[int, float, int]
    """How many nodes `whole` keeps although a higher priority would take their pods, and then `whole.cost()`."""


def repack_and_replace(repack: Repacker, before: SimNodes, scopes: Scopes) -> Consolidation:
    """The cheapest state that repacking and replacing can reach, however many steps the daemon would take to it."""
    return min(_all_ways(repack, before, scopes), key=lambda way: way.cost).whole


def next_step(
    repack: Repacker, before: SimNodes, scopes: Scopes, most_nodes: int, preferred: Sequence[str], *, is_busy: bool
) -> Consolidation:
    """What the daemon does next on the way there: it repacks, and then replaces `most_nodes` at a time."""
    ways = _all_ways(repack, before, scopes)
    # A node whose removal somebody has asked for goes now, even if its pods then have to move again.
    requested = {name for name, node in before.items() if node.api_node.is_removal_requested}
    most_gone = max(len(requested.intersection(way.repacked.removed)) for way in ways)
    ways = [way for way in ways if len(requested.intersection(way.repacked.removed)) == most_gone]
    repacked, whole, _ = min(ways, key=lambda way: way.cost)

    step = repacked
    if (urgent := requested & whole.replaced) and not (most_gone or is_busy):
        alone = [scope._replace(nodes=scope.nodes & urgent) for scope in scopes.in_turn]
        step = _next_replacement(repacked, urgent, alone, scopes.untried, most_nodes, ()) or repacked
    if whole.replaced and not (step.removed or is_busy):
        replacement = _next_replacement(repacked, whole.replaced, scopes.in_turn, scopes.untried, most_nodes, preferred)
        if replacement is None:
            # It pays only for more nodes at once, or its drain fails. So the room on those nodes is of use again.
            return min((way.repacked for way in ways), key=Consolidation.cost)
        step = replacement
    waiting = Reason(Code.REPLACEMENT_UNDER_WAY, "it is to be replaced, once other nodes have come or gone")
    step.kept |= dict.fromkeys(whole.replaced & step.kept.keys(), waiting)
    return step


def _next_replacement(
    repacked: Consolidation,
    wanted: set[str],
    in_turn: Sequence[Scope],
    untried: Collection[str],
    most_nodes: int,
    preferred: Sequence[str],
) -> Consolidation | None:
    """A replacement within the first scope that has one. The `wanted` nodes are tried first."""

    def replacing(scope: Scope) -> Consolidation:
        step = _with_replacement(repacked, scope, most_nodes, preferred, first=wanted)
        if not (better_kept := bought_back(step, repacked.nodes)):
            return step
        rest = scope._replace(nodes=scope.nodes - better_kept.keys())
        smaller = _with_replacement(repacked, rest, most_nodes, preferred, first=wanted)
        return min(step, smaller, key=Consolidation.cost) if smaller.replaced else step

    for scope in in_turn:
        if not scope.nodes & wanted:
            continue
        step = replacing(scope)
        for smaller in _trials(scope, step, untried):
            if (trial := replacing(smaller)).replaced:
                return trial
        if step.replaced:
            return step
    return None


def _trials(scope: Scope, step: Consolidation, untried: Collection[str]) -> list[Scope]:
    """Smaller scopes, for a step that counts on several machines which may not come: one machine, two, four, ..."""
    new = (node for name, node in step.nodes.items() if name not in step.cluster.nodes)
    bought = Counter(node.pool for node in new if node.pool in untried)
    if not bought:
        return []
    [(pool, most)] = bought.most_common(1)
    counts = (2**power for power in range(most.bit_length()))
    return [scope._replace(pools={pool: count}) for count in counts if count < bought.total()]


def _all_ways(repack: Repacker, before: SimNodes, scopes: Scopes) -> list[_Way]:
    """The one search, for `plan` and the daemon. If the best way buys back what it removes, keeping that is tried."""
    ways = list(_ways(repack, {}, scopes))
    best = min(ways, key=lambda way: way.cost).whole
    if better_kept := bought_back(best, before):
        # The nodes of those pools that stayed are held too, or the packer might buy one of them back instead.
        pools = {before[name].pool for name in better_kept}
        stayed = {node.name: best.kept[node.name] for node in replaceable(best, before) if node.pool in pools}
        ways += _ways(repack, stayed | better_kept, scopes)
    return ways


def _ways(repack: Repacker, holds: Mapping[str, Reason], scopes: Scopes) -> Iterator[_Way]:
    """Repacking may fill nodes that are then worth replacing. If so, it is tried again with those taking no pods.

    The nodes that it had emptied may then stay in their place, or take no pods either and be replaced too.
    """
    outranked = {name for scope in scopes.in_turn if not scope.must_save for name in scope.nodes}

    def way(repacked: Consolidation) -> _Way:
        whole = repacked
        for scope in scopes.in_turn:
            whole = _with_all_replacements(whole, scope)
        return _Way(repacked, whole, (len(outranked.difference(whole.removed)), *whole.cost()))

    first = repack(holds, ())
    yield way(first)
    going: list[str] = []
    least_saving = min(least_savings(first.cluster.options))
    for scope in scopes.in_turn:
        candidates = replaceable(first, scope.nodes)
        if any(node.planned_pods for node in candidates):
            with buying_only(first.cluster, scope.pools):
                worth_it = worth_replacing(first, candidates, least_saving, must_save=scope.must_save)
            going += [node.name for node in worth_it]
    if going:
        yield way(repack(holds, going))
        yield way(repack(holds, [*going, *first.removed]))


def _with_all_replacements(before: Consolidation, scope: Scope) -> Consolidation:
    """A return to a higher priority is repeated, because once the best pools are full, the next best get a turn."""
    while True:
        after = _with_replacement(before, scope)
        if scope.must_save or after.replaced == before.replaced:
            return after
        before = after


def _with_replacement(
    before: Consolidation, scope: Scope, most_nodes: int = 0, preferred: Sequence[str] = (), first: Collection[str] = ()
) -> Consolidation:
    """A copy, in which those nodes of the scope are replaced that are worth it and that no pod is moved to."""
    untouched = [node for node in replaceable(before, scope.nodes) if not any(pod.node for pod in node.planned_pods)]
    untouched.sort(key=lambda node: node.name not in first)
    with buying_only(before.cluster, scope.pools):
        replace_nodes(after := copy.copy(before), untouched, most_nodes, preferred, must_save=scope.must_save)
    return after
