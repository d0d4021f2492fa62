"""The nodes that workloads would choose for their next pods. A soft taint would outweigh that choice."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.model.selectors import matches_node_term
from autoscaler.planning.scaledown.zones import avoided
from autoscaler.planning.state.constraints import constraints_of
from autoscaler.planning.state.expected_pods import Room
from autoscaler.planning.state.sim_nodes import SimNode

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def preferred_nodes(nodes: Sequence[SimNode]) -> set[str]:
    """Enough for each workload to double, or to roll out, as it likes. Of equal `nodes`, the first are taken."""
    homes: defaultdict[PodTemplate, list[SimNode]] = defaultdict(list)
    for node in nodes:
        for pod in node.pods:
            spec = pod.template.spec
            if ("affinity" in spec or "topologySpreadConstraints" in spec) and not pod.template.is_daemon:
                homes[pod.template].append(node)
    rooms = [Room(node) for node in nodes] if homes else []
    wanted: set[str] = set()
    for template, own in homes.items():
        apart = avoided(template)
        for key in {term.key for term in apart}:
            wanted.update(islice(_least_crowded(template, key, own, rooms), len(own)))
        if len(apart) < len(constraints_of(template).preferred):  # It likes some neighbours, and is near them now.
            wanted.update(node.name for node in own)
        for liked in get_path(template.spec, "affinity", "nodeAffinity", _PREFERRED, default=()):
            term = liked.get("preference", {})
            matching = (room for room in rooms if matches_node_term(term, room.node.name, room.node.labels))
            wanted.update(islice((room.node.name for room in matching if room.suits(template)), len(own)))
    return wanted


def _least_crowded(template: PodTemplate, key: str, own: Sequence[SimNode], rooms: Sequence[Room]) -> Iterator[str]:
    """A node with room in each domain of the label `key`, beginning with the domains that have none of its pods."""
    counts = Counter(node.labels.get(key) for node in own)
    seen: set[str | None] = {None}
    occupied = []
    for position, room in enumerate(rooms):
        if (domain := room.node.labels.get(key)) not in seen and room.suits(template):
            seen.add(domain)
            if counts[domain]:
                occupied.append((counts[domain], position, room.node.name))
            else:
                yield room.node.name
    yield from (name for _, _, name in sorted(occupied))
