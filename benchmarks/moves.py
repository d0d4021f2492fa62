"""The promises about moving pods, checked from the sandbox's own objects during a week."""

from collections.abc import Callable
from datetime import datetime
from zoneinfo import ZoneInfo

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, annotations_of, condition_of, get_path, key_of
from autoscaler.model.marks import DETACHED, DRAIN_TAINT
from autoscaler.model.nodes import REMOVE_ANNOTATION, has_taint, is_ready
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import running_clock
from autoscaler.virtual.objects import is_deleting

SOLO_APP = "solo"
WINDOW = "Mon-Fri 18:00-08:00 Europe/Berlin; Sat,Sun 03:00-24:00"
START = datetime(2030, 3, 30, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
"""A Saturday. In the night that follows, the clocks go forward from 2:00 to 3:00."""
# A move that began before the window closed is finished, and a leader may have stood still in between.
_GRACE = 15 * 60


def is_open(moment: float) -> bool:
    """WINDOW, worked out by other means than the product's."""
    local = datetime.fromtimestamp(moment, ZoneInfo("Europe/Berlin"))
    day, hour = local.weekday(), local.hour
    return (day < 5 and hour >= 18) or (1 <= day <= 5 and hour < 8) or (day >= 5 and hour >= 3)


class MoveChecks:
    def __init__(self, sandbox: Sandbox, report: Callable[[str], None]) -> None:
        self.moves = self.surges = 0
        self.scaled_at: dict[str, float] = {}
        """By app: when the load last asked for more pods, which are then missing through no move of ours."""
        self._sandbox, self._report = sandbox, report
        self._seen = len(sandbox.history.evictions)
        self._ready: set[str] = set()
        self._detached: set[str] = set()

    def notice(self, pod: Obj) -> None:
        key = key_of(pod)
        if DETACHED in annotations_of(pod):
            self._detached.add(key)
        evictions = self._sandbox.history.evictions
        for eviction in evictions[self._seen :]:
            node = self._sandbox.world.nodes.get(eviction.node)
            # MCM evicts too, from a node that it has cordoned. The pods of an unready node are down already.
            is_ours = node and has_taint(node, DRAIN_TAINT) and not get_path(node, "spec", "unschedulable")
            if node and is_ours and is_ready(node) and eviction.pod in self._ready:
                self._check(eviction.pod, node)
        self._seen = len(evictions)
        is_up = condition_of(pod, "Ready").get("status") == "True" and not is_deleting(pod)
        (self._ready.add if is_up else self._ready.discard)(key)

    def _check(self, key: str, node: Obj) -> None:
        app, now = key.partition("/")[2].partition("-")[0], running_clock().now()
        deployment = self._sandbox.plane.target.store.objects[kinds.DEPLOYMENT].get(f"default/{app}")
        if not deployment:  # A DaemonSet's.
            return
        self.moves += 1
        self.surges += key in self._detached
        self._detached.discard(key)
        if not (is_open(now) or is_open(now - _GRACE) or REMOVE_ANNOTATION in annotations_of(node)):
            self._report(f"{key} was evicted outside the disruption window")
        wanted = deployment["spec"]["replicas"]
        ready = sum(key_of(pod) in self._ready - {key} for pod in self._sandbox.pods(app))
        if app == SOLO_APP and not ready:
            self._report(f"the single replica {key} was evicted before its successor was ready")
        if ready < wanted - max(1, wanted // 4) and self.scaled_at.get(app, 0) < now - _GRACE:
            self._report(f"evicting {key} left {ready} of {wanted} pods ready, fewer than a rollout would")
