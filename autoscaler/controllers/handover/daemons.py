"""The DaemonSets that a new node cannot do without, and that the held taint would keep off it."""

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Obj, get_path, labels_of
from autoscaler.model.nodes import Node, is_passing_taint
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot

_CRITICAL_LABEL = "node.gardener.cloud/critical-component"
# The kubelet's folders in which CSI drivers, DRA drivers and device plugins register.
_PLUGIN_FOLDERS = ("/plugins_registry", "/device-plugins")
_HELD = {"key": marks.HELD_TAINT, "value": "any", "effect": "NoSchedule"}


def shut_out_daemons(snapshot: Snapshot, node: Node, *, awaits_devices: bool) -> set[str]:
    """Their keys. Gardener would open the node without a critical one, and pods would wait in vain for a plugin.

    Devices often take a chain of DaemonSets, each of which labels the node for the next. So while a node `awaits`
    its devices, every DaemonSet that selects it counts, and every plugin that may come to select it.
    """
    lasting = [taint for taint in node.taints if not is_passing_taint(taint)]
    found = set()
    for key, daemon_set in snapshot.of(kinds.DAEMON_SET).items():
        template = get_path(daemon_set, "spec", "template", default={})
        spec = template.get("spec", {})
        if tolerates(spec, [_HELD]) or not tolerates(spec, lasting) or "deletionTimestamp" in daemon_set["metadata"]:
            continue
        if wants_node(spec, node.name, node.labels):
            is_needed = awaits_devices or _is_plugin(spec) or _is_critical(daemon_set, template)
        else:
            is_needed = awaits_devices and _is_plugin(spec)
        if is_needed:
            found.add(key)
    return found


def _is_critical(daemon_set: Obj, template: Obj) -> bool:
    is_labelled = "true" in (labels_of(daemon_set).get(_CRITICAL_LABEL), labels_of(template).get(_CRITICAL_LABEL))
    return is_labelled or get_path(template, "spec", "priorityClassName") == "system-node-critical"


def _is_plugin(spec: Obj) -> bool:
    paths = (get_path(volume, "hostPath", "path", default="") for volume in spec.get("volumes", ()))
    return any(path.rstrip("/").endswith(_PLUGIN_FOLDERS) for path in paths)
