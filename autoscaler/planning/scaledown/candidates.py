"""Which nodes may be removed at all, and what their removal spends. Whether their pods fit elsewhere comes later."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from autoscaler.model.kinds import GPU
from autoscaler.model.options import Consolidate
from autoscaler.model.outages import kept_by_outage
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Machine, MachineState, Pool
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.eviction import Budgets, blocker, must_leave
from autoscaler.planning.health import unhealthy
from autoscaler.planning.scaledown.successors import Successors
from autoscaler.planning.state.sites import Site, Standing, is_stand_in, requests_of
from autoscaler.planning.state.survey import Survey


def movers(site: Site, survey: Survey) -> list[Pod]:
    """The pods that need a new place if the node goes."""
    return [pod for pod in site.pods if must_leave(pod) and pod.template.priority >= survey.options.expendable_priority]


@dataclass(frozen=True)
class Spent:
    """What the removals so far have used up."""

    disruptions: Counter[str]
    machines: Counter[str]


class Candidates:
    def __init__(self, survey: Survey, schedulers: Collection[str]) -> None:
        self._survey, self._schedulers = survey, schedulers
        self._budgets = Budgets(survey.snapshot)
        self._successors = Successors(survey)
        self._brake = unhealthy(survey.snapshot, list(survey.pools.values()), survey.options)

    def protection(self, site: Site) -> Reason | None:
        """Why the node must stay, whoever asks."""
        survey = self._survey
        if site.name not in survey.machines:
            return Reason(Code.NOT_MANAGED, "it belongs to no pool that we manage")
        pool, machine = survey.machines[site.name]
        if reason := _state(site, machine) or self._brake or pool.no_shrink or machine.keep:
            return reason
        if reason := site.api_node.scale_down_disabled:
            return reason
        if unreadable := survey.unreadable_pods.get(site.name):
            return Reason(Code.BLOCKED_BY_POD, f"pod {unreadable} cannot be read")
        if wanted := next((pod for pod in site.guests if not is_stand_in(pod)), None):
            return Reason(Code.NEEDED, f"pending pod {wanted.key} is to run here")
        for pod in survey.pods_by_node.get(site.name, ()):
            if reason := blocker(pod, survey.snapshot, survey.options):
                return reason
        for pod in movers(site, survey):
            if not self.can_ask_about(pod):
                message = f"we cannot ask scheduler {pod.template.scheduler} where pod {pod.key} would go"
                return Reason(Code.BLOCKED_BY_POD, message)
            if node := self._successors.fixed_node(pod):
                return Reason(Code.BLOCKED_BY_POD, f"the template of pod {pod.key} has nodeName: {node}")
        return kept_by_outage(survey.snapshot, self.evicted(site))

    def successors(self, site: Site) -> list[Pod]:
        """The pods that will look for a place if the node goes. Those that this plan put there are new pods already."""
        guests = {pod.key for pod in site.guests}
        return [pod if pod.key in guests else self._successors.of(pod) for pod in movers(site, self._survey)]

    def can_ask_about(self, pod: Pod) -> bool:
        return pod.template.scheduler in self._schedulers

    def objection(self, site: Site, holds: Mapping[str, Reason]) -> Reason | None:
        """Why this plan leaves the node alone."""
        mode = self._survey.options.consolidate
        if site.name in self._survey.leaving:
            return Reason(Code.LEAVING, "its removal is under way")
        if reason := self.protection(site) or holds.get(site.name):
            return reason
        if site.api_node.is_removal_requested:
            return None
        if mode is Consolidate.OFF:
            return Reason(Code.CONSOLIDATION_OFF, "--consolidate is off")
        if mode is Consolidate.EMPTY and (pods := movers(site, self._survey)):
            return Reason(Code.NOT_EMPTY, f"it runs pod {pods[0].key}, and --consolidate is empty")
        return self._too_busy(site, self._survey.pools[site.pool])

    def _too_busy(self, site: Site, pool: Pool) -> Reason | None:
        options = self._survey.options
        if site.allocatable.get(GPU):
            resources, thresholds = [GPU], (pool.gpu_utilization_threshold, options.gpu_utilization_threshold)
        else:
            resources, thresholds = ["cpu", "memory"], (pool.utilization_threshold, options.utilization_threshold)
        if (threshold := next((value for value in thresholds if value is not None), None)) is None:
            return None
        used = requests_of(pod for pod in site.residents if not pod.deleted)
        ignored = requests_of(
            p for p in site.residents if p.template.is_daemon and options.ignore_daemonsets_utilization
        )
        for name in resources:
            share = (used.get(name, 0) - ignored.get(name, 0)) / max(
                1, site.allocatable.get(name, 0) - ignored.get(name, 0)
            )
            if share >= threshold:
                return Reason(
                    Code.NOT_UNDERUTILIZED, f"{share:.0%} of its {name} is requested; the threshold is {threshold:.0%}"
                )
        return None

    def limit_reached(self, spent: Spent, site: Site) -> Reason | None:
        """Why this node cannot go on top of the removals so far: its pool's minimum, or a disruption budget."""
        pool = self._survey.pools[site.pool]
        if pool.size - spent.machines[pool.name] <= pool.min_size:
            return Reason(Code.MIN_SIZE, f"pool {pool.name} would fall below its min-size of {pool.min_size}")
        return self._budgets.refusal(spent.disruptions, self.evicted(site))

    def spend(self, spent: Spent, site: Site) -> Spent:
        """What is spent once this node has gone too."""
        disruptions = spent.disruptions.copy()
        disruptions.update(self._budgets.charged_for(self.evicted(site)))
        return Spent(disruptions, spent.machines + Counter([site.pool]))

    def evicted(self, site: Site) -> Sequence[Pod]:
        """All that a drain evicts, expendable pods included."""
        return [pod for pod in (*self._survey.pods_by_node.get(site.name, ()), *site.guests) if must_leave(pod)]

    def spent_already(self) -> Spent:
        """Removals under way still count in their pools' sizes, until the provider is told."""
        machines = self._survey.machines
        leavers = (machines[name] for name in self._survey.leaving if name in machines)
        return Spent(
            Counter(), Counter(pool.name for pool, machine in leavers if machine.state is not MachineState.LEAVING)
        )


def _state(site: Site, machine: Machine) -> Reason | None:
    if machine.state is MachineState.LEAVING:
        return Reason(Code.LEAVING, f"machine {machine.name} is being deleted")
    if site.standing is Standing.ARRIVING:
        return Reason(Code.ARRIVING, "it is still starting")
    if machine.state in (MachineState.FAILING, MachineState.FAILED):
        return machine.keep or Reason(Code.UNREADY, f"machine {machine.name} has failed")
    return None
