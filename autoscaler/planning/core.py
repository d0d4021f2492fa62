"""The blocking side of the planner: it makes a plan, proves a drain, or explains a pending pod.

A plan first finds nodes for the pending pods, and then looks for nodes to remove from the result. Between questions
the core keeps the scheduler, the last nodes and the pods found unschedulable. It runs on the Planner's thread.
"""

import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.plan import DrainProof, Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.result.outcome import Outcome
from autoscaler.planning.scaledown.consolidation import Consolidation
from autoscaler.planning.scaledown.drain_proof import DrainRequest, prove_drain
from autoscaler.planning.scaledown.removal_rules import RemovalRules
from autoscaler.planning.scaledown.scopes import Scopes
from autoscaler.planning.scaledown.search import next_step, repack_and_replace
from autoscaler.planning.scaledown.surplus import find_spare, find_surplus
from autoscaler.planning.scaleup.attempt import ScaleUpProblem
from autoscaler.planning.scaleup.earlier_choices import Destination, EarlierChoices
from autoscaler.planning.scaleup.gang_search import GangSearch, Placement
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.scaleup.room_to_grow import with_room_to_grow
from autoscaler.planning.scaleup.search import find_nodes
from autoscaler.planning.scaleup.spot_share import within_spot_share
from autoscaler.planning.scaleup.triage import triage
from autoscaler.planning.scaleup.unschedulable import UnschedulableCache
from autoscaler.planning.simulation import objections
from autoscaler.planning.simulation.deadline import Deadline
from autoscaler.planning.simulation.simulator import Simulator, knows_devices
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.fallbacks import Shortage
from autoscaler.planning.state.pool_limits import PoolLimits, with_minimums
from autoscaler.planning.state.shortlist import Shortlist
from autoscaler.planning.state.sim_nodes import NodePhase, SimNodes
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
    scale_down: bool = True
    """Whether to look for nodes to remove at all."""
    preferred: Sequence[str] = ()
    """The nodes that the last plan removed, longest unneeded first. They are tried first, so that their timers last."""
    max_replaced: int = 0
    """The most nodes in one replacement, which then also waits until nothing else is going on. 0 is no limit."""
    not_replaced: Collection[str] = ()
    """Nodes whose last replacement failed."""
    no_replacements_from: Collection[str] = ()
    """Pools that did not deliver the last one."""
    cannot_surge: Collection[str] = ()
    """The pods whose successors the cluster would not let start first. Of all others, a plan assumes that it would."""
    shortages: Mapping[str, Shortage] = field(default_factory=dict)
    """Of the pools that have ever been backed off."""
    max_moved: int = 0
    """Roughly the most pods that one plan moves. 0 is no limit."""
    destinations: Sequence[Destination] = ()
    """Where the last plan put the pending pods. They stay there if they can."""
    to_buy_for: Sequence[Pod] = ()
    """Pods like those that are expected soon. A machine that is bought anyway may be chosen with room for them."""
    to_keep_room_for: Sequence[Pod] = ()
    """The same for the empty nodes, which are spare if these pods need them."""
    finds_surplus: bool = False
    being_placed: Sequence[Pod] | None = None
    """The pending pods that the snapshot leaves out. If given, the bound is that of the whole load, timers aside."""


