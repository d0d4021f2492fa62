"""Takes each drain of the queue from step to step, and sends what the steps ask for."""

from dataclasses import dataclass
from typing import Any

from autoscaler.controllers.answers import Answer, No, Unknown, ask
from autoscaler.controllers.commands import DeleteMachine, Detach, Evict, Executor
from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.drain import Vetoed, last_look, step, undo
from autoscaler.controllers.disruption.eligibility import Eligibility
from autoscaler.controllers.disruption.ledger import Ledger
from autoscaler.controllers.disruption.phases import Alone, Drain, Stop, Together
from autoscaler.controllers.disruption.proof import Prover
from autoscaler.controllers.disruption.queue import Queue
from autoscaler.controllers.disruption.reads import Reader
from autoscaler.controllers.disruption.steps import Delete, Prove, ReadNode, ReadWorkload, Reply, Request, Send, Wait
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.nodes import Node
from autoscaler.model.reasons import Code, Reason
from autoscaler.providers.protocol import Refused
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.journal import Errored, Event, Journal, Removed
from autoscaler.runtime.runner import Controller

# Changes come in bursts, and one step does for all of a burst.
_GATHER = 0.02


@dataclass(eq=False, kw_only=True)
class DrainController(Controller):
    activity = "draining"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    queue: Queue
    ledger: Ledger
    eligibility: Eligibility
    prover: Prover
    reader: Reader
    executor: Executor
    journal: Journal
    settings: CurrentSettings

    def notice(self, event: Change | Event) -> None:
        drains = self.queue.view()
        if drains.active or drains.recoveries:
            self.trigger.fire_in(_GATHER if drains.active else 0.5)

    async def reconcile(self, now: float) -> float:
        if self.queue.view().recoveries:
            self.queue.follow_recoveries(self._cluster(), now)
        if self.queue.view().active:
            self.eligibility.check_cluster()
        wakes = [await self._advance(drain) for drain in self.queue.view().active]
        return min([NEVER, *wakes, *(recovery.until for recovery in self.queue.view().recoveries.values())])

    async def _advance(self, drain: Drain) -> float:
        """Returns when to look at it again."""
        reply = None
        try:
            while drain.nodes:
                if self.cache.problems():  # The runner holds us until the cache is fresh again.
                    return self.clock.now()
                result = step(drain, self._cluster(), self.clock.now(), reply)
                self.queue.apply(drain, result)
                drain, reply = result.drain, None
                if isinstance(result, Wait):
                    return result.until
                if isinstance(result, Send):
                    reply = Reply(result.request, await self._send(drain, result.request))
                    self._report_failure(reply)
        except Exception as error:  # The scheduler has failed, or we have a bug. Neither may leave a node tainted.
            message = str(error) if isinstance(error, ShadowscaleError) else repr(error)
            stop = Stop(Reason(Code.CANNOT_TARGET, message))
            self.queue.apply(drain, undo(drain, stop, self._cluster(), self.clock.now()))
            raise
        return NEVER

    async def _send(self, drain: Drain, request: Request) -> Answer[Any]:
        match request:
            case Prove():
                assert isinstance(drain, Together)
                return await ask(self.prover.prove(drain))
            case ReadWorkload():
                return await ask(self.reader.workload(request.pod, request.workload, request.labels))
            case ReadNode():
                return await ask(self.reader.node(request.name))
            case Delete():
                assert isinstance(drain, Alone)
                return await self.executor.execute(self._deletion(drain))
        return await self.executor.execute(request)

    def _deletion(self, drain: Alone) -> DeleteMachine:
        async def confirm() -> None:
            read = await self.reader.node(drain.node)
            if problems := self.cache.problems():
                raise Refused(f"the cache is stale: {next(iter(problems.values()))}")
            if stop := last_look(drain, read, self._cluster(), self.clock.now()):
                raise Vetoed(stop)

        removal, pool = drain.removal, self.ledger.cached().inventory.pools[drain.removal.pool]
        removed = Removed(
            plan=drain.plan,
            pool=pool,
            machine=removal.machine,
            node=removal.node,
            cause=removal.cause,
            never_used=self.index.never_used(removal.node),
        )
        return DeleteMachine(pool, removal.machine, confirm, then=removed)

    def _report_failure(self, reply: Reply) -> None:
        """A pod that may not be moved is no error of ours. The drain that is undone says so."""
        answer, is_about_a_pod = reply.answer, isinstance(reply.request, Evict | Detach)
        if isinstance(answer, Unknown) or (isinstance(answer, No) and not (answer.is_outdated or is_about_a_pod)):
            self.journal.record(Errored(activity=self.activity, error=answer.error))

    def _cluster(self) -> Cluster:
        def why_not(node: Node, drain: Drain) -> Reason | None:
            objection = self.eligibility.why_not(node, self.clock.now(), drain.nodes[node.name].removal.cause, drain)
            return objection.reason if objection else None

        cached, drains = self.ledger.cached(), self.queue.view()
        return Cluster(
            live=cached.live,
            inventory=cached.inventory,
            pods_version=cached.pods_version,
            options=self.settings.options,
            timing=self.settings.timing,
            owned=self.index.owned,
            why_not=why_not,
            writes=self.ledger.outcomes(),
            wanted_marks=drains.wanted_marks(),
            next_in_line=drains.next_in_line,
        )
