"""What one pool's objects say at one moment. The inventory and each write make this view, so both judge alike."""

from collections.abc import Collection
from dataclasses import dataclass

from autoscaler.model import marks
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.times import parse_time
from autoscaler.providers.annotations import parse
from autoscaler.providers.clusterapi import objects
from autoscaler.providers.clusterapi.annotations import pool_settings
from autoscaler.providers.clusterapi.failures import Refusal, find_refusal
from autoscaler.providers.clusterapi.gathering import MachineObjects, PoolObjects, set_name_of
from autoscaler.providers.clusterapi.kinds import HOOK, PAUSED
from autoscaler.providers.describing import checked_size
from autoscaler.providers.orders import match_orders
from autoscaler.providers.state import EMPTY, Order, PoolState


@dataclass(frozen=True, kw_only=True)
class SeenMachine:
    obj: Obj
    name: str
    created: float
    deleted: float | None
    annotations: dict[str, str]
    status: objects.Progress
    node: Node | None
    refusal: Refusal | None
    warning: str

    @property
    def node_name(self) -> str:
        return self.node.name if self.node else ""

    @property
    def is_hooked(self) -> bool:
        return HOOK in self.annotations

    @property
    def is_seen_deleting(self) -> bool:
        """Cluster API's controllers share one cache. So the MachineSet knows of a deletion that shows in the phase."""
        return self.deleted is not None and self.status.phase == "Deleting"


def _machine_view(given: MachineObjects) -> SeenMachine:
    meta = given.obj["metadata"]
    try:
        status, of_cloud = (
            objects.read(each or {}, objects.AnyMachine).status for each in (given.obj, given.infrastructure)
        )
    except InputError as error:
        raise InputError(f"Machine {meta['name']}: {error}") from None
    return SeenMachine(
        obj=given.obj,
        name=meta["name"],
        created=parse_time(meta["creationTimestamp"]) if "creationTimestamp" in meta else 0.0,
        deleted=parse_time(meta["deletionTimestamp"]) if "deletionTimestamp" in meta else None,
        annotations=annotations_of(given.obj),
        status=status,
        node=given.node,
        refusal=None if given.node or status.node_ref.name else find_refusal(status, of_cloud, given.warning),
        warning=given.warning,
    )


class PoolView:
    """Raises InputError, naming the field, for a pool that cannot be understood."""

    def __init__(self, given: PoolObjects, *, now: float, provision_time: float, closed: Collection[Order]) -> None:
        """`closed` are orders that are known to have arrived in full, although the stored state still has them."""
        self.given, self.obj, self.now = given, given.obj, now
        self.name: str = self.obj["metadata"]["name"]
        self.body = objects.read(self.obj, objects.PoolBody)
        self.replicas = checked_size(self.body.spec.replicas)
        annotations = annotations_of(self.obj)
        self.settings = pool_settings(annotations)
        self.state = (parse(annotations, marks.POOL_STATE, PoolState.from_json) or EMPTY).without(closed)
        self.provision_time = self.settings.max_node_provision_time or provision_time

        self.machines = sorted(map(_machine_view, given.machines), key=lambda each: (each.created, each.name))
        self.live = [machine for machine in self.machines if machine.deleted is None]
        held = [machine for machine in self.machines if machine.is_hooked and machine.deleted is not None]
        self.uncounted = [machine for machine in held if machine.name not in self.state.deleting]
        """We have deleted these, and have yet to lower the replicas for them."""
        self.counted = [machine for machine in held if machine.name in self.state.deleting]
        """For these we have, and they wait for our hook to go."""
        self.size = max(0, self.replicas - len(self.uncounted))
        ordered = sorted([*self.live, *self.uncounted], key=lambda each: (each.created, each.name))
        self.orders = match_orders(self.state.orders, ordered, self.provision_time)
        """By machine: the open order that it fills."""

        self.sets = {each["metadata"]["name"]: objects.read(each, objects.PoolBody) for each in given.sets}
        template = self.body.spec.template.spec.rollout_fields
        self._old_sets = {
            name for name, each in self.sets.items() if each.spec.template.spec.rollout_fields != template
        }

    def is_outdated(self, machine: SeenMachine) -> bool:
        return set_name_of(machine.obj) in self._old_sets

    @property
    def is_rolling_out(self) -> bool:
        """Then the MachineDeployment chooses which MachineSet shrinks, whatever we have deleted."""
        active = {name for name, each in self.sets.items() if each.spec.replicas or each.status.replicas}
        active |= {set_name_of(machine.obj) for machine in self.machines} & self.sets.keys()
        return len(active) > 1 or bool(active & self._old_sets)

    @property
    def sets_have_size(self) -> bool:
        return sum(each.spec.replicas for each in self.sets.values()) == self.replicas

    @property
    def sets_are_observed(self) -> bool:
        generations = {each["metadata"]["name"]: each["metadata"].get("generation", 0) for each in self.given.sets}
        return all(each.status.observed_generation >= generations[name] for name, each in self.sets.items())

    @property
    def paused_object(self) -> str:
        """The one whose pause stops Cluster API's controllers for this pool. Writes would pile up meanwhile."""
        for obj in filter(None, (self.given.cluster, self.obj, *self.given.sets)):
            if PAUSED in annotations_of(obj) or (obj is self.given.cluster and get_path(obj, "spec", "paused")):
                return f"{obj['kind']} {obj['metadata']['name']}"
        return ""

    @property
    def blocked(self) -> str:
        """Why the MachineSet makes no Machines although some are missing, as during an upgrade of the control plane."""
        if len(self.machines) >= self.replicas:
            return ""
        for name, body in self.sets.items():
            for each in () if name in self._old_sets else body.status.all_conditions:
                is_blocked = (each.type, each.status) == ("ScalingUp", "True") and "blocked" in each.message
                if is_blocked or (each.type, each.status) == ("MachinesCreated", "False"):
                    return " ".join(each.message.split()) or each.reason
        return ""
