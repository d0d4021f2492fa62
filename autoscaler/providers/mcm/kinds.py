"""MCM's kinds, and the labels and taints that MCM and Gardener put on nodes. `MCM` hands them to the core.

Every command imports this module, so it imports nothing heavy.
"""

from typing import Any

from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import DEPLOYMENT, Kind
from autoscaler.model.provider_api import ProviderApi

_VERSION = "machine.sapcloud.io/v1alpha1"
MACHINE = Kind(_VERSION, "Machine", "machines", namespaced=True)
MACHINE_SET = Kind(_VERSION, "MachineSet", "machinesets", namespaced=True)
MACHINE_DEPLOYMENT = Kind(_VERSION, "MachineDeployment", "machinedeployments", namespaced=True)
# The rest of a class is left out of snapshots, since it tells of the cloud account.
MACHINE_CLASS = Kind(
    _VERSION, "MachineClass", "machineclasses", namespaced=True, kept_fields={"provider": str, "nodeTemplate": Any}
)

POOL_LABEL = "worker.gardener.cloud/pool"
VERSION_LABEL = "worker.gardener.cloud/kubernetes-version"
"""Gardener's kube-proxy selects on this label, which no pool declares."""
GARDENER_STARTUP_TAINT = "node.gardener.cloud/critical-components-not-ready"

MCM = ProviderApi(
    name="MCM",
    conventions=Conventions(
        startup_taints=(GARDENER_STARTUP_TAINT,),
        status_taint_prefixes=("node.gardener.cloud/", "node.machine.sapcloud.io/", "deployment.machine.sapcloud.io/"),
        machine_label_prefixes=("node.gardener.cloud/machine-name", "node.machine.sapcloud.io/"),
        worker_pool_labels=(POOL_LABEL,),
        worker_name_labels=("worker.garden.sapcloud.io/group", "worker.gardener.cloud/gardener-node-agent-secret-name"),
        version_labels=(VERSION_LABEL,),
        gpu_type_labels=("gardener.cloud/accelerator",),  # The one that Gardener's cluster-autoscaler reads.
        critical_labels=("node.gardener.cloud/critical-component",),
        needed_for_removal=(DEPLOYMENT,),  # MCM may be down, or too old to be told which machine to delete.
    ),
    kinds=(MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE),
    pool_kind=MACHINE_DEPLOYMENT,
    machine_kind=MACHINE,
    annotation_domains=("gardener.cloud", "sapcloud.io"),
    controller="machine-controller-manager",
)
