"""What the planner needs to know of claims: which are alike, and what attachments and storage they take."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from autoscaler.model import kinds
from autoscaler.model.admission import with_default_class
from autoscaler.model.kinds import ZONE, Kind, Obj, annotations_of, get_path, labels_of
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, parse_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.local_storage import LocalStorage
from autoscaler.planning.state.sim_nodes import SimNode

ATTACHMENTS = "attachments/"
"""The prefix of the made-up resource that stands for a CSI driver's attach limit."""
# Likewise for a class's storage on one node. The scheduler checks each claim against it, but adds none up.
_STORAGE = ATTACHMENTS + "MiB/"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_BOUND = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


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


class Volumes:
    def __init__(self, snapshot: Snapshot, pending: Iterable[Pod]) -> None:
        self.claims = dict(snapshot.of(kinds.CLAIM))
        self._volumes = snapshot.of(kinds.VOLUME)
        self._classes = snapshot.of(kinds.STORAGE_CLASS)
        self.local = LocalStorage(snapshot)
        self._users: Counter[str] = Counter()
        for pod in pending:
            for volume in pod.template.spec.get("volumes", ()):
                if "ephemeral" in volume:
                    self._foresee(pod, volume)
            self._users.update(claim_keys(pod))
        self._shared = [
            key
            for key, users in self._users.items()
            if users > 1 and self.is_unbound(key) and self._driver(key) not in ("", _NO_PROVISIONER)
        ]

    def _foresee(self, pod: Pod, volume: Obj) -> None:
        """Add the claim that the ephemeral volume controller will make, if it has not yet."""
        spec = get_path(volume, "ephemeral", "volumeClaimTemplate", "spec", default={})
        spec = with_default_class(self._classes, spec)
        meta = {"name": claim_name(pod, volume), "namespace": pod.template.namespace}
        claim = {"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}
        self.claims.setdefault(kinds.key_of(claim), claim)

    def is_unbound(self, key: str) -> bool:
        return key in self.claims and not get_path(self.claims[key], "spec", "volumeName")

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
                meta = claim["metadata"] | {"annotations": {_BOUND: "yes"}}
                claim = {"metadata": meta, "spec": claim["spec"] | {"volumeName": name}, "status": {"phase": "Bound"}}
            yield kinds.CLAIM, claim

    def likeness(self, pod: Pod) -> list[object]:
        """Equal for pods whose volumes allow the same nodes, such as the replicas of a StatefulSet in one zone."""
        inline = [volume for volume in scheduled_volumes(pod.template.spec) if not claim_name(pod, volume)]
        return [*inline, *map(self._likeness, claim_keys(pod))]

    def _likeness(self, key: str) -> object:
        claim = self.claims.get(key)
        if claim is None or self._users[key] > 1 or "deletionTimestamp" in claim["metadata"]:
            return key
        notes, spec = annotations_of(claim), claim.get("spec", {})
        if not spec.get("volumeName"):
            return spec, notes.get(_SELECTED_NODE)
        volume = self._volumes.get(spec["volumeName"])
        if volume is None or "ReadWriteOncePod" in spec.get("accessModes", ()):
            return key
        is_bound = _BOUND in notes
        return get_path(volume, "spec", "nodeAffinity"), labels_of(volume), self._driver(key), is_bound

    def _driver(self, key: str) -> str:
        spec = get_path(self.claims.get(key), "spec", default={})
        if volume := self._volumes.get(spec.get("volumeName", "")):
            return str(get_path(volume, "spec", "csi", "driver", default=""))
        return str(get_path(self._classes.get(spec.get("storageClassName", "")), "provisioner", default=""))

    def attachments(self, pod: Pod) -> Resources:
        """A claim that several pending pods share may cost one attachment or many; that is left to the proof."""
        keys = [key for key in claim_keys(pod) if self._users[key] <= 1]
        attachments = Counter(ATTACHMENTS + driver for driver in map(self._driver, keys) if driver)
        return dict(attachments + self._storage_wanted(keys))

    def _storage_wanted(self, keys: Iterable[str]) -> Counter[str]:
        wanted: Counter[str] = Counter()
        for key in filter(self.is_unbound, keys):
            spec = self.claims[key].get("spec", {})
            if (name := spec.get("storageClassName")) in self.local.classes:
                size = parse_quantity("storage", get_path(spec, "resources", "requests", "storage", default=0))
                wanted[_STORAGE + name] += math.ceil(size / 2**20)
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
