"""Decides which nodes go because their pods fit on the others. All removals are judged together."""

from collections.abc import Collection, Mapping, Sequence

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.scaledown.guided import GuidedMoves
from autoscaler.planning.scaledown.removal_rules import RemovalRules, Spent, reschedulable_pods
from autoscaler.planning.scaledown.repack import Repack, eviction_order
from autoscaler.planning.scaledown.rescheduling import homes_of, prepare, reschedule, without_unready_room
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.pool_limits import PoolLimits
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, SimNodes
from autoscaler.shadow.config import SchedulerConfig


class Consolidation:
    def __init__(
        self,
        simulator: Simulator,
        cluster: ClusterState,
        nodes: SimNodes,
        rules: RemovalRules,
        deadline: Deadline,
        config: SchedulerConfig,
    ) -> None:
        self.simulator, self.cluster, self.rules, self.deadline = simulator, cluster, rules, deadline
        self.config = config
        self.nodes = without_unready_room(nodes)
        self.spent = rules.spent_already()
        self.removed: list[str] = []
        self.replaced: set[str] = set()
        """Those of the removed nodes whose pods need new machines."""
        self.kept: dict[str, Reason] = {}
        self._shunned: Collection[str] = ()
        self.movable: list[str] = []
        """The nodes that no rule protects, whether or not they go."""

    def run(
        self,
        holds: Mapping[str, Reason],
        preferred: Sequence[str],
        most_pods: int,
        shunned: Collection[str],
        fell_back: Collection[str],
    ) -> None:
        """No pod is moved to a `shunned` node, even if that stays. One that `fell_back` is replaced however full."""
        self.nodes = self.nodes | {name: self.nodes[name].closed() for name in shunned}
        self._shunned = shunned
        real = [node for node in self.nodes.values() if not node.is_virtual]
        self.kept = {node.name: reason for node in real if (reason := self.rules.objection(node, holds))}
        busy = {name for name in fell_back if name in self.kept and self.kept[name].reason is Code.NOT_UNDERUTILIZED}
        asked = (self.nodes[name] for name in busy)
        reasons = {n.name: reason for n in asked if (reason := self.rules.why_not_move(n) or self.rules.unprovable(n))}
        self.kept, busy = self.kept | reasons, busy - reasons.keys()
        self.movable = [node.name for node in real if node.name not in self.kept or node.name in busy]
        if not self.movable:
            return
        leaving_nodes = [
            node for node in real if node.name in self.kept and self.kept[node.name].reason is Code.LEAVING
        ]
        movable_nodes = (self.nodes[name] for name in self.movable)
        successors = [pod for node in (*leaving_nodes, *movable_nodes) for pod in self.rules.successors(node)]
        self.nodes = prepare(self.simulator, self.cluster, self.nodes, successors)
        self.moves = GuidedMoves(self.simulator, self.nodes, successors, self.config, self.rules.gathering)
        self._make_room_for(leaving_nodes, preferred)
        # A drain that the scheduler refuses frees room that the first proposal had given away, so propose again.
        repack = Repack(self.cluster, self.rules, preferred, self.deadline.checkpoint)
        while candidates := self._candidates():
            allowed = max(1, most_pods - self._moved()) if most_pods else 0
            chosen, reasons = repack.propose(self.nodes, candidates, self.spent, allowed)
            refused = self._drain(chosen)
            # A refused node stays and loses its taint. The nodes that were refused before it could not use its room,
            # so all but the last get another try.
            for name in refused[:-1]:
                del self.kept[name]
                self._drain([name])
            if not refused or self.deadline.has_passed:
                self.kept |= reasons
                return

    def record_replacement(self, names: Sequence[str], nodes: SimNodes, spent: Spent) -> None:
        """The nodes with these names go too. `nodes` and `spent` are the result."""
        self.nodes, self.spent = nodes, spent
        self.removed = [*self.removed, *names]
        self.replaced = {*self.replaced, *names}
        self.kept = {name: reason for name, reason in self.kept.items() if name not in self.replaced}

    def cost(self) -> tuple[float, int]:
        """The change in price with the evictions weighed in, and how many pods it moves."""
        nodes = (self.nodes[name] for name in self.removed)
        saved = sum(self.cluster.pools[node.pool].price - self.rules.eviction_cost(node) for node in nodes)
        return round(PoolLimits(self.cluster, self.nodes).price - saved, 9), self._moved()

    def gaps(self) -> dict[str, str]:
        """By pod: why its move means a gap."""
        moved = (pod for node in self.nodes.values() for pod in node.planned_pods if pod.node)
        return {pod.key: gap for pod in moved if (gap := self.rules.gaps.of(pod))}

    def kept_from_replacement(self, among: Collection[str]) -> dict[str, Reason]:
        """Fuller reasons, for the nodes whose pods fit nowhere else, and that a gap keeps from being replaced."""
        return {
            name: Reason(gap.reason, f"{gap.message}. As for repacking, {self.kept[name].message}")
            for name in self.movable
            if name in among and name in self.kept and self.kept[name].reason is Code.NO_PLACE
            if (gap := self.rules.gap_refusal(name, is_replaced=True))
        }

    def _moved(self) -> int:
        return sum(len(reschedulable_pods(self.cluster.nodes[name], self.cluster)) for name in self.removed)

    def _candidates(self) -> list[SimNode]:
        gone = set(self.removed)
        return [self.nodes[name] for name in self.movable if name not in self.kept and name not in gone]

    def _make_room_for(self, leaving_nodes: Sequence[SimNode], preferred: Sequence[str]) -> None:
        """The pods of nodes that are going already come first, and the nodes that they will land on must stay.

        They avoid the `preferred` nodes if they can, as the soft taint on those makes them do in the cluster.
        """
        pods = [pod for node in leaving_nodes for pod in self.rules.successors(node) if self.rules.can_ask_about(pod)]
        if not (pods := eviction_order(pods)):
            return
        avoided = {
            name: self.nodes[name] for name in preferred if name in self.nodes and not self.nodes[name].is_closed
        }
        nodes, _ = self.moves.move(self.nodes | {name: node.closed() for name, node in avoided.items()}, pods)
        placed = {pod.key for node in nodes.values() for pod in node.planned_pods}
        nodes = nodes | {name: nodes[name].closed(False) for name in avoided}
        self.nodes, _ = self.moves.move(nodes, [pod for pod in pods if pod.key not in placed])
        for node in self._candidates():
            if planned := next((pod for pod in node.planned_pods if pod.node), None):
                self.kept[node.name] = Reason(Code.NEEDED, f"pod {planned.key} is to move here from {planned.node}")

    def _drain(self, chosen: Sequence[str]) -> list[str]:
        """Taint them all, then drain one after another. Returns those that failed, undone as the daemon undoes them."""
        self.nodes = self.nodes | {name: self.nodes[name].closed() for name in chosen}
        pods = {name: eviction_order(self.rules.successors(self.nodes[name])) for name in chosen}
        for names, are_together in self.moves.batches(pods):
            for name in self._drain_together(names, pods) if are_together else names:
                self._drain_alone(name, pods[name])
        return [name for name in chosen if name in self.kept]

    def _drain_together(self, names: Sequence[str], pods: Mapping[str, list[Pod]]) -> Sequence[str]:
        """One question for all these nodes. Returns those left undecided: all, if the scheduler disagrees with us."""
        self.moves.show(self.nodes)
        spent, going, kept, undecided = self.spent, [], {}, []
        hints: dict[str, str] = {}
        for name in names:
            self.deadline.checkpoint()
            chosen = self.rules.limit_reached(spent, self.nodes[name]) or self.moves.choose(pods[name], name)
            if isinstance(chosen, Reason) and not self.moves.are_plain(pods[name]):
                undecided.append(name)
            elif isinstance(chosen, Reason):
                kept[name] = chosen
                if not self._given_back(name).is_closed:
                    self.moves.reopen(name)
            else:
                spent = self.rules.spend(spent, self.nodes[name])
                hints |= chosen
                going.append(name)
        moving = [pod for name in going for pod in pods[name]]
        nodes = self.nodes | {name: self._given_back(name) for name in kept}
        nodes, refused = reschedule(self.simulator, nodes, moving, hints)
        if refused or homes_of(nodes, moving) != hints:
            return names
        self.nodes, self.spent = nodes, spent
        self.kept |= kept
        self.removed += going
        return undecided

    def _drain_alone(self, name: str, pods: Sequence[Pod]) -> None:
        self.deadline.checkpoint()
        node, nodes = self.nodes[name], self.nodes
        if not (reason := self.rules.limit_reached(self.spent, node)):
            nodes, reason = self.moves.move(nodes, pods)
        if reason:
            self.kept[name] = reason
            self.nodes = self.nodes | {name: self._given_back(name)}
        else:
            self.nodes, self.spent = nodes, self.rules.spend(self.spent, node)
            self.removed.append(name)

    def _given_back(self, name: str) -> SimNode:
        node = self.nodes[name]
        return node.closed(node.phase is not NodePhase.READY or name in self._shunned)
