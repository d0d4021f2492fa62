"""One attempt at finding nodes for some classes of pods: ask, propose, prove, repair, trim."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.scaleup.bundles import make_bundles
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.classes import PodClass, Waiting
from autoscaler.planning.scaleup.explaining import NO_NODE, explain
from autoscaler.planning.scaleup.levelling import Levelling, needing_rounds
from autoscaler.planning.scaleup.limits import find_limits
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.scaleup.proof import Trial, prove
from autoscaler.planning.scaleup.proposal import Proposal
from autoscaler.planning.scaleup.quotas import find_shares
from autoscaler.planning.scaleup.recall import recall
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.sites import Site, Sites, Standing

_PROPOSALS = 5
_RECHECKS = 2
_LAST_RESORT_BATCH = 128


@dataclass
class Task:
    """What all attempts at one problem share."""

    bench: Bench
    sites: Sites
    classes: Sequence[PodClass]
    deadline: Deadline
    may_buy: bool = True

    def __post_init__(self) -> None:
        self.survey = self.bench.survey
        self.class_of = {pod.key: pod_class for pod_class in self.classes for pod in pod_class.pods}
        self.templates = {template.site.name: template.site for template in self.survey.templates.values()}
        families = {pod_class.family: pod_class.pods[0] for pod_class in self.classes}
        verdicts = self.bench.ask(self.sites | self.templates, list(families.values()), alone=True)
        self._rows = {family: frozenset(verdict.row) for family, verdict in zip(families, verdicts, strict=True)}

    def allows(self, pod_class: PodClass, site: Site) -> bool:
        name = site.name if site.name in self.sites else self.survey.templates[site.pool].site.name
        return name in self._rows[pod_class.family]


@dataclass(frozen=True)
class Tactics:
    turns: Sequence[Sequence[PodClass]]
    """Each turn's classes are settled before the next turn begins."""
    strict_hosts: bool = False
    recalls: bool = True
    given_up: Mapping[str, Reason] = field(default_factory=dict)
    """Pods that are not tried."""


