"""Stores with each pool what its nodes have beyond its declaration, so that it can grow again from zero."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from autoscaler.controllers.commands import Executor, UpdateState, execute_if_permitted
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds
from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.devices import NodeMemory
from autoscaler.model.kinds import Kind, Obj, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.pools import MachineState
from autoscaler.planning.state.pool_devices import PoolDevices, can_see_devices, stored_memory
from autoscaler.planning.state.siblings import Sibling, find_siblings, provision_deadline
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.providers.state import PoolState
from autoscaler.runtime.journal import Event
from autoscaler.runtime.runner import Controller

_PRESENT = (MachineState.ARRIVING, MachineState.RUNNING)


@dataclass(eq=False)
class RememberController(Controller):
    activity = "remembering"

    cache: ClusterCache
    provider: DaemonProvider
    executor: Executor

    _has_features: bool = False
    """Whether any node declares features. In a cluster without those and without devices, there is nothing to do."""

    def notice(self, event: Change | Event) -> None:
        if not isinstance(event, Change):
            return
        if isinstance(event.new, Node):
            old = event.old if isinstance(event.old, Node) else None
            self._has_features |= bool(event.new.declared_features)
            is_news = not old or (old.ready, old.declared_features) != (event.new.ready, event.new.declared_features)
        else:
            is_news = event.kind in (kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS) or event.kind in self.provider.kinds
        if is_news and (self._has_features or can_see_devices(self.cache.live)):
            self.trigger.fire_in(1)

    def pause_after(self, seconds: float) -> float:
        return min(20 * seconds, 10.0)

    async def reconcile(self, now: float) -> float:
        snapshot = self.cache.live.at(now)
        self._has_features = any(node.declared_features for node in snapshot.nodes.values())
        if not (self._has_features or can_see_devices(snapshot)):
            return NEVER
        inventory = self.provider.inventory()
        by_pool = self._nodes(inventory)
        siblings = find_siblings(list(inventory.pools.values()), by_pool, snapshot.conventions)
        commands, deadlines = [], []
        for name, own in by_pool.items():
            pool = inventory.pools[name]
            devices, stored = PoolDevices(pool, siblings[name], snapshot), stored_memory(pool)
            features = tuple(own[0].node.api_node.declared_features) if self._has_features else None
            if (memory := replace(stored, drivers=devices.memory, features=features)) != stored:
                commands.append(UpdateState(pool, partial(_with_memory, memory)))
            if devices.expected:
                deadlines += [provision_deadline(sibling.node.api_node, pool) + 0.01 for sibling in own]
        await execute_if_permitted(self.executor, commands)
        return next_after(now, *deadlines)

    def _nodes(self, inventory: Inventory) -> dict[str, list[Sibling]]:
        """Of each pool that has any: the ready ones of its current template, newest first."""
        slices: defaultdict[str, list[tuple[Kind, Obj]]] = defaultdict(list)
        for _, one in sorted(self.cache.live.of(kinds.RESOURCE_SLICE).items()):
            slices[get_path(one, "spec", "nodeName")].append((kinds.RESOURCE_SLICE, one))
        by_pool = defaultdict(list)
        for name, (pool, machine) in reversed(list(inventory.by_node.items())):
            node = self.cache.live.nodes.get(name)
            if node and node.ready and machine.state in _PRESENT and not machine.outdated:
                seen = SimNode(node, NodePhase.READY, pool.name, tuple(slices[name]))
                by_pool[pool.name].append(Sibling(seen, pool, machine.created))
        return by_pool


def _with_memory(memory: NodeMemory, state: PoolState) -> PoolState:
    return replace(state, memory=memory)
