"""Plays evictions as they will happen: in order, unguided, with the cluster's own scoring.

An evicted pod's successor is bound before we could nominate it, so a proof with hints would prove nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.eviction import must_leave
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.state.sites import Sites, Standing, is_stand_in
from autoscaler.planning.state.survey import Survey
from autoscaler.shadow.scheduler import Verdict


def without_unready_room(sites: Sites) -> Sites:
    """No pod is evicted for the sake of a node that is not there yet."""
    return {name: site if site.standing is Standing.READY else site.shut() for name, site in sites.items()}


def prepare(bench: Bench, survey: Survey, sites: Sites, successors: Iterable[Pod]) -> Sites:
    """Tell the bench which pods may be evicted. If one of them never preempts, the sites get their expendable pods."""
    shapes = {pod.template for pod in successors}
    shapes |= {pod.template for site in sites.values() for pod in site.guests if is_stand_in(pod)}
    bench.focus(survey, shapes, scoring=True)
    if all(shape.may_preempt for shape in shapes):
        return sites
    sites = dict(sites)
    for name, site in sites.items():
        counted = {pod.key for pod in site.residents}
        running = (pod for pod in survey.pods_by_node.get(name, ()) if must_leave(pod) and not is_stand_in(pod))
        if expendables := tuple(pod for pod in running if pod.key not in counted):
            sites[name] = replace(site, expendables=expendables)
    return sites


def evict(bench: Bench, sites: Sites, pods: Sequence[Pod]) -> tuple[Sites, dict[str, Reason]]:
    """Lift the pods and let the scheduler place them. Also returns, by node, why any of them found no place.

    Reserved room is invisible to the cluster's scheduler, so it gives way, and must then be found again.
    """
    if not pods:
        return sites, {}
    keys = {pod.key for pod in pods}
    homes = {pod.key: pod.node for pod in pods}
    stand_ins = []
    for site in sites.values():
        for guest in site.guests:
            if guest.key in keys:
                homes[guest.key] = site.name
            elif is_stand_in(guest) and site.standing is Standing.READY and not site.is_shut:
                homes[guest.key] = site.name
                stand_ins.append((guest, site.name))
    lifted = defaultdict(set)
    for key, name in homes.items():
        lifted[name].add(key)
    sites = sites | {name: sites[name].without(gone) for name, gone in lifted.items()}
    trials = [(pod, "") for pod in sorted(pods, key=is_stand_in)] + stand_ins
    sites, verdicts = _place(bench, sites, trials)
    refused: dict[str, Reason] = {}
    for (pod, hint), verdict in zip(trials, verdicts, strict=True):
        if not verdict.node:
            message = f"{describe(pod, bench.survey.snapshot)} would have no place: {verdict.message}"
        elif sites[verdict.node].is_shut:
            where = "a node that is not there yet" if sites[verdict.node].is_virtual else verdict.node
            message = f"pod {pod.key} tolerates our taint and would land on {where}, which is not to take pods"
        else:
            continue
        # A placeholder that only gave way is not on a node that is being drained, so the first such node is blamed.
        blamed = homes[pods[0].key if hint else pod.key]
        refused.setdefault(blamed, Reason(Code.NO_PLACE, message))
    return sites, refused


def _place(bench: Bench, sites: Sites, trials: Sequence[tuple[Pod, str]]) -> tuple[Sites, list[Verdict]]:
    """As in the cluster, a pod takes the room of expendable pods only if it finds no other, and may preempt."""
    as_they_are = {name: site.with_expendables for name, site in sites.items() if site.expendables}
    if not as_they_are:
        return bench.place(sites, trials)
    _, verdicts = bench.place(sites | as_they_are, trials)
    sites, preempting = dict(sites), []
    for index, ((pod, _), verdict) in enumerate(zip(trials, verdicts, strict=True)):
        if verdict.node:
            sites[verdict.node] = sites[verdict.node].hosting([pod])
        elif pod.template.may_preempt:
            preempting.append(index)
    sites, second_verdicts = bench.place(sites, [trials[index] for index in preempting])
    for index, verdict in zip(preempting, second_verdicts, strict=True):
        verdicts[index] = verdict
    return sites, verdicts
