"""How the gangs of the last plan stand, and which new nodes must stay closed for their sake."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import ClusterCache
from autoscaler.model.conventions import Conventions
from autoscaler.model.nodes import Node
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Reason
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.state.gangs import Gang, find_gangs
from autoscaler.planning.state.provisioning_requests import open_requests
from autoscaler.planning.state.sim_nodes import fits
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.journal import Planned
from autoscaler.runtime.plans import LatestPlans


class Incomplete(NamedTuple):
    """A gang that does not have all of its nodes."""

    gang: Gang
    refusal: Reason | None = None
    """Why the plan gives it none. Otherwise the others are on their way."""


@dataclass(eq=False)
class Gangs:
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    destinations: Destinations

    _planned: Planned | None = None
    _incomplete: list[Incomplete] = field(default_factory=list)

    def incomplete(self) -> list[Incomplete]:
        """Before a leader's first plan, every gang may be."""
        if not (planned := self.plans.scale_up):
            pending = (self.cache.live.pods[key] for key in self.index.unschedulable)
            return [Incomplete(gang) for gang in find_gangs(pending, self.cache.live)]
        if planned is not self._planned:
            self._planned, self._incomplete = planned, list(_incomplete_in(planned))
        return self._incomplete

    def waiting_pods(self) -> set[str]:
        """They are let onto no held node yet."""
        return {pod.key for each in self.incomplete() for pod in each.gang.pods}

    def set_aside(self) -> set[str]:
        """The new nodes that an incomplete gang has or could take, and those that were given back. None is released."""
        nodes = self.cache.live.nodes
        given_back = {name for name in self.index.awaiting_pods if nodes[name].is_given_back}
        return given_back.union(*(self.nodes_of(each.gang) for each in self.incomplete()))

    def nodes_of(self, gang: Gang) -> set[str]:
        """The new nodes that its pods are planned for, and the unused ones that they would take if those opened."""
        nodes, planned = self.cache.live.nodes, self.plans.scale_up
        if not (new := {name for name in self.index.awaiting_pods if not nodes[name].is_given_back}):
            return set()
        places = self.destinations.by_pod() | (planned.plan.reserved if planned else {})
        unused = (name for name in new.difference(places.values()) if self.index.never_used(name))
        own = new.intersection(places.get(pod.key) for pod in gang.pods)
        conventions = self.cache.live.conventions
        return own.union(self.removable(name for name in unused if _would_take(gang, nodes[name], conventions)))

    def removable(self, names: Iterable[str]) -> Iterator[str]:
        """Those of the nodes that have had no pod, as far as their pools' minimums let them go."""
        inventory, nodes = self.provider.inventory(), self.cache.live.nodes
        going = Counter(
            pool.name
            for name in self.index.awaiting_pods & inventory.by_node.keys()
            for pool, machine in [inventory.by_node[name]]
            if nodes[name].is_given_back and machine.state is not MachineState.LEAVING
        )
        for name in sorted(inventory.by_node.keys() & names):
            pool, machine = inventory.by_node[name]
            is_spare = pool.size - going[pool.name] > pool.min_size and machine.state is not MachineState.LEAVING
            if is_spare and self.index.never_used(name):
                going[pool.name] += 1
                yield name


def _incomplete_in(planned: Planned) -> Iterator[Incomplete]:
    plan, snapshot = planned.plan, planned.snapshot
    places, refusals = plan.placements | plan.reserved, plan.unplaced | plan.unreserved
    pending = [pod for key in (*places, *refusals) if (pod := snapshot.pods.get(key)) and pod.is_pending]
    pending += [pod for request in open_requests(snapshot).values() for pod in request.placeholders]
    for gang in find_gangs(pending, snapshot):
        if gang.is_booked or not gang.may_buy:
            continue
        nodes = {places.get(pod.key) for pod in gang.pods}
        if not nodes <= snapshot.nodes.keys() or nodes & plan.arriving.keys():
            yield Incomplete(gang, next((refusals[pod.key] for pod in gang.pods if pod.key in refusals), None))


def _would_take(gang: Gang, node: Node, conventions: Conventions) -> bool:
    """A guess that errs towards yes. A node that is starting may not show its devices yet."""
    lasting = [taint for taint in node.taints if not conventions.is_passing_taint(taint)]
    return any(
        tolerates(template.spec, lasting)
        and wants_node(template.spec, node.name, node.labels)
        and fits({name: template.requests.get(name, 0) for name in ("cpu", "memory")}, node.allocatable)
        for template in {pod.template for pod in gang.pods}
    )
