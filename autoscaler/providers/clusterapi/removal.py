"""Makes Cluster API delete chosen machines, and no others. No single write can do that, so a removal has four.

1. Put our hook on the Machine. This can be undone.
2. Delete the Machine, at the version that has the hook. This cannot be undone. The hook keeps it, and while it is there
   it counts towards the replicas, so no other is made in its place.
3. Once Cluster API shows that it has seen the deletion, lower the replicas. The same write notes the Machine in our
   state, so it is counted once. The MachineSet takes Machines that are being deleted first, and so picks no other.
4. Once the MachineSet has the new count, take the hook off.

The objects alone say which step is next, so any leader can take it. Where step 3 might cost another machine, the
replicas stay as they are, and Cluster API replaces the one that we deleted.
"""

import asyncio
from collections.abc import Callable, Collection

from msgspec.structs import replace

from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import for_each
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Obj
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.clusterapi import guards
from autoscaler.providers.clusterapi.api import ManagementApi
from autoscaler.providers.clusterapi.gathering import gather
from autoscaler.providers.clusterapi.kinds import HOOK, MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.clusterapi.machines import cannot_delete, find_failures
from autoscaler.providers.clusterapi.objects import cluster_name_of, is_deleting, is_hooked
from autoscaler.providers.clusterapi.view import PoolView, SeenMachine
from autoscaler.providers.orders import without_machines
from autoscaler.providers.protocol import Confirm, Refused
from autoscaler.providers.requests import TRIES, state_patch
from autoscaler.providers.state import ProviderSettings

# A MachineSet that fails for another reason does not report what it has seen.
_REPORT_TIME = 60


