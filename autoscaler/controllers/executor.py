"""The two ways to deal with a command: apply it to the cluster, or only note it."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from functools import singledispatchmethod

import structlog

from autoscaler.controllers import commands
from autoscaler.controllers.drains import Drains
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client, lacks_permission
from autoscaler.kube.pod_writes import PodStatusWriter, add_toleration, detach, reattach
from autoscaler.kube.sources import Source
from autoscaler.kube.writes import annotate, edit_node, edit_together, for_each, hold, release, set_taints, unrank
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Obj
from autoscaler.providers.protocol import DaemonProvider, Refused
from autoscaler.runtime.health import Features
from autoscaler.runtime.journal import Bought, Detached, Evicted, Held, Journal, Reattached, Released, Withdrawn

_log = structlog.get_logger()


class RecordingExecutor:
    """Recommend-only mode. The controllers are the same, and publish the same plans."""

    async def execute(self, command: commands.Command) -> None:
        _log.debug("not executed", command=type(command).__name__)


@dataclass(eq=False)
class ClusterExecutor:
    clock: Clock
    target: Client
    """Its writes, like the provider's, fail unless this replica leads."""
    cache: ClusterCache
    provider: DaemonProvider
    drains: Drains
    journal: Journal
    features: Features
    _resizing: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """By pool. Held from checking its size until the new size shows in the cache."""
    _buying: list[commands.Buy] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._statuses = PodStatusWriter(self.target)

    async def execute(self, command: commands.Command) -> None:
        if command.needs_fresh_cache and (problems := self.cache.problems()):
            raise Refused(f"the cache is stale: {next(iter(problems.values()))}")
        try:
            await self._apply(command)
        except ClusterError as error:
            if lacks_permission(error):
                self.features.disable(command.feature, error, type(command).__name__)
            raise
        self.features.enable(command.feature, type(command).__name__)

    @singledispatchmethod
    async def _apply(self, command: commands.Command) -> None:
        raise NotImplementedError(command)

    @_apply.register
    async def _buy(self, buy: commands.Buy) -> None:
        async with self._resizing[buy.pool.name]:
            under_way = sum(len(other.purchases) for other in self._buying if other.plan != buy.plan)
            if sum(pool.size for pool in self.provider.inventory().pools.values()) + under_way > buy.total_size:
                raise Refused(f"a pool has grown since plan {buy.plan}")
            self._buying.append(buy)
            try:
                await self.provider.provision(buy.pool, buy.purchases, buy.plan, replacement=buy.replacement)
            finally:
                self._buying.remove(buy)
        purposes = {purchase.purpose for purchase in buy.purchases}
        purpose = "pods" if "pods" in purposes else purposes.pop()
        self.journal.record(
            Bought(plan=buy.plan, pool=buy.pool, count=len(buy.purchases), purpose=purpose, pods=buy.pods)
        )

    @_apply.register
    async def _update_state(self, update: commands.UpdateState) -> None:
        await self.provider.update_state(update.pool.name, update.change)
        if update.then:
            self.journal.record(update.then)

    @_apply.register
    async def _withdraw(self, withdraw: commands.Withdraw) -> None:
        async with self._resizing[withdraw.pool.name]:
            self._check_deletion_slots(withdraw.pool.name, len(withdraw.machines))
            await self.provider.deprovision(
                withdraw.pool, withdraw.machines, withdrawing=True, confirm=withdraw.confirm
            )
        self.journal.record(Withdrawn(pool=withdraw.pool, machines=withdraw.machines))

    @_apply.register
    async def _delete_machine(self, delete: commands.DeleteMachine) -> None:
        async with self._resizing[delete.pool.name]:
            self._check_deletion_slots(delete.pool.name, 1)
            await self.provider.deprovision(delete.pool, [delete.machine], confirm=delete.confirm)

    def _check_deletion_slots(self, pool: str, needed: int) -> None:
        status = self.provider.inventory().status.get(pool)
        if status is None or status.deletion_slots < needed:
            raise Refused(f"other machines of pool {pool} are still being deleted")

    @_apply.register
    async def _force_deletion(self, force: commands.ForceDeletion) -> None:
        await self.provider.force_deletion(force.pool.name)

    @_apply.register
    async def _start_drain(self, start: commands.StartDrain) -> None:
        self.drains.add(start.drain)
        self.drains.next_in_line |= start.next_in_line
        self.journal.record(start.drain.progress())

    @_apply.register
    async def _evict(self, evict: commands.Evict) -> None:
        pod = evict.pod
        await self.target.evict(pod.template.namespace, pod.name, uid=pod.uid, grace_period=evict.grace_period)
        if not pod.template.is_daemon:
            self.journal.record(Evicted(plan=evict.plan, pod=pod))

    @_apply.register
    async def _detach(self, it: commands.Detach) -> None:
        written = await detach(self.target, it.pod, dry_run=it.dry_run)
        if not it.dry_run:
            self.journal.record(Detached(pod=it.pod))
            await self.cache.wait_for_write(kinds.POD, written)

    @_apply.register
    async def _reattach(self, it: commands.Reattach) -> None:
        if written := await reattach(self.target, it.pod):
            self.journal.record(Reattached(pod=it.pod))
            await self.cache.wait_for_write(kinds.POD, written)

    @_apply.register
    async def _mark_nodes(self, mark: commands.MarkNodes) -> None:
        too_late = await self.provider.cancel_deletions(mark.cancel_in) if mark.cancel_in else set()

        async def write(name: str) -> None:
            wanted = mark.nodes[name]

            def edit(node: Obj) -> None:
                set_taints(node, wanted.taints, wanted.pool, self.clock.now())
                annotate(node, {marks.UNNEEDED_SINCE: wanted.unneeded_since})

            await self._wait_for_node(await edit_node(self.target, name, edit))

        await for_each(mark.nodes.keys() - too_late, write)

    @_apply.register
    async def _annotate_node(self, it: commands.AnnotateNode) -> None:
        await self._wait_for_node(await edit_node(self.target, it.node, lambda node: annotate(node, it.annotations)))

    @_apply.register
    async def _hold_node(self, it: commands.HoldNode) -> None:
        def edit(node: Obj) -> None:
            hold(node, it.hold)
            annotate(node, it.annotations)

        await self._wait_for_node(await edit_node(self.target, it.node, edit))
        self.journal.record(Held(node=it.node))

    @_apply.register
    async def _release_nodes(self, it: commands.ReleaseNodes) -> None:
        def edit(node: Obj) -> None:
            release(node, it.ranks.get(node["metadata"]["name"], 0))

        if written := await edit_together(self.target, it.nodes, edit, it.ranks if it.in_rank_order else {}):
            self.journal.record(Released(nodes=[node["metadata"]["name"] for node in written]))
        for node in written:
            await self._wait_for_node(node)

    @_apply.register
    async def _unrank_nodes(self, it: commands.UnrankNodes) -> None:
        for node in await edit_together(self.target, it.nodes, unrank, turns={}):
            await self._wait_for_node(node)

    @_apply.register
    async def _admit(self, admit: commands.Admit) -> None:
        written = await add_toleration(self.target, admit.pod, admit.hold, dry_run=not admit.then)
        if written and admit.then:
            self.journal.record(admit.then)
            await self.cache.wait_for_write(kinds.POD, written)

    @_apply.register
    async def _retry(self, retry: commands.Retry) -> None:
        self.journal.record(retry.then)
        await self._statuses.retry(retry.pod, self.clock.now(), by_toleration=retry.by_toleration)

    async def _wait_for_node(self, written: Obj | None) -> None:
        if written:
            await self.cache.wait_for_write(kinds.NODE, written)

    @_apply.register
    async def _annotate_machine(self, it: commands.AnnotateMachine) -> None:
        await self.provider.annotate_plan(it.machine, it.plan)
        self.journal.record(it.then)

    @_apply.register
    async def _nominate(self, nominate: commands.Nominate) -> None:
        pod = nominate.pod
        if not (written := await self._statuses.nominate(pod.key, pod.resource_version, nominate.node)):
            raise Refused(f"pod {pod.key} has changed")
        await self.cache.wait_for_write(kinds.POD, written)

    @_apply.register
    async def _patch_reservation_status(self, it: commands.PatchReservationStatus) -> None:
        meta = it.reservation["metadata"]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": it.status}
        written = await self.target.patch(
            kinds.RESERVATION, meta["namespace"], meta["name"], patch, subresource="status"
        )
        await self.cache.wait_for_write(kinds.RESERVATION, written)

    @_apply.register
    async def _set_conditions(self, it: commands.SetConditions) -> None:
        meta, types = it.request["metadata"], {condition["type"] for condition in it.conditions}
        kind, request = await Source(self.target, kinds.PROVISIONING_REQUEST, meta["namespace"], meta["name"]).get()
        request["metadata"]["resourceVersion"] = meta["resourceVersion"]
        status = request["status"] = request.get("status") or {}
        others = [condition for condition in status.get("conditions") or () if condition["type"] not in types]
        status["conditions"] = [*others, *it.conditions]
        written = await self.target.update(kind, request, subresource="status")
        await self.cache.wait_for_write(kinds.PROVISIONING_REQUEST, written)
