"""Makes MCM delete chosen machines, and no others. Lowering the size alone would delete the pool's oldest.

A removal has four steps, which start again if the MachineDeployment changes meanwhile:

1. Read the pool from the API server. A cache may be behind.
2. Choose the victims, and refuse unless MCM is sure to delete exactly those.
3. Line them up: give each Machine the priority that puts it first among a surplus. This can be undone.
4. Send one patch that lowers the size and marks the victims. It holds the version from step 1. It cannot be undone.

MCM passes that patch on to the MachineSet and the Machines in separate writes, in no fixed order. If the lower size
comes first, step 3 makes it pick the right machine all the same. If it deleted the machine first, it would make a
throw-away machine in its place, which costs money and counts towards a freeze. So step 4 asks for the victims only as
a surplus. `force` is for the rare case that the size goes up again before MCM has seen a surplus.
"""

import asyncio
import math
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from autoscaler.kube.writes import for_each
from autoscaler.model import marks
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import Obj, annotations_of, labels_of
from autoscaler.model.pools import Pool
from autoscaler.model.times import format_time
from autoscaler.providers.mcm import guards, objects
from autoscaler.providers.mcm.api import McmApi
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.index import MachineView
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.mcm.machines import describe_machines, find_failures
from autoscaler.providers.mcm.objects import FORMER_PRIORITY, NEXT_IN_LINE, PRIORITY, STAMP, TRIGGER
from autoscaler.providers.orders import without_machines
from autoscaler.providers.protocol import Confirm, Refused
from autoscaler.providers.requests import TRIES, state_patch, stored_state
from autoscaler.providers.state import EMPTY, PoolState, ProviderSettings


