"""Decides the one patch that makes MCM delete chosen machines, and no others.

MCM passes a removal on to the MachineSet in separate writes. If it deletes the machine before the MachineSet has the
lower count, it makes a throw-away machine in its place, which costs money and counts towards a freeze. So a machine is
first asked for only as a surplus. `insist` is for the rare case that the size goes up again before MCM sees a surplus.
"""

import math
from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from autoscaler.model.kinds import Obj
from autoscaler.model.pools import Pool
from autoscaler.model.times import format_time
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.group import Group, Member
from autoscaler.providers.protocol import Refused
from autoscaler.providers.state import ProviderSettings


def choose_victims(group: Group, pool: Pool, names: Collection[str], withdrawing: bool) -> list[Member]:
    """The machines to lower the size for. Raises Refused unless MCM is sure to delete those and no other."""
    victims = [m for m in group.live if m.name in names and (not m.named or m.name in group.stranded)]
    if not victims:
        return []
    if reason := group.no_shrink(withdrawing=withdrawing):
        raise Refused(reason.message)
    if unnamed := set(group.ledger.deleting).intersection(group.awaited):
        # Only its priority marks it, and the next victim is about to get the same.
        raise Refused(f"MCM has not yet begun to delete Machine {min(unnamed)}")
    now, planned = {m.name: m for m in group.machines()}, {m.name: m.uid for m in pool.machines}
    failing = {failure.machine for failure in group.failures} | group.stranded
    for victim in victims:
        machine = now[victim.name]
        if machine.uid != planned.get(machine.name):
            raise Refused(f"Machine {machine.name} is not the one that was planned")
        if machine.keep:
            raise Refused(machine.keep.message)
        if withdrawing and machine.name not in failing:
            raise Refused(f"Machine {machine.name} has recovered")
    size = group.size - len(victims)
    if size < pool.min_size:
        raise Refused(f"pool {pool.name} would fall below its minimum of {pool.min_size}")
    if sum(not member.named and member.name not in names for member in group.live) > size:
        raise Refused(f"pool {pool.name} has more machines than its size, so MCM is about to pick one itself")
    return victims


def removal_patch(
    group: Group, victims: list[Member], terms: ProviderSettings, now: float, *, withdrawing: bool
) -> Obj:
    names = [victim.name for victim in victims]
    lost = Counter(victim.order for victim in victims)
    orders = [replace(order, count=order.count - lost[order]) for order in group.ledger.orders]
    ledger = replace(group.ledger, orders=tuple(order for order in orders if order.count > 0))
    if terms.records_removals and not withdrawing:
        ledger = replace(ledger, shrunk=round(now, 3))
    if group.names_by_priority(names):
        ledger, annotations = replace(ledger, deleting=tuple(names), deleting_since=round(now, 3)), {}
    elif group.manager.takes_times:
        # MCM deletes an entry that is later than STAMP only as a surplus. It would take a missing STAMP for now.
        moment = max(math.floor(now), math.floor(group.stamp) + 1)
        annotations = {objects.TRIGGER: _trigger(group, names, format_time(moment))}
        if not group.stamp:
            annotations[objects.STAMP] = format_time(moment - 1)
    else:
        annotations = insist(group, names, now)
    if ledger != group.ledger:  # Each change of the state lengthens the MachineSet's revision history.
        annotations[objects.STATE] = ledger.to_json()
    return {"metadata": {"annotations": annotations}, "spec": {"replicas": group.size - len(victims)}}


def insist(group: Group, names: Collection[str], now: float) -> dict[str, str]:
    """The annotations that have the machines deleted even if they are no surplus, on releases that can."""
    # MCM keeps the time of a machine's first entry, so STAMP has to reach that too.
    stamp = format_time(max(math.floor(now), math.ceil(group.stamp), *map(objects.entry_time, group.entries)))
    return {objects.TRIGGER: _trigger(group, names, stamp), objects.STAMP: stamp}


def _trigger(group: Group, names: Collection[str], time: str) -> str:
    others = [entry for entry in group.entries if objects.entry_name(entry) not in names]
    return ",".join([*others, *(group.manager.entry(name, time) for name in names)])
