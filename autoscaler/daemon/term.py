"""Puts the controllers together for one term as leader. Nothing that is made here outlives that term."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from autoscaler.controllers.arrivals import Arrivals
from autoscaler.controllers.commands import Executor
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.disruption.controller import DisruptionController
from autoscaler.controllers.disruption.draining import DrainController
from autoscaler.controllers.disruption.eligibility import Eligibility
from autoscaler.controllers.disruption.ledger import Ledger
from autoscaler.controllers.disruption.permissions import AskedPermissions, AssumedPermissions, Permissions
from autoscaler.controllers.disruption.proof import Prover
from autoscaler.controllers.disruption.queue import Queue
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.controllers.disruption.reattach import ReattachController
from autoscaler.controllers.disruption.rounds import Rounds
from autoscaler.controllers.disruption.taints import TaintController
from autoscaler.controllers.disruption.timers import Timers
from autoscaler.controllers.executor import ClusterExecutor, RecordingExecutor
from autoscaler.controllers.gangs import Gangs
from autoscaler.controllers.handover.admission import AdmissionController, Refusals
from autoscaler.controllers.handover.nominations import NominationController
from autoscaler.controllers.handover.ranks import RankController
from autoscaler.controllers.handover.registration import RegistrationController
from autoscaler.controllers.handover.release import ReleaseController
from autoscaler.controllers.handover.retries import RetryController
from autoscaler.controllers.handover.turns import Turns
from autoscaler.controllers.index import ClusterIndex
from autoscaler.controllers.reservations.capacity_buffers import CapacityBufferController
from autoscaler.controllers.reservations.controller import ReservationController
from autoscaler.controllers.reservations.provisioning_requests import ProvisioningRequestController
from autoscaler.controllers.scaleup.clones import CloneController
from autoscaler.controllers.scaleup.controller import ScaleUpController
from autoscaler.controllers.scaleup.failures import Failures
from autoscaler.controllers.scaleup.give_back import GiveBackController
from autoscaler.controllers.scaleup.remember import RememberController
from autoscaler.controllers.scaleup.tidying import TidyController
from autoscaler.controllers.scaleup.unused import UnusedNodeGuard
from autoscaler.daemon.live_settings import LiveSettings
from autoscaler.daemon.overviews import Overviews
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.model.clock import Clock
from autoscaler.planning.planners import Planners
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.reporting.events import EventWriter
from autoscaler.reporting.history.recorder import HistoryRecorder
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.reporting.status import StatusWriter, read_last_good
from autoscaler.runtime.health import Brakes, Features
from autoscaler.runtime.journal import Journal
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller


@dataclass(eq=False, kw_only=True)
class LeaderTerm:
    stack: ExitStack
    """It is closed when the term ends."""
    flags: Settings
    settings: LiveSettings
    clock: Clock
    target: Client
    cache: ClusterCache
    provider: DaemonProvider
    planners: Planners
    plans: LatestPlans
    journal: Journal
    brakes: Brakes
    features: Features
    history: HistoryStore | None
    identity: str
    """In the Lease. Empty in recommend-only mode."""

    def __post_init__(self) -> None:
        """Makes the parts that the controllers share."""
        clock, cache, provider, journal = self.clock, self.cache, self.provider, self.journal
        self.index = index = ClusterIndex(clock, cache)
        self.ledger = Ledger(clock, cache, provider, journal)
        self.queue = Queue(clock, cache.live, index.owned, journal, self.settings)
        self.guard = UnusedNodeGuard(index)
        self.arrivals = Arrivals(cache.live, lambda pod: self.queue.view().may_be_successor(pod), self.settings)
        self.destinations = Destinations(
            clock, cache, index, provider, self.plans, self.queue.view, journal, self.settings
        )
        self.gangs = Gangs(cache, index, provider, self.plans, self.destinations)
        self.executor: Executor = ClusterExecutor(
            clock, self.target, cache, provider, self.ledger, journal, self.features
        )
        self.permissions: Permissions = AskedPermissions(self.target, self.features)
        if self.flags.recommend_only:
            self.executor, self.permissions = RecordingExecutor(), AssumedPermissions(self.target)
        self.overview = Overviews(
            identity=self.identity,
            flags=self.flags,
            settings=self.settings,
            clock=clock,
            live=cache.live,
            provider=provider,
            plans=self.plans,
            drains=self.queue.view,
            brakes=self.brakes,
            features=self.features,
        )

        # Before the controllers, so that these are up to date when a controller hears of the same change.
        for part in (index, self.ledger, self.queue, self.destinations, self.arrivals):
            self.stack.callback(cache.subscribe(part.notice))
        self.stack.callback(journal.subscribe(self.guard.notice))
        for reconfigure in (provider.reconfigure, self.planners.reconfigure):
            self.stack.callback(self.settings.subscribe(reconfigure))
        config_map = "" if self.flags.recommend_only else self.flags.status_config_map
        read_stored = partial(read_last_good, self.target, config_map) if config_map else None
        self.stack.enter_context(self.settings.leading(self._pool_sizes, read_stored))

    def _pool_sizes(self) -> dict[str, int]:
        return {name: pool.size for name, pool in self.provider.inventory().pools.items()}

    def controllers(self) -> list[Controller]:
        return [*self._scale_up(), *self._hand_over(), *self._disruption(), *self._reservations(), *self._reporting()]

    # fmt: off
    def _scale_up(self) -> list[Controller]:
        cache, index, provider, executor = self.cache, self.index, self.provider, self.executor
        return [
            ScaleUpController(
                clock=self.clock, cache=cache, index=index, provider=provider, planners=self.planners, plans=self.plans,
                drains=self.queue.view, ledger=self.ledger, destinations=self.destinations, gangs=self.gangs,
                failures=Failures(cache, index, self.guard, self.flags.provider), guard=self.guard, executor=executor,
                journal=self.journal, settings=self.settings, arrivals=self.arrivals,
            ),
            RememberController(cache, provider, executor),
            CloneController(provider, executor, self.settings),
            TidyController(provider, executor),
            GiveBackController(
                cache=cache, provider=provider, gangs=self.gangs, executor=executor, settings=self.flags.provider,
            ),
        ]

    def _hand_over(self) -> list[Controller]:
        clock, cache, index, provider, plans = self.clock, self.cache, self.index, self.provider, self.plans
        destinations, drains, gangs, executor = self.destinations, self.queue.view, self.gangs, self.executor
        timing, provision_time = self.flags.timing, self.flags.provider.provision_time
        refusals = Refusals(timing.hand_over)
        return [
            RegistrationController(
                cache=cache, index=index, provider=provider, destinations=destinations, drains=drains,
                executor=executor, mode=timing.hand_over, hold_time=timing.max_hold_time, provision_time=provision_time,
            ),
            AdmissionController(
                clock=clock, cache=cache, index=index, provider=provider, plans=plans, destinations=destinations,
                drains=drains, gangs=gangs, refusals=refusals, executor=executor, journal=self.journal,
                turns=Turns(cache.live, index, destinations),
            ),
            ReleaseController(
                cache=cache, index=index, provider=provider, plans=plans, destinations=destinations, drains=drains,
                gangs=gangs, refusals=refusals, executor=executor, timing=timing, provision_time=provision_time,
            ),
            NominationController(
                clock=clock, cache=cache, index=index, plans=plans, destinations=destinations, refusals=refusals,
                executor=executor, journal=self.journal, hand_over_time=timing.hand_over_time,
                provision_time=provision_time,
            ),
            RankController(index=index, executor=executor, hand_over_time=timing.hand_over_time),
            RetryController(
                clock=clock, cache=cache, index=index, destinations=destinations, refusals=refusals, executor=executor,
            ),
        ]

    def _disruption(self) -> list[Controller]:
        clock, live, index, provider, plans = self.clock, self.cache.live, self.index, self.provider, self.plans
        queue, executor, settings = self.queue, self.executor, self.settings
        timers = Timers(live, index, settings)
        reader = Reader(clock, self.target, live, lambda pod: self.ledger.cached().latest(pod))
        eligibility = Eligibility(
            live=live, index=index, provider=provider, plans=plans, drains=queue.view, timers=timers,
            brakes=self.brakes, settings=settings,
        )
        prover = Prover(
            live=live, index=index, provider=provider, planners=self.planners, reader=reader,
            permissions=self.permissions, settings=settings,
        )
        rounds = Rounds(
            clock=clock, index=index, provider=provider, planners=self.planners, plans=plans, drains=queue.view,
            eligibility=eligibility, settings=settings, arrivals=self.arrivals,
        )
        return [
            DisruptionController(
                clock=clock, index=index, provider=provider, rounds=rounds, plans=plans, eligibility=eligibility,
                prover=prover, queue=queue, executor=executor, journal=self.journal, settings=settings,
                recommend_only=self.flags.recommend_only,
            ),
            DrainController(
                clock=clock, cache=self.cache, index=index, queue=queue, ledger=self.ledger, eligibility=eligibility,
                prover=prover, reader=reader, executor=executor, journal=self.journal, settings=settings,
            ),
            ReattachController(clock, live, index, queue.view, self.ledger, reader, executor, settings),
            TaintController(live, provider, queue.view, timers, executor, settings),
        ]
    # fmt: on

    def _reservations(self) -> list[Controller]:
        return [
            ReservationController(self.target, self.cache, self.plans, self.executor),
            ProvisioningRequestController(self.cache, self.plans, self.executor),
            CapacityBufferController(self.cache, self.plans, self.executor),
        ]

    def _reporting(self) -> list[Controller]:
        """Those that write to the cluster do not run in recommend-only mode."""
        found: list[Controller] = []
        if self.history:
            found.append(
                HistoryRecorder(
                    clock=self.clock,
                    cache=self.cache,
                    provider=self.provider,
                    store=self.history,
                    settings=self.settings,
                    provider_settings=self.flags.provider,
                )
            )
        if self.flags.recommend_only:
            return found
        config_map = self.flags.status_config_map
        if self.flags.writes_events:
            events = EventWriter(self.clock, self.target, self.features, config_map, self.settings)
            for refusal in self.settings.refusals():  # A standby has written no Event.
                events.notice(refusal)
            found.append(events)
        if config_map:
            found.append(
                StatusWriter(
                    self.target, self.plans, self.brakes, self.features, config_map, self.settings, self.overview
                )
            )
        return found
