"""What the planner needs to know of device claims (DRA): which are alike, and how many devices they take.

For the packer, the devices that a request can use are one more made-up resource. Requests overlap, as "any card" and
"a large card" do. So each is also charged to every wider one, and to all that it competes with taken together.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.factory.claims import device_wishes
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import Resources, total
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.device_selectors import (
    DeviceTest,
    NodeObjects,
    current_devices,
    passes,
    read_selectors,
    slices_of,
)
from autoscaler.planning.state.sim_nodes import SimNode

DEVICES = "devices/"
"""The prefix of the made-up resources."""
# What a device counts as if many claims can have a part of it. No node runs more pods.
_SHAREABLE = 256
_MANY_CLAIMS = "allowMultipleAllocations"
_HARD_TO_COUNT = ("consumesCounters", _MANY_CLAIMS, "taints")

_Filter = frozenset[frozenset[DeviceTest]]
"""Takes a device that passes all tests of any one member."""


class _Device(NamedTuple):
    passed: _Filter
    name: tuple[str, str, str | None]
    """With its driver and pool."""
    is_shareable: bool


class Wish(NamedTuple):
    """A claim that is still to be allocated."""

    entry: str
    """Its name in the pod's `resourceClaims`."""
    spec: Obj
    key: str = ""
    """Only if the pod names it outright, as other pods may."""


class PodClaims(NamedTuple):
    wishes: Sequence[Wish] = ()
    settled: Sequence[Obj] = ()
    """The other entries. Their claims are allocated, being deleted or missing."""


def _requests(spec: Obj) -> list[list[Obj]]:
    """Each request as its alternatives."""
    requests = get_path(spec, "devices", "requests", default=())
    return [request.get("firstAvailable") or [request.get("exactly", {})] for request in requests]


