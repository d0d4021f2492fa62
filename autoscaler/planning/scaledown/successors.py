"""The successors of the pods that a plan moves. `model/factory/successors.py` says what they are like."""

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.factory.claims import new_volume_claims
from autoscaler.model.factory.successors import Successor, SuccessorFactory
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import format_quantity
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.workloads import controller, controller_kind


class Successors:
    def __init__(self, cluster: ClusterState) -> None:
        self._snapshot, self._claims = cluster.snapshot, cluster.volumes.claims
        self._factory = SuccessorFactory(cluster.snapshot)
        self._made: dict[tuple[PodTemplate, str], Successor] = {}

    def of(self, pod: Pod) -> Pod:
        """The pod's successor, which keeps its key and node.

        Any new claims are added to the ClusterState. Call this before `Simulator.prepare_for`, so that they are sent.
        """
        made = self._make(pod)
        successor = pod if made.template is pod.template else replace(pod, template=made.template)
        for claim in (*made.claims, *new_volume_claims(self._snapshot, successor)):
            self._claims.setdefault(claim.key, claim)
        return successor

    def doubt(self, pod: Pod) -> str:
        """Why no proof can show that the pod's successor will run. Empty if one can."""
        return self._make(pod).doubt

    def _make(self, pod: Pod) -> Successor:
        template = pod.template
        kind = template.owner and controller_kind(template.owner)
        # The pods of a StatefulSet differ by their names, and so do the old volumes of any pod.
        key = template, pod.name if kind is kinds.STATEFUL_SET or _has_ephemeral_volume(template) else ""
        if key not in self._made:
            if template.is_reserved_room:
                self._made[key] = Successor(template)
            elif kind and kind in self._snapshot.unreadable:
                self._made[key] = Successor(template, f"we may not read its {kind.name}")
            else:
                self._made[key] = self._factory.make(pod, controller(template, self._snapshot))
        return self._made[key]


def _has_ephemeral_volume(template: PodTemplate) -> bool:
    return "volumes" in template.spec and any("ephemeral" in volume for volume in template.spec["volumes"])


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
