"""Builds the objects that the sandbox starts with, and that the demo, tests and benchmarks add."""

from collections.abc import Callable, Mapping, Sequence

from autoscaler.model import kinds
from autoscaler.model.kinds import GPU, PREFIX, Kind, Obj
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT, POOL_LABEL
from autoscaler.sandbox.faults import FAULT
from autoscaler.sandbox.mcm.stand_ins import MCM
from autoscaler.sandbox.pods import CONTROL_HOST
from autoscaler.virtual.objects import make

GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}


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
    surge: int = 1,
    fault: str = "",
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Obj] = (),
    annotations: Mapping[str, str] | None = None,
    **ours: object,
) -> list[Obj]:
    """A MachineClass and a MachineDeployment. Other keywords become our annotations, and None leaves one out."""
    hardware = {
        "capacity": {"cpu": str(cpu), "memory": f"{gib}Gi", "gpu": str(gpus)},
        "instanceType": f"c{cpu}m{gib}" + (f"g{gpus}" if gpus else ""),
        "region": "r1",
        "zone": zone,
        "architecture": "amd64",
    }
    ours = {"min_size": low, "max_size": high, "price": price, **ours}
    notes = {PREFIX + key.replace("_", "-"): str(value) for key, value in ours.items() if value is not None}
    notes |= {**({FAULT: fault} if fault else {}), **(annotations or {})}
    node = {
        "metadata": {"labels": {POOL_LABEL: name, **(labels or {})}},
        "spec": {"taints": taints} if taints else {},
    }
    spec = {
        **({"replicas": replicas} if replicas else {}),
        "selector": {"matchLabels": {"name": name}},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}},
        "template": {
            "metadata": {"labels": {"name": name}},
            "spec": {"class": {"kind": "MachineClass", "name": f"{name}-1"}, "nodeTemplate": node},
        },
    }
    return [
        make(MACHINE_CLASS, f"{name}-1", provider="Sandbox", providerSpec={}, nodeTemplate=hardware),
        make(MACHINE_DEPLOYMENT, name, meta={"annotations": notes}, spec=spec),
    ]


def sample_pools(pool: Callable[..., list[Obj]] = pool) -> list[Obj]:
    sizes = {"small": (2, 8, 0.10), "general": (4, 16, 0.19), "compute": (8, 16, 0.31), "memory": (4, 32, 0.25)}
    pools = [
        pool(f"{name}-{zone}", cpu=cpu, gib=gib, price=price, zone=zone)
        for name, (cpu, gib, price) in sizes.items()
        for zone in "ab"
    ]
    pools.append(pool("gpu-a", cpu=8, gib=32, gpus=1, price=1.20, high=2, taints=[GPU_TAINT]))
    return [obj for objects in pools for obj in objects]


def pod_template(
    app: str,
    cpu: str = "1",
    memory: str = "128Mi",
    *,
    extra: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Obj:
    """`extra` holds extended resources. Other keywords go into the pod's spec."""
    resources = {"requests": {"cpu": cpu, "memory": memory, **(extra or {})}, "limits": dict(extra or {})}
    container = {"name": "main", "image": "example.invalid/app:1", "resources": resources}
    return {
        "metadata": {"labels": {"app": app}, "annotations": dict(annotations or {})},
        "spec": {"containers": [container], **spec},
    }


def workload(kind: Kind, template: Obj, replicas: int | None = None, namespace: str | None = "default") -> Obj:
    """A Deployment, StatefulSet or DaemonSet, named after the template's app."""
    labels = template["metadata"]["labels"]
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return make(kind, labels["app"], namespace, spec=spec | ({} if replicas is None else {"replicas": replicas}))


def mcm_deployment(namespace: str, version: str) -> Obj:
    container = {"name": MCM, "image": f"example.invalid/{MCM}:{version}"}
    return workload(kinds.DEPLOYMENT, pod_template(MCM, nodeName=CONTROL_HOST, containers=[container]), 1, namespace)
