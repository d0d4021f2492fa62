"""A provider on a cache that the test fills by hand, and random changes to make to it."""

import copy
import itertools

from msgspec.structs import replace

from autoscaler.kube.cache import ClusterCache
from autoscaler.model import kinds, marks
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import PREFIX
from autoscaler.model.options import Options
from autoscaler.model.times import format_time
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_SET, MCM, POOL_LABEL
from autoscaler.providers.mcm.objects import FORMER_PRIORITY
from autoscaler.providers.mcm.provider import McmProvider
from autoscaler.providers.state import EMPTY, Backoff, Order
from autoscaler.sandbox import builders
from autoscaler.sandbox.builders import make

MACHINE_NAME = "node.gardener.cloud/machine-name"


class SetClock(Clock):
    time = 1_800_000_000.0

    def now(self):
        return self.time


class CachedCluster:
    """No watch is started. Objects enter the cache at the point where a watch would hand them over."""

    def __init__(self, **options):
        self.clock, self.options = SetClock(), Options(**options)
        self.cache = ClusterCache(None, None, "default", MCM, self.clock)
        self.provider = McmProvider(None, "default", self.options, cache=self.cache, clock=self.clock)
        self.cache.subscribe(self.provider.notice)

    def put(self, *objs):
        for obj in objs:
            kind = kinds.kind_of(obj)
            if kind.namespaced:
                obj["metadata"].setdefault("namespace", "default")
            self.cache._apply(kind, kinds.key_of(obj), obj)

    def delete(self, kind, name):
        self.cache._apply(kind, self._key(kind, name), None)

    def edit(self, kind, name, *path, to):
        key = self._key(kind, name)
        obj = copy.deepcopy(self.cache.live.nodes[key].obj if kind is kinds.NODE else self.cache.live.of(kind)[key])
        holder = obj
        for step in path[:-1]:
            holder = holder.setdefault(step, {})
        holder[path[-1]] = to
        self.put(obj)

    def add_pool(self, name, size, **settings):
        """Its machines are running, and are called `NAME-0` and so on. So are their nodes."""
        machine_class, deployment = builders.pool(name, replicas=size, high=10_000, **settings)
        self.put(machine_class, deployment, machine_set(f"{name}-set", name, deployment["spec"]))
        for number in range(size):
            both = f"{name}-{number}"
            self.put(machine(both, name, self.clock.time - 86400, labels={"node": both}), node(both))

    def _key(self, kind, name):
        return f"default/{name}" if kind.namespaced and "/" not in name else name


def owned_by(name):
    return {"ownerReferences": [{"kind": "Owner", "name": name, "controller": True}]} if name else {}


def machine_set(name, pool, spec, **meta):
    return make(MACHINE_SET, name, meta=owned_by(pool) | meta, spec=spec)


def machine(name, pool, created, phase="Running", labels=None, **meta):
    meta = owned_by(f"{pool}-set") | {"uid": name, "creationTimestamp": format_time(created)} | meta
    meta["labels"] = {"name": pool, **(labels or {})}
    spec = {"class": {"name": f"{pool}-1"}, "providerID": f"cloud:///zone/vm-{name}"}
    return make(MACHINE, name, meta=meta, spec=spec, status={"currentStatus": {"phase": phase}})


def node(name, instance="", **meta):
    return make(kinds.NODE, name, meta=meta, spec={"providerID": f"cloud://vm-{instance or name}"})


def kube_proxy(pool, version):
    selector = {POOL_LABEL: pool, "worker.gardener.cloud/kubernetes-version": version}
    return builders.workload(kinds.DAEMON_SET, builders.pod_template(f"proxy-{pool}", nodeSelector=selector))


def priorities(text):
    return make(kinds.CONFIG_MAP, "cluster-autoscaler-priority-expander", "kube-system", data={"priorities": text})


def mcm(version="v0.62.1", available=1):
    return builders.mcm_deployment("default", version) | {"status": {"availableReplicas": available}}


