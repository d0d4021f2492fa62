"""May this node go now, and if not, why? `Eligibility.why_not` is the one answer, from the first plan to the deletion.

Whether the node's pods may be evicted, and fit elsewhere, is the planner's question and not asked here.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.controllers.drains import Drain, Drains, Phase
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import ClusterCache
from autoscaler.model import marks
from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.errors import InputError
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.outages import kept_by_outage
from autoscaler.model.plan import Plan
from autoscaler.model.pools import Machine, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_time, parse_time
from autoscaler.model.timing import Timing
from autoscaler.planning.state.health import unhealthy
from autoscaler.planning.state.sim_nodes import requests_of
from autoscaler.planning.state.workloads import workload_of
from autoscaler.providers.protocol import DaemonProvider, Inventory, PoolStatus
from autoscaler.runtime.health import CLUSTER_UNHEALTHY, Brakes
from autoscaler.runtime.plans import LatestPlans

# A shorter timer is not worth a write to the Node.
_STORE_AFTER = 60.0
_MOST_PATIENCE = 8.0
_NOT_ASKED = (Code.RECENTLY_CHANGED, Code.OUTSIDE_WINDOW, Code.REPLACEMENT_UNDER_WAY)


class Objection(NamedTuple):
    reason: Reason
    until: float = NEVER
    """When it ends by itself."""


def _objection(code: Code, message: str, until: float = NEVER) -> Objection:
    return Objection(Reason(code, message), until)


@dataclass(eq=False, kw_only=True)
class Eligibility:
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    drains: Drains
    brakes: Brakes
    options: Options
    timing: Timing

    _unhealthy: Reason | None = None
    _since: dict[str, tuple[str, float]] | None = None
    """By node: its UID, and when it was first found unneeded. None before the first plan."""
    unneeded: list[str] = field(default_factory=list)
    """The nodes that the last plan could do without, longest first."""

    def check_cluster(self) -> None:
        """Call it before a series of questions. It is too slow to do for each node."""
        unready = unhealthy(self.cache.live, list(self.provider.inventory().pools.values()), self.options)
        self.brakes.set(CLUSTER_UNHEALTHY, unready.message if unready else "")
        self._unhealthy = unready or kept_by_outage(self.cache.live, moving=())

    def why_not(self, node: Node, now: float, cause: str = "", drain: Drain | None = None) -> Objection | None:
        """Without a `cause` it asks whether to plan the removal at all. In a `drain`, the timers are behind it."""
        inventory = self.provider.inventory()
        if node.name not in inventory.by_node:
            return _objection(Code.NOT_MANAGED, "it belongs to no pool that we manage")
        pool, machine = inventory.by_node[node.name]
        status = inventory.status[pool.name]
        if reason := self._unhealthy or status.no_drain or node.scale_down_disabled:
            return Objection(reason)
        if pending := [key for key in self.plans.pods_planned_on.get(node.name, ()) if key in self.index.unschedulable]:
            return _objection(Code.NEEDED, f"pending pod {pending[0]} is to run here")
        if drain:
            return self._why_stop(node, cause, drain)
        return self._why_not_plan(node, pool, machine, status, now) or self._why_not_start(node, pool, cause, now)

    def _why_stop(self, node: Node, cause: str, drain: Drain) -> Objection | None:
        if problems := self.cache.problems():
            return _objection(Code.CLUSTER_UNHEALTHY, f"the cache is stale: {next(iter(problems.values()))}")
        if cause == "requested" and not node.is_removal_requested:
            return _objection(Code.SCALE_DOWN_DISABLED, f"the request to remove node {node.name} was taken back")
        if drain.phase > Phase.TAINTING and not node.has_taint(marks.DRAIN_TAINT):
            return _objection(Code.SCALE_DOWN_DISABLED, f"somebody took the taint {marks.DRAIN_TAINT} off the node")
        return None

    def _why_not_plan(
        self, node: Node, pool: Pool, machine: Machine, status: PoolStatus, now: float
    ) -> Objection | None:
        state = status.state
        if state.replacement and status.plan_of(machine.name) == state.replacement.plan:
            replaced = ", ".join(state.replacement.nodes)
            return _objection(Code.NEEDED, f"bought by plan {state.replacement.plan} to replace {replaced}")
        if (cooldown := self.drains.cooldowns.get(machine.name)) and now < cooldown[0]:
            until, reason = cooldown
            return _objection(reason.reason, f"{reason.message}; not tried again before {format_time(until)}", until)
        if node.is_removal_requested or self.index.never_used(node.name):
            return None
        grew, shrank = state.grown + self.timing.delay_after_add, state.shrunk + self.timing.delay_after_delete
        if now < (until := max(grew, shrank)):
            message = (
                f"pool {pool.name} {'grew' if until == grew else 'shrank'} lately, and waits until {format_time(until)}"
            )
            return _objection(Code.RECENTLY_CHANGED, message, until)
        return None

    def _why_not_start(self, node: Node, pool: Pool, cause: str, now: float) -> Objection | None:
        if not cause:
            return None
        since = (self._since or {}).get(node.name, ("", now))[1]
        if now < (due := since + self._unneeded_time(node, pool, cause)):
            state = "unready" if cause == "unready" else "unneeded"
            message = f"{state} since {format_time(since)}; it goes at {format_time(due)} if that lasts"
            return _objection(Code.NOT_UNNEEDED_LONG_ENOUGH, message, due)
        if cause in ("repack", "replacement") and (resting := self._resting(node, now)):
            return resting
        # All that is left of `no_shrink` here is that the provider has not yet seen the pool's last change.
        return Objection(pool.no_shrink) if pool.no_shrink else None

    def _resting(self, node: Node, now: float) -> Objection | None:
        live, moved_at = self.cache.live, self.drains.moved_at
        if node.name in self.drains.due_together or not moved_at:
            return None
        workloads = {workload_of(live.pods[key].template, live) for key in self.index.workloads.get(node.name, ())}
        moved, workload = max(((moved_at[each], each) for each in workloads & moved_at.keys()), default=(-NEVER, ""))
        if now >= (until := moved + self.timing.unneeded_time):
            return None
        return _objection(Code.RESTING, f"{workload} was moved lately, and rests until {format_time(until)}", until)

    def _unneeded_time(self, node: Node, pool: Pool, cause: str) -> float:
        if cause == "requested":
            return 0.0
        if cause == "unready":
            return self.timing.unready_time if pool.unready_time is None else pool.unready_time
        seconds = self.timing.unneeded_time if pool.unneeded_time is None else pool.unneeded_time
        if cause == "repack":
            return seconds * self._patience(node)
        return min(seconds, self.timing.unused_time) if self.index.never_used(node.name) else seconds

    def _patience(self, node: Node) -> float:
        """The fuller a node, the more is moved for the little that it wastes, and the sooner load may want it back.

        So its timer is multiplied by the ratio of what its pods use to what they leave: 1 up to half full, 3 at 75 %.
        """
        pods = (self.cache.live.pods[key] for key in self.index.workloads.get(node.name, ()))
        used = requests_of(pod for pod in pods if pod.template.priority >= self.options.expendable_priority)
        share = max(used.get(name, 0) / max(1, node.allocatable.get(name, 0)) for name in ("cpu", "memory"))
        return min(max(1.0, self.options.eviction_cost * share / max(1e-9, 1 - share)), _MOST_PATIENCE)

    def update_timers(self, plan: Plan, nodes: Mapping[str, Node], now: float) -> None:
        """Start the timers of the nodes that the plan removes, and stop those of the nodes that it needs."""
        known = self._stored(nodes, now) if self._since is None else self._since
        before = {name: since for name, (uid, since) in known.items() if name in nodes and nodes[name].uid == uid}
        since = {removal.node: before.get(removal.node, now) for removal in plan.remove}
        self.unneeded = sorted(since, key=since.__getitem__)
        for name, reason in plan.kept.items():
            if reason.reason in _NOT_ASKED:
                # The planner was not asked. If the node turns out unneeded, it has been since its pods last changed.
                since[name] = max(before.get(name, now), self.index.last_used.get(name, 0.0))
            elif reason.reason is Code.PROVIDER_DOWN and name in before:
                since[name] = before[name]
        self._since = {name: (nodes[name].uid, moment) for name, moment in since.items()}

    def _stored(self, nodes: Mapping[str, Node], now: float) -> dict[str, tuple[str, float]]:
        found = {}
        for name, node in nodes.items():
            with suppress(KeyError, InputError):
                found[name] = node.uid, min(now, parse_time(node.annotations[marks.UNNEEDED_SINCE]))
        return found

    def stored_timers(self, now: float) -> tuple[Mapping[str, str], float]:
        """What each Node's `unneeded-since` should say, and when the next one is worth writing."""
        nodes = self.cache.live.nodes
        stored = {
            name: node.annotations[marks.UNNEEDED_SINCE]
            for name, node in nodes.items()
            if marks.UNNEEDED_SINCE in node.annotations
        }
        if self._since is None:
            return stored, NEVER
        running = {name: self._since[name][1] for name in (*self.unneeded, *stored) if name in self._since}
        wanted = {name: format_time(since) for name, since in running.items() if now >= since + _STORE_AFTER}
        return wanted, next_after(now, *(since + _STORE_AFTER for since in running.values()))


def patient_pools(inventory: Inventory) -> list[Pool]:
    """The pools for planning removals. A provider is always a moment behind a change, which must not alter the plan."""
    return [replace(pool, no_shrink=inventory.status[name].no_drain) for name, pool in inventory.pools.items()]
