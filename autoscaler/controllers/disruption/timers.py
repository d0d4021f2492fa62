"""Since when each node has been unneeded, and for how long it has to be."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.controllers import arrivals
from autoscaler.controllers.index import ClusterIndex
from autoscaler.model import marks
from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.errors import InputError
from autoscaler.model.nodes import Node
from autoscaler.model.plan import Plan, Removal
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time, parse_time
from autoscaler.planning.state.sim_nodes import requests_of
from autoscaler.runtime.current import CurrentSettings

# A shorter timer is not worth a write to the Node.
_STORE_AFTER = 60.0
_MOST_PATIENCE = 8.0
# Unless a time is given. Keeping an empty node costs its price, and removing it risks that a pod waits for a boot.
_EMPTY_TIME = 5 * 60.0
# A node with few pods to move waits no longer than this for each pod to a core.
_EVICTION_TIME = 50 * 60.0
# For these reasons a plan keeps a node without asking whether it is needed.
_NOT_ASKED = (Code.RECENTLY_CHANGED, Code.OUTSIDE_WINDOW, Code.REPLACEMENT_UNDER_WAY)


class _Timer(NamedTuple):
    uid: str
    since: float


@dataclass(eq=False)
class Timers:
    live: Snapshot
    index: ClusterIndex
    settings: CurrentSettings

    unneeded: list[str] = field(default_factory=list)
    """The nodes that the last plan could do without, longest first."""
    _spare: Collection[str] = ()
    _planned_at: float = NEVER
    _timers: dict[str, _Timer] | None = None
    """By node. None before the first plan."""

    def since(self, node: str, now: float) -> float:
        return self._timers[node].since if self._timers and node in self._timers else now

    def unneeded_time(self, node: Node, pool: Pool, cause: str) -> float:
        timing = self.settings.timing
        if cause == "requested":
            return 0.0
        if cause == "unready":
            return timing.unready_time if pool.unready_time is None else pool.unready_time
        given = timing.unneeded_time if pool.unneeded_time is None else pool.unneeded_time
        seconds = timing.settling_time if given is None else given
        if given is None and cause == "empty":
            seconds = arrivals.MEMORY if node.name in self._spare else _EMPTY_TIME
        if cause == "repack":
            return self._repack_time(node, given)
        return min(seconds, timing.unused_time) if self.index.never_used(node.name) else seconds

    def _repack_time(self, node: Node, given: float | None) -> float:
        """The fuller a node, the more is moved for the little that it wastes, and the sooner load may want it back.

        So its timer is multiplied by the ratio of what its pods use to what they leave: 1 at half full, 3 at 75 %.
        Unless a time is `given`, the wait also ends once it has cost as much as the evictions that it might spare.
        """
        options = self.settings.options
        present = (self.live.pods[key] for key in self.index.workloads.get(node.name, ()))
        pods = [pod for pod in present if pod.template.priority >= options.expendable_priority]
        used = requests_of(pods)
        share = max(used.get(name, 0) / max(1, node.allocatable.get(name, 0)) for name in ("cpu", "memory"))
        patience = min(options.eviction_cost * share / max(1e-9, 1 - share), _MOST_PATIENCE)
        if given is not None:
            return given * max(1.0, patience)
        pods_to_a_core = len(pods) * 1000 / max(1000, node.allocatable.get("cpu", 0))
        worth_of_evictions = _EVICTION_TIME * options.eviction_cost * pods_to_a_core
        return max(_EMPTY_TIME, min(self.settings.timing.settling_time * patience, worth_of_evictions))

    def update(self, plan: Plan, nodes: Mapping[str, Node], now: float) -> None:
        """Start the timers of the nodes that the plan removes, and stop those of the nodes that it needs."""
        known = _stored(nodes, now) if self._timers is None else self._timers
        before = {name: timer.since for name, timer in known.items() if name in nodes and nodes[name].uid == timer.uid}
        since = {removal.node: before.get(removal.node, self._first_unneeded(removal, now)) for removal in plan.remove}
        self._planned_at = now
        self.unneeded, self._spare = sorted(since, key=since.__getitem__), plan.spare
        for name, reason in plan.kept.items():
            if reason.reason in _NOT_ASKED:
                # If the node turns out unneeded, it has been since its pods last changed.
                since[name] = max(before.get(name, now), self.index.last_used.get(name, 0.0))
            elif reason.reason is Code.PROVIDER_DOWN and name in before:
                since[name] = before[name]
        self._timers = {name: _Timer(nodes[name].uid, moment) for name, moment in since.items()}

    def _first_unneeded(self, removal: Removal, now: float) -> float:
        """A node whose last pod has left since the plan before need not wait the longer for a late plan."""
        emptied = self.index.last_used.get(removal.node, 0.0)
        return emptied if removal.cause == "empty" and self._planned_at < emptied < now else now

    def annotations(self, now: float) -> tuple[Mapping[str, str], float]:
        """What each Node's `unneeded-since` should say, and when the next one is worth writing."""
        stored = {
            name: node.annotations[marks.UNNEEDED_SINCE]
            for name, node in self.live.nodes.items()
            if marks.UNNEEDED_SINCE in node.annotations
        }
        if self._timers is None:
            return stored, NEVER
        running = {name: self._timers[name].since for name in (*self.unneeded, *stored) if name in self._timers}
        wanted = {name: format_time(since) for name, since in running.items() if now >= since + _STORE_AFTER}
        return wanted, next_after(now, *(since + _STORE_AFTER for since in running.values()))


def _stored(nodes: Mapping[str, Node], now: float) -> dict[str, _Timer]:
    found = {}
    for name, node in nodes.items():
        with suppress(KeyError, InputError):
            found[name] = _Timer(node.uid, min(now, parse_time(node.annotations[marks.UNNEEDED_SINCE])))
    return found
