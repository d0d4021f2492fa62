"""The blocking side of the planner: it makes a plan, proves a drain, or explains a pending pod.

A plan first finds nodes for the pending pods, and then looks for nodes to remove from the result. Between questions
the core keeps the scheduler, the last nodes and the pods found unschedulable. It runs on the Planner's thread.
"""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autoscaler.model.errors import InputError
from autoscaler.model.options import Consolidate, Options
from autoscaler.model.plan import DrainProof, Plan
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning import objections
from autoscaler.planning.bench import Bench, knows_devices
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.outcome import Outcome
from autoscaler.planning.scaledown.candidates import Candidates
from autoscaler.planning.scaledown.drain import prove_drain
from autoscaler.planning.scaledown.replace import bought_back, replace_nodes, without_growth
from autoscaler.planning.scaledown.shrink import Shrink
from autoscaler.planning.scaleup.attempt import Task
from autoscaler.planning.scaleup.classes import PodClass, classify
from autoscaler.planning.scaleup.growth import grow
from autoscaler.planning.scaleup.hopeless import Hopeless
from autoscaler.planning.scaleup.triage import triage
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.sites import Sites, Standing
from autoscaler.planning.state.survey import Survey
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler
from autoscaler.toolchain.binaries import Binary, locate

# In a cluster that is never idle, this is what keeps the scheduler's log and memory from growing for ever.
_LIFETIME = 3600.0


@dataclass(frozen=True, kw_only=True)
class Pacing:
    """How the daemon goes towards the destination step by step. The defaults ask for all of it at once."""

    holds: Mapping[str, Reason] = field(default_factory=dict)
    """Nodes that a timer or a brake keeps."""
    leaving: Collection[str] = ()
    """Nodes being drained or waiting for their replacements. They take no pods, and room is kept for theirs."""
    shrink: bool = True
    preferred: Sequence[str] = ()
    """The nodes that the last plan removed, longest unneeded first. They are tried first, so that their timers last."""
    max_replaced: int = 0
    """The most nodes in one replacement, which then also waits until nothing else is going on. 0 is no limit."""
    not_replaced: Collection[str] = ()
    """Nodes whose last replacement failed."""
    no_replacements_from: Collection[str] = ()
    """Pools that did not deliver the last one."""
    max_moved: int = 0
    """Roughly the most pods that one plan moves. 0 is no limit."""


