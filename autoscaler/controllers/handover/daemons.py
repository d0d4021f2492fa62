"""One rule: a hold never keeps off a DaemonSet that the node may need to become usable.

We cannot know which DaemonSet lifts a taint or labels the node for the next one. So until the node is usable, it needs
every DaemonSet that only the hold would keep off. After that it still needs those that serve its pods. The rule is
applied before a node is held and for as long as it is, since taints, labels and DaemonSets come at any time.
"""

from dataclasses import dataclass
from functools import cached_property

from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.index import ClusterIndex
from autoscaler.model import kinds, marks
from autoscaler.model.conventions import Conventions
from autoscaler.model.factory.controllers import daemon_tolerations
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.workloads import Workload
from autoscaler.providers.protocol import Inventory

# The kubelet's folders in which CSI drivers, DRA drivers and device plugins register.
_PLUGIN_FOLDERS = ("/plugins_registry", "/device-plugins")
_HELD = {"key": marks.HELD_TAINT, "value": "any", "effect": "NoSchedule"}


@dataclass(frozen=True)
class NeededDaemons:
    """Make one for each reconcile."""

    live: Snapshot
    index: ClusterIndex
    destinations: Destinations
    inventory: Inventory

    def would_be_shut_out(self, node: Node) -> bool:
        """Whether a hold would keep a DaemonSet off the node that it needs, and that has no pod on it yet."""
        present = self.index.daemons.get(node.name, {}).values()
        absent = [daemon_set for key, daemon_set in self._intolerant.items() if key not in present]
        if not absent:
            return False
        conventions, startup_keys = self.live.conventions, self.destinations.startup_taints(node)
        taints = [t for t in node.taints if t.get("key") != marks.HELD_TAINT and t.get("effect") != "PreferNoSchedule"]
        lasting = [taint for taint in taints if not conventions.is_passing_taint(taint, startup_keys)]
        is_closed, awaits_devices = len(lasting) < len(taints), self._awaits_devices(node)

        def is_needed(daemon_set: Workload) -> bool:
            spec = daemon_set.pod_spec
            if not tolerates(spec, lasting):
                return False
            if not wants_node(spec, node.name, node.labels):
                return awaits_devices and _is_plugin(spec)  # Another DaemonSet may yet label the node for it.
            # One that claims devices itself cannot start before they are there, and the hold saves them for it.
            may_bring_devices = awaits_devices and not spec.get("resourceClaims")
            return (
                may_bring_devices or _serves_pods(daemon_set, conventions) or (is_closed and _gets_past(spec, taints))
            )

        return any(map(is_needed, absent))

    @cached_property
    def _intolerant(self) -> dict[str, Workload]:
        daemon_sets = self.live.workloads[kinds.DAEMON_SET].items()
        return {key: each for key, each in daemon_sets if not (each.is_deleting or tolerates(each.pod_spec, [_HELD]))}

    def _awaits_devices(self, node: Node) -> bool:
        pool, _ = self.inventory.by_node.get(node.name, (None, None))
        if pool is None:
            return False
        if (pool.devices or (pool.memory and pool.memory.drivers)) and self.destinations.is_upcoming(node.name):
            return True  # Plans count it as upcoming until its drivers have published their ResourceSlices.
        return any("/" in name and count and not node.allocatable.get(name) for name, count in pool.capacity.items())


def _gets_past(spec: Obj, taints: list[Obj]) -> bool:
    return tolerates({"tolerations": daemon_tolerations(spec)}, taints)


def _serves_pods(daemon_set: Workload, conventions: Conventions) -> bool:
    spec = daemon_set.pod_spec
    is_labelled = any(map(conventions.is_marked_critical, (daemon_set.labels, daemon_set.pod_labels)))
    return is_labelled or spec.get("priorityClassName") == "system-node-critical" or _is_plugin(spec)


def _is_plugin(spec: Obj) -> bool:
    paths = (get_path(volume, "hostPath", "path", default="") for volume in spec.get("volumes", ()))
    return any(path.rstrip("/").endswith(_PLUGIN_FOLDERS) for path in paths)
