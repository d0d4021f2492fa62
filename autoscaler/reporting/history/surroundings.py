"""The pools and the objects, other than pods, that decide what a load costs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import Obj, labels_of
from autoscaler.model.nodes import Node
from autoscaler.model.pools import MachineState, Pool
from autoscaler.model.quantities import format_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.history.shapes import plain_spec

KINDS = (kinds.NAMESPACE, kinds.DAEMON_SET, kinds.BUDGET)


def paid_for(pools: Iterable[Pool]) -> float:
    """Per hour. A machine counts from its order until it is gone, unless the cloud refuses to make it."""
    return sum(
        pool.price * max(pool.prepaid, sum(machine.state is not MachineState.FAILING for machine in pool.machines))
        for pool in pools
    )


def declared(pool: Pool) -> Pool:
    """Less all that changes as the pool is used."""
    passing: Obj = {
        "no_growth": None,
        "no_shrink": None,
        "gang_backoffs": {},
        "backoff_code": "",
        "resource_version": "",
        "operator_terms": None,
        "memory": None,
    }
    return replace(pool, size=0, machines=(), loads=(), **passing)


def example_of(pool: Pool, snapshot: Snapshot) -> Node | None:
    running = (m for m in reversed(pool.machines) if m.state is MachineState.RUNNING and not m.outdated)
    return next((snapshot.nodes[machine.node] for machine in running if machine.node in snapshot.nodes), None)


def as_seen(pool: Pool, node: Node | None) -> Pool:
    """With the room and the labels that its nodes really have."""
    if node is None:
        return declared(pool)
    capacity = pool.capacity | {name: amount for name, amount in node.capacity.items() if amount}
    reserved = {
        name: capacity[name] - room for name, room in node.allocatable.items() if 0 < room <= capacity.get(name, 0)
    }
    own = (node.name, *(machine.name for machine in pool.machines if machine.node == node.name))
    labels = {key: value for key, value in node.labels.items() if value not in own and key != kinds.HOST}
    return replace(declared(pool), capacity=capacity, reserved=reserved, labels=pool.labels | labels)


def objects_in(snapshot: Snapshot) -> Iterator[tuple[str, Obj]]:
    for kind in KINDS:
        for key, obj in snapshot.of(kind).items():
            spec = obj.get("spec", {})
            if kind is kinds.DAEMON_SET:
                daemon_set = snapshot.workloads[kind][key]
                meta: Obj = {"labels": daemon_set.pod_labels}
                spec = {"template": {"metadata": meta, "spec": plain_spec(daemon_set.pod_spec)}}
            meta = {field: obj["metadata"][field] for field in ("name", "namespace") if field in obj["metadata"]}
            meta |= {"labels": labels_of(obj)} if kind is kinds.NAMESPACE else {}
            yield (
                f"{kind.name} {key}",
                {"apiVersion": kind.api_version, "kind": kind.name, "metadata": meta, "spec": spec},
            )


def unmanaged(node: Node, conventions: Conventions) -> tuple[str, Obj]:
    taints = [taint for taint in node.taints if not conventions.is_passing_taint(taint)]
    return f"{kinds.NODE.name} {node.name}", {
        "apiVersion": kinds.NODE.api_version,
        "kind": kinds.NODE.name,
        "metadata": {"name": node.name, "labels": node.labels},
        "spec": {"taints": taints, "unschedulable": node.cordoned},
        "status": {"allocatable": format_resources(node.allocatable)},
    }
