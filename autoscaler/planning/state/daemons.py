"""The pods that come with a new node: those of DaemonSets, and the kubelet's own static pods."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

from autoscaler.model import kinds
from autoscaler.model.factory.making import typical_pod
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.sim_nodes import fits


def daemon_name(pod: Pod) -> str:
    """The same for one daemon's pods on all nodes."""
    owner = pod.template.owner
    name = owner.name if owner and owner.kind != "Node" else pod.name.removesuffix(f"-{pod.node}")
    return f"{pod.template.namespace}/{name}"


class Daemons:
    def __init__(self, snapshot: Snapshot, pods_by_node: Mapping[str, Sequence[Pod]]) -> None:
        self._pods_by_node = pods_by_node
        self._daemon_sets = snapshot.workloads[kinds.DAEMON_SET]
        self._live: dict[str, dict[str, PodTemplate]] = {}
        self._declared = {
            key: typical_pod(snapshot, daemon_set)
            for key, daemon_set in sorted(self._daemon_sets.items())
            if not daemon_set.is_deleting
        }

    def beside(
        self, node: Node, *, siblings: Sequence[str] = (), newest: Sequence[str] = (), examples: Sequence[str] = ()
    ) -> tuple[Pod, ...]:
        """The daemons that `node` will run. `siblings` are live nodes like it, `examples` are any live nodes.

        A live pod shows what webhooks, vertical autoscalers and LimitRanges that we may not read make of a template.
        """
        name = node.name
        pod_templates = {}
        for key, declared in self._declared.items():
            if wants_node(declared.spec, name, node.labels) and tolerates(declared.spec, node.taints):
                usual = self._usual(key, siblings, newest)
                if usual and not _is_rolling_out(self._daemon_sets[key], usual):
                    pod_templates[key] = usual
                else:
                    # Pods of other pools, or of an older revision, can only show that it will be larger.
                    seen = [usual] if usual else dict.fromkeys(self._pod_templates(key, examples))
                    larger = (
                        pod_template for pod_template in seen if not fits(pod_template.requests, declared.requests)
                    )
                    pod_templates[key] = max(larger, key=_size, default=declared)
        undeclared = Counter(key for one in siblings for key in self._on(one) if key not in self._daemon_sets)
        for key, count in sorted(undeclared.items()):
            if 2 * count >= len(siblings) and (usual := self._usual(key, siblings, newest)):
                pod_templates[key] = usual
        # Every node has a disk, even where we do not know its size.
        room = {"ephemeral-storage": sys.maxsize} | node.allocatable
        return tuple(
            Pod(key=key, uid=key, template=pod_template, node=name, phase="Running")
            for key, pod_template in pod_templates.items()
            if fits(pod_template.requests, room)
        )

    def _on(self, node: str) -> dict[str, PodTemplate]:
        if node not in self._live:
            pods = self._pods_by_node.get(node, ())
            self._live[node] = {daemon_name(pod): pod.template for pod in pods if pod.template.is_daemon}
        return self._live[node]

    def _pod_templates(self, key: str, nodes: Sequence[str]) -> list[PodTemplate]:
        """Smallest first."""
        return sorted((pod_template for node in nodes if (pod_template := self._on(node).get(key))), key=_size)

    def _usual(self, key: str, siblings: Sequence[str], newest: Sequence[str]) -> PodTemplate | None:
        """The daemon's median pod, unless the newest nodes all have a larger one."""
        pod_templates = self._pod_templates(key, siblings)
        return (
            max([pod_templates[len(pod_templates) // 2], *self._pod_templates(key, newest)[:1]], key=_size)
            if pod_templates
            else None
        )


def _size(pod_template: PodTemplate) -> tuple[int, int]:
    return pod_template.requests.get("cpu", 0), pod_template.requests.get("memory", 0)


def _is_rolling_out(daemon_set: Workload, live: PodTemplate) -> bool:
    """Whether the live pod may have been made from an earlier template."""
    if daemon_set.is_rolled_out is not None:
        return not daemon_set.is_rolled_out
    generation = str(daemon_set.generation)
    return live.labels.get("pod-template-generation", generation) != generation
