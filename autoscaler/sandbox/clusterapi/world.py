"""What only the stand-ins for Cluster API share."""

import re
from typing import ClassVar

from autoscaler.kube.client import Client
from autoscaler.model.kinds import CA_PREFIX, GPU, Obj, annotations_of, get_path
from autoscaler.model.nodes import has_taint, is_ready
from autoscaler.providers.clusterapi import kinds
from autoscaler.sandbox.clusterapi.clouds import CLOUDS, Infrastructure, in_version
from autoscaler.sandbox.stores import Store
from autoscaler.sandbox.world import Pace, World, owner_name
from autoscaler.virtual.objects import is_deleting, name_of

DELETE_MARK = f"{kinds.GROUP}/delete-machine"
_TYPE_NAME = re.compile(r"c(\d+)m(\d+)(?:g(\d+))?")


class ClusterApiWorld(World):
    startup_taint = None
    kubelet_reserves: ClassVar = {"memory": "100Mi"}

    def __init__(self, target: Client, control: Client, namespace: str, timing: Pace, seed: int, version: str) -> None:
        machinery = [in_version(kind, version) for kind in kinds.CLUSTER_API.kinds]
        super().__init__(target, control, namespace, timing, seed, machinery)
        self.control, self.namespace, self.version = control, namespace, version
        self.clusters = Store(control, in_version(kinds.CLUSTER, version), namespace)
        self.infrastructure = {
            kind.name: Store(control, kind, namespace)
            for cloud in CLOUDS.values()
            for kind in (cloud.template, cloud.machine)
        }
        """The templates and machines, by the name of their kind."""
        self.picked: list[str] = []
        """The Machines that a MachineSet has chosen to delete, outside any rollout."""
        self.refusals: dict[str, str] = {}
        """By Machine: the cloud's words."""
        self.blocked = ""
        """Why MachineSets make no Machines, as during an upgrade of the control plane."""
        self.registration_taints: list[Obj] = []
        """What the owner has added to the bootstrap configuration."""

    @property
    def stores(self) -> list[Store]:
        return [*super().stores, *self.infrastructure.values()]

    def node_name_of(self, machine: Obj) -> str:
        return str(get_path(machine, "status", "nodeRef", "name", default=""))

    def phase_of(self, machine: Obj) -> str:
        return str(get_path(machine, "status", "phase", default=""))

    def is_running(self, machine: Obj) -> bool:
        node = self.node_of(machine)
        return bool(node and is_ready(node) and not has_taint(node, kinds.UNINITIALIZED) and not is_deleting(machine))

    def refusal_of(self, machine: Obj) -> str:
        return self.refusals.get(name_of(machine), "")

    def cloud_of(self, spec: Obj) -> Infrastructure | None:
        """For the spec of a Machine, or of a template for one."""
        kind = get_path(spec, "infrastructureRef", "kind")
        return next((cloud for cloud in CLOUDS.values() if kind in (cloud.template.name, cloud.machine.name)), None)

    def hardware_of_pool(self, pool: Obj) -> Obj:
        """Also of a set. A type such as `c4m16` says its cores and GiB; for any other, the capacity annotations do."""
        spec = get_path(pool, "spec", "template", "spec", default={})
        cloud, template = self.cloud_of(spec), None
        if cloud:
            template = self.infrastructure[cloud.template.name].get(spec["infrastructureRef"]["name"])
        name = get_path(template, "spec", "template", "spec", cloud.type_field if cloud else "")
        stated = {key.removeprefix(f"capacity.{CA_PREFIX}"): text for key, text in annotations_of(pool).items()}
        capacity = {"gpu": stated.get("gpu-count", "0")} | get_path(template, "status", "capacity", default={})
        capacity |= {key: stated[key] for key in ("cpu", "memory") if key in stated} | capacity_of_type(str(name))
        capacity["gpu"] = capacity.pop(GPU, capacity["gpu"])
        return {"capacity": capacity, "instanceType": name, "region": "r1", "zone": spec.get("failureDomain")}

    def is_paused(self, obj: Obj) -> bool:
        cluster = self.clusters.get(get_path(obj, "spec", "clusterName", default=""))
        return kinds.PAUSED in annotations_of(obj) or bool(get_path(cluster, "spec", "paused"))

    def until_seen(self, machine: Obj) -> float:
        """How long the controllers' cache still shows the Machine without its deletion or its mark."""
        news = "deleted" if is_deleting(machine) else "marked" if DELETE_MARK in annotations_of(machine) else ""
        return self.left(machine, news, self.timing.cache_lag) if news else 0.0

    def set_of(self, machine: Obj) -> Obj | None:
        return self.sets.get(owner_name(machine))


def capacity_of_type(name: str) -> dict[str, str]:
    found = _TYPE_NAME.fullmatch(name)
    return {"cpu": found[1], "memory": f"{found[2]}Gi", "gpu": found[3] or "0"} if found else {}


def owned_by(owner: Obj) -> Obj:
    reference = {field: owner[field] for field in ("apiVersion", "kind")} | {"name": name_of(owner)}
    return {"ownerReferences": [reference | {"uid": owner["metadata"]["uid"], "controller": True}]}
