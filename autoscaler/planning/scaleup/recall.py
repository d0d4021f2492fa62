"""Finds again the packing that machines on their way were bought for, so that nothing is bought twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from autoscaler.model.pods import Pod
from autoscaler.model.pools import Load
from autoscaler.planning.scaleup.classes import PodClass, Waiting, load_id
from autoscaler.planning.state.sites import Site, Sites, Standing, fits
from autoscaler.planning.state.survey import Survey


def load_of(pods: Iterable[Pod]) -> Load:
    load: Counter[str] = Counter()
    for shape, count in Counter([pod.template for pod in pods if not pod.template.is_daemon]).items():
        load[load_id(shape)] += count
    return dict(sorted(load.items()))


def recall(
    survey: Survey, sites: Sites, waiting: Waiting, allows: Callable[[PodClass, Site], bool]
) -> list[tuple[Pod, str]]:
    """Waiting pods for each arriving site, to complete one of its pool's stored loads."""
    arriving = [s for s in sites.values() if s.standing is Standing.ARRIVING and s.pool and survey.pools[s.pool].loads]
    if not arriving:
        return []
    queues: defaultdict[str, list[tuple[PodClass, Pod]]] = defaultdict(list)
    for pod_class, pods in waiting.items():
        names = {shape: load_id(shape) for shape in {pod.template for pod in pods}}
        for pod in reversed(pods):
            queues[names[pod.template]].append((pod_class, pod))
    open_loads = {name: _undelivered(survey, sites, name) for name in {site.pool for site in arriving}}
    trials = []
    # Sites that have pods already go first, because those pods show which load is theirs.
    for site, have in sorted(((site, load_of(site.pods)) for site in arriving), key=lambda pair: not pair[1]):
        loads = open_loads[site.pool]
        if not (loads := +loads):
            continue
        best = max(loads, key=lambda load: _promise(dict(load), have, queues))
        open_loads[site.pool][best] -= 1
        room = dict(site.room)
        for name, count in best:
            queue, missing = queues[name], count - have.get(name, 0)
            for index in range(len(queue) - 1, -1, -1):
                pod_class, pod = queue[index]
                if missing <= 0 or not fits(pod.template.requests, room):
                    break
                if allows(pod_class, site):
                    del queue[index]
                    missing -= 1
                    room |= {resource: room[resource] - amount for resource, amount in pod.template.requests.items()}
                    trials.append((pod, site.name))
    return trials


def _undelivered(survey: Survey, sites: Sites, pool: str) -> Counter[tuple[tuple[str, int], ...]]:
    """The pool's loads, newest first, less those that a ready node already carries."""
    loads = Counter(tuple(sorted(load.items())) for load in reversed(survey.pools[pool].loads))
    newest = sorted(survey.pools[pool].machines, key=lambda machine: -machine.created)[: loads.total()]
    ready = (site for m in newest if (site := sites.get(m.node)) and site.standing is Standing.READY)
    return loads - Counter(tuple(load_of(site.pods).items()) for site in ready)


def _promise(load: Load, have: Load, queues: dict[str, list[tuple[PodClass, Pod]]]) -> tuple[int, float]:
    there = sum(min(count, have.get(name, 0)) for name, count in load.items())
    possible = sum(min(count, have.get(name, 0) + len(queues[name])) for name, count in load.items())
    return there, possible / max(1, sum(load.values()))
