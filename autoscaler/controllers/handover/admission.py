"""Lets pods onto held nodes, by adding a toleration to each. It stays on the pod, which no nomination does."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.controllers.answers import No, Unknown, Yes, require
from autoscaler.controllers.commands import Admit, Executor, Retry
from autoscaler.controllers.destinations import Destinations
from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.gangs import Gangs
from autoscaler.controllers.handover.turns import Turns
from autoscaler.controllers.index import ClusterIndex
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.writes import for_each
from autoscaler.model import marks
from autoscaler.model.clock import NEVER, Clock
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.timing import HandOver
from autoscaler.planning.state.gangs import gang_of
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.runtime.journal import Admitted, Event, Journal, NotAdmitted, Planned, Retried
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller

# While it is not known whether a pod can be admitted, as when a webhook is down, we go on trying for this long. Then it
# is nominated, which harms nothing even if the toleration was added after all.
_PATIENCE = 10.0


class _Wanted(NamedTuple):
    pod: str
    hold: str
    """What it should tolerate. Empty if its node is not held."""
    node: str
    """Empty if it is planned for none."""


@dataclass(eq=False)
class Refusals:
    """The pods that the API server would not let us change. They are forgotten once no node is held."""

    mode: HandOver
    lacks_permission: bool = False
    uids: set[str] = field(default_factory=set)

    def can_admit(self, pod: Pod) -> bool:
        return self.mode is HandOver.EXACT and not self.lacks_permission and pod.uid not in self.uids


@dataclass(eq=False, kw_only=True)
class AdmissionController(Controller):
    activity = "admitting"

    clock: Clock
    cache: ClusterCache
    index: ClusterIndex
    provider: DaemonProvider
    plans: LatestPlans
    destinations: Destinations
    drains: DrainsView
    gangs: Gangs
    refusals: Refusals
    turns: Turns
    executor: Executor
    journal: Journal

    _unknown_since: dict[str, float] = field(default_factory=dict)
    """By the pod's UID."""
    _has_news: bool = False
    """Whether a held node has changed since the turns were worked out."""

    def notice(self, event: Change | Event) -> None:
        if isinstance(event, Change) and isinstance(event.old, Node):
            new = event.new if isinstance(event.new, Node) else None
            if event.old.hold != (new.hold if new else "") or (new and new.hold and _has_changed(event.old, new)):
                self._has_news = True
                self.trigger.fire()
        elif self.index.held and isinstance(event, Planned) and event.quick:
            self.trigger.fire()
        elif self.index.held and isinstance(event, Change) and self.index.is_newly_refused(event):
            self.trigger.fire_in(0.05)

    async def reconcile(self, now: float) -> float:
        wake, self._has_news = self.turns.follow(now), False
        if not self.index.held:
            self.refusals.lacks_permission, self.refusals.uids, self._unknown_since = False, set(), {}
            return NEVER
        failures = [each for failed in await for_each(self._decide(now), self._admit_in_order) for each in failed]
        if refused := [(pod, answer) for pod, answer in failures if not self.refusals.can_admit(pod)]:
            self.journal.record(NotAdmitted(pods=[pod for pod, _ in refused], cause=str(refused[0][1].error)))
        require(*(answer for pod, answer in failures if self.refusals.can_admit(pod)))
        return wake

    def _decide(self, now: float) -> Iterator[list[_Wanted]]:
        """The admissions of one list go in its order."""
        live, places = self.cache.live, self.destinations.by_pod()
        outranking = {key for key in self._outranking(places) if not gang_of(live.pods[key].template, live)}
        not_now = outranking | self.gangs.waiting_pods()
        for key in outranking:
            yield [_Wanted(key, marks.ANY_HOLD, "")]
        successors = self.drains().successors()  # They come one at a time, to nodes that have started.
        places = {key: name for key, name in places.items() if key not in not_now}
        turns = [[live.pods[key]] for key in successors.intersection(places)]
        turns += self.turns.due({key: name for key, name in places.items() if key not in successors}, now)
        for pods in turns:
            yield [_Wanted(pod.key, live.nodes[places[pod.key]].hold, places[pod.key]) for pod in pods]

    def _outranking(self, places: dict[str, str]) -> set[str]:
        """The pods that could preempt on a held node, if only the taint let them.

        Those that were already waiting when its machine was made have their own place in that purchase, and keep it.
        """
        pods, by_node, held = self.cache.live.pods, self.provider.inventory().by_node, self.index.held
        occupants = [(key, name) for key, name in places.items() if name in held]
        occupants += [(key, name) for name in held for key in self.index.workloads.get(name, ())]
        bought_for: dict[int, float] = {}  # By priority: when the first machine that has such a pod was made.
        for key, name in occupants:
            if name in by_node:
                priority = pods[key].template.priority
                bought_for[priority] = min(bought_for.get(priority, NEVER), by_node[name][1].created)
        unplaced = self.plans.scale_up.plan.unplaced if self.plans.scale_up else {}
        return {
            key
            for key in self.index.unschedulable - self.drains().successors()
            for priority, made in bought_for.items()
            if (pod := pods[key]).template.priority > priority and not pod.template.is_daemon
            if pod.created > made or key in unplaced
        }

    async def _admit_in_order(self, turns: list[_Wanted]) -> list[tuple[Pod, No | Unknown]]:
        """Returns the pods for which the answer was not yes."""
        failures, has_begun = [], False
        for key, hold, node in turns:
            if has_begun and self._has_news:  # That node's pods must not wait for the end of a long list.
                break
            pod = self.cache.live.pods.get(key)
            if not (pod and pod.is_pending and self.refusals.can_admit(pod)):
                continue
            if hold:
                has_begun |= not pod.is_admitted(hold)
                if (answer := await self._admit(pod, hold, node)) is not None:
                    failures.append((pod, answer))
            elif has_begun:  # Its node is open, and only its spread has kept it waiting. Any failure shows later.
                retried = Retried(pod=pod, node=node, refusal=pod.refusal)
                await self.executor.execute(Retry(pod, by_toleration=True, then=retried))
        return failures

    async def _admit(self, pod: Pod, hold: str, node: str) -> No | Unknown | None:
        planned = self.plans.scale_up
        if node:
            self.destinations.steer(pod.key, node)
        if pod.is_admitted(hold):
            return None
        admitted = Admitted(plan=planned.plan.id if planned else "", pod=pod, node=node)
        answer = await self.executor.execute(Admit(pod, hold, then=admitted))
        if isinstance(answer, Yes):
            return None
        if isinstance(answer, Unknown):
            now = self.clock.now()
            if now >= self._unknown_since.setdefault(pod.uid, now) + _PATIENCE:
                self.refusals.uids.add(pod.uid)
        elif not answer.is_outdated:
            self.refusals.lacks_permission |= answer.lacks_permission
            self.refusals.uids.add(pod.uid)
        return answer


def _has_changed(old: Node, new: Node) -> bool:
    """Whether it may have started."""
    return (old.ready, old.taints) != (new.ready, new.taints)