class PlannerCore:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._config = SchedulerConfig.load(options.scheduler_config, call_extenders=options.call_extenders)
        self.interrupt = threading.Event()
        self.binary: Binary | None = None
        self._wanted_version = ""
        self._simulator: Simulator | None = None
        self._simulator_since = 0.0
        self._classes_serve_resources = False
        self._nodes: SimNodes = {}
        self._unschedulable = UnschedulableCache()
        self._shortlist = Shortlist()

    def reconfigure(self, options: Options) -> None:
        if options is not self._options:
            self._options, self._unschedulable = options, UnschedulableCache()

    def stop_scheduler(self) -> None:
        """The next question that needs a scheduler starts it again."""
        if simulator := self._simulator:
            self._simulator = None
            simulator.close()

    def plan(self, snapshot: Snapshot, pools: Sequence[Pool], notices: Sequence[Notice], pacing: Pacing) -> Plan:
        deadline = Deadline(self._options.time_budget, self.interrupt)
        cluster, simulator = self._begin(snapshot, pools, pacing.leaving)
        loads: list[Iterable[Pod]] = [cluster.pending]
        if cluster.pending and pacing.to_buy_for:
            loads.append([*cluster.pending, *pacing.to_buy_for])
        if pacing.scale_down:
            loads.append(snapshot.pods.values())
        self._add_offers(cluster, pools, loads)
        outcome = self._scale_up(cluster, simulator, deadline, pacing.destinations, may_buy=True)
        # A larger machine might use up a limit for which pods are waiting already.
        if not any(reason.reason is Code.LIMIT_REACHED for reason in outcome.unplaced.values()):
            nodes = with_room_to_grow(simulator, outcome.required, outcome.nodes, pacing.to_buy_for)
            outcome.nodes = outcome.scaled_up = nodes
        if pacing.scale_down:
            self._scale_down(outcome, simulator, deadline, pacing)
        else:
            later = Reason(Code.NOT_EXAMINED, "not examined in this round, which was for pending pods")
            outcome.kept = dict.fromkeys(snapshot.nodes, later)
        if deadline.was_cut_short:
            notices = [
                *notices,
                Notice("--time-budget", "it ran out, so the plan may be dearer, and differ from run to run"),
            ]
        return outcome.to_plan([*notices, *self._version_notices()])

    def prove_drain(self, snapshot: Snapshot, pools: Sequence[Pool], request: DrainRequest) -> DrainProof:
        deadline = Deadline(self._options.time_budget, self.interrupt)
        cluster, simulator = self._begin(snapshot, pools, ())
        nodes = self._scale_up(cluster, simulator, deadline, (), may_buy=False).nodes
        rules = RemovalRules(cluster, self._config.schedulers)
        return prove_drain(simulator, cluster, nodes, rules, request, self._config.has_hidden_rules, deadline)

    def explain_pod(self, snapshot: Snapshot, pools: Sequence[Pool], key: str) -> dict[str, str]:
        cluster, simulator = self._begin(snapshot, pools, ())
        if (pod := snapshot.pods.get(key)) is None:
            raise InputError(f"pod {key} is not found")
        if pod.template.scheduler not in self._config.schedulers:
            return dict.fromkeys(cluster.pools, f"scheduler {pod.template.scheduler} is unknown")
        self._add_offers(cluster, pools, [[pod]])
        simulator.prepare_for(cluster, [pod.template], scoring=False)
        pool_limits = PoolLimits(cluster, cluster.nodes)
        # The other nodes stay in view for the sake of affinity and spread, but are closed, and left out of the answer.
        others = {name: node.without({key}).closed() for name, node in cluster.nodes.items()}
        (background,) = simulator.ask(others, [pod])
        answers = {}
        for name, template in cluster.templates.items():
            (verdict,) = simulator.ask(others | {template.node.name: template.node}, [pod])
            if template.node.name not in verdict.feasible_nodes:
                answers[name] = _difference(verdict.message, background.message)
            else:
                answers[name] = obstacle.message if (obstacle := pool_limits.obstacle(name)) else ""
        return answers

    def _begin(
        self, snapshot: Snapshot, pools: Sequence[Pool], leaving: Collection[str]
    ) -> tuple[ClusterState, Simulator]:
        """Read the snapshot, and stop a scheduler that is too old or no longer suits the cluster."""
        wanted = self._options.kubernetes_version or snapshot.kubernetes_version or _kubelets_version(snapshot)
        if wanted != self._wanted_version:
            self.stop_scheduler()
            self._wanted_version, self.binary, self._unschedulable = wanted, None, UnschedulableCache()
        if time.monotonic() > self._simulator_since + _LIFETIME:
            self.stop_scheduler()
        made = [pool for pool in pools if not pool.is_offer]
        cluster = ClusterState(snapshot, made, self._options, leaving, self._nodes)
        self._nodes = cluster.nodes
        if cluster.device_classes.serve_resources != self._classes_serve_resources:
            self.stop_scheduler()
            self._classes_serve_resources = cluster.device_classes.serve_resources
        if self._simulator is None:
            self._simulator, self._simulator_since = Simulator(self._start_scheduler, cluster), time.monotonic()
        return cluster, self._simulator

    def _add_offers(self, cluster: ClusterState, pools: Sequence[Pool], loads: Iterable[Iterable[Pod]]) -> None:
        if offers := [pool for pool in pools if pool.is_offer]:
            cluster.add_offers(self._shortlist.choose(cluster, offers, loads))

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

    def _scale_up(
        self,
        cluster: ClusterState,
        simulator: Simulator,
        deadline: Deadline,
        destinations: Sequence[Destination],
        *,
        may_buy: bool,
    ) -> Outcome:
        with_devices = any(pod.template.spec.get("resourceClaims") for pod in cluster.pending)
        can_allocate = with_devices and knows_devices(self._locate().minor)
        triaged = triage(cluster, self._config.schedulers, knows_devices=can_allocate)
        nodes = with_minimums(cluster, triaged.nodes) if may_buy else triaged.nodes
        earlier, hidden_rules = EarlierChoices.of(cluster, destinations), self._config.has_hidden_rules
        prepare = cache(
            lambda: simulator.prepare_for(cluster, {pod.template for pod in triaged.demand}, scoring=hidden_rules)
        )
        # No refusal is cached with hidden rules, because an extender may change its mind at any time.
        caches = iter([] if hidden_rules else [self._unschedulable])

        def place(nodes: SimNodes, pods: Sequence[Pod], may_buy: bool) -> Placement:
            classes = classify(cluster, nodes, pods, hidden_rules=hidden_rules)
            refusals = next(caches, None) or UnschedulableCache()  # Only the first question is about the real cluster.
            refusals.invalidate(cluster, nodes, classes)
            known = refusals.lookup(classes)
            unplaced = {pod.key: reason for pod_class, reason in known.items() for pod in pod_class.pods}
            if not (classes := [pod_class for pod_class in classes if pod_class not in known]):
                return Placement(nodes, unplaced)
            prepare()
            attempt = find_nodes(ScaleUpProblem(simulator, nodes, classes, deadline, may_buy, earlier))
            if may_buy:
                refusals.store(cluster, nodes, classes, attempt.unplaced)
            return Placement(attempt.nodes, unplaced | attempt.unplaced)

        def search() -> Placement:
            gangs = GangSearch(cluster, place, earlier.firm.keys() | earlier.tentative.keys())
            return gangs.run(Placement(nodes, triaged.unplaced), triaged.demand, may_buy=may_buy)

        placed, unplaced = within_spot_share(cluster.totals, search)
        return Outcome(cluster, nodes, placed, placed, unplaced, triaged.daemons)

    def _scale_down(self, outcome: Outcome, simulator: Simulator, deadline: Deadline, pacing: Pacing) -> None:
        cluster = outcome.cluster
        rules = RemovalRules(cluster, self._config.schedulers, pacing.cannot_surge)
        scopes = Scopes(cluster, pacing.shortages, pacing.not_replaced, pacing.no_replacements_from)
        outcome.movable = movable = set()

        def repack(holds: Mapping[str, Reason], shunned: Collection[str]) -> Consolidation:
            consolidation = Consolidation(simulator, cluster, outcome.nodes, rules, deadline, self._config)
            consolidation.run({**pacing.holds, **holds}, pacing.preferred, pacing.max_moved, shunned, scopes.fell_back)
            movable.update(consolidation.movable)
            return consolidation

        if pacing.max_replaced:
            coming = any(node.phase in (NodePhase.UPCOMING, NodePhase.NEW) for node in outcome.nodes.values())
            limits = pacing.max_replaced, pacing.preferred
            consolidation = next_step(repack, outcome.nodes, scopes, *limits, is_busy=bool(pacing.leaving or coming))
        else:
            consolidation = repack_and_replace(repack, outcome.nodes, scopes)
        outcome.nodes, outcome.kept = consolidation.nodes, consolidation.kept
        outcome.removed, outcome.replaced = consolidation.removed, consolidation.replaced
        outcome.kept |= consolidation.kept_from_replacement({name for scope in scopes.in_turn for name in scope.nodes})
        outcome.gaps = consolidation.gaps()
        if pacing.being_placed is not None:
            outcome.being_placed = pacing.being_placed
            movable.update(_kept_for_now(outcome, rules))
        empty = [name for name in outcome.removed if outcome.cause(name) == "empty"]
        outcome.spare = find_spare(cluster, outcome.nodes, empty, pacing.to_keep_room_for)
        if pacing.finds_surplus:
            outcome.surplus = find_surplus(cluster, outcome.scaled_up, rules, pacing.holds, outcome.removed)


def _kept_for_now(outcome: Outcome, rules: RemovalRules) -> Iterator[str]:
    """The nodes that are no fixed cost, since only a timer or their own start keeps them."""
    for name, node in outcome.required.items():
        why = outcome.kept.get(name)
        is_waiting = why and why.reason is Code.RECENTLY_CHANGED and not rules.objection(node, {})
        if node.pool and (is_waiting or node.phase is NodePhase.UPCOMING or (why and why.reason is Code.NEEDED)):
            yield name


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
