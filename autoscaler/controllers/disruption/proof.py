"""Asks the scheduler where a drain's pods would go: before the drain starts, and again once its nodes are tainted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from autoscaler.controllers.disruption.cluster import has_ended
from autoscaler.controllers.disruption.moves import why_not_spared
from autoscaler.controllers.disruption.permissions import Permissions
from autoscaler.controllers.disruption.phases import AwaitBindings, Open, ProvedMoves, Rollout, Tainted, Task, Together
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.controllers.disruption.rounds import patient_pools
from autoscaler.controllers.index import ClusterIndex
from autoscaler.model import marks
from autoscaler.model.plan import Stage
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.timing import HandOver
from autoscaler.planning.planners import Planners
from autoscaler.planning.state.drainability import Budgets
from autoscaler.planning.state.move_costs import is_single_replica
from autoscaler.planning.state.workloads import workload_of
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.current import CurrentSettings


class _Workload(NamedTuple):
    """As the cache has it. That only decides what to ask the scheduler, and whether to begin at all."""

    name: str
    rollout: Rollout
    ready: set[str]
    """The UIDs of its ready pods."""

    def why_not_spared(self, pod: Pod, *, cannot_surge: bool) -> Reason | None:
        left = len(self.ready) - (pod.uid in self.ready)
        return why_not_spared(pod, self.name, self.rollout, left, cannot_surge=cannot_surge)


@dataclass(frozen=True, kw_only=True)
class Prover:
    live: Snapshot
    index: ClusterIndex
    provider: DaemonProvider
    planners: Planners
    reader: Reader
    permissions: Permissions
    settings: CurrentSettings

    async def prove(
        self, drain: Together, next_in_line: Collection[str] = (), objections: Mapping[str, Reason] | None = None
    ) -> ProvedMoves:
        """`next_in_line` are about to get the soft taints. The nodes with `objections` stay, whatever their pods.

        Raises ClusterError if a request fails.
        """
        pods, unreadable = await self._pods_of(drain)
        refused = {**unreadable, **(objections or {})}
        movable = [pod for pod in pods if drain.may_evict and self._is_owed_a_successor(pod)]
        workloads = await self._workloads(movable)
        wanting_surge = self._wanting_surge(movable, workloads)
        may_surge, can_admit = await self._allowed_to_surge(wanting_surge), await self._can_admit(drain, movable)

        async with self.planners.for_scale_down() as planner:
            inventory, (snapshot, _) = self.provider.inventory(), self.index.snapshot(withheld=())
            if isinstance(drain, Tainted):
                snapshot.pods |= {pod.key: pod for pod in pods if not has_ended(pod, snapshot.taken_at)}
            for name in snapshot.nodes.keys() & next_in_line:
                snapshot.nodes[name] = snapshot.nodes[name].with_taints(*marks.SOFT_TAINTS)
            names, pools = [name for name in drain.nodes if name not in refused], patient_pools(inventory)
            found = await planner.prove_drain(
                snapshot, pools, names, sorted(drain.new_nodes.names), can_admit=can_admit, may_surge=may_surge
            )

        staying = (drain.nodes[name].removal.pool for name in (*refused, *found.refused))
        proof = ProvedMoves(
            tasks=tuple(_tasks(found.stages, snapshot.pods)),
            refused=refused | found.refused,
            destinations=found.destinations,
            surged=frozenset(found.surged),
            cannot_surge={pod.key for pod in wanting_surge}.difference(found.surged),
            worth_a_gap=frozenset(found.worth_a_gap),
            saving=drain.new_nodes.saving - sum(inventory.pools[n].price for n in staying if n in inventory.pools),
        )
        return replace(proof, refused={**self._other_refusals(drain, proof, workloads), **proof.refused})

    async def refused_surges(self, nodes: Collection[str]) -> set[str]:
        """The single replicas on these nodes that the cluster would not let us detach. The scheduler is not asked."""
        pods = (self.live.pods[key] for name in nodes for key in sorted(self.index.workloads.get(name, ())))
        single = [pod for pod in pods if self._is_owed_a_successor(pod) and is_single_replica(pod, self.live)]
        wanting_surge = self._wanting_surge(single, await self._workloads(single))
        return {pod.key for pod in wanting_surge} - await self._allowed_to_surge(wanting_surge)

    async def _pods_of(self, drain: Together) -> tuple[list[Pod], dict[str, Reason]]:
        """Once the nodes are tainted, the API server has the last word on what is on them."""
        if not isinstance(drain, Tainted):
            keys = (key for name in drain.nodes for key in sorted(self.index.workloads.get(name, ())))
            return [self.live.pods[key] for key in keys], {}
        reads = {name: await self.reader.node(name) for name in drain.nodes}
        refused = {
            name: Reason(Code.BLOCKED_BY_POD, read.unreadable) for name, read in reads.items() if read.unreadable
        }
        return [pod for read in reads.values() for pod in read.pods], refused

    def _is_owed_a_successor(self, pod: Pod) -> bool:
        """Whether it is ready does not count here. That may be otherwise by its turn."""
        template = pod.template
        is_expendable = template.priority < self.settings.options.expendable_priority
        return bool(template.owner) and not (template.is_daemon or is_expendable or pod.deleted or pod.is_finished)

    async def _workloads(self, pods: Sequence[Pod]) -> dict[PodTemplate, _Workload]:
        found: dict[str, _Workload] = {}
        names = {pod.template: workload_of(pod.template, self.live) for pod in pods}
        for name, example in {names[pod.template]: pod for pod in pods}.items():
            rollout = await self.reader.rollout(example)
            siblings = self.index.owned.of_workload(example.template.namespace, name)
            found[name] = _Workload(name, rollout, {pod.uid for pod in siblings if pod.ready and not pod.deleted})
        return {template: found[name] for template, name in names.items()}

    def _wanting_surge(self, pods: Sequence[Pod], workloads: Mapping[PodTemplate, _Workload]) -> list[Pod]:
        """Those that could not simply be evicted, as their workloads and budgets are now, or not without a gap."""
        budgets = Budgets(self.live)
        return [
            pod
            for pod in pods
            if (own := workloads[pod.template]).rollout.max_surge
            if own.rollout.replicas == 1 or budgets.pinning(pod) or own.why_not_spared(pod, cannot_surge=False)
        ]

    async def _allowed_to_surge(self, pods: Sequence[Pod]) -> set[str]:
        by_namespace = defaultdict(list)
        for pod in pods:
            by_namespace[pod.template.namespace].append(pod)
        allowed = set()
        for neighbours in by_namespace.values():
            if await self.permissions.may_surge_in_namespace(neighbours):
                allowed |= {pod.key for pod in neighbours if await self.permissions.may_detach(pod)}
        return allowed

    async def _can_admit(self, drain: Together, pods: Sequence[Pod]) -> bool:
        """Whether successors can be given a toleration. One pod of each namespace tells."""
        if not drain.new_nodes.names or self.settings.timing.hand_over is not HandOver.EXACT:
            return False
        examples = {pod.template.namespace: pod for pod in pods}
        return all([await self.permissions.may_admit(pod) for pod in examples.values()])

    def _other_refusals(
        self, drain: Together, proof: ProvedMoves, workloads: Mapping[PodTemplate, _Workload]
    ) -> dict[str, Reason]:
        """Why nodes stay although their pods have a place. It is better to know before the first of them has moved."""
        if proof.saving <= 0:
            no_saving = Reason(Code.NO_PLACE, "replacing only the other nodes would save nothing")
            return dict.fromkeys(drain.nodes, no_saving)
        refused: dict[str, Reason] = {}
        for pod in (task for task in proof.tasks if isinstance(task, Pod)):
            if not drain.may_evict:
                refused.setdefault(pod.node, Reason(Code.NOT_EMPTY, f"pod {pod.key} has come to the node"))
            elif pod.template in workloads and pod.ready and pod.key not in proof.surged:
                reason = workloads[pod.template].why_not_spared(pod, cannot_surge=pod.key in proof.cannot_surge)
                if reason and drain.new_nodes.names:  # The nodes of a replacement go together.
                    return dict.fromkeys(drain.nodes, reason)
                if reason:
                    refused.setdefault(pod.node, reason)
        return refused


def _tasks(stages: Sequence[Stage], pods: Mapping[str, Pod]) -> Iterator[Task]:
    for stage in stages:
        if stage.opens:
            yield Open(stage.opens)
        # A pending pod that was only planned for one of the nodes has nothing to move.
        yield from (pods[key] for key in stage.pods if key in pods and pods[key].node)
        yield AwaitBindings()
