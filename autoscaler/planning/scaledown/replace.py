"""Replaces N nodes by M that are cheaper, or of a higher priority."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from autoscaler.model.options import Options
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.packing.problem import PLENTY, Allowance, Bins, Demand, Floats, Items
from autoscaler.planning.packing.solver import pack
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.free_room import pod_size
from autoscaler.planning.scaledown.removal_rules import Spent, reschedulable_pods
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaledown.replacement_stages import PackedReplacement, pack_replacement, simulate_replacement
from autoscaler.planning.scaledown.unguided import UnguidedMoves
from autoscaler.planning.scaleup.attempt import ScaleUpProblem
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes
from autoscaler.planning.state.volumes import claim_keys

_TRIES = 3
_WINDOWS = 4


def replaceable(consolidation: Consolidation, among: Collection[str]) -> list[SimNode]:
    """Those of the nodes that repacking has kept and that a replacement may take, the most wasteful first."""
    cluster = consolidation.cluster
    kept = (consolidation.nodes[name] for name in consolidation.movable if name in consolidation.kept)
    loads = {
        node.name: sum(map(pod_size, pods)) / (cluster.pools[node.pool].price or 1e-9)
        for node in kept
        if node.name in among and node.phase is NodePhase.READY
        if (pods := reschedulable_pods(node, cluster))
        and not consolidation.rules.gap_refusal(node.name, is_replaced=True)
    }
    return [consolidation.nodes[name] for name in sorted(loads, key=loads.__getitem__)]


def replace_nodes(
    consolidation: Consolidation,
    candidates: Sequence[SimNode],
    most_nodes: int,
    preferred: Sequence[str],
    *,
    must_save: bool,
) -> None:
    """Add a replacement to `consolidation`. With `most_nodes` the daemon will buy it, so its drain is proved."""
    windows = _windows(candidates, preferred, most_nodes)
    for window, least_saving in product(windows, least_savings(consolidation.cluster.options)):
        if _replace_some(consolidation, window, least_saving, unguided=bool(most_nodes), must_save=must_save):
            return


def least_savings(options: Options) -> list[float]:
    """The shares of its price that each replaced node must save, in the order in which to try them.

    Where evictions count for little, a node may save less than `min_saving`, as long as all together save that much.
    """
    return sorted({options.min_saving * min(1.0, options.eviction_cost), options.min_saving})


def _replace_some(
    consolidation: Consolidation, window: Sequence[SimNode], least_saving: float, *, unguided: bool, must_save: bool
) -> bool:
    """Replace those of the nodes for which it pays. If the scheduler refuses a node's pods, try again without it."""
    simulator, nodes = consolidation.simulator, consolidation.nodes
    for _ in range(_TRIES):
        if not (old := worth_replacing(consolidation, window, least_saving, must_save=must_save)):
            return False
        names, hidden_rules = [node.name for node in old], consolidation.config.has_hidden_rules
        packed = pack_replacement(
            simulator, nodes, consolidation.rules, names, (), hidden_rules, consolidation.deadline
        )
        if unguided:
            drain = simulate_replacement(
                UnguidedMoves(simulator, consolidation.rules.gathering), nodes, names, packed, can_admit=False
            )
            after, refused = drain.nodes, set(drain.refused)
        else:
            after, refused = _with_left_over(consolidation, packed)
        after = {name: node for name, node in after.items() if node.planned_pods or name in nodes}
        bought = Counter(node.pool for name, node in after.items() if name not in nodes)
        totals = consolidation.cluster.totals
        affordable, spent = _affordable(consolidation, old, added := totals.of_purchases(bought))
        unaffordable = set(names) - {node.name for node in affordable}
        if not totals.keeps_spot_share(added, removed=spent.totals + added):
            unaffordable.add(names[-1])
        if refused := refused or unaffordable or _demoted(consolidation, after):
            window = [node for node in window if node.name not in refused]
            continue
        if must_save and not _saves_enough(consolidation, old, after):
            return False
        consolidation.record_replacement(names, after, spent)
        return True
    return False


