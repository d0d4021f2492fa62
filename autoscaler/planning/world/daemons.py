"""The pods that come with a new node: those of DaemonSets, and the kubelet's own static pods."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.admission import admit
from autoscaler.model.kinds import Obj, dig, labels_of
from autoscaler.model.nodes import taints_of
from autoscaler.model.pods import Owner, Pod, Shape
from autoscaler.model.quantities import parse_resources
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.world.sites import fits


def daemon_name(pod: Pod) -> str:
    """The same for one daemon's pods on all nodes."""
    owner = pod.shape.owner
    name = owner.name if owner and owner.kind != "Node" else pod.name.removesuffix(f"-{pod.node}")
    return f"{pod.shape.namespace}/{name}"


class Daemons:
    def __init__(self, snapshot: Snapshot, pods_by_node: Mapping[str, Sequence[Pod]]) -> None:
        self._pods_by_node = pods_by_node
        self._declared: dict[str, Shape] = {}
        for key, daemon_set in sorted(snapshot.of(kinds.DAEMON_SET).items()):
            meta = daemon_set["metadata"]
            if "deletionTimestamp" not in meta:
                owner = Owner("apps/v1", "DaemonSet", meta["name"], meta.get("uid", key))
                template = dig(daemon_set, "spec", "template", default={})
                self._declared[key] = admit(snapshot, template, meta["namespace"], meta["name"], owner).shape

    def on(self, node: Obj, sibling: str, examples: Sequence[str]) -> tuple[Pod, ...]:
        """The daemons that `node` will run. `sibling` is a live node of its pool, `examples` are any live nodes."""
        name, allocatable = node["metadata"]["name"], parse_resources(dig(node, "status", "allocatable"))
        shapes = {
            key: shape
            for key, shape in self._declared.items()
            if wants_node(shape.spec, name, labels_of(node)) and tolerates(shape.spec, taints_of(node))
        }
        live = {
            daemon_name(pod): pod
            for example in (*examples, sibling)
            for pod in self._pods_by_node.get(example, ())
            if pod.shape.is_daemon
        }
        for key, pod in live.items():
            # A live pod shows what webhooks, and LimitRanges that we may not read, have added to the template.
            grown = key in shapes and not fits(pod.shape.requests, shapes[key].requests)
            if grown or (key not in self._declared and pod.node == sibling):
                shapes[key] = pod.shape
        blank = {key: Pod(key=key, uid=key, shape=shape, phase="Running") for key, shape in shapes.items()}
        return tuple(replace(pod, node=name) for pod in blank.values() if fits(pod.shape.requests, allocatable))
