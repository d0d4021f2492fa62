"""The two ways to deal with a command: apply it to the cluster, or only note it."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import singledispatchmethod

import structlog
from msgspec.structs import replace

from autoscaler.controllers import commands
from autoscaler.controllers.answers import Answer, No, Yes, ask
from autoscaler.controllers.disruption.ledger import Ledger, MachineDeletion, PodDetachment, PodEviction, PoolOrder
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.pod_writes import PodStatusWriter, add_toleration, detach, reattach
from autoscaler.kube.sources import Source
from autoscaler.kube.writes import (
    annotate,
    edit_node,
    edit_together,
    for_each,
    hold,
    let_in,
    release,
    set_taints,
    unrank,
)
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Obj
from autoscaler.model.pools import Pool
from autoscaler.providers.protocol import Confirm, DaemonProvider, Refused
from autoscaler.runtime.health import Features
from autoscaler.runtime.journal import (
    Bought,
    Cloned,
    CloneDeleted,
    Detached,
    Event,
    Evicted,
    Held,
    Journal,
    Reattached,
    Released,
    Withdrawn,
)

_log = structlog.get_logger()


class RecordingExecutor:
    """Recommend-only mode. The controllers are the same, and publish the same plans."""

    async def execute(self, command: commands.Command) -> Answer[object]:
        _log.debug("not executed", command=type(command).__name__)
        return Yes(None)


@dataclass(eq=False)
class ClusterExecutor:
    clock: Clock
    target: Client
    """Its writes, like the provider's, fail unless this replica leads."""
    cache: ClusterCache
    provider: DaemonProvider
    ledger: Ledger
    journal: Journal
    features: Features
    _resizing: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """By pool. Held from checking its size until the new size shows in the cache."""
    _settling: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self._statuses = PodStatusWriter(self.target)

    async def execute(self, command: commands.Command) -> Answer[object]:
        if command.needs_fresh_cache and (problems := self.cache.problems()):
            return No(Refused(f"the cache is stale: {next(iter(problems.values()))}"))
        answer = await ask(self._apply(command))
        if isinstance(answer, Yes):
            self.features.enable(command.feature, type(command).__name__)
        elif isinstance(answer, No) and answer.lacks_permission:
            self.features.disable(command.feature, answer.error, type(command).__name__)
        return answer

    @singledispatchmethod
    async def _apply(self, command: commands.Command) -> None:
        raise NotImplementedError(command)

    @_apply.register
    async def _buy(self, buy: commands.Buy) -> None:
        purposes = {purchase.purpose for purchase in buy.purchases}
        purpose = "pods" if "pods" in purposes else purposes.pop()
        bought = Bought(plan=buy.plan, pool=buy.pool, count=len(buy.purchases), purpose=purpose, pods=buy.pods)
        await self._settle(of_earlier_leader=True)
        pool = replace(buy.pool, is_offer=False)
        if buy.pool.is_offer and not isinstance(answer := await self.execute(commands.CreatePool(buy.pool)), Yes):
            raise Refused(f"pool {pool.name} could not be made: {answer.error}")
        async with self._resizing[buy.pool.name]:
            unknown = self.ledger.unknown_orders(with_those_being_sent=True)
            not_shown = sum(order.count for order in unknown if order.plan != buy.plan)
            if sum(pool.size for pool in self.provider.inventory().pools.values()) + not_shown > buy.total_size:
                raise Refused(f"a pool has grown since plan {buy.plan}")
            request = self.provider.provision(pool, buy.purchases, buy.plan, replacement=buy.replacement)
            await self.ledger.send(PoolOrder(buy.pool.name, buy.plan, len(buy.purchases)), request, bought)

    @_apply.register
    async def _create_pool(self, it: commands.CreatePool) -> None:
        await self.provider.create_pool(it.offer)
        self.journal.record(Cloned(pool=it.offer, pattern=it.offer.pattern, instance_type=it.offer.instance_type))

    @_apply.register
    async def _delete_pool(self, it: commands.DeletePool) -> None:
        await self.provider.delete_pool(it.clone)
        self.journal.record(CloneDeleted(pool=it.clone))

    @_apply.register
    async def _tidy(self, _: commands.Tidy) -> None:
        await self.provider.tidy()

    @_apply.register
    async def _settle_orders(self, _: commands.SettleOrders) -> None:
        await self._settle(of_earlier_leader=False)

    async def _settle(self, *, of_earlier_leader: bool) -> None:
        """A purchase holds the version of its pool. Once we have changed that, it has landed or never will."""

        async def settle(order: PoolOrder) -> None:
            # A pool that the provider leaves alone has not been bought from.
            with suppress(Refused):
                await self.provider.update_state(order.pool, lambda state: replace(state, epoch=state.epoch + 1))
            self.ledger.settle(order, was_made=False)

        def unknown() -> list[PoolOrder]:
            return [order for order in self.ledger.unknown_orders() if order.is_inherited == of_earlier_leader]

        if unknown():
            async with self._settling:
                await for_each(unknown(), settle)

    @_apply.register
    async def _update_state(self, update: commands.UpdateState) -> None:
        await self.provider.update_state(update.pool.name, update.change)
        if update.then:
            self.journal.record(update.then)

    @_apply.register
    async def _withdraw(self, it: commands.Withdraw) -> None:
        withdrawn = Withdrawn(pool=it.pool, machines=it.machines)
        await self._delete(it.pool, it.machines, it.confirm, withdrawn, withdrawing=True)

    @_apply.register
    async def _delete_machine(self, it: commands.DeleteMachine) -> None:
        await self._delete(it.pool, [it.machine], it.confirm, it.then, withdrawing=False)

    async def _delete(self, pool: Pool, names: list[str], confirm: Confirm, event: Event, *, withdrawing: bool) -> None:
        async with self._resizing[pool.name]:
            going = self.ledger.deleted_machines(pool.name).union(names)
            status = self.provider.inventory().status.get(pool.name)
            # Machines that never came need no slot: the provider would retry or replace any that were left.
            never_came = withdrawing and status is not None and set(names).isdisjoint(status.undeleted)
            if status is None or (status.deletion_slots < len(going) and not never_came):
                raise Refused(f"other machines of pool {pool.name} are still being deleted")
            request = self.provider.deprovision(pool, names, withdrawing=withdrawing, confirm=confirm)
            await self.ledger.send(MachineDeletion(pool.name, tuple(names)), request, event)

    @_apply.register
    async def _call_off_deletion(self, it: commands.CallOffDeletion) -> None:
        too_late = await self.provider.cancel_deletions([it.removal.pool])
        deletion = MachineDeletion(it.removal.pool, (it.removal.machine,))
        self.ledger.settle(deletion, was_made=it.removal.node in too_late)

    @_apply.register
    async def _force_deletion(self, force: commands.ForceDeletion) -> None:
        await self.provider.force_deletion(force.pool.name)

    @_apply.register
    async def _evict(self, it: commands.Evict) -> None:
        pod = it.pod
        request = self.target.evict(
            pod.template.namespace,
            pod.name,
            uid=pod.uid,
            resource_version=pod.resource_version if it.only_if_unchanged else "",
            grace_period=it.grace_period,
        )
        event = None if pod.template.is_daemon else Evicted(plan=it.plan, pod=pod, gap=it.gap)
        await self.ledger.send(PodEviction.of(pod), request, event)

    @_apply.register
    async def _detach(self, it: commands.Detach) -> None:
        await self.ledger.send(PodDetachment.of(it.pod), detach(self.target, it.pod), Detached(pod=it.pod))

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
                annotate(node, {marks.UNNEEDED_SINCE: wanted.unneeded_since, marks.MOVING: wanted.moving})

            await self._wait_for_node(await edit_node(self.target, name, edit))

        await for_each(mark.nodes.keys() - too_late, write)

    @_apply.register
    async def _annotate_node(self, it: commands.AnnotateNode) -> None:
        await self._wait_for_node(await edit_node(self.target, it.node, lambda node: annotate(node, it.annotations)))

    @_apply.register
    async def _open_node(self, it: commands.OpenNode) -> None:
        def edit(node: Obj) -> None:
            let_in(node)
            annotate(node, it.annotations)

        await self._wait_for_node(await edit_node(self.target, it.node, edit))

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
        if written := await add_toleration(self.target, admit.pod, admit.hold):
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
        meta, types = it.obj["metadata"], {condition["type"] for condition in it.conditions}
        served, obj = await Source(self.target, it.kind, meta["namespace"], meta["name"]).get()
        obj["metadata"]["resourceVersion"] = meta["resourceVersion"]
        status: Obj = (obj.get("status") or {}) | dict(it.fields)
        others = [condition for condition in status.get("conditions") or () if condition["type"] not in types]
        obj["status"] = {name: value for name, value in status.items() if value is not None}
        obj["status"]["conditions"] = [*others, *it.conditions]
        await self.cache.wait_for_write(it.kind, await self.target.update(served, obj, subresource="status"))
