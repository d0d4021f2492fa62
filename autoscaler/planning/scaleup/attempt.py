"""One attempt at finding nodes for some classes of pods.

1. Pods go back to the nodes that an earlier plan meant them for.
2. The packer proposes nodes for the others, and the scheduler proves that. Refused pods are proposed again.
3. The pods that are still left are offered a new node of each pool, with no proposal at all.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.packing.problem import PLENTY
from autoscaler.planning.scaleup.caps import find_caps
from autoscaler.planning.scaleup.domain_shares import find_shares
from autoscaler.planning.scaleup.earlier_choices import EarlierChoices
from autoscaler.planning.scaleup.host_spread import HostSpreadRepair, spread_over_hosts
from autoscaler.planning.scaleup.pending_reasons import NO_NODE, explain
from autoscaler.planning.scaleup.pod_classes import PendingByClass, PodClass
from autoscaler.planning.scaleup.pod_groups import GroupClass, group_pods
from autoscaler.planning.scaleup.proof import Assignment, in_queue_order, prove
from autoscaler.planning.scaleup.proposal import Proposal, Proposed
from autoscaler.planning.scaleup.stored_packing import restore_packing
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.scaleup.topology import TopologyIndex
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes

_PROPOSALS = 5
_RECHECKS = 2
_RESHARES = 6
_LAST_RESORT_BATCH = 128


@dataclass
class ScaleUpProblem:
    """What all attempts at one problem share."""

    simulator: Simulator
    nodes: SimNodes
    classes: Sequence[PodClass]
    deadline: Deadline
    may_buy: bool = True
    earlier: EarlierChoices = field(default_factory=EarlierChoices)

    def __post_init__(self) -> None:
        self.cluster = self.simulator.cluster
        self.class_of = {pod.key: pod_class for pod_class in self.classes for pod in pod_class.pods}
        self.templates = {template.node.name: template.node for template in self.cluster.templates.values()}
        self._claims_held: dict[bytes, dict[str, int]] = {}

    @cached_property
    def _feasible(self) -> dict[bytes, frozenset[str]]:
        """By `node_filter_key`: the nodes and templates that the scheduler allows, size and other pods aside."""
        examples = {pod_class.node_filter_key: pod_class.pods[0] for pod_class in self.classes}
        verdicts = self.simulator.ask(self.nodes | self.templates, list(examples.values()), alone=True)
        return {key: frozenset(verdict.feasible_nodes) for key, verdict in zip(examples, verdicts, strict=True)}

    def allows(self, pod_class: PodClass, node: SimNode) -> bool:
        """Whether such pods may use the node at all. A node that this plan adds is judged by its pool's template."""
        name = node.name if node.name in self.nodes else self.cluster.templates[node.pool].node.name
        return name in self._feasible[pod_class.node_filter_key]

    def devices_for(self, pod_class: PodClass, node: SimNode) -> int:
        """For how many such pods a new node has devices, where we cannot count them and so ask the scheduler."""
        if not (node.is_virtual and "resourceClaims" in pod_class.template.spec):
            return PLENTY
        if (key := pod_class.node_filter_key) not in self._claims_held:
            self._claims_held[key] = self._count_claims(pod_class)
        return self._claims_held[key].get(self.cluster.templates[node.pool].node.name, PLENTY)

    def _count_claims(self, pod_class: PodClass) -> dict[str, int]:
        claims, pod = self.cluster.device_claims, pod_class.pods[0]
        pods = sum(len(other.pods) for other in self.classes if other.node_filter_key == pod_class.node_filter_key)
        most = {
            name: min(pods, node.room.get("pods", 0))
            for name, node in self.templates.items()
            if pods > 1 and self.allows(pod_class, node) and not claims.is_countable(pod, node)
        }
        if pod_class.shared_claims or not most:
            return {}
        counts = self.simulator.count_claims(self.nodes | self.templates, pod, most)
        return {name: counts[name] for name in most}


