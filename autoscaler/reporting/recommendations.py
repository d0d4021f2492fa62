"""Recommend-only mode's record: what we would have done, and what the autoscaler in charge did."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from autoscaler.kube import cache
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import get_path
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.comparison import HEARTBEAT, format_changes
from autoscaler.reporting.decision_log import DecisionLog
from autoscaler.reporting.decisions import SizeChange, Tally
from autoscaler.runtime import journal
from autoscaler.runtime.plans import LatestPlans

_log = structlog.get_logger()


class Recorder:
    def __init__(
        self, clock: Clock, cluster: cache.ClusterCache, plans: LatestPlans, events: journal.Journal, log: DecisionLog
    ) -> None:
        self._clock, self._cache, self._plans, self._log = clock, cluster, plans, log
        self._last: object = None
        self._logged: dict[str, SizeChange] | None = None
        self._written = 0.0
        events.subscribe(self._on_event)
        cluster.subscribe(self._on_change)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._log.record("Started", "recording began")
        heartbeat = asyncio.create_task(self._beat(), name="heartbeat")
        try:
            yield
        finally:
            heartbeat.cancel()
            self._log.record("Stopped", "recording ended")

    async def _beat(self) -> None:
        """Records that we are still watching, so that `compare` can tell a quiet time from a gap."""
        while True:
            await asyncio.sleep(30)
            if self._clock.now() - self._written >= HEARTBEAT and self._plans.published and not self._cache.problems():
                self._written = self._clock.now()
                self._log.record("Watching", "")

    def _on_event(self, planned: journal.Event) -> None:
        if not isinstance(planned, journal.Planned):
            return
        plan = planned.plan
        changes = {
            name: SizeChange(machines=pool.target - pool.observed, price=pool.price)
            for name, pool in plan.pools.items()
            if pool.target != pool.observed
        }
        waiting = _waiting(planned.snapshot)
        sizes = sum(pool.observed for pool in plan.pools.values()), sum(pool.target for pool in plan.pools.values())
        observed = Tally(machines=sizes[0], price=round(plan.cost.before, 6), pending=len(waiting))
        wanted = Tally(
            machines=sizes[1], price=round(plan.cost.after, 6), pending=len(waiting.keys() & plan.unplaced.keys())
        )
        if (changes, observed, wanted) == self._last:
            return
        if changes != self._logged:
            self._logged = changes
            _log.info(
                "recommended",
                plan=plan.id,
                changes=format_changes(changes),
                price=observed.price,
                planned_price=wanted.price,
            )
        self._last, self._written = (changes, observed, wanted), self._clock.now()
        new = {purchase.node for purchase in plan.create}
        needy = [key for key in waiting if plan.placements.get(key) in new]
        self._log.record(
            "Recommended",
            f"would change {format_changes(changes)}",
            plan=plan.id,
            pods=tuple(needy[:10]),
            changes=changes,
            seen=round(planned.snapshot.taken_at, 3),
            waiting_since=min((waiting[key] for key in needy), default=0.0),
            observed=observed,
            planned=wanted,
            estimated=plan.cost.estimated,
        )

    def _on_change(self, change: cache.Change) -> None:
        latest = self._plans.published
        if change.kind is not self._cache.provider_api.pool_kind or not (latest and change.old and change.new):
            return
        name = change.key.partition("/")[2]
        old, new = (get_path(obj, "spec", "replicas", default=0) for obj in (change.old, change.new))
        if old == new or not (pool := next((pool for pool in latest.pools if pool.name == name), None)):
            return
        unplanned = _waiting(self._cache.live).items() - _waiting(latest.snapshot).items() if new > old else ()
        self._log.record(
            "Observed",
            f"pool {name} went from {old} to {new}",
            pool=name,
            changes={name: SizeChange(machines=new - old, price=pool.price)},
            waiting_since=min((since for _, since in unplanned), default=0.0),
            estimated=pool.price_is_estimate,
        )


def _waiting(snapshot: Snapshot) -> dict[str, float]:
    """The pods that the cluster's scheduler has refused, and since when."""
    return {p.key: p.unschedulable_since for p in snapshot.pods.values() if p.unschedulable_since and p.is_pending}
