"""Proposes sets of machine types, has a real plan or replay prove each, and advises the cheapest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.advice.candidates import Candidate, Permits, find_candidates
from autoscaler.advice.choice import Chooser
from autoscaler.advice.families import find_families, selected_labels, type_of
from autoscaler.advice.loads import AdvisedLoad, Progress
from autoscaler.advice.proofs import TriedSet, better, try_sets
from autoscaler.advice.result import Advice, AdviceCost, AdviceStep, AdvisedPool, LeftOut
from autoscaler.model.catalogue import Catalogue
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.type_names import TypePatterns, matches
from autoscaler.model.words import count, some
from autoscaler.providers.retyping import UNREPORTED, Oddity, Retyped
from autoscaler.replay.report import HOURS_IN_A_MONTH

NO_CATALOGUE = "--catalogue: missing; name a CSV file of machine types, or a CloudProfile"

_WORTH_MENTIONING = 0.005
_PRICES_DIFFER = 0.1


@dataclass(frozen=True, kw_only=True)
class Question:
    options: Options
    """With the catalogue."""
    max_types: int = 6
    patterns: Sequence[str] = ()
    permits: Permits = lambda *_: True


def find_advice(load: AdvisedLoad, question: Question, on_progress: Progress) -> tuple[Advice, list[Retyped]]:
    if not (catalogue := question.options.catalogue):
        raise InputError(NO_CATALOGUE)
    if not any(load.samples):
        raise InputError("there is no pod to choose machines for")
    candidates = find_all_candidates(load, question)
    chooser = Chooser(candidates, load)
    proved, tried = try_sets(load, chooser, question.max_types, on_progress)
    today = TriedSet([Retyped(pool, pool, None, keeps_name=False) for pool in load.pools], proved)
    allowed = TypePatterns(question.patterns)
    may_stay = len(today.types) <= question.max_types and all(map(allowed.allows, today.types))
    best = today if not tried else better(today, tried[-1], load) if may_stay else tried[-1]
    savings = {oddity: chooser.saving_with(oddity) for oddity in Oddity}
    advice = Advice(
        types=best.types,
        current_types=today.types,
        cost=AdviceCost(
            current=round(today.proved.cost, 6),
            advised=round(best.proved.cost, 6),
            running=None if load.running_price is None else round(load.running_price * HOURS_IN_A_MONTH, 6),
            estimated=any(pool.price_is_estimate for pool in load.pools),
        ),
        current=today.proved,
        advised=best.proved,
        pools=list(map(_described, best.pools)),
        dropped_pools=sorted({pool.name for pool in load.pools} - {each.pool.name for each in best.pools}),
        steps=[
            AdviceStep(
                types=each.types, cost=round(each.proved.cost, 6), pods_without_node=each.proved.pods_without_node
            )
            for each in tried
        ],
        left_out=[
            LeftOut(kind=str(oddity), types=types, saving=round(saving, 4))
            for oddity, (saving, types) in savings.items()
            if saving >= _WORTH_MENTIONING
        ],
        assumptions=[
            load.method,
            "A new type has the zones, labels, taints, kubelet reservations and pod limit of the pool that it copies.",
            f"Its nodes report at least {100 * UNREPORTED:g} % less memory than the catalogue says.",
            "A core of one type does as much work as a core of any other.",
        ],
        warnings=list(_warnings(load, question, candidates, best, catalogue)),
    )
    return advice, best.pools


def find_all_candidates(load: AdvisedLoad, question: Question) -> list[Candidate]:
    options, catalogue = question.options, question.options.catalogue
    assert catalogue
    # A provider makes the daemons of kube-system anew for each worker pool, so those tie no pod to its name.
    daemons = (each for each in load.daemons if each.namespace != "kube-system")
    selected = selected_labels([*load.samples[0], *daemons])
    pools = [replace(pool, types=(), pattern="") for pool in load.pools]
    families = find_families(pools, selected, REGISTERED.conventions, catalogue)
    terms = {(tuple(pool.places), capacity_type) for pool in pools for capacity_type in ("", pool.capacity_type)}
    if not any(options.price_of(name, *each) for each in terms for name in catalogue.types):
        places = some(sorted({place for pool in pools for place in pool.places}), 5)
        where = f" in {places}" if places and (catalogue.prices or options.prices) else ""
        raise InputError(f"--catalogue: none of the types in {catalogue.name} has a price{where}; pass --prices")
    return [each for one in families for each in find_candidates(one, question.patterns, options, question.permits)]


def _described(advised: Retyped) -> AdvisedPool:
    pool = advised.pool
    return AdvisedPool(
        name=pool.name,
        type=type_of(pool),
        zone=pool.zone,
        cpu=pool.capacity["cpu"] / 1000,
        memory_gib=round(pool.capacity["memory"] / 2**30, 2),
        price=pool.price,
        min_size=pool.min_size,
        max_size=pool.max_size,
        copy_of=advised.source.name if advised.machine_type else "",
    )


def _warnings(
    load: AdvisedLoad, question: Question, candidates: Sequence[Candidate], best: TriedSet, catalogue: Catalogue
) -> Iterator[str]:
    known = [*catalogue.types, *map(type_of, load.pools)]
    for pattern in TypePatterns(question.patterns).including:
        if not any(matches(pattern, name) for name in known):
            yield f"--types: {pattern} matches no type in {catalogue.name}"
    if len(best.types) > question.max_types:
        cause = "to serve all pods, and to keep each kind of pool and each commitment"
        yield f"--max-types: it takes {count(len(best.types), 'type')} {cause}"
    changeable = {each.family for each in candidates if not each.is_present}
    if stuck := sorted({pool.name for each in candidates if each.family not in changeable for pool in each.pools}):
        needs = "their devices, and with a price for their zones and capacity type"
        yield f"no other type can take the place of pool {some(stuck)}: none is allowed that has {needs}"
    if estimated := [pool.name for pool in load.pools if pool.price_is_estimate]:
        yield f"the price of pool {some(estimated)} is estimated, so the saving may not be real; pass --prices"
    for pool in load.pools:
        listed = question.options.price_of(pool.instance_type, pool.places, pool.capacity_type)
        if listed and abs(pool.price / listed - 1) > _PRICES_DIFFER:
            own = f"pool {pool.name} has the price {pool.price:g}, but its type is listed at {listed:g}"
            yield f"{own}; a discount or another currency on one side only distorts the advice"
            break
    moved = {each.machine_type.architecture for each in best.pools if each.machine_type and each.changes_architecture}
    for architecture in sorted(moved):
        yield f"the pools for {architecture} need a machine image, and their pods container images, for it"
