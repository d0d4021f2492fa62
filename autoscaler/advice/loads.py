"""The load that advice is given for: a cluster at one moment, or a history. Each can prove what some pools cost."""

import asyncio
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.advice.families import selected_labels
from autoscaler.advice.result import Proved
from autoscaler.model import kinds
from autoscaler.model.admission import admit
from autoscaler.model.factory.claims import end_pod, unbind_pod
from autoscaler.model.factory.making import typical_pod
from autoscaler.model.kinds import Obj
from autoscaler.model.options import Options
from autoscaler.model.pods import PodTemplate
from autoscaler.model.pools import Pool, machines_by_node
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Pacing, Planner
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.planning.state.relaxation import PodCounts
from autoscaler.replay.player import Trial, play, with_tried_price
from autoscaler.replay.report import HOURS_IN_A_MONTH, summarise
from autoscaler.replay.source import Recording, Warnings
from autoscaler.reporting.history import surroundings
from autoscaler.reporting.history.entries import PodCount, Shape
from autoscaler.settings.exported import without_stops

# At these shares of a history's span its load is sampled. They fall on different times of day.
_MOMENTS = [step * (5**0.5 - 1) / 2 % 1 for step in range(1, 6)]

Progress = Callable[[float], None]
"""Hears the share of the work that is done."""


@dataclass(frozen=True, kw_only=True)
class AdvisedLoad:
    pools: Sequence[Pool]
    """Today's, with the room and the labels that their nodes really have."""
    samples: Sequence[PodCounts]
    """The first is the mean."""
    daemons: Sequence[PodTemplate]
    namespaces: Mapping[str, dict[str, str]]
    partly_empty: float
    """About how many machines' worth of room goes unused, because machines come whole."""
    prove: Callable[[Sequence[Pool] | None, Progress], Proved]
    """With those pools in place of today's, or with today's."""
    method: str
    running_price: float | None = None
    """Per hour. None for a history."""

    @property
    def is_history(self) -> bool:
        return self.running_price is None


def of_cluster(snapshot: Snapshot, pools: Sequence[Pool], options: Options) -> AdvisedLoad:
    """Both sides are planned from nothing. So neither is charged for how the nodes happen to be filled today."""
    options, empty = without_stops(options), _without_machines(snapshot, pools)
    state, daemons = ClusterState(empty, [], options, (), {}), _daemons(snapshot)
    templates = (pod.template for pod in state.pending if not pod.template.is_daemon)
    pods = Counter(each for each in templates if each.priority >= options.expendable_priority)
    selected = selected_labels([*pods, *daemons])

    def as_seen(pool: Pool) -> Pool:
        seen = surroundings.as_seen(pool, surroundings.example_of(pool, snapshot))
        learned = {key: value for key, value in seen.labels.items() if key in selected or value in seen.places}
        return replace(seen, labels=pool.labels | learned, memory=pool.memory, size=pool.size)

    today = list(map(as_seen, pools))

    async def plan(given: Sequence[Pool]) -> Proved:
        async with Planner(options) as planner:
            made = await planner.plan(empty, [replace(each, size=0) for each in given], pacing=Pacing(scale_down=False))
        machines = Counter(purchase.pool for purchase in made.create)
        return Proved(
            cost=made.cost.after * HOURS_IN_A_MONTH,
            pods_without_node=len(made.unplaced) + len(made.unreserved),
            machines=dict(machines),
        )

    return AdvisedLoad(
        pools=[pool for pool in today if not pool.is_offer],
        samples=[pods],
        daemons=daemons,
        namespaces=state.namespaces,
        partly_empty=0.1,
        prove=lambda given, _: asyncio.run(plan(today if given is None else given)),
        method="Each cost is that of a plan which buys machines for all pods anew, and holds for the whole month.",
        running_price=hourly_price(pools, {}),
    )


def _without_machines(snapshot: Snapshot, pools: Sequence[Pool]) -> Snapshot:
    empty, gone = snapshot.copy(), machines_by_node(pools).keys()
    for name in gone:
        empty.discard(kinds.NODE, name)
        empty.discard(kinds.CSI_NODE, name)
    for kind in (kinds.RESOURCE_SLICE, kinds.ATTACHMENT):
        for key, obj in snapshot.of(kind).items():
            if kinds.get_path(obj, "spec", "nodeName") in gone:
                empty.discard(kind, key)
    for pod in snapshot.pods.values():
        if not pod.node or pod.node in gone:
            (end_pod if pod.template.is_daemon or pod.deleted or pod.is_finished else unbind_pod)(empty, pod)
    return empty


