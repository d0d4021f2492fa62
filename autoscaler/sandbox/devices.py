"""Plays the drivers that publish a node's devices in ResourceSlices."""

import structlog

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.devices import slice_specs
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, annotations_of
from autoscaler.providers.devices import parse_devices
from autoscaler.sandbox.world import Vm, World

DEVICES = "sandbox.shadowscale.dev/devices"
"""On a pool: the devices that its nodes really have, if not those that it declares."""

_log = structlog.get_logger()


async def publish_devices(world: World, vm: Vm, node: Obj) -> None:
    """Once for each VM. The garbage collector takes the slices with their Node."""
    if vm.has_published:
        return
    annotations = annotations_of(pool) if (pool := world.pools.get(vm.pool)) else {}
    try:
        groups = parse_devices(annotations.get(DEVICES, annotations.get(PREFIX + "devices", "")))
    except InputError as error:
        _log.warning("the sandbox ignores a pool's devices", pool=vm.pool, cause=str(error))
        groups = ()
    owner = {"apiVersion": "v1", "kind": "Node", "name": vm.node, "uid": node["metadata"]["uid"]}
    for index, spec in enumerate(spec for specs in slice_specs(groups).values() for spec in specs):
        meta = {"name": f"{vm.node}-{index}", "ownerReferences": [owner]}
        on_node = spec | {"nodeName": vm.node, "pool": spec["pool"] | {"name": vm.node}}
        try:
            await world.target.create(kinds.RESOURCE_SLICE, {"metadata": meta, "spec": on_node})
        except ApiError as error:
            if error.status != 409:  # It exists already, if the first answer was lost.
                raise
    vm.has_published = True
