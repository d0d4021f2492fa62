"""The marks on a Node that say where it is in its life."""

from collections.abc import Collection

from autoscaler.model.kinds import CA_PREFIX, PREFIX, Obj, condition_of, dig

# Gardener's webhook makes system pods tolerate any other key, so the drain taint has to be this one.
DRAIN_TAINT = "ToBeDeletedByClusterAutoscaler"
# Keeps a replacement node shut until its turn. CA, like us, reads the prefix as "still starting".
CLOSED_TAINT = f"startup-taint.{CA_PREFIX}shadowscale-closed"
GARDENER_STARTUP_TAINT = "node.gardener.cloud/critical-components-not-ready"
REMOVE_ANNOTATION = PREFIX + "remove"

_STARTUP_TAINTS = (GARDENER_STARTUP_TAINT, "node.cloudprovider.kubernetes.io/uninitialized")
_STARTUP_PREFIXES = (f"startup-taint.{CA_PREFIX}", f"ignore-taint.{CA_PREFIX}")


def taints_of(node: Obj) -> list[Obj]:
    return list(dig(node, "spec", "taints", default=()))


def has_taint(node: Obj, key: str) -> bool:
    return any(taint.get("key") == key for taint in taints_of(node))


def is_startup_taint(taint: Obj, more_keys: Collection[str] = ()) -> bool:
    key = taint.get("key", "")
    return key in _STARTUP_TAINTS or key in more_keys or key.startswith(_STARTUP_PREFIXES)


def is_ready(node: Obj) -> bool:
    return bool(condition_of(node, "Ready").get("status") == "True")
