"""How little the plan's pods could cost at best, given the machines that are not ours to remove."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.fluid import GroupLimit, lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins
from autoscaler.planning.scaledown.candidates import movers
from autoscaler.planning.state.rules import Port, Term, canonical, one_to_a_host
from autoscaler.planning.state.sites import Site, Sites, fits
from autoscaler.planning.state.survey import Survey


def price_bound(survey: Survey, before: Sites, after: Sites, movable: Collection[str]) -> float | None:
    """`before` has the machines that are paid for or required, `after` also the pending pods that found a place.

    The pods of `movable` nodes, and those pending pods, may go to any pool or to any free room on the other nodes.
    """
    shapes = Counter([pod.template for name in movable for pod in movers(before[name], survey)])
    shapes.update([pod.template for site in after.values() for pod in site.guests if not pod.node])
    shapes.subtract([pod.template for name, site in before.items() if name not in movable for pod in site.guests])
    apart = _rules_in_force(survey, +shapes, [before[name] for name in movable])
    groups: defaultdict[object, list[PodTemplate]] = defaultdict(list)
    for shape in +shapes:
        spec = shape.spec
        wishes = spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity"), spec.get("tolerations")
        groups[canonical((shape.requests, wishes)), apart[shape]].append(shape)
    if not groups:
        return 0.0
    examples = [group[0] for group in groups.values()]
    resources = sorted({name for shape in examples for name in shape.requests})
    least = {name: low for name in resources if (low := min(shape.requests.get(name, 0) for shape in examples))}

    # All free room is poured into one bin, and a pool is taken to be as roomy as the best of its nodes.
    spare = [site for name, site in before.items() if name not in movable and fits(least, site.room)]
    rooms = [[sum(max(0, site.room.get(name, 0)) for site in spare) for name in resources]]
    caps, prices, stock = [[PLENTY] * len(examples)], [0.0], [1]
    own = defaultdict(list)
    for name in movable:
        own[before[name].pool].append(before[name])
    for name, template in survey.templates.items():
        emptied = [site.without({pod.key for pod in movers(site, survey)}).room for site in own[name]]
        rooms.append([max(room.get(resource, 0) for room in (template.site.room, *emptied)) for resource in resources])
        caps.append([_cap(shape, bool(apart[shape]), [template.site, *own[name]]) for shape in examples])
        prices.append(template.pool.price)
        stock.append(max(template.pool.max_size, template.pool.size))
    sizes = np.array([[shape.requests.get(name, 0) for name in resources] for shape in examples], float)
    counts = np.array([sum(shapes[shape] for shape in group) for group in groups.values()])
    bins = Bins(
        np.array(rooms, float), np.array(caps), np.array(prices), np.array(stock), np.ones(len(rooms), np.bool_)
    )
    members = defaultdict(list)
    for item, shape in enumerate(examples):
        for rule in apart[shape]:
            members[rule].append(item)
    # The bin of free room stands for many hosts. Each that has no pod under a rule yet can take one.
    taken = Counter(rule for site in spare for rule in _held(survey, site)) if members else Counter()
    limits = [
        GroupLimit(items, np.array([len(spare) - taken[rule]] + [1] * len(survey.templates)))
        for rule, items in members.items()
    ]
    return lower_bound(sizes, counts, bins, limits)


def _held(survey: Survey, site: Site) -> Counter[Term | Port]:
    """How many of the site's pods are under each one-to-a-host rule."""
    shapes = (pod.template for pod in site.pods if not pod.deleted)
    return Counter(rule for shape in shapes for rule in one_to_a_host(shape, survey.namespaces))


def _rules_in_force(
    survey: Survey, shapes: Collection[PodTemplate], sites: Collection[Site]
) -> dict[PodTemplate, frozenset[Term | Port]]:
    """Each shape's one-to-a-host rules. One that running pods break already is left out, as they may stay put."""
    rules = {shape: one_to_a_host(shape, survey.namespaces) for shape in shapes}
    if not any(rules.values()):
        return rules
    broken = {rule for site in sites for rule, count in _held(survey, site).items() if count > 1}
    return {shape: own - broken for shape, own in rules.items()}


def _cap(shape: PodTemplate, is_alone: bool, sites: Collection[Site]) -> int:
    if any(wants_node(shape.spec, s.name, s.labels) and tolerates(shape.spec, s.taints) for s in sites):
        return 1 if is_alone else PLENTY
    return 0
