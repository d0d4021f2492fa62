"""What each reason means and what to do about it, for `status` and the reference."""

from autoscaler.model.reasons import Code

REMEDIES = {
    Code.UNSCHEDULABLE: (
        "The pod fits on no pool's machine. Lower its requests, mend its selectors or tolerations, or add a pool."
    ),
    Code.LIMIT_REACHED: "A pool's maximum or a cap of the cluster is in the way. Raise the one that the message names.",
    Code.SCHEDULING_GATED: "The pod has a scheduling gate. Ask whoever set it to lift it.",
    Code.EXPENDABLE: (
        "The pod's priority is too low to buy a machine. Raise it, or lower --expendable-pods-priority-cutoff."
    ),
    Code.UNKNOWN_SCHEDULER: "The pod names a scheduler that we cannot ask. Pass its profile in --scheduler-config.",
    Code.DAEMON_POD: (
        "A DaemonSet's pod belongs to one node, so no machine helps it. Make room there, or raise its priority."
    ),
    Code.INVALID_POD: "The pod cannot be read. Correct the field that the message names.",
    Code.TERMINATING: "The pod is being deleted. Nothing needs doing.",
    Code.SCALE_UP_DELAYED: "The pod is younger than its scale-up delay. Wait, or shorten the delay.",
    Code.BACKED_OFF: "The pool failed lately, and is tried again later. Mend what the cloud says, or add another pool.",
    Code.PAUSED: "Somebody has paused the pool or the cluster. Lift the pause that the message names.",
    Code.FROZEN: "The provider makes no machines for this pool. Read the conditions of the pool's objects.",
    Code.ROLLOUT: "The pool is being updated. Wait for the end, or mend a rollout that is stuck.",
    Code.PROVIDER_DOWN: "The provider's controller is down or has not acted. If this lasts, restart it.",
    Code.CANNOT_TARGET: (
        "The provider might delete another machine than the chosen one. Remove the cause in the message."
    ),
    Code.NOT_MANAGED: "The node is in no managed pool. Give its pool a maximum size if it should be.",
    Code.CONSOLIDATION_OFF: "Removals are off. Set --consolidate, or the ConfigMap's key of that name.",
    Code.NOT_EMPTY: "Only empty nodes may go. Set --consolidate to repack to have pods moved.",
    Code.ARRIVING: "The node is still starting. Wait.",
    Code.LEAVING: "The node is being removed. `shadowscale status` says what its drain waits for.",
    Code.UNREADY: "The node is not ready, and the provider may be repairing it. Look at its kubelet.",
    Code.CLUSTER_UNHEALTHY: "Too many nodes are unready, or an API cannot be read. Repair that first.",
    Code.MIN_SIZE: "The pool or the cluster is at its minimum, or the machine is prepaid. Lower that if you can.",
    Code.SCALE_DOWN_DISABLED: "An annotation keeps the node. Take it off.",
    Code.NOT_UNDERUTILIZED: "The node is fuller than the utilization threshold. Raise the threshold, or drop it.",
    Code.NOT_UNNEEDED_LONG_ENOUGH: "The node goes when its timer ends. Wait, or shorten --scale-down-unneeded-time.",
    Code.RECENTLY_CHANGED: (
        "Its pool changed, or its drain was undone, a short time ago. Wait until the time in the message."
    ),
    Code.NOT_EXAMINED: "This round did not look at the node. The next one will.",
    Code.MOVE_LIMIT_REACHED: "As many nodes are being drained as may be. Wait, or raise the disruption budget.",
    Code.REPLACEMENT_UNDER_WAY: "Another replacement has to end first. Wait.",
    Code.OUTSIDE_WINDOW: "Pods may be moved only in the disruption window. Wait, or widen it.",
    Code.MOVES_NOT_ALLOWED: "A setting forbids moves, or cannot be read. Correct the one that the message names.",
    Code.RESTING: "One of its workloads was moved lately. Wait.",
    Code.SAVES_TOO_LITTLE: "The saving is not worth the evictions. Lower --eviction-cost or --min-saving.",
    Code.ZONE_PREFERENCE: (
        "Its pods would lose their preferred spread over zones. Drop that preference, or accept the node."
    ),
    Code.GATHERS: "A workload would end up on one host or one spot node. Accept the node, or request its removal.",
    Code.NEEDED: "A pending pod is to run here. Nothing needs doing.",
    Code.NO_PLACE: "Its pods fit on no other node. The message has the scheduler's words.",
    Code.NOT_REPLICATED: (
        "A pod has no controller that would make it again. Annotate it safe-to-evict if it may be lost."
    ),
    Code.NOT_SAFE_TO_EVICT: "An annotation of a pod keeps the node. Take it off, or let the pod end.",
    Code.LOCAL_STORAGE: "A pod has data on the node. Name the volumes that may be lost in safe-to-evict-local-volumes.",
    Code.SYSTEM_POD: "A pod of kube-system has no disruption budget. Give it one.",
    Code.BUDGET: "A disruption budget allows no eviction. Loosen it, or add a replica.",
    Code.JOB: "An eviction would fail a Job. Let it end, or give it a retry.",
    Code.GANG: "A pod belongs to a running gang. Let the job end.",
    Code.GAP: "A single replica would be down while it moves. Add a replica, or annotate it safe-to-evict.",
    Code.SHARED_DISK: "Two pods share a disk and cannot be moved apart. Move them by hand.",
    Code.BLOCKED_BY_POD: "A pod cannot be proved to come back, or its move has failed. Mend what the message names.",
}