class Attempt:
    def __init__(self, task: Task, tactics: Tactics) -> None:
        self._task, self._tactics = task, tactics
        self.sites = task.sites
        self.unplaced: dict[str, Reason] = {}
        self.recalled = False
        self.was_levelled = False
        self._market = Market(task.survey, task.sites, is_open=task.may_buy)
        self._refused: dict[object, set[str]] = {}
        self._spread_among: set[str] | None = None
        """The sites that were in view when the first pod with a spread landed on one that is yet to come."""
        self._promised: set[str] = set()
        """The pods that an earlier plan has provided for. Nothing is bought for them again."""
        for turn in tactics.turns:
            self._settle(turn)
        for _ in range(_RECHECKS):
            self._recheck_spreads()
        self.unplaced |= tactics.given_up

    @property
    def had_refusals(self) -> bool:
        return bool(self._refused)

    def was_limited(self, pod_class: PodClass) -> bool:
        reason = self.unplaced.get(pod_class.pods[-1].key)
        return reason is not None and reason.reason is not Code.UNSCHEDULABLE

    def explain(self) -> None:
        """Put the scheduler's objections into `unplaced`. That takes questions, so it is for the final attempt only."""
        vague = {key for key, reason in self.unplaced.items() if reason is NO_NODE}
        left = {c: pods for c in self._task.classes if (pods := [pod for pod in c.pods if pod.key in vague])}
        if left:
            reasons = explain(self._task.bench, self.market(), {c: pods[0] for c, pods in left.items()})
            self.unplaced |= {pod.key: reasons[c] for c, pods in left.items() for pod in pods}

    def market(self) -> Market:
        if self._market.sites is not self.sites:
            self._market = Market(self._task.survey, self.sites, is_open=self._task.may_buy)
        return self._market

    def _waiting(self, classes: Iterable[PodClass]) -> Waiting:
        placed = {pod.key for site in self.sites.values() for pod in site.guests}
        placed.update(self._tactics.given_up)
        return {c: pods for c in classes if (pods := [pod for pod in c.pods if pod.key not in placed])}

    def _allows(self, pod_class: PodClass, site: Site) -> bool:
        was_refused = self._refused and site.name in self._refused.get(pod_class.kin, ())
        return not was_refused and self._task.allows(pod_class, site)

    def _accept(self, sites: Sites) -> None:
        """Keep the result of a trial, less the new sites that it left empty."""
        self.sites = {name: site for name, site in sites.items() if site.guests or name in self._task.sites}
        if self._spread_among is None and self._spread_pods():
            self._spread_among = set(self.sites)

    def _spread_pods(self) -> list[Trial]:
        keys = {pod.key for pod_class in self._task.classes if pod_class.rules.spreads for pod in pod_class.pods}
        keys -= self._promised
        coming = (site for site in self.sites.values() if keys and site.standing is not Standing.READY)
        return [(pod, site.name) for site in coming for pod in site.guests if pod.key in keys]

    def _recheck_spreads(self) -> None:
        """A machine added after a spread was proved may be a domain of it, and may well arrive first."""
        if self._spread_among is None or self.sites.keys() <= self._spread_among:
            return
        trials, self._spread_among = self._spread_pods(), None
        keys = {pod.key for pod, _ in trials}
        self.sites = self.sites | {name: self.sites[name].without(keys) for name in {name for _, name in trials}}
        if self._prove(trials) < len(trials):
            self.unplaced = {}
            self._settle(self._task.classes)

    def _prove(self, trials: Sequence[Trial]) -> int:
        """Returns how many pods landed."""
        proof = prove(self._task.bench, self.sites, trials, self._task.class_of)
        self._accept(proof.sites)
        for pod, name in proof.refused:
            self._refused.setdefault(self._task.class_of[pod.key].kin, set()).add(name)
        return len(trials) - len(proof.refused)

    def _keep_promises(self, trials: Sequence[Trial]) -> bool:
        """These are only hints, so a refusal teaches nothing about the site."""
        proof = prove(self._task.bench, self.sites, trials, self._task.class_of)
        self._promised |= {pod.key for pod, _ in trials} - {pod.key for pod, _ in proof.refused}
        self._accept(proof.sites)
        return len(proof.refused) < len(trials)

    def _settle(self, classes: Sequence[PodClass]) -> None:
        task = self._task
        waiting = self._waiting(classes)
        self._keep_promises([(p, p.nominated) for pods in waiting.values() for p in pods if p.nominated in self.sites])
        if self._tactics.recalls:
            self.recalled |= self._keep_promises(recall(task.survey, self.sites, self._waiting(classes), self._allows))
        for _ in range(_PROPOSALS):
            if not (waiting := self._waiting(classes)) or not self._prove(self._propose(waiting)):
                break
        while (waiting := self._waiting(classes)) and self._last_resort(waiting):
            pass

    def _propose(self, waiting: Waiting) -> list[Trial]:
        task, market = self._task, self.market()
        places = Places(task.survey, self.sites.values(), market.headroom, [c.size for c in waiting])
        if not places.sites:
            return []
        census = Census(self.sites, task.survey.namespaces)
        limits = find_limits(waiting, places, census, self._allows, strict_hosts=self._tactics.strict_hosts)
        bundles = make_bundles(waiting, limits, places, census)
        proposal = Proposal(bundles, find_shares(bundles, places, census), places)
        packed = proposal.solve(market.sizes, market.allowance, task.deadline)
        levelling = Levelling(places, census, task.class_of, market.allowance)
        proposed = levelling.mend(needing_rounds(bundles), packed, task.deadline.checkpoint)
        self.was_levelled |= proposed is not packed
        trials = []
        self.sites = dict(self.sites)
        for one in proposed:
            site = places.sites[one.place]
            if places.is_pool[one.place]:
                site = market.new_site(site.pool)
                self.sites[site.name] = site
            trials += [(pod, site.name) for pod in one.pods]
        return trials

    def _last_resort(self, waiting: Waiting) -> bool:
        """Needs no understanding of the rule in the way: offer a node of each pool in turn, and keep it if pods land.

        It also overrules our arithmetic, so that no pod is given up without the scheduler's word.
        """
        task, progress = self._task, False
        verdicts = task.bench.ask(self.sites | task.templates, [pods[0] for pods in waiting.values()])
        for (pod_class, pods), verdict in zip(waiting.items(), verdicts, strict=True):
            pools = {task.templates[name].pool for name in verdict.row if name in task.templates}
            fits_now = len(pools) < len(verdict.row)
            if pod_class.rules.spreads:
                # Showing all templates opened domains, perhaps unusable ones, that one node at a time does not.
                fits_now, candidates = True, {s.pool for s in task.templates.values() if task.allows(pod_class, s)}
            else:
                candidates = pools
            if fits_now:
                progress |= self._offer(pod_class, None)
            progress |= self._offer_pools(pod_class, candidates)
            if not progress:
                reason = self.market().why_not(pools) or NO_NODE
                self.unplaced |= {pod.key: reason for pod in pods}
        if progress:
            self.unplaced = {key: why for key, why in self.unplaced.items() if task.class_of[key] not in waiting}
        return progress

    def _offer_pools(self, pod_class: PodClass, pools: Collection[str]) -> bool:
        progress = False
        for pool in self.market().on_sale() if pools else ():
            while pool in pools and self.market().headroom[pool] and self._offer(pod_class, pool):
                progress = True
        return progress

    def _offer(self, pod_class: PodClass, pool: str | None) -> bool:
        """Let the scheduler place the class's pods unguided, with one more node of `pool`. Returns if any landed."""
        pods = self._waiting([pod_class]).get(pod_class, [])[:_LAST_RESORT_BATCH]
        offered = [self.market().new_site(pool)] if pool and pods else []
        sites = self.sites | {site.name: site for site in offered}
        sites, verdicts = self._task.bench.place(sites, [(pod, "") for pod in pods[:1]])
        if landed := bool(verdicts and verdicts[0].node):
            self._accept(self._task.bench.place(sites, [(pod, "") for pod in pods[1:]])[0])
        return landed


def has_new_sites(sites: Sites) -> bool:
    return any(site.standing is Standing.NEW for site in sites.values())
