"""One price for any mix of resources, so that the loads of unlike machines can be compared."""

from collections.abc import Iterable

from autoscaler.model.quantities import Resources
from autoscaler.planning.state.templates import PoolTemplate


class Worth:
    def __init__(self, templates: Iterable[PoolTemplate]) -> None:
        priced = (each for each in templates if each.pool.price)
        kinds = {(each.pool.price, *each.node.room.items()): each for each in priced}
        self._machines = [(each.pool.price, each.node.room) for each in kinds.values()]
        self._known: dict[tuple[tuple[str, int], ...], float] = {}

    def of(self, requests: Resources) -> float:
        """Per hour: the share of a machine that they take, of the type where that is cheapest. 0 if none has them."""
        needs = tuple((name, amount) for name, amount in requests.items() if amount > 0)
        if needs not in self._known:
            prices = (
                price * max(amount / room[name] for name, amount in needs)
                for price, room in self._machines
                if needs and all(room.get(name, 0) > 0 for name, _ in needs)
            )
            self._known[needs] = min(prices, default=0.0)
        return self._known[needs]
