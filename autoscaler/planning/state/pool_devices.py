"""Which devices (DRA) a pool's next node will publish, and what to remember of that for when the pool is empty.

For each driver we go by the siblings, else by the memory of the pool's last node, else by its declaration. Nodes that
never publish a driver's devices overrule all three, for pauses that grow, or we would buy such nodes for ever.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.devices import (
    MEMORY_VERSION,
    DriverMemory,
    NodeMemory,
    pack_slices,
    slice_specs,
    unpack_slices,
)
from autoscaler.model.kinds import PREFIX, Obj
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.planning.state.constraints import canonical
from autoscaler.planning.state.device_selectors import DECLARED, current_pools, passes, read_selectors, slices_of
from autoscaler.planning.state.siblings import ONE_ORDER, Sibling, Siblings, provision_deadline
from autoscaler.planning.state.sim_nodes import SimNode

Specs = dict[str, list[Obj]]
"""Those of one node's ResourceSlices, by driver."""

# One node without its devices is broken. If the next comes without them too, the pool has none.
_MOST_MISSES = 2
_FIRST_PAUSE, _PAUSE_FACTOR = 6 * 3600, 4
_MOST_DRIVERS = 8


def published(node: SimNode) -> Specs:
    """Only the drivers that have some device there."""
    specs: Specs = defaultdict(list)
    for (driver, _), own in current_pools(slices_of(node.node_objects)).items():
        specs[driver] += own
    return {driver: own for driver, own in specs.items() if _count(own)}


def _count(specs: Iterable[Obj]) -> int:
    return sum(len(spec.get("devices", ())) for spec in specs)


def can_see_devices(snapshot: Snapshot) -> bool:
    """Without a DeviceClass no pod can have any, and without the slices we cannot tell that a node lacks them."""
    return bool(snapshot.of(kinds.DEVICE_CLASS)) and kinds.RESOURCE_SLICE not in snapshot.unreadable


def stored_memory(pool: Pool) -> NodeMemory:
    """Blank if the pool's machines or its declaration have changed since."""
    made_from = canonical((pool.machine_template, pool.instance_type, pool.capacity, pool.devices))
    blank = NodeMemory(version=MEMORY_VERSION, template=hashlib.blake2b(made_from, digest_size=6).hexdigest())
    stored = pool.memory
    return stored if stored and (stored.version, stored.template) == (blank.version, blank.template) else blank


