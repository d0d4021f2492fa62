"""The parts of a pod for which its node must declare a feature. The scheduler checks them from Kubernetes 1.36."""

from autoscaler.model.kinds import Obj


def restart_rules(spec: Obj) -> list[Obj]:
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    actions = {rule.get("action", "") for container in containers for rule in container.get("restartPolicyRules", ())}
    return [{"action": action} for action in sorted(actions)]


def feature_demands(spec: Obj) -> tuple[object, ...]:
    """Equal for pods that need the same features."""
    return restart_rules(spec), bool(spec.get("hostNetwork")) and spec.get("hostUsers") is False
