"""Builds Cluster API's objects, set up as they would be for cluster-autoscaler."""

from collections.abc import Mapping, Sequence

from autoscaler.model.kinds import GPU, PREFIX, Obj
from autoscaler.providers.annotations import as_pairs
from autoscaler.providers.clusterapi import kinds
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, MAX_SIZE, MIN_SIZE
from autoscaler.sandbox.clusterapi.clouds import CLOUDS, in_version
from autoscaler.sandbox.faults import FAULT
from autoscaler.virtual.objects import make

CLUSTER = "sandbox"


def pool(
    name: str,
    *,
    cpu: int = 4,
    gib: int = 16,
    gpus: int = 0,
    zone: str = "a",
    price: float | None = 1.0,
    low: int | None = 0,
    high: int | None = 10,
    replicas: int = 0,
    fault: str = "",
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Obj] = (),
    annotations: Mapping[str, str] | None = None,
    cluster: str = CLUSTER,
    cloud: str = "aws",
    version: str = "v1beta2",
    **ours: object,
) -> list[Obj]:
    """A template and a MachineDeployment. Other keywords become our annotations, and None leaves one out."""
    template = CLOUDS[cloud].template
    notes: dict[str, object] = {
        MIN_SIZE: low,
        MAX_SIZE: high,
        FAULT: fault or None,
        FROM_ZERO + "cpu": cpu,
        FROM_ZERO + "memory": f"{gib}Gi",
    }
    notes |= {FROM_ZERO + "gpu-count": gpus, FROM_ZERO + "gpu-type": GPU} if gpus else {}
    notes[FROM_ZERO + "labels"] = as_pairs(labels or {}) or None
    notes[FROM_ZERO + "taints"] = ",".join(f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in taints) or None
    notes |= {PREFIX + key.replace("_", "-"): value for key, value in {"price": price, **ours}.items()}
    meta = {
        "annotations": {
            key: str(value) for key, value in (notes | dict(annotations or {})).items() if value is not None
        }
    }
    group = {"apiGroup": template.group} if version == "v1beta2" else {"apiVersion": template.api_version}
    machine = {
        "clusterName": cluster,
        "version": "v1.34.0",
        "failureDomain": zone,
        "bootstrap": {"dataSecretName": "join"},
    }
    machine["infrastructureRef"] = {**group, "kind": template.name, "name": f"{name}-1"}
    own = {kinds.CLUSTER_NAME: cluster, kinds.DEPLOYMENT_NAME: name}
    spec = {"clusterName": cluster, "replicas": replicas, "selector": {"matchLabels": own}}
    hardware = {CLOUDS[cloud].type_field: f"c{cpu}m{gib}" + (f"g{gpus}" if gpus else "")}
    return [
        make(template, f"{name}-1", spec={"template": {"spec": hardware}}),
        make(
            in_version(kinds.MACHINE_DEPLOYMENT, version),
            name,
            meta=meta,
            spec=spec | {"template": {"metadata": {"labels": own}, "spec": machine}},
        ),
    ]
