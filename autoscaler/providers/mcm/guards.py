"""Why a pool's size may not be changed now. Plans are told, and each write asks again after its fresh read."""

import math
import re

from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.annotations import misspelt, paused
from autoscaler.providers.mcm.annotations import KEYS, pool_annotations
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.machines import answers_due


def no_growth(view: MachineDeploymentView) -> Reason | None:
    return paused(view.name, view.settings, "scale-up") or view.mcm.down or view.frozen or _busy(view)


def no_growth_once_unfrozen(view: MachineDeploymentView) -> Reason | None:
    return paused(view.name, view.settings, "scale-up") or view.mcm.down or _busy(view)


def no_drain(view: MachineDeploymentView) -> Reason | None:
    """As `no_shrink`, except that MCM may be a step behind. It will have caught up by the time a node is empty."""
    slip = misspelt(view.name, pool_annotations(view.obj), KEYS)
    return paused(view.name, view.settings, "scale-down") or slip or view.frozen or _cannot_target(view)


def no_shrink(view: MachineDeploymentView) -> Reason | None:
    return no_drain(view) or _lagging(view)


def no_withdrawal(view: MachineDeploymentView) -> Reason | None:
    """Taking back machines that never came is no scale-down, and can only help a frozen pool."""
    return paused(view.name, view.settings, "true") or _cannot_target(view) or _lagging(view) or _unanswered(view)


def deletion_slots(view: MachineDeploymentView) -> int:
    """How many more machines may be leaving at once. MCM freezes a pool that is maxSurge + 2 over its size."""
    strategy = view.body.spec.strategy
    surge = (strategy.in_place_update if strategy.type == "InPlaceUpdate" else strategy.rolling_update).max_surge
    if isinstance(surge, str):
        # A percentage is taken of the size that is left after the deletions: surge = percent * (size - surge) / 100.
        found = re.fullmatch(r"(\d{1,9})%", surge)
        percent = int(found[1]) if found else 0
        surge = math.floor(percent * view.size / (100 + percent))
    over_size = max(0, len(view.machines) - view.size)
    return max(0, surge + 1 - over_size)


def _busy(view: MachineDeploymentView) -> Reason | None:
    if view.body.spec.strategy.type == "InPlaceUpdate" and view.is_rolling_out:
        return Reason(Code.ROLLOUT, f"pool {view.name} is being updated in place, which a new machine would stall")
    if view.awaiting_deletion and view.now >= view.deletion_deadline:
        return Reason(Code.PROVIDER_DOWN, f"MCM has not begun to delete Machine {view.awaiting_deletion[0]}")
    return None


def _cannot_target(view: MachineDeploymentView) -> Reason | None:
    if reason := view.mcm.down or view.mcm.too_old:
        return reason
    if view.is_rolling_out:
        return Reason(Code.ROLLOUT, f"pool {view.name} is being updated; MCM would pick the machine to delete")
    return None


def _unanswered(view: MachineDeploymentView) -> Reason | None:
    """An order is withdrawn in one patch. Whenever a Machine goes, MCM asks the cloud again for those that are left."""
    if view.now < answers_due(view):
        return Reason(Code.BACKED_OFF, f"the cloud has not yet answered for all machines of pool {view.name}")
    return None


def _lagging(view: MachineDeploymentView) -> Reason | None:
    if view.is_lagging:
        return Reason(Code.PROVIDER_DOWN, f"MCM has not yet seen the last change to pool {view.name}")
    return None
