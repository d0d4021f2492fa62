"""What the planner needs to know of claims: which are alike, and what attachments and storage they take."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from autoscaler.model import kinds
from autoscaler.model.factory.claims import new_volume_claims
from autoscaler.model.kinds import ZONE, Kind, Obj, get_path, labels_of
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.local_storage import LocalStorage
from autoscaler.planning.state.sim_nodes import SimNode

ATTACHMENTS = "attachments/"
"""The prefix of the made-up resource that stands for a CSI driver's attach limit."""
# Likewise for a class's storage on one node. The scheduler checks each claim against it, but adds none up.
_STORAGE = ATTACHMENTS + "MiB/"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# The disks that a pod can name without a claim, with the fields that tell one from another.
_INLINE_DISKS = {
    "awsElasticBlockStore": ("volumeID",),
    "azureDisk": ("diskURI",),
    "cinder": ("volumeID",),
    "fc": ("targetWWNs", "wwids", "lun"),
    "flexVolume": ("driver",),
    "gcePersistentDisk": ("pdName",),
    "iscsi": ("iqn", "lun"),
    "portworxVolume": ("volumeID",),
    "rbd": ("pool", "image"),
    "vsphereVolume": ("volumePath",),
}
_SHARED_IF_READ_ONLY = ("fc", "gcePersistentDisk", "iscsi", "rbd")


def scheduled_volumes(spec: Obj) -> list[Obj]:
    """The volumes that have a say in where a pod goes."""
    return [volume for volume in spec.get("volumes", ()) if "emptyDir" not in volume and "hostPath" not in volume]


def claim_name(pod: Pod, volume: Obj) -> str:
    if "ephemeral" in volume:
        return f"{pod.name}-{volume.get('name')}"
    return str(get_path(volume, "persistentVolumeClaim", "claimName", default=""))


def claim_keys(pod: Pod) -> list[str]:
    names = (claim_name(pod, volume) for volume in pod.template.spec.get("volumes", ()))
    return [f"{pod.template.namespace}/{name}" for name in names if name]


def one_node_disks(pod: Pod, snapshot: Snapshot) -> list[str]:
    """The names of its disks that outlive it, and that only one node can attach. A claim that is not found may be."""
    disks = []
    for volume in pod.template.spec.get("volumes", ()):
        if mount := volume.get("persistentVolumeClaim"):
            key = f"{pod.template.namespace}/{mount.get('claimName')}"
            modes = set(snapshot.claims[key].spec.get("accessModes", ())) if key in snapshot.claims else set()
            is_only_read = "ReadOnlyMany" in modes and (mount.get("readOnly") or len(modes) == 1)
            if not (is_only_read or "ReadWriteMany" in modes):
                disks.append(f"claim {key}")
        for kind in volume.keys() & _INLINE_DISKS.keys():
            if not (volume[kind].get("readOnly") and kind in _SHARED_IF_READ_ONLY):
                names = (str(volume[kind][field]) for field in _INLINE_DISKS[kind] if volume[kind].get(field))
                disks.append(f"{kind} volume {'/'.join(names)}")
    return disks


class Volumes:
    def __init__(self, snapshot: Snapshot, pending: Iterable[Pod]) -> None:
        self.claims = dict(snapshot.claims)
        self._volumes = snapshot.of(kinds.VOLUME)
        self._classes = snapshot.of(kinds.STORAGE_CLASS)
        self.local = LocalStorage(snapshot)
        self._users: Counter[str] = Counter()
        for pod in pending:
            self.claims |= {claim.key: claim for claim in new_volume_claims(snapshot, pod)}
            self._users.update(claim_keys(pod))
        self._shared = [
            key
            for key, users in self._users.items()
            if users > 1 and self.is_unbound(key) and self._driver(key) not in ("", _NO_PROVISIONER)
        ]

    def is_unbound(self, key: str) -> bool:
        return key in self.claims and not self.claims[key].volume_name

    def provisioned(self, nodes: Iterable[SimNode]) -> Iterator[tuple[Kind, Obj]]:
        """Plays the provisioner for claims that several pods wait for: the first to land decides the zone."""
        if not self._shared:
            return
        homes = {key: node for node in nodes for pod in node.planned_pods for key in claim_keys(pod)}
        for key in self._shared:
            claim = self.claims[key]
            if key in homes:
                name, zone = f"provisioned.{key.replace('/', '.')}", homes[key].labels.get(ZONE)
                spec: Obj = {"csi": {"driver": self._driver(key), "volumeHandle": name}}
                if zone:
                    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
                    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
                yield kinds.VOLUME, {"metadata": {"name": name}, "spec": spec}
                claim = claim.bound_to(name)
            yield kinds.CLAIM, claim.obj

    def likeness(self, pod: Pod) -> list[object]:
        """Equal for pods whose volumes allow the same nodes, such as the replicas of a StatefulSet in one zone."""
        inline = [volume for volume in scheduled_volumes(pod.template.spec) if not claim_name(pod, volume)]
        return [*inline, *map(self._likeness, claim_keys(pod))]

    def _likeness(self, key: str) -> object:
        claim = self.claims.get(key)
        if claim is None or self._users[key] > 1 or claim.is_deleting:
            return key
        if not claim.volume_name:
            return claim.spec, claim.selected_node or None
        volume = self._volumes.get(claim.volume_name)
        if volume is None or claim.is_for_one_pod:
            return key
        return get_path(volume, "spec", "nodeAffinity"), labels_of(volume), self._driver(key), claim.is_bound

    def _driver(self, key: str) -> str:
        if (claim := self.claims.get(key)) is None:
            return ""
        if volume := self._volumes.get(claim.volume_name):
            return str(get_path(volume, "spec", "csi", "driver", default=""))
        return str(get_path(self._classes.get(claim.storage_class), "provisioner", default=""))

    def attachments(self, pod: Pod) -> Resources:
        """A claim that several pending pods share may cost one attachment or many; that is left to the proof."""
        keys = [key for key in claim_keys(pod) if self._users[key] <= 1]
        attachments = Counter(ATTACHMENTS + driver for driver in map(self._driver, keys) if driver)
        return dict(attachments + self._storage_wanted(keys))

    def _storage_wanted(self, keys: Iterable[str]) -> Counter[str]:
        wanted: Counter[str] = Counter()
        for key in filter(self.is_unbound, keys):
            claim = self.claims[key]
            if claim.storage_class in self.local.classes:
                wanted[_STORAGE + claim.storage_class] += math.ceil(claim.size / 2**20)
        return wanted

    def _storage_left(self, node: SimNode) -> Resources:
        if not self.local.classes:
            return {}
        taken = self._storage_wanted({key for pod in node.pods for key in claim_keys(pod)})
        free = {_STORAGE + name: size // 2**20 for name, size in self.local.free(node).items()}
        return {name: size - taken[name] for name, size in free.items()}

    def attachments_left(self, node: SimNode) -> Resources:
        """Only for the drivers that have a limit there."""
        used = Counter(map(self._driver, {key for pod in node.pods for key in claim_keys(pod)}))
        return self._storage_left(node) | {
            ATTACHMENTS + driver.get("name", ""): driver["allocatable"]["count"] - used[driver.get("name", "")]
            for kind, node_object in node.node_objects
            if kind is kinds.CSI_NODE
            for driver in get_path(node_object, "spec", "drivers", default=())
            if get_path(driver, "allocatable", "count") is not None
        }
