"""What may still be bought: the pools' limits and the cluster's, less what the plan has bought so far."""

from collections import Counter
from collections.abc import Iterator

from autoscaler.planning.packing.problem import PLENTY
from autoscaler.planning.world.sites import Site, Sites, Standing
from autoscaler.planning.world.survey import Survey


class Market:
    def __init__(self, survey: Survey, sites: Sites, *, is_open: bool = True) -> None:
        self._survey, self.sites = survey, sites
        self._names: dict[str, Iterator[str]] = {}
        bought = Counter(site.pool for site in sites.values() if site.standing is Standing.NEW)
        self.sizes = {name: pool.size + bought[name] for name, pool in survey.pools.items()}
        self.price = sum(survey.pools[name].price * count for name, count in bought.items())
        """Of the machines bought so far."""
        most = survey.options.max_nodes_total
        self.allowance = (max(0, most - len(sites)) if most else PLENTY) if is_open else 0
        self.headroom = {
            name: 0 if pool.no_growth else max(0, min(self.allowance, pool.max_size - self.sizes[name]))
            for name, pool in survey.pools.items()
        }

    def limit(self, name: str) -> str:
        """Why the pool cannot grow. Empty if it can."""
        pool = self._survey.pools[name]
        if pool.no_growth:
            return f"pool {name}: {pool.no_growth.message}"
        if self.sizes[name] >= pool.max_size:
            return f"pool {name} is at its max-size of {pool.max_size}"
        if not self.allowance:
            return f"the cluster is at its maximum of {self._survey.options.max_nodes_total} nodes (--max-nodes-total)"
        return ""

    def new_site(self, pool: str) -> Site:
        names = self._names.setdefault(pool, self._survey.unused_names(f"{pool}-new", self.sites))
        return self._survey.templates[pool].build(next(names), Standing.NEW)

    def on_sale(self) -> list[str]:
        """The pools that can grow, best first."""
        pools = [self._survey.pools[name] for name, count in self.headroom.items() if count]
        return [pool.name for pool in sorted(pools, key=lambda p: (-p.priority, p.price, self.sizes[p.name]))]
