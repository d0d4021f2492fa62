"""The writes to MCM. Each is decided on a fresh read and sent as one patch that fails if anything changed since."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import MACHINE, MACHINE_DEPLOYMENT, Kind, Obj, annotations_of, get_path, labels_of
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.model.pools import Load, Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.clock import Timeouts
from autoscaler.providers.mcm import manager, objects
from autoscaler.providers.mcm.group import Family, Group, Member
from autoscaler.providers.mcm.pools import Reading, take_inventory
from autoscaler.providers.mcm.removal import choose_victims, insist, removal_patch
from autoscaler.providers.protocol import Failure, Inventory, PoolStatus, Refused
from autoscaler.providers.state import EMPTY, Order, PoolState, ProviderSettings, Replacement

_TRIES = 8
_MOST_ORDERS = 50
_CLOCK_SKEW = 60
# All of an object's annotations together may take 256 KiB.
_MOST_LOAD_BYTES = 96 * 1024


class McmProvider:
    kinds = (MACHINE, kinds.MACHINE_SET, MACHINE_DEPLOYMENT, kinds.MACHINE_CLASS, kinds.DEPLOYMENT)

    def __init__(
        self,
        client: Client,
        namespace: str,
        options: Options,
        terms: ProviderSettings | None = None,
        *,
        cache: ClusterCache | None = None,
        clock: Clock | None = None,
    ) -> None:
        """With a cache, a write returns only once the cache shows it."""
        self.terms = terms or ProviderSettings()
        self._client, self._namespace, self._options, self._cache = client, namespace, options, cache
        self._removing = asyncio.Lock()
        self._clock = clock or Clock()
        self._inventory: Inventory | None = None
        self._in_doubt = True
        self._closed: dict[str, set[Order]] = {}

    def notice(self, change: Change) -> None:
        if change.kind in (*self.kinds, kinds.NODE, kinds.CONFIG_MAP, kinds.DAEMON_SET):
            self._inventory = None

    def shows_failure(self, obj: object) -> bool:
        return bool(get_path(obj, "status", "lastOperation", "state") == "Failed")

    def inventory(self) -> Inventory:
        assert self._cache
        now = self._clock.now()
        if self._inventory is None or now >= self._inventory.valid_until:
            read = self._read_all(self._cache.live.at(now))
            status = {name: _status(group) for name, group in read.groups.items()}
            self._inventory = Inventory(
                pools=read.pools, status=status, warnings=read.notices, valid_until=read.clock.next
            )
        return self._inventory

    def _read_all(self, snapshot: Snapshot) -> Reading:
        return take_inventory(snapshot, self._options, self.terms, self._closed)

    def close_orders(self, pool: str) -> None:
        self._closed[pool] = {*self._closed.get(pool, ()), *self.inventory().status[pool].state.orders}
        self._inventory = None

    def list_pools(self, snapshot: Snapshot) -> tuple[list[Pool], list[Notice]]:
        inventory = self._read_all(snapshot)
        return list(inventory.pools.values()), inventory.notices

    def failures(self, snapshot: Snapshot) -> list[Failure]:
        return [failure for group in self._read_all(snapshot).groups.values() for failure in group.failures]

    async def provision(
        self, pool: Pool, purchases: Sequence[Purchase], plan_id: str, *, replacement: Replacement | None = None
    ) -> None:
        now, newest = round(self._clock.now(), 3), max((machine.created for machine in pool.machines), default=0.0)
        if newest < now - _CLOCK_SKEW:
            newest += 1  # That second is long over, so there is no need to list who was made in it.
        order = Order(
            plan=plan_id,
            at=now,
            count=len(purchases),
            for_pods=any(purchase.purpose != "minimum" for purchase in purchases),
            newest=newest,
            twins=tuple(machine.name for machine in pool.machines if machine.created == newest),
        )

        async def decide(group: Group) -> Obj:
            if group.size != pool.size:
                raise Refused(f"pool {pool.name} now has size {group.size}, not {pool.size}")
            if reason := group.no_growth():
                raise Refused(reason.message)
            if group.size + order.count > pool.max_size:
                raise Refused(f"pool {pool.name} would exceed its maximum of {pool.max_size}")
            if group.awaited:  # MCM might never see the lower size, and keep the drained machine for ever.
                raise Refused(f"MCM has not yet begun to delete Machine {group.awaited[0]}")
            ledger = replace(
                group.ledger,
                grown=now,
                orders=(*group.ledger.orders, order)[-_MOST_ORDERS:],
                loads=_latest([*group.ledger.loads, *(purchase.load for purchase in purchases if purchase.load)]),
                replacement=replacement or group.ledger.replacement,
                deleting=tuple(name for name in group.ledger.deleting if name in group.stranded),
            )
            return _patch(ledger) | {"spec": {"replicas": group.size + order.count}}

        if purchases:
            await self._change(pool.name, decide, machines=False)

    async def deprovision(
        self,
        pool: Pool,
        machines: Sequence[str],
        *,
        withdrawing: bool = False,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`withdrawing` takes only machines that are still failing. `confirm` has the last word, by raising."""
        lined_up: set[str] = set()

        async def decide(group: Group) -> Obj | None:
            if not (victims := choose_victims(group, pool, machines, withdrawing)):
                return None
            # MCM may see the lower size before it sees the mark. This makes it pick the same machine even then.
            lined_up.update(victim.name for victim in victims)
            await asyncio.gather(*map(self._put_next_in_line, victims))
            if confirm:
                await confirm()
            return removal_patch(group, victims, self.terms, self._clock.now(), withdrawing=withdrawing)

        async with self._removing:
            try:
                await self._change(pool.name, decide)
            except Refused:
                if lined_up:
                    await self._reprieve((), lined_up)
                raise

    async def force_deletion(self, pool: str) -> None:
        """Have MCM delete the machines that it has spared because the size went up again. It will replace them."""

        async def decide(group: Group) -> Obj | None:
            return (
                {"metadata": {"annotations": insist(group, group.spared, self._clock.now())}} if group.spared else None
            )

        await self._change(pool, decide)

    async def update_state(self, pool: str, change: Callable[[PoolState], PoolState]) -> None:
        """Change the pool's ledger and nothing else."""

        async def decide(group: Group) -> Obj | None:
            return None if (ledger := change(group.ledger)) == group.ledger else _patch(ledger)

        await self._change(pool, decide, machines=False)

    async def annotate_plan(self, machine: str, plan_id: str) -> None:
        await self._annotate(machine, {objects.BOUGHT_BY: plan_id})

    async def catch_up(self) -> None:
        """Wait until the cache shows every write so far, an earlier leader's and those whose answer was lost."""
        if self._in_doubt:
            for obj in await self._client.list(MACHINE_DEPLOYMENT, self._namespace):
                await self._seen(MACHINE_DEPLOYMENT, obj)
            self._in_doubt = False

    async def cancel_deletions(self, pools: Collection[str]) -> set[str]:
        """Call off removals that were begun in these pools. Returns the nodes for which it is too late."""
        async with self._removing:
            return await self._reprieve(pools, None)

    async def clean_up(self) -> tuple[list[str], set[str]]:
        """Remove all that we wrote but sizes. Returns the objects changed, and the nodes that MCM is deleting."""
        deployments = await self._client.list(MACHINE_DEPLOYMENT, self._namespace)
        doomed = await self.cancel_deletions([obj["metadata"]["name"] for obj in deployments])

        async def name_the_awaited(group: Group) -> Obj | None:
            """Until now, only our state or a time that nobody will raise says that these machines have to go."""
            return (
                {"metadata": {"annotations": insist(group, group.awaited, self._clock.now())}}
                if group.awaited
                else None
            )

        for obj in deployments:
            if _stored(obj).deleting or _has(obj, objects.TRIGGER):
                with suppress(Refused):
                    await self._change(obj["metadata"]["name"], name_the_awaited)
        changed = []
        # MCM copies a MachineDeployment's annotations to its MachineSet, and never takes them off.
        for kind, key in (
            (MACHINE_DEPLOYMENT, objects.STATE),
            (kinds.MACHINE_SET, objects.STATE),
            (MACHINE, objects.BOUGHT_BY),
        ):
            for obj in await self._client.list(kind, self._namespace):
                if _has(obj, key):
                    # The daemon's own role may not write MachineSets. Nothing reads their copy.
                    with suppress(*([ApiError] if kind is kinds.MACHINE_SET else [])):
                        await self._annotate(obj["metadata"]["name"], {key: None}, kind=kind)
                        changed.append(f"{kind.name} {obj['metadata']['name']}")
        return changed, doomed

    async def _reprieve(self, pools: Collection[str], machines: Collection[str] | None) -> set[str]:
        listed: set[str] = set()
        # A removal is sent only for a machine that is first in line. Without one, there is no write to outdate.
        in_doubt = bool(pools) and any(map(_is_in_line, await self._client.list(MACHINE, self._namespace)))
        for obj in await self._client.list(MACHINE_DEPLOYMENT, self._namespace):
            if in_doubt and obj["metadata"]["name"] in pools:
                obj = await self._outdate(obj)
            listed |= set(_stored(obj).deleting)
            listed |= set(map(objects.entry_name, annotations_of(obj).get(objects.TRIGGER, "").split(",")))
        doomed = set()
        for obj in await self._client.list(MACHINE, self._namespace):
            meta, annotations = obj["metadata"], annotations_of(obj)
            if meta["name"] in listed or "deletionTimestamp" in meta or objects.MARKED in annotations:
                doomed.add(labels_of(obj).get("node", ""))
            elif objects.FORMER_PRIORITY in annotations and (machines is None or meta["name"] in machines):
                restored: dict[str, str | None] = {objects.FORMER_PRIORITY: None}
                if annotations.get(objects.PRIORITY) == objects.NEXT_IN_LINE:
                    restored[objects.PRIORITY] = annotations[objects.FORMER_PRIORITY] or None
                await self._annotate(meta["name"], restored)
        return doomed

    async def _outdate(self, obj: Obj) -> Obj:
        """A removal whose answer was lost, or that a frozen leader is about to send, must fail from now on."""
        name = obj["metadata"]["name"]
        for _ in range(_TRIES):
            try:
                ledger = PoolState.from_json(annotations_of(obj).get(objects.STATE) or EMPTY.to_json())
            except InputError:
                return obj  # No removal is ever decided on such an object.
            if written := await self._write(obj, _patch(replace(ledger, epoch=ledger.epoch + 1))):
                return written
            obj = await self._client.get(MACHINE_DEPLOYMENT, self._namespace, name)
        raise ClusterError(f"MachineDeployment {name} kept changing")

    async def _put_next_in_line(self, member: Member) -> None:
        if not member.goes_first and objects.FORMER_PRIORITY not in member.annotations:
            former = member.annotations.get(objects.PRIORITY, "")
            await self._annotate(member.name, {objects.PRIORITY: objects.NEXT_IN_LINE, objects.FORMER_PRIORITY: former})

    async def _annotate(self, name: str, annotations: dict[str, str | None], *, kind: Kind = MACHINE) -> None:
        try:
            written = await self._client.patch(kind, self._namespace, name, {"metadata": {"annotations": annotations}})
            await self._seen(kind, written)
        except ApiError as error:
            if error.status != 404:
                raise

    async def _change(
        self, name: str, decide: Callable[[Group], Awaitable[Obj | None]], *, machines: bool = True
    ) -> None:
        """Conflicts are routine, because MCM rewrites the status at every change of a machine."""
        for _ in range(_TRIES):
            group = await self._read(name, machines)
            patch = await decide(group)
            if patch is None:
                return await self._seen(MACHINE_DEPLOYMENT, group.obj)
            if await self._write(group.obj, patch):
                return None
        raise Refused(f"pool {name} kept changing")

    async def _write(self, seen: Obj, patch: Obj) -> Obj | None:
        """None if the object has changed since it was seen."""
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"]
        try:
            written = await self._client.patch(MACHINE_DEPLOYMENT, self._namespace, seen["metadata"]["name"], patch)
            await self._seen(MACHINE_DEPLOYMENT, written)
        except ClusterError as error:
            if isinstance(error, ApiError) and error.status == 409:
                return None
            self._in_doubt = True
            raise
        return written

    async def _seen(self, kind: Kind, written: Obj) -> None:
        if self._cache:
            await self._cache.wait_for_write(kind, written)

    async def _read(self, name: str, machines: bool) -> Group:
        """Without `machines`, they are read only if one is named for deletion."""
        try:
            raw = await self._client.get(MACHINE_DEPLOYMENT, self._namespace, name)
        except ApiError as error:
            raise Refused(f"pool {name} is gone") if error.status == 404 else error from None
        found = [raw]
        selector = ",".join(map("=".join, get_path(raw, "spec", "selector", "matchLabels", default={}).items()))
        found += await self._client.list(kinds.MACHINE_SET, self._namespace, label_selector=selector)
        if machines or annotations_of(raw).get(objects.TRIGGER) or _stored(raw).deleting:
            # After the MachineDeployment: MCM takes a name off its list only once that Machine is being deleted.
            found += await self._client.list(MACHINE, self._namespace, label_selector=selector)
        snapshot = Snapshot()
        if self._cache:
            snapshot.objects = {kinds.DEPLOYMENT: dict(self._cache.live.of(kinds.DEPLOYMENT))}
            snapshot.nodes = dict(self._cache.live.nodes)
        else:
            with suppress(ApiError):
                found.append(await self._client.get(kinds.DEPLOYMENT, self._namespace, manager.NAME))
        for obj in found:
            snapshot.add(obj)
        try:
            for (kind, key), rejected in snapshot.rejected.items():
                raise InputError(f"{kind.name} {key}: {rejected.cause}")
            obj = snapshot.of(MACHINE_DEPLOYMENT)[kinds.key_of(raw)]
            return Group(
                obj, snapshot, Family(snapshot), self.terms, Timeouts(self._clock.now()), self._closed.get(name, ())
            )
        except InputError as error:
            raise Refused(f"pool {name} is left alone: {error}") from None


