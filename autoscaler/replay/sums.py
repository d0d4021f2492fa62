"""Adds up the results of several replays, such as those of a fleet."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from autoscaler.inputs.text import name_of, opened
from autoscaler.model.errors import InputError
from autoscaler.model.times import format_duration
from autoscaler.model.words import count
from autoscaler.replay import report
from autoscaler.replay.report import REPLAY_VERSION, Amounts, Replay

_SAME_SPAN = 0.05


class _Versioned(msgspec.Struct):
    version: int


def read_results(paths: Iterable[Path]) -> dict[str, Replay]:
    results: dict[str, Replay] = {}
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{name_of(path)}: it is named twice, and would count twice")
        seen.add(path.resolve())
        with opened(path) as data:
            try:
                if (version := msgspec.json.decode(data, type=_Versioned, strict=False).version) > REPLAY_VERSION:
                    raise InputError(
                        f"{name_of(path)}: format version {version}; this release reads up to {REPLAY_VERSION}"
                    )
                results[name_of(path)] = msgspec.json.decode(data, type=Replay, strict=False)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(f"{name_of(path)}: not what `replay -o json` prints: {error}") from None
    return results


def _added(amounts: Sequence[Amounts]) -> Amounts:
    paid = [each.paid for each in amounts if each.paid is not None]
    return Amounts(
        total=round(sum(each.total for each in amounts), 6),
        paid=round(sum(paid), 6) if len(paid) == len(amounts) else None,
        bound=round(sum(each.bound for each in amounts), 6),
    )


def _waits(results: Sequence[Replay]) -> report.Waited:
    """Quantiles cannot be added up, so the sum has none."""
    ran = [(each.pods.total - each.pods.never_ran, each.pods.seconds_waited) for each in results]
    ran = [(number, waited) for number, waited in ran if number]
    is_known = ran and all(waited.mean is not None for _, waited in ran)
    mean = sum(n * (waited.mean or 0) for n, waited in ran) / sum(n for n, _ in ran) if is_known else None
    worst = max((waited.worst for _, waited in ran if waited.worst is not None), default=None)
    return report.Waited(median=None, p90=None, worst=worst, mean=mean and round(mean, 1))


def add_up(by_file: Mapping[str, Replay]) -> Replay:
    """The sum is a result too, so sums can be added up in turn."""
    results = list(by_file.values())
    causes = [msgspec.structs.asdict(each.cost.above_bound) for each in results if each.cost.above_bound]
    above = {name: round(sum(each[name] for each in causes), 6) for name in report.Causes.__struct_fields__}
    spans = sorted(each.seconds_recorded for each in results)
    warnings = [f"{name}: {line}" for name, each in by_file.items() for line in each.warnings]
    if spans[0] < spans[-1] * (1 - _SAME_SPAN):
        shortest, longest = (format_duration(round(span)) for span in (spans[0], spans[-1]))
        warnings.append(f"the replays cover from {shortest} to {longest}, so go by the monthly figures")
    if 0 < (lacking := sum(each.cost.paid is None for each in results)) < len(results):
        warnings.append(f"what was paid is left out, since it is unknown for {count(lacking, 'replay')}")
    return Replay(
        version=REPLAY_VERSION,
        start=None,
        seconds=spans[-1],
        seconds_recorded=spans[-1],
        cost=report.ReplayCost(
            **msgspec.structs.asdict(_added([each.cost for each in results])),
            per_month=_added([each.cost.per_month for each in results]),
            estimated=any(each.cost.estimated for each in results),
            above_bound=report.Causes(**above) if len(causes) == len(results) else None,
        ),
        evictions=sum(each.evictions for each in results),
        machines_bought=sum(each.machines_bought for each in results),
        pods=report.ReplayedPods(
            total=sum(each.pods.total for each in results),
            never_ran=sum(each.pods.never_ran for each in results),
            never_ran_examples=[pod for each in results for pod in each.pods.never_ran_examples][:5],
            seconds_waited=_waits(results),
        ),
        pools={f"{name}: {pool}": figures for name, each in by_file.items() for pool, figures in each.pools.items()},
        curves=report.Curves(cost=[], paid=[], bound=[], machines=[], running=[], waiting=[]),
        assumptions=[f"This is the sum of {count(len(results), 'replay')}, whose prices are in one currency."],
        warnings=warnings,
    )
