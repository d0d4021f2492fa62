"""What one change costs the event loop: the cache takes it in, and the inventory is asked for. It needs no cluster."""

import statistics
import time

from autoscaler.kube.cache import ClusterCache
from autoscaler.model import kinds
from autoscaler.model.options import Options
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, MCM
from autoscaler.providers.mcm.provider import McmProvider
from autoscaler.sandbox.builders import make, pool

HEADINGS = ["Machines", "Pools", "First read", "A Node's label", "A new Node", "A Machine's phase"]
_REPEATS = 21
_LONG_AGO = "2020-01-01T00:00:00Z"


def open_inventory():
    """A cache whose watches are not started, and the call by which the daemon gets its inventory after a change."""
    cache = ClusterCache(None, None, "default", MCM)
    provider = McmProvider(None, "default", Options(), cache=cache)
    cache.subscribe(provider.notice)
    return cache, provider.inventory


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind.name, "name": name, "controller": True}]}


def machine(name, deployment, phase="Running"):
    pool_name = deployment["metadata"]["name"]
    meta = {"uid": name, "creationTimestamp": _LONG_AGO, "labels": {"name": pool_name, "node": name}}
    meta |= owned_by(MACHINE_SET, f"{pool_name}-set")
    spec = deployment["spec"]["template"]["spec"] | {"providerID": f"bench://{name}"}
    return make(MACHINE, name, "default", meta=meta, spec=spec, status={"currentStatus": {"phase": phase}})


def node(name, **labels):
    status = {"allocatable": {"cpu": "4", "memory": "16Gi"}, "conditions": [{"type": "Ready", "status": "True"}]}
    return make(kinds.NODE, name, meta={"labels": labels}, spec={"providerID": f"bench://{name}"}, status=status)


def measure(machines, pools):
    """Milliseconds of CPU: for the first inventory, and the median for each kind of change."""
    cache, inventory = open_inventory()

    def put(obj):
        kind = kinds.kind_of(obj)
        if kind.namespaced:
            obj["metadata"]["namespace"] = "default"
        cache._apply(kind, kinds.key_of(obj), obj)

    def cost(*changed):
        started = time.process_time()
        for obj in changed:
            put(obj)
        inventory()
        return (time.process_time() - started) * 1000

    for number in range(pools):
        machine_class, deployment = pool(f"p{number}", replicas=machines // pools, high=machines)
        meta = owned_by(MACHINE_DEPLOYMENT, f"p{number}")
        put(machine_class)
        put(deployment)
        put(make(MACHINE_SET, f"p{number}-set", meta=meta, spec=deployment["spec"]))
        names = [f"p{number}-{serial}" for serial in range(machines // pools)]
        for name in names:
            put(machine(name, deployment))
            put(node(name))
    first = cost()
    assert sum(len(each.machines) for each in inventory().pools.values()) == len(names) * pools

    names = names[:_REPEATS]
    labelled = [cost(node(name, team="x")) for name in names]
    registered = []
    for name in names:
        cache._apply(kinds.NODE, name, None)
        inventory()
        registered.append(cost(node(name)))
    changed_phase = [cost(machine(name, deployment, "Unknown")) for name in names]
    return [first, *map(statistics.median, (labelled, registered, changed_phase))]


def rows(machines):
    for pools in (1, min(50, machines)):
        yield [machines, pools, *(f"{ms:.2f} ms" for ms in measure(machines, pools))]
