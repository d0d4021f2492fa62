"""The state of each machine of a pool: whether it is coming, runs, or has failed."""

from collections.abc import Collection

from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.kinds import condition_of
from autoscaler.model.pools import Machine, MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_duration, parse_time
from autoscaler.providers.clusterapi import guards
from autoscaler.providers.clusterapi.kinds import PAUSED, UNINITIALIZED
from autoscaler.providers.clusterapi.view import PoolView, SeenMachine
from autoscaler.providers.orders import join_deadline
from autoscaler.providers.protocol import Failure

# A kubelet reports its first condition within this time of making its Node.
_FIRST_REPORT = 10


def _has_joined(machine: SeenMachine) -> bool:
    """Whether its Node is ready or has been. The phase `Running` only means that there is one."""
    if (node := machine.node) is None:
        return False
    if node.ready:
        return not node.has_taint(UNINITIALIZED)
    since = condition_of(node.obj, "Ready").get("lastTransitionTime")
    return bool(since) and parse_time(str(since)) > node.created + _FIRST_REPORT


def _deadline(view: PoolView, machine: SeenMachine) -> float:
    return join_deadline(machine, view.orders.get(machine.name), view.provision_time)


def _is_overdue(view: PoolView, machine: SeenMachine) -> bool:
    """One that has had a Node, and is not of an open order, is unhealthy instead. It may have had pods."""
    is_expected = machine.name in view.orders or not (machine.node or machine.status.node_ref.name)
    is_late = bool(machine.created) and view.now >= _deadline(view, machine)
    return is_late and is_expected and not _has_joined(machine) and not view.paused_object


def find_failures(view: PoolView) -> list[Failure]:
    failures = []
    for machine in view.live:
        if machine.refusal:
            code, message = machine.refusal
        elif _is_overdue(view, machine):
            code, message = "Timeout", f"Machine {machine.name} did not join in {format_duration(view.provision_time)}"
            message += f": {machine.warning}" if machine.warning else ""
        else:
            continue
        failures.append(Failure(pool=view.name, machine=machine.name, code=code, message=message))
    return failures


def describe_machines(view: PoolView, failures: Collection[Failure]) -> list[Machine]:
    failing = {failure.machine for failure in failures}
    machines = [
        Machine(
            name=machine.name,
            uid=machine.obj["metadata"].get("uid", ""),
            node=machine.node_name,
            state=MachineState.FAILING if machine.name in failing else _state(view, machine),
            created=machine.created,
            outdated=view.is_outdated(machine),
            keep=cannot_delete(machine),
        )
        for machine in view.machines
    ]
    if view.now >= _missing_deadline(view):
        # Nothing else would say that the Machines which were never made are not coming.
        why = Reason(Code.FROZEN, f"Cluster API has not made all Machines of pool {view.name}")
        machines += [Machine(name="", state=MachineState.FAILED, keep=why)] * (view.size - len(view.live))
    return machines


def _missing_deadline(view: PoolView) -> float:
    """A Machine that is being deleted counts towards the replicas, so its successor is made only once it is gone."""
    deletions = [machine.deleted for machine in view.machines if machine.deleted is not None]
    if len(view.live) >= view.size or not (deletions or guards.makes_no_machines(view)):
        return NEVER
    return max([view.state.grown, *deletions]) + view.provision_time


def cannot_delete(machine: SeenMachine) -> Reason | None:
    if PAUSED in machine.annotations:
        return Reason(Code.CANNOT_TARGET, f"Machine {machine.name} has {PAUSED}, so its deletion would not go on")
    return None


def _state(view: PoolView, machine: SeenMachine) -> MachineState:
    if machine.deleted is not None:
        return MachineState.LEAVING
    if _has_joined(machine):
        return MachineState.RUNNING if machine.node and machine.node.ready else MachineState.UNHEALTHY
    is_due = view.now < _deadline(view, machine) or not machine.created
    return MachineState.ARRIVING if is_due else MachineState.UNHEALTHY


def next_timeout(view: PoolView) -> float:
    """When the same objects will read differently. Each moment that is compared with `view.now` must be listed here."""
    deadlines = (_deadline(view, machine) for machine in view.live if not _has_joined(machine))
    return next_after(view.now, *deadlines, _missing_deadline(view), *guards.deadlines(view))