def _with_left_over(consolidation: Consolidation, packed: PackedReplacement) -> tuple[SimNodes, set[str]]:
    """Move the pods that no new machine takes. Returns the result, and the old nodes of pods that find no room."""
    nodes, refused = packed.nodes, set()
    for pod in eviction_order(packed.left_over):
        nodes, reason = consolidation.moves.move(nodes, [pod])
        if reason:
            refused.add(pod.node)
    return nodes, refused


def _demoted(consolidation: Consolidation, after: SimNodes) -> set[str]:
    """The old nodes whose pods would get a machine of a lower priority that is not prepaid. They would soon return."""
    cluster, sizes = consolidation.cluster, PoolLimits(consolidation.cluster, after).sizes
    new = [(node, cluster.pools[node.pool]) for name, node in after.items() if name not in consolidation.nodes]
    return {
        pod.node
        for node, pool in new
        for pod in node.planned_pods
        if sizes[pool.name] > pool.prepaid and pod.node and cluster.machines[pod.node][0].priority > pool.priority
    }


def _saves_enough(consolidation: Consolidation, old: Sequence[SimNode], after: SimNodes) -> bool:
    cluster = consolidation.cluster
    old_price = sum(cluster.pools[node.pool].price for node in old)
    saving = old_price - (PoolLimits(cluster, after).price - PoolLimits(cluster, consolidation.nodes).price)
    needed = max(old_price * cluster.options.min_saving, sum(map(consolidation.rules.eviction_cost, old)))
    return saving > 1e-9 and saving >= needed - 1e-9


def bought_back(consolidation: Consolidation, before: SimNodes) -> dict[str, Reason]:
    """The removed nodes that were as good as a machine that the replacement then bought. They had better stay.

    Those are a repacked node that held as much for no more, and the fullest nodes of a pool that is bought from.
    """
    cluster = consolidation.cluster

    def offer(node: SimNode) -> tuple[float, float]:
        return cluster.pools[node.pool].price, sum(map(pod_size, reschedulable_pods(node, cluster)))

    new = [node for name, node in consolidation.nodes.items() if name not in before]
    offers, bought, found = set(map(offer, new)), Counter(node.pool for node in new), {}
    removed = (before[name] for name in consolidation.removed if new)
    for node in sorted(removed, key=lambda node: -offer(node)[1]):
        price, load = offer(node)
        is_as_good = node.name not in consolidation.replaced and any(
            price <= paid and load >= held for paid, held in offers
        )
        if (
            (is_as_good or bought[node.pool] > 0)
            and node.phase is NodePhase.READY
            and not node.api_node.is_removal_requested
        ):
            bought[node.pool] -= 1
            found[node.name] = Reason(Code.NO_PLACE, "moving its pods would take a new machine that is no cheaper")
    return found


def _windows(candidates: Sequence[SimNode], preferred: Sequence[str], size: int) -> list[Sequence[SimNode]]:
    """The groups of at most `size` nodes to try in turn. The candidates come in order of waste, the worst first.

    The nodes that the last plan removed are tried first and by themselves. Beside others, the packer might pick
    similar nodes in their place, and their timers would restart.
    """
    if not candidates:
        return []
    size = size or len(candidates)
    windows = [candidates[start : start + size] for start in range(0, len(candidates), size)][:_WINDOWS]
    by_name = {node.name: node for node in candidates}
    as_before = [by_name[name] for name in preferred if name in by_name][:size]
    if not as_before or {node.name for node in as_before} == {node.name for node in windows[0]}:
        return windows
    return [as_before, *windows]


def _affordable(
    consolidation: Consolidation, nodes: Sequence[SimNode], added: Floats | float
) -> tuple[list[SimNode], Spent]:
    """The nodes that the minimums and the disruption budgets allow to go, and what is spent then.

    The new machines have `added` that much to the cluster's totals.
    """
    chosen, spent = [], consolidation.spent
    spent = replace(spent, totals=spent.totals - added)
    for node in nodes:
        if not consolidation.rules.limit_reached(spent, node):
            chosen.append(node)
            spent = consolidation.rules.spend(spent, node)
    return chosen, spent


