"""Puts repacking and replacing together, so that each pod moves once and straight to where it stays."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.replace import bought_back, replace_nodes, replaceable, worth_replacing
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes

Repacker = Callable[[Mapping[str, Reason], Collection[str]], Consolidation]
"""Repacks afresh, given more nodes to keep and the nodes that are to take no pods."""


class _Way(NamedTuple):
    repacked: Consolidation
    whole: Consolidation
    """The same with the replacement."""


def repack_and_replace(repack: Repacker, before: SimNodes, excluded: Collection[str]) -> Consolidation:
    """The whole destination. The `excluded` nodes are not replaced."""
    best = min((way.whole for way in _ways(repack, {}, excluded)), key=Consolidation.cost)
    if better_kept := bought_back(best, before):
        return min(best, *(way.whole for way in _ways(repack, better_kept, excluded)), key=Consolidation.cost)
    return best


def next_step(
    repack: Repacker, excluded: Collection[str], most_nodes: int, preferred: Sequence[str], *, is_busy: bool
) -> Consolidation:
    """What the daemon does next on the way there: it repacks, and then replaces `most_nodes` at a time."""
    ways = list(_ways(repack, {}, excluded))
    step, whole = min(ways, key=lambda way: way.whole.cost())
    if whole.replaced and not (step.removed or is_busy):
        candidates = sorted(_untouched(step, excluded), key=lambda node: node.name not in whole.replaced)
        replace_nodes(step, candidates, most_nodes, preferred)
        if not step.replaced:  # It pays only for more nodes at once, or its drain fails. So their room is of use again.
            return min((way.repacked for way in ways), key=Consolidation.cost)
    waiting = Reason(Code.REPLACEMENT_UNDER_WAY, "it is to be replaced, once other nodes have come or gone")
    step.kept |= dict.fromkeys(whole.replaced & step.kept.keys(), waiting)
    return step


def _ways(repack: Repacker, holds: Mapping[str, Reason], excluded: Collection[str]) -> Iterator[_Way]:
    """Repacking may fill nodes that are then worth replacing. If so, it is tried again with those taking no pods.

    The nodes that it had emptied may then stay in their place, or take no pods either and be replaced too.
    """

    def with_replacement(repacked: Consolidation) -> _Way:
        replace_nodes(whole := copy.copy(repacked), _untouched(repacked, excluded))
        return _Way(repacked, whole)

    first = repack(holds, ())
    yield with_replacement(first)
    candidates = replaceable(first, excluded)
    if any(node.planned_pods for node in candidates) and (going := worth_replacing(first, candidates)):
        names = [node.name for node in going]
        yield with_replacement(repack(holds, names))
        yield with_replacement(repack(holds, [*names, *first.removed]))


def _untouched(consolidation: Consolidation, excluded: Collection[str]) -> list[SimNode]:
    """The replaceable nodes that no pod is moved to."""
    return [node for node in replaceable(consolidation, excluded) if not any(pod.node for pod in node.planned_pods)]
