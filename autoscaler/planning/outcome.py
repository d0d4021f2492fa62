"""Writes down as a Plan what a round of planning arrived at."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from autoscaler.model.plan import Cost, Plan, PoolChange, Purchase, Removal
from autoscaler.model.reasons import Notice, Reason
from autoscaler.planning.bound import price_bound
from autoscaler.planning.scaledown.candidates import movers
from autoscaler.planning.scaleup.recall import load_of
from autoscaler.planning.state.sites import Sites, Standing, is_stand_in
from autoscaler.planning.state.survey import Survey


@dataclass
class Outcome:
    survey: Survey
    required: Sites
    """The sites before growing, with those that the pools' minimums call for."""
    grown: Sites
    sites: Sites
    unplaced: dict[str, Reason]
    daemons: dict[str, str]
    kept: dict[str, Reason] = field(default_factory=dict)
    removed: Sequence[str] = ()
    replaced: Collection[str] = ()
    movable: Collection[str] = ()

    def to_plan(self, notices: Sequence[Notice]) -> Plan:
        survey = self.survey
        new = sorted(
            (s for s in self.sites.values() if s.standing is Standing.NEW), key=lambda s: (s.pool, len(s.name), s.name)
        )
        create = [
            Purchase(pool=s.pool, node=s.name, purpose=self._purpose(s.name), load=load_of(s.guests)) for s in new
        ]
        remove = [
            Removal(
                pool=self.sites[name].pool, machine=survey.machines[name][1].name, node=name, cause=self._cause(name)
            )
            for name in self.removed
        ]
        change = Counter(purchase.pool for purchase in create)
        change.subtract(removal.pool for removal in remove)
        pools = {
            name: PoolChange(
                observed=pool.size,
                target=pool.size + change[name],
                resource_version=pool.resource_version,
                price=pool.price,
            )
            for name, pool in survey.pools.items()
        }
        placed = self.daemons | {pod.key: site.name for site in self.sites.values() for pod in site.guests}
        reserved = {pod.key for pod in survey.pending if is_stand_in(pod)}
        rejected = survey.snapshot.rejected.items()
        plan = Plan(
            pools=pools,
            create=create,
            remove=remove,
            placements={key: placed[key] for key in sorted(placed) if key not in reserved},
            unplaced={key: self.unplaced[key] for key in sorted(self.unplaced) if key not in reserved},
            reserved={key: placed[key] for key in sorted(reserved & placed.keys())},
            unreserved={key: self.unplaced[key] for key in sorted(reserved & self.unplaced.keys())},
            kept=dict(sorted(self.kept.items())),
            cost=self._cost(pools),
            arriving={name: site.pool for name, site in survey.sites.items() if site.standing is Standing.ARRIVING},
            warnings=[
                *notices,
                *(Notice(f"{kind.name} {key}", f"left out: {one.cause}") for (kind, key), one in rejected),
                *survey.notices,
            ],
        )
        return replace(plan, id=hashlib.blake2b(plan.to_json(), digest_size=6).hexdigest())

    def _purpose(self, name: str) -> Literal["pods", "minimum", "replacement"]:
        return "minimum" if name in self.required else "pods" if name in self.grown else "replacement"

    def _cause(self, name: str) -> Literal["empty", "repack", "replacement", "unready", "requested"]:
        site = self.grown[name]
        if name in self.replaced:
            return "replacement"
        if site.api_node.is_removal_requested:
            return "requested"
        if site.standing is not Standing.READY:
            return "unready"
        return "repack" if movers(site, self.survey) else "empty"

    def _cost(self, pools: dict[str, PoolChange]) -> Cost:
        survey = self.survey
        before = sum(pool.observed * pool.price for pool in pools.values())
        after = sum(pool.target * pool.price for pool in pools.values())
        fixed = before + sum(survey.pools[s.pool].price for s in self.required.values() if s.standing is Standing.NEW)
        fixed -= sum(survey.pools[self.required[name].pool].price for name in self.movable)
        bound = fixed + (price_bound(survey, self.required, self.grown, self.movable) or 0.0)
        estimated = any(survey.pools[name].price_is_estimate and (p.observed or p.target) for name, p in pools.items())
        return Cost(
            before=round(before, 6), after=round(after, 6), bound=round(min(bound, after), 6), estimated=estimated
        )
