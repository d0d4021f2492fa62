"""Makes the Nodes' taints and timers match what scale-down is doing now, and so also undoes what a leader left."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from autoscaler.controllers.commands import Executor, MarkNodes, NodeMarks
from autoscaler.controllers.drains import Drains
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import marks
from autoscaler.model.nodes import Node
from autoscaler.model.pools import MachineState
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime import journal
from autoscaler.runtime.runner import Controller


@dataclass(eq=False)
class TaintController(Controller):
    activity = "untainting"

    cache: ClusterCache
    provider: DaemonProvider
    drains: Drains
    stored_timers: Callable[[float], tuple[Mapping[str, str], float]]
    """What each node's `unneeded-since` should say at that time, and when that changes."""
    executor: Executor
    _is_first: bool = True

    def notice(self, event: Change | journal.Event) -> None:
        # Not on a Node's change: whoever takes the drain taint off by hand means to stop the drain.
        if isinstance(event, journal.DrainProgressed) or (isinstance(event, journal.Planned) and not event.quick):
            self.trigger.fire()
        is_new_node = isinstance(event, Change) and isinstance(event.new, Node) and event.old is None
        if is_new_node or isinstance(event, journal.Withdrawn):
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        inventory = self.provider.inventory()
        timers, wake = self.stored_timers(now)
        command = self._decide(inventory, timers)
        if command.nodes or command.cancel_in:
            await self.executor.execute(command)
        self._is_first = False
        return wake

    def _decide(self, inventory: Inventory, timers: Mapping[str, str]) -> MarkNodes:
        taints, changes = self.drains.wanted_taints(), {}
        busy = {removal.pool for drain in self.drains.active for removal in drain.nodes.values()}
        cancel_in = {name for name, status in inventory.status.items() if status.has_prepared_deletion} - busy
        for name, node in self.cache.live.nodes.items():
            has_marks = marks.TAINTED in node.annotations or marks.UNNEEDED_SINCE in node.annotations
            # At first, also take off what cluster-autoscaler left on the nodes of our pools.
            inherited = self._is_first and name in inventory.by_node
            if not (has_marks or inherited or name in taints or name in timers) or _is_deleted(name, inventory):
                continue
            pool = inventory.by_node[name][0].name if name in inventory.by_node else node.annotations.get(marks.TAINTED)
            wanted = NodeMarks(pool or "", frozenset(taints.get(name, ())), timers.get(name))
            if _differs(node, wanted):
                changes[name] = wanted
            if marks.DRAIN_TAINT in node.our_taints - wanted.taints:
                cancel_in.add(wanted.pool)
        return MarkNodes(changes | self._close_withdrawn(inventory), cancel_in)

    def _close_withdrawn(self, inventory: Inventory) -> dict[str, NodeMarks]:
        """A withdrawn machine may come to life before the provider deletes it, and must not get pods then."""
        changes = {}
        for name, pool in inventory.pools.items():
            for machine in pool.machines if inventory.status[name].is_catching_up else ():
                node = self.cache.live.nodes.get(machine.node)
                if node and _is_deleted(node.name, inventory) and marks.DRAIN_TAINT not in node.our_taints:
                    changes[node.name] = NodeMarks(name, frozenset({marks.DRAIN_TAINT}), None)
        return changes


def _is_deleted(node: str, inventory: Inventory) -> bool:
    """Once the provider has been told to delete a machine, its node keeps the taint to the end."""
    if node not in inventory.by_node:
        return False
    pool, machine = inventory.by_node[node]
    return machine.state is MachineState.LEAVING or machine.name in inventory.status[pool.name].undeleted


def _differs(node: Node, wanted: NodeMarks) -> bool:
    present = frozenset(node.our_taints), marks.TAINTED in node.annotations, node.annotations.get(marks.UNNEEDED_SINCE)
    return present != (wanted.taints, bool(wanted.taints), wanted.unneeded_since)
