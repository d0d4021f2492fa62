"""The MachineDeployment's part of an in-place update: selects nodes, and moves updated Machines to the new set."""

from autoscaler.model.kinds import Obj, annotations_of, condition_of, get_path, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.sandbox import cloud
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.terms import CANDIDATE, SELECTED, UPDATE_RESULT, allowance, phase_of, replicas_of
from autoscaler.sandbox.mcm.world import STARTUP_TAINT, McmWorld
from autoscaler.virtual.objects import is_deleting, name_of


def is_in_place(pool: Obj) -> bool:
    return bool(get_path(pool, "spec", "strategy", "type") == "InPlaceUpdate")


def _is_manual(pool: Obj) -> bool:
    return bool(get_path(pool, "spec", "strategy", "inPlaceUpdate", "orchestrationType") == "Manual")


def first_size(pool: Obj, machines: int) -> int:
    """Of the new set. Its surge is made of new VMs, and as many old ones are deleted at the end."""
    room = replicas_of(pool) + allowance(pool, "maxSurge") - machines
    return 0 if _is_manual(pool) else max(0, min(room, replicas_of(pool)))


async def advance(world: McmWorld, pool: Obj, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    """Take the update a step further. Returns the sizes that the sets are to get."""
    wanted, old = replicas_of(pool), [s for s in old if replicas_of(s)]
    active = [*old, current] if replicas_of(current) else old
    rescaled = any(annotations_of(s).get(terms.DESIRED) != str(wanted) for s in active)
    if rescaled or get_path(pool, "spec", "paused"):
        # MCM shares a change among two sets only in a rolling update. This one stalls until the change is undone.
        return [(s, wanted) for s in active or [current]] if len(active) <= 1 else []

    for machine_set in old:
        await world.sets.patch(machine_set, {"metadata": {"labels": {terms.SCALE_UP_DISABLED: "true"}}}, guarded=False)
    for node in _nodes(world, old):
        await _label(world, node, CANDIDATE)
    if sizes := _sizes_after_moves(world, current, old):
        return sizes
    await _return_to_service(world, current)

    left = sum(map(replicas_of, old))
    if not old or replicas_of(current) >= wanted:
        return [(current, wanted), *((s, 0) for s in old)]
    if left + replicas_of(current) < wanted:
        return [(current, wanted - left)]
    await _move_updated(world, current, old, wanted - replicas_of(current))
    if sizes := _sizes_after_moves(world, current, old):
        return sizes
    if not _is_manual(pool):
        await _select(world, pool, current, old)
    return []


def _machines(world: McmWorld, sets: list[Obj]) -> list[Obj]:
    return [machine for s in sets for machine in world.machines.under(name_of(s)) if not is_deleting(machine)]


def _nodes(world: McmWorld, sets: list[Obj]) -> list[Obj]:
    return [node for machine in _machines(world, sets) if (node := world.node_of(machine))]


def _is_updated(node: Obj) -> bool:
    reason = condition_of(node, "InPlaceUpdate").get("reason")
    return reason == "UpdateSuccessful" and labels_of(node).get(UPDATE_RESULT) == "successful"


async def _label(world: McmWorld, node: Obj, key: str) -> None:
    await world.nodes.patch(node, {"metadata": {"labels": {key: "true"}}}, guarded=False)


def _sizes_after_moves(world: McmWorld, current: Obj, old: list[Obj]) -> list[tuple[Obj, int]]:
    """Only those that change."""
    sizes = [(s, min(replicas_of(s), len(world.machines.under(name_of(s))))) for s in old]
    machines = _machines(world, [current])
    uncounted = min(sum(map(terms.has_just_moved, machines)), len(machines) - replicas_of(current))
    sizes.append((current, replicas_of(current) + max(0, uncounted)))
    return [(s, size) for s, size in sizes if size != replicas_of(s)]


async def _move_updated(world: McmWorld, current: Obj, old: list[Obj], most: int) -> None:
    """Only the owner and the labels change: the Machine keeps its name, and the name of its old class."""
    done = [
        machine
        for machine in _machines(world, old)
        if (node := world.node_of(machine)) and _is_updated(node) and phase_of(machine) != "InPlaceUpdating"
    ]
    labels = current["spec"]["selector"]["matchLabels"] | {UPDATE_RESULT: "successful"}
    meta = {"ownerReferences": terms.owned_by(current)["ownerReferences"], "labels": labels}
    for machine in done[:most]:
        await world.machines.patch(machine, {"metadata": meta}, guarded=False)


async def _return_to_service(world: McmWorld, current: Obj) -> None:
    for machine in _machines(world, [current]):
        await world.machines.patch(machine, {"metadata": {"labels": {UPDATE_RESULT: None}}}, guarded=False)
    for node in filter(_is_updated, _nodes(world, [current])):
        taints = [taint for taint in taints_of(node) if taint not in (terms.ROLLOUT_TAINT, STARTUP_TAINT)]
        change = {
            "metadata": {"labels": dict.fromkeys((CANDIDATE, SELECTED, UPDATE_RESULT))},
            "spec": {"unschedulable": None, "taints": [*taints, STARTUP_TAINT]},
        }
        cloud.start_again(world, name_of(node))
        await world.nodes.patch(node, change)


async def _select(world: McmWorld, pool: Obj, current: Obj, old: list[Obj]) -> None:
    nodes = _nodes(world, old)
    waiting = [node for node in nodes if SELECTED not in labels_of(node)]
    updating = len(nodes) - len(waiting)
    available = sum(phase_of(machine) == "Running" for machine in _machines(world, [current, *old])) - updating
    spare = available - (replicas_of(pool) - terms.most_unavailable(pool))
    needed = replicas_of(pool) - replicas_of(current) - updating
    for node in waiting[: max(0, min(spare, needed))]:
        await _label(world, node, SELECTED)
