"""Sorts the pending pods into those that are demand, those that have a place already, and those that buy nothing."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import CA_PREFIX
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import required_node_terms
from autoscaler.model.times import format_duration, parse_duration
from autoscaler.planning.state.sites import Site, Sites, Standing, is_stand_in
from autoscaler.planning.state.survey import Survey


@dataclass
class Triage:
    sites: Sites
    demand: list[Pod] = field(default_factory=list)
    unplaced: dict[str, Reason] = field(default_factory=dict)
    daemons: dict[str, str] = field(default_factory=dict)
    """Daemon pods waiting for an arriving node, whose site has set their room aside already."""


def triage(survey: Survey, schedulers: Collection[str], *, knows_devices: bool) -> Triage:
    result = Triage(dict(survey.sites))
    for (kind, key), rejected in survey.snapshot.rejected.items():
        if kind is kinds.POD and not rejected.node:
            result.unplaced[key] = Reason(Code.INVALID_POD, rejected.cause)
    result.unplaced |= dict.fromkeys(survey.abandoned, Reason(Code.TERMINATING, "it is being deleted"))
    for pod in survey.pending:
        site = result.sites.get(pod.nominated)
        if site and _preempts(pod, site, survey):
            victims = {other.key for other in site.residents if other.deleted}
            result.sites[site.name] = replace(site.without(victims), guests=(*site.guests, pod))
        elif pod.template.is_daemon and (home := _home(pod, survey.sites)) and home.standing is Standing.ARRIVING:
            result.daemons[pod.key] = home.name
        elif reason := _excuse(pod, survey, schedulers, knows_devices):
            result.unplaced[pod.key] = reason
        else:
            result.demand.append(pod)
    return result


def _preempts(pod: Pod, site: Site, survey: Survey) -> bool:
    """Whether the nomination is the cluster's scheduler's. One of ours is only a hint, and is proved again."""
    others = survey.pods_by_node.get(site.name, ())
    has_victims = pod.template.may_preempt and any(other.template.priority < pod.template.priority for other in others)
    return site.standing is Standing.READY and has_victims


def _home(pod: Pod, sites: Sites) -> Site | None:
    fields = (field for term in required_node_terms(pod.template.spec) for field in term.get("matchFields", ()))
    return next((sites[name] for field in fields for name in field.get("values", ()) if name in sites), None)


def _excuse(pod: Pod, survey: Survey, schedulers: Collection[str], knows_devices: bool) -> Reason | None:
    shape, options = pod.template, survey.options
    if gates := shape.spec.get("schedulingGates"):
        return Reason(Code.SCHEDULING_GATED, f"held by scheduling gate {', '.join(g.get('name', '') for g in gates)}")
    if shape.priority < options.expendable_priority:
        message = f"its priority {shape.priority} is below {options.expendable_priority}, so it buys no machine"
        return Reason(Code.EXPENDABLE, message)
    if shape.scheduler not in schedulers:
        message = f"scheduler {shape.scheduler} is not one of {', '.join(schedulers)}; add it with --scheduler-config"
        return Reason(Code.UNKNOWN_SCHEDULER, message)
    if shape.is_daemon and not _home(pod, survey.sites):
        return Reason(Code.DAEMON_POD, "a daemon's pod belongs to one node, so a new machine would not help it")
    if shape.spec.get("resourceClaims") and not knows_devices:
        return Reason(Code.UNSCHEDULABLE, "pods with dynamic resource claims can be planned from Kubernetes 1.34 on")
    delay = options.new_pod_delay
    if text := shape.annotations.get(CA_PREFIX + "pod-scale-up-delay"):
        with suppress(InputError):  # As in cluster-autoscaler, a delay that cannot be read is none.
            delay = max(delay, parse_duration(text))
    if delay and survey.snapshot.taken_at < pod.created + delay and not is_stand_in(pod):
        return Reason(Code.SCALE_UP_DELAYED, f"it buys no machine until it is {format_duration(delay)} old")
    return None