class MachineRemover:
    def __init__(self, api: McmApi, settings: ProviderSettings, clock: Clock) -> None:
        self._api, self._settings, self._clock = api, settings, clock
        self._lock = asyncio.Lock()
        """Keeps `cancel` from taking a machine out of line between steps 3 and 4, and removals from each other."""

    async def deprovision(self, pool: Pool, names: Collection[str], withdrawing: bool, confirm: Confirm | None) -> None:
        lined_up: set[str] = set()
        async with self._lock:
            try:
                for _ in range(TRIES):
                    view = await self._read_afresh(pool.name)
                    victims = _choose_victims(view, pool, names, withdrawing)
                    if not victims:
                        return await self._api.wait_for_cache(MACHINE_DEPLOYMENT, view.obj)
                    if left_over := _left_in_line(view, names):
                        await self._take_out_of_line([await self._fail_pending_patches(view.obj)], only=left_over)
                        continue
                    # One that an earlier call left in line stays there: that call's patch may yet arrive.
                    lined_up.update(each.name for each in victims if FORMER_PRIORITY not in each.annotations)
                    await for_each(victims, self._line_up)
                    if confirm:
                        await confirm()
                    record_time = self._settings.records_removals and not withdrawing
                    patch = _removal_patch(view, victims, self._clock.now(), record_time=record_time)
                    if await self._api.patch_if_unchanged(view.obj, patch, once=bool(confirm)):
                        return None
                raise Refused(f"pool {pool.name} kept changing")
            except Refused:
                # After any other error the patch may yet arrive, so only `cancel` may take the machines out of line.
                if lined_up:
                    await self._take_out_of_line(await self._api.list_all(MACHINE_DEPLOYMENT), only=lined_up)
                raise

    async def _read_afresh(self, pool: str) -> MachineDeploymentView:
        # The order matters. MCM takes a name out of TRIGGER only once that Machine is being deleted. So with the
        # Machines read last, a machine that is on its way out shows as such in at least one of the two answers.
        deployment = await self._api.get_pool(pool)
        sets = await self._api.list_in_pool(MACHINE_SET, deployment)
        machines = await self._api.list_in_pool(MACHINE, deployment)
        return await self._api.view(deployment, sets, machines)

    async def _line_up(self, machine: MachineView) -> None:
        if machine.goes_first or FORMER_PRIORITY in machine.annotations:
            return
        former = machine.annotations.get(PRIORITY, "")
        await self._api.annotate(MACHINE, machine.name, {PRIORITY: NEXT_IN_LINE, FORMER_PRIORITY: former})

    async def cancel(self, pools: Collection[str]) -> set[str]:
        """Call off the removals that have not reached step 4. Returns the nodes for which it is too late."""
        async with self._lock:
            # Step 4 is only sent for a machine that is in line. Without any, no patch can be under way.
            may_be_sending = bool(pools) and any(map(_is_in_line, await self._api.list_all(MACHINE)))
            deployments = []
            for deployment in await self._api.list_all(MACHINE_DEPLOYMENT):
                if may_be_sending and deployment["metadata"]["name"] in pools:
                    deployment = await self._fail_pending_patches(deployment)
                deployments.append(deployment)
            return await self._take_out_of_line(deployments)

    async def _fail_pending_patches(self, deployment: Obj) -> Obj:
        """Give the MachineDeployment a new version, and return it.

        A patch that timed out may still be on its way, and a leader that was frozen may be about to send one. Both
        hold the old version, so from here on they fail. Any that came earlier shows in the object that is returned.
        """
        name = deployment["metadata"]["name"]
        for _ in range(TRIES):
            try:
                state = PoolState.from_json(annotations_of(deployment).get(marks.POOL_STATE) or EMPTY.to_json())
            except InputError:
                return deployment  # No removal is ever decided on such an object.
            patch = state_patch(replace(state, epoch=state.epoch + 1))
            if written := await self._api.patch_if_unchanged(deployment, patch):
                return written
            deployment = await self._api.get(MACHINE_DEPLOYMENT, name)
        raise ClusterError(f"MachineDeployment {name} kept changing")

    async def _take_out_of_line(self, deployments: list[Obj], only: Collection[str] | None = None) -> set[str]:
        """Undo step 3 for the machines that did not reach step 4. Returns the nodes of those that did."""
        listed: set[str] = set()
        for deployment in deployments:
            listed.update(stored_state(deployment).deleting)
            listed.update(map(objects.entry_name, objects.trigger_entries(deployment)))
        deleting_nodes = set()
        for machine in await self._api.list_all(MACHINE):
            name, annotations = machine["metadata"]["name"], annotations_of(machine)
            if name in listed or "deletionTimestamp" in machine["metadata"] or objects.MARKED in annotations:
                deleting_nodes.add(labels_of(machine).get("node", ""))
            elif FORMER_PRIORITY in annotations and (only is None or name in only):
                restored: dict[str, str | None] = {FORMER_PRIORITY: None}
                if annotations.get(PRIORITY) == NEXT_IN_LINE:  # Otherwise somebody has set another since.
                    restored[PRIORITY] = annotations[FORMER_PRIORITY] or None
                await self._api.annotate(MACHINE, name, restored)
        return deleting_nodes

    async def force(self, pool: str) -> None:
        """Have MCM delete the machines that it has kept because the size went up again. It will replace them."""
        await self._force(pool, lambda view: view.forceable)

    async def force_awaited(self, deployment: Obj) -> None:
        """Before we leave for good: nobody would be left to `force` the deletions that MCM has not begun yet."""
        if stored_state(deployment).deleting or TRIGGER in annotations_of(deployment):
            with suppress(Refused):
                await self._force(deployment["metadata"]["name"], lambda view: view.awaiting_deletion)

    async def _force(self, pool: str, choose: Callable[[MachineDeploymentView], list[str]]) -> None:
        def decide(view: MachineDeploymentView) -> Obj | None:
            names = choose(view)
            return {"metadata": {"annotations": _ask_outright(view, names, self._clock.now())}} if names else None

        await self._api.change_pool(pool, decide, needs_machines=True)


def _choose_victims(
    view: MachineDeploymentView, pool: Pool, names: Collection[str], withdrawing: bool
) -> list[MachineView]:
    """The machines to lower the size for. Raises Refused unless MCM is sure to delete those and no other."""
    # The size has been lowered for a machine that awaits deletion. Doing that again would cost a second machine.
    victims = [m for m in view.live if m.name in names and m.name not in view.awaiting_deletion]
    if not victims:
        return []
    # The pool is paused, frozen or being updated, or MCM is down, too old or has not seen the last change.
    if reason := guards.no_withdrawal(view) if withdrawing else guards.no_shrink(view):
        raise Refused(reason.message)
    if by_priority := set(view.state.deleting).intersection(view.awaiting_deletion):
        # MCM knows of that machine only by its priority, and the next victim is about to get the same.
        raise Refused(f"MCM has not yet begun to delete Machine {min(by_priority)}")
    _check_each_victim(view, pool, victims, withdrawing)
    size = view.size - len(victims)
    if size < pool.min_size:
        raise Refused(f"pool {pool.name} would fall below its minimum of {pool.min_size}")
    staying = [m for m in view.live if m.name not in view.marked_for_deletion and m.name not in names]
    if len(staying) > size:
        raise Refused(f"pool {pool.name} has more machines than its size, so MCM is about to pick one itself")
    return victims


