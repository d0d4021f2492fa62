"""Starts a new or changed DaemonSet on the nodes that are there. New nodes get it from their templates."""

from autoscaler.inputs.whatif.new_pods import require_template
from autoscaler.model import kinds
from autoscaler.model.admission import require_admission
from autoscaler.model.factory.claims import end_pod, unbind_pod
from autoscaler.model.factory.making import typical_pod
from autoscaler.model.factory.revisions import UNSEEN
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import Resources, total
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload


def start_everywhere(snapshot: Snapshot, daemon_set: Workload) -> list[str]:
    """Returns the keys of its pods. Where a node is full, other pods make way, and so become pending."""
    namespace, name = daemon_set.namespace, daemon_set.name
    require_template(daemon_set)
    require_admission(snapshot, template := typical_pod(snapshot, daemon_set))
    for pod in list(snapshot.pods.values()):
        its_owner = pod.template.owner
        if (
            its_owner
            and pod.template.namespace == namespace
            and (its_owner.kind, its_owner.name) == (kinds.DAEMON_SET.name, name)
        ):
            end_pod(snapshot, pod)
    pods_on, keys = snapshot.pods_by_node(), []
    for node in snapshot.nodes.values():
        lasting = [taint for taint in node.taints if not taint.get("key", "").startswith("node.kubernetes.io/")]
        if not (wants_node(template.spec, node.name, node.labels) and tolerates(template.spec, lasting)):
            continue
        if (displaced := _making_way(node, pods_on[node.name], template.requests)) is not None:
            for pod in displaced:
                unbind_pod(snapshot, pod)
            keys.append(key := f"{namespace}/{name}-{UNSEEN}-{node.name}")
            snapshot.pods[key] = Pod(key, key, template, node=node.name, phase="Running", ready=True)
    return keys


def _making_way(node: Node, pods: list[Pod], requests: Resources) -> list[Pod] | None:
    """The smallest pods that have to go so that there is that much room. None if there cannot be."""
    used = total([requests, *(pod.template.requests for pod in pods)])
    lacking = {name: used[name] - node.allocatable.get(name, 0) for name in requests}
    movable = [pod for pod in pods if pod.template.owner and not (pod.template.is_daemon or pod.deleted)]
    going: list[Pod] = []
    for name in requests:
        while lacking[name] > 0:
            sizes = [(pod.template.requests.get(name, 0), pod.key, pod) for pod in movable if pod not in going]
            if not (useful := sorted(each for each in sizes if each[0])):
                return None
            going.append(pod := next((each for each in useful if each[0] >= lacking[name]), useful[-1])[2])
            lacking = {each: amount - pod.template.requests.get(each, 0) for each, amount in lacking.items()}
    return going
