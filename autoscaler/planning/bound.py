"""How little the plan's pods could cost at best, given the machines that are not ours to remove."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from autoscaler.model.kinds import HOST, dig
from autoscaler.model.nodes import taints_of
from autoscaler.model.pods import Shape
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.fluid import lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins
from autoscaler.planning.shrinking.candidates import movers
from autoscaler.planning.world.rules import canonical, rules_of
from autoscaler.planning.world.sites import Site, Sites, fits
from autoscaler.planning.world.survey import Survey


def price_bound(survey: Survey, before: Sites, after: Sites, movable: Collection[str]) -> float | None:
    """`before` has the machines that are paid for or required, `after` also the pending pods that found a place.

    The pods of `movable` nodes, and those pending pods, may go to any pool or to any free room on the other nodes.
    """
    shapes = Counter([pod.shape for name in movable for pod in movers(before[name], survey)])
    shapes.update([pod.shape for site in after.values() for pod in site.guests if not pod.node])
    shapes.subtract([pod.shape for name, site in before.items() if name not in movable for pod in site.guests])
    groups: defaultdict[bytes, list[Shape]] = defaultdict(list)
    for shape in +shapes:
        spec = shape.spec
        wishes = spec.get("nodeSelector"), dig(spec, "affinity", "nodeAffinity"), spec.get("tolerations")
        groups[canonical((shape.requests, wishes, _is_alone(survey, shape) and shape.digest))].append(shape)
    if not groups:
        return 0.0
    examples = [group[0] for group in groups.values()]
    resources = sorted({name for shape in examples for name in shape.requests})
    least = {name: low for name in resources if (low := min(shape.requests.get(name, 0) for shape in examples))}

    # All free room is poured into one bin, and a pool is taken to be as roomy as the best of its nodes.
    spare = [site.room for name, site in before.items() if name not in movable and fits(least, site.room)]
    rooms = [[sum(max(0, room.get(name, 0)) for room in spare) for name in resources]]
    caps, prices, stock = [[PLENTY] * len(examples)], [0.0], [1]
    own = defaultdict(list)
    for name in movable:
        own[before[name].pool].append(before[name])
    for name, template in survey.templates.items():
        emptied = [site.without({pod.key for pod in movers(site, survey)}).room for site in own[name]]
        rooms.append([max(room.get(resource, 0) for room in (template.site.room, *emptied)) for resource in resources])
        caps.append([_cap(survey, shape, [template.site, *own[name]]) for shape in examples])
        prices.append(template.pool.price)
        stock.append(max(template.pool.max_size, template.pool.size))
    sizes = np.array([[shape.requests.get(name, 0) for name in resources] for shape in examples], float)
    counts = np.array([sum(shapes[shape] for shape in group) for group in groups.values()])
    bins = Bins(
        np.array(rooms, float), np.array(caps), np.array(prices), np.array(stock), np.ones(len(rooms), np.bool_)
    )
    return lower_bound(sizes, counts, bins)


def _is_alone(survey: Survey, shape: Shape) -> bool:
    return any(term.key == HOST and term.matches(shape, survey.namespaces) for term in rules_of(shape).repelled)


def _cap(survey: Survey, shape: Shape, sites: Collection[Site]) -> int:
    if any(wants_node(shape.spec, s.name, s.labels) and tolerates(shape.spec, taints_of(s.node)) for s in sites):
        return 1 if _is_alone(survey, shape) else PLENTY
    return 0
