"""A spread lets its pods be bound only in turn, one domain after another. This finds such an order."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, labels_of
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import wants_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.constraints import Spread, constraints_of

Placed = Counter[tuple[PodTemplate, str]]
"""How many pods of each kind each node has."""


def count_placed(snapshot: Snapshot) -> Placed:
    running = (
        pod for pod in snapshot.pods.values() if pod.node in snapshot.nodes and not (pod.deleted or pod.is_finished)
    )
    return Counter((pod.template, pod.node) for pod in running)


def has_spread(template: PodTemplate) -> bool:
    return bool(constraints_of(template).spreads)


def main_spread(template: PodTemplate) -> Spread:
    """Of several, the one that is followed here. A spread over hosts gives way to any other."""
    return min(constraints_of(template).spreads, key=lambda each: each.term.key == HOST)


def in_spread_order(
    pods: Sequence[Pod],
    places: Mapping[str, str],
    snapshot: Snapshot,
    placed: Callable[[], Placed],
    *,
    is_complete: bool,
) -> Iterator[Pod]:
    """`pods` are of one kind, and `places` has their nodes.

    Unless they are all that is planned of their kind, it stops where the spread has to wait for the others.
    """
    template = pods[0].template
    if not has_spread(template):
        yield from pods
        return
    spread = main_spread(template)
    namespaces = {name: labels_of(namespace) for name, namespace in snapshot.of(kinds.NAMESPACE).items()}

    def domain_of(node: str) -> str:
        return snapshot.nodes[node].labels.get(spread.term.key, "")

    counts = Counter({domain_of(node): 0 for key, node in places.items() if snapshot.pods[key].template is template})
    if not spread.honours_taints:  # A domain without any of these pods holds the others back too.
        labelled = (node for node in snapshot.nodes.values() if spread.term.key in node.labels)
        eligible = (node.name for node in labelled if wants_node(template.spec, node.name, node.labels))
        counts.update(dict.fromkeys(map(domain_of, eligible), 0))
    for (kind, node), count in placed().items():
        if spread.term.matches(kind, namespaces):
            counts[domain_of(node)] += count
    queues: defaultdict[str, deque[Pod]] = defaultdict(deque)
    for pod in pods:
        queues[domain_of(places[pod.key])].append(pod)
    for _ in pods:
        domain = min((domain for domain, queue in queues.items() if queue), key=counts.__getitem__)
        fewest = min(counts.values()) if len(counts) >= spread.min_domains else 0
        if counts[domain] - fewest >= spread.max_skew and not is_complete:
            return
        counts[domain] += 1
        yield queues[domain].popleft()
