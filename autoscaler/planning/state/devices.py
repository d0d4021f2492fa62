"""Extended resources, such as GPUs: how many a node has, whether a device plugin or a DeviceClass serves them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.pods import PodTemplate
from autoscaler.model.quantities import Resources, larger
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.sim_nodes import SimNode

MACHINE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
"""Every node has these. All others count as devices here, huge pages included."""
_EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
_NOT_A_CONJUNCTION = re.compile(r"\|\||\?|!\s*\(")
_DRIVER_TEST = re.compile(r"""device\.driver\s*==\s*["']([^"']*)["']""")
_ATTRIBUTE_TEST = re.compile(r"""device\.attributes\[["']([^"']*)["']\]\.(\w+)\s*==\s*["']([^"']*)["']""")

NodeObjects = Sequence[tuple[Kind, Obj]]


def _vendor(resource: str) -> str:
    return resource.partition("/")[0]


def _of_vendor(resources: Resources, vendor: str) -> Resources:
    return {name: amount for name, amount in resources.items() if amount and _vendor(name) == vendor}


def slices_of(node_objects: NodeObjects) -> list[Obj]:
    return [node_object for kind, node_object in node_objects if kind is kinds.RESOURCE_SLICE]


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
    """Counts the devices that pods can ask for by a DeviceClass's `extendedResourceName`."""

    def __init__(self, snapshot: Snapshot) -> None:
        # Where two classes have one name, Kubernetes takes the newer.
        classes = sorted(
            snapshot.of(kinds.DEVICE_CLASS).values(), key=lambda one: one["metadata"].get("creationTimestamp", "")
        )
        self._tests = {name: _tests(one) for one in classes if (name := get_path(one, "spec", "extendedResourceName"))}
        self._claimed = set(_claimed_devices(snapshot)) if self._tests else set()

    @property
    def serve_resources(self) -> bool:
        return bool(self._tests)

    def needed_by(self, template: PodTemplate) -> bool:
        """Whether the scheduler may have to allocate devices for the pod."""
        return bool(template.spec.get("resourceClaims") or self._tests.keys() & template.requests.keys())

    def with_resources(self, node: Node, node_objects: NodeObjects) -> tuple[Node, tuple[str, ...]]:
        """The node as if a device plugin offered those devices, and the names of the resources so counted.

        Where a plugin really offers a resource, its count stands.
        """
        if not self._tests or not (slices := slices_of(node_objects)):
            return node, ()
        capacity: Counter[str] = Counter()
        free: Counter[str] = Counter()
        for driver, pool, device in _current_devices(slices):
            for name, tests in self._tests.items():
                if not node.allocatable.get(name) and all(_passes(test, driver, device) for test in tests):
                    capacity[name] += 1
                    free[name] += (driver, pool, device.get("name")) not in self._claimed
        return node.with_resources(capacity=capacity, allocatable=free), tuple(sorted(capacity))


def _claimed_devices(snapshot: Snapshot) -> Iterator[tuple[str, str, str]]:
    """Those held by ordinary claims. The others show in their pods' requests."""
    for claim in snapshot.of(kinds.RESOURCE_CLAIM).values():
        if annotations_of(claim).get(_EXTENDED_CLAIM) != "true":
            for result in get_path(claim, "status", "allocation", "devices", "results", default=()):
                if not result.get("adminAccess"):
                    yield result.get("driver"), result.get("pool"), result.get("device")


def _current_devices(slices: Iterable[Obj]) -> Iterator[tuple[str, str, Obj]]:
    """While a driver rewrites a pool of devices, only the slices of its highest generation count."""
    pools = defaultdict(list)
    for one in slices:
        pools[get_path(one, "spec", "driver", default=""), get_path(one, "spec", "pool", "name", default="")].append(
            one["spec"]
        )
    for (driver, pool), specs in pools.items():
        latest = max(get_path(spec, "pool", "generation", default=0) for spec in specs)
        for spec in specs:
            if get_path(spec, "pool", "generation", default=0) == latest:
                yield from ((driver, pool, device) for device in spec.get("devices", ()))


def _tests(device_class: Obj) -> list[str]:
    """The parts of the class's CEL selectors that must each hold."""
    expressions = (
        selector["cel"]["expression"] for selector in get_path(device_class, "spec", "selectors", default=())
    )
    return [part.strip() for text in expressions if not _NOT_A_CONJUNCTION.search(text) for part in text.split("&&")]


def _passes(test: str, driver: str, device: Obj) -> bool:
    """Understands a comparison of the driver or of a text attribute, which is what drivers ship. Any other passes."""
    if found := _DRIVER_TEST.fullmatch(test):
        return driver == found[1]
    if found := _ATTRIBUTE_TEST.fullmatch(test):
        domain, name, wanted = found.groups()
        names = [f"{domain}/{name}", name] if domain == driver else [f"{domain}/{name}"]
        return any(get_path(device, "attributes", one, "string") == wanted for one in names)
    return True