class HookedRemoval:
    def __init__(
        self, api: ManagementApi, settings: ProviderSettings, clock: Clock, no_right: Callable[[], Reason | None]
    ) -> None:
        self._api, self._settings, self._clock, self._no_right = api, settings, clock, no_right
        self._lock = asyncio.Lock()
        """Keeps a hook from being taken off between steps 1 and 2, and removals from each other."""

    async def deprovision(self, pool: Pool, names: Collection[str], withdrawing: bool, confirm: Confirm | None) -> None:
        """Steps 1 and 2."""
        hooked: dict[str, Obj] = {}

        async def hook(machine: SeenMachine) -> bool:
            patch = {"metadata": {"annotations": {HOOK: "shadowscale"}}}
            if written := await self._api.patch_if_unchanged(machine.obj, patch):
                hooked[machine.name] = written
            return bool(written)

        async with self._lock:
            try:
                for _ in range(TRIES):
                    view = await self._api.view(pool.name)
                    if not (victims := self._choose_victims(view, pool, names, withdrawing)):
                        for machine in (each for each in view.machines if each.name in names):
                            await self._api.wait_for_cache(MACHINE, machine.obj)
                        return
                    if not all(await for_each(victims, hook)):
                        continue
                    if confirm:
                        await confirm()
                    if all(await for_each([hooked[each.name] for each in victims], self._api.begin_deletion)):
                        return
                raise Refused(f"the machines of pool {pool.name} kept changing")
            except (Refused, ApiError) as error:
                # After any other error a deletion may yet arrive, and `cancel` finds out whether it has.
                if isinstance(error, Refused) or error.status == 403:
                    await for_each(hooked.values(), self._call_off)
                raise

    def _choose_victims(
        self, view: PoolView, pool: Pool, names: Collection[str], withdrawing: bool
    ) -> list[SeenMachine]:
        """Raises Refused unless the pool can do without these machines, and will lose no other."""
        if not (victims := [machine for machine in view.live if machine.name in names]):
            return []
        guard = guards.no_withdrawal if withdrawing else guards.no_shrink
        if reason := guard(view, self._no_right()) or next(filter(None, map(cannot_delete, victims)), None):
            raise Refused(reason.message)
        planned_uids = {machine.name: machine.uid for machine in pool.machines}
        failing = {failure.machine for failure in find_failures(view)}
        for victim in victims:
            if victim.obj["metadata"]["uid"] != planned_uids.get(victim.name):
                raise Refused(f"Machine {victim.name} is not the one that was planned")
            if withdrawing and victim.name not in failing:
                raise Refused(f"Machine {victim.name} has recovered")
        if view.size - len(victims) < pool.min_size:
            raise Refused(f"pool {pool.name} would fall below its minimum of {pool.min_size}")
        if len(view.live) > view.size:
            raise Refused(f"pool {pool.name} is above its size, so Cluster API is about to pick a machine itself")
        return victims

    async def cancel(self) -> set[str]:
        """Call off the removals that have not reached step 2. Returns the nodes for which it is too late."""
        async with self._lock:
            machines = await self._api.own_machines()
            after = await for_each(filter(is_hooked, machines), self._call_off)
            deleting = [machine for machine in (*machines, *after) if machine and is_deleting(machine)]
            for machine in deleting:
                await self._api.wait_for_cache(MACHINE, machine)
            return set(map(self._api.node_name_of, deleting))

    async def _call_off(self, machine: Obj | None) -> Obj | None:
        """Returns the Machine afterwards. It has a new version then, so a deletion that is still on its way fails."""
        for _ in range(TRIES):
            if machine is None or is_deleting(machine) or not is_hooked(machine):
                return machine
            if written := await self._api.patch_if_unchanged(machine, {"metadata": {"annotations": {HOOK: None}}}):
                return written
            machine = await self._api.find(MACHINE, machine["metadata"]["name"])
        raise ClusterError("a Machine kept changing")

    async def finish(self, managed: Collection[str]) -> list[str]:
        """Take steps 3 and 4 where they are due. Returns the Machines that may still have the hook.

        In the `managed` pools, a Machine that is only hooked is left to its drain.
        """
        async with self._lock:
            if not (hooked := list(filter(is_hooked, await self._api.own_machines()))):
                return []
            pools = await self._pools_of(hooked)
            for machine in hooked:
                if pools.get(machine["metadata"]["name"]) not in managed:
                    await self._call_off(machine)
            deleting = [machine["metadata"]["name"] for machine in hooked if is_deleting(machine)]

            async def finish_pool(pool: str | None) -> None:
                names = [name for name in deleting if pools.get(name) == pool]
                await for_each(await self._may_go(pool, names) if pool else names, self.release)

            await for_each(dict.fromkeys(map(pools.get, deleting)), finish_pool)
            return deleting

    async def release(self, machine: str) -> None:
        await self._api.annotate(MACHINE, machine, {HOOK: None})

    async def _pools_of(self, machines: list[Obj]) -> dict[str, str]:
        """By Machine. One whose pool is gone or going is left out, or it would hold up the deletion of its cluster."""
        read = Snapshot()
        for obj in (*await self._api.list_all(MACHINE_DEPLOYMENT), *await self._api.list_all(MACHINE_SET), *machines):
            read.add(obj)
        pools = [each for each in gather(read, cluster_name_of(machines[0])) if not is_deleting(each.obj)]
        return {m.obj["metadata"]["name"]: each.obj["metadata"]["name"] for each in pools for m in each.machines}

    async def _may_go(self, pool: str, names: list[str]) -> list[str]:
        """Step 3. Returns those of the pool's Machines for which step 4 is due."""
        try:
            view = await self._api.view(pool)
        except Refused:  # Its size is not ours to change any more.
            return names
        if view.paused_object:
            return []
        if patch := self._lowered(view):
            await self._api.patch_if_unchanged(view.obj, patch)  # After a conflict, that change brings us back here.
            return []
        is_observed = view.sets_are_observed or view.now >= view.state.deleting_since + _REPORT_TIME
        return (
            [each.name for each in view.counted] if view.is_rolling_out or (view.sets_have_size and is_observed) else []
        )

    def _lowered(self, view: PoolView) -> Obj | None:
        if not (names := [machine.name for machine in view.uncounted if machine.is_seen_deleting]):
            return None
        # Somebody else may have lowered the replicas meanwhile, and our machines have then absorbed that.
        staying = sum(not machine.is_seen_deleting for machine in view.machines)
        replicas = (
            view.replicas if view.is_rolling_out else max(view.replicas - len(names), min(view.replicas, staying))
        )
        now, present = round(view.now, 3), {machine.name for machine in view.machines}
        state = without_machines(view.state, map(view.orders.get, names))
        state = replace(state, deleting=(*filter(present.__contains__, state.deleting), *names), deleting_since=now)
        has_had_node = any(machine.status.node_ref.name for machine in view.uncounted)
        if self._settings.records_removals and has_had_node:
            state = replace(state, shrunk=now)
        return state_patch(state) | {"spec": {"replicas": replicas}}
