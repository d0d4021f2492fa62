"""Which pending pod is to run on which Node: the last plan's placements, matched to Nodes as they register."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState
from autoscaler.planning.planner import Destination
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import Journal, Landed, Planned
from autoscaler.runtime.plans import LatestPlans

_LANDING_TIME = 2.0


@dataclass(eq=False)
class Destinations:
    """A pool's machines are alike until they register. So each new Node gets the first load that waits for its pool."""

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    drains: DrainsView
    journal: Journal
    settings: CurrentSettings

    _planned: Planned | None = None
    _on_node: dict[str, Sequence[str]] = field(default_factory=dict)
    _in_pool: defaultdict[str, list[Sequence[str]]] = field(default_factory=lambda: defaultdict(list))
    """The pods of each machine that has no Node yet."""
    _steered: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By pod: the new Node that it is being sent to, and since when."""
    _last_landed: float = 0.0

    def by_pod(self) -> dict[str, str]:
        """The Node of each pending pod that has one."""
        self._refresh()
        nodes, pending = self.cache.live.nodes, self.index.unschedulable
        places = {key: name for name, keys in self._on_node.items() for key in keys} | self.drains().destinations()
        return {key: name for key, name in places.items() if key in pending and name in nodes}

    def without_node(self) -> list[str]:
        """The pending pods whose machines have yet to register."""
        self._refresh()
        loads = (keys for waiting in self._in_pool.values() for keys in waiting)
        return [key for keys in loads for key in keys if key in self.index.unschedulable]

    def for_planner(self) -> list[Destination]:
        self._refresh()
        registered = [Destination(keys, node=name) for name, keys in self._on_node.items()]
        return registered + [Destination(keys, pool=pool) for pool, loads in self._in_pool.items() for keys in loads]

    def is_upcoming(self, name: str) -> bool:
        """Whether the last plan could not use the Node yet."""
        planned = self.plans.scale_up
        return not planned or name in planned.plan.arriving or name not in planned.snapshot.nodes

    def has_started(self, node: Node) -> bool:
        """Whether it is ready and has lost its startup taints. Unlike `is_upcoming`, this waits for no plan."""
        keys = self.startup_taints(node)
        return node.ready and not any(
            self.cache.live.conventions.is_startup_taint(taint, keys) for taint in node.taints
        )

    def startup_taints(self, node: Node) -> tuple[str, ...]:
        """The keys that the flags and its pool name, beside those that hold in any cluster."""
        pool, _ = self.provider.inventory().by_node.get(node.name, (None, None))
        return *self.settings.options.startup_taints, *(pool.startup_taints if pool else ())

    def steer(self, key: str, node: str) -> None:
        """Note that the pod is being sent there, so that its binding is reported."""
        if self._steered.get(key, ("",))[0] != node:
            self._steered[key] = node, self.clock.now()

    def are_landing(self, keys: Collection[str]) -> bool:
        """Whether the scheduler is still binding pods that were sent to nodes, and these are or were among them."""
        is_busy = self.clock.now() < self._last_landed + _LANDING_TIME
        return is_busy and self.index.unschedulable.intersection(keys) <= self._steered.keys()

    def notice(self, change: Change) -> None:
        pod = change.new if isinstance(change.new, Pod) else None
        if change.kind is kinds.POD and change.key in self._steered and not (pod and pod.is_pending):
            node, since = self._steered.pop(change.key)
            if pod and pod.node:
                self._last_landed = self.clock.now()
                self.journal.record(Landed(pod=pod, planned_node=node, seconds=self.clock.now() - since))

    def _refresh(self) -> None:
        if not (planned := self.plans.scale_up):
            return
        if planned is not self._planned:
            self._adopt(planned)
        if not any(self._in_pool.values()):
            return
        by_node = self.provider.inventory().by_node
        for name in sorted(self.cache.live.nodes.keys() - planned.snapshot.nodes.keys() - self._on_node.keys()):
            if name in by_node and by_node[name][1].state is not MachineState.LEAVING:
                loads = self._in_pool[by_node[name][0].name]
                self._on_node[name] = loads.pop(0) if loads else ()

    def _adopt(self, planned: Planned) -> None:
        """A Node that registered while this plan was being made keeps its pods, which may have been admitted."""
        plan, known = planned.plan, planned.snapshot
        young = {name: keys for name, keys in self._on_node.items() if keys and name not in known.nodes}
        home = {key: name for name, keys in young.items() for key in keys if key in known.pods}
        pools = plan.arriving | {purchase.node: purchase.pool for purchase in plan.create}
        self._planned, self._on_node, self._in_pool = planned, {}, defaultdict(list)
        # Machines that are paid for come first, and the first Node of a pool takes the most pods.
        for name, keys in sorted(
            self.plans.pods_planned_on.items(), key=lambda pair: (pair[0] not in plan.arriving, -len(pair[1]))
        ):
            homes, others = {home[key] for key in keys if key in home}, [key for key in keys if key not in home]
            if name in known.nodes:
                self._on_node[name] = others
            elif len(homes) == 1 and home.keys() & set(young[node := homes.pop()]) <= set(keys):
                young[node] = keys  # It is that Node's load, perhaps with more pods in its spare room.
            elif others:
                self._in_pool[pools[name]].append(others)
        self._on_node |= young
