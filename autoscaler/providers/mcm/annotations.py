"""Where a MachineDeployment has its settings, and Gardener's keys among them."""

from autoscaler.model.kinds import Obj, annotations_of, get_path
from autoscaler.providers.annotations import PARSERS, TIMERS, is_ours

GARDENER = "autoscaler.gardener.cloud/"
TIMER_KEYS = {name: GARDENER + name for name in TIMERS}
KEYS = (*PARSERS, *TIMER_KEYS.values())


def pool_annotations(deployment: Obj) -> dict[str, str]:
    """Its own, over those of its node template, which is where Gardener puts a worker pool's."""
    inherited = get_path(deployment, "spec", "template", "spec", "nodeTemplate", "metadata", "annotations")
    return (inherited if isinstance(inherited, dict) else {}) | annotations_of(deployment)


def is_setting(key: str) -> bool:
    return is_ours(key) or key in KEYS
