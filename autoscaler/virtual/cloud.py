"""A plain cloud for the in-memory cluster: its pools are values, and its machines boot into Nodes.

It does as it is told and judges nothing. `MemoryProvider` is what a daemon sees of it.
"""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Self

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import CA_PREFIX, HOST, Obj
from autoscaler.model.nodes import taints_of
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import format_resources
from autoscaler.providers.state import EMPTY, Order, PoolState
from autoscaler.virtual.kubelets import Kubelets, csi_node, with_condition
from autoscaler.virtual.objects import make
from autoscaler.virtual.store import ObjectStore
from autoscaler.virtual.work_queue import WorkQueue

STARTUP_TAINT = {"key": f"startup-taint.{CA_PREFIX}booting", "effect": "NoSchedule"}


@dataclass(frozen=True, kw_only=True)
class CloudPace:
    """Seconds. Where there are two, each machine or pod takes a random time between them."""

    boot: tuple[float, float] = (100.0, 200.0)
    """From a machine's order until its Node registers."""
    startup: float = 25.0
    """From then until the Node loses its startup taint."""
    delete: tuple[float, float] = (20.0, 40.0)
    pod_start: tuple[float, float] = (2.0, 10.0)


class CloudPhase(Enum):
    REFUSED = auto()
    BOOTING = auto()
    STARTING = auto()
    """Its Node has registered, and still has the startup taint."""
    RUNNING = auto()
    DELETING = auto()


class CloudError(NamedTuple):
    code: str
    message: str


@dataclass(eq=False, kw_only=True)
class CloudMachine:
    name: str
    node: str
    made_from: Pool
    """The pool as it was declared when the machine was ordered."""
    created: float
    order: Order | None
    """As it was placed. None for a machine that was there from the start."""
    phase: CloudPhase = CloudPhase.BOOTING
    phase_ends: float = 0.0
    refusal: CloudError | None = None
    plan: str = ""
    """The plan that a daemon has noted on it."""


@dataclass(eq=False, kw_only=True)
class CloudPool:
    declared: Pool
    """What its machines are like, and its limits. Its `size` and `machines` are not read."""
    most_leaving: int
    """How many of its machines may be in deletion at once."""
    state: PoolState = EMPTY
    is_sold_out: bool = False
    machines: dict[str, CloudMachine] = field(default_factory=dict)
    """Oldest first."""

    @property
    def size(self) -> int:
        return sum(machine.phase is not CloudPhase.DELETING for machine in self.machines.values())

    @property
    def billed(self) -> int:
        """A machine costs money from its order until it is gone, unless it was refused."""
        return sum(machine.refusal is None for machine in self.machines.values())


