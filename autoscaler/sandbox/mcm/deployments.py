"""The MachineDeployment step: hands templates, marks and replicas down to MachineSets, and rolls between them."""

import asyncio
import hashlib
import json

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, get_path, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.sandbox.mcm import gaps, in_place, revisions, terms
from autoscaler.sandbox.mcm.status import pool_status
from autoscaler.sandbox.mcm.terms import allowance, expiry_of, phase_of, replicas_of
from autoscaler.sandbox.mcm.trigger import mark_listed
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.virtual.objects import is_deleting, name_of

_HASH = "machine-template-hash"


async def sync_deployment(world: McmWorld, name: str) -> None:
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
    if in_place.is_in_place(pool):
        sizes = await in_place.advance(world, pool, current, old)
    else:
        sizes = _sizes(world, pool, current, old)
    for machine_set, size in sizes:
        if size < replicas_of(machine_set):
            await gaps.before_lowering(world, machine_set)
        change = {"metadata": {"annotations": _limits(pool)}, "spec": {"replicas": size or None}}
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
    if not get_path(pool, "spec", "template", "spec", "class", "name"):
        raise InputError("spec.template.spec.class.name is missing")
    replicas = get_path(pool, "spec", "replicas", default=0)
    if not isinstance(replicas, int) or replicas < 0:
        raise InputError(f"spec.replicas: {replicas!r} is not a count")


def _limits(pool: Obj) -> dict[str, str]:
    surge = 0 if in_place.is_in_place(pool) else allowance(pool, "maxSurge")
    return {terms.DESIRED: str(replicas_of(pool)), terms.MAX_REPLICAS: str(replicas_of(pool) + surge)}


async def _current_set(world: McmWorld, pool: Obj) -> Obj:
    template, sets = pool["spec"]["template"], world.sets.under(name_of(pool))
    identity = json.dumps([template["spec"]["class"], template.get("metadata")], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:5]
    labels = {**get_path(template, "metadata", "labels", default={}), _HASH: digest}
    template = {**template, "metadata": {**get_path(template, "metadata", default={}), "labels": labels}}
    for found in sets:
        if labels_of(found).get(_HASH) == digest:
            # The API server refuses this once the annotations pass 256 KiB, and the pass ends before it scales.
            notes = revisions.changed_annotations(pool, found, [s for s in sets if s is not found])
            if found["spec"]["template"] == template:
                return await world.sets.patch(found, {"metadata": {"annotations": notes}}, guarded=False)
            # A merge patch could not remove what the template has lost.
            meta = found["metadata"] | {"annotations": annotations_of(found) | notes}
            return await world.sets.replace(found | {"metadata": meta, "spec": found["spec"] | {"template": template}})
    notes = revisions.first_annotations(pool, sets) | _limits(pool)
    meta = {"name": f"{name_of(pool)}-{digest}", "labels": labels, "annotations": notes, **terms.owned_by(pool)}
    spec: Obj = {"selector": {"matchLabels": labels}, "template": template}
    if in_place.is_in_place(pool) and (size := in_place.first_size(pool, len(world.machines_of(name_of(pool))))):
        spec["replicas"] = size
    return await world.sets.create({"metadata": meta, "spec": spec})


def _available(machines: list[Obj]) -> int:
    return sum(phase_of(machine) == "Running" and not is_deleting(machine) for machine in machines)


def _sizes(world: McmWorld, pool: Obj, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    wanted, old = replicas_of(pool), [s for s in old if replicas_of(s)]
    if not old:
        return [(current, wanted)]
    active = [*old, current] if replicas_of(current) else old
    total, ceiling = sum(map(replicas_of, active)), wanted + allowance(pool, "maxSurge") if wanted else 0
    if any(annotations_of(s).get(terms.DESIRED) != str(wanted) for s in active):
        return _rescale(active, current, ceiling) if len(active) > 1 else [(active[0], wanted)]
    if get_path(pool, "spec", "paused"):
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


def _retire(world: McmWorld, pool: Obj, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    ready = min(replicas_of(current), _available(world.machines.under(name_of(current))))
    spare = sum(map(replicas_of, old)) + ready - (replicas_of(pool) - terms.most_unavailable(pool))
    result = []
    for machine_set in old:
        cut = max(0, min(spare, replicas_of(machine_set)))
        result.append((machine_set, replicas_of(machine_set) - cut))
        spare -= cut
    return result


async def _mark_rollout(world: McmWorld, machines: list[Obj], updated: set[str]) -> None:
    for machine in machines:
        if node := world.node_of(machine):
            change: Obj = {"metadata": {"annotations": dict.fromkeys(terms.SCALE_DOWN_DISABLED, "true")}}
            if name_of(machine) not in updated and terms.ROLLOUT_TAINT not in taints_of(node):
                change["spec"] = {"taints": [*taints_of(node), terms.ROLLOUT_TAINT]}
            await world.nodes.patch(node, change)


async def _end_rollout(world: McmWorld, machines: list[Obj], old: list[Obj]) -> None:
    for machine in machines:
        node = world.node_of(machine)
        if node and terms.DISABLED_BY_MCM in annotations_of(node) and not expiry_of(machine):
            await world.nodes.patch(node, {"metadata": {"annotations": dict.fromkeys(terms.SCALE_DOWN_DISABLED)}})
    for machine_set in old:
        if not is_deleting(machine_set):
            await world.sets.delete(machine_set)
