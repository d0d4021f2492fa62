"""The MachineSet step: creates Machines, and chooses which to delete."""

import asyncio
from dataclasses import dataclass

from autoscaler.model.kinds import Obj, annotations_of, get_path, labels_of
from autoscaler.model.times import parse_time
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.status import set_status
from autoscaler.sandbox.mcm.terms import MARKED, PRIORITY, Release, expiry_of, phase_of, replicas_of
from autoscaler.sandbox.mcm.trigger import RFC_3339
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import is_deleting, name_of

_MOST_PER_PASS = 100
_PHASE_RANKS = {"Failed": 1, "CrashLoopBackOff": 2, "Unknown": 3, "Pending": 4, "Available": 5, "Running": 6}
_PUSHED_FIELDS = ("nodeTemplate", *terms.TIMEOUT_FIELDS)


@dataclass(frozen=True)
class SetChange:
    """What a set does in one pass."""

    victims: list[Obj]
    additions: int


def next_change(world: McmWorld, machine_set: Obj) -> SetChange:
    mcm, machines = terms.release(world.mcm_version), world.machines.under(name_of(machine_set))
    counted = [machine for machine in machines if mcm.counts_terminating or phase_of(machine) != "Terminating"]
    condemned = [machine for machine in counted if _is_condemned(machine, machine_set, mcm)]
    if mcm.deletes_priority_one_at_once:  # It replaces them in the very pass that deletes them.
        counted = [machine for machine in counted if machine not in condemned]

    missing = replicas_of(machine_set) - len(counted)
    if missing > 0:
        victims = condemned if mcm.deletes_priority_one_at_once else []
    else:
        settled = [machine for machine in counted if not terms.has_just_moved(machine)]
        settled.sort(key=lambda machine: _victim_order(world, machine))
        surplus = settled[: max(0, len(settled) - replicas_of(machine_set))]
        victims = surplus + [machine for machine in condemned if machine not in surplus]
    may_add = not terms.is_frozen(machine_set) and terms.SCALE_UP_DISABLED not in labels_of(machine_set)
    additions = min(max(0, missing), _MOST_PER_PASS) if may_add else 0
    return SetChange([machine for machine in victims if not is_deleting(machine)], additions)


async def sync_set(world: McmWorld, name: str) -> None:
    if not (machine_set := world.sets.get(name)):
        return
    machines = world.machines.under(name)
    if is_deleting(machine_set):
        await _delete(world, machines)
        if not machines:
            await terms.let_go(world.sets, machine_set)
        return

    move = next_change(world, machine_set)
    await _delete(world, move.victims)
    await _create(world, machine_set, move.additions)

    template = machine_set["spec"]["template"]["spec"]
    for machine in world.machines.under(name):
        if not is_deleting(machine) and any(machine["spec"].get(f) != template.get(f) for f in _PUSHED_FIELDS):
            spec = {key: value for key, value in machine["spec"].items() if key not in _PUSHED_FIELDS}
            pushed = {key: value for key, value in template.items() if key in _PUSHED_FIELDS}
            await world.machines.replace({**machine, "spec": spec | pushed})
    await world.sets.set_status(machine_set, set_status(machine_set, world.machines.under(name)), guarded=False)


def _priority(machine: Obj) -> int:
    try:
        return int(annotations_of(machine).get(PRIORITY, "3"))
    except ValueError:
        return 3


def _time(obj: Obj, annotation: str) -> float | None:
    text = annotations_of(obj).get(annotation, "")
    return parse_time(text) if RFC_3339.fullmatch(text) else None


def _victim_order(world: McmWorld, machine: Obj) -> tuple[object, ...]:
    by_user = annotations_of(machine).get(terms.PRESERVE) != "auto-preserved"
    preservation = (1 + by_user, expiry_of(machine)) if expiry_of(machine) else (0, "")
    marked = _time(machine, MARKED)
    # Timestamps have whole seconds; within one, the order in which we saw the Machines tells the oldest.
    age = machine["metadata"]["creationTimestamp"], world.since(machine, "created")
    return preservation, _priority(machine), marked is None, marked or 0, _PHASE_RANKS.get(phase_of(machine), 0), age


def _is_condemned(machine: Obj, machine_set: Obj, mcm: Release) -> bool:
    if phase_of(machine) == "Failed" and not expiry_of(machine):
        return True
    if _priority(machine) != 1:
        return False
    marked, stamp = _time(machine, MARKED), _time(machine_set, terms.STAMP)
    return mcm.deletes_priority_one_at_once or (mcm.reads_stamps and bool(marked and stamp and marked <= stamp))


async def _delete(world: McmWorld, machines: list[Obj]) -> None:
    victims = [machine for machine in machines if not is_deleting(machine)]
    await asyncio.gather(*map(world.machines.delete, victims[:_MOST_PER_PASS]))


async def _create(world: McmWorld, machine_set: Obj, count: int) -> None:
    template = machine_set["spec"]["template"]
    meta = {"generateName": f"{machine_set['metadata']['name']}-", **terms.owned_by(machine_set)}
    machine = {"metadata": get_path(template, "metadata", default={}) | meta, "spec": template["spec"]}
    pool = world.pools.get(owner_name(machine_set)) or machine_set
    unwanted = replicas_of(machine_set) - replicas_of(pool)
    batch = 1
    while count:
        results = await asyncio.gather(*(world.machines.create(machine) for _ in range(batch)), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
            if count <= unwanted:
                world.throw_aways.add(name_of(result))
            count -= 1
        batch = min(2 * batch, count)
