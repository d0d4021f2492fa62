"""Controllers of kinds that we do not know, such as a PyTorchJob. We keep only our annotations and their owners.

A snapshot holds them all under one kind of our own, with the real kind in the name.
"""

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Owner

NOT_LISTED_YET = "they have not been listed yet"


def is_custom(owner: Owner) -> bool:
    return kinds.kind_of({"apiVersion": owner.api_version, "kind": owner.kind}) is None


def full_kind(api_version: str, kind: str) -> str:
    """Such as `PyTorchJob.kubeflow.org`."""
    return f"{kind}.{api_version.rpartition('/')[0]}"


def key_for(namespace: str, api_version: str, kind: str, name: str) -> str:
    return f"{namespace}/{full_kind(api_version, kind)}:{name}"


def summary(obj: Obj) -> tuple[str, Obj | None]:
    """The object's key, and what a snapshot keeps of it, if anything."""
    namespace, name = get_path(obj, "metadata", "namespace") or "default", get_path(obj, "metadata", "name")
    key = key_for(namespace, str(obj.get("apiVersion")), str(obj.get("kind")), name)
    annotations, owners = (get_path(obj, "metadata", field) for field in ("annotations", "ownerReferences"))
    given = annotations.items() if isinstance(annotations, dict) else ()
    ours = {name: str(value) for name, value in given if str(name).startswith(kinds.PREFIX)}
    group = str(obj.get("apiVersion")).rpartition("/")[0]
    is_link = owners and "." in group and not group.endswith(".k8s.io")
    meta = {"namespace": namespace, "name": key.partition("/")[2], "annotations": ours, "ownerReferences": owners}
    return key, {"metadata": meta} if ours or is_link else None
