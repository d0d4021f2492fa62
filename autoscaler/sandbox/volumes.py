"""Plays the CSI provisioner of every StorageClass that has one. kube-controller-manager does the binding."""

from autoscaler.model.kinds import ZONE, Obj, annotations_of, get_path, labels_of
from autoscaler.sandbox.cloud import DISK_DRIVER
from autoscaler.sandbox.world import World
from autoscaler.virtual.objects import is_deleting

DEFAULT_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": DISK_DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


async def provision(world: World, key: str) -> None:
    claim = world.claims.get(key)
    if not claim or is_deleting(claim) or claim["spec"].get("volumeName"):
        return
    storage_class = world.storage_classes.get(claim["spec"].get("storageClassName", ""))
    meta, name = claim["metadata"], f"pvc-{claim['metadata']['uid']}"
    if not storage_class or storage_class["provisioner"].startswith("kubernetes.io/") or world.volumes.get(name):
        return
    node = world.nodes.get(annotations_of(claim).get("volume.kubernetes.io/selected-node", ""))
    if not node and storage_class["volumeBindingMode"] == "WaitForFirstConsumer":
        return
    spec = {
        "capacity": claim["spec"]["resources"]["requests"],
        "accessModes": claim["spec"]["accessModes"],
        "volumeMode": claim["spec"]["volumeMode"],
        "storageClassName": claim["spec"]["storageClassName"],
        "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
        "claimRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
        "csi": {"driver": storage_class["provisioner"], "volumeHandle": name},
        **_reach(node, storage_class),
    }
    notes = {_PROVISIONED_BY: storage_class["provisioner"]}
    await world.volumes.create({"metadata": {"name": name, "annotations": notes}, "spec": spec})


def _reach(node: Obj | None, storage_class: Obj) -> Obj:
    if node and ZONE in labels_of(node):
        rules = [{"key": ZONE, "values": [labels_of(node)[ZONE]]}]
    elif allowed := storage_class.get("allowedTopologies"):
        rules = [{"key": rule["key"], "values": rule["values"][:1]} for rule in allowed[0]["matchLabelExpressions"]]
    else:
        return {}
    term = {"matchExpressions": [rule | {"operator": "In"} for rule in rules]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


async def reclaim(world: World, name: str) -> None:
    volume = world.volumes.get(name)
    if not volume or is_deleting(volume) or _PROVISIONED_BY not in annotations_of(volume):
        return
    if (
        get_path(volume, "status", "phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    ):
        await world.volumes.delete(volume)
