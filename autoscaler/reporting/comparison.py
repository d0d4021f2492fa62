"""Sets what we recommended against what the autoscaler in charge did, from recommend-only mode's log.

Once the other one has acted, our next plan builds on its machines. So the two are compared by episode: from a need
arising until it is met, our last word before the other's first step stands against the sum of its steps.
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.times import format_duration, format_time
from autoscaler.model.words import count, price
from autoscaler.reporting.decisions import Decision, SizeChange, Tally
from autoscaler.reporting.table import columns, paragraphs

COMPARISON_VERSION = 1
HEARTBEAT = 300.0
_LAST_STEP_WITHIN = 120.0  # A step this soon after another belongs to its episode, even if the need is met.
_MOST_EPISODES = 20

Changes = dict[str, SizeChange]


class _Value(msgspec.Struct, kw_only=True, rename="camel"):
    pass


class Answer(_Value, kw_only=True):
    """What one autoscaler did, or would have done, in an episode."""

    changes: Changes = {}
    seconds_to_decide: float | None = None


class Episode(_Value, kw_only=True):
    start: float
    direction: Literal["grow", "shrink"]
    observed: Answer = msgspec.field(default_factory=Answer)
    recommended: Answer = msgspec.field(default_factory=Answer)
    comparable: bool = True
    """False when the other acted on pods before we had planned for them."""


class Totals(_Value, kw_only=True):
    machines_added: int
    price_added: float
    machines_removed: int
    price_removed: float
    median_seconds_to_decide: float | None
    mean_price: float
    mean_pending: float
    last: Tally


class Comparison(_Value, kw_only=True):
    version: int = COMPARISON_VERSION
    start: float
    end: float
    seconds_watched: float
    prices_estimated: bool
    observed: Totals
    recommended: Totals
    episodes: list[Episode]


def compare(log: Iterable[Decision]) -> Comparison:
    records = [d for d in log if d.event in ("Recommended", "Observed", "Watching", "Started", "Stopped")]
    # A plan that was being made while the other acted belongs before that act.
    records.sort(key=lambda record: record.seen or record.at)
    spans = list(_spans(records))
    if not spans:
        raise InputError("the log holds no recommendation; record some with `shadowscale run --recommend-only`")
    episodes = sorted([*_episodes(records, 1), *_episodes(records, -1)], key=lambda episode: episode.start)
    fair = [episode for episode in episodes if episode.comparable]
    return Comparison(
        start=records[0].at,
        end=records[-1].at,
        seconds_watched=round(sum(seconds for seconds, _, _ in spans), 3),
        prices_estimated=any(record.estimated for record in records),
        observed=_totals([e.observed for e in fair], episodes, "observed", [(t, theirs) for t, theirs, _ in spans]),
        recommended=_totals(
            [e.recommended for e in fair], episodes, "recommended", [(t, ours) for t, _, ours in spans]
        ),
        episodes=episodes,
    )


def _spans(records: Sequence[Decision]) -> Iterator[tuple[float, Tally, Tally]]:
    """How long each standing held. Time in which nobody was watching counts for nothing."""
    standing = None
    for record, following in itertools.zip_longest(records, records[1:]):
        if record.observed and record.planned:
            standing = record.observed, record.planned
        elif record.event in ("Started", "Stopped"):
            standing = None
        if standing:
            seconds = (following.seen or following.at) - (record.seen or record.at) if following else 0.0
            yield (
                (seconds if seconds <= 2 * HEARTBEAT and following and following.event != "Started" else 0.0),
                *standing,
            )


def _episodes(records: Sequence[Decision], sign: int) -> list[Episode]:
    episodes: list[Episode] = []
    advice: Changes = {}
    acted_since_advice, last_step, since = False, 0.0, 0.0
    for record in records:
        changes = {pool: change for pool, change in record.changes.items() if change.machines * sign > 0}
        follows_on = (
            record.event == "Observed" and not record.waiting_since and record.at - last_step < _LAST_STEP_WITHIN
        )
        if changes and not advice and not (episodes and follows_on):
            episodes.append(Episode(start=record.at, direction="grow" if sign > 0 else "shrink"))
            since = record.waiting_since if sign > 0 else 0.0
            episodes[-1].comparable = record.event == "Recommended" or not since
            acted_since_advice = False
        if changes:
            answer = episodes[-1].recommended if record.event == "Recommended" else episodes[-1].observed
            if since and not answer.changes:
                answer.seconds_to_decide = round(max(record.at - since, 0), 3)
            if record.event == "Observed":
                answer.changes, acted_since_advice, last_step = _sum(answer.changes, changes), True, record.at
            elif not episodes[-1].observed.changes:
                answer.changes = changes
            elif not acted_since_advice and _worth(changes) * sign > _worth(advice) * sign:  # The need has grown.
                answer.changes = _sum(answer.changes, changes, minus=advice)
        if record.event == "Recommended":
            advice, acted_since_advice = changes, False
    return episodes


def _sum(one: Changes, other: Changes, minus: Changes | None = None) -> Changes:
    result = dict(one)
    for factor, changes in ((1, other), (-1, minus or {})):
        for pool, change in changes.items():
            before = result[pool].machines if pool in result else 0
            result[pool] = SizeChange(machines=before + factor * change.machines, price=change.price)
    return {pool: change for pool, change in result.items() if change.machines}


def _worth(changes: Changes) -> float:
    return sum(change.machines * change.price for change in changes.values())


def _totals(answers: list[Answer], episodes: list[Episode], side: str, spans: list[tuple[float, Tally]]) -> Totals:
    changes = [change for answer in answers for change in answer.changes.values()]
    times = [seconds for e in episodes if (seconds := getattr(e, side).seconds_to_decide) is not None]
    weights = [seconds for seconds, _ in spans] if any(seconds for seconds, _ in spans) else None
    return Totals(
        machines_added=sum(c.machines for c in changes if c.machines > 0),
        price_added=round(sum(c.machines * c.price for c in changes if c.machines > 0), 6),
        machines_removed=sum(-c.machines for c in changes if c.machines < 0),
        price_removed=round(sum(-c.machines * c.price for c in changes if c.machines < 0), 6),
        median_seconds_to_decide=statistics.median(times) if times else None,
        mean_price=round(statistics.fmean([standing.price for _, standing in spans], weights), 6),
        mean_pending=round(statistics.fmean([standing.pending for _, standing in spans], weights), 3),
        last=spans[-1][1],
    )


def format_changes(changes: Mapping[str, SizeChange]) -> str:
    return ", ".join(f"{pool} {change.machines:+}" for pool, change in sorted(changes.items())) or "nothing"


def comparison_text(comparison: Comparison) -> str:
    theirs, ours = comparison.observed, comparison.recommended

    def row(label: str, one: float | None, other: float | None, form: str = "") -> tuple[str, ...]:
        def format_quantity(value: float, sign: str = "") -> str:
            estimated = comparison.prices_estimated
            return format(value, sign + form) if form else price(value, estimated=estimated, sign=sign)

        cells = ["-" if value is None else format_quantity(value) for value in (one, other)]
        return (
            label,
            *cells,
            "" if one is None or other is None or cells[0] == cells[1] else format_quantity(other - one, "+"),
        )

    rows = [
        ("", "OTHER (OBSERVED)", "SHADOWSCALE (ESTIMATED)", "DIFFERENCE"),
        row("Machines added", theirs.machines_added, ours.machines_added, ","),
        row("  their price per hour", theirs.price_added, ours.price_added),
        row("Machines removed", theirs.machines_removed, ours.machines_removed, ","),
        row("  their price per hour", theirs.price_removed, ours.price_removed),
        row("Seconds to decide, median", theirs.median_seconds_to_decide, ours.median_seconds_to_decide, ".1f"),
        row("Price per hour, mean", theirs.mean_price, ours.mean_price),
        row("Pods pending, mean", theirs.mean_pending, ours.mean_pending, ".1f"),
        row("Machines at the end", theirs.last.machines, ours.last.machines, ","),
        row("Price per hour at the end", theirs.last.price, ours.last.price),
        row("Pods pending at the end", theirs.last.pending, ours.last.pending, ","),
    ]
    shown = [
        (
            *(format_time(e.start), e.direction, format_changes(e.observed.changes)),
            format_changes(e.recommended.changes) if e.comparable else "(had not planned yet; not counted)",
        )
        for e in comparison.episodes[-_MOST_EPISODES:]
    ]
    earlier = len(comparison.episodes) - len(shown)
    span = f"{format_time(comparison.start)} to {format_time(comparison.end)}"
    watched = format_duration(comparison.seconds_watched)
    return paragraphs(
        [f"{span}: {count(len(comparison.episodes), 'episode')} in {watched} watched"],
        columns(rows, (1, 2, 3)),
        columns([("EPISODE", "NEED", "OTHER", "SHADOWSCALE"), *shown]) if shown else [],
        [f"... and {earlier:,} earlier (see -o json)"] if earlier else [],
        [
            "Observed: every change of a pool's size, whoever made it; the pending pods; and both times to decide,",
            "counted from a pod's refusal, which Kubernetes stamps to the second.",
            "Estimated: all else under shadowscale. No plan was applied, and each starts from the cluster as the other",
            "left it. Its pending pods are those that fit nowhere; the other's include those awaiting a machine.",
            *(["~ marks prices guessed from machine size. Pass --prices to `run`."] * comparison.prices_estimated),
        ],
    )
