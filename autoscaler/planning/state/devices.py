"""Extended resources, such as GPUs: how many a node has, whether a device plugin or a DeviceClass serves them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from autoscaler.model import kinds
from autoscaler.model.kinds import annotations_of, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import Resources, larger
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.device_selectors import NodeObjects, current_devices, passes, read_selectors, slices_of
from autoscaler.planning.state.sim_nodes import SimNode

MACHINE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
"""Every node has these. All others count as devices here, huge pages included."""
_EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
_IMPLICIT = "deviceclass.resource.kubernetes.io/"


def _vendor(resource: str) -> str:
    return resource.partition("/")[0]


def _of_vendor(resources: Resources, vendor: str) -> Resources:
    return {name: amount for name, amount in resources.items() if amount and _vendor(name) == vendor}


def is_offered_otherwise(resource: str, declared: Resources, offered: Resources, node_objects: NodeObjects) -> bool:
    """Whether a node has a declared device under another name, as with MIG, or hands it out through claims."""
    vendor = _vendor(resource)
    drivers = (
        f".{get_path(one, 'spec', 'driver')}" for one in slices_of(node_objects) if get_path(one, "spec", "devices")
    )
    renamed = _of_vendor(offered, vendor).keys() - declared.keys()
    return bool(renamed) or any(driver.endswith(f".{vendor}") for driver in drivers)


def new_devices(declared: Resources, nodes: Sequence[SimNode]) -> Resources:
    """What a new node will offer, going by `nodes`. A vendor's resources are taken together, from one kind of node."""
    names = set(declared).union(*(node.allocatable for node in nodes), *(node.api_node.capacity for node in nodes))
    if not (names := names.difference(MACHINE_RESOURCES)):
        return {}
    # A device that has failed leaves a node's allocatable, but stays in its capacity.
    installed = [larger(node.allocatable, node.api_node.capacity) for node in nodes]
    devices: Resources = {}
    for vendor in sorted(set(map(_vendor, names))):
        promised = _of_vendor(declared, vendor)
        mentions = sum(any(_vendor(name) == vendor for name in resources) for resources in installed)
        if promised or 2 * mentions >= len(nodes):
            devices |= _most_common([_of_vendor(resources, vendor) for resources in installed], promised)
    if len(nodes) == 1:
        # One node without its devices is broken. If the next comes without them too, the pool has none.
        for name in names & declared.keys() - devices.keys():
            if not is_offered_otherwise(name, declared, installed[0], nodes[0].node_objects):
                devices[name] = declared[name]
    return devices


def _most_common(offers: Iterable[Resources], promised: Resources) -> Resources:
    """Of those that are not empty. A tie goes to what the pool declares, and then to the larger."""
    votes = Counter(tuple(sorted(offer.items())) for offer in offers if offer)
    best = max(votes, key=lambda offer: (votes[offer], dict(offer) == promised, sum(dict(offer).values())), default=())
    return dict(best)


class DeviceClasses:
    """Counts the devices that pods can ask for as a resource: by a class's `extendedResourceName`, or by its own."""

    def __init__(self, snapshot: Snapshot, pods: Iterable[Pod]) -> None:
        """Every class has a resource of its own name, so only those are counted that one of `pods` asks for."""
        # Where two classes have one name, Kubernetes takes the newer.
        classes = sorted(
            snapshot.of(kinds.DEVICE_CLASS).values(), key=lambda one: one["metadata"].get("creationTimestamp", "")
        )
        served = {name: one for one in classes if (name := get_path(one, "spec", "extendedResourceName"))}
        self.serve_resources = bool(served)
        """Whether a class has an `extendedResourceName`."""
        if classes:
            asked = {name for template in {pod.template for pod in pods} for name in template.requests}
            served |= {name: one for one in classes if (name := _IMPLICIT + one["metadata"]["name"]) in asked}
        self._tests = {name: read_selectors(one.get("spec", {})).tests for name, one in served.items()}
        self._claimed = set(_claimed_devices(snapshot)) if self._tests else set()

    def needed_by(self, template: PodTemplate) -> bool:
        """Whether the scheduler may have to allocate devices for the pod."""
        return bool(template.spec.get("resourceClaims") or self._tests.keys() & template.requests.keys())

    def with_resources(self, node: Node, node_objects: NodeObjects) -> tuple[Node, tuple[str, ...]]:
        """The node as if a device plugin offered those devices, and the names of the resources so counted.

        Where a plugin really offers a resource, its count stands.
        """
        if not self._tests:
            return node, ()
        capacity, free = self.count(node_objects, without=[name for name, have in node.allocatable.items() if have])
        return node.with_resources(capacity=capacity, allocatable=free) if capacity else node, tuple(sorted(capacity))

    def count(self, node_objects: NodeObjects, *, without: Collection[str]) -> tuple[Resources, Resources]:
        """Of each resource: how many devices there are, and how many of them no ordinary claim holds."""
        capacity: Resources = {}
        free: Resources = {}
        for driver, pool, device in current_devices(slices_of(node_objects)) if self._tests else ():
            for name, tests in self._tests.items():
                if name not in without and passes(tests, driver, device):
                    capacity[name] = capacity.get(name, 0) + 1
                    free[name] = free.get(name, 0) + ((driver, pool, device.get("name")) not in self._claimed)
        return capacity, free


def _claimed_devices(snapshot: Snapshot) -> Iterator[tuple[str, str, str]]:
    """Those held by ordinary claims. The others show in their pods' requests."""
    for claim in snapshot.of(kinds.RESOURCE_CLAIM).values():
        if annotations_of(claim).get(_EXTENDED_CLAIM) != "true":
            for result in get_path(claim, "status", "allocation", "devices", "results", default=()):
                if not result.get("adminAccess"):
                    yield result.get("driver"), result.get("pool"), result.get("device")
