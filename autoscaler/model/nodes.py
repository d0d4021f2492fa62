"""The marks on a Node that say where it is in its life."""

from collections.abc import Collection

from autoscaler.model.kinds import CA_PREFIX, PREFIX, Obj, condition_of, get_path

# Gardener's webhook makes system pods tolerate any other key, so the drain taint has to be this one.
DRAIN_TAINT = "ToBeDeletedByClusterAutoscaler"
# Keeps a replacement node shut until its turn. CA, like us, reads the prefix as "still starting".
CLOSED_TAINT = f"startup-taint.{CA_PREFIX}shadowscale-closed"
GARDENER_STARTUP_TAINT = "node.gardener.cloud/critical-components-not-ready"
REMOVE_ANNOTATION = PREFIX + "remove"

_STARTUP_TAINTS = (GARDENER_STARTUP_TAINT, "node.cloudprovider.kubernetes.io/uninitialized")
_STARTUP_PREFIXES = (f"startup-taint.{CA_PREFIX}", f"ignore-taint.{CA_PREFIX}")
# Kubernetes, MCM, autoscalers and maintenance tools put these on a node for a while.
_PASSING_PREFIXES = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.gardener.cloud/"),
    *("node.machine.sapcloud.io/", "deployment.machine.sapcloud.io/"),
    *(DRAIN_TAINT, "DeletionCandidateOfClusterAutoscaler", f"status-taint.{CA_PREFIX}", PREFIX, "karpenter.sh/"),
    *("aws-node-termination-handler/", "cloud.google.com/impending-node-termination", "weave.works/kured"),
)


def taints_of(node: Obj) -> list[Obj]:
    return list(get_path(node, "spec", "taints", default=()))


def has_taint(node: Obj, key: str) -> bool:
    return any(taint.get("key") == key for taint in taints_of(node))


def is_startup_taint(taint: Obj, more_keys: Collection[str] = ()) -> bool:
    key = taint.get("key", "")
    return key in _STARTUP_TAINTS or key in more_keys or key.startswith(_STARTUP_PREFIXES)


def is_passing_taint(taint: Obj, more_keys: Collection[str] = ()) -> bool:
    """Whether the taint tells of the state that a node is in, and not of what it is for."""
    key = taint.get("key", "")
    return is_startup_taint(taint, more_keys) or key.startswith(_PASSING_PREFIXES) or key.endswith("not-ready")


def is_ready(node: Obj) -> bool:
    return bool(condition_of(node, "Ready").get("status") == "True")