@dataclass(frozen=True)
class AttemptSettings:
    turns: Sequence[Sequence[PodClass]]
    """Each turn's classes are settled before the next turn begins."""
    strict_hosts: bool = False
    """Whether to assume that some host stays without a pod, which limits a spread over hosts to its maxSkew."""
    restores_packing: bool = True
    """Whether to start from the packing that upcoming machines were bought for."""
    given_up: Mapping[str, Reason] = field(default_factory=dict)
    """Pods that are not tried."""
    ranks_pools: bool = True
    """Whether to fill the pools of a higher priority first."""


class Attempt:
    def __init__(self, problem: ScaleUpProblem, settings: AttemptSettings) -> None:
        self._problem, self.settings = problem, settings
        self.nodes = problem.nodes
        self.unplaced: dict[str, Reason] = {}
        self.restored_packing = False
        self.repaired_host_spread = False
        self._pool_limits = PoolLimits(problem.cluster, problem.nodes, may_buy=problem.may_buy)
        self._refused: dict[object, set[str]] = {}
        """By `constraint_key`: the nodes on which the scheduler refused such pods. They are not proposed again."""
        self._spread_among: set[str] | None = None
        """The nodes that were in view when the first pod with a spread landed on one that is yet to come."""
        self._provided_for: set[str] = set()
        """The pods that an earlier plan has provided for. Nothing is bought for them again."""

    def run(self) -> Self:
        for turn in self.settings.turns:
            self._settle(turn)
        for _ in range(_RECHECKS):
            self._recheck_spreads()
        self.unplaced |= self.settings.given_up
        return self

    @property
    def had_refusals(self) -> bool:
        return bool(self._refused)

    def was_limited(self, pod_class: PodClass) -> bool:
        reason = self.unplaced.get(pod_class.pods[-1].key)
        return reason is not None and reason.reason is not Code.UNSCHEDULABLE

    def explain(self) -> None:
        """Put the scheduler's objections into `unplaced`. That takes questions, so it is for the final attempt only."""
        vague = {key for key, reason in self.unplaced.items() if reason is NO_NODE}
        left = {c: pods for c in self._problem.classes if (pods := [pod for pod in c.pods if pod.key in vague])}
        if left:
            reasons = explain(self._problem.simulator, self.pool_limits(), {c: pods[0] for c, pods in left.items()})
            self.unplaced |= {pod.key: reasons[c] for c, pods in left.items() for pod in pods}

    def pool_limits(self) -> PoolLimits:
        if self._pool_limits.nodes is not self.nodes:
            self._pool_limits = PoolLimits(self._problem.cluster, self.nodes, may_buy=self._problem.may_buy)
        return self._pool_limits

    def _pending(self, classes: Iterable[PodClass]) -> PendingByClass:
        placed = {pod.key for node in self.nodes.values() for pod in node.planned_pods}
        placed.update(self.settings.given_up)
        return {c: pods for c in classes if (pods := [pod for pod in c.pods if pod.key not in placed])}

    def _allows(self, pod_class: PodClass, node: SimNode) -> bool:
        was_refused = self._refused and node.name in self._refused.get(pod_class.constraint_key, ())
        return not was_refused and self._problem.allows(pod_class, node)

    def _most(self, pod_class: PodClass, node: SimNode) -> int:
        return self._problem.devices_for(pod_class, node) if self._allows(pod_class, node) else 0

    def _accept(self, nodes: SimNodes) -> None:
        """Keep the result of a simulation, less the new nodes that it left empty."""
        self.nodes = {name: node for name, node in nodes.items() if node.planned_pods or name in self._problem.nodes}
        if self._spread_among is None and self._spread_pods():
            self._spread_among = set(self.nodes)

    def _spread_pods(self) -> list[Assignment]:
        """The pods with a spread that this attempt has put on nodes that are not ready yet."""
        classes = (pod_class for pod_class in self._problem.classes if pod_class.constraints.spreads)
        keys = {pod.key for pod_class in classes for pod in pod_class.pods} - self._provided_for
        if not keys:
            return []
        coming = (node for node in self.nodes.values() if node.phase is not NodePhase.READY)
        return [(pod, node.name) for node in coming for pod in node.planned_pods if pod.key in keys]

    def _recheck_spreads(self) -> None:
        """Prove the spread pods again if nodes were added after them.

        A node that was added later may open a new domain, and so change the skew. In the cluster it may well be
        ready first, so the spread has to hold with it.
        """
        if self._spread_among is None or self.nodes.keys() <= self._spread_among:
            return
        assignments, self._spread_among = self._spread_pods(), None
        keys = {pod.key for pod, _ in assignments}
        self.nodes = self.nodes | {name: self.nodes[name].without(keys) for name in {name for _, name in assignments}}
        if self._prove(assignments) < len(assignments):
            self.unplaced = {}
            self._settle(self._problem.classes)

    def _prove(self, assignments: Sequence[Assignment]) -> int:
        """Returns how many pods landed."""
        proof = prove(self._problem.simulator, self.nodes, assignments, self._problem.class_of)
        self._accept(proof.nodes)
        for pod, name in proof.refused:
            self._refused.setdefault(self._problem.class_of[pod.key].constraint_key, set()).add(name)
        return len(assignments) - len(proof.refused)

    def _try_earlier_choices(self, classes: Sequence[PodClass]) -> None:
        """Try pods on the nodes that an earlier plan chose, all in one proof: a spread holds only as a whole.

        Those choices may be out of date, so a refusal is not held against the node.
        """
        problem, restores = self._problem, self.settings.restores_packing
        pending = self._pending(classes)
        assignments = problem.earlier.assignments(self.nodes, pending, self._allows, firm_only=not restores)
        if restores:
            assignments += restore_packing(problem.cluster, self.nodes, pending, assignments, self._allows)
        proof = prove(problem.simulator, self.nodes, assignments, problem.class_of)
        landed = {pod.key for pod, _ in assignments} - {pod.key for pod, _ in proof.refused}
        self._provided_for |= landed
        self.restored_packing |= bool(landed - problem.earlier.firm.keys())
        self._accept(proof.nodes)

    def _settle(self, classes: Sequence[PodClass]) -> None:
        self._try_earlier_choices(classes)
        for _ in range(_PROPOSALS):
            if not (pending := self._pending(classes)):
                break
            landed = self._prove(self._propose(pending))
            if not landed:
                break
        while (pending := self._pending(classes)) and self._last_resort(pending):
            pass

    def _propose(self, pending: PendingByClass) -> list[Assignment]:
        problem, pool_limits = self._problem, self.pool_limits()
        targets = Targets(problem.cluster, self.nodes.values(), pool_limits, [c.whole_size for c in pending])
        if not targets.nodes:
            return []
        if not self.settings.ranks_pools:
            targets.priorities.fill(0)
        topology = TopologyIndex(self.nodes, problem.cluster.namespaces)
        group_classes, packed = self._pack(pending, targets, topology)
        repair = HostSpreadRepair(targets, topology, problem.class_of)
        proposed = repair.repair(spread_over_hosts(group_classes), packed, problem.deadline.checkpoint)
        self.repaired_host_spread |= proposed is not packed
        assignments = []
        self.nodes = dict(self.nodes)
        for one in proposed:
            node = targets.nodes[one.target]
            if targets.is_pool[one.target]:
                node = pool_limits.new_node(node.pool)
                self.nodes[node.name] = node
            assignments += [(pod, node.name) for pod in one.pods]
        return in_queue_order(problem.cluster, self.nodes, assignments, problem.class_of)

    def _pack(
        self, pending: PendingByClass, targets: Targets, topology: TopologyIndex
    ) -> tuple[Sequence[GroupClass], list[Proposed]]:
        """If one of the cluster's limits leaves pods out, the packer may leave out those of one zone of a spread.

        That would hold the other zones back. So only as many pods as it has taken are shared among the zones again.
        """
        for _ in range(_RESHARES):
            caps = find_caps(pending, targets, topology, self._most, strict_hosts=self.settings.strict_hosts)
            group_classes = group_pods(pending, caps, targets, topology)
            shares = find_shares(group_classes, targets, topology)
            packed = Proposal(group_classes, shares, targets).solve(self.pool_limits().sizes, self._problem.deadline)
            if not shares or targets.allowance.after([one.target for one in packed]).permits().all():
                break
            counts = Counter(self._problem.class_of[pod.key] for one in packed for pod in one.pods)
            if not counts or all(counts[c] == len(pods) for c, pods in pending.items() if c.constraints.spreads):
                break
            pending = {c: pods[: counts[c]] for c, pods in pending.items() if counts[c]}
        return group_classes, packed

    def _last_resort(self, pending: PendingByClass) -> bool:
        """Let the scheduler try the pods that no proposal could place. Returns whether any landed.

        This needs no understanding of the constraint in the way, and it overrules our arithmetic. So no pod is given
        up without the scheduler's word.
        """
        problem, progress = self._problem, False
        verdicts = problem.simulator.ask(self.nodes | problem.templates, [pods[0] for pods in pending.values()])
        for (pod_class, pods), verdict in zip(pending.items(), verdicts, strict=True):
            feasible_pools = {
                problem.templates[name].pool for name in verdict.feasible_nodes if name in problem.templates
            }
            fits_existing = any(name not in problem.templates for name in verdict.feasible_nodes)
            progress |= self._offer_all(pod_class, feasible_pools, fits_existing=fits_existing)
            if not progress:
                reason = self.pool_limits().why_not(feasible_pools) or NO_NODE
                self.unplaced |= {pod.key: reason for pod in pods}
        if progress:
            # The pods that landed may be what the others were waiting for, so all of them get another pass.
            self.unplaced = {key: why for key, why in self.unplaced.items() if problem.class_of[key] not in pending}
        return progress

    def _offer_all(self, pod_class: PodClass, pools: Collection[str], *, fits_existing: bool) -> bool:
        """Offer the nodes that are there, and then new ones of these pools. Returns whether any pod landed."""
        if pod_class.constraints.spreads:
            # The scheduler was asked with every pool's template in view. Each template may have opened an empty
            # domain, which changes the skew. So for a spread that answer proves nothing, and everything is tried.
            fits_existing = True
            pools = {node.pool for node in self._problem.templates.values() if self._problem.allows(pod_class, node)}
        on_existing = fits_existing and self._offer(pod_class, None)
        on_new = self._offer_pools(pod_class, pools)
        return on_existing or on_new

    def _offer_pools(self, pod_class: PodClass, pools: Collection[str]) -> bool:
        """Offer new nodes of each pool for as long as pods land on them. Returns whether any did."""
        if not pools:
            return False
        progress = False
        for offer in self.pool_limits().best_first():
            if offer.pool not in pools:
                continue
            for _ in range(offer.count):
                if not (self.pool_limits().headroom[offer.pool] and self._offer(pod_class, offer.pool)):
                    break
                progress = True
        return progress

    def _offer(self, pod_class: PodClass, pool: str | None) -> bool:
        """Let the scheduler place the class's pods unguided, with one more node of `pool`. Returns if any landed."""
        pods = self._pending([pod_class]).get(pod_class, [])[:_LAST_RESORT_BATCH]
        if not pods:
            return False
        nodes = dict(self.nodes)
        if pool:
            offered = self.pool_limits().new_node(pool)
            nodes[offered.name] = offered
        # The pods are equal, so the others are tried only if the first one lands.
        first, *others = [(pod, "") for pod in pods]
        nodes, (verdict,) = self._problem.simulator.place(nodes, [first])
        if not verdict.node:
            return False
        nodes, _ = self._problem.simulator.place(nodes, others)
        self._accept(nodes)
        return True


def has_new_nodes(nodes: SimNodes) -> bool:
    return any(node.phase is NodePhase.NEW for node in nodes.values())
