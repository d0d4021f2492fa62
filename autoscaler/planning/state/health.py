"""The brake for mass unreadiness: when many nodes fail at once, the fault is not theirs, and none is removed."""

from collections.abc import Sequence

from autoscaler.model.options import Options
from autoscaler.model.pools import MachineState, Pool, machines_by_node
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot


def unhealthy(snapshot: Snapshot, pools: Sequence[Pool], options: Options) -> Reason | None:
    coming_or_going = (MachineState.ARRIVING, MachineState.LEAVING)
    excused = {name for name, (_, machine) in machines_by_node(pools).items() if machine.state in coming_or_going}
    nodes = [node for name, node in snapshot.nodes.items() if name not in excused]
    unready = sum(not node.ready for node in nodes)
    if unready > options.ok_unready_count and 100 * unready > options.max_unready_percentage * len(nodes):
        return Reason(Code.CLUSTER_UNHEALTHY, f"{unready} of {len(nodes)} nodes are not ready, so none is removed")
    return None