class Rounds:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._config = SchedulerConfig.load(options.scheduler_config, call_extenders=options.call_extenders)
        self.interrupt = threading.Event()
        self.binary: Binary | None = None
        self._wanted_version = ""
        self._bench: Bench | None = None
        self._bench_since = 0.0
        self._classes_serve_resources = False
        self._sites: Sites = {}
        self._hopeless = Hopeless()

    def rest(self) -> None:
        """Stop the scheduler. The next question that needs one starts it again."""
        if bench := self._bench:
            self._bench = None
            bench.close()

    def plan(self, snapshot: Snapshot, pools: Sequence[Pool], notices: Sequence[Notice], pacing: Pacing) -> Plan:
        deadline = Deadline(self._options.time_budget, self.interrupt)
        survey, bench = self._begin(snapshot, pools, pacing.leaving)
        outcome = self._grow(survey, bench, deadline, may_buy=True)
        if pacing.shrink:
            self._shrink(outcome, bench, deadline, pacing)
        else:
            later = Reason(Code.NOT_EXAMINED, "not examined in this round, which was for waiting pods")
            outcome.kept = dict.fromkeys(snapshot.nodes, later)
        return outcome.to_plan([*notices, *self._version_notices()])

    def prove_drain(
        self, snapshot: Snapshot, pools: Sequence[Pool], names: Sequence[str], fresh: Collection[str]
    ) -> DrainProof:
        deadline = Deadline(self._options.time_budget, self.interrupt)
        survey, bench = self._begin(snapshot, pools, ())
        sites = self._grow(survey, bench, deadline, may_buy=False).sites
        rules = Candidates(survey, self._config.schedulers)
        return prove_drain(bench, survey, sites, rules, names, fresh, self._config.has_hidden_rules, deadline)

    def explain_pod(self, snapshot: Snapshot, pools: Sequence[Pool], key: str) -> dict[str, str]:
        survey, bench = self._begin(snapshot, pools, ())
        if (pod := snapshot.pods.get(key)) is None:
            raise InputError(f"pod {key} is not found")
        if pod.template.scheduler not in self._config.schedulers:
            return dict.fromkeys(survey.pools, f"scheduler {pod.template.scheduler} is unknown")
        bench.focus(survey, [pod.template], scoring=False)
        market = Market(survey, survey.sites)
        # The other nodes stay in view for the sake of affinity and spread, but are shut, and left out of the answer.
        others = {name: site.without({key}).shut() for name, site in survey.sites.items()}
        (background,) = bench.ask(others, [pod])
        answers = {}
        for name, template in survey.templates.items():
            (verdict,) = bench.ask(others | {template.site.name: template.site}, [pod])
            if template.site.name not in verdict.row:
                answers[name] = _difference(verdict.message, background.message)
            else:
                answers[name] = obstacle.message if (obstacle := market.obstacle(name)) else ""
        return answers

    def _begin(self, snapshot: Snapshot, pools: Sequence[Pool], leaving: Collection[str]) -> tuple[Survey, Bench]:
        wanted = self._options.kubernetes_version or snapshot.kubernetes_version or _kubelets_version(snapshot)
        if wanted != self._wanted_version:
            self.rest()
            self._wanted_version, self.binary, self._hopeless = wanted, None, Hopeless()
        if time.monotonic() > self._bench_since + _LIFETIME:
            self.rest()
        survey = Survey(snapshot, pools, self._options, leaving, self._sites)
        self._sites = survey.sites
        if survey.device_classes.serve_resources != self._classes_serve_resources:
            self.rest()
            self._classes_serve_resources = survey.device_classes.serve_resources
        if self._bench is None:
            self._bench, self._bench_since = Bench(self._start_scheduler, survey), time.monotonic()
        return survey, self._bench

    def _locate(self) -> Binary:
        self.binary = self.binary or locate("kube-scheduler", self._wanted_version, self._options.binaries)
        return self.binary

    def _start_scheduler(self) -> Scheduler:
        options = self._options
        if self._classes_serve_resources and knows_devices(self._locate().minor):
            # An API server keeps a DeviceClass's extendedResourceName only with this gate, so the cluster has it on.
            gates = f"DRAExtendedResource=true,{options.scheduler_feature_gates}"
            options = replace(options, scheduler_feature_gates=gates.rstrip(","))
        return Scheduler(self._locate(), self._config, options, self.interrupt)

    def _version_notices(self) -> list[Notice]:
        wanted = self._wanted_version
        if not (wanted and self.binary) or _minor(wanted) == _minor(self.binary.minor):
            return []
        message = f"the cluster runs Kubernetes {wanted}, but the nearest scheduler that we have is {self.binary.minor}"
        return [Notice("kube-scheduler", message)]

    def _grow(self, survey: Survey, bench: Bench, deadline: Deadline, *, may_buy: bool) -> Outcome:
        with_devices = any(pod.template.spec.get("resourceClaims") for pod in survey.pending)
        can_allocate = with_devices and knows_devices(self._locate().minor)
        sorted_out = triage(survey, self._config.schedulers, knows_devices=can_allocate)
        sites = _with_minimums(survey, sorted_out.sites) if may_buy else sorted_out.sites
        outcome = Outcome(survey, sites, sites, sites, sorted_out.unplaced, sorted_out.daemons)
        hidden_rules = self._config.has_hidden_rules
        classes = classify(survey, sites, sorted_out.demand, hidden_rules=hidden_rules)
        # With hidden rules no refusal is cached, because an extender may change its mind at any time.
        known: dict[PodClass, Reason] = {}
        if not hidden_rules:
            self._hopeless.invalidate(survey, sites, classes)
            known = self._hopeless.lookup(classes)
        outcome.unplaced |= {pod.key: reason for pod_class, reason in known.items() for pod in pod_class.pods}
        if classes := [pod_class for pod_class in classes if pod_class not in known]:
            bench.focus(survey, {pod.template for pod in sorted_out.demand}, scoring=hidden_rules)
            attempt = grow(Task(bench, sites, classes, deadline, may_buy))
            if may_buy:
                self._hopeless.store(classes, attempt.unplaced)
            outcome.grown = outcome.sites = attempt.sites
            outcome.unplaced |= attempt.unplaced
        return outcome

    def _shrink(self, outcome: Outcome, bench: Bench, deadline: Deadline, pacing: Pacing) -> None:
        survey = outcome.survey

        def consolidate(holds: Mapping[str, Reason]) -> Shrink:
            shrink = Shrink(bench, survey, outcome.sites, Candidates(survey, self._config.schedulers), deadline)
            shrink.run(holds, pacing.preferred, pacing.max_moved)
            coming = any(site.standing in (Standing.ARRIVING, Standing.NEW) for site in outcome.sites.values())
            # A paced replacement waits until nothing else is being added or removed.
            is_busy = pacing.max_replaced and (shrink.removed or pacing.leaving or coming)
            if self._options.consolidate is Consolidate.REPLACE and not is_busy:
                with without_growth(survey, pacing.no_replacements_from):
                    replace_nodes(
                        shrink,
                        pacing.max_replaced,
                        self._config.has_hidden_rules,
                        pacing.not_replaced,
                        pacing.preferred,
                    )
            return shrink

        shrink = consolidate(pacing.holds)
        outcome.movable = set(shrink.movable)
        # Repacking may empty a node whose pods then make the replacement buy a machine just like it. In that case,
        # plan once more with such nodes kept, and take the better of the two results.
        if regretted := bought_back(shrink, outcome.sites):
            shrink = min(shrink, consolidate({**pacing.holds, **regretted}), key=Shrink.price_and_moves)
        outcome.sites, outcome.kept = shrink.sites, shrink.kept
        outcome.removed, outcome.replaced = shrink.removed, shrink.replaced


def _with_minimums(survey: Survey, sites: Sites) -> Sites:
    market = Market(survey, sites)
    wanted = [
        name
        for name, pool in survey.pools.items()
        for _ in range(min(market.headroom[name], pool.min_size - pool.size))
    ]
    return sites | {site.name: site for site in map(market.new_site, wanted[: market.allowance])}


def _minor(version: str) -> int:
    return int(version.split(".")[1].rstrip("+"))


def _kubelets_version(snapshot: Snapshot) -> str:
    """Files do not say which version the control plane runs, but it is no older than the newest kubelet."""
    texts = {node.kubelet_version for node in snapshot.nodes.values()}
    minors = [int(parts[1]) for parts in (text.split(".") for text in texts) if len(parts) > 2 and parts[1].isdecimal()]
    return f"1.{max(minors)}" if minors else ""


def _difference(message: str, background: str) -> str:
    """The reasons in `message` that one more node added to those in `background`."""
    added = objections.by_node(message) - objections.by_node(background)
    return ", ".join(added) or objections.without_counts(message)
