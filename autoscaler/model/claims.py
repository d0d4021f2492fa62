"""A PersistentVolumeClaim as a typed value."""

from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.objects import TypedObject
from autoscaler.model.quantities import parse_quantity

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Claim(TypedObject, frozen=True, gc=False):
    volume_name: str
    """Empty while it has no volume."""
    storage_class: str

    @property
    def spec(self) -> Obj:
        return self.obj.get("spec") or {}

    @property
    def size(self) -> int:
        """The bytes that it asks for."""
        return parse_quantity("storage", get_path(self.spec, "resources", "requests", "storage", default=0))

    @property
    def is_for_one_pod(self) -> bool:
        return "ReadWriteOncePod" in self.spec.get("accessModes", ())

    @property
    def is_bound(self) -> bool:
        """Whether the binding to its volume is complete, which the scheduler waits for."""
        return _BIND_COMPLETED in self.annotations

    @property
    def selected_node(self) -> str:
        """The node for which the scheduler has asked that its volume be made, if any."""
        return self.annotations.get(_SELECTED_NODE, "")

    def bound_to(self, volume_name: str) -> "Claim":
        meta = self.obj["metadata"] | {"annotations": {_BIND_COMPLETED: "yes"}}
        spec = self.spec | {"volumeName": volume_name}
        return claim_from({"metadata": meta, "spec": spec, "status": {"phase": "Bound"}})


def claim_from(trimmed: Obj) -> Claim:
    """Takes over the result of `schemas.trim`, or an object of the same form."""
    spec = trimmed.get("spec", {})
    return Claim(obj=trimmed, volume_name=spec.get("volumeName", ""), storage_class=spec.get("storageClassName", ""))


def pending_claim(namespace: str, name: str, spec: Obj) -> Claim:
    """A claim that a controller has yet to make."""
    meta = {"name": name, "namespace": namespace}
    return claim_from({"metadata": meta, "spec": spec, "status": {"phase": "Pending"}})
