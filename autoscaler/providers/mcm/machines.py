"""The state of each machine of a pool: whether it is coming, has failed, or cannot be deleted by name."""

import math
from collections import Counter
from collections.abc import Collection

from autoscaler.model.clock import NEVER, next_after
from autoscaler.model.nodes import Node
from autoscaler.model.pools import Machine, MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_duration
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.index import MachineView
from autoscaler.providers.orders import join_deadline
from autoscaler.providers.protocol import Failure

# MCM tries these again within seconds, so they count only if they last.
_TRANSIENT_ERRORS = ("Unknown", "DeadlineExceeded", "Aborted", "Unavailable", "Uninitialized")
_TRANSIENT_TIME = 60
# MCM makes an order's Machines in batches, and the cloud answers for each on its own.
_ANSWER_TIME = 30
_ALREADY = -math.inf
_STARTING = ("", "Pending")
_JOINED = ("Running", "Available")


def find_failures(view: MachineDeploymentView) -> list[Failure]:
    """The machines that were ordered and are not coming.

    An order fails as a whole: with the first of its machines go all that the cloud has refused, and at its deadline
    all that have not joined. Those that run, or are booting in time, stay.
    """
    failed = {machine.name: machine for machine in view.live if _fails_at(view, machine) <= view.now}
    failed_orders = {view.orders[name] for name in failed if name in view.orders}
    overdue_orders = {view.orders.get(name) for name, machine in failed.items() if machine.phase in _STARTING}

    def fails_with_its_order(machine: MachineView) -> bool:
        order = view.orders.get(machine.name)
        is_lost = machine.phase == "CrashLoopBackOff" or (machine.phase in _STARTING and order in overdue_orders)
        return order in failed_orders and is_lost and machine.name not in view.marked_for_deletion

    return [_failure(view, machine) for machine in view.live if machine.name in failed or fails_with_its_order(machine)]


def answers_due(view: MachineDeploymentView) -> float:
    """Until when the cloud may yet refuse more machines of an order that has failed. 0 if it has answered for all."""
    if not view.orders:
        return 0.0
    failed_orders = {view.orders[each.machine] for each in find_failures(view) if each.machine in view.orders}
    answered = Counter(view.orders.get(machine.name) for machine in view.live if machine.phase)
    patience = min(_ANSWER_TIME, view.join_time)
    return max((order.at + patience for order in failed_orders if answered[order] < order.count), default=0.0)


def describe_machines(view: MachineDeploymentView, failures: Collection[Failure]) -> list[Machine]:
    failing, first_in_line = {failure.machine for failure in failures}, _first_in_line(view)
    machines = []
    for machine in view.machines:
        node_name = view.index.node_name(machine)
        node = view.index.node(node_name)
        described = Machine(
            name=machine.name,
            uid=machine.uid,
            node=node_name,
            state=_state(view, machine, node, failing),
            created=machine.created,
            outdated=machine.name in view.outdated,
            keep=_cannot_target(view, machine, node, first_in_line),
        )
        machines.append(described)
    if view.frozen and view.now >= _growth_deadline(view):
        # A frozen pool makes no Machines, so nothing else would say that the missing ones are not coming.
        missing = view.size - sum(machine.state is not MachineState.LEAVING for machine in machines)
        machines += [Machine(name="", state=MachineState.FAILED, keep=view.frozen)] * missing
    return machines


def next_timeout(view: MachineDeploymentView) -> float:
    """When the same objects will read differently. Each moment that is compared with `view.now` must be listed here."""
    moments = [answers_due(view)]
    for machine in view.live:
        if machine.phase not in _JOINED:
            moments.append(_fails_at(view, machine))
        elif view.index.node(view.index.node_name(machine)) is None:
            moments.append(_join_deadline(view, machine))
    if view.marked_for_deletion:
        moments.append(view.deletion_deadline)
    if view.frozen:
        moments.append(_growth_deadline(view))
    return next_after(view.now, *moments)


