"""Why a pool's size may not be changed now. Plans are told, and each write asks again after its fresh read."""

from autoscaler.model.kinds import annotations_of, get_path, labels_of
from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.annotations import misspelt, paused
from autoscaler.providers.clusterapi.annotations import KEYS
from autoscaler.providers.clusterapi.kinds import TOPOLOGY_NAME
from autoscaler.providers.clusterapi.view import PoolView

# How long healthy controllers may take to act on a write of ours.
_REACTION_TIME = 60


def overwritten(view: PoolView) -> str:
    """Why a ClusterClass would put the replicas back, if it might."""
    if (name := labels_of(view.obj).get(TOPOLOGY_NAME)) is None:
        return ""
    if view.given.is_cluster_unknown:
        return "it comes from a ClusterClass, and its Cluster cannot be read to see who sets its replicas"
    entries = get_path(view.given.cluster, "spec", "topology", "workers", "machineDeployments", default=())
    if any(entry.get("name") == name and "replicas" in entry for entry in entries):
        field = f"spec.topology.workers.machineDeployments[{name}].replicas"
        return f"its Cluster has {field}, which would overwrite ours; remove that field"
    return ""


def no_growth(view: PoolView) -> Reason | None:
    reason = paused(view.name, view.settings, "scale-up") or _stopped(view) or makes_no_machines(view)
    if not reason and view.body.spec.paused and view.is_rolling_out:
        return Reason(Code.ROLLOUT, f"the rollout of pool {view.name} is paused, so new machines may be outdated")
    return reason


def no_shrink(view: PoolView, no_right: Reason | None) -> Reason | None:
    slip = misspelt(view.name, annotations_of(view.obj), KEYS)
    return paused(view.name, view.settings, "scale-down") or slip or no_withdrawal(view, no_right)


def no_withdrawal(view: PoolView, no_right: Reason | None) -> Reason | None:
    """Taking back machines that never came is no scale-down. `no_right` says why we may not delete Machines."""
    if reason := paused(view.name, view.settings, "true") or _stopped(view) or no_right:
        return reason
    if view.given.is_cluster_unknown:
        return Reason(Code.CANNOT_TARGET, f"the Cluster of pool {view.name} cannot be read, and may be paused")
    if view.is_rolling_out:
        return Reason(Code.ROLLOUT, f"pool {view.name} is being updated; Cluster API would pick the machine to delete")
    return None


def makes_no_machines(view: PoolView) -> Reason | None:
    if cause := view.blocked:
        return Reason(Code.FROZEN, f"Cluster API makes no Machines for pool {view.name}: {cause}")
    # While the MachineSet has our count, a Machine may be missing for a moment because it is being replaced.
    is_ignored = view.state.orders and not (view.is_rolling_out or view.sets_have_size)
    if is_ignored and view.now >= view.state.grown + _REACTION_TIME:
        return Reason(Code.PROVIDER_DOWN, f"Cluster API has not acted on the last order for pool {view.name}")
    return None


def _stopped(view: PoolView) -> Reason | None:
    if name := view.paused_object:
        return Reason(Code.PAUSED, f"{name} is paused")
    if cause := overwritten(view):
        return Reason(Code.NOT_MANAGED, f"pool {view.name} is left alone: {cause}")
    for machine in view.uncounted:
        if not machine.is_seen_deleting and view.now >= (machine.deleted or 0) + _REACTION_TIME:
            return Reason(Code.PROVIDER_DOWN, f"Cluster API has not begun to delete Machine {machine.name}")
    return None


def deadlines(view: PoolView) -> list[float]:
    return [since + _REACTION_TIME for since in (view.state.grown, *(each.deleted or 0 for each in view.uncounted))]
