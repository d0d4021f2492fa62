"""How little the plan's pods could cost at best, given the machines that are not ours to remove."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.fluid import GroupLimit, lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins
from autoscaler.planning.scaledown.removal_rules import reschedulable_pods
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.planning.state.constraints import Port, Term, canonical, one_to_a_host
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, fits


def price_bound(
    cluster: ClusterState, before: SimNodes, after: SimNodes, movable: Collection[str], others: Collection[Pod] = ()
) -> float:
    """`before` has the machines that are paid for or required, `after` also the pending pods that found a place.

    The pods of `movable` nodes, and those pending pods, may go to any pool or to any free room on the other nodes.
    So may the `others`, which are on no node of either.
    """
    changes = Counter(node.pool for node in before.values() if node.phase is NodePhase.NEW)
    changes.subtract(before[name].pool for name in movable)
    prepaid = {name: pool.prepaid - pool.size - changes[name] for name, pool in cluster.pools.items()}
    return hourly_price(cluster.pools.values(), changes) + (
        _poured(cluster, before, after, movable, prepaid, others) or 0.0
    )


def _poured(
    cluster: ClusterState,
    before: SimNodes,
    after: SimNodes,
    movable: Collection[str],
    prepaid: Mapping[str, int],
    others: Collection[Pod],
) -> float | None:
    """The price of the pods that are free to go anywhere, if each pool has that many `prepaid` machines for them."""
    pod_templates = Counter([pod.template for name in movable for pod in reschedulable_pods(before[name], cluster)])
    pod_templates.update([pod.template for node in after.values() for pod in node.planned_pods if not pod.node])
    pod_templates.update(pod.template for pod in others)
    pod_templates.subtract(
        [pod.template for name, node in before.items() if name not in movable for pod in node.planned_pods]
    )
    apart = _rules_in_force(cluster, +pod_templates, [before[name] for name in movable])
    claims = cluster.device_claims
    groups: defaultdict[object, list[PodTemplate]] = defaultdict(list)
    for pod_template in +pod_templates:
        spec = pod_template.spec
        node_constraints = spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity"), spec.get("tolerations")
        groups[canonical((claims.requests(pod_template), node_constraints)), apart[pod_template]].append(pod_template)
    if not groups:
        return 0.0
    examples = [group[0] for group in groups.values()]
    requests = [claims.requests(pod_template) for pod_template in examples]
    resources = sorted({name for one in requests for name in one})
    least = {name: low for name in resources if (low := min(one.get(name, 0) for one in requests))}

    # All free room is poured into one bin, and a pool is taken to be as roomy as the best of its nodes.
    free_room = {name: claims.room(node, resources) for name, node in before.items() if name not in movable}
    spare = [before[name] for name, room in free_room.items() if fits(least, room)]
    rooms = [[sum(max(0, free_room[node.name].get(name, 0)) for node in spare) for name in resources]]
    caps, prices, stock = [[PLENTY] * len(examples)], [0.0], [1]
    own = defaultdict(list)
    for name in movable:
        own[before[name].pool].append(before[name])
    for name, template in cluster.templates.items():
        emptied = [node.without({pod.key for pod in reschedulable_pods(node, cluster)}) for node in own[name]]
        empty = [claims.room(node, resources, all_free=True) for node in (template.node, *emptied)]
        rooms.append([max(room.get(resource, 0) for room in empty) for resource in resources])
        caps.append(
            [_cap(pod_template, bool(apart[pod_template]), [template.node, *own[name]]) for pod_template in examples]
        )
        prices.append(template.pool.price)
        stock.append(max(template.pool.max_size, template.pool.size))
        if (free := min(prepaid[name], stock[-1])) > 0:
            stock[-1] -= free
            rooms, caps, prices, stock = [*rooms, rooms[-1]], [*caps, caps[-1]], [*prices, 0.0], [*stock, free]
    sizes = np.array([[one.get(name, 0) for name in resources] for one in requests], float)
    counts = np.array([sum(pod_templates[pod_template] for pod_template in group) for group in groups.values()])
    bins = Bins(
        np.array(rooms, float), np.array(caps), np.array(prices), np.array(stock), np.ones(len(rooms), np.bool_)
    )
    members = defaultdict(list)
    for item, pod_template in enumerate(examples):
        for rule in apart[pod_template]:
            members[rule].append(item)
    # The bin of free room stands for many hosts. Each that has no pod under a rule yet can take one.
    taken = Counter(rule for node in spare for rule in _held(cluster, node)) if members else Counter()
    limits = [
        GroupLimit(items, np.array([len(spare) - taken[rule]] + [1] * (len(rooms) - 1)))
        for rule, items in members.items()
    ]
    return lower_bound(sizes, counts, bins, limits)


def _held(cluster: ClusterState, node: SimNode) -> Counter[Term | Port]:
    """How many of the node's pods are under each one-to-a-host rule."""
    pod_templates = (pod.template for pod in node.pods if not pod.deleted)
    return Counter(rule for pod_template in pod_templates for rule in one_to_a_host(pod_template, cluster.namespaces))


def _rules_in_force(
    cluster: ClusterState, pod_templates: Collection[PodTemplate], nodes: Collection[SimNode]
) -> dict[PodTemplate, frozenset[Term | Port]]:
    """The one-to-a-host rules, less those that running pods break already: such pods may stay where they are."""
    rules = {pod_template: one_to_a_host(pod_template, cluster.namespaces) for pod_template in pod_templates}
    if not any(rules.values()):
        return rules
    broken = {rule for node in nodes for rule, count in _held(cluster, node).items() if count > 1}
    return {pod_template: own - broken for pod_template, own in rules.items()}


def _cap(pod_template: PodTemplate, is_alone: bool, nodes: Collection[SimNode]) -> int:
    if any(wants_node(pod_template.spec, s.name, s.labels) and tolerates(pod_template.spec, s.taints) for s in nodes):
        return 1 if is_alone else PLENTY
    return 0