class PoolDevices:
    def __init__(self, pool: Pool, siblings: Siblings, snapshot: Snapshot) -> None:
        self._pool, self._snapshot = pool, snapshot
        self._declared = slice_specs(pool.devices)
        # Where another zone is declared otherwise, this one's own declaration holds.
        alike = [one for one in siblings.wide_sample if not pool.devices or one.pool.devices == pool.devices]
        self._offers = [(sibling, published(sibling.node)) for sibling in alike]
        self._own = [(sibling, specs) for sibling, specs in self._offers if sibling.pool is pool]
        stored = stored_memory(pool).drivers
        drivers = sorted({*self._declared, *stored}.union(*(specs for _, specs in self._offers)))
        self._memory = {driver: self._learn(driver, stored.get(driver, DriverMemory())) for driver in drivers}

    @property
    def memory(self) -> dict[str, DriverMemory]:
        """The stored one, with what the pool's nodes show now."""
        known = [(driver, memory) for driver, memory in self._memory.items() if memory != DriverMemory()]
        return dict(known[:_MOST_DRIVERS])

    @property
    def expected(self) -> Specs:
        found = {driver: self._expected(driver) for driver in self._memory if not self._is_doubted(driver)}
        return {driver: specs for driver, specs in found.items() if specs}

    def notices(self) -> Iterator[Notice]:
        """Where the declaration is wrong, or is why pods buy nothing."""
        for driver in self._memory:
            declared, real = _count(self._declared.get(driver, ())), _count(self._real(driver))
            if self._is_doubted(driver):
                until = self._memory[driver].until
                when = f"until {format_time(until)}" if until > self._snapshot.taken_at else "while they are there"
                message = (
                    f"its latest nodes never published devices of driver {driver}, so none are expected {when}. "
                    f"Once the driver works, change annotation {PREFIX}devices to try again"
                )
            elif declared and real and declared != real:
                message = f"it declares {declared} devices of driver {driver}, but plans follow its nodes' {real}"
            elif declared and not real and can_see_devices(self._snapshot) and not self._has_a_class(driver):
                message = (
                    f"no DeviceClass selects the devices of driver {driver} in annotation {PREFIX}devices. "
                    "Check the driver's name, and declare the attributes that its class reads"
                )
            else:
                continue
            yield Notice(self._pool.object_name, message)

    def _has_a_class(self, driver: str) -> bool:
        classes = [read_selectors(one.get("spec", {})) for one in self._snapshot.of(kinds.DEVICE_CLASS).values()]
        devices = [device for spec in self._declared[driver] for device in spec["devices"]]
        return any(passes(selector.tests, driver, device) for selector in classes for device in devices)

    def _expected(self, driver: str) -> list[Obj]:
        return self._real(driver) or [_marked(spec) for spec in self._declared.get(driver, ())]

    def _real(self, driver: str) -> list[Obj]:
        return _fullest(self._offers, driver) or unpack_slices(self._memory[driver].slices)

    def _is_doubted(self, driver: str) -> bool:
        memory = self._memory[driver]
        return self._snapshot.taken_at < memory.until or len(self._lacking(driver, memory.seen)) >= _MOST_MISSES

    def _lacking(self, driver: str, seen: float) -> list[Sibling]:
        """The nodes that are newer than any that had its devices, and whose time to publish them is up.

        A node that has had them does not count when its driver restarts, or is evicted before the node goes.
        """
        if not can_see_devices(self._snapshot):
            return []
        later = (one for one, specs in self._own if driver not in specs and one.created > seen + ONE_ORDER)
        return [one for one in later if self._snapshot.taken_at > provision_deadline(one.node.api_node, self._pool)]

    def _learn(self, driver: str, memory: DriverMemory) -> DriverMemory:
        """It changes about once for each order, because each change is a write."""
        if having := [sibling for sibling, specs in self._own if driver in specs]:
            specs, newest = _fullest(self._own, driver), max(having[0].created, memory.seen)
            if newest > memory.seen + ONE_ORDER or not memory.devices:
                memory = DriverMemory(slices=pack_slices(specs), devices=_count(specs), seen=newest)
            elif _count(specs) > memory.devices:
                memory = replace(memory, slices=pack_slices(specs), devices=_count(specs))
        lacking = (sibling.node.api_node for sibling in self._lacking(driver, memory.seen))
        if missed := [node for node in lacking if node.created > memory.missed]:
            last = max(missed, key=lambda node: node.created)
            memory = replace(memory, misses=memory.misses + len(missed), missed=last.created)
            # Nodes that were ordered before a pause began do not lengthen it.
            if memory.misses >= _MOST_MISSES and memory.missed >= memory.until:
                pause = _FIRST_PAUSE * _PAUSE_FACTOR ** max(0, min(memory.pauses, 6))
                until = provision_deadline(last, self._pool) + pause
                memory = replace(memory, pauses=memory.pauses + 1, until=until)
        return memory


def _fullest(offers: Sequence[tuple[Sibling, Mapping[str, list[Obj]]]], driver: str) -> list[Obj]:
    """Those of the node with the most devices: a driver withdraws the ones that fail."""
    return max((specs[driver] for _, specs in offers if driver in specs), key=_count, default=[])


def _marked(spec: Obj) -> Obj:
    mark = {DECLARED: {"bool": True}}
    return spec | {"devices": [device | {"attributes": device["attributes"] | mark} for device in spec["devices"]]}
