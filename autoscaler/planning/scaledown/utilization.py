"""How full a node is, as cluster-autoscaler measures it."""

from collections.abc import Mapping

from autoscaler.model.kinds import GPU
from autoscaler.model.options import Options
from autoscaler.planning.state.sim_nodes import SimNode, requests_of


def utilization(node: SimNode, options: Options) -> dict[str, float]:
    """The share that is requested of its GPUs if it has any, and else of its cpu and of its memory."""
    used = requests_of(pod for pod in node.running_pods if not pod.deleted)
    ignored: Mapping[str, int] = {}
    if options.ignore_daemonsets_utilization:
        ignored = requests_of(pod for pod in node.running_pods if pod.template.is_daemon)
    return {
        name: (used.get(name, 0) - ignored.get(name, 0)) / max(1, node.allocatable.get(name, 0) - ignored.get(name, 0))
        for name in ([GPU] if node.allocatable.get(GPU) else ["cpu", "memory"])
    }
