"""One attempt at finding nodes for some classes of pods.

1. Pods go back to the nodes that an earlier plan meant them for.
2. The packer proposes nodes for the others, and the scheduler proves that. Refused pods are proposed again.
3. The pods that are still left are offered a new node of each pool, with no proposal at all.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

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

    @cached_property
    def _feasible(self) -> dict[bytes, frozenset[str]]:
        """By `node_filter_key`: the nodes and templates that the scheduler allows, size and other pods aside."""
        examples = {pod_class.family: pod_class.pods[0] for pod_class in self.classes}
        verdicts = self.bench.ask(self.sites | self.templates, list(examples.values()), alone=True)
        return {key: frozenset(verdict.row) for key, verdict in zip(examples, verdicts, strict=True)}

    def allows(self, pod_class: PodClass, site: Site) -> bool:
        """Whether such pods may use the node at all. A node that this plan adds is judged by its pool's template."""
        name = site.name if site.name in self.sites else self.survey.templates[site.pool].site.name
        return name in self._feasible[pod_class.family]


@dataclass(frozen=True)
class Tactics:
    turns: Sequence[Sequence[PodClass]]
    """Each turn's classes are settled before the next turn begins."""
    strict_hosts: bool = False
    """Whether to assume that some host stays without a pod, which limits a spread over hosts to its maxSkew."""
    recalls: bool = True
    """Whether to start from the packing that upcoming machines were bought for."""
    given_up: Mapping[str, Reason] = field(default_factory=dict)
    """Pods that are not tried."""


class Attempt:
    def __init__(self, task: Task, tactics: Tactics) -> None:
        self._task, self._tactics = task, tactics
        self.sites = task.sites
        self.unplaced: dict[str, Reason] = {}
        self.recalled = False
        self.was_levelled = False
        self._market = Market(task.survey, task.sites, may_buy=task.may_buy)
        self._refused: dict[object, set[str]] = {}
        """By `constraint_key`: the nodes on which the scheduler refused such pods. They are not proposed again."""
        self._spread_among: set[str] | None = None
        """The sites that were in view when the first pod with a spread landed on one that is yet to come."""
        self._promised: set[str] = set()
        """The pods that an earlier plan has provided for. Nothing is bought for them again."""

    def run(self) -> Self:
        for turn in self._tactics.turns:
            self._settle(turn)
        for _ in range(_RECHECKS):
            self._recheck_spreads()
        self.unplaced |= self._tactics.given_up
        return self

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
            self._market = Market(self._task.survey, self.sites, may_buy=self._task.may_buy)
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
        """Prove the spread pods again if nodes were added after them.

        A node that was added later may open a new domain, and so change the skew. In the cluster it may well be
        ready first, so the spread has to hold with it.
        """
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
        """Try pods on the nodes that an earlier plan chose. Returns whether any landed.

        Those choices may be out of date, so a refusal is not held against the node.
        """
        proof = prove(self._task.bench, self.sites, trials, self._task.class_of)
        self._promised |= {pod.key for pod, _ in trials} - {pod.key for pod, _ in proof.refused}
        self._accept(proof.sites)
        return len(proof.refused) < len(trials)

    def _settle(self, classes: Sequence[PodClass]) -> None:
        task = self._task
        waiting = self._waiting(classes)
        nominated = [pod for pods in waiting.values() for pod in pods if pod.nominated in self.sites]
        self._keep_promises([(pod, pod.nominated) for pod in nominated])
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
        """Let the scheduler try the pods that no proposal could place. Returns whether any landed.

        This needs no understanding of the constraint in the way, and it overrules our arithmetic. So no pod is given
        up without the scheduler's word.
        """
        task, progress = self._task, False
        verdicts = task.bench.ask(self.sites | task.templates, [pods[0] for pods in waiting.values()])
        for (pod_class, pods), verdict in zip(waiting.items(), verdicts, strict=True):
            feasible_pools = {task.templates[name].pool for name in verdict.row if name in task.templates}
            fits_existing = any(name not in task.templates for name in verdict.row)
            progress |= self._offer_all(pod_class, feasible_pools, fits_existing=fits_existing)
            if not progress:
                reason = self.market().why_not(feasible_pools) or NO_NODE
                self.unplaced |= {pod.key: reason for pod in pods}
        if progress:
            # The pods that landed may be what the others were waiting for, so all of them get another pass.
            self.unplaced = {key: why for key, why in self.unplaced.items() if task.class_of[key] not in waiting}
        return progress

    def _offer_all(self, pod_class: PodClass, pools: Collection[str], *, fits_existing: bool) -> bool:
        """Offer the nodes that are there, and then new ones of these pools. Returns whether any pod landed."""
        if pod_class.rules.spreads:
            # The scheduler was asked with every pool's template in view. Each template may have opened an empty
            # domain, which changes the skew. So for a spread that answer proves nothing, and everything is tried.
            fits_existing = True
            pools = {site.pool for site in self._task.templates.values() if self._task.allows(pod_class, site)}
        on_existing = fits_existing and self._offer(pod_class, None)
        on_new = self._offer_pools(pod_class, pools)
        return on_existing or on_new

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
