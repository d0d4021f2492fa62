"""A record of Machines made and deleted, changes of replicas, freezes and evictions, for checks afterwards."""

from dataclasses import dataclass

from autoscaler.model.kinds import Obj, condition_of, get_path, key_of
from autoscaler.sandbox.mcm.terms import is_frozen, replicas_of
from autoscaler.sandbox.pods import workload_on
from autoscaler.sandbox.world import World, owner_name
from autoscaler.virtual.loop import running_clock
from autoscaler.virtual.objects import is_deleting, name_of


@dataclass(frozen=True, kw_only=True)
class MachineRecord:
    at: float
    pool: str
    machine: str
    node: str
    phase: str
    pods: tuple[str, ...]
    """Those that were on its node and not yet stopping, daemons aside."""


@dataclass(frozen=True, kw_only=True)
class Resize:
    at: float
    pool: str
    before: int
    after: int


@dataclass(frozen=True, kw_only=True)
class Freeze:
    at: float
    pool: str
    machine_set: str


@dataclass(frozen=True, kw_only=True)
class Eviction:
    at: float
    pod: str
    node: str


class History:
    def __init__(self, world: World) -> None:
        self.created: list[MachineRecord] = []
        self.deleted: list[MachineRecord] = []
        """As they were when their deletion began."""
        self.resizes: list[Resize] = []
        self.freezes: list[Freeze] = []
        self.evictions: list[Eviction] = []
        self._world = world
        self._clock = running_clock()
        self._seen: dict[str, set[str]] = {}
        self._sizes: dict[str, int] = {}
        self._frozen: dict[str, bool] = {}
        world.sets.listeners.append(self._set)
        world.machines.listeners.append(self._machine)
        world.pools.listeners.append(self._pool)
        world.pods.listeners.append(self._pod)
        for store in (world.sets, world.machines, world.pools, world.pods):
            store.on_gone.append(self._forget)

    @property
    def throw_aways(self) -> list[MachineRecord]:
        """Of `created`, those that a MachineSet made because its pool's lower count had not reached it."""
        return [record for record in self.created if record.machine in self._world.throw_aways]

    def clear(self) -> None:
        for records in (self.created, self.deleted, self.resizes, self.freezes, self.evictions):
            records.clear()
        self._world.throw_aways &= self._world.machines.objects.keys()

    def _forget(self, obj: Obj) -> None:
        for known in (self._seen, self._sizes, self._frozen):
            known.pop(obj["metadata"]["uid"], None)

    def _is_first(self, obj: Obj, event: str) -> bool:
        seen = self._seen.setdefault(obj["metadata"]["uid"], set())
        is_first = event not in seen
        seen.add(event)
        return is_first

    def _machine(self, machine: Obj) -> None:
        if self._is_first(machine, "created"):
            self.created.append(self._record(machine))
        if is_deleting(machine) and self._is_first(machine, "deleted"):
            self.deleted.append(self._record(machine))

    def _record(self, machine: Obj) -> MachineRecord:
        node = self._world.node_name_of(machine)
        pods = workload_on(self._world, node) if node else []
        return MachineRecord(
            at=self._clock.now(),
            pool=self._world.pool_of(machine),
            machine=name_of(machine),
            node=node,
            phase=self._world.phase_of(machine),
            pods=tuple(key_of(pod) for pod in pods if not is_deleting(pod)),
        )

    def _pool(self, pool: Obj) -> None:
        uid, size = pool["metadata"]["uid"], replicas_of(pool)
        if (before := self._sizes.get(uid, size)) != size:
            self.resizes.append(Resize(at=self._clock.now(), pool=name_of(pool), before=before, after=size))
        self._sizes[uid] = size

    def _set(self, machine_set: Obj) -> None:
        uid = machine_set["metadata"]["uid"]
        if is_frozen(machine_set) and not self._frozen.get(uid):
            self.freezes.append(
                Freeze(at=self._clock.now(), pool=owner_name(machine_set), machine_set=name_of(machine_set))
            )
        self._frozen[uid] = is_frozen(machine_set)

    def _pod(self, pod: Obj) -> None:
        evicted = condition_of(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"
        if evicted and self._is_first(pod, "evicted"):
            self.evictions.append(
                Eviction(at=self._clock.now(), pod=key_of(pod), node=get_path(pod, "spec", "nodeName", default=""))
            )
