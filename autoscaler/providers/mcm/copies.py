"""A MachineClass and a MachineDeployment that are like a pool's, but for another machine type."""

import copy
from typing import Any

from autoscaler.model.catalogue import MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, Obj, get_path, labels_of
from autoscaler.model.quantities import format_quantity
from autoscaler.providers.annotations import inherited
from autoscaler.providers.clones import head
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.providers.retyping import relabelled

# In the provider specs of AWS and GCP, Azure, OpenStack and Alibaba Cloud.
_TYPE_FIELDS = (
    ("machineType",),
    ("properties", "hardwareProfile", "vmSize"),
    ("spec", "flavorName"),
    ("instanceType",),
)
TIED_TO_A_TYPE = ("cpuOptions", "capacityReservation", "minCpuPlatform")
"""The fields of a provider spec that another type must not inherit."""
_OF_A_ROLLOUT = ("paused", "rollbackTo")


def class_for(source: Obj, other: MachineType, name: str) -> Obj:
    """It shares the source's secrets, image, network and tags. Raises InputError if its type is nowhere to be found."""
    meta, hardware = source["metadata"], source["nodeTemplate"]
    old_type = hardware.get("instanceType", "")
    body = {
        key: copy.deepcopy(value)
        for key, value in source.items()
        if key not in ("apiVersion", "kind", "metadata", "status")
    }
    capacity = {key: value for key, value in hardware["capacity"].items() if key != GPU} | capacity_of(other)
    body["nodeTemplate"] |= {"instanceType": other.name, "architecture": other.architecture, "capacity": capacity}
    if spec := body.get("providerSpec"):
        retyped = _with_type(spec, old_type, other.name)
        if retyped == spec and other.name != old_type:
            raise InputError(f"MachineClass {meta['name']}: providerSpec: it does not name the type {old_type}")
        body["providerSpec"] = {key: value for key, value in retyped.items() if key not in TIED_TO_A_TYPE}
    return head(MACHINE_CLASS, name, meta.get("namespace", ""), labels=labels_of(source)) | body


def capacity_of(machine_type: MachineType) -> dict[str, str]:
    """As a node template has it. MCM wants all three."""
    sizes = {"cpu": machine_type.cpu, "memory": machine_type.memory, "gpu": machine_type.gpus}
    return {resource: format_quantity(resource, amount) for resource, amount in sizes.items()}


def _with_type(spec: Obj, old_type: str, new_type: str) -> Obj:
    """The known fields, and any other that has the old type as its value, such as a tag."""

    def visit(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: visit(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, (*path, "")) for item in value]
        return new_type if path in _TYPE_FIELDS or (old_type and value == old_type) else value

    return dict(visit(spec, ()))


def deployment_for(source: Obj, old_type: str, other: MachineType, name: str, class_name: str) -> Obj:
    """Without replicas, and without labels or annotations of its own. Its machines match no other pool's selector."""
    spec = {key: copy.deepcopy(value) for key, value in source["spec"].items() if key not in _OF_A_ROLLOUT}
    spec.pop("replicas", None)
    template = spec["template"]
    spec["selector"] = {"matchLabels": {"name": name}}
    template["metadata"] = (template.get("metadata") or {}) | {"labels": {"name": name}}
    template["spec"]["class"]["name"] = class_name
    if node := get_path(template, "spec", "nodeTemplate", "metadata"):
        node |= {"labels": relabelled(node["labels"], old_type, other)} if node.get("labels") else {}
        if node.get("annotations"):
            node["annotations"] = inherited(node["annotations"], old_type, other)
    return head(MACHINE_DEPLOYMENT, name, source["metadata"].get("namespace", "")) | {"spec": spec}
