"""Every taint and annotation that we write with any provider. docs/reference.md lists them for users."""

from autoscaler.model.kinds import CA_PREFIX, PREFIX

DRAIN_TAINT = "ToBeDeletedByClusterAutoscaler"
"""On a node that is being drained. It is cluster-autoscaler's key, which system pods are not made to tolerate."""
CANDIDATE_TAINT = "DeletionCandidateOfClusterAutoscaler"
SURPLUS_TAINTS = (CANDIDATE_TAINT, f"status-taint.{CA_PREFIX}shadowscale-surplus")
"""Soft taints on the nodes that should run empty: the first, or both. The scheduler counts how many a node has."""
NEXT_TAINT = f"status-taint.{CA_PREFIX}shadowscale-next"
SOFT_TAINTS = (*SURPLUS_TAINTS, NEXT_TAINT)
"""All are on the nodes that will be drained next. They steer evicted pods away, so that those move only once."""
CLOSED_TAINT = f"startup-taint.{CA_PREFIX}shadowscale-closed"
"""On a replacement's new node, if no node may be held. Cluster-autoscaler reads the prefix as "still starting"."""
TAINT_EFFECTS = {DRAIN_TAINT: "NoSchedule", CLOSED_TAINT: "NoSchedule"} | dict.fromkeys(SOFT_TAINTS, "PreferNoSchedule")
"""The taints of scale-down."""

HELD_TAINT = f"status-taint.{CA_PREFIX}shadowscale-held"
"""On a new node during the hand-over, with a value that only the pods planned for it tolerate.

Cluster-autoscaler leaves this prefix out of its templates, and system pods are not made to tolerate it.
"""
RANK_TAINTS = tuple(f"{HELD_TAINT}-{rank}" for rank in range(1, 6))
"""Soft taints for the first seconds after a release. The more a node has, the later a pod that may choose takes it."""
NEW_TAINT = f"startup-taint.{CA_PREFIX}shadowscale"
"""The cluster's owner may have nodes register with it. We only take it off, in the write that holds the node."""
ANY_HOLD = "*"
"""Stands for a toleration of every value of that taint."""

HELD_UNTIL = PREFIX + "held-until"
"""On a held Node: the time after which any replica may lift the hold."""
TAINTED = PREFIX + "tainted"
"""On a Node that has one of our taints. The value is its pool."""
AWAITING_PODS = PREFIX + "awaiting-pods"
"""On a new Node until it has had a pod. Nominations to such a node are ours, since it holds nothing to preempt."""
UNNEEDED_SINCE = PREFIX + "unneeded-since"
"""On a Node whose timer is running, so that a new leader need not start it again."""
MOVING = PREFIX + "moving"
"""On a Node whose pods are being moved: their controllers, so that a new leader knows whose successors to wait for."""
RETRIED = PREFIX + "retried"
"""On a pending Pod: when we last changed it to make the scheduler try it again."""
TEMPLATE_HASH = "pod-template-hash"
"""The label by which a Deployment's ReplicaSet owns a pod. We take it off to have the successor start first."""
DETACHED = PREFIX + "detached"
"""On such a Pod: the value of that label, so that anyone can put it back."""
PLAN = PREFIX + "plan"
"""On the provider's object for a machine, on its Node and on Events: the id of the plan behind them."""
POOL_STATE = PREFIX + "state"
"""On the provider's object for a pool: its PoolState."""
CLONE = PREFIX + "clone"
"""On the provider's objects that we have made from a pattern: which pattern, and for which type."""
REPLACES_VERSION = PREFIX + "replaces-version"
"""On such an object that is put to use again: the resource version that it had."""

NODE_ANNOTATIONS = (AWAITING_PODS, HELD_UNTIL, TAINTED, UNNEEDED_SINCE, MOVING, PLAN)