def _daemons(snapshot: Snapshot) -> list[PodTemplate]:
    return [typical_pod(snapshot, each) for each in snapshot.workloads[kinds.DAEMON_SET].values()]


def of_history(recording: Recording, trial: Trial, warnings: Warnings) -> AdvisedLoad:
    pools: dict[str, Pool | None] = {}
    objects: dict[str, Obj | None] = {}
    for entry in recording.entries():
        if entry.version:
            pools, objects = dict.fromkeys(pools), {}
        pools |= {name: with_tried_price(each.pool, trial) if each else None for name, each in entry.pools.items()}
        objects |= entry.objects
    pools |= {pool.name: pool for pool in trial.pools}
    limits = trial.settings.options.pool_limits
    today = [
        replace(pool, min_size=limits[name][0], max_size=limits[name][1]) if name in limits else pool
        for name, pool in pools.items()
        if pool
    ]
    surrounding = Snapshot()
    for obj in filter(None, (objects | dict(trial.objects)).values()):
        surrounding.add(obj)

    def prove(given: Sequence[Pool] | None, on_progress: Progress) -> Proved:
        tried = trial if given is None else _in_place_of(pools, given, trial)
        replay = summarise(play(recording, tried, warnings, on_progress), recording, (), ())
        return Proved(
            cost=replay.cost.per_month.total,
            pods_without_node=replay.pods.never_ran,
            machines={name: each.machine_hours * 3600 / replay.seconds for name, each in replay.pools.items()},
            evictions=replay.evictions,
            seconds_waited=replay.pods.seconds_waited,
        )

    return AdvisedLoad(
        pools=today,
        samples=_samples(recording),
        daemons=_daemons(surrounding),
        namespaces={},
        partly_empty=2.0,
        prove=prove,
        method="Each cost is that of a replay of the whole history, scaled to a month.",
    )


def _in_place_of(others: Iterable[str], pools: Sequence[Pool], trial: Trial) -> Trial:
    """As the `replay` command that the advice prints would have it."""
    limits = dict.fromkeys(others, (0, 0)) | {pool.name: (pool.min_size, pool.max_size) for pool in pools}
    options = dataclasses.replace(trial.settings.options, pool_limits=limits, catalogue=None)
    tried = {pool.name: pool for pool in (*trial.pools, *pools)}
    settings = dataclasses.replace(trial.settings, options=options)
    return dataclasses.replace(trial, pools=[tried[name] for name in sorted(tried)], settings=settings)


def _samples(recording: Recording) -> list[PodCounts]:
    """The mean, the peak in cores, and a few moments."""
    span = recording.end - recording.start
    moments = sorted(recording.start + share * span for share in _MOMENTS)
    templates: dict[str, PodTemplate] = {}
    counts: dict[str, PodCount] = {}
    running, mean, peak, samples = (
        Counter[PodTemplate](),
        defaultdict[PodTemplate, float](float),
        Counter[PodTemplate](),
        [],
    )
    cores = most_cores = 0
    for entry in recording.entries():
        while moments and moments[0] < entry.at:
            samples.append(+running)
            del moments[0]
        templates |= {name: _template(shape) for name, shape in entry.shapes.items() if name not in templates}
        gone = dict.fromkeys(counts, PodCount()) if entry.version else {}
        for name, count in (gone | entry.load).items():
            for sign, each in ((-1, counts.pop(name, PodCount())), (1, count)):
                if each.pods and (template := templates.get(each.shape)):
                    running[template] += sign * each.pods
                    mean[template] += sign * each.pods * (recording.end - entry.at) / span
                    cores += sign * each.pods * template.requests.get("cpu", 0)
            if count.pods:
                counts[name] = count
        if cores > most_cores:
            most_cores, peak = cores, +running
    return [{template: max(amount, 1e-6) for template, amount in mean.items()}, peak, *samples]


def _template(shape: Shape) -> PodTemplate:
    return admit(Snapshot(), shape.template, shape.namespace, "sample", None).template