class RandomChanges:
    """Names come from a small stock, so that objects often refer to each other, and often to what is missing."""

    POOLS = ("a", "b", "c")
    NAMES = tuple(f"{pool}-{number}" for pool, number in itertools.product(POOLS, range(3)))

    def __init__(self, cluster, rng):
        self.cluster, self.rng = cluster, rng

    def make_one(self):
        changes = [self._machine] * 5 + [self._node] * 4 + [self._deployment] * 3
        self.rng.choice([*changes, self._set, self._other, self._delete, self._wait, self._wait])()

    def _rarely(self, value, otherwise=None, chance=0.15):
        return value if self.rng.random() < chance else otherwise

    def _some(self, choices):
        return {key: self.rng.choice(values) for key, values in choices.items() if self._rarely(True)}

    def _lately(self):
        return self.cluster.clock.time - self.rng.choice([0, 10, 50, 290, 1190, 5000])

    def _machine(self):
        name, choose = self.rng.choice(self.NAMES), self.rng.choice
        phase = choose(["", "Pending", "CrashLoopBackOff", "Failed", "Unknown", "InPlaceUpdating", *["Running"] * 6])
        annotations = {objects.PRIORITY: "123", objects.MARKED: "t", objects.PRESERVE: ["now", "false"]}
        annotations = self._some(annotations | {marks.PLAN: "xy", FORMER_PRIORITY: "3"})
        labels = choose([{}, {"node": name}, {"node": self._rarely(choose(self.NAMES), name)}])
        meta = self._some({"deletionTimestamp": [format_time(self._lately())]})
        meta |= self._rarely(owned_by(f"{choose(self.POOLS)}-set"), {}, 0.1)
        obj = machine(name, name[0], self._lately(), phase, labels, annotations=annotations, **meta)
        code = self._rarely(7, choose(["", "Unavailable", "ResourceExhausted"]), 0.02)
        obj["status"]["lastOperation"] = {"type": choose(["Create", "HealthCheck"]), "errorCode": code}
        self.cluster.put(obj)

    def _node(self):
        name = self.rng.choice(self.NAMES)
        labels = self._some({MACHINE_NAME: self.NAMES, "team": "xy"})
        annotations = self._some({objects.PRESERVE: ["now", "false"]})
        self.cluster.put(node(name, self._rarely(self.rng.choice(self.NAMES)), labels=labels, annotations=annotations))

    def _deployment(self):
        name, choose, when = self.rng.choice(self.POOLS), self.rng.choice, format_time(self._lately())
        orders = [Order(plan=plan, at=self._lately(), count=choose([1, 2]), newest=self._lately()) for plan in "xy"]
        state = replace(
            EMPTY,
            grown=self._lately(),
            orders=tuple(orders[: choose([0, 1, 2])]),
            backoff=self._rarely(Backoff(at=0, until=self._lately() + 100, failures=1, code="Quota", message="no")),
            deleting=self._rarely((f"{name}-1",), ()),
            deleting_since=self._rarely(self._lately(), 0.0),
        )
        annotations = {marks.POOL_STATE: self._rarely("{", state.to_json(), 0.03)}
        annotations |= self._some({objects.TRIGGER: [f"{name}-0", f"{name}-2~{when}"], objects.STAMP: [when]})
        annotations |= self._some({PREFIX + "paused": ["true", "scale-up", "scale-down"]})
        limits = {"replicas": choose([1, 2, 3, 3, 4]), "high": self._rarely(None, 10, 0.05)}
        _, obj = builders.pool(name, price=choose([None, 1, 5]), annotations=annotations, **limits)
        obj["metadata"] |= self._some({"labels": [{"freeze": "True"}], "generation": [2]})
        obj["spec"]["strategy"] |= self._some({"type": ["InPlaceUpdate"]})
        obj["status"] = {"replicas": 1, "updatedReplicas": self._rarely(0, 1, 0.05)}
        self.cluster.put(obj)

    def _set(self):
        name = self.rng.choice(self.POOLS)
        spec = builders.pool(self._rarely("old", name), replicas=self.rng.choice([0, 3]))[1]["spec"]
        owner = self._rarely(self.rng.choice(["", *self.POOLS]), name, 0.3)
        self.cluster.put(machine_set(f"{name}-set", owner, spec, labels=self._some({"freeze": ["True"]})))

    def _other(self):
        name, choose = self.rng.choice(self.POOLS), self.rng.choice
        others = [
            builders.pool(name, cpu=choose([2, 4, 8]))[0],
            builders.pool(name)[0],
            kube_proxy(name, choose(["1.33.1", "1.34.3"])),
            priorities(choose(["10: [a]", "20: [b, c]", "["])),
            mcm(choose(["v0.55.0", "v0.60.2", "v0.61.2", "v0.62.1"]), self._rarely(0, 1)),
        ]
        self.cluster.put(choose(others))

    def _delete(self):
        live = self.cluster.cache.live
        present = [(kind, key) for kind, objs in (live.objects | live.workloads).items() for key in objs]
        kind, key = self.rng.choice(present + [(kinds.NODE, name) for name in live.nodes])
        self.cluster.delete(kind, key)

    def _wait(self):
        self.cluster.clock.time += self.rng.choice([1, 10, 25, 60, 300, -40])
