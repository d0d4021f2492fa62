"""Moves pods onto replacement nodes by opening those one at a time.

That is the only way to steer an evicted pod. With just one empty node open, the pods evicted for it can land only
there or in room that was left over, so each later node is still wholly free for its own.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from autoscaler.model.kinds import ZONE
from autoscaler.model.plan import Stage
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.scaledown.candidates import Candidates, movers
from autoscaler.planning.scaledown.rehearsal import evict
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaleup.attempt import Task
from autoscaler.planning.scaleup.classes import classify
from autoscaler.planning.scaleup.growth import grow
from autoscaler.planning.state.sites import Sites, is_stand_in


@dataclass
class Staged:
    sites: Sites
    stages: list[Stage]
    refused: dict[str, Reason]
    """By old node. If there is any, the rest of the result is void."""


def stage(
    bench: Bench,
    sites: Sites,
    rules: Candidates,
    old: Sequence[str],
    fresh: Collection[str],
    hidden_rules: bool,
    deadline: Deadline,
) -> Staged:
    """Pack the pods of the `old` nodes onto the `fresh` ones, or onto new machines if none is given, and rehearse."""
    survey = bench.survey
    pods = [pod for name in old for pod in rules.successors(sites[name])]
    old_node_of = {pod.key: name for name in old for pod in sites[name].pods}
    sites = sites | {name: sites[name].shut() for name in old}

    # First pack the pods as if they were pending, and only the new nodes could take any.
    vacated = {name: site.shut(name not in fresh) for name, site in sites.items()}
    for name in old:
        vacated[name] = vacated[name].without({pod.key for pod in movers(sites[name], survey)})
    classes = classify(survey, vacated, pods, hidden_rules=hidden_rules)
    task = Task(bench, vacated, classes, deadline, may_buy=not fresh)
    packed = grow(task).sites
    targets = [name for name in packed if name in fresh or name not in sites]
    zone_of = {key: sites[name].labels.get(ZONE) for key, name in old_node_of.items()}
    loads = _keeping_zones(task, packed, targets, zone_of)

    # Then simulate the drain. The new nodes start empty and closed, and each stage opens one of them.
    sites |= {name: (sites.get(name) or packed[name].without(old_node_of)).shut() for name in targets}
    steps = list(loads.items())
    assigned = {pod.key for load in loads.values() for pod in load}
    if left_over := [pod for pod in pods if pod.key not in assigned]:
        steps.append(("", left_over))  # A last stage, which opens no node.
    stages = []
    for opens, load in steps:
        if opens:
            sites = sites | {opens: sites[opens].shut(False)}
        ordered = eviction_order(load)
        sites, refused = evict(bench, sites, ordered)
        if refused:
            return Staged(sites, [], refused)
        stages.append(Stage(opens=opens, pods=[pod.key for pod in ordered if not is_stand_in(pod)]))
    return Staged(sites, stages, {})


def _keeping_zones(
    task: Task, packed: Sites, targets: Sequence[str], zone_of: dict[str, str | None]
) -> dict[str, list[Pod]]:
    """Swap equal pods so that each stays in its zone where it can. A spread then holds after every stage."""
    slots = [(name, task.class_of[p.key]) for name in targets for p in packed[name].guests if p.key in task.class_of]
    queues: defaultdict[object, dict[str | None, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for pod_class in task.classes:
        for pod in pod_class.pods:
            queues[pod_class][zone_of[pod.key]].append(pod)
    loads: dict[str, list[Pod]] = {name: [] for name in targets}
    in_other_zones = []
    for name, pod_class in slots:
        if queue := queues[pod_class][packed[name].labels.get(ZONE)]:
            loads[name].append(queue.pop())
        else:
            in_other_zones.append((name, pod_class))
    for name, pod_class in in_other_zones:
        loads[name].append(max(queues[pod_class].values(), key=len).pop())
    return loads
