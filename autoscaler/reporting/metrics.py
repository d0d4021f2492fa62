"""Prometheus metrics: cluster-autoscaler's, under the exact names that Gardener keeps, and our own.

Counters follow the journal. Gauges are read off the latest plan, so a standby has none of a leader's. No label holds
the name of a pod, node or machine.
"""

from collections import Counter as Multiset
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client import disable_created_metrics as drop_created_series
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from autoscaler.kube.cache import ClusterCache
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import GPU
from autoscaler.model.options import Options
from autoscaler.model.reasons import Code
from autoscaler.planning.planners import Planners
from autoscaler.reporting.node_counts import STATES, count_nodes, is_healthy, shows_backoff
from autoscaler.runtime import journal
from autoscaler.runtime.health import BRAKES, Brakes, Features, Liveness
from autoscaler.runtime.plans import LatestPlans
from autoscaler.version import VERSION

_CA, _OURS = "cluster_autoscaler_", "shadowscale_"
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 180, 300, 600, 1200)
_REMOVAL_REASONS = {"empty": "empty", "unready": "unready"}
_FAILURE_REASONS = {"Timeout": "timeout", "Unused": "unusedNodes"}


class Counters:
    def __init__(self, clock: Clock) -> None:
        drop_created_series()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._clock = clock
        self.is_leader = False

        def counter(name: str, text: str, label: str = "", *known: str) -> Counter:
            metric = Counter(name, text, [label] if label else [], registry=registry)
            for value in known:  # `increase` cannot see a series' first step unless it began at 0.
                metric.labels(value)
            return metric

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, buckets=_SECONDS, registry=registry)

        removals = "reason", "empty", "underutilized", "unready"
        failures = "reason", "cloudProviderError", *_FAILURE_REASONS.values()
        self.last: dict[str, float] = {}
        self.withdrawn = 0
        self.limited = {"up": 0, "down": 0}
        self._bought = counter(f"{_CA}scaled_up_nodes", "Machines bought.")
        self._bought_gpu = counter(f"{_CA}scaled_up_gpu_nodes", "Machines with GPUs bought.", "gpu_resource_name", GPU)
        self._removed = counter(f"{_CA}scaled_down_nodes", "Nodes removed.", *removals)
        self._removed_gpu = counter(f"{_CA}scaled_down_gpu_nodes", "Nodes with GPUs removed.", *removals)
        self._failed = counter(f"{_CA}failed_scale_ups", "Purchases that failed.", *failures)
        self._evicted = counter(f"{_CA}evicted_pods", "Evictions.", "eviction_result", "succeeded", "failed")
        self._errors = counter(f"{_CA}errors", "Rounds of work that failed.", "type", "scaling")
        self._rounds = histogram(f"{_CA}function_duration_seconds", "Time that a round took.", "function")
        self._backoffs = counter(f"{_OURS}backoffs", "Backoffs, by the cloud's error code.", "code")
        self._landed = counter(f"{_OURS}landed_pods", "Steered pods that were bound.", "node", "planned", "other")
        self._unused = counter(f"{_OURS}unused_machines", "Machines removed that never got a pod.")
        self._undone = counter(f"{_OURS}undone_drains", "Drains that were given up.")
        self._decide = histogram(f"{_OURS}decide_seconds", "From a pod's refusal to the purchase for it.")
        self._boot = histogram(f"{_OURS}boot_seconds", "From a purchase to its Node's registration.")
        self._bind = histogram(f"{_OURS}bind_seconds", "From a pod's toleration or nomination to its binding.")
        self._retried = counter(f"{_OURS}retried_pods", "Retries of pods that stayed pending beside room.")

    def note(self, event: journal.Event) -> None:
        if isinstance(event, journal.Leading):
            self.is_leader = event.leader
        match event:
            case journal.Planned():
                self._planned(event)
            case journal.Bought() | journal.Removed():
                self._resized(event)
            case journal.BackedOff(code=code):
                self._failed.labels(_FAILURE_REASONS.get(code, "cloudProviderError")).inc()
                self._backoffs.labels(code).inc()
            case journal.Withdrawn(machines=machines):
                self.withdrawn += len(machines)
            case journal.Joined(seconds=seconds):
                self._boot.observe(seconds)
            case journal.Landed(pod=pod, planned_node=node, seconds=seconds):
                self._landed.labels("planned" if pod.node == node else "other").inc()
                self._bind.observe(seconds)
            case journal.Retried():
                self._retried.inc()
            case journal.Evicted():
                self._evicted.labels("succeeded").inc()
            case journal.DrainUndone(pod=pod):
                self._undone.inc()
                self._evicted.labels("failed").inc(pod is not None)
            case journal.Errored(activity=activity):
                self._errors.labels(activity).inc()

    def _planned(self, planned: journal.Planned) -> None:
        self._rounds.labels("scaleUp" if planned.quick else "main").observe(planned.seconds)
        self.last["autoscaling"] = self._clock.now()
        self.limited["up"] += any(reason.reason is Code.LIMIT_REACHED for reason in planned.plan.unplaced.values())
        self.limited["down"] += any(reason.reason is Code.MIN_SIZE for reason in planned.plan.kept.values())

    def _resized(self, change: journal.Bought | journal.Removed) -> None:
        has_gpus = GPU in change.pool.capacity
        if isinstance(change, journal.Bought):
            self.last["scaleUp"] = self._clock.now()
            self._bought.inc(change.count)
            self._bought_gpu.labels(GPU).inc(change.count * has_gpus)
            if refusals := [pod.unschedulable_since for pod in change.pods if pod.unschedulable_since]:
                self._decide.observe(max(0, self._clock.now() - min(refusals)))
        else:
            self.last["scaleDown"] = self._clock.now()
            reason = _REMOVAL_REASONS.get(change.cause, "underutilized")
            self._removed.labels(reason).inc()
            self._removed_gpu.labels(reason).inc(has_gpus)
            self._unused.inc(change.never_used)


