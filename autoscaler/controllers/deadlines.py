"""How long a new node is waited for, and how long a plan holds."""

from collections.abc import Iterator

from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan
from autoscaler.model.pools import MachineState
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.protocol import Inventory

# For the few things that end with no change to any object, and at a time that only the planner knows.
_RECHECK = 60.0


def provision_deadline(node: Node, inventory: Inventory, default: float) -> float:
    """The provision time of its pool, or else the `default`, after it registered."""
    pool, _ = inventory.by_node.get(node.name, (None, None))
    return node.created + ((pool and pool.provision_time) or default)


def plan_expiries(plan: Plan, snapshot: Snapshot, inventory: Inventory, options: Options) -> Iterator[float]:
    """The moments at which the same objects would give another plan."""
    now = snapshot.taken_at
    yield inventory.valid_until
    for key, reason in plan.unplaced.items():
        if reason.reason is Code.SCALE_UP_DELAYED and (pod := snapshot.pods.get(key)):
            delay = max(pod.template.annotated_duration(CA_PREFIX + "pod-scale-up-delay"), options.new_pod_delay)
            yield max(pod.created + delay, now + 0.5)
    # A node whose machine runs and that still counts as upcoming is waiting for its devices, but not for ever.
    upcoming = (inventory.by_node[node][1] for node in plan.arriving if node in inventory.by_node)
    if any(machine.state is MachineState.RUNNING for machine in upcoming):
        yield now + _RECHECK
