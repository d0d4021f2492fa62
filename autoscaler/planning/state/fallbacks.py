"""Tells whether a node stands in for a better pool. Its pods then return there, even if nothing else is replaced."""

from typing import NamedTuple

from autoscaler.model.capacity_types import SPOT
from autoscaler.model.pools import Machine, MachineState, Pool

# A machine's age is in whole seconds, and by another clock than ours.
_CLOCK_SKEW = 5.0


class Shortage(NamedTuple):
    """The time during which a pool did not deliver."""

    since: float
    last_failure: float
    until: float
    """When its last backoff ends."""

    def covers(self, machine: Machine) -> bool:
        return self.since - _CLOCK_SKEW <= machine.created <= self.until + _CLOCK_SKEW


def is_better(pool: Pool, own: Pool, machine: Machine, shortage: Shortage | None) -> bool:
    """Whether the pods on a `machine` of the pool `own` belong in `pool`, if it is cheaper or has a higher priority."""
    if pool.name == own.name or pool.priority < own.priority:
        return False
    is_spot_instead = pool.capacity_type == SPOT != own.capacity_type
    return pool.priority > own.priority or is_spot_instead or bool(shortage and shortage.covers(machine))


def room_for_return(pool: Pool, own: Pool, machine: Machine, shortage: Shortage | None) -> int:
    """How many machines `pool` may get for those pods."""
    size = pool.max_size if is_better(pool, own, machine, shortage) else min(pool.prepaid, pool.max_size)
    return max(0, size - pool.size)


def has_delivered(pool: Pool, shortage: Shortage | None) -> bool:
    """Whether it has a working machine that is younger than its last failure."""
    since = shortage.last_failure if shortage else 0.0
    return any(machine.state is MachineState.RUNNING and machine.created >= since for machine in pool.machines)
