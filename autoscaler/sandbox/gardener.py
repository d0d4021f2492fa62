"""Plays Gardener: the role and command line that it gives its autoscaler, and what it does to pools."""

from collections.abc import Mapping
from pathlib import Path

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, get_path
from autoscaler.providers.mcm.kinds import GARDENER_STARTUP_TAINT, MACHINE, MACHINE_CLASS
from autoscaler.sandbox.mcm.terms import SELECTED, replicas_of
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.objects import make

Limits = Mapping[str, tuple[int, int]]

_READ = "get list watch"


def _rule(group: str, resources: str, verbs: str, name: str = "") -> Obj:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": [name]} if name else {})


_CONTROL_RULES = [
    _rule(
        MACHINE.group,
        "machineclasses machinedeployments machinesets machines",
        f"{_READ} create delete deletecollection patch update",
    ),
    _rule("apps", "deployments", _READ),
]
_TARGET_RULES = [
    _rule("", "nodes", f"{_READ} update"),
    _rule("", "pods/eviction", "create"),
    _rule("", "pods/status", "update"),
    _rule("", "events", "create patch"),
    _rule("", "namespaces pods services replicationcontrollers persistentvolumes persistentvolumeclaims", _READ),
    _rule("apps", "daemonsets replicasets statefulsets", _READ),
    _rule("batch", "jobs", f"{_READ} patch"),
    _rule("batch", "cronjobs", _READ),
    _rule("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments", _READ),
    _rule("policy", "poddisruptionbudgets", "list watch"),
    _rule("coordination.k8s.io", "leases", "create"),
    _rule("coordination.k8s.io", "leases", "get update", "cluster-autoscaler"),
]
_KUBE_SYSTEM_RULES = [
    _rule("", "configmaps", f"{_READ} create"),
    _rule("", "configmaps", "update delete", "cluster-autoscaler-status"),
]
_FLAGS = f"""
    --cloud-provider=mcm --stderrthreshold=info --skip-nodes-with-system-pods=false
    --skip-nodes-with-local-storage=false --expendable-pods-priority-cutoff=-10 --balance-similar-node-groups=true
    --ignore-taint={GARDENER_STARTUP_TAINT} --expander=least-waste --max-graceful-termination-sec=600
    --max-node-provision-time=20m0s --scan-interval=10s --v=2 --initial-node-group-backoff-duration=5m0s
    --max-node-group-backoff-duration=30m0s --node-group-backoff-reset-timeout=3h0m0s
    --scale-down-utilization-threshold=0.500000 --scale-down-unneeded-time=30m0s --scale-down-delay-after-add=1h0m0s
    --scale-down-delay-after-delete=0s --scale-down-delay-after-failure=3m0s --ignore-daemonsets-utilization=false
    --max-scale-down-parallelism=10 --max-drain-parallelism=1 --new-pod-scale-up-delay=0s
    --emit-per-nodegroup-metrics=false --max-binpacking-time=5m0s --max-nodes-total=0
"""


def command_line(target_kubeconfig: Path, namespace: str, limits: Limits) -> list[str]:
    """The arguments of `./cluster-autoscaler`, with Gardener's defaults."""
    nodes = [f"--nodes={low}:{high}:{namespace}.{name}" for name, (low, high) in limits.items()]
    return ["--address=:8085", f"--kubeconfig={target_kubeconfig}", *_FLAGS.split(), *nodes]


async def kubeconfigs(sandbox: Sandbox) -> tuple[Path, Path]:
    """For the target and the control cluster, with exactly the rights that Gardener grants."""
    target = await sandbox.grant("cluster-autoscaler", {None: _TARGET_RULES, "kube-system": _KUBE_SYSTEM_RULES})
    return target, await sandbox.grant("cluster-autoscaler-seed", {sandbox.namespace: _CONTROL_RULES}, control=True)


async def reconcile(sandbox: Sandbox, limits: Limits, *, hibernate: bool = False) -> None:
    """Clamp replicas, with no lock and no choice of victim. Waking from hibernation is a plain reconcile."""
    sizes = {name: replicas_of(await sandbox.pool(name)) for name in limits}
    for name, (low, high) in limits.items():
        if (size := 0 if hibernate else max(low, min(high, sizes[name]))) != sizes[name]:
            await sandbox.patch_pool(name, {"spec": {"replicas": size}})


async def roll(sandbox: Sandbox, name: str, **hardware: object) -> None:
    """Start a rollout, by pointing the pool at a new MachineClass. Keywords change its nodeTemplate."""
    await sandbox.patch_pool(name, {"spec": {"template": await _next_template(sandbox, name, hardware)}})


async def update_in_place(
    sandbox: Sandbox, name: str, *, manual: bool = False, surge: int = 0, unavailable: int = 1
) -> None:
    """Start an in-place update, which the pool keeps as its strategy. A manual one waits for `select_for_update`."""
    settings = {"orchestrationType": "Manual" if manual else "Auto", "maxSurge": surge, "maxUnavailable": unavailable}
    strategy = {"type": "InPlaceUpdate", "inPlaceUpdate": settings, "rollingUpdate": None}
    template = await _next_template(sandbox, name, {})
    await sandbox.patch_pool(name, {"spec": {"strategy": strategy, "template": template}})


async def select_for_update(sandbox: Sandbox, node: str) -> None:
    """What a person does, node by node, in a manual in-place update."""
    await sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"labels": {SELECTED: "true"}}})


async def _next_template(sandbox: Sandbox, name: str, hardware: Obj) -> Obj:
    """Make a successor of the pool's MachineClass, and return the patch of the template that names it."""
    old_name = get_path(await sandbox.pool(name), "spec", "template", "spec", "class", "name")
    old = await sandbox.control.get(MACHINE_CLASS, sandbox.namespace, old_name)
    new_name = f"{name}-{old['metadata']['resourceVersion']}"
    await sandbox.apply(old | make(MACHINE_CLASS, new_name, nodeTemplate=old["nodeTemplate"] | hardware))
    return {"spec": {"class": {"name": new_name}}}
