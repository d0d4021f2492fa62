"""Which nodes may be removed at all, and what their removal spends. Whether their pods fit elsewhere comes later."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from autoscaler.model.kinds import GPU
from autoscaler.model.options import Consolidate
from autoscaler.model.outages import kept_by_outage
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.words import count
from autoscaler.planning.packing.problem import Floats
from autoscaler.planning.scaledown.gaps import Gaps
from autoscaler.planning.scaledown.gathering import Gathering
from autoscaler.planning.scaledown.successors import Successors
from autoscaler.planning.scaledown.utilization import utilization
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.drainability import Budgets, charged_jobs, first_blocker, job_refusal, must_leave
from autoscaler.planning.state.health import unhealthy
from autoscaler.planning.state.move_costs import shared_disk
from autoscaler.planning.state.move_limits import why_no_moves
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, is_placeholder

_MILLICORES_PER_EVICTION = 100


def reschedulable_pods(node: SimNode, cluster: ClusterState) -> list[Pod]:
    """The pods that need a new place if the node goes."""
    return [
        pod for pod in node.pods if must_leave(pod) and pod.template.priority >= cluster.options.expendable_priority
    ]


@dataclass(frozen=True)
class Spent:
    """What the removals so far have used up."""

    retries: Counter[str]
    """By Job."""
    machines: Counter[str]
    totals: Floats
    """Of what the cluster's limits count, less what replacements bring."""


