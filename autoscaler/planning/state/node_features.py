"""The parts of a pod for which its node must declare a feature. The scheduler checks them from Kubernetes 1.36."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from autoscaler.model.kinds import Obj
from autoscaler.model.nodes import Node

# Of those that the scheduler checks, in Kubernetes 1.36.
_ON_BY_DEFAULT = ("RestartAllContainersOnContainerExits",)


def restart_rules(spec: Obj) -> list[Obj]:
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    actions = {rule.get("action", "") for container in containers for rule in container.get("restartPolicyRules", ())}
    return [{"action": action} for action in sorted(actions)]


def feature_demands(spec: Obj) -> tuple[object, ...]:
    """Equal for pods that need the same features."""
    return restart_rules(spec), bool(spec.get("hostNetwork")) and spec.get("hostUsers") is False


def expected_features(nodes: Iterable[Node]) -> Sequence[str]:
    """For a pool that has never shown us a node: what all of the cluster's latest kubelets declare."""
    by_version = defaultdict(set)
    for node in nodes:
        by_version[_minor(node.kubelet_version)].add(tuple(node.declared_features))
    if not by_version:
        return _ON_BY_DEFAULT
    return tuple(sorted(set.intersection(*map(set, by_version[max(by_version)]))))


@lru_cache(maxsize=64)
def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:2]))
