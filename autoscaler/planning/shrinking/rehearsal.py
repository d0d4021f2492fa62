"""Plays evictions as they will happen: in order, unguided, with the cluster's own scoring.

An evicted pod's successor is bound before we could nominate it, so a proof with hints would prove nothing.
"""

from collections import defaultdict
from collections.abc import Sequence

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.world.sites import Sites, Standing, is_stand_in


def without_unready_room(sites: Sites) -> Sites:
    """No pod is evicted for the sake of a node that is not there yet."""
    return {name: site if site.standing is Standing.READY else site.shut() for name, site in sites.items()}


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
    sites, verdicts = bench.place(sites, trials)
    refused: dict[str, Reason] = {}
    for (pod, hint), verdict in zip(trials, verdicts, strict=True):
        if not verdict.node:
            message = f"pod {pod.key} would have no place: {verdict.message}"
        elif sites[verdict.node].is_shut:
            message = f"pod {pod.key} tolerates our taint and would land on {verdict.node}, which is not to take pods"
        else:
            continue
        refused.setdefault(homes[pods[0].key if hint else pod.key], Reason(Code.NO_PLACE, message))
    return sites, refused
