"""The status of MachineSets and MachineDeployments, as merge patches that leave zero values out, as Go does."""

from autoscaler.model.kinds import Obj, condition_of, get_path
from autoscaler.sandbox.mcm.terms import allowance, expiry_of, is_frozen, now, phase_of, replicas_of
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.objects import name_of


def set_status(machine_set: Obj, machines: list[Obj]) -> Obj:
    return _without_zeros(_common(machine_set, machines) | {"conditions": _frozen(machine_set)})


def pool_status(world: McmWorld, pool: Obj, updated: list[Obj], *, complete: bool) -> Obj:
    machines = world.machines_of(name_of(pool))
    status = _common(pool, machines)
    ordered = sum(map(replicas_of, world.sets.under(name_of(pool))))
    enough = status["availableReplicas"] >= replicas_of(pool) - allowance(pool, "maxUnavailable")
    # Plain scaling keeps the last rollout's verdict; a pool that has never been whole has none.
    was_complete = condition_of(pool, "Progressing").get("reason") == "NewMachineSetAvailable"
    if get_path(pool, "spec", "paused"):
        progress = "Unknown", "DeploymentPaused"
    elif complete or (was_complete and len(updated) == len(machines)):
        progress = "True", "NewMachineSetAvailable"
    else:
        progress = "True", "MachineSetUpdated"
    conditions = [
        _condition(pool, "Available", str(enough), f"MinimumReplicas{'Available' if enough else 'Unavailable'}"),
        _condition(pool, "Progressing", *progress),
        *_frozen(pool),
    ]
    unavailable = max(0, ordered - status["availableReplicas"])
    return _without_zeros(
        status | {"updatedReplicas": len(updated), "unavailableReplicas": unavailable, "conditions": conditions}
    )


def _common(obj: Obj, machines: list[Obj]) -> Obj:
    running = sum(phase_of(machine) == "Running" for machine in machines)
    return {
        "observedGeneration": obj["metadata"]["generation"],
        "replicas": len(machines),
        "readyReplicas": running,
        "availableReplicas": running,
        "preservedFailedReplicas": sum(phase_of(m) == "Failed" and bool(expiry_of(m)) for m in machines),
        "failedMachines": [
            {"name": name_of(m), "ownerRef": owner_name(m), "lastOperation": m["status"]["lastOperation"]}
            | {key: value for key, value in m["spec"].items() if key == "providerID"}
            for m in sorted(machines, key=name_of)
            if get_path(m, "status", "lastOperation", "state") == "Failed" and not expiry_of(m)
        ],
    }


def _frozen(obj: Obj) -> list[Obj]:
    return [_condition(obj, "Frozen", "True", "OverShootingReplicaCount")] if is_frozen(obj) else []


def _condition(obj: Obj, name: str, status: str, reason: str) -> Obj:
    old = condition_of(obj, name)
    if (old.get("status"), old.get("reason")) == (status, reason):
        return old
    return {"type": name, "status": status, "reason": reason, "lastUpdateTime": now(), "lastTransitionTime": now()}


def _without_zeros(status: Obj) -> Obj:
    return {key: value or None for key, value in status.items()}
