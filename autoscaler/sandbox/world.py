"""What all the stand-ins share: the objects, the simulated cloud's machines, the clock and the pace."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass

from autoscaler.kube.client import Client
from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, controller_of, get_path
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.sandbox.faults import Faults, faults_of
from autoscaler.sandbox.stores import Store

NEWEST_MCM = "v0.62.1"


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


def real_cloud_pace() -> Pace:
    """The pace for virtual time, where waiting costs nothing."""
    return Pace(
        create=5, boot=(100, 200), startup=25, straggle=60, devices=20, delete=20, delete_spread=20, pod_start=(2, 10)
    )


@dataclass(kw_only=True)
class Vm:
    """A machine in the cloud. It boots and runs whether MCM is up or not."""

    node: str
    pool: str
    hardware: Obj
    """The MachineClass's nodeTemplate."""
    template: Obj
    """The Machine's."""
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


class World:
    def __init__(self, target: Client, control: Client, namespace: str, timing: Pace, seed: int) -> None:
        self.target, self.timing = target, timing
        self.clock = SkippingClock()
        self.random = random.Random(seed)
        self.mcm_version = NEWEST_MCM
        self.races = self.early_deletions = 0
        """How often a MachineSet could have acted before its lower count, and how often it did."""
        self.between_writes: set[str] = set()
        """The pools whose MachineDeployment step is waiting for a MachineSet to act."""
        self.throw_aways: set[str] = set()
        """The Machines that a set made beyond what its pool asked for at that time."""
        self.machine_added = False
        """Since the last check for overshoot."""
        self.next_freeze_check = 0.0
        self.vms: dict[str, Vm] = {}
        """By Node name."""
        self.marks: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By an object's uid: the clock's time of things that happened to it."""
        self.classes = Store(control, MACHINE_CLASS, namespace)
        self.pools = Store(control, MACHINE_DEPLOYMENT, namespace)
        self.sets = Store(control, MACHINE_SET, namespace, owner_name)
        self.machines = Store(control, MACHINE, namespace, owner_name)
        self.deployments = Store(control, kinds.DEPLOYMENT, namespace)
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

    def pool_of(self, machine: Obj) -> str:
        machine_set = self.sets.get(owner_name(machine))
        return owner_name(machine_set) if machine_set else str(kinds.labels_of(machine).get("name", ""))

    def machines_of(self, pool: str) -> list[Obj]:
        return [
            m for machine_set in self.sets.under(pool) for m in self.machines.under(machine_set["metadata"]["name"])
        ]

    def node_of(self, machine: Obj) -> Obj | None:
        return self.nodes.get(kinds.labels_of(machine).get("node", ""))

    def hardware_of(self, machine_spec: Obj) -> Obj:
        machine_class = self.classes.get(get_path(machine_spec, "class", "name", default=""))
        return dict(get_path(machine_class, "nodeTemplate", default={}))

    def faults(self, pool: str) -> Faults:
        return faults_of(self.pools.get(pool))
