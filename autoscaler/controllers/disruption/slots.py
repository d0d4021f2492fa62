"""How many of the nodes that are due may be drained at once."""

from collections import Counter
from collections.abc import Collection, Iterable

from autoscaler.controllers.disruption.drains import Drains
from autoscaler.model.plan import Removal
from autoscaler.planning.state.move_limits import allowed_at_once
from autoscaler.providers.protocol import Inventory
from autoscaler.runtime.current import CurrentSettings


def next_drain(
    due: Iterable[Removal], occupied: Collection[str], drains: Drains, inventory: Inventory, settings: CurrentSettings
) -> list[Removal]:
    """The removals that there is a slot for now. `occupied` are the nodes that have pods to move."""
    under_way = [target.removal for drain in drains.active for target in drain.nodes.values()]
    is_replacing = inventory.replacement is not None
    chosen: list[Removal] = []

    def can_be_deleted(removal: Removal) -> bool:
        """A node is tainted only when the provider can take it. Until then it serves whatever load returns."""
        going = [*under_way, *chosen]
        in_pool = sum(other.pool == removal.pool for other in going)
        has_slot = in_pool < inventory.status[removal.pool].deletion_slots
        return has_slot and len(going) < settings.timing.max_scale_down_parallelism

    def can_be_emptied(removal: Removal) -> bool:
        # Beside a replacement, repacking would move its workloads twice in a row.
        if drains.is_evicting or (is_replacing and removal.cause == "repack"):
            return False
        by_pool = Counter(other.pool for other in chosen if other.node in occupied)
        pool, machines = inventory.pools[removal.pool], sum(pool.size for pool in inventory.pools.values())
        in_cluster = allowed_at_once(settings.options.disruption_budget, machines)
        # Where a budget allows none, only a node that is unready or asked for is ever due.
        most_in_cluster = max(1, min(in_cluster, settings.timing.max_drain_parallelism))
        most_in_pool = max(1, allowed_at_once(pool.disruption_budget, pool.size))
        return by_pool.total() < most_in_cluster and by_pool[pool.name] < most_in_pool

    for removal in sorted(due, key=lambda removal: removal.cause != "requested"):
        if can_be_deleted(removal) and (removal.node not in occupied or can_be_emptied(removal)):
            chosen.append(removal)
    return chosen
