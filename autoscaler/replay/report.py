"""What a replay found: as a value that is also its JSON form, and as text."""

from collections.abc import Sequence

import msgspec

from autoscaler.model.times import format_duration, format_time
from autoscaler.model.words import count, price, some
from autoscaler.replay import waste
from autoscaler.replay.player import Player
from autoscaler.replay.source import Recording
from autoscaler.reporting.table import columns, paragraphs

REPLAY_VERSION = 1
HOURS_IN_A_MONTH = 730
_CAUSES = {
    waste.BOOTING: "Machines that boot",
    waste.TIMERS: "Unneeded, and waiting for a timer",
    waste.UNMOVABLE: "Held by pods that cannot move",
    waste.FRAGMENTS: "Room that no pod fits",
    waste.DEARER_TYPES: "A dearer type than needed",
    waste.MINIMUMS: "Minimums and commitments",
}


_LEVERS = {
    waste.BOOTING: "Make machines boot faster",
    waste.TIMERS: "Shorten --scale-down-unneeded-time",
    waste.UNMOVABLE: "Let more pods move, or offer smaller types",
    waste.FRAGMENTS: "Offer types that suit the pods; see `advise`",
    waste.DEARER_TYPES: "Try --consolidate replace",
    waste.MINIMUMS: "Lower the pools' minimums",
}
_DAY = 86400
_ALTERNATIVE_HEADINGS = ("SETTINGS", "COST", "CHANGE", "EVICTIONS", "WAITS: MEAN / P90 / WORST")


class _Section(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Amounts(_Section, frozen=True, kw_only=True):
    total: float
    paid: float | None
    """None unless a daemon has recorded the history."""
    bound: float


class Causes(_Section, frozen=True, kw_only=True):
    """They add up to the total less the bound."""

    booting: float
    timers: float
    unmovable_pods: float
    fragments: float
    dearer_types: float
    minimums: float


class ReplayCost(Amounts, frozen=True, kw_only=True):
    per_month: Amounts
    estimated: bool
    above_bound: Causes | None = None
    """None in a result of release 0.1.0, and in a sum that has one."""


class ReplayedPool(_Section, frozen=True, kw_only=True):
    machine_hours: float
    cost: float


class Waited(_Section, frozen=True, kw_only=True):
    median: float | None
    p90: float | None
    worst: float | None
    mean: float | None = None


class ReplayedPods(_Section, frozen=True, kw_only=True):
    total: int
    never_ran: int
    never_ran_examples: list[str]
    seconds_waited: Waited


class Alternative(_Section, frozen=True, kw_only=True):
    """The same load under other settings."""

    settings: dict[str, str]
    cost: float
    evictions: int
    never_ran: int
    seconds_waited: Waited


class Curves(_Section, frozen=True, kw_only=True):
    """Means over equal steps of time. None is a gap in the history."""

    cost: list[float | None]
    paid: list[float | None]
    bound: list[float | None]
    machines: list[float | None]
    running: list[float | None]
    waiting: list[float | None]


class Replay(_Section, frozen=True, kw_only=True):
    version: int
    start: str | None
    """None if the file's times are seconds from no date."""
    seconds: float
    seconds_recorded: float
    cost: ReplayCost
    evictions: int
    machines_bought: int
    pods: ReplayedPods
    pools: dict[str, ReplayedPool] = {}
    curves: Curves
    assumptions: list[str]
    warnings: list[str]
    alternatives: list[Alternative] = []

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)


def summarise(player: Player, recording: Recording, assumptions: Sequence[str], warnings: Sequence[str]) -> Replay:
    meter, (never_ran, examples) = player.meter, player.pods.never_ran()

    def amounts(factor: float) -> Amounts:
        total, paid, bound = (round(meter.hours(name) * factor, 6) for name in ("cost", "paid", "bound"))
        return Amounts(total=total, paid=paid if recording.has_paid else None, bound=bound)

    median, p90, worst = map(player.pods.waits.quantile, (0.5, 0.9, 1))
    curves = {name: meter.curve(name) for name in Curves.__struct_fields__}
    metered = {cause: meter.hours(cause) for cause in (waste.BOOTING, *waste.SAMPLED)}
    causes = waste.split(meter.hours("cost") - meter.hours("bound"), metered)
    return Replay(
        version=REPLAY_VERSION,
        start=format_time(recording.start) if recording.has_dates else None,
        seconds=round(recording.end - recording.start, 1),
        seconds_recorded=round(meter.hours() * 3600, 1),
        cost=ReplayCost(
            **msgspec.structs.asdict(amounts(1)),
            per_month=amounts(HOURS_IN_A_MONTH / meter.hours() if meter.hours() else 0),
            estimated=any(pool.price_is_estimate for pool in player.pools.values()),
            above_bound=Causes(**{cause: round(amount, 6) for cause, amount in causes.items()}),
        ),
        evictions=player.evictions,
        machines_bought=player.bought,
        pods=ReplayedPods(
            total=player.pods.total,
            never_ran=never_ran,
            never_ran_examples=examples,
            seconds_waited=Waited(median=median, p90=p90, worst=worst, mean=player.pods.waits.mean()),
        ),
        pools={
            name: ReplayedPool(
                machine_hours=round(meter.hours(f"machines {name}"), 6), cost=round(meter.hours(f"cost {name}"), 6)
            )
            for name in sorted(player.pools)
        },
        curves=Curves(**curves | ({} if recording.has_paid else {"paid": []})),
        assumptions=list(assumptions),
        warnings=list(warnings),
    )


