"""The pod that a controller will make in place of an evicted one. It is the pod that a drain has to find room for.

Neither the old pod nor the template tells all. The pod may have been resized in place, or be older than its template.
The template lacks what admission webhooks add. So a successor is taken to ask for all that either of them asks for.
"""

import copy
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.admission import admit, with_default_class
from autoscaler.model.claims import pending_claim
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pods import Owner, Pod, PodTemplate, pod_from
from autoscaler.model.quantities import format_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload
from autoscaler.planning.scaledown.successor_spec import with_demands_of
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.volumes import claim_name
from autoscaler.planning.state.workloads import controller

# An ephemeral volume's claim is named after the volume. No real volume has a dot in its name.
_NEW_CLAIM = ".successor"


class Successors:
    def __init__(self, cluster: ClusterState) -> None:
        self._snapshot, self._claims = cluster.snapshot, cluster.volumes.claims
        self._admitted: dict[tuple[str, Owner | None], list[PodTemplate]] = {}
        self._pod_templates: dict[PodTemplate, PodTemplate] = {}
        self._fixed_nodes: dict[PodTemplate, str] = {}

    def of(self, pod: Pod) -> Pod:
        """The pod's successor, which keeps its key and node.

        Any new claims are added to the ClusterState. Call this before `Simulator.prepare_for`, so that they are sent.
        """
        pod_template = self._pod_templates.get(pod.template)
        if pod_template is None:
            pod_template = self._pod_templates[pod.template] = self._next_pod_template(pod)
        if pod_template is pod.template:
            return pod
        successor = replace(pod, template=pod_template)
        for volume in pod_template.spec.get("volumes", ()):
            if volume.get("name", "").endswith(_NEW_CLAIM):
                claim = pending_claim(pod_template.namespace, claim_name(successor, volume), self._claim_spec(volume))
                self._claims.setdefault(claim.key, claim)
        return successor

    def fixed_node(self, pod: Pod) -> str:
        """The node that the pod's template names, if any. No scheduler has a say in where such a successor goes."""
        if pod.template not in self._fixed_nodes:
            own = controller(pod.template, self._snapshot)
            self._fixed_nodes[pod.template] = own.pod_spec.get("nodeName", "") if own else ""
        return self._fixed_nodes[pod.template]

    def _next_pod_template(self, pod: Pod) -> PodTemplate:
        spec = pod.template.spec
        for template in self._templates(pod.template):
            spec = with_demands_of(template, spec, pod.template.labels)
        if "volumes" in spec:
            spec = spec | {"volumes": [self._renewed(volume) for volume in spec["volumes"]]}
        if spec == pod.template.spec:
            return pod.template
        return pod_from(copy.deepcopy(pod.to_object() | {"spec": spec})).template

    def _templates(self, pod_template: PodTemplate) -> list[PodTemplate]:
        """The controller's template, as admitted. During a rollout the successor may also be of the new version."""
        key = pod_template.namespace, pod_template.owner
        if key not in self._admitted:
            own = controller(pod_template, self._snapshot)
            sources = [own, self._newest_version(own)] if own else []
            templates = [source.pod_spec for source in sources if source and source.pod_spec]
            if len(templates) == 2 and templates[0] == templates[1]:
                del templates[1]
            self._admitted[key] = [
                admit(self._snapshot, {"spec": template}, pod_template.namespace, "successor", None).template
                for template in templates
            ]
        return self._admitted[key]

    def _newest_version(self, replica_set: Workload) -> Workload | None:
        """The Deployment above a ReplicaSet or, as a live snapshot holds no Deployments, its newest ReplicaSet."""
        key = f"{replica_set.namespace}/{replica_set.deployment_name}"
        return self._snapshot.workloads[kinds.DEPLOYMENT].get(key) or self._newest_sets.get(key)

    @cached_property
    def _newest_sets(self) -> dict[str, Workload]:
        """By the key of their Deployment."""
        in_use = [one for one in self._snapshot.workloads[kinds.REPLICA_SET].values() if one.template]
        in_use.sort(key=lambda one: one.revision or 0)
        return {f"{one.namespace}/{one.deployment_name}": one for one in in_use if one.deployment_name}

    def _renewed(self, volume: Obj) -> Obj:
        """A generic ephemeral volume dies with its pod, and a new one is made where the successor lands.

        A class that binds at once makes it in a place that nobody can foresee. There the old volume is the best guess.
        """
        if "ephemeral" not in volume:
            return volume
        storage_class = self._snapshot.of(kinds.STORAGE_CLASS).get(self._claim_spec(volume).get("storageClassName", ""))
        if get_path(storage_class, "volumeBindingMode") != "WaitForFirstConsumer":
            return volume
        return volume | {"name": volume.get("name", "") + _NEW_CLAIM}

    def _claim_spec(self, volume: Obj) -> Obj:
        spec = get_path(volume, "ephemeral", "volumeClaimTemplate", "spec", default={})
        return with_default_class(self._snapshot.of(kinds.STORAGE_CLASS), spec)


def describe(successor: Pod, snapshot: Snapshot) -> str:
    """Names the pod in a reason. Whoever looks at the running pod would not see why a larger one has no room."""
    before = snapshot.pods.get(successor.key, successor).template.requests
    requests = successor.template.requests
    grown = [
        f"{format_quantity(name, value)} {name}" for name, value in requests.items() if value > before.get(name, 0)
    ]
    if grown:
        return f"the successor of pod {successor.key} (its template asks for {' and '.join(sorted(grown))})"
    return f"pod {successor.key}"
