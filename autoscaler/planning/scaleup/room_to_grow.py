"""While pods keep coming, buys a machine that suits the next ones too.

A stream of single pods would else get one small machine each. Those lose most to DaemonSets, have the shape of their
first pod, and make the next pod wait for a boot as well.
"""

import math
from collections.abc import Collection, Sequence

from autoscaler.model.pods import Pod
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.drainability import blocker
from autoscaler.planning.state.expected_pods import Room, countable
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes, requests_of

# An expected pod comes later or not at all, so its room counts for less than that of a pending one.
_CONFIDENCE = 0.85
# A machine that turns out too large cannot be given back while it has a pod that may not move. So such pods must
# come soon: one that came this long ago counts half.
_HALF_LIFE = 3600.0
_MOST_MERGED = 3


def with_room_to_grow(simulator: Simulator, before: SimNodes, after: SimNodes, expected: Sequence[Pod]) -> SimNodes:
    """`after` is the scale-up of `before`. Its cheapest new machines may give way to one of another type."""
    cluster = simulator.cluster
    in_gangs = {pod.key for gang in cluster.gangs for pod in gang.pods}
    bought = [node for name, node in after.items() if node.phase is NodePhase.NEW and name not in before]
    bought = [node for node in bought if in_gangs.isdisjoint(pod.key for pod in node.planned_pods)]
    if not (bought and (expected := countable(expected, cluster))):
        return after
    bought.sort(key=lambda node: cluster.pools[node.pool].price)
    for count in range(min(len(bought), _MOST_MERGED), 0, -1):
        if nodes := _with_one_for(simulator, after, bought[:count], expected):
            return nodes
    return after


def _with_one_for(
    simulator: Simulator, nodes: SimNodes, chosen: Sequence[SimNode], expected: Sequence[Pod]
) -> SimNodes | None:
    """With one machine in place of the `chosen`. None unless that holds more worth for its price."""
    cluster, names = simulator.cluster, {node.name for node in chosen}
    others = {name: node for name, node in nodes.items() if name not in names}
    rooms = [Room(node) for node in others.values() if node.takes_pods]
    if not (homeless := [pod for pod in expected if not any(room.take(pod) for room in rooms)]):
        return None
    pending = [pod for node in chosen for pod in node.planned_pods]
    worth_later = {pod.key: _confidence(pod, cluster) * cluster.worth.of(pod.template.requests) for pod in homeless}

    def value_for_money(rooms: Sequence[Room]) -> float:
        later = sum(worth_later[pod.key] for pod in homeless if any(room.take(pod) for room in rooms))
        price = sum(cluster.pools[room.node.pool].price for room in rooms)
        return round((cluster.worth.of(requests_of(pending)) + later) / price, 9)

    limits, values = PoolLimits(cluster, others), {}
    for pool in _alternatives(cluster, limits, {node.pool for node in chosen}):
        if all(map((room := Room(cluster.templates[pool].node)).take, pending)):
            values[pool] = value_for_money([room])
    best = max(values, key=values.__getitem__, default="")
    if not best or values[best] <= value_for_money([Room(node) for node in chosen]):
        return None
    new = limits.new_node(best)
    placed, verdicts = simulator.place(others | {new.name: new}, [(pod, new.name) for pod in pending])
    return placed if all(verdict.node == new.name for verdict in verdicts) else None


def _confidence(pod: Pod, cluster: ClusterState) -> float:
    if not blocker(pod, cluster.snapshot, cluster.options):
        return _CONFIDENCE
    return _CONFIDENCE * math.exp2(-max(0.0, cluster.snapshot.taken_at - pod.created) / _HALF_LIFE)


def _alternatives(cluster: ClusterState, limits: PoolLimits, chosen: Collection[str]) -> list[str]:
    """The pools that differ from all the chosen in nothing but the type. None if one of those is paid for anyway."""

    def terms(name: str) -> object:
        pool = cluster.pools[name]
        return pool.zone, pool.capacity_type, pool.priority

    if any(offer.pool in chosen and not offer.price for offer in limits.offers):
        return []
    wanted = set(map(terms, chosen))
    return [offer.pool for offer in limits.offers if offer.price and {terms(offer.pool)} == wanted]
