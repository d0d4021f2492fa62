"""What a workload runs already, to set a manifest of it against."""

from collections import defaultdict
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.factory.demands import as_written
from autoscaler.model.factory.making import typical_pod
from autoscaler.model.kinds import Kind, get_path
from autoscaler.model.marks import TEMPLATE_HASH
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import required_node_terms
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Running:
    pods: list[Pod] = field(default_factory=list)
    """Less those that have ended or are ending."""
    replica_sets: list[Workload] = field(default_factory=list)

    def replicas(self, former: Workload | None) -> int:
        """How many it is meant to have. `former` is the workload as the cluster has it, if we know."""
        if former:
            return former.replicas
        active = [each for each in self.replica_sets if each.states_replicas and each.replicas]
        if noted := [each.desired_replicas for each in active if each.desired_replicas is not None]:
            return max(noted)
        return sum(each.replicas for each in active) or len(self.pods)

    def is_like(self, workload: Workload, former: Workload | None, snapshot: Snapshot) -> bool:
        """Whether the workload's template asks of a node just what the present one does."""
        owners = [former] if former else self.replica_sets
        present = [typical_pod(snapshot, each) for each in owners if each.pod_spec.get("containers")]
        present = present or list({pod.template for pod in self.pods})
        return not present or _demands(typical_pod(snapshot, workload)) in map(_demands, present)

    def dispensable_first(self, kind: Kind) -> list[Pod]:
        if kind is kinds.STATEFUL_SET:
            return sorted(self.pods, key=lambda pod: (len(pod.key), pod.key), reverse=True)
        return sorted(self.pods, key=lambda pod: (bool(pod.node), pod.ready, -pod.created, pod.key))


def _demands(template: PodTemplate) -> list[object]:
    spec = as_written(template)
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    spreads = spec.get("topologySpreadConstraints", ())
    ephemeral = [volume for volume in spec.get("volumes", ()) if "ephemeral" in volume]
    return [
        *(template.requests, template.priority, spec.get("nodeSelector", {})),
        [] if template.is_daemon else required_node_terms(spec),
        *(get_path(spec, "affinity", kind, _REQUIRED) for kind in ("podAffinity", "podAntiAffinity")),
        spec.get("resourceClaims", []),
        [get_path(each, "ephemeral", "volumeClaimTemplate", "spec", "storageClassName") for each in ephemeral],
        [[each.get(name) for name in ("topologyKey", "maxSkew", "whenUnsatisfiable")] for each in spreads],
        [port for container in containers for port in container.get("ports", ())],
        [each for each in spec.get("tolerations", ()) if not each.get("key", "").startswith("node.kubernetes.io/")],
    ]


def find_running(snapshot: Snapshot) -> dict[tuple[str, str], Running]:
    """By the kind and key of each controller of a pod or ReplicaSet."""
    found: defaultdict[tuple[str, str], Running] = defaultdict(Running)
    deployment_of = {}
    for key, replica_set in snapshot.workloads[kinds.REPLICA_SET].items():
        if replica_set.parent:
            parent_kind, parent_name = replica_set.parent
            owner = parent_kind, f"{replica_set.namespace}/{parent_name}"
            deployment_of[key] = owner
            found[owner].replica_sets.append(replica_set)
    by_template: defaultdict[PodTemplate, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods.values():
        by_template[pod.template].append(pod)
    for template, pods in by_template.items():
        if not (owned_by := template.owner):
            continue
        key = f"{template.namespace}/{owned_by.name}"
        owners = [(owned_by.kind, key)]
        if owned_by.kind == kinds.REPLICA_SET.name and key in deployment_of:
            owners.append(deployment_of[key])
        elif suffix := template.labels.get(TEMPLATE_HASH):  # The files need not hold the ReplicaSet.
            owners.append((kinds.DEPLOYMENT.name, key.removesuffix(f"-{suffix}")))
        for each in owners:
            found[each].pods += [pod for pod in pods if not (pod.deleted or pod.is_finished)]
    return dict(found)
