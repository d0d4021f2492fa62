"""One replica: runs the controllers for as long as it leads."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field

import structlog

from autoscaler.daemon.autoscaler_flags import following_autoscaler_flags
from autoscaler.daemon.features import feature_of
from autoscaler.daemon.live_settings import LiveSettings
from autoscaler.daemon.overdue_holds import OverdueHolds
from autoscaler.daemon.settings import Settings
from autoscaler.daemon.term import LeaderTerm
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.election import Election
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.planning.planners import Planners
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.reporting.overview import Overview
from autoscaler.runtime.health import OTHER_AUTOSCALER, Brakes, Features, Liveness
from autoscaler.runtime.journal import Journal, Leading
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Runner

_log = structlog.get_logger()
_ASSUMPTION = "no dry run is sent, so the permissions of our manifests are assumed, and that no admission rule objects"


@dataclass(eq=False, kw_only=True)
class Daemon:
    """What is here outlives a term as leader, and may be read by the routes. All else is in `LeaderTerm`."""

    settings: Settings
    """As the flags gave them. `live_settings` has what applies now."""
    clock: Clock
    target: Client
    control: Client
    cache: ClusterCache
    planners: Planners
    open_provider: Callable[[ExitStack], DaemonProvider]
    """Makes the provider for one term. What it has to close goes on the stack."""
    history: HistoryStore | None = None
    journal: Journal = field(default_factory=Journal)
    features: Features = field(default_factory=Features)

    def __post_init__(self) -> None:
        self.liveness, self.brakes = Liveness(self.clock), Brakes(self.journal)
        self.plans = LatestPlans(self.journal)
        self.overview: Callable[[], Overview] | None = None
        """Only during a term."""
        self.election: Election | None = None
        self.live_settings = LiveSettings(self.settings.options, self.settings.timing, self.cache, self.journal)

    async def run(self) -> None:
        """Until it is cancelled."""
        if self.settings.recommend_only:
            await self._run()
            return
        async with self.target.twin() as unfenced:
            holds = OverdueHolds(
                clock=self.clock,
                target=unfenced,
                cache=self.cache,
                journal=self.journal,
                settings=self.settings,
                has_rival=lambda: OTHER_AUTOSCALER in self.brakes.on,
            )
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(holds.run(), name="overdue holds")
                await self._run()

    async def _run(self) -> None:
        await self.cache.wait_synced()
        async with self.live_settings.watching():
            await self._run_when_synced()

    async def _run_when_synced(self) -> None:
        for kind in sorted(self.cache.live.unreadable, key=lambda kind: kind.plural):
            feature = feature_of(kind, self.cache.provider_api)
            self.features.disable(feature, f"may not watch {kind.plural}.{kind.group}".rstrip("."))
        if self.settings.recommend_only:
            self.target.write_guard = self.control.write_guard = _refuse_writes
            _log.info("recommending only", note=_ASSUMPTION)
            async with following_autoscaler_flags(self.control, self.cache):
                return await self._run_controllers(has_predecessor=False)
        async with AsyncExitStack() as stack:
            election = Election(await stack.enter_async_context(self.target.twin()), self.settings.lease, self.clock)
            self.election = election
            self.target.write_guard = self.control.write_guard = election.fence
            stack.push_async_callback(election.resign)
            while True:
                await election.win(lambda: self.brakes.set(OTHER_AUTOSCALER, election.rival))
                await self._lead(election)

    async def _lead(self, election: Election) -> None:
        self.journal.record(Leading(leader=True))
        try:
            async with asyncio.TaskGroup() as tasks:
                work = self._run_controllers(has_predecessor=election.has_predecessor)
                controllers = tasks.create_task(work, name="controllers")
                await election.hold()
                controllers.cancel()
        finally:
            self.plans.clear()
            self.liveness.reset()
            self.brakes.release_all()
            self.journal.record(Leading(leader=False))

    async def _run_controllers(self, *, has_predecessor: bool) -> None:
        with ExitStack() as stack:
            term = LeaderTerm(
                stack=stack,
                flags=self.settings,
                settings=self.live_settings,
                clock=self.clock,
                target=self.target,
                cache=self.cache,
                provider=self.open_provider(stack),
                planners=self.planners,
                plans=self.plans,
                journal=self.journal,
                brakes=self.brakes,
                features=self.features,
                history=self.history,
                identity=self.election.identity if self.election else "",
            )
            self.overview = term.overview
            stack.callback(setattr, self, "overview", None)
            await self.live_settings.restore()
            if has_predecessor:
                term.ledger.expect_orders_of_earlier_leader(term.provider.inventory().pools)
            resync = self.settings.timing.resync_interval
            runner = Runner(self.clock, self.cache, self.journal, self.liveness, self.brakes, resync)
            await runner.run(term.controllers())


def _refuse_writes() -> None:
    raise ClusterError("the write was not sent: --recommend-only changes nothing")
