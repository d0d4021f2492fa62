"""A price for each resource, so that the loads of unlike machines can be compared."""

from collections.abc import Iterable

import numpy as np

from autoscaler.model.quantities import Resources
from autoscaler.planning.packing.program import INFINITY, Program
from autoscaler.planning.state.templates import PoolTemplate


class Worth:
    """The prices make `load` worth the most, while no machine's room is worth more than the machine costs.

    So a machine whose pods are worth its price is as good as any, and a resource is dear if this load is short of it.
    """

    def __init__(self, templates: Iterable[PoolTemplate], load: Resources) -> None:
        priced = [each for each in templates if each.pool.price]
        names = sorted(name for name in load if any(each.node.room.get(name, 0) > 0 for each in priced))
        self._prices: dict[str, float] = {}
        if not names:
            return
        rooms = np.array([[max(0, each.node.room.get(name, 0)) for name in names] for each in priced], float)
        scale = rooms.max(axis=0)
        program = Program(np.full(len(priced), -INFINITY), np.array([each.pool.price for each in priced], float))
        program.add_dense(-np.array([load[name] for name in names]) / scale, (rooms / scale).T)
        if solved := program.relax():
            self._prices = dict(zip(names, (solved[1] / scale).tolist(), strict=True))

    def of(self, requests: Resources) -> float:
        """Per hour."""
        return sum(price * requests.get(name, 0) for name, price in self._prices.items())
