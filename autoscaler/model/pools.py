"""Pools and machines, in terms that hold for any machine provider."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

from autoscaler.model.capacity_types import places_of
from autoscaler.model.devices import DeviceGroup, NodeMemory
from autoscaler.model.kinds import ZONE, Obj
from autoscaler.model.quantities import Resources
from autoscaler.model.reasons import Reason

Load = dict[str, int]
"""The pods that one machine was bought for: how many of each class, by a stable class id."""


class MachineState(StrEnum):
    ARRIVING = "Arriving"
    """Ordered and still expected, with or without a Node. The only state that counts as room to come."""
    RUNNING = "Running"
    UNHEALTHY = "Unhealthy"
    """It ran once, and is not healthy now."""
    FAILING = "Failing"
    """The cloud refuses to create it, or it is overdue."""
    FAILED = "Failed"
    """The provider has given up on it. It still fills a place in the pool's size."""
    LEAVING = "Leaving"
    """Named for deletion, or being deleted. It no longer fills a place in the pool's size."""


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    state: MachineState
    uid: str = ""
    node: str = ""
    """The Node's name, which may be known before the Node exists."""
    created: float = 0.0
    outdated: bool = False
    """Made from an older template of the pool, so it says nothing about new machines."""
    keep: Reason | None = None
    """Why the provider cannot be relied on to remove exactly this machine."""


class OperatorTerms(msgspec.Struct, frozen=True, kw_only=True):
    """A pool without all that the cluster's owner can write about it. Caps are counted by these too."""

    price: float
    prepaid: int
    capacity: Resources
    price_of_unusable_pools: float = 0.0
    """Per hour, and the same in every pool: what those pools cost that a fault keeps out of plans."""


class Pool(msgspec.Struct, frozen=True, kw_only=True):
    """A place where one machine type is ordered in one zone."""

    name: str
    capacity: Resources
    """Millicores of `cpu`, bytes of `memory`, `pods`, and any other resource."""
    price: float
    max_size: int
    min_size: int = 0
    size: int = 0
    """How many machines are ordered. Those beyond `machines` count as on their way."""
    machines: tuple[Machine, ...] = ()
    price_is_estimate: bool = False
    priority: int = 0
    prepaid: int = 0
    """How many of its machines are paid for, whether they run or not."""
    capacity_type: str = ""
    """`spot` or `on-demand`. Empty counts as the latter."""
    instance_type: str = ""
    zone: str = ""
    reserved: Resources = {}
    labels: dict[str, str] = {}
    """All labels of a new node but its host name, well-known ones included."""
    taints: tuple[Obj, ...] = ()
    startup_taints: tuple[str, ...] = ()
    volume_limits: dict[str, int] = {}
    devices: tuple[DeviceGroup, ...] = ()
    """What its nodes publish in ResourceSlices."""
    machine_template: str = ""
    """The name of what its machines are made from. When that changes, so may their devices."""
    memory: NodeMemory | None = None
    """What its last nodes had, as the daemon has stored it."""
    loads: tuple[Load, ...] = ()
    """What the latest machines were bought for, so that a new process finds the same packing and buys no more."""
    no_growth: Reason | None = None
    no_shrink: Reason | None = None
    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    unneeded_time: float | None = None
    unready_time: float | None = None
    provision_time: float | None = None
    resource_version: str = ""
    backoff_code: str = ""
    """If `no_growth` is a backoff: the error code behind it, such as `ResourceExhausted`."""
    gang_backoffs: dict[str, Reason] = {}
    """The gangs that have given back machines of this pool lately. No pool sells them any for now."""
    disruption_window: str = ""
    disruption_budget: str = ""
    """Both as the annotations of those names have them. A value that cannot be read stops moves."""
    operator_terms: OperatorTerms | None = None
    """None if no cap is set, or if the provider lets the owner write nothing."""
    kind: str = "Pool"
    """The kind of the provider's object that declares the pool."""
    types: tuple[str, ...] = ()
    """Patterns of the machine types for which this pool may be cloned."""
    pattern: str = ""
    """For such a pool its own name, and for a clone that of its pattern. They all share one `max_size`."""
    is_offer: bool = False
    """Whether it is a clone that has yet to be made."""

    @property
    def is_clone(self) -> bool:
        return self.pattern not in ("", self.name)

    @property
    def places(self) -> list[str]:
        """Its zone and region, as price lists name them."""
        return places_of({ZONE: self.zone, **self.labels})

    @property
    def object_name(self) -> str:
        """How a Notice names the pool, so that a user knows which object to correct."""
        return f"{self.kind} {self.name}"


def declared_room(pool: Pool) -> Resources:
    """What a new node should offer to pods, going by the pool alone."""
    return {name: max(0, amount - pool.reserved.get(name, 0)) for name, amount in pool.capacity.items()}


def machines_by_node(pools: Iterable[Pool]) -> dict[str, tuple[Pool, Machine]]:
    """Node names can be reused, and then the newest machine has the name."""
    pairs = [(pool, machine) for pool in pools for machine in pool.machines if machine.node]
    return {machine.node: (pool, machine) for pool, machine in sorted(pairs, key=lambda pair: pair[1].created)}
