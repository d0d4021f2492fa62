"""Writes down as a Plan what a round of planning arrived at."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from autoscaler.model.plan import Cost, Plan, PoolChange, Purchase, Removal, size_changes
from autoscaler.model.pods import Pod
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Notice, Reason
from autoscaler.planning.result.bound import price_bound
from autoscaler.planning.scaledown.removal_rules import reschedulable_pods
from autoscaler.planning.scaleup.stored_packing import load_of
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.planning.state.sim_nodes import NodePhase, SimNodes, is_placeholder


@dataclass
class Outcome:
    cluster: ClusterState
    required: SimNodes
    """The nodes before the scale-up, with those that the pools' minimums call for."""
    scaled_up: SimNodes
    nodes: SimNodes
    unplaced: dict[str, Reason]
    daemons: dict[str, str]
    kept: dict[str, Reason] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    removed: Sequence[str] = ()
    replaced: Collection[str] = ()
    movable: Collection[str] | None = None
    """None if no node was examined for removal. Such a plan has no bound of its own."""
    being_placed: Sequence[Pod] = ()
    surplus: dict[str, int] = field(default_factory=dict)
    spare: list[str] = field(default_factory=list)

    def to_plan(self, notices: Sequence[Notice]) -> Plan:
        cluster = self.cluster
        new = sorted(
            (s for s in self.nodes.values() if s.phase is NodePhase.NEW), key=lambda s: (s.pool, len(s.name), s.name)
        )
        create = [
            Purchase(pool=s.pool, node=s.name, purpose=self._purpose(s.name), load=load_of(s.planned_pods)) for s in new
        ]
        remove = [
            Removal(
                pool=self.nodes[name].pool, machine=cluster.machines[name][1].name, node=name, cause=self.cause(name)
            )
            for name in self.removed
        ]
        change = size_changes(create, remove)
        pools = {
            name: PoolChange(
                observed=pool.size,
                target=pool.size + change[name],
                resource_version=pool.resource_version,
                price=pool.price,
            )
            for name, pool in cluster.pools.items()
            if change[name] or not pool.is_offer
        }
        placed = self.daemons | {pod.key: node.name for node in self.nodes.values() for pod in node.planned_pods}
        reserved = {pod.key for pod in cluster.pending if is_placeholder(pod)}
        rejected = cluster.snapshot.rejected.items()
        plan = Plan(
            pools=pools,
            create=create,
            remove=remove,
            placements={key: placed[key] for key in sorted(placed) if key not in reserved},
            gaps=dict(sorted(self.gaps.items())),
            unplaced={key: self.unplaced[key] for key in sorted(self.unplaced) if key not in reserved},
            reserved={key: placed[key] for key in sorted(reserved & placed.keys())},
            unreserved={key: self.unplaced[key] for key in sorted(reserved & self.unplaced.keys())},
            kept=dict(sorted(self.kept.items())),
            surplus=self.surplus,
            spare=self.spare,
            cost=self._cost(change),
            arriving={name: node.pool for name, node in cluster.nodes.items() if node.phase is NodePhase.UPCOMING},
            warnings=[
                *notices,
                *(fault.notice for fault in cluster.options.faults),
                *cluster.totals.unmatched_gpu_types(),
                *(Notice(f"{kind.name} {key}", f"left out: {one.cause}") for (kind, key), one in rejected),
                *cluster.notices,
            ],
        )
        return replace(plan, id=hashlib.blake2b(plan.to_json(), digest_size=6).hexdigest())

    def _purpose(self, name: str) -> Literal["pods", "minimum", "replacement"]:
        if name in self.required:
            return "minimum"
        return "pods" if name in self.scaled_up else "replacement"

    def cause(self, name: str) -> Literal["empty", "repack", "replacement", "unready", "requested"]:
        node = self.scaled_up[name]
        if name in self.replaced:
            return "replacement"
        if node.api_node.is_removal_requested:
            return "requested"
        if node.phase is not NodePhase.READY:
            return "unready"
        return "repack" if reschedulable_pods(node, self.cluster) else "empty"

    def _cost(self, change: Counter[str]) -> Cost:
        cluster = self.cluster
        before = hourly_price(cluster.pools.values(), {})
        after = hourly_price(cluster.pools.values(), change)
        machines = {name: cluster.machines[name][1] for name in cluster.leaving if name in cluster.machines}
        draining = {name for name, machine in machines.items() if machine.state is not MachineState.LEAVING}
        bound = after
        if self.movable is not None:
            movable = {*self.movable, *(draining & self.required.keys())}
            bound = price_bound(
                cluster, self.required, self.scaled_up, dict.fromkeys(sorted(movable)), self.being_placed
            )
        if not self.being_placed:  # Their machines may not be part of `after` yet.
            bound = min(bound, after)
        estimated = any(p.price_is_estimate and (p.size or p.prepaid or change[p.name]) for p in cluster.pools.values())
        return Cost(before=round(before, 6), after=round(after, 6), bound=round(bound, 6), estimated=estimated)
