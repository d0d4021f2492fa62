"""Minimal definitions of custom kinds: the real names and subresources, with no schema."""

from autoscaler.model.kinds import CAPACITY_BUFFER, PROVISIONING_REQUEST, Kind, Obj
from autoscaler.providers.clusterapi import kinds as cluster_api
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.sandbox.clusterapi.clouds import CLOUDS, in_version
from autoscaler.virtual.objects import CRD

_SCALABLE = {"status": {}, "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
_COUNTS = [("Desired", "integer", ".spec.replicas"), ("Ready", "integer", ".status.readyReplicas")]


def _definition(kind: Kind, short: str, subresources: Obj, columns: list[tuple[str, str, str]]) -> Obj:
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "subresources": subresources,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path}
            for name, type_, path in [*columns, ("Age", "date", ".metadata.creationTimestamp")]
        ],
    }
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.name,
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": [short] if short else []},
            "versions": [version],
        },
    }


DEFINITIONS = {
    MACHINE_CLASS: _definition(MACHINE_CLASS, "mcc", {}, [("Type", "string", ".nodeTemplate.instanceType")]),
    MACHINE_DEPLOYMENT: _definition(MACHINE_DEPLOYMENT, "mcd", _SCALABLE, _COUNTS),
    MACHINE_SET: _definition(MACHINE_SET, "mcs", _SCALABLE, _COUNTS),
    MACHINE: _definition(
        MACHINE,
        "mc",
        {"status": {}},
        [("Status", "string", ".status.currentStatus.phase"), ("Node", "string", ".metadata.labels.node")],
    ),
}
PROVISIONING_REQUESTS = _definition(PROVISIONING_REQUEST, "provreq", {"status": {}}, [])
"""For tests to install. A sandbox starts without it, as most clusters do."""
PROVISIONING_REQUESTS["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests only"}
CAPACITY_BUFFERS = _definition(CAPACITY_BUFFER, "cb", {"status": {}}, [])
CAPACITY_BUFFERS["metadata"]["annotations"] = PROVISIONING_REQUESTS["metadata"]["annotations"]


def cluster_api_definitions(version: str = "v1beta2") -> dict[Kind, Obj]:
    """Cluster API in that one version, with the kinds of four infrastructure providers."""
    columns = [("Phase", "string", ".status.phase"), ("Node", "string", ".status.nodeRef.name")]
    found = {}
    for kind, short, subresources, shown in (
        (cluster_api.CLUSTER, "cl", {"status": {}}, []),
        (cluster_api.MACHINE_DEPLOYMENT, "md", _SCALABLE, _COUNTS),
        (cluster_api.MACHINE_SET, "ms", _SCALABLE, _COUNTS),
        (cluster_api.MACHINE_POOL, "mp", _SCALABLE, _COUNTS),
        (cluster_api.MACHINE, "ma", {"status": {}}, columns),
    ):
        served = in_version(kind, version)
        found[served] = _definition(served, short, subresources, shown)
    for kind in (kind for cloud in CLOUDS.values() for kind in (cloud.template, cloud.machine)):
        found[kind] = _definition(kind, "", {"status": {}}, [])
    return found
