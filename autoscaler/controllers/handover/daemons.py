"""The DaemonSets that a new node cannot do without, and that the held taint would keep off it."""

from autoscaler.model import kinds, marks
from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload

# The kubelet's folders in which CSI drivers, DRA drivers and device plugins register.
_PLUGIN_FOLDERS = ("/plugins_registry", "/device-plugins")
_HELD = {"key": marks.HELD_TAINT, "value": "any", "effect": "NoSchedule"}


def shut_out_daemons(snapshot: Snapshot, node: Node, *, awaits_devices: bool) -> set[str]:
    """Their keys. The node would open without a critical one, and pods would wait in vain for a plugin.

    Devices often take a chain of DaemonSets, each of which labels the node for the next. So while a node `awaits`
    its devices, every DaemonSet that selects it counts, and every plugin that may come to select it.
    """
    lasting = [taint for taint in node.taints if not snapshot.conventions.is_passing_taint(taint)]
    found = set()
    for key, daemon_set in snapshot.workloads[kinds.DAEMON_SET].items():
        spec = daemon_set.pod_spec
        if tolerates(spec, [_HELD]) or not tolerates(spec, lasting) or daemon_set.is_deleting:
            continue
        if wants_node(spec, node.name, node.labels):
            is_needed = awaits_devices or _is_plugin(spec) or _is_critical(daemon_set, snapshot.conventions)
        else:
            is_needed = awaits_devices and _is_plugin(spec)
        if is_needed:
            found.add(key)
    return found


def _is_critical(daemon_set: Workload, conventions: Conventions) -> bool:
    is_labelled = any(map(conventions.is_marked_critical, (daemon_set.labels, daemon_set.pod_labels)))
    return is_labelled or daemon_set.pod_spec.get("priorityClassName") == "system-node-critical"


def _is_plugin(spec: Obj) -> bool:
    paths = (get_path(volume, "hostPath", "path", default="") for volume in spec.get("volumes", ()))
    return any(path.rstrip("/").endswith(_PLUGIN_FOLDERS) for path in paths)
