"""The nodes and pods of a simulation, as the objects that the scheduler is sent."""

from collections.abc import Sequence

from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import format_resources
from autoscaler.planning.state.constraints import host_ports
from autoscaler.planning.state.node_features import restart_rules
from autoscaler.planning.state.sim_nodes import NodePhase, SimNode, requests_of
from autoscaler.planning.state.volumes import claim_name
from autoscaler.shadow.config import PROBE_PROFILE


def node_manifest(node: SimNode, aggregated: int) -> Obj:
    taints = list(node.taints)
    if node.is_closed:
        key = CLOSED_TAINT if node.awaits_pods or node.phase is NodePhase.NEW else DRAIN_TAINT
        taints.append({"key": key, "effect": "NoSchedule"})
    # The aggregate pod takes one pod slot, in place of all those that it stands for.
    slots = max(0, node.allocatable.get("pods", 0) - max(0, aggregated - 1))
    return {
        "metadata": {"name": node.name, "labels": node.labels},
        "spec": {"taints": taints, "unschedulable": node.api_node.cordoned},
        "status": {
            "allocatable": format_resources(node.allocatable) | {"pods": str(slots)},
            "declaredFeatures": node.api_node.declared_features,
        },
    }


def aggregate_pod(pods: Sequence[Pod]) -> Obj:
    """One pod that requests as much as all of these."""
    requests = {"cpu": 0, "memory": 0} | requests_of(pods)
    del requests["pods"]
    container = {"name": "all", "resources": {"requests": format_resources(requests)}}
    # It takes the first pod's labels, which no constraint in this simulation selects. Without labels, a selector
    # with `NotIn` would match it.
    meta = {"name": "aggregate", "namespace": pods[0].template.namespace, "labels": pods[0].template.labels}
    return {"metadata": meta, "spec": {"containers": [container]}}


def pod_manifest(pod: Pod) -> Obj:
    """Pods get new names in the view, so volume claims that are found by the pod's name are named outright."""
    template = pod.template
    spec: Obj = template.spec | {"schedulerName": template.scheduler}
    if "volumes" in spec:
        spec["volumes"] = [
            {"name": v.get("name"), "persistentVolumeClaim": {"claimName": claim_name(pod, v)}}
            if "ephemeral" in v
            else v
            for v in spec["volumes"]
        ]
    meta: Obj = {"name": pod.name, "namespace": template.namespace, "labels": template.labels}
    if template.owner:
        meta["ownerReferences"] = [template.owner.to_reference()]
    if pod.deleted:
        meta["deletionTimestamp"] = "2000-01-01T00:00:00Z"
    return {"metadata": meta, "spec": spec}


def only_on(node: str) -> Obj:
    return {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}


def device_holder(pod: Pod, node: SimNode) -> Obj:
    """A pod that asks for nothing but the other's devices, on its node. Its claims are yet to be added."""
    served = node.counted_resources
    requests = format_resources({name: count for name, count in pod.template.requests.items() if name in served})
    spec = {
        "schedulerName": PROBE_PROFILE,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only_on(node.name)}},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "resources": {"requests": requests}}],
    }
    return {"metadata": {"name": pod.name, "namespace": pod.template.namespace}, "spec": spec}


def without_size_and_neighbours(pod: Obj) -> Obj:
    """The manifest without requests, labels, pod affinities and spreads: what is left depends on the node alone."""
    left_out = ("topologySpreadConstraints", "overhead", "resources", "initContainers")
    spec = {field: value for field, value in pod["spec"].items() if field not in left_out}
    spec["affinity"] = {"nodeAffinity": get_path(spec, "affinity", "nodeAffinity")}
    spec["containers"] = [{"name": "main", "ports": host_ports(pod["spec"])}]
    if rules := restart_rules(pod["spec"]):
        spec["containers"][0]["restartPolicyRules"] = rules
    return {"metadata": {field: pod["metadata"][field] for field in ("name", "namespace")}, "spec": spec}