def _growth_deadline(view: MachineDeploymentView) -> float:
    return view.state.grown + view.provision_time


def _join_deadline(view: MachineDeploymentView, machine: MachineView) -> float:
    return join_deadline(machine, view.orders.get(machine.name), view.join_time)


def _fails_at(view: MachineDeploymentView, machine: MachineView) -> float:
    """From when a live machine counts as a failure, if it stays as it is."""
    if machine.phase in _JOINED or machine.name in view.marked_for_deletion:
        return NEVER
    if machine.phase == "Failed":
        node = view.index.node(view.index.node_name(machine))
        return _ALREADY if machine.last_operation.type == "Create" and not _is_preserved(machine, node) else NEVER
    if machine.phase == "CrashLoopBackOff":
        is_transient = machine.last_operation.error_code in _TRANSIENT_ERRORS
        return machine.created + _TRANSIENT_TIME if is_transient else _ALREADY
    if machine.phase in _STARTING and not view.mcm.down:
        return _join_deadline(view, machine)
    return NEVER


def _failure(view: MachineDeploymentView, machine: MachineView) -> Failure:
    if machine.phase in _STARTING:
        code, message = "Timeout", f"Machine {machine.name} did not join in {format_duration(view.join_time)}"
    else:
        code = machine.last_operation.error_code or "CreateFailed"
        message = machine.last_operation.description or f"Machine {machine.name} failed"
    return Failure(pool=view.name, machine=machine.name, code=code, message=message)


def _state(view: MachineDeploymentView, machine: MachineView, node: Node | None, failing: set[str]) -> MachineState:
    if machine.name in view.undeleted:
        return MachineState.FAILED
    if machine.is_deleting or machine.name in view.marked_for_deletion:
        return MachineState.LEAVING
    if machine.phase in _JOINED:
        # Machines and Nodes come from different watches, so the Node may be a moment behind.
        is_node_due = node is None and view.now < _join_deadline(view, machine)
        return MachineState.ARRIVING if is_node_due else MachineState.RUNNING
    if machine.phase == "Failed":
        return MachineState.FAILED
    if machine.name in failing:
        return MachineState.FAILING
    if machine.phase in (*_STARTING, "CrashLoopBackOff"):
        return MachineState.ARRIVING
    return MachineState.UNHEALTHY


def _is_preserved(machine: MachineView, node: Node | None) -> bool:
    """MCM keeps such a machine for diagnosis, and deletes it last whatever its priority."""
    request = (node and node.annotations.get(objects.PRESERVE)) or machine.annotations.get(objects.PRESERVE)
    return machine.has_preserve_expiry or request in ("now", "auto-preserved")


def _first_in_line(view: MachineDeploymentView) -> MachineView | None:
    """The machine that MCM would take if the size were lowered once more, whichever one we meant."""
    for machine in view.live:
        if machine.name in view.undeleted or (machine.goes_first and machine.name not in view.marked_for_deletion):
            return machine
    return None


def _cannot_target(
    view: MachineDeploymentView, machine: MachineView, node: Node | None, first: MachineView | None
) -> Reason | None:
    """Why lowering the size for this machine might delete another."""
    if _is_preserved(machine, node):
        why = f"Machine {machine.name} is preserved, so MCM would delete another in its place"
    elif machine.phase == "Failed":
        why = f"Machine {machine.name} has failed; MCM replaces it and ignores requests to delete it"
    elif machine.phase.startswith("InPlaceUpdat"):
        return Reason(Code.ROLLOUT, f"Machine {machine.name} is being updated in place")
    elif first and not machine.goes_first and machine.name not in view.marked_for_deletion:
        why = f"MCM would delete Machine {first.name} instead, which is first in line by its {objects.PRIORITY}"
    else:
        return None
    return Reason(Code.CANNOT_TARGET, why)