class DeviceClaims:
    def __init__(self, snapshot: Snapshot, pending: Iterable[Pod], nodes: Iterable[SimNode]) -> None:
        """`nodes` show every kind of device that a node may have."""
        self._snapshot, self._pending, self._nodes = snapshot, pending, nodes
        self._claims, self._classes = snapshot.of(kinds.RESOURCE_CLAIM), snapshot.of(kinds.DEVICE_CLASS)
        self._of: dict[tuple[PodTemplate, bool], PodClaims] = {}
        self._requests: dict[PodTemplate, Resources] = {}
        self._by_node: dict[str, tuple[NodeObjects, list[_Device]]] = {}
        self._charges: dict[_Filter, list[str]] = {}
        self._counted: dict[str, _Filter] = {}
        """The made-up resources that have been named so far."""

    def of(self, pod: Pod) -> PodClaims:
        if "resourceClaims" not in pod.template.spec:
            return PodClaims()
        # A daemon of a node that is yet to come is a copy of a live pod, whose claims it does not get.
        key = pod.template, pod.template.is_daemon and pod.key not in self._snapshot.pods
        if key not in self._of:
            self._of[key] = self._resolve(*key)
        return self._of[key]

    def _resolve(self, template: PodTemplate, is_copy: bool) -> PodClaims:
        made = {} if is_copy else {each.get("name"): each.get("resourceClaimName") for each in template.claim_statuses}
        from_templates = device_wishes(self._snapshot, template)
        wishes, settled = [], []
        for entry in template.spec["resourceClaims"]:
            name, named = entry.get("name", ""), entry.get("resourceClaimName")
            claim_name = named or made.get(name)
            claim = self._claims.get(key := f"{template.namespace}/{claim_name}") if claim_name else None
            if claim and not get_path(claim, "status", "allocation") and "deletionTimestamp" not in claim["metadata"]:
                wishes.append(Wish(name, claim.get("spec", {}), key if named else ""))
            elif not claim and name in from_templates:
                wishes.append(Wish(name, from_templates[name]))
            else:
                settled.append({"name": name, "resourceClaimName": claim_name} if claim_name else entry)
        return PodClaims(wishes, settled)

    def likeness(self, pod: Pod) -> list[object]:
        """Equal for pods whose claims allow the same nodes, such as the replicas of a Deployment."""
        wishes, settled = self.of(pod)
        own = [wish.key if self._is_shared(wish) else wish.spec for wish in wishes]
        return [*own, *((pod.template.namespace, entry) for entry in settled)]

    def size(self, pod: Pod) -> Resources:
        """Of the claims that it has to itself."""
        return total(self._size(wish.spec) for wish in self.of(pod).wishes if not self._is_shared(wish))

    def shared(self, pod: Pod) -> dict[str, Resources]:
        """The size of each claim that ties it to one node with other pending pods."""
        wishes = (wish for wish in self.of(pod).wishes if self._is_shared(wish))
        return {wish.key: self._size(wish.spec) for wish in wishes if not self.network_slice(wish.spec)}

    def requests(self, template: PodTemplate) -> Resources:
        """All that a new pod of the template takes on a node, with the devices that it has to itself."""
        if "resourceClaims" not in template.spec:
            return template.requests
        if template not in self._requests:
            wishes = self._resolve(template, is_copy=True).wishes
            devices = total(self._size(wish.spec) for wish in wishes if not self._is_shared(wish))
            self._requests[template] = template.requests | devices
        return self._requests[template]

    def resources_of(self, pods: Iterable[Pod]) -> list[str]:
        """The names in their `requests`."""
        return sorted({name for template in {pod.template for pod in pods} for name in self.requests(template)})

    def room(self, node: SimNode, resources: Iterable[str], *, all_free: bool = False) -> Resources:
        """The node's room, with the made-up ones among `resources`. With `all_free`, as if no claim were allocated."""
        if not (self._counted and (counted := self._counted.keys() & resources)):
            return node.room
        free: Counter[_Filter] = Counter()
        for passed, name, is_shareable in self._devices(node):
            if is_shareable or all_free or name not in self._taken:
                free[passed] += _SHAREABLE if is_shareable else 1
        wishes = {wish.key or (pod.key, wish.entry): wish for pod in node.pods for wish in self.of(pod).wishes}
        wanted = total(self._size(wish.spec) for wish in wishes.values())
        return node.room | {
            name: max(0, sum(n for passed, n in free.items() if passed & self._counted[name]) - wanted.get(name, 0))
            for name in counted
        }

    def _devices(self, node: SimNode) -> list[_Device]:
        known = self._by_node.get(node.name)
        if known is None or known[0] != node.node_objects:
            devices = [
                _Device(self._passed(driver, one), (driver, pool, one.get("name")), bool(one.get(_MANY_CLAIMS)))
                for driver, pool, one in current_devices(slices_of(node.node_objects))
            ]
            known = self._by_node[node.name] = node.node_objects, devices
        return known[1]

    def is_countable(self, pod: Pod, node: SimNode) -> bool:
        """Whether `size` and `room` tell exactly how many such pods the node has devices for."""
        for wish in self.of(pod).wishes:
            if get_path(wish.spec, "devices", "constraints"):
                return False
            for first, *others in _requests(wish.spec):
                is_whole = read_selectors(self._class_spec(first), first).is_whole
                if others or not is_whole or "count" not in first or first.get("adminAccess") or "capacity" in first:
                    return False
        devices = current_devices(slices_of(node.node_objects))
        return not any(device.get(field) for _, _, device in devices for field in _HARD_TO_COUNT)

    def network_slice(self, spec: Obj) -> Obj | None:
        """If only devices that belong to no one node can serve the claim: the spec of a slice that has some."""
        found = None
        for wanted in map(self._filter, _requests(spec)):
            found = next((one for passed, one in self._on_the_network.items() if passed & wanted), None)
            if not found or found.get("perDeviceNodeSelection") or any(each & wanted for each in self._on_nodes):
                return None
        return found

    @cached_property
    def network_slices(self) -> list[Obj]:
        slices = self._snapshot.of(kinds.RESOURCE_SLICE).values()
        return [one for one in slices if not get_path(one, "spec", "nodeName")]

    @cached_property
    def allocated(self) -> dict[tuple[str, str], list[Obj]]:
        """The results of the cluster's own allocations, by driver and pool."""
        results = defaultdict(list)
        for claim in self._claims.values():
            for result in get_path(claim, "status", "allocation", "devices", "results", default=()):
                results[result.get("driver", ""), result.get("pool", "")].append(result)
        return dict(results)

    @cached_property
    def _taken(self) -> set[tuple[str, str, str | None]]:
        results = ((pool, result) for pool, own in self.allocated.items() for result in own)
        return {(*pool, result.get("device")) for pool, result in results if not result.get("adminAccess")}

    @cached_property
    def _users(self) -> Counter[str]:
        return Counter(key for pod in self._pending for key in {wish.key for wish in self.of(pod).wishes} if key)

    def _is_shared(self, wish: Wish) -> bool:
        return bool(wish.key) and self._users[wish.key] > 1

    def _class_spec(self, request: Obj) -> Obj:
        return dict(get_path(self._classes.get(request.get("deviceClassName", "")), "spec", default={}))

    def _filter(self, alternatives: Iterable[Obj]) -> _Filter:
        return frozenset(read_selectors(self._class_spec(request), request).tests for request in alternatives)

    def _size(self, spec: Obj) -> Resources:
        """The least that the claim can take. One that asks for all devices takes at least one."""
        size: Counter[str] = Counter()
        for alternatives in _requests(spec):
            count = min(0 if request.get("adminAccess") else request.get("count", 1) for request in alternatives)
            size.update(dict.fromkeys(self._charged_to(self._filter(alternatives)), count))
        return dict(+size)

    def _charged_to(self, wanted: _Filter) -> list[str]:
        if wanted not in self._charges:
            self._charges[wanted] = []
            if not any(passed & wanted for passed in self._on_the_network):
                for wider in self._wider(wanted):
                    self._counted[name := f"{DEVICES}{sorted(map(sorted, wider))}"] = wider
                    self._charges[wanted].append(name)
        return self._charges[wanted]

    def _wider(self, wanted: _Filter) -> Iterator[_Filter]:
        """Itself, each filter that takes all of its devices, and the union of those that it competes with."""
        yield wanted
        if own := [passed for passed in self._on_nodes if passed & wanted]:
            yield from (other for other in self._filters if all(passed & other for passed in own))
            rivals, links = wanted, self._on_nodes | self._filters
            while (more := rivals.union(*(link for link in links if link & rivals))) > rivals:
                rivals = more
            yield rivals

    @cached_property
    def _filters(self) -> set[_Filter]:
        """Of all requests that any pod can make."""
        templates = self._snapshot.of(kinds.RESOURCE_CLAIM_TEMPLATE).values()
        specs = [get_path(one, "spec", "spec") for one in templates]
        specs += [one.get("spec") for one in self._claims.values()]
        return {self._filter(request) for spec in specs for request in _requests(spec)}

    @cached_property
    def _all_tests(self) -> _Filter:
        return frozenset(tests for wanted in self._filters for tests in wanted)

    def _passed(self, driver: str, device: Obj) -> _Filter:
        return frozenset(tests for tests in self._all_tests if passes(tests, driver, device))

    @cached_property
    def _on_nodes(self) -> set[_Filter]:
        """What each kind of device passes."""
        return {device.passed for node in self._nodes for device in self._devices(node)}

    @cached_property
    def _on_the_network(self) -> dict[_Filter, Obj]:
        """The same, with the spec of a slice that has such a device."""
        return {
            self._passed(driver, device): one["spec"]
            for one in self.network_slices
            for driver, _, device in current_devices([one])
        }