def _status(group: Group) -> PoolStatus:
    return PoolStatus(
        state=group.ledger,
        failures=group.failures,
        orders={m.name: m.order for m in group.live if m.order},
        plans={m.name: m.annotations[objects.BOUGHT_BY] for m in group.live if objects.BOUGHT_BY in m.annotations},
        deletion_slots=group.removable(),
        is_catching_up=bool(group.lagging or group.awaited),
        undeleted=group.stranded,
        can_force_deletion=bool(group.spared),
        has_prepared_deletion=any(objects.FORMER_PRIORITY in m.annotations and not m.named for m in group.live),
        no_drain=group.no_shrink(patient=True),
        no_withdrawal=group.no_shrink(withdrawing=True),
        frozen_since=group.frozen_since if group.grows_when_thawed else None,
    )


def _has(obj: Obj, annotation: str) -> bool:
    return annotation in annotations_of(obj)


def _stored(deployment: Obj) -> PoolState:
    """Empty if it cannot be read. Such a pool is left alone."""
    with suppress(InputError, KeyError):
        return PoolState.from_json(annotations_of(deployment)[objects.STATE])
    return EMPTY


def _is_in_line(machine: Obj) -> bool:
    is_first = annotations_of(machine).get(objects.PRIORITY, "3") != "3" or _has(machine, objects.FORMER_PRIORITY)
    return is_first and "deletionTimestamp" not in machine["metadata"]


def _patch(ledger: PoolState) -> Obj:
    return {"metadata": {"annotations": {objects.STATE: ledger.to_json()}}}


def _latest(loads: list[Load]) -> tuple[Load, ...]:
    room = _MOST_LOAD_BYTES
    return tuple(reversed([load for load in reversed(loads) if (room := room - len(msgspec.json.encode(load))) >= 0]))
