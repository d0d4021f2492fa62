"""Keeps a scale-up within `--max-spot-share`. Each other machine that is bought makes room for more spot machines."""

import math
from collections import Counter
from collections.abc import Callable

from autoscaler.planning.packing.problem import Floats
from autoscaler.planning.scaleup.gang_search import Placement
from autoscaler.planning.state.sim_nodes import NodePhase
from autoscaler.planning.state.totals import ClusterTotals


def within_spot_share(totals: ClusterTotals, search: Callable[[], Placement]) -> Placement:
    """Searches with ever fewer spot cores allowed, until the result keeps the share."""
    if totals.spot_share == 1:
        return search()
    # First without a limit. Then as if the cluster got as many cores in all, as if it got as many other cores, and
    # at last as if it got none of those, which always holds.
    guesses: list[Callable[[Floats], float]] = [
        totals.room_for_spot,
        totals.most_spot_beside,
        lambda bought: totals.most_spot_beside(0 * bought),
    ]
    totals.allow_spot(math.inf)
    placed = search()
    for guess in guesses:
        if totals.keeps_spot_share(bought := _bought(placed, totals)):
            break
        totals.allow_spot(max(guess(bought), guesses[-1](bought)))
        placed = search()
    bought = _bought(placed, totals)
    totals.allow_spot(max(totals.spot_cores(bought), totals.room_for_spot(bought)))
    return placed


def _bought(placed: Placement, totals: ClusterTotals) -> Floats:
    return totals.of_purchases(Counter(node.pool for node in placed.nodes.values() if node.phase is NodePhase.NEW))