def worth_replacing(
    consolidation: Consolidation, nodes: Sequence[SimNode], least_saving: float, *, must_save: bool
) -> list[SimNode]:
    """The candidates whose pods would run cheaper on new machines, or without `must_save`, would run there at all.

    All their pods are packed again. The packer may buy new machines, or take a candidate with exactly its present
    pods, at its price less what replacing it must save. The candidates that it does not take even so are worth it.
    That is the cost of its evictions, and at least the share `least_saving` of its price.
    """
    candidates, hidden_rules = _affordable(consolidation, nodes, math.inf)[0], consolidation.config.has_hidden_rules
    cluster, pool_limits = consolidation.cluster, PoolLimits(consolidation.cluster, consolidation.nodes)
    pods = [pod for node in candidates for pod in consolidation.rules.successors(node)]
    classes = classify(
        cluster, consolidation.nodes, consolidation.rules.gathering.kept_apart(pods), hidden_rules=hidden_rules
    )
    if not classes or not any(pool_limits.headroom.values()):
        return []
    # While a pod runs, the scheduler gives its ReadWriteOncePod claim to no successor.
    mounting = {pod.key for pod in pods if claim_keys(pod)}
    vacated = consolidation.nodes | {node.name: node.without(mounting) for node in candidates if mounting}
    problem = ScaleUpProblem(consolidation.simulator, vacated, classes, consolidation.deadline)
    targets = Targets(cluster, (), pool_limits, [pod_class.size for pod_class in classes])
    caps = np.zeros((len(targets.nodes) + len(candidates), len(classes)), np.int64)
    priority_of = {pod.key: cluster.pools[node.pool].priority for node in candidates for pod in node.pods}
    for index, pod_class in enumerate(classes):
        allowed = np.array([problem.allows(pod_class, node) for node in targets.nodes], np.int64)
        holds = targets.each_holds(pod_class.size, allowed * (1 if pod_class.is_alone else PLENTY))
        present = min(priority_of[pod.key] for pod in pod_class.pods)
        best = targets.priorities[(holds > 0) & ~targets.is_prepaid].max(initial=present)
        caps[: len(targets.nodes), index] = holds * ((targets.priorities == best) | targets.is_prepaid)

    full_prices = np.array([cluster.pools[node.pool].price for node in candidates])
    discounts = np.maximum(full_prices * least_saving, list(map(consolidation.rules.eviction_cost, candidates)))
    prices = np.maximum(0, full_prices * (1 - 1e-6) - discounts)
    if not must_save:  # Dearer than a machine for each of its pods.
        prices[:] = (targets.prices.max() or 1) * (1 + max(len(node.pods) for node in candidates))
    blank = np.zeros((len(candidates), len(targets.resources)))
    bins = Bins(
        np.vstack([targets.rooms, blank]),
        caps,
        np.append(targets.prices, prices),
        np.append(targets.stock, np.ones(len(candidates), np.int64)),
        np.arange(len(caps)) < len(targets.nodes),
        Allowance(np.pad(targets.allowance.uses, ((0, len(candidates)), (0, 0))), pool_limits.left.copy()),
    )
    for offset, node in enumerate(candidates, len(targets.nodes)):
        own = Counter(problem.class_of[pod.key] for pod in reschedulable_pods(node, cluster))
        bins.fixed_content[offset] = np.array([own[pod_class] for pod_class in classes], np.int64)
    items = Items.unrelated(targets.vectors([pod_class.size for pod_class in classes]))
    demand = Demand.fixed(np.array([len(pod_class.pods) for pod_class in classes], np.int64))
    with consolidation.deadline.packing() as seconds:
        staying = {one.bin for one in pack(items, bins, demand, seconds, consolidation.deadline.checkpoint)}
    return [node for offset, node in enumerate(candidates, len(targets.nodes)) if offset not in staying]
