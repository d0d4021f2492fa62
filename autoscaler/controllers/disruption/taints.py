"""Makes the Nodes' marks and timers match the queue and the latest plan, and so also undoes what a leader left."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autoscaler.controllers.answers import require
from autoscaler.controllers.commands import Executor, MarkNodes, NodeMarks, finish_in_time
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.marks import Marks
from autoscaler.controllers.disruption.timers import Timers
from autoscaler.kube.cache import Change
from autoscaler.model import marks
from autoscaler.model.clock import NEVER
from autoscaler.model.nodes import Node
from autoscaler.model.pools import MachineState
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.runtime import journal
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.runner import Controller

_ANNOTATIONS = (marks.TAINTED, marks.UNNEEDED_SINCE, marks.MOVING)


@dataclass(eq=False)
class TaintController(Controller):
    activity = "untainting"

    live: Snapshot
    provider: DaemonProvider
    drains: DrainsView
    timers: Timers
    executor: Executor
    settings: CurrentSettings
    _is_first: bool = True
    _planned: Mapping[str, int] = field(default_factory=dict)
    """The `surplus` of the latest plan."""
    _surplus: dict[str, int] = field(default_factory=dict)
    """The part of it that has had its turn."""
    _next_bulk: float = 0.0

    def notice(self, event: Change | journal.Event) -> None:
        # Not on a Node's change: whoever takes the drain taint off by hand means to stop the drain.
        if isinstance(event, journal.Planned) and not event.quick:
            self._planned = event.plan.surplus
            self.trigger.fire()
        is_new_node = isinstance(event, Change) and isinstance(event.new, Node) and event.old is None
        if is_new_node or isinstance(event, journal.DrainProgressed | journal.Withdrawn):
            self.trigger.fire()

    async def reconcile(self, now: float) -> float:
        timers, wake = self.timers.annotations(now)
        wake = min(wake, self._follow_surplus(now))
        command = self._decide(self.provider.inventory(), timers)
        if command.nodes or command.cancel_in:
            require(await self.executor.execute(command))
        self._is_first = False
        return wake

    async def stop(self) -> None:
        """No daemon may follow, and the surplus taints would then steer pods for ever."""
        of_drains = self.drains().wanted_marks()
        changes = {
            name: NodeMarks("", frozenset(), node.annotations.get(marks.UNNEEDED_SINCE), Marks.on(node).moving)
            for name, node in self.live.nodes.items()
            if marks.TAINTED in node.annotations and node.our_taints.issubset(marks.SURPLUS_TAINTS)
            if name not in of_drains
        }
        if changes:
            await finish_in_time(self.executor.execute(MarkNodes(changes, cancel_in=())))

    def _follow_surplus(self, now: float) -> float:
        """Taints come off at once, and go on a few at a time. Returns when the next few are due."""
        timing, inventory = self.settings.timing, self.provider.inventory()
        # The plan may be older than a stop.
        open_pools = (pool for name, pool in inventory.pools.items() if not inventory.status[name].no_drain)
        may_go = {machine.node for pool in open_pools for machine in pool.machines} if self._planned else set()
        is_stopped = self.settings.options.no_removals or not timing.max_bulk_soft_taint_count
        planned = {} if is_stopped else {name: rank for name, rank in self._planned.items() if name in may_go}
        self._surplus = {name: min(rank, planned[name]) for name, rank in self._surplus.items() if name in planned}
        waiting = [name for name, rank in planned.items() if rank > self._surplus.get(name, 0)]
        # A drain was proved with the taints as they are, and further ones would send its pods elsewhere.
        if not waiting or self.drains().is_evicting:
            return NEVER
        if now >= self._next_bulk:
            self._surplus |= {name: planned[name] for name in waiting[: timing.max_bulk_soft_taint_count]}
            self._next_bulk = now + timing.scan_interval
        return NEVER if self._surplus == planned else self._next_bulk

    def _decide(self, inventory: Inventory, timers: Mapping[str, str]) -> MarkNodes:
        drains, changes = self.drains(), {}
        surplus = self._surplus.keys() - drains.new_nodes()
        wanted_marks = {name: Marks(frozenset(marks.SURPLUS_TAINTS[: self._surplus[name]])) for name in surplus}
        wanted_marks |= drains.wanted_marks()
        busy = {target.removal.pool for drain in drains.active for target in drain.nodes.values()}
        cancel_in = {name for name, status in inventory.status.items() if status.has_prepared_deletion} - busy
        for name, node in self.live.nodes.items():
            has_marks = any(key in node.annotations for key in _ANNOTATIONS)
            # At first, also take off what cluster-autoscaler left on the nodes of our pools.
            inherited = self._is_first and name in inventory.by_node
            if not (has_marks or inherited or name in wanted_marks or name in timers) or _is_deleted(name, inventory):
                continue
            pool = inventory.by_node[name][0].name if name in inventory.by_node else node.annotations.get(marks.TAINTED)
            taints, moving = wanted_marks.get(name, Marks())
            wanted = NodeMarks(pool or "", taints, unneeded_since=timers.get(name), moving=moving)
            if _differs(node, wanted):
                changes[name] = wanted
            if marks.DRAIN_TAINT in node.our_taints - wanted.taints:
                cancel_in.add(wanted.pool)
        return MarkNodes(changes | self._close_withdrawn(inventory), cancel_in)

    def _close_withdrawn(self, inventory: Inventory) -> dict[str, NodeMarks]:
        """A withdrawn machine may come to life before the provider deletes it, and must not get pods then."""
        changes = {}
        for name, pool in inventory.pools.items():
            if not inventory.status[name].is_catching_up:
                continue
            for machine in pool.machines:
                node = self.live.nodes.get(machine.node)
                if node and _is_deleted(node.name, inventory) and marks.DRAIN_TAINT not in node.our_taints:
                    changes[node.name] = NodeMarks(name, frozenset({marks.DRAIN_TAINT}))
        return changes


def _is_deleted(node: str, inventory: Inventory) -> bool:
    """Once the provider has been told to delete a machine, its node keeps the taint to the end."""
    if node not in inventory.by_node:
        return False
    pool, machine = inventory.by_node[node]
    return machine.state is MachineState.LEAVING or machine.name in inventory.status[pool.name].undeleted


def _differs(node: Node, wanted: NodeMarks) -> bool:
    return (
        Marks.on(node) != Marks(wanted.taints, wanted.moving)
        or (marks.TAINTED in node.annotations) != bool(wanted.taints)
        or node.annotations.get(marks.UNNEEDED_SINCE) != wanted.unneeded_since
    )
