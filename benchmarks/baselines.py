"""What a plan is compared with, in the same run."""

import threading
import time
from collections import Counter, defaultdict
from itertools import cycle

from autoscaler.model.kinds import ZONE
from autoscaler.model.options import Options
from autoscaler.model.selectors import wants_node
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.sim_nodes import NodePhase, fits
from autoscaler.providers.mcm.inventory import read_pools
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import locate


def _cluster(snapshot):
    return ClusterState(snapshot, read_pools(snapshot, Options())[0], Options(), (), {})


def unguided(snapshot, plan):
    """Seconds for the real scheduler to start and judge the pending pods on the plan's nodes, without hints."""
    cluster, binary = _cluster(snapshot), locate("kube-scheduler")
    nodes = cluster.nodes | {
        new.node: cluster.templates[new.pool].build(new.node, NodePhase.NEW) for new in plan.create
    }
    simulator = Simulator(lambda: Scheduler(binary, SchedulerConfig.load(None), Options(), threading.Event()), cluster)
    simulator.prepare_for(cluster, {pod.template for pod in cluster.pending}, scoring=True)
    started = time.perf_counter()
    try:
        simulator.place(nodes, [(pod, "") for pod in cluster.pending])
        return time.perf_counter() - started
    finally:
        simulator.close()


def one_pool_greedy(snapshot):
    """The price of first-fit-decreasing into the pool with least waste, one pool a round, for the pending pods.

    It knows zone selectors and one-to-a-host, and deals the pods of a zone spread out evenly beforehand.
    """
    cluster = _cluster(snapshot)
    zones = defaultdict(lambda: cycle(sorted({pool.zone for pool in cluster.pools.values()})))
    waiting = [
        (pod.template, next(zones[pod.template]) if constraints_of(pod.template).spreads else "")
        for pod in cluster.pending
    ]
    price, sizes = 0.0, Counter()
    while waiting:
        offers = [
            (*offer, name)
            for name, template in cluster.templates.items()
            if (offer := _first_fit(template.node, waiting, template.pool.max_size - template.pool.size - sizes[name]))
        ]
        _, machines, waiting, name = min(offers, key=lambda offer: offer[0])
        sizes[name] += machines
        price += machines * cluster.pools[name].price
    return price


def _first_fit(node, waiting, most):
    """The share of cpu and memory that is wasted, the number of machines, and the pods left. None if none fits."""
    rooms, left, first_open = [], [], Counter()

    def size(pod_template):
        return sum(pod_template.requests[name] / node.allocatable[name] for name in ("cpu", "memory"))

    for pod_template, zone in sorted(waiting, key=lambda pair: -size(pair[0])):
        if not (
            zone in ("", node.labels[ZONE])
            and wants_node(pod_template.spec, "", node.labels)
            and fits(pod_template.requests, node.room)
        ):
            left.append((pod_template, zone))
            continue
        while first_open[pod_template] < len(rooms) and not fits(
            pod_template.requests, rooms[first_open[pod_template]]
        ):
            first_open[pod_template] += 1
        if first_open[pod_template] == most:
            left.append((pod_template, zone))
            continue
        if first_open[pod_template] == len(rooms):
            rooms.append(dict(node.room))
        for name, amount in pod_template.requests.items():
            rooms[first_open[pod_template]][name] -= amount
        first_open[pod_template] += bool(constraints_of(pod_template).anti_affinity)
    if not rooms:
        return None
    waste = sum(room[name] / node.allocatable[name] for room in rooms for name in ("cpu", "memory")) / len(rooms)
    return waste, len(rooms), left
