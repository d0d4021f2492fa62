"""Helpers for the raw objects of the in-memory cluster."""

from autoscaler.model.kinds import Kind, Obj

CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)


def make(kind: Kind, name: str, namespace: str | None = None, *, meta: Obj | None = None, **body: object) -> Obj:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(meta or {})}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **body}


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def is_deleting(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]
