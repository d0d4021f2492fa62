"""The MachineDeployment step: hands templates, marks and replicas down to MachineSets, and rolls between them."""

import asyncio
import hashlib
import json

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, dig, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.status import pool_status
from autoscaler.sandbox.mcm.terms import allowance, expiry_of, phase_of, replicas_of
from autoscaler.sandbox.mcm.trigger import mark_listed
from autoscaler.sandbox.stores import is_deleting, name_of
from autoscaler.sandbox.world import World

_HASH = "machine-template-hash"
_REVISION = "deployment.kubernetes.io/revision"
_ROLLOUT_TAINT = {
    "key": "deployment.machine.sapcloud.io/prefer-no-schedule",
    "value": "True",
    "effect": "PreferNoSchedule",
}
_NOT_COPIED = (terms.TRIGGER, terms.UNFREEZE, _REVISION, "kubectl.kubernetes.io/last-applied-configuration")


async def sync_deployment(world: World, name: str) -> None:
    if not (pool := world.pools.get(name)):
        return
    if is_deleting(pool):
        for machine_set in world.sets.under(name):
            await world.sets.delete(machine_set)
        if not world.sets.under(name):
            await terms.let_go(world.pools, pool)
        return
    _validate(pool)
    pool = await mark_listed(world, await terms.hold(world.pools, pool))
    await asyncio.sleep(world.timing.write_gap)
    current = await _current_set(world, pool)
    await asyncio.sleep(world.timing.write_gap)

    old = [s for s in world.sets.under(name) if name_of(s) != name_of(current)]
    for machine_set, size in _sizes(world, pool, current, old):
        limits = {
            terms.DESIRED: str(replicas_of(pool)),
            "deployment.kubernetes.io/max-replicas": str(replicas_of(pool) + allowance(pool, "maxSurge")),
        }
        change = {"metadata": {"annotations": limits}, "spec": {"replicas": size or None}}
        await world.sets.patch(machine_set, change, guarded=False)

    machines = world.machines_of(name)
    updated = world.machines.under(name_of(current))
    complete = len(machines) == len(updated) == _available(updated) == replicas_of(pool)
    if complete:
        await _end_rollout(world, updated, old)
    elif len(updated) < len(machines):
        await _mark_rollout(world, machines, {name_of(machine) for machine in updated})
    status = pool_status(world, pool, updated, complete=complete)
    await world.pools.set_status(pool, status, guarded=False)


def _validate(pool: Obj) -> None:
    if not dig(pool, "spec", "template", "spec", "class", "name"):
        raise InputError("spec.template.spec.class.name is missing")
    replicas = dig(pool, "spec", "replicas", default=0)
    if not isinstance(replicas, int) or replicas < 0:
        raise InputError(f"spec.replicas: {replicas!r} is not a count")


async def _current_set(world: World, pool: Obj) -> Obj:
    template, sets = pool["spec"]["template"], world.sets.under(name_of(pool))
    identity = json.dumps([template["spec"]["class"], template.get("metadata")], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:5]
    notes = {key: value for key, value in annotations_of(pool).items() if key not in _NOT_COPIED}
    labels = {**dig(template, "metadata", "labels", default={}), _HASH: digest}
    template = {**template, "metadata": {**dig(template, "metadata", default={}), "labels": labels}}
    for found in sets:
        if labels_of(found).get(_HASH) == digest:
            if found["spec"]["template"] != template:  # A merge patch could not remove what the template has lost.
                found = await world.sets.replace({**found, "spec": {**found["spec"], "template": template}})
            return await world.sets.patch(found, {"metadata": {"annotations": notes}}, guarded=False)
    notes[_REVISION] = str(1 + max((int(annotations_of(s)[_REVISION]) for s in sets), default=0))
    meta = {"name": f"{name_of(pool)}-{digest}", "labels": labels, "annotations": notes, **terms.owned_by(pool)}
    return await world.sets.create(
        {"metadata": meta, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    )


def _available(machines: list[Obj]) -> int:
    return sum(phase_of(machine) == "Running" and not is_deleting(machine) for machine in machines)


def _sizes(world: World, pool: Obj, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    wanted, old = replicas_of(pool), [s for s in old if replicas_of(s)]
    if not old:
        return [(current, wanted)]
    active = [*old, current] if replicas_of(current) else old
    total, ceiling = sum(map(replicas_of, active)), wanted + allowance(pool, "maxSurge") if wanted else 0
    if any(annotations_of(s).get(terms.DESIRED) != str(wanted) for s in active):
        return _rescale(active, current, ceiling) if len(active) > 1 else [(active[0], wanted)]
    if dig(pool, "spec", "paused"):
        return []
    if total < ceiling and replicas_of(current) < wanted:
        return [(current, min(wanted, replicas_of(current) + ceiling - total))]
    return _retire(world, pool, current, old)


def _rescale(active: list[Obj], current: Obj, ceiling: int) -> list[tuple[Obj, int]]:
    """An increase goes to the new set. A decrease is shared in proportion, whichever Machines were named."""
    sizes = {name_of(s): replicas_of(s) for s in [*active, current]}
    total = sum(sizes.values())
    if ceiling < total:
        sizes = {name: int(size * ceiling / total + 0.5) for name, size in sizes.items()}
    takes_rest = name_of(current) if ceiling >= total else max(sizes, key=sizes.__getitem__)
    sizes[takes_rest] = max(0, sizes[takes_rest] + ceiling - sum(sizes.values()))
    return [(s, sizes[name]) for name, s in {name_of(s): s for s in [*active, current]}.items()]


def _retire(world: World, pool: Obj, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    unavailable = allowance(pool, "maxUnavailable") or int(not allowance(pool, "maxSurge"))
    ready = min(replicas_of(current), _available(world.machines.under(name_of(current))))
    spare = sum(map(replicas_of, old)) + ready - (replicas_of(pool) - unavailable)
    result = []
    for machine_set in old:
        cut = max(0, min(spare, replicas_of(machine_set)))
        result.append((machine_set, replicas_of(machine_set) - cut))
        spare -= cut
    return result


async def _mark_rollout(world: World, machines: list[Obj], updated: set[str]) -> None:
    for machine in machines:
        if node := world.node_of(machine):
            change: Obj = {"metadata": {"annotations": dict.fromkeys(terms.SCALE_DOWN_DISABLED, "true")}}
            if name_of(machine) not in updated and _ROLLOUT_TAINT not in taints_of(node):
                change["spec"] = {"taints": [*taints_of(node), _ROLLOUT_TAINT]}
            await world.nodes.patch(node, change)


async def _end_rollout(world: World, machines: list[Obj], old: list[Obj]) -> None:
    for machine in machines:
        node = world.node_of(machine)
        if node and terms.DISABLED_BY_MCM in annotations_of(node) and not expiry_of(machine):
            await world.nodes.patch(node, {"metadata": {"annotations": dict.fromkeys(terms.SCALE_DOWN_DISABLED)}})
    for machine_set in old:
        if not is_deleting(machine_set):
            await world.sets.delete(machine_set)
