"""Holds each Node that we bought as soon as it registers, and links it and its Machine to their plan.

The taint has to be on before the startup taint comes off, so this controller does nothing slow and waits for no plan.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from autoscaler.controllers.commands import (
    AnnotateMachine,
    AnnotateNode,
    Command,
    Executor,
    HoldNode,
    OpenNode,
    execute_if_permitted,
)
from autoscaler.controllers.deadlines import provision_deadline
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.handover.daemons import NeededDaemons
from autoscaler.controllers.handover.holds import deadline_note, new_hold, term
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import AT_ONCE
from autoscaler.model import kinds, marks
from autoscaler.model.clock import next_after
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.timing import HandOver
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.providers.state import Order
from autoscaler.runtime.journal import DrainProgressed, Event, Joined, Planned
from autoscaler.runtime.runner import Controller

# For a node that waits for us: how long its provider may take to say whose it is.
_LINK_TIME = 15.0


@dataclass(eq=False, kw_only=True)
class RegistrationController(Controller):
    activity = "holding"

    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    destinations: Destinations
    drains: DrainsView
    executor: Executor
    mode: HandOver
    hold_time: float
    provision_time: float

    _starting: set[str] = field(default_factory=set)
    """The Nodes that have registered and not yet started."""
    _waiting: dict[str, float] = field(default_factory=dict)
    """The Nodes that have NEW_TAINT, and until when they keep it at most."""
    _last: dict[str, set[str]] = field(default_factory=dict)

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Change) and isinstance(event.new, Node) and event.new.has_taint(marks.NEW_TAINT):
            self.trigger.fire()
        if isinstance(event, DrainProgressed) or (isinstance(event, Planned) and event.quick):
            self.trigger.fire()
        elif isinstance(event, Change) and event.kind is kinds.NODE and event.old is None:
            self._starting.add(event.key)
            self.trigger.fire()
        elif isinstance(event, Change) and (self._starting or self.index.awaiting_pods):
            self._notice_while_starting(event)

    def _notice_while_starting(self, change: Change) -> None:
        pod = change.new
        if isinstance(pod, Pod) and pod.template.is_daemon:
            is_new = pod.node in self._starting or pod.node in self.index.awaiting_pods
            if is_new and pod.node not in self.index.held:
                self.trigger.fire()  # The hold may have been waiting for this pod.
        elif change.kind in self.provider.kinds and self._starting - self.index.awaiting_pods:
            self.trigger.fire_in(0.05)  # A Machine may name its Node only after that has registered.

    async def reconcile(self, now: float) -> float:
        inventory, nodes = self.provider.inventory(), self.cache.live.nodes
        waiting = (name for name, node in nodes.items() if node.has_taint(marks.NEW_TAINT))
        self._waiting = {name: self._waiting.get(name, now + _LINK_TIME) for name in waiting}
        has_marked = await self._execute("nodes", dict(self._mark_nodes(inventory, now)))
        for name in list(self._starting):
            if name not in nodes or self.destinations.has_started(nodes[name]):
                self._starting.remove(name)
        if has_marked:
            return now
        # Only a few at a time, since the next Node must not wait for them.
        links = dict(islice(self._link_machines(inventory, now), AT_ONCE))
        return now if await self._execute("machines", links) else next_after(now, *self._waiting.values())

    async def _execute(self, step: str, commands: Mapping[str, Command]) -> bool:
        """Whether these were other objects than last time. If not, the writes have no effect, and are not hurried."""
        await execute_if_permitted(self.executor, commands.values())
        is_news, self._last[step] = set(commands) != self._last.get(step), set(commands)
        return bool(commands) and is_news

    def _mark_nodes(self, inventory: Inventory, now: float) -> Iterator[tuple[str, Command]]:
        nodes, awaited = self.cache.live.nodes, set(self.destinations.by_pod().values())
        orders = {machine.node: order for _, machine, order in self._joined(inventory)}
        for_drains = self.drains().held()
        daemons = NeededDaemons(self.cache.live, self.index, self.destinations, inventory)
        for name in sorted((awaited | orders.keys() | for_drains | self._waiting.keys()) & nodes.keys()):
            node, annotations = nodes[name], {}
            order = None if marks.PLAN in node.annotations else orders.get(name)
            if order:
                annotations[marks.PLAN] = order.plan
            is_awaited = (order and order.for_pods) or (name in awaited and self.destinations.is_upcoming(name))
            if is_awaited and name not in self.index.awaiting_pods:
                annotations[marks.AWAITING_PODS] = "true"
            is_wanted = not node.hold and (name in for_drains or self._has_use(node, order, name in awaited, now))
            if is_wanted and (name in for_drains or not daemons.would_be_shut_out(node)):
                yield name, HoldNode(name, new_hold(node, now), annotations | deadline_note(now + term(self.hold_time)))
            elif name in self._waiting and (name in inventory.by_node or now >= self._waiting[name]):
                yield name, OpenNode(name, annotations)
            elif annotations:
                yield name, AnnotateNode(name, annotations)

    def _has_use(self, node: Node, order: Order | None, is_awaited: bool, now: float) -> bool:
        """Whether a hold would help any pod. `order` is given only at the first sight of the Node."""
        inventory = self.provider.inventory()
        if self.mode is HandOver.NOMINATE or node.name not in inventory.by_node:
            return False
        pool, machine = inventory.by_node[node.name]
        is_overdue = now >= provision_deadline(node, inventory, self.provision_time)
        if is_overdue or machine.state is MachineState.LEAVING:
            return False
        if order:
            has_use = order.for_pods and bool(self.index.unschedulable or inventory.status[pool.name].state.replacement)
        else:  # A daemon had to get in first, its pods have come only now, or a leader released it when it stopped.
            has_use = is_awaited and self.index.never_used(node.name) and not self.destinations.has_started(node)
        return has_use or bool(order and is_awaited)

    def _joined(self, inventory: Inventory) -> Iterator[tuple[Pool, Machine, Order]]:
        """The machines of our orders that have a Node, and are not yet annotated with their plan."""
        for name, status in inventory.status.items():
            pool, new = inventory.pools[name], status.orders.keys() - status.plans.keys()
            if not new:
                continue
            for machine in pool.machines:
                if machine.name in new and machine.node in self.cache.live.nodes:
                    yield pool, machine, status.orders[machine.name]

    def _link_machines(self, inventory: Inventory, now: float) -> Iterator[tuple[str, Command]]:
        for pool, machine, order in self._joined(inventory):
            joined = Joined(plan=order.plan, pool=pool, machine=machine.name, node=machine.node, seconds=now - order.at)
            yield machine.name, AnnotateMachine(machine.name, order.plan, then=joined)