def title(replay: Replay) -> str:
    span = f"{replay.seconds / 86400:.1f} days" if replay.seconds >= 2 * 86400 else format_duration(replay.seconds)
    gaps = replay.seconds - replay.seconds_recorded
    since = f" from {replay.start}" if replay.start else ""
    return f"Replay of {span}{since}" + (f", less {format_duration(gaps)} that were not recorded" if gaps >= 1 else "")


def cost_rows(replay: Replay) -> list[tuple[str, str, str, str]]:
    cost, month = replay.cost, replay.cost.per_month

    def row(name: str, total: float | None, monthly: float | None) -> list[tuple[str, str, str, str]]:
        if total is None or monthly is None:
            return []
        gap = cost.total / total - 1 if total and name != "shadowscale" else None
        against = (
            "" if gap is None else f"shadowscale costs {abs(gap) * 100:.1f} % {'less' if gap < 0 else 'more'} than this"
        )
        return [(name, price(total, estimated=cost.estimated), price(monthly, estimated=cost.estimated), against)]

    return [
        *row("shadowscale", cost.total, month.total),
        *row("Paid", cost.paid, month.paid),
        *row("Lower bound", cost.bound, month.bound),
    ]


def cause_rows(replay: Replay) -> list[tuple[str, str, str, str]]:
    cost = replay.cost
    amounts = msgspec.structs.asdict(cost.above_bound) if cost.above_bound else {}
    return [
        (_CAUSES[cause], price(amount, estimated=cost.estimated), f"{100 * amount / cost.total:.1f} %", _LEVERS[cause])
        for cause, amount in sorted(amounts.items(), key=lambda pair: -pair[1])
        if amount
    ]


def pool_rows(replay: Replay) -> list[tuple[str, str, str]]:
    return [
        (name, f"{pool.machine_hours:,.1f}", price(pool.cost, estimated=replay.cost.estimated))
        for name, pool in sorted(replay.pools.items(), key=lambda pair: -pair[1].cost)
        if pool.cost or pool.machine_hours
    ]


def findings(replay: Replay) -> list[str]:
    pods, waited = replay.pods, replay.pods.seconds_waited
    lines = [f"{count(replay.machines_bought, 'machine')} bought, and {count(replay.evictions, 'eviction')}."]
    waits = {
        "on average": waited.mean,
        "at the median": waited.median,
        "at the 90th percentile": waited.p90,
        "at worst": waited.worst,
    }
    if known := [f"{format_duration(seconds)} {words}" for words, seconds in waits.items() if seconds is not None]:
        lines.append(f"Pods waited {', '.join(known)}.")
    if pods.never_ran:
        ending = f"{pods.never_ran:,} never ran, and so cost nothing, such as {some(pods.never_ran_examples[:3])}"
        return [*lines, f"Of {count(pods.total, 'pod')}, {ending}."]
    return [*lines, f"Of {count(pods.total, 'pod')}, all ran."]


def caution(replay: Replay) -> str:
    if not 0 < replay.seconds_recorded < _DAY:
        return ""
    span = format_duration(round(replay.seconds_recorded))
    return f"The monthly figures are scaled up from only {span}. Replay a week or more before you rely on them."


def alternative_rows(replay: Replay) -> list[tuple[str, str, str, str, str]]:
    """The first is the replay itself."""

    def row(name: str, cost: float, evictions: int, waited: Waited, never_ran: int) -> tuple[str, str, str, str, str]:
        change = f"{100 * (cost / replay.cost.total - 1):+.1f} %" if replay.cost.total and name else ""
        waits = " / ".join(format_duration(round(each or 0)) for each in (waited.mean, waited.p90, waited.worst))
        waits += f"; {never_ran:,} never ran" if never_ran else ""
        return name or "As replayed", price(cost, estimated=replay.cost.estimated), change, f"{evictions:,}", waits

    if not replay.alternatives:
        return []
    rows = [row("", replay.cost.total, replay.evictions, replay.pods.seconds_waited, replay.pods.never_ran)]
    for each in sorted(replay.alternatives, key=lambda each: each.cost):
        flags = " ".join(f"--{key}={value}" for key, value in each.settings.items())
        rows.append(row(flags, each.cost, each.evictions, each.seconds_waited, each.never_ran))
    return rows


def replay_text(replay: Replay) -> str:
    estimated = ["~ marks an estimate from machine size. Pass --prices."] if replay.cost.estimated else []
    causes, pools = cause_rows(replay), pool_rows(replay)
    return paragraphs(
        [title(replay)],
        [*columns([("COST", "TOTAL", "PER MONTH", ""), *cost_rows(replay)], (1, 2)), *estimated],
        list(filter(None, [caution(replay)])),
        columns([("ABOVE THE BOUND", "COST", "OF THE TOTAL", "TO PAY LESS"), *causes], (1, 2)) if causes else [],
        columns([("POOL", "MACHINE-HOURS", "COST"), *pools], (1, 2)) if pools else [],
        columns([_ALTERNATIVE_HEADINGS, *alternative_rows(replay)], (1, 2, 3)) if replay.alternatives else [],
        findings(replay),
        ["Assumed", *(f"  {line}" for line in replay.assumptions)],
    )
