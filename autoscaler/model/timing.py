"""How fast the daemon moves towards a plan. Times are seconds."""

from dataclasses import dataclass
from enum import StrEnum


class HandOver(StrEnum):
    """How pods are steered to the nodes that were bought for them."""

    EXACT = "exact"
    """Hold each node, and give its pods a toleration. Where that is refused, as `together`."""
    TOGETHER = "together"
    """Hold the nodes briefly, nominate all pods, and open the nodes together."""
    NOMINATE = "nominate"
    """Hold no node, and only nominate."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    batch_window: float = 1.0
    """Planning starts once no further pod has come for this long and all have been tried, or after five times that."""
    scan_interval: float = 10.0
    """The longest that any other change waits for a round."""
    lazy_scan_interval: float = 0.0
    """If longer, it counts instead unless a pod lacks a node or a replacement is under way. Only a replay sets it."""
    resync_interval: float = 10 * 60
    """Every controller reconciles at least this often, so a wake-up that was missed costs minutes and not for ever."""
    hand_over: HandOver = HandOver.EXACT
    max_hold_time: float = 2 * 60
    """The longest that a node is held once it has lost its startup taint."""
    hand_over_time: float = 15.0
    """How long nominations are kept up once a node is open. The scheduler retries a pod within 10 seconds."""

    unneeded_time: float | None = None
    """None lets the wait of an empty node follow the load. Any other node then waits for `settling_time`."""
    unready_time: float = 20 * 60
    unused_time: float = 60.0
    """Replaces the unneeded time, if shorter, for a machine that we bought and that never got a pod."""
    delay_after_add: float = 0.0
    delay_after_delete: float = 0.0
    delay_after_failure: float = 3 * 60

    max_scale_down_parallelism: int = 10
    max_drain_parallelism: int = 1
    max_bulk_soft_taint_count: int = 10
    """The most surplus nodes that get a soft taint in one scan interval. 0 leaves them all untainted."""
    delay_after_taint: float = 5.0
    """Time for the scheduler to see the taint, and for bindings that were under way to land."""
    max_pod_eviction_time: float = 2 * 60
    max_pod_start_time: float = 10 * 60
    """For a successor to become ready. It is as long as a Deployment gives a rollout to make progress."""
    max_graceful_termination: int = 0
    """The longest grace period that an evicted pod gets. 0 leaves every pod its own."""
    node_deletion_delay_timeout: float = 2 * 60
    evict_daemons_of_empty_nodes: bool = False
    evict_daemons_of_occupied_nodes: bool = True

    @property
    def settling_time(self) -> float:
        """How long a saving has to last before pods are moved for it, and how long they rest afterwards."""
        return 30 * 60 if self.unneeded_time is None else self.unneeded_time
