"""While pods keep coming, buys a machine that suits the next ones too.

A stream of single pods would else get one small machine each. Those lose most to DaemonSets, have the shape of their
first pod, and make the next pod wait for a boot as well.
"""

from collections.abc import Iterator, Sequence

from autoscaler.model.pods import Pod
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.drainability import blocker
from autoscaler.planning.state.expected_pods import Room, countable
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, requests_of

# An expected pod comes later or not at all, so its room counts for less than that of a pending one.
_CONFIDENCE = 0.85
# A machine that turns out too large cannot be given back while it has a pod that may not move.
_CONFIDENCE_IF_BLOCKING = 0.6


def with_room_to_grow(simulator: Simulator, before: SimNodes, after: SimNodes, expected: Sequence[Pod]) -> SimNodes:
    """`after` is the scale-up of `before`. Its cheapest new machine may give way to one of another type."""
    cluster = simulator.cluster
    in_gangs = {pod.key for gang in cluster.gangs for pod in gang.pods}
    bought = [node for name, node in after.items() if node.phase is NodePhase.NEW and name not in before]
    bought = [node for node in bought if in_gangs.isdisjoint(pod.key for pod in node.planned_pods)]
    if not (bought and expected):
        return after
    last = min(bought, key=lambda node: cluster.pools[node.pool].price)
    others = {name: node for name, node in after.items() if node is not last}
    rooms = [Room(node) for node in others.values() if node.takes_pods]
    homeless = [pod for pod in countable(expected, cluster) if not any(room.take(pod) for room in rooms)]
    if not homeless:
        return after
    confidence = {
        pod.key: _CONFIDENCE_IF_BLOCKING if blocker(pod, cluster.snapshot, cluster.options) else _CONFIDENCE
        for pod in homeless
    }

    def value_for_money(node: SimNode) -> float:
        room = Room(node)
        if not all(map(room.take, last.planned_pods)):
            return 0.0
        later = sum(confidence[pod.key] * cluster.worth.of(pod.template.requests) for pod in homeless if room.take(pod))
        return (cluster.worth.of(requests_of(last.planned_pods)) + later) / cluster.pools[node.pool].price

    limits = PoolLimits(cluster, others)
    choices = [cluster.templates[pool].node for pool in _alternatives(cluster, limits, last.pool)]
    best = max(choices, key=lambda node: round(value_for_money(node), 9), default=last)
    if best.pool == last.pool:
        return after
    new = limits.new_node(best.pool)
    nodes, verdicts = simulator.place(others | {new.name: new}, [(pod, new.name) for pod in last.planned_pods])
    return nodes if all(verdict.node == new.name for verdict in verdicts) else after


def _alternatives(cluster: ClusterState, limits: PoolLimits, chosen: str) -> Iterator[str]:
    """The chosen pool, and then those that differ in nothing but the type. None if its machine is paid for anyway."""
    offers = [offer for offer in limits.offers if offer.pool == chosen]
    if not offers or not all(offer.price for offer in offers):
        return
    yield chosen
    pool = cluster.pools[chosen]
    for offer in limits.offers:
        other = cluster.pools[offer.pool]
        is_alike = (other.zone, other.capacity_type, other.priority) == (pool.zone, pool.capacity_type, pool.priority)
        if is_alike and offer.price and offer.pool != chosen:
            yield offer.pool
