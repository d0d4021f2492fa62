"""Replaces N nodes by M cheaper ones."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.packing.problem import PLENTY, Bins, Demand, Items
from autoscaler.planning.packing.solver import pack
from autoscaler.planning.scaledown.candidates import Spent, movers
from autoscaler.planning.scaledown.repack import bulk
from autoscaler.planning.scaledown.shrink import Shrink
from autoscaler.planning.scaledown.staging import stage
from autoscaler.planning.scaleup.attempt import Task
from autoscaler.planning.scaleup.classes import classify
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.sites import Site, Sites, Standing
from autoscaler.planning.state.survey import Survey

_TRIES = 3
_WINDOWS = 4


@contextmanager
def without_growth(survey: Survey, pools: Collection[str]) -> Iterator[None]:
    """Nothing is bought from these pools meanwhile."""
    before, avoided = survey.pools, Reason(Code.BACKED_OFF, "it did not deliver the last replacement")
    survey.pools = {name: replace(pool, no_growth=avoided) if name in pools else pool for name, pool in before.items()}
    try:
        yield
    finally:
        survey.pools = before


def replace_nodes(
    shrink: Shrink, most_nodes: int, hidden_rules: bool, excluded: Collection[str], preferred: Sequence[str]
) -> None:
    """Carry on from where `shrink` ended, and add the replacement to it. The `excluded` nodes are not replaced."""
    survey = shrink.survey
    sites = [shrink.sites[name] for name in shrink.movable if name in shrink.kept and name not in excluded]
    candidates = [
        s for s in sites if s.standing is Standing.READY and movers(s, survey) and not s.api_node.is_removal_requested
    ]
    candidates.sort(key=lambda site: sum(map(bulk, movers(site, survey))) / (survey.pools[site.pool].price or 1e-9))
    for window in _windows(candidates, preferred, most_nodes):
        if _replace_some(shrink, window, hidden_rules):
            return


def _replace_some(shrink: Shrink, window: Sequence[Site], hidden_rules: bool) -> bool:
    """Replace those of the nodes for which it pays. If the scheduler refuses a node's pods, try again without it."""
    for _ in range(_TRIES):
        allowed = _affordable(shrink, window)[0]
        old, spent = _affordable(shrink, _worth_replacing(shrink, allowed, hidden_rules))
        if not old:
            return False
        names = [site.name for site in old]
        staged = stage(shrink.bench, shrink.sites, shrink.rules, names, (), hidden_rules, shrink.deadline)
        if staged.refused:
            window = [site for site in window if site.name not in staged.refused]
            continue
        after = {name: site for name, site in staged.sites.items() if site.guests or name in shrink.sites}
        if not _saves_enough(shrink, old, after):
            return False
        shrink.record_replacement(names, after, spent)
        return True
    return False


def _saves_enough(shrink: Shrink, old: Sequence[Site], after: Sites) -> bool:
    survey = shrink.survey
    old_price = sum(survey.pools[site.pool].price for site in old)
    new_price = Market(survey, after).price - Market(survey, shrink.sites).price
    return new_price < old_price and new_price <= old_price * (1 - survey.options.min_saving) + 1e-9


def bought_back(shrink: Shrink, before: Sites) -> dict[str, Reason]:
    """The repacked nodes that were as good as a machine that the replacement then bought. They had better stay."""
    survey = shrink.survey

    def offer(site: Site) -> tuple[float, float]:
        return survey.pools[site.pool].price, sum(map(bulk, movers(site, survey)))

    new = [offer(site) for name, site in shrink.sites.items() if name not in before]
    repacked = {name: offer(before[name]) for name in shrink.removed if new and name not in shrink.replaced}
    return {
        name: Reason(Code.NO_PLACE, "moving its pods would take a new machine that is no cheaper")
        for name, (price, load) in repacked.items()
        if not before[name].api_node.is_removal_requested and any(price <= paid and load >= held for paid, held in new)
    }


def _windows(candidates: Sequence[Site], preferred: Sequence[str], size: int) -> list[Sequence[Site]]:
    """The groups of at most `size` nodes to try in turn. The candidates come in order of waste, the worst first.

    The nodes that the last plan removed are tried first and by themselves. Beside others, the packer might pick
    similar nodes in their place, and their timers would restart.
    """
    if not candidates:
        return []
    size = size or len(candidates)
    windows = [candidates[start : start + size] for start in range(0, len(candidates), size)][:_WINDOWS]
    by_name = {site.name: site for site in candidates}
    as_before = [by_name[name] for name in preferred if name in by_name][:size]
    if not as_before or {site.name for site in as_before} == {site.name for site in windows[0]}:
        return windows
    return [as_before, *windows]


def _affordable(shrink: Shrink, sites: Sequence[Site]) -> tuple[list[Site], Spent]:
    """The nodes that the pools' minimums and the disruption budgets allow to go, and what is spent then."""
    chosen, spent = [], shrink.spent
    for site in sites:
        if not shrink.rules.limit_reached(spent, site):
            chosen.append(site)
            spent = shrink.rules.spend(spent, site)
    return chosen, spent


def _worth_replacing(shrink: Shrink, candidates: Sequence[Site], hidden_rules: bool) -> list[Site]:
    """The candidates whose pods would run cheaper on new machines.

    All their pods are packed again. The packer may buy new machines, or take a candidate with exactly its present
    pods, at its price less `--min-saving`. The candidates that it does not take even so are worth replacing.
    """
    survey, market = shrink.survey, Market(shrink.survey, shrink.sites)
    pods = [pod for site in candidates for pod in shrink.rules.successors(site)]
    classes = classify(survey, shrink.sites, pods, hidden_rules=hidden_rules)
    if not classes or not any(market.headroom.values()):
        return []
    task = Task(shrink.bench, shrink.sites, classes, shrink.deadline)
    places = Places(survey, (), market.headroom, [pod_class.size for pod_class in classes])
    caps = np.zeros((len(places.sites) + len(candidates), len(classes)), np.int64)
    for index, pod_class in enumerate(classes):
        allowed = np.array([task.allows(pod_class, site) for site in places.sites], np.int64)
        holds = places.each_holds(pod_class.size, allowed * (1 if pod_class.is_alone else PLENTY))
        best = places.priorities[holds > 0].max() if holds.any() else 0
        caps[: len(places.sites), index] = holds * (places.priorities == best)

    prices = [survey.pools[site.pool].price * (1 - survey.options.min_saving - 1e-6) for site in candidates]
    blank = np.zeros((len(candidates), len(places.resources)))
    bins = Bins(
        np.vstack([places.rooms, blank]),
        caps,
        np.append(places.prices, prices),
        np.append(places.stock, np.ones(len(candidates), np.int64)),
        np.arange(len(caps)) < len(places.sites),
        market.allowance,
    )
    for offset, site in enumerate(candidates, len(places.sites)):
        own = Counter(task.class_of[pod.key] for pod in movers(site, survey))
        bins.fixed_content[offset] = np.array([own[pod_class] for pod_class in classes], np.int64)
    items = Items.unrelated(places.vectors([pod_class.size for pod_class in classes]))
    demand = Demand.fixed(np.array([len(pod_class.pods) for pod_class in classes], np.int64))
    staying = {
        one.bin for one in pack(items, bins, demand, shrink.deadline.packing_seconds(), shrink.deadline.checkpoint)
    }
    return [site for offset, site in enumerate(candidates, len(places.sites)) if offset not in staying]
