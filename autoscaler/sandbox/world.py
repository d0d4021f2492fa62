"""What all the stand-ins share: the objects, the simulated cloud's machines, the clock and the pace."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from autoscaler.kube.client import Client
from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, controller_of, get_path
from autoscaler.sandbox.faults import Faults, faults_of
from autoscaler.sandbox.stores import Store


@dataclass(kw_only=True)
class Pace:
    """Seconds, unless it says otherwise. Changes take effect at once."""

    create: float = 0.2
    """The cloud call that makes a machine, or refuses to."""
    boot: tuple[float, float] = (0.3, 1.2)
    """From then until its Node registers: a random time in this range."""
    startup: float = 1.5
    """How long the startup taint stands."""
    straggle: float = 1.0
    """One Node in four registers up to this much later, and one in four keeps its startup taint that much longer."""
    devices: float = 0.3
    """From then until GPUs and other extended resources appear."""
    delete: float = 1.0
    """From the end of a Machine's drain until it is gone. A real MCM takes 20 to 40 seconds."""
    delete_spread: float = 0.0
    """Each Machine takes a random time longer, up to this."""
    pod_start: tuple[float, float] = (0.0, 0.0)
    """From a pod's binding until it runs: a random time in this range."""
    update: float = 0.3
    """How long a drained node takes to update itself in place."""
    early_deletion: float = 0.1
    """The share of removals in which a MachineSet acts on a new time stamp before its lower count arrives."""
    write_gap: float = 0.0
    """A pause after each write by which a MachineDeployment reaches its MachineSet. The set is free to act in it."""
    cache_lag: float = 0.2
    """How much later than a change of the replicas Cluster API sees that a Machine is marked or deleted."""


def real_cloud_pace() -> Pace:
    """The pace for virtual time, where waiting costs nothing."""
    return Pace(
        create=5, boot=(100, 200), startup=25, straggle=60, devices=20, delete=20, delete_spread=20, pod_start=(2, 10)
    )


@dataclass(kw_only=True)
class Vm:
    """A machine in the cloud. It boots and runs whether its provider is up or not."""

    node: str
    pool: str
    hardware: Obj
    """In the form of a MachineClass's nodeTemplate."""
    template: Obj
    """The labels and taints with which its Node registers."""
    created: float
    boot: float
    straggle: float
    """How much longer than usual its startup taint stands."""
    registered: float | None = None
    started: bool = False
    has_published: bool = False
    """Its ResourceSlices."""
    updating_since: float | None = None


class SkippingClock:
    """Runs with the event loop, and can skip. It decides timeouts only: the timestamps in objects do not skip."""

    def __init__(self) -> None:
        self.skipped = 0.0

    def now(self) -> float:
        return asyncio.get_running_loop().time() + self.skipped

    def left(self, since: float, duration: float) -> float:
        return max(0.0, since + duration - self.now())


def owner_name(obj: Obj) -> str:
    return str((controller_of(obj) or {}).get("name", ""))


def _host(pod: Obj) -> str:
    return str(get_path(pod, "spec", "nodeName", default=""))


class World(ABC):
    startup_taint: ClassVar[Obj | None]
    """What a new node has until it is fit for pods. Without one, it is not ready until then."""
    kubelet_reserves: ClassVar[dict[str, str]]

    def __init__(
        self, target: Client, control: Client, namespace: str, timing: Pace, seed: int, machinery: Sequence[Kind]
    ) -> None:
        """`machinery` are the provider's kinds of a pool, a set and a machine."""
        self.target, self.timing = target, timing
        self.clock = SkippingClock()
        self.random = random.Random(seed)
        self.throw_aways: set[str] = set()
        """The Machines that a set made beyond what its pool asked for at that time."""
        self.vms: dict[str, Vm] = {}
        """By Node name."""
        self.marks: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By an object's uid: the clock's time of things that happened to it."""
        pool_kind, set_kind, machine_kind = machinery
        self.pools = Store(control, pool_kind, namespace)
        self.sets = Store(control, set_kind, namespace, owner_name)
        self.machines = Store(control, machine_kind, namespace, owner_name)
        self.nodes = Store(target, kinds.NODE)
        self.pods = Store(target, kinds.POD, group=_host)
        self.claims = Store(target, kinds.CLAIM)
        self.volumes = Store(target, kinds.VOLUME)
        self.storage_classes = Store(target, kinds.STORAGE_CLASS)
        for store in (self.machines, self.pods):
            store.on_gone.append(self._drop_marks)

    def _drop_marks(self, obj: Obj) -> None:
        self.marks.pop(obj["metadata"]["uid"], None)

    @property
    def stores(self) -> list[Store]:
        return [value for value in vars(self).values() if isinstance(value, Store)]

    def since(self, obj: Obj, event: str) -> float:
        """When the event was first mentioned for this object."""
        return self.marks[obj["metadata"]["uid"]].setdefault(event, self.clock.now())

    def left(self, obj: Obj, event: str, duration: float) -> float:
        return self.clock.left(self.since(obj, event), duration)

    def forget(self, obj: Obj, event: str) -> None:
        self.marks[obj["metadata"]["uid"]].pop(event, None)

    @abstractmethod
    def node_name_of(self, machine: Obj) -> str:
        """As far as the Machine says."""

    @abstractmethod
    def hardware_of_pool(self, pool: Obj) -> Obj:
        """In the form of a MachineClass's nodeTemplate."""

    @abstractmethod
    def phase_of(self, machine: Obj) -> str: ...

    @abstractmethod
    def is_running(self, machine: Obj) -> bool:
        """Whether its node is fit for pods, and it is not being deleted."""

    @abstractmethod
    def refusal_of(self, machine: Obj) -> str:
        """The cloud's words, if it has refused the machine."""

    def node_of(self, machine: Obj) -> Obj | None:
        return self.nodes.get(self.node_name_of(machine))

    def pool_of(self, machine: Obj) -> str:
        machine_set = self.sets.get(owner_name(machine))
        return (
            (owner_name(machine_set) or owner_name(machine))
            if machine_set
            else kinds.labels_of(machine).get("name", "")
        )

    def machines_of(self, pool: str) -> list[Obj]:
        return [
            m for machine_set in self.sets.under(pool) for m in self.machines.under(machine_set["metadata"]["name"])
        ]

    def faults(self, pool: str) -> Faults:
        return faults_of(self.pools.get(pool))
