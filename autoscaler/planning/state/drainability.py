"""Whether a pod may be evicted: cluster-autoscaler's rules in its order, Karpenter's annotation, and budgets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import DO_NOT_DISRUPT
from autoscaler.model.options import Options
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import SelectorIndex
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.switches import is_false, is_true
from autoscaler.model.times import parse_duration
from autoscaler.model.workloads import Workload
from autoscaler.planning.state.jobs import evictions_left, job_of
from autoscaler.planning.state.move_costs import SAFE_TO_EVICT, is_marked_safe, lost_work
from autoscaler.planning.state.sim_nodes import is_placeholder
from autoscaler.planning.state.workloads import SURGE, controller_kind, surge_of

_REPLICATED = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")
_SYSTEM_POD_GRACE = 3600


def must_leave(pod: Pod) -> bool:
    """Whether a drain has to get this pod off its node."""
    return not (pod.deleted or pod.is_finished or pod.template.is_daemon)


def blocker(pod: Pod, snapshot: Snapshot, options: Options) -> Reason | None:
    """Why this pod keeps its node, budgets aside."""
    notes = pod.template.annotations
    if pod.deleted or pod.is_finished:
        return None
    if DO_NOT_DISRUPT in notes and _forbids_disruption(pod, snapshot.taken_at):
        return Reason(Code.BLOCKED_BY_POD, f"pod {pod.key} has {DO_NOT_DISRUPT}: {notes[DO_NOT_DISRUPT][:40]}")
    if pod.template.is_daemon or pod.template.priority < options.expendable_priority:
        return None
    if is_placeholder(pod):
        is_pinned = SAFE_TO_EVICT in notes and not is_marked_safe(pod.template)
        return Reason(Code.BLOCKED_BY_POD, f"room is reserved here as {pod.key}") if is_pinned else None
    if (reason := _orphaned(pod, snapshot, options)) or is_marked_safe(pod.template):
        return reason
    if SAFE_TO_EVICT in notes:
        return Reason(Code.NOT_SAFE_TO_EVICT, f"pod {pod.key} has {SAFE_TO_EVICT}: {notes[SAFE_TO_EVICT][:40]}")
    reason = _unreplicated(pod, options) or _unfinished_job(pod, snapshot, options)
    return reason or _system_pod(pod, snapshot, options) or lost_work(pod, snapshot, options)


def first_blocker(
    pods: Iterable[Pod], snapshot: Snapshot, options: Options, cleared: set[PodTemplate]
) -> Reason | None:
    """`cleared` gathers the templates whose pods keep no node at any age, so that each is judged only once."""
    for pod in pods:
        if (template := pod.template) in cleared:
            continue
        if reason := blocker(pod, snapshot, options):
            return reason
        if must_leave(pod) and DO_NOT_DISRUPT not in template.annotations and template.namespace != "kube-system":
            cleared.add(template)
    return None


def _unfinished_job(pod: Pod, snapshot: Snapshot, options: Options) -> Reason | None:
    owner = pod.template.owner
    if not (owner and controller_kind(owner) is kinds.JOB):
        return None
    if options.let_jobs_finish:
        source = options.source("let-jobs-finish")
        return Reason(Code.JOB, f"pod {pod.key} belongs to Job {owner.name}, and {source} is on")
    if not (job := job_of(pod.template, snapshot)):
        return Reason(Code.JOB, f"pod {pod.key} belongs to Job {owner.name}, which we may not read")
    return None if evictions_left(job, pod.template) else _would_fail(pod, job)


def _would_fail(pod: Pod, job: Workload) -> Reason:
    return Reason(Code.JOB, f"evicting pod {pod.key} would fail Job {job.name}, which has no retry left")


def charged_jobs(pods: Iterable[Pod], snapshot: Snapshot) -> Iterator[tuple[Pod, Workload]]:
    """Each pod whose eviction costs its Job a retry that we have to count, with that Job."""
    for pod in pods:
        if (job := job_of(pod.template, snapshot)) and not is_marked_safe(pod.template):
            yield pod, job


def job_refusal(spent: Counter[str], pods: Iterable[Pod], snapshot: Snapshot) -> Reason | None:
    """Why these evictions would fail a Job, on top of those that are `spent` by its key."""
    added: Counter[str] = Counter()
    for pod, job in charged_jobs(pods, snapshot):
        added[job.key] += 1
        if spent[job.key] + added[job.key] > evictions_left(job, pod.template):
            return _would_fail(pod, job)
    return None


def _forbids_disruption(pod: Pod, now: float) -> bool:
    value = pod.template.annotations[DO_NOT_DISRUPT]
    try:
        return now < (pod.started or pod.created) + parse_duration(value)
    except InputError:
        return not is_false(value)


def _orphaned(pod: Pod, snapshot: Snapshot, options: Options) -> Reason | None:
    owner = pod.template.owner
    if owner is None or (kind := controller_kind(owner)) is None or kind in snapshot.unreadable:
        return None
    controller = snapshot.workloads[kind].get(f"{pod.template.namespace}/{owner.name}")
    if controller is None:
        return Reason(Code.NOT_REPLICATED, f"pod {pod.key} belongs to {owner.kind} {owner.name}, which is not found")
    if kind is not kinds.JOB and controller.replicas < options.min_replica_count:
        return Reason(Code.NOT_REPLICATED, f"pod {pod.key} has fewer than {options.min_replica_count} replicas")
    return None


def _unreplicated(pod: Pod, options: Options) -> Reason | None:
    owner = pod.template.owner
    if owner is None:
        return Reason(Code.NOT_REPLICATED, f"pod {pod.key} has no controller to bring it back")
    if owner.kind not in _REPLICATED and options.skip_nodes_with_custom_controller_pods:
        return Reason(Code.NOT_REPLICATED, f"pod {pod.key} belongs to a {owner.kind}, which may not bring it back")
    return None


def _system_pod(pod: Pod, snapshot: Snapshot, options: Options) -> Reason | None:
    if (
        options.skip_nodes_with_system_pods
        and pod.template.namespace == "kube-system"
        and snapshot.taken_at < pod.created + _SYSTEM_POD_GRACE
        and not Budgets(snapshot).covering(pod.template)
    ):
        return Reason(Code.SYSTEM_POD, f"pod {pod.key} is a system pod with no disruption budget, under an hour old")
    return None


class Budgets:
    """The cluster's disruption budgets. One that allows any disruption only paces a drain: its pods go in turn."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._budgets = snapshot, snapshot.budgets
        self._by_namespace: defaultdict[str, list[str]] = defaultdict(list)
        for key, budget in self._budgets.items():
            self._by_namespace[budget.namespace].append(key)
        self._indexes: dict[str, SelectorIndex[str]] = {}
        self._broken = {key.partition("/")[0]: key for kind, key in snapshot.rejected if kind is kinds.BUDGET}
        self._are_hidden = kinds.BUDGET in snapshot.unreadable
        self._covering: dict[PodTemplate, list[str]] = {}

    def covering(self, template: PodTemplate) -> list[str]:
        """The keys of the budgets that select these pods."""
        if template not in self._covering:
            if (namespace := template.namespace) not in self._indexes:
                keys = self._by_namespace[namespace]
                self._indexes[namespace] = SelectorIndex((self._budgets[key].selector, key) for key in keys)
            self._covering[template] = self._indexes[namespace].matching(template.labels)
        return self._covering[template]

    def pinning(self, pod: Pod) -> str:
        """The budget that would refuse the pod's eviction now, if any."""
        for key in self.covering(pod.template):
            budget = self._budgets[key]
            if budget.is_charged_for(pod) and not budget.disruptions_allowed:
                return key
        return ""

    def refusal(self, pods: Iterable[Pod]) -> Reason | None:
        for pod in pods:
            if is_placeholder(pod):
                continue
            if self._are_hidden or pod.template.namespace in self._broken:
                which = self._broken.get(pod.template.namespace, "that we may not list")
                return Reason(Code.BUDGET, f"pod {pod.key} may be covered by an unreadable disruption budget {which}")
            if len(keys := self.covering(pod.template)) > 1:
                return Reason(Code.BUDGET, f"pod {pod.key} cannot be evicted under two budgets: {', '.join(keys)}")
            if (key := self.pinning(pod)) and not (has_opted_in(pod) and surge_of(pod, self._snapshot)):
                return pinned(pod, key)
        return None


def has_opted_in(pod: Pod) -> bool:
    """A successor that starts first gets past a budget that allows nothing, which owners use to say "hands off"."""
    return is_true(pod.template.annotations.get(SURGE, ""))


def pinned(pod: Pod, budget: str) -> Reason:
    return Reason(Code.BUDGET, f"evicting pod {pod.key} would exceed disruption budget {budget}, which allows 0")
