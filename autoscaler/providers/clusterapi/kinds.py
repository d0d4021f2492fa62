"""Cluster API's kinds and keys. `CLUSTER_API` hands them to the core.

Every command imports this module, so it imports nothing heavy.
"""

from typing import Any, TypedDict, cast

from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import Kind
from autoscaler.model.provider_api import ProviderApi

GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE = f"infrastructure.{GROUP}"
CLUSTER_NAME = f"{GROUP}/cluster-name"
"""A label of the objects, and an annotation of a Node."""
DEPLOYMENT_NAME = f"{GROUP}/deployment-name"
PAUSED = f"{GROUP}/paused"
TOPOLOGY_NAME = f"topology.{GROUP}/deployment-name"
TOPOLOGY_OWNED = f"topology.{GROUP}/owned"
UNINITIALIZED = f"node.{GROUP}/uninitialized"
HOOK = f"pre-terminate.delete.hook.machine.{GROUP}/shadowscale"
"""Ours, on a Machine that we delete. Cluster API keeps it, and makes no other in its place, until we take this off."""

TYPE_FIELDS = {
    "AWSMachineTemplate": "instanceType",
    "AzureMachineTemplate": "vmSize",
    "GCPMachineTemplate": "instanceType",
    "OpenStackMachineTemplate": "flavor",
}
"""The templates that we can copy, and where each has its machine type under `spec.template.spec`."""


def _only(**fields: Any) -> Any:
    return cast(Any, TypedDict)("Fields", fields, total=False)


def _kind(name: str, kept: dict[str, Any] | None = None) -> Kind:
    return Kind(f"{GROUP}/v1beta2", name, name.lower() + "s", True, older_versions=("v1beta1",), kept_fields=kept)


MACHINE = _kind("Machine")
MACHINE_SET = _kind("MachineSet")
MACHINE_DEPLOYMENT = _kind("MachineDeployment")
MACHINE_POOL = _kind("MachinePool", {"spec": _only(clusterName=str)})
_WORKERS = _only(machineDeployments=cast(Any, list)[_only(name=str, replicas=int)])
CLUSTER = _kind("Cluster", {"spec": _only(paused=bool, topology=_only(workers=_WORKERS))})
GCP_WARNING = Kind(
    "v1",
    "Event",
    "events",
    namespaced=True,
    kept_fields={"involvedObject": _only(kind=str, name=str), "message": str, "lastTimestamp": str},
    field_selector="reason=GCPMachineReconcile,type=Warning",
)
"""The provider for GCP tells of a failure in nothing else."""

# The rest of these objects is left out of snapshots, since it tells of the cloud account.
_SPOT_FIELDS = {"spotMarketOptions": _only(), "spotVMOptions": _only(), "preemptible": bool}
_SPEC = _only(**dict.fromkeys((*TYPE_FIELDS.values(), "marketType", "provisioningModel"), str), **_SPOT_FIELDS)
_TEMPLATE = {"spec": _only(template=_only(spec=_SPEC)), "status": _only(capacity=Any, nodeInfo=Any)}
_CONDITIONS = cast(Any, list)[_only(type=str, status=str, reason=str, message=str)]
_MACHINE = {"status": _only(conditions=_CONDITIONS, failureReason=str, failureMessage=str)}
_OTHER_VERSIONS = ("v1beta1", "v1", "v1beta3", *(f"v1alpha{number}" for number in range(7, 0, -1)))


def _infrastructure_kind(name: str) -> Kind | None:
    """Each infrastructure provider brings a template and a machine, with names and versions of its own."""
    if not (name.isascii() and name.isalnum() and name.endswith(("Machine", "MachineTemplate"))):
        return None
    kept = _TEMPLATE if name.endswith("Template") else _MACHINE
    return Kind(f"{INFRASTRUCTURE}/v1beta2", name, name.lower() + "s", True, _OTHER_VERSIONS, kept)


CLUSTER_API = ProviderApi(
    name="Cluster API",
    conventions=Conventions(
        startup_taints=(UNINITIALIZED,), status_taint_prefixes=(f"node.{GROUP}/outdated-revision",)
    ),
    kinds=(MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE),
    optional_kinds={
        CLUSTER: "removing nodes, since the Cluster may be paused",
        MACHINE_POOL: "the warning that MachinePools are left alone",
    },
    families={INFRASTRUCTURE: _infrastructure_kind},
    pool_kind=MACHINE_DEPLOYMENT,
    machine_kind=MACHINE,
    annotation_domains=(GROUP,),
)
