"""What `--help` and the reference say about each flag of the tables, by group."""

HELP = {
    "Caps": {
        "max-price-total": "The most that the pools may cost an hour. 0 is no limit.",
        "max-spot-share": "The share of the cluster's cores up to which spot machines are bought, from 0 to 1.",
        "cores-total": "MIN:MAX cores in the cluster.",
        "memory-total": "MIN:MAX GiB of memory in the cluster.",
        "gpu-total": "TYPE:MIN:MAX GPUs in the cluster, once for each type. nvidia.com/gpu stands for all types.",
    },
    "Moving pods": {
        "disruption-window": "When pods may be moved, such as Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun.",
        "disruption-budget": "Off how many nodes pods may be moved at once, such as 2 or 10%.",
        "eviction-cost": "How heavily evictions weigh against a saving. 0 moves pods for any saving.",
        "let-jobs-finish": "Every Job's pod keeps its node, and not only one whose eviction would fail the Job.",
        "scale-down-utilization-threshold": (
            "A node whose cpu or memory is this full stays. 0 keeps every node, and above 1 none."
        ),
        "scale-down-gpu-utilization-threshold": "A node whose GPUs are this full stays.",
        "ignore-daemonsets-utilization": "Leave DaemonSets' pods out of a node's utilization.",
        "skip-nodes-with-system-pods": "A pod of kube-system without a disruption budget keeps its node.",
        "skip-nodes-with-local-storage": "A pod with a hostPath, or an emptyDir on disk, keeps its node.",
        "skip-nodes-with-custom-controller-pods": "A pod that an operator owns keeps its node.",
        "min-replica-count": "A pod whose controller wants fewer replicas keeps its node.",
    },
    "Pods and nodes": {
        "expendable-pods-priority-cutoff": "Pods below this priority neither buy a machine nor keep one.",
        "new-pod-scale-up-delay": "Buy nothing for a pod until it is this old.",
        "startup-taint": 'A taint key that means "still starting", as often as needed.',
        "ignore-taint": "The older name of --startup-taint.",
        "status-taint": "A taint key that new nodes will not have, as often as needed.",
        "max-total-unready-percentage": "With more unready nodes than this, the cluster counts as unhealthy.",
        "ok-total-unready-count": "This many unready nodes never count as unhealthy.",
    },
    "Buying": {
        "hand-over": "How pods are steered to new nodes: exact, together, or nominate, which holds no node.",
        "max-node-hold-time": "The longest that a new node is held once it has lost its startup taint.",
        "batch-window": (
            "Planning starts once no further pod has come for this long, and the scheduler has tried them all."
        ),
        "scan-interval": "The longest that any other change waits for a plan. 0 is read as 1s.",
        "max-node-provision-time": "When a machine that has not joined counts as failed.",
        "initial-node-group-backoff-duration": "The first pause after a pool has failed. 0 is read as 10s.",
        "max-node-group-backoff-duration": "The longest pause after failures. 0 is read as 10s.",
        "node-group-backoff-reset-timeout": "How long after a failure the next one counts as the first.",
    },
    "When nodes go": {
        "scale-down-unneeded-time": (
            "How long a node must be unneeded before it goes. Without it, the wait follows the load, from 5 minutes up."
        ),
        "scale-down-unready-time": "How long an unready node must be unneeded before it goes.",
        "scale-down-unused-time": "How long a node stays that we bought and that never got a pod.",
        "scale-down-delay-after-add": "How long a pool that grew does not shrink.",
        "scale-down-delay-after-delete": "How long a pool that shrank does not shrink again.",
        "scale-down-delay-after-failure": "How long a node is left alone after its drain was undone.",
        "max-bulk-soft-taint-count": (
            "The most surplus nodes that get a soft taint in one scan interval. 0 taints none."
        ),
    },
    "Drains": {
        "max-scale-down-parallelism": "The most nodes that are removed at once. 0 is --consolidate=off.",
        "max-drain-parallelism": "The most nodes with pods that are drained at once.",
        "max-graceful-termination-sec": "The longest grace period that an evicted pod gets. 0 leaves each pod its own.",
        "max-pod-eviction-time": "How long a refused eviction is tried before the drain is undone.",
        "max-pod-start-time": "How long a moved pod's successor may take to become ready. 0 is read as the default.",
        "node-delete-delay-after-taint": "The pause between tainting a node and reading its pods again.",
        "node-deletion-delay-timeout": "The longest that a delay-deletion annotation holds up a node.",
        "daemonset-eviction-for-empty-nodes": "Evict DaemonSets' pods from a node that had no others.",
        "daemonset-eviction-for-occupied-nodes": "Evict DaemonSets' pods from a node that was drained.",
    },
    "Daemon": {
        "mcm-version": "MCM's release, such as v0.62.1. Without it: the tag of MCM's image.",
        "max-inactivity": "Liveness fails when one round takes longer. 0 is read as the default.",
        "max-failing-time": "Liveness fails when rounds or watches have failed for longer. 0 is read as the default.",
        "leader-elect-lease-duration": "How long a standby waits for a silent leader.",
        "leader-elect-renew-deadline": (
            "When a leader that cannot renew stops writing. Left out, it scales with the lease."
        ),
        "leader-elect-retry-period": "The pause between renewals. Left out, it scales with the lease.",
    },
}