class Cloud:
    """Use it as an async context manager, which also runs the kubelets. It outlives any daemon."""

    def __init__(self, store: ObjectStore, pace: CloudPace | None = None, seed: int = 0) -> None:
        self.pools: dict[str, CloudPool] = {}
        self.listeners: list[Callable[[CloudPool], None]] = []
        """Each hears of every change to a pool or to one of its machines."""
        self._store, self._pace, self._random = store, pace or CloudPace(), random.Random(seed)
        self._machines: dict[str, CloudMachine] = {}
        self._step = WorkQueue("cloud", self._advance, workers=1)
        self._steps = self._step, Kubelets(store, self._pace.pod_start).step
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(step.run(), name=step.name) for step in self._steps]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.check()

    def check(self) -> None:
        """Raise if the cloud or the kubelets have failed."""
        for step in self._steps:
            if step.crashes:
                raise ClusterError(f"the in-memory cloud failed: {step.crashes[0]}")

    def put_pool(self, declared: Pool, *, most_leaving: int = 2) -> None:
        """Add a pool, or change the one of that name. Its machines stay as they were made."""
        pool = self.pools.setdefault(declared.name, CloudPool(declared=declared, most_leaving=most_leaving))
        pool.declared, pool.most_leaving = declared, most_leaving
        self._tell(pool)

    def delete_pool(self, name: str) -> None:
        """It must be empty."""
        self._tell(self.pools.pop(name))

    def add_running(self, name: str, count: int) -> None:
        """Give the pool machines that need no boot, as those of a cluster that is running already."""
        pool = self.pools[name]
        for _ in range(count):
            machine = self._new_machine(pool, order=None)
            self._register(machine)
            if machine.phase is CloudPhase.STARTING:
                self._finish_startup(machine)
        self._tell(pool)

    def set_sold_out(self, name: str, is_sold_out: bool) -> None:
        """While it is, the pool's new machines are refused. Those that are still wanted afterwards boot."""
        pool = self.pools[name]
        pool.is_sold_out = is_sold_out
        for machine in pool.machines.values():
            if machine.phase is CloudPhase.REFUSED:
                self._boot(pool, machine)
        self._tell(pool)

    def set_state(self, name: str, state: PoolState) -> None:
        self.pools[name].state = state
        self._tell(self.pools[name])

    def order(self, name: str, order: Order, state: PoolState) -> None:
        """Make the order's machines and store the pool's state, in one step."""
        pool = self.pools[name]
        for _ in range(order.count):
            self._boot(pool, self._new_machine(pool, order))
        self.set_state(name, state)

    def delete(self, name: str, machines: list[CloudMachine], state: PoolState) -> None:
        """Begin to delete these machines and store the pool's state, in one step. Their pods are not evicted first."""
        for machine in machines:
            self._enter(machine, CloudPhase.DELETING, self._random.uniform(*self._pace.delete))
            if machine.node in self._store.objects[kinds.NODE]:
                self._store.patch(kinds.NODE, machine.node, {"spec": {"unschedulable": True}})
        self.set_state(name, state)

    def note_plan(self, name: str, plan: str) -> None:
        """A machine that is gone is no error."""
        if machine := self._machines.get(name):
            machine.plan = plan
            self._tell(self.pools[machine.made_from.name])

    def _tell(self, pool: CloudPool) -> None:
        for listener in list(self.listeners):
            listener(pool)

    def _new_machine(self, pool: CloudPool, order: Order | None) -> CloudMachine:
        serial = f"{self._random.getrandbits(48):012x}"
        machine = CloudMachine(
            name=f"{pool.declared.name}-{serial}",
            node=f"vm-{serial}",
            made_from=pool.declared,
            created=self._store.clock.now(),
            order=order,
        )
        pool.machines[machine.name] = self._machines[machine.name] = machine
        return machine

    def _enter(self, machine: CloudMachine, phase: CloudPhase, seconds: float) -> None:
        machine.phase, machine.phase_ends = phase, self._store.clock.now() + seconds
        self._step.wake(machine.name)

    def _boot(self, pool: CloudPool, machine: CloudMachine) -> None:
        if pool.is_sold_out:
            machine.phase = CloudPhase.REFUSED
            machine.refusal = CloudError("ResourceExhausted", f"pool {pool.declared.name} is sold out")
        else:
            machine.refusal = None
            self._enter(machine, CloudPhase.BOOTING, self._random.uniform(*self._pace.boot))

    async def _advance(self, name: str) -> float | None:
        """End the machine's phase if its time is up, or else return the seconds until it is."""
        machine = self._machines.get(name)
        if machine is None or machine.phase in (CloudPhase.REFUSED, CloudPhase.RUNNING):
            return None
        if self._store.clock.now() < machine.phase_ends:
            return machine.phase_ends - self._store.clock.now()
        pool = self.pools[machine.made_from.name]
        if machine.phase is CloudPhase.BOOTING:
            self._register(machine)
        elif machine.phase is CloudPhase.STARTING:
            self._finish_startup(machine)
        else:
            del pool.machines[name], self._machines[name]
            if machine.node in self._store.objects[kinds.NODE]:
                self._store.delete(kinds.NODE, machine.node)
        self._tell(pool)
        return None

    def _register(self, machine: CloudMachine) -> None:
        try:
            node = self._store.create(kinds.NODE, _new_node(machine, self._store.timestamp()))
        except ApiError as error:
            machine.phase, machine.refusal = CloudPhase.REFUSED, CloudError("InvalidNode", str(error))
            return
        if limits := machine.made_from.volume_limits:
            self._store.create(kinds.CSI_NODE, csi_node(node, limits))
        self._enter(machine, CloudPhase.STARTING, self._pace.startup)

    def _finish_startup(self, machine: CloudMachine) -> None:
        machine.phase = CloudPhase.RUNNING
        if node := self._store.objects[kinds.NODE].get(machine.node):
            keys = (STARTUP_TAINT["key"], *machine.made_from.startup_taints)
            taints = [taint for taint in taints_of(node) if taint["key"] not in keys]
            self._store.patch(kinds.NODE, machine.node, {"spec": {"taints": taints}})


def _new_node(machine: CloudMachine, now: str) -> Obj:
    pool = machine.made_from
    return make(
        kinds.NODE,
        machine.node,
        meta={"labels": pool.labels | {HOST: machine.node}},
        spec={"providerID": f"memory://{machine.name}", "taints": [*pool.taints, STARTUP_TAINT]},
        status={
            "conditions": with_condition({}, "Ready", "True", "KubeletReady", now),
            "capacity": format_resources(pool.capacity),
            "allocatable": format_resources(declared_room(pool)),
        },
    )
