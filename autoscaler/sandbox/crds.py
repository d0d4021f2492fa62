"""Minimal definitions of MCM's kinds and the ProvisioningRequest: the real names and subresources, with no schema."""

from autoscaler.model.kinds import PROVISIONING_REQUEST, Kind, Obj
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET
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
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": [short]},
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
