"""Writing a Machine's phase, and reading its timeouts."""

from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.times import parse_duration
from autoscaler.sandbox.mcm.terms import now, phase_of
from autoscaler.sandbox.mcm.world import McmWorld

_TIMEOUTS = {"creationTimeout": "20m", "healthTimeout": "10m", "drainTimeout": "2h", "inPlaceUpdateTimeout": "20m"}


def timeout(machine: Obj, field: str) -> float:
    return parse_duration(machine["spec"].get(field) or _TIMEOUTS[field])


async def report(
    world: McmWorld, machine: Obj, phase: str, operation: str, description: str, *, code: str = "", expiry: str = ""
) -> Obj:
    """`operation` is a type and a state, such as `Create/Failed`. A repeat is not written."""
    kind, state = operation.split("/")
    last = {"type": kind, "state": state, "errorCode": code or None, "description": description}
    if phase_of(machine) == phase and all(
        get_path(machine, "status", "lastOperation", k) == v for k, v in last.items()
    ):
        return machine
    waiting = phase in ("Pending", "Unknown", "CrashLoopBackOff")
    current = {"phase": phase, "lastUpdateTime": now(), "timeoutActive": waiting or None}
    status = {
        "currentStatus": current | ({"preserveExpiryTime": expiry} if expiry else {}),
        "lastOperation": last | {"lastUpdateTime": now()},
        "conditions": get_path(world.node_of(machine), "status", "conditions"),
    }
    return await world.machines.set_status(machine, status)
