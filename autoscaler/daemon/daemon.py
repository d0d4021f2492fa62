"""One replica: builds the controllers from their parts, and runs them for as long as it leads."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass, field

from autoscaler.controllers.commands import Executor
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.drains import Drains
from autoscaler.controllers.executor import ClusterExecutor, RecordingExecutor
from autoscaler.controllers.gangs import Gangs
from autoscaler.controllers.handover.admission import AdmissionController, Refusals
from autoscaler.controllers.handover.nominations import NominationController
from autoscaler.controllers.handover.ranks import RankController
from autoscaler.controllers.handover.registration import RegistrationController
from autoscaler.controllers.handover.release import ReleaseController
from autoscaler.controllers.handover.retries import RetryController
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.reservations.controller import ReservationController
from autoscaler.controllers.reservations.provisioning_requests import ProvisioningRequestController
from autoscaler.controllers.scaledown.controller import ScaleDownController
from autoscaler.controllers.scaledown.drain import DrainController
from autoscaler.controllers.scaledown.eligibility import Eligibility
from autoscaler.controllers.scaledown.moves import Mover
from autoscaler.controllers.scaledown.reattach import ReattachController
from autoscaler.controllers.scaleup.controller import ScaleUpController
from autoscaler.controllers.scaleup.failures import Failures
from autoscaler.controllers.scaleup.give_back import GiveBackController
from autoscaler.controllers.scaleup.unused import UnusedNodeGuard
from autoscaler.controllers.taints import TaintController
from autoscaler.daemon.features import feature_of
from autoscaler.daemon.live_settings import LiveSettings
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.election import Election
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.planning.planners import Planners
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.reporting.events import EventWriter
from autoscaler.reporting.history.recorder import HistoryRecorder
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.reporting.status import StatusWriter
from autoscaler.runtime.health import OTHER_AUTOSCALER, Brakes, Features, Liveness
from autoscaler.runtime.journal import Journal, Leading
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller, Runner


@dataclass(eq=False, kw_only=True)
class Daemon:
    """What is here outlives a term as leader, and may be read by the routes. All else is made anew for each term."""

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
        self.live_settings = LiveSettings(self.settings.options, self.settings.timing, self.cache, self.journal)

    async def run(self) -> None:
        """Until it is cancelled."""
        await self.cache.wait_synced()
        async with self.live_settings.watching():
            await self._run()

    async def _run(self) -> None:
        for kind in sorted(self.cache.live.unreadable, key=lambda kind: kind.plural):
            feature = feature_of(kind, self.cache.provider_api)
            self.features.disable(feature, f"may not watch {kind.plural}.{kind.group}".rstrip("."))
        if self.settings.recommend_only:
            self.target.write_guard = self.control.write_guard = _refuse_writes
            return await self._run_controllers()
        async with AsyncExitStack() as stack:
            election = Election(await stack.enter_async_context(self.target.twin()), self.settings.lease, self.clock)
            self.target.write_guard = self.control.write_guard = election.fence
            stack.push_async_callback(election.resign)
            while True:
                await election.win(lambda: self.brakes.set(OTHER_AUTOSCALER, election.rival))
                await self._lead(election)

    async def _lead(self, election: Election) -> None:
        self.journal.record(Leading(leader=True))
        try:
            async with asyncio.TaskGroup() as tasks:
                controllers = tasks.create_task(self._run_controllers(), name="controllers")
                await election.hold()
                controllers.cancel()
        finally:
            self.plans.clear()
            self.liveness.reset()
            self.brakes.release_all()
            self.journal.record(Leading(leader=False))

    async def _run_controllers(self) -> None:
        with self._controllers() as controllers:
            await Runner(self.clock, self.cache, self.journal, self.liveness, self.brakes).run(controllers)

    @contextmanager
    def _controllers(self) -> Iterator[Sequence[Controller]]:
        settings, clock, cache, journal, plans = self.settings, self.clock, self.cache, self.journal, self.plans
        options, timing, planners = self.live_settings.options, self.live_settings.timing, self.planners
        with ExitStack() as stack:
            provider, index, drains = self.open_provider(stack), ClusterIndex(clock, cache), Drains()
            guard = UnusedNodeGuard(index)
            # Before the controllers, so that these are up to date when a controller hears of the same change.
            stack.callback(cache.subscribe(index.notice))
            stack.callback(journal.subscribe(guard.notice))
            executor: Executor = ClusterExecutor(clock, self.target, cache, provider, drains, journal, self.features)
            events = EventWriter(clock, self.target, self.features, settings.status_config_map, options)
            writers: list[Controller] = [events]
            if settings.status_config_map:
                writers.append(
                    StatusWriter(self.target, plans, self.brakes, self.features, settings.status_config_map, options)
                )
            if settings.recommend_only:
                executor, writers = RecordingExecutor(), []

            # fmt: off
            if self.history:
                writers.append(HistoryRecorder(
                    clock=clock, cache=cache, provider=provider, store=self.history, options=options, timing=timing,
                    provider_settings=settings.provider,
                ))
            eligibility = Eligibility(
                cache=cache, index=index, provider=provider, plans=plans, drains=drains, brakes=self.brakes,
                options=options, timing=timing,
            )
            destinations = Destinations(clock, cache, index, provider, plans, drains, journal, options)
            stack.callback(cache.subscribe(destinations.notice))
            gangs = Gangs(cache, index, provider, plans, destinations)
            give_back = GiveBackController(
                cache=cache, provider=provider, gangs=gangs, executor=executor, settings=settings.provider,
            )
            scale_up = ScaleUpController(
                clock=clock, cache=cache, index=index, provider=provider, planners=planners, plans=plans, drains=drains,
                destinations=destinations, failures=Failures(cache, index, guard, settings.provider), guard=guard,
                gangs=gangs, executor=executor, journal=journal, options=options, timing=timing,
            )
            scale_down = ScaleDownController(
                clock=clock, index=index, provider=provider, planners=planners, plans=plans, drains=drains,
                eligibility=eligibility, executor=executor, options=options, timing=timing,
            )
            mover = Mover(
                target=self.target, cache=cache, index=index, provider=provider, drains=drains, executor=executor,
                options=options, timing=timing,
            )
            draining = DrainController(
                clock=clock, target=self.target, cache=cache, index=index, provider=provider, planners=planners,
                drains=drains, eligibility=eligibility, executor=executor, journal=journal, options=options,
                timing=timing, mover=mover,
            )
            # fmt: on
            taints = TaintController(cache, provider, drains, eligibility.stored_timers, executor)
            reservations = ReservationController(self.target, cache, plans, executor)
            hand_over = self._hand_over(destinations, gangs, executor)
            controllers = [
                scale_up,
                give_back,
                *hand_over,
                scale_down,
                draining,
                ReattachController(cache, index, drains, executor),
                taints,
                reservations,
                ProvisioningRequestController(cache, plans, executor),
                *writers,
            ]
            parts = (*controllers, eligibility, destinations, mover, planners.main, planners.spare)
            stack.enter_context(self.live_settings.applied_to(parts, provider.reconfigure))
            for refusal in self.live_settings.refusals():  # A standby has written no Event.
                events.notice(refusal)
            yield controllers

    def _hand_over(self, destinations: Destinations, gangs: Gangs, executor: Executor) -> list[Controller]:
        clock, cache, journal, plans, timing = self.clock, self.cache, self.journal, self.plans, self.settings.timing
        index, provider, drains = destinations.index, destinations.provider, destinations.drains
        refusals, provision_time = Refusals(timing.hand_over), self.settings.provider.provision_time
        # fmt: off
        return [
            RegistrationController(
                cache=cache, index=index, provider=provider, destinations=destinations, drains=drains,
                executor=executor, mode=timing.hand_over, provision_time=provision_time,
            ),
            AdmissionController(
                cache=cache, index=index, provider=provider, plans=plans, destinations=destinations, drains=drains,
                gangs=gangs, refusals=refusals, executor=executor, journal=journal,
            ),
            ReleaseController(
                cache=cache, index=index, provider=provider, plans=plans, destinations=destinations, drains=drains,
                gangs=gangs, refusals=refusals, executor=executor, timing=timing, provision_time=provision_time,
            ),
            NominationController(
                clock=clock, cache=cache, index=index, plans=plans, destinations=destinations, refusals=refusals,
                executor=executor, journal=journal, hand_over_time=timing.hand_over_time, provision_time=provision_time,
            ),
            RankController(index=index, executor=executor, hand_over_time=timing.hand_over_time),
            RetryController(
                clock=clock, cache=cache, index=index, destinations=destinations, refusals=refusals, executor=executor,
            ),
        ]
        # fmt: on


def _refuse_writes() -> None:
    raise ClusterError("the write was not sent: --recommend-only changes nothing")
