"""Has the scheduler prove a proposal: in an order that can succeed, and only once for equal nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoscaler.model.kinds import HOST
from autoscaler.model.pods import Pod
from autoscaler.planning.bench import Bench
from autoscaler.planning.scaleup.census import Census
from autoscaler.planning.scaleup.classes import PodClass, depths
from autoscaler.planning.scaleup.ordering import binding_order
from autoscaler.planning.state.sites import Sites

Trial = tuple[Pod, str]
"""A pod and the site proposed for it."""


@dataclass
class Proof:
    sites: Sites
    refused: list[Trial]


def prove(
    bench: Bench, sites: Sites, trials: Sequence[Trial], class_of: Mapping[str, PodClass], *, share: bool = True
) -> Proof:
    """`class_of` is by pod key. With `share`, one proof serves all nodes that nothing can tell apart."""
    proposed = defaultdict(list)
    for pod, name in trials:
        proposed[name].append(pod)
    twins = _twins(sites, proposed, class_of) if share else {}
    # A twin is a node whose proof is left to an equal one. It is shown with its pods from the start, so that no
    # other pod takes their room. If the equal node's proof fails, the twin is emptied and proved by itself.
    assumed = sites | {name: sites[name].hosting(proposed[name]) for name in twins}
    proof = _try(bench, assumed, [trial for trial in trials if trial[1] not in twins], class_of)
    failed = {name for name in set(twins.values()) if not set(proposed[name]) <= set(proof.sites[name].guests)}
    if not (doubted := [name for name, model in twins.items() if model in failed]):
        return proof
    emptied = {name: proof.sites[name].without({pod.key for pod in proposed[name]}) for name in doubted}
    again = _try(bench, proof.sites | emptied, [(pod, name) for name in doubted for pod in proposed[name]], class_of)
    return Proof(again.sites, proof.refused + again.refused)


def _twins(sites: Sites, proposed: Mapping[str, list[Pod]], class_of: Mapping[str, PodClass]) -> dict[str, str]:
    """Each site that needs no proof of its own, with the equal site whose proof counts for it."""
    models: dict[object, str] = {}
    twins = {}
    for name, pods in proposed.items():
        classes = Counter([class_of[pod.key] for pod in pods])
        if sites[name].is_virtual and not sites[name].guests and all(pod_class.is_plain for pod_class in classes):
            model = models.setdefault((sites[name].pool, frozenset(classes.items())), name)
            if model != name:
                twins[name] = model
    return twins


def _try(bench: Bench, sites: Sites, trials: Sequence[Trial], class_of: Mapping[str, PodClass]) -> Proof:
    refused: list[Trial] = []
    while trials:
        trials = _in_order(trials, class_of, Census(sites, bench.survey.namespaces))
        sites, verdicts = bench.place(sites, trials)
        failed = [trial for trial, verdict in zip(trials, verdicts, strict=True) if not verdict.node]
        # A pod with a spread or an affinity may only have come too early. It is tried again as long as others land.
        some_landed = len(failed) < len(trials)
        trials = []
        for pod, name in failed:
            if some_landed and class_of[pod.key].rules.required:
                trials.append((pod, name))
            else:
                refused.append((pod, name))
    return Proof(sites, refused)


def _in_order(trials: Sequence[Trial], class_of: Mapping[str, PodClass], census: Census) -> list[Trial]:
    """Pods without rules, then leaders before followers, and spread pods so that their domains fill evenly.

    A pod refused on its site may bind elsewhere. Coming last, the pods at risk of that take nobody's room.
    """
    ordered = [trial for trial in trials if class_of[trial[0].key].is_linked]
    # The sorts are stable, so each one keeps the order of those before it among equals.
    _sort_by_domain_count(ordered, class_of, census, by_host=True)
    _sort_by_domain_count(ordered, class_of, census, by_host=False)
    _order_multiple_spreads(ordered, class_of, census)
    depth = depths({class_of[pod.key] for pod, _ in ordered})
    ordered.sort(key=lambda trial: depth[class_of[trial[0].key]])
    return [trial for trial in trials if not class_of[trial[0].key].is_linked] + ordered


def _sort_by_domain_count(
    trials: list[Trial], class_of: Mapping[str, PodClass], census: Census, *, by_host: bool
) -> None:
    """Every domain's first pod, then every domain's second, and so on. Pods that are there already count."""
    counts = {}
    position_in_domain = {}
    for pod, name in trials:
        terms = (spread.term for spread in class_of[pod.key].rules.spreads if (spread.term.key == HOST) == by_host)
        if term := next(terms, None):
            if term not in counts:
                counts[term] = census.by_domain(term)
            domain = census.sites[name].labels.get(term.key, "")
            counts[term][domain] += 1
            position_in_domain[pod.key] = counts[term][domain]
    trials.sort(key=lambda trial: position_in_domain.get(trial[0].key, 0))


def _order_multiple_spreads(trials: list[Trial], class_of: Mapping[str, PodClass], census: Census) -> None:
    """Filling one rule's domains evenly can break another, so pods with several spreads trade places in `trials`."""
    positions = defaultdict(list)
    for position, (pod, _) in enumerate(trials):
        if len(spreads := class_of[pod.key].own_spreads) > 1:
            positions[spreads].append(position)
    for group in positions.values():
        alike = [trials[position] for position in group]
        order = binding_order(class_of[alike[0][0].key], [name for _, name in alike], census)
        for position, index in zip(group, order, strict=True):
            trials[position] = alike[index]
