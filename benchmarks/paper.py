"""Clusters that exist only as objects, for planning tests and benchmarks."""

import itertools
import time
from collections import Counter

import autoscaler
from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, HOST, ZONE
from autoscaler.model.options import Options
from autoscaler.model.quantities import format_resources, parse_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_time
from autoscaler.providers.mcm.inventory import read_pools
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, POOL_LABEL
from autoscaler.sandbox import builders
from autoscaler.sandbox.builders import make

PINNED = {CA_PREFIX + "safe-to-evict": "false"}
DRIVER = "disk.example.com"
DAY = 86400


def selector(app):
    return {"matchLabels": {"app": app}}


def spread(app, key=ZONE, skew=1, **more):
    rule = {"topologyKey": key, "maxSkew": skew, "labelSelector": selector(app), "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | more]}


def _related(kind, apps, key):
    terms = [{"labelSelector": selector(app), "topologyKey": key} for app in apps]
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def near(*apps, key=HOST):
    return _related("podAffinity", apps, key)


def away_from(*apps, key=HOST):
    return _related("podAntiAffinity", apps, key)


def bought(plan):
    return dict(Counter(purchase.pool for purchase in plan.create))


def removed(plan):
    return sorted(removal.node for removal in plan.remove)


def _child_of(parent):
    name = parent["metadata"]["name"]
    return [{"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": name, "uid": name, "controller": True}]


class Paper:
    """Pools have 4 cpu and 16Gi at price 1 and reserve nothing, unless told otherwise."""

    def __init__(self):
        self.objects = []
        self.now = time.time()
        self._named = {}
        self._daemons = []
        self._serials = {}

    def add(self, kind, name, namespace=None, *, age=DAY, meta=None, **body):
        namespace = namespace or ("default" if kind.namespaced else None)
        meta = {"uid": name, "creationTimestamp": format_time(self.now - age), **(meta or {})}
        return self._keep(kind, make(kind, name, namespace, meta=meta, **body))

    def _keep(self, kind, obj):
        self.objects.append(obj)
        self._named[kind, obj["metadata"]["name"]] = obj
        return obj

    def get(self, kind, name):
        return self._named[kind, name]

    def pool(self, name, **settings):
        """Takes the keywords of the sandbox's `pool`."""
        hardware, deployment = builders.pool(name, **({"reserved": "cpu=0,memory=0"} | settings))
        deployment["metadata"] |= {"uid": name, "namespace": "default"}
        self._keep(MACHINE_CLASS, hardware)
        self._keep(MACHINE_DEPLOYMENT, deployment)
        spec = {"template": deployment["spec"]["template"]}
        self.add(MACHINE_SET, f"{name}-set", meta={"ownerReferences": _child_of(deployment)}, spec=spec)
        return deployment

    def machine(self, pool, node, phase="Pending", age=30):
        deployment, machine_set = self.get(MACHINE_DEPLOYMENT, pool), self.get(MACHINE_SET, f"{pool}-set")
        size = deployment["spec"]["replicas"] = machine_set["spec"]["replicas"] = (
            deployment["spec"].get("replicas", 0) + 1
        )
        deployment["status"] = {"replicas": size, "updatedReplicas": size}
        return self.add(
            MACHINE,
            f"machine-{node}",
            age=age,
            meta={"labels": {"name": pool, "node": node}, "ownerReferences": _child_of(machine_set)},
            spec=deployment["spec"]["template"]["spec"] | {"providerID": f"paper://{node}"},
            status={"currentStatus": {"phase": phase}},
        )

    def node(self, pool, name, phase="Running", age=DAY, taints=(), ready=True, annotations=None, **allocatable):
        self.machine(pool, name, phase, age)
        deployment = self.get(MACHINE_DEPLOYMENT, pool)
        hardware = self.get(MACHINE_CLASS, f"{pool}-1")["nodeTemplate"]
        declared = deployment["spec"]["template"]["spec"]["nodeTemplate"]
        pairs = deployment["metadata"]["annotations"]["shadowscale.dev/reserved"].split(",")
        reserved = parse_resources(dict(pair.split("=") for pair in pairs))
        sizes = {
            key: amount - reserved[key] for key, amount in parse_resources(hardware["capacity"]).items() if key != "gpu"
        }
        labels = declared["metadata"]["labels"] | {HOST: name, ZONE: hardware["zone"], POOL_LABEL: pool}
        for daemon in self._daemons:
            self._pod(f"{daemon['metadata']['name']}-{name}", daemon, daemon["spec"]["template"], name)
        return self.add(
            kinds.NODE,
            name,
            age=age,
            meta={"labels": labels, "annotations": annotations or {}},
            spec={"taints": [*declared["spec"].get("taints", ()), *taints]},
            status={
                "allocatable": format_resources(sizes) | {"pods": "110"} | allocatable,
                "conditions": [{"type": "Ready", "status": str(ready)}],
            },
        )

    def full_node(self, pool, name, cpu="4"):
        """A node that a protected pod keeps, and by default fills."""
        node = self.node(pool, name)
        self.pods(f"pinned-{name}", 1, cpu, on=name, annotations=PINNED)
        return node

    def daemon(self, app, cpu, memory="128Mi", **spec):
        """Nodes that are added later run it."""
        daemon = builders.workload(kinds.DAEMON_SET, builders.pod_template(app, cpu, memory, **spec))
        self._daemons.append(self._keep(kinds.DAEMON_SET, daemon))
        return daemon

    def pods(self, app, count, cpu="1", memory="128Mi", on=None, **settings):
        """Pending, or running `on` a node. Takes the keywords of the sandbox's `pod_template`."""
        if app not in self._serials:
            self._serials[app] = itertools.count()
            self.add(kinds.REPLICA_SET, app, spec={"selector": selector(app), "replicas": 0})
        owner, template = self.get(kinds.REPLICA_SET, app), builders.pod_template(app, cpu, memory, **settings)
        owner["spec"]["replicas"] += count
        return [self._pod(f"{app}-{next(self._serials[app])}", owner, template, on) for _ in range(count)]

    def _pod(self, name, owner, template, node):
        if node:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        else:
            status = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
        meta = template["metadata"] | {"ownerReferences": _child_of(owner)}
        spec = template["spec"] | ({"nodeName": node} if node else {})
        return self.add(kinds.POD, name, age=600, meta=meta, spec=spec, status=status)

    def storage_class(self, name="disk", provisioner=DRIVER, **fields):
        self.add(kinds.STORAGE_CLASS, name, provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer", **fields)

    def volume(self, name, key, value, **spec):
        where = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}
        spec |= {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "nodeAffinity": {"required": where}}
        status = {"phase": "Bound" if "claimRef" in spec else "Available"}
        self.add(kinds.VOLUME, name, spec={"storageClassName": "disk", **spec}, status=status)

    def claim(self, name, zone=None):
        """Of the class `disk`, and bound if given a zone. Returns the keywords of a pod that mounts it."""
        spec = {
            "storageClassName": "disk",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }
        notes = {}
        if zone:
            reference = {"namespace": "default", "name": name, "uid": name}
            self.volume(f"volume-{name}", ZONE, zone, csi={"driver": DRIVER, "volumeHandle": name}, claimRef=reference)
            spec["volumeName"], notes["pv.kubernetes.io/bind-completed"] = f"volume-{name}", "yes"
        status = {"phase": "Bound" if zone else "Pending"}
        self.add(kinds.CLAIM, name, meta={"annotations": notes}, spec=spec, status=status)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}

    def budget(self, app, allowed, name=None, **spec):
        status = {"disruptionsAllowed": allowed, "currentHealthy": allowed, "desiredHealthy": 1}
        return self.add(kinds.BUDGET, name or app, spec={"selector": selector(app), **spec}, status=status)

    def snapshot(self):
        snapshot = Snapshot(taken_at=self.now)
        for obj in self.objects:
            snapshot.add(obj)
        return snapshot

    def inputs(self, **options):
        """The snapshot and its pools, for a Planner."""
        snapshot = self.snapshot()
        return snapshot, read_pools(snapshot, Options(**options))[0]

    def plan(self, **options):
        return autoscaler.plan(self.snapshot(), Options(**options))