def _gauge(name: str, text: str, value: float | Mapping[str, float], label: str = "", **labels: str) -> Metric:
    # Prometheus keeps the ending _count for histograms. Only an untyped metric may have it, and keep its exact name.
    metric = Metric(name, text, "unknown" if name.endswith("_count") else "gauge")
    for key, number in value.items() if isinstance(value, Mapping) else [("", value)]:
        metric.add_sample(name, labels | ({label: key} if label else {}), float(number))
    return metric


@dataclass(eq=False, kw_only=True)
class Gauges(Collector):
    clock: Clock
    counters: Counters
    cache: ClusterCache
    plans: LatestPlans
    planners: Planners
    liveness: Liveness
    brakes: Brakes
    features: Features
    options: Callable[[], Options]
    recommend_only: bool

    def collect(self) -> Iterator[Metric]:
        yield from self._process()
        if planned := self.plans.published:
            yield from self._cluster(planned)
            yield from self._plan(planned)

    def _process(self) -> Iterator[Metric]:
        counters = self.counters
        # With no change there is no round, so the main loop counts as alive unless one is overdue or failing.
        main = self.clock.now() - self.liveness.overdue_for()
        yield _gauge(f"{_CA}last_activity", "When it last happened.", counters.last | {"main": main}, "activity")
        yield _gauge(f"{_CA}old_unregistered_nodes_removed_count", "Machines withdrawn.", counters.withdrawn)
        text = "Rounds in which a size limit held something back."
        yield _gauge(f"{_CA}skipped_scale_events_count", text, counters.limited, "direction", reason="SizeLimit")
        yield _gauge(f"{_OURS}build_info", "Always 1.", 1, version=VERSION)
        yield _gauge(f"{_OURS}leader", "1 on the replica that acts.", counters.is_leader)
        yield _gauge(f"{_OURS}recommend_only", "1 if it is meant never to act.", self.recommend_only)
        yield _gauge(f"{_OURS}brake", "1 while it is on.", {b: b in self.brakes.on for b in BRAKES}, "brake")
        yield _gauge(f"{_OURS}disabled_features", "Features that lack a permission.", len(self.features.off))
        options = self.options()
        faults = Multiset(fault.key or "other" for fault in options.faults)
        yield _gauge(f"{_OURS}bad_settings", "Settings that do not count as written.", {"other": 0, **faults}, "key")
        stops = {"up": bool(options.no_purchases), "down": bool(options.no_removals)}
        yield _gauge(f"{_OURS}stopped", "1 while a setting stops purchases, or removals.", stops, "direction")

        planners = self.planners.main, self.planners.spare
        restarts = Metric(f"{_OURS}scheduler_restarts", "Restarts of a scheduler that died or hung.", "counter")
        restarts.add_sample(f"{restarts.name}_total", {}, sum(planner.scheduler_restarts for planner in planners))
        yield restarts
        cluster = self.cache.live.kubernetes_version
        if cluster and (ours := planners[0].scheduler_minor or planners[1].scheduler_minor):
            text = "1 if our scheduler's minor version is not the cluster's."
            versions = {"cluster_version": cluster, "scheduler_version": ours}
            yield _gauge(f"{_OURS}scheduler_version_mismatch", text, ours != cluster, **versions)

    def _cluster(self, planned: journal.Planned) -> Iterator[Metric]:
        node_counts, pools = count_nodes(planned), planned.pools
        waiting = sum(pod.is_pending and bool(pod.unschedulable_since) for pod in self.cache.live.pods.values())
        most = sum(pool.max_size for pool in pools)
        yield _gauge(f"{_CA}cluster_safe_to_autoscale", "0 while a brake is on.", not self.brakes.on)
        yield _gauge(f"{_CA}nodes_count", "Nodes.", {state: node_counts.cluster[state] for state in STATES}, "state")
        yield _gauge(
            f"{_CA}unschedulable_pods_count", "Pods that the scheduler refuses.", waiting, type="unschedulable"
        )
        yield _gauge(f"{_CA}node_groups_count", "Managed pools.", len(pools), node_group_type="autoscaled")
        yield _gauge(f"{_CA}max_nodes_count", "Most nodes.", min(most, self.options().max_nodes_total or most))
        yield _gauge(f"{_CA}unneeded_nodes_count", "Nodes that could go.", len(planned.unneeded))

        nodes = planned.snapshot.nodes.values()
        memory_total = [2**30 * gib for gib in self.options().memory_total or (0, 0)]
        for resource, unit, scale, (low, high) in (
            ("cpu", "cores", 1000, self.options().cores_total or (0, 0)),
            ("memory", "bytes", 1, memory_total),
        ):
            present = sum(node.capacity.get(resource, 0) for node in nodes)
            least = sum(pool.min_size * pool.capacity[resource] for pool in pools) / scale
            largest = sum(pool.max_size * pool.capacity[resource] for pool in pools) / scale
            limits = {"minimum": max(least, low), "maximum": min(largest, high or largest)}
            yield _gauge(f"{_CA}cluster_{resource}_current_{unit}", "Capacity of all nodes.", present / scale)
            yield _gauge(f"{_CA}{resource}_limits_{unit}", "Capacity at the limits.", limits, "direction")

        healthy = {name: is_healthy(counts, self.options()) for name, counts in node_counts.pools.items()}
        for name, text, values in (
            ("target_count", "Machines ordered.", {pool.name: pool.size for pool in pools}),
            ("min_count", "Fewest machines.", {pool.name: pool.min_size for pool in pools}),
            ("max_count", "Most machines.", {pool.name: pool.max_size for pool in pools}),
            ("backoff_status", "1 while backed off.", {pool.name: shows_backoff(pool) for pool in pools}),
            ("healthiness", "0 while too many machines are unready.", healthy),
        ):
            yield _gauge(f"{_CA}node_group_{name}", text, values, "node_group")

    def _plan(self, planned: journal.Planned) -> Iterator[Metric]:
        plan = planned.plan
        prices = {"current": plan.cost.before, "planned": plan.cost.after, "bound": plan.cost.bound}
        targets = {name: change.target for name, change in plan.pools.items()}
        kept, unplaced = (Multiset(str(r.reason) for r in reasons.values()) for reasons in (plan.kept, plan.unplaced))
        stopped = Multiset(str(pool.no_growth.reason) for pool in planned.pools if pool.no_growth)
        yield _gauge(f"{_OURS}hourly_price", "Of the managed machines.", prices, "of")
        yield _gauge(f"{_OURS}planned_machines", "Size that the latest plan recommends.", targets, "node_group")
        yield _gauge(f"{_OURS}unplaced_pods", "Pending pods that the plan cannot help.", unplaced, "reason")
        yield _gauge(f"{_OURS}stopped_pools", "Pools that cannot grow.", stopped, "reason")
        yield _gauge(f"{_OURS}plan_warnings", "Warnings in the latest plan.", len(plan.warnings))
        yield _gauge(f"{_CA}unremovable_nodes_count", "Nodes that stay.", kept, "reason")