def _left_in_line(view: MachineDeploymentView, names: Collection[str]) -> set[str]:
    """Other machines whose removal broke off after step 3. They would be as far ahead as the victims."""
    in_line = {machine.name for machine in view.live if FORMER_PRIORITY in machine.annotations}
    return in_line.difference(names, view.marked_for_deletion)


def _check_each_victim(view: MachineDeploymentView, pool: Pool, victims: list[MachineView], withdrawing: bool) -> None:
    failures = find_failures(view)
    current = {machine.name: machine for machine in describe_machines(view, failures)}
    planned_uids = {machine.name: machine.uid for machine in pool.machines}
    failing = {failure.machine for failure in failures} | view.undeleted
    for victim in victims:
        if victim.uid != planned_uids.get(victim.name):
            raise Refused(f"Machine {victim.name} is not the one that was planned")
        # It is preserved, has failed or is being updated, or another machine has a lower priority.
        if reason := current[victim.name].keep:
            raise Refused(reason.message)
        if withdrawing and victim.name not in failing:
            raise Refused(f"Machine {victim.name} has recovered")


def _removal_patch(view: MachineDeploymentView, victims: list[MachineView], now: float, *, record_time: bool) -> Obj:
    names = [victim.name for victim in victims]
    state = without_machines(view.state, map(view.orders.get, names))
    if record_time:
        state = replace(state, shrunk=round(now, 3))
    if _priority_is_enough(view, names):
        state, annotations = replace(state, deleting=tuple(names), deleting_since=round(now, 3)), {}
    elif view.mcm.takes_times:
        annotations = _ask_as_surplus(view, names, now)
    else:
        annotations = _ask_outright(view, names, now)
    # Each change of the state lengthens the MachineSet's revision history, so it is not written for nothing.
    if state != view.state:
        annotations[marks.POOL_STATE] = state.to_json()
    return {"metadata": {"annotations": annotations}, "spec": {"replicas": view.size - len(victims)}}


def _priority_is_enough(view: MachineDeploymentView, names: Collection[str]) -> bool:
    """Whether to leave the victims out of TRIGGER, and note them only in our own state.

    Many releases delete a machine whose bare name is in TRIGGER at once, and so make a throw-away machine. The others
    may be upgraded to such a release before they read the patch. Step 3 alone avoids that, but is safe only if no other
    machine is as far ahead in the line.
    """
    has_rival = any(m.annotations.get(PRIORITY) == NEXT_IN_LINE for m in view.live if m.name not in names)
    return not (view.mcm.takes_times or has_rival or view.undeleted)


def _ask_as_surplus(view: MachineDeploymentView, names: Collection[str], now: float) -> dict[str, str]:
    """MCM deletes a machine whose time in TRIGGER is later than STAMP only as a surplus."""
    moment = max(math.floor(now), math.floor(view.stamp) + 1)
    annotations = {TRIGGER: _trigger(view, names, format_time(moment))}
    if not view.stamp:  # MCM would use the present time for it, which is not earlier.
        annotations[STAMP] = format_time(moment - 1)
    return annotations


def _ask_outright(view: MachineDeploymentView, names: Collection[str], now: float) -> dict[str, str]:
    """Has the machines deleted even if they are no surplus, on releases that can."""
    # MCM keeps the time of a machine's first entry, so STAMP has to reach that too.
    stamp = format_time(max(math.floor(now), math.ceil(view.stamp), *map(objects.entry_time, view.trigger_entries)))
    return {TRIGGER: _trigger(view, names, stamp), STAMP: stamp}


def _trigger(view: MachineDeploymentView, names: Collection[str], time: str) -> str:
    others = [entry for entry in view.trigger_entries if objects.entry_name(entry) not in names]
    return ",".join([*others, *(view.mcm.entry(name, time) for name in names)])


def _is_in_line(machine: Obj) -> bool:
    annotations = annotations_of(machine)
    is_ahead = annotations.get(PRIORITY, "3") != "3" or FORMER_PRIORITY in annotations
    return is_ahead and "deletionTimestamp" not in machine["metadata"]