class RemovalRules:
    def __init__(self, cluster: ClusterState, schedulers: Collection[str], cannot_surge: Collection[str] = ()) -> None:
        self._cluster, self._schedulers = cluster, schedulers
        self.budgets = Budgets(cluster.snapshot)
        self.gaps = Gaps(cluster, cannot_surge)
        self.gathering = Gathering(cluster, cache(lambda name: bool(self.protection(cluster.nodes[name]))))
        self._successors = Successors(cluster)
        self._cleared: set[PodTemplate] = set()
        self._known_successors: dict[str, tuple[SimNode, list[Pod]]] = {}
        self._eviction_costs: dict[str, float] = {}
        self._unlimited: set[str] = set()
        """The nodes whose own pods no budget or Job holds back, whatever else goes."""
        now = cluster.snapshot.taken_at
        self._no_moves = {name: why_no_moves(pool, cluster.options, now) for name, pool in cluster.pools.items()}
        self._brake = unhealthy(cluster.snapshot, list(cluster.pools.values()), cluster.options)

    def protection(self, node: SimNode) -> Reason | None:
        """Why the node must stay, whoever asks."""
        cluster = self._cluster
        if reason := self._own_protection(node):
            return reason
        if unreadable := cluster.unreadable_pods.get(node.name):
            return Reason(Code.BLOCKED_BY_POD, f"pod {unreadable} cannot be read")
        if wanted := next((pod for pod in node.planned_pods if not is_placeholder(pod)), None):
            return Reason(Code.NEEDED, f"pending pod {wanted.key} is to run here")
        if node.is_held and not node.api_node.is_given_back:
            return Reason(Code.NEEDED, "it is new, and held for the pods that it was bought for")
        pods = cluster.pods_by_node.get(node.name, ())
        if reason := first_blocker(pods, cluster.snapshot, cluster.options, self._cleared):
            return reason
        shared = shared_disk(reschedulable_pods(node, cluster), node.running_pods, cluster.snapshot)
        return shared or kept_by_outage(cluster.snapshot, self.evicted(node))

    def _own_protection(self, node: SimNode) -> Reason | None:
        """What keeps it whatever its pods."""
        if node.name not in self._cluster.machines:
            return Reason(Code.NOT_MANAGED, "it belongs to no pool that we manage")
        pool, machine = self._cluster.machines[node.name]
        reason = _state(node, machine) or self._brake or pool.no_shrink or machine.keep
        return reason or node.api_node.scale_down_disabled

    def may_go_once_empty(self, node: SimNode) -> bool:
        """The sizes of its pool and of the cluster aside."""
        if node.is_held or node.planned_pods or self._own_protection(node):
            return False
        cluster = self._cluster
        daemons = tuple(pod for pod in node.running_pods if pod.template.is_daemon)
        blocker = first_blocker(daemons, cluster.snapshot, cluster.options, self._cleared)
        return not (blocker or self._too_busy(node, cluster.pools[node.pool], daemons))

    def unprovable(self, node: SimNode) -> Reason | None:
        """Why no proof can show that its pods come back. It makes their successors, so ask it last."""
        for pod in reschedulable_pods(node, self._cluster):
            if doubt := self._successors.doubt(pod):
                return Reason(Code.BLOCKED_BY_POD, f"we cannot prove that pod {pod.key} would come back: {doubt}")
            if not self.can_ask_about(successor := self._successors.of(pod)):
                message = f"we cannot ask scheduler {successor.template.scheduler} where pod {pod.key} would go"
                return Reason(Code.BLOCKED_BY_POD, message)
        return None

    def successors(self, node: SimNode) -> list[Pod]:
        """The pods that will look for a place if the node goes. Those that this plan put there are new pods already."""
        known = self._known_successors.get(node.name)
        if not known or known[0].running_pods is not node.running_pods or known[0].planned_pods != node.planned_pods:
            planned = {pod.key for pod in node.planned_pods}
            pods = reschedulable_pods(node, self._cluster)
            known = node, [pod if pod.key in planned else self._successors.of(pod) for pod in pods]
            self._known_successors[node.name] = known
        return list(known[1])

    def can_ask_about(self, pod: Pod) -> bool:
        return pod.template.scheduler in self._schedulers

    def objection(self, node: SimNode, holds: Mapping[str, Reason]) -> Reason | None:
        """Why this plan leaves the node alone."""
        options = self._cluster.options
        if node.name in self._cluster.leaving:
            return Reason(Code.LEAVING, "its removal is under way")
        if reason := self.protection(node) or holds.get(node.name):
            return reason
        if stop := options.why_not_remove(is_requested=node.api_node.is_removal_requested):
            return stop
        if node.api_node.is_removal_requested:
            return self.unprovable(node)
        if options.consolidate is Consolidate.EMPTY and (pods := reschedulable_pods(node, self._cluster)):
            return Reason(Code.NOT_EMPTY, f"it runs pod {pods[0].key}, and {options.source('consolidate')} is empty")
        pool = self._cluster.pools[node.pool]
        reason = _prepaid(node, pool, pool.size) or self._too_busy(node, pool, node.running_pods)
        return reason or self.why_not_move(node) or self.unprovable(node)

    def why_not_move(self, node: SimNode) -> Reason | None:
        """The pods of an unready node are disrupted already."""
        if node.phase is not NodePhase.READY or not (pods := reschedulable_pods(node, self._cluster)):
            return None
        if (cost := self.eviction_cost(node)) > self._cluster.pools[node.pool].price:
            source = self._cluster.options.source("eviction-cost")
            message = f"{count(len(pods), 'eviction')} count as {cost:.3g} an hour by {source}, more than it costs"
            return Reason(Code.SAVES_TOO_LITTLE, message)
        return self.gap_refusal(node.name, is_replaced=False) or self._no_moves[node.pool]

    def gap_refusal(self, name: str, *, is_replaced: bool, surged: Collection[str] | None = None) -> Reason | None:
        pods = reschedulable_pods(self._cluster.nodes[name], self._cluster)
        return self.gaps.refusal(name, pods, is_replaced=is_replaced, surged=surged)

    def eviction_cost(self, node: SimNode) -> float:
        """What the node's removal must save per hour to be worth the evictions of its own pods."""
        if node.name not in self._eviction_costs:
            pool, own = self._cluster.pools[node.pool], self._cluster.nodes[node.name]
            evictions = sum(not is_placeholder(pod) for pod in reschedulable_pods(own, self._cluster))
            millicores = evictions * _MILLICORES_PER_EVICTION * self._cluster.options.eviction_cost
            self._eviction_costs[node.name] = pool.price * millicores / max(1000, pool.capacity.get("cpu", 0))
        return self._eviction_costs[node.name]

    def _too_busy(self, node: SimNode, pool: Pool, pods: tuple[Pod, ...]) -> Reason | None:
        options = self._cluster.options
        if node.allocatable.get(GPU):
            thresholds = pool.gpu_utilization_threshold, options.gpu_utilization_threshold
        else:
            thresholds = pool.utilization_threshold, options.utilization_threshold
        if (threshold := next((value for value in thresholds if value is not None), None)) is None:
            return None
        for name, share in utilization(replace(node, running_pods=pods), options).items():
            if share >= threshold:
                return Reason(
                    Code.NOT_UNDERUTILIZED, f"{share:.0%} of its {name} is requested; the threshold is {threshold:.0%}"
                )
        return None

    def limit_reached(self, spent: Spent, node: SimNode) -> Reason | None:
        """Why this node cannot go on top of the removals so far: a minimum, a commitment, a budget, a Job's retries."""
        if reason := self.size_limit(spent, node):
            return reason
        if node.planned_pods or node.name not in self._unlimited:
            evicted, snapshot = self.evicted(node), self._cluster.snapshot
            reason = self.budgets.refusal(evicted) or job_refusal(spent.retries, self._valued(evicted), snapshot)
            if not (reason or node.planned_pods or any(charged_jobs(evicted, snapshot))):
                self._unlimited.add(node.name)
        return reason

    def size_limit(self, spent: Spent, node: SimNode) -> Reason | None:
        """The part of `limit_reached` that holds for an empty node too."""
        pool, totals = self._cluster.pools[node.pool], self._cluster.totals
        if (size := pool.size - spent.machines[pool.name]) <= pool.min_size:
            return Reason(Code.MIN_SIZE, f"pool {pool.name} would fall below its min-size of {pool.min_size}")
        return _prepaid(node, pool, size) or totals.below_minimum(totals.of_nodes([node.name]), spent.totals)

    def spend(self, spent: Spent, node: SimNode) -> Spent:
        """What is spent once this node has gone too."""
        jobs = [job.key for _, job in charged_jobs(self._valued(self.evicted(node)), self._cluster.snapshot)]
        return Spent(
            spent.retries + Counter(jobs) if jobs else spent.retries,
            spent.machines + Counter([node.pool]),
            spent.totals + self._cluster.totals.of_nodes([node.name]),
        )

    def _valued(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.template.priority >= self._cluster.options.expendable_priority]

    def evicted(self, node: SimNode) -> Sequence[Pod]:
        """All that a drain evicts, expendable pods included."""
        return [pod for pod in (*self._cluster.pods_by_node.get(node.name, ()), *node.planned_pods) if must_leave(pod)]

    def spent_already(self) -> Spent:
        """Removals under way still count in their pools' sizes, until the provider is told."""
        machines = self._cluster.machines
        managed = machines.keys() & self._cluster.leaving
        names = sorted(name for name in managed if machines[name][1].state is not MachineState.LEAVING)
        return Spent(Counter(), Counter(machines[name][0].name for name in names), self._cluster.totals.of_nodes(names))


def _prepaid(node: SimNode, pool: Pool, size: int) -> Reason | None:
    """Why the node stays in a pool of that size. One that is unready or asked for goes for other reasons than price."""
    if size > pool.prepaid or node.phase is not NodePhase.READY or node.api_node.is_removal_requested:
        return None
    return Reason(Code.SAVES_TOO_LITTLE, f"pool {pool.name} has {count(pool.prepaid, 'prepaid machine')}")


def _state(node: SimNode, machine: Machine) -> Reason | None:
    if machine.state is MachineState.LEAVING:
        return Reason(Code.LEAVING, f"machine {machine.name} is being deleted")
    if node.phase is NodePhase.UPCOMING:
        return Reason(Code.ARRIVING, "it is still starting")
    if machine.state in (MachineState.FAILING, MachineState.FAILED):
        return machine.keep or Reason(Code.UNREADY, f"machine {machine.name} has failed")
    return None
