"""Puts repacking and replacing together, so that each pod moves once and straight to where it stays."""

from collections.abc import Callable, Collection, Mapping, Sequence

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.replace import bought_back, replace_nodes, replaceable, worth_replacing
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes

Repacker = Callable[[Mapping[str, Reason], Collection[str]], Consolidation]
"""Repacks afresh, given more nodes to keep and the nodes that are to take no pods."""


def repack_and_replace(repack: Repacker, before: SimNodes, excluded: Collection[str]) -> Consolidation:
    """The whole destination. The `excluded` nodes are not replaced."""
    best = _straight(repack, {}, excluded)
    if better_kept := bought_back(best, before):
        return min(best, _straight(repack, better_kept, excluded), key=Consolidation.cost)
    return best


def next_step(
    repack: Repacker, excluded: Collection[str], most_nodes: int, preferred: Sequence[str], *, is_busy: bool
) -> Consolidation:
    """What the daemon does next on the way there: it repacks, and then replaces `most_nodes` at a time."""
    whole = _straight(repack, {}, excluded)
    if not whole.replaced:
        return whole
    step = repack({}, whole.replaced)
    if not (step.removed or is_busy):
        candidates = sorted(_untouched(step, excluded), key=lambda node: node.name not in whole.replaced)
        replace_nodes(step, candidates, most_nodes, preferred)
        if not step.replaced:  # It pays only for more nodes at once, or its drain fails. So their room is of use again.
            return repack({}, ())
    waiting = Reason(Code.REPLACEMENT_UNDER_WAY, "it is to be replaced, once other nodes have come or gone")
    step.kept |= dict.fromkeys(whole.replaced & step.kept.keys(), waiting)
    return step


def _straight(repack: Repacker, holds: Mapping[str, Reason], excluded: Collection[str]) -> Consolidation:
    """If repacking fills nodes that are then worth replacing, it starts again and leaves those alone."""
    first = repack(holds, ())
    candidates = replaceable(first, excluded)
    if not any(node.planned_pods for node in candidates):
        replace_nodes(first, candidates)
        return first
    if not (going := [node.name for node in worth_replacing(first, candidates)]):
        return first
    second = repack(holds, going)
    replace_nodes(second, _untouched(second, excluded))
    return min(first, second, key=Consolidation.cost)


def _untouched(consolidation: Consolidation, excluded: Collection[str]) -> list[SimNode]:
    """The replaceable nodes that no pod is moved to."""
    return [node for node in replaceable(consolidation, excluded) if not any(pod.node for pod in node.planned_pods)]
