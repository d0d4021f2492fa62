"""Gathers what one term of the daemon knows into an Overview."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from autoscaler.controllers.disruption.drains import DrainsView
from autoscaler.controllers.disruption.waits import waits_for
from autoscaler.daemon.settings import Settings
from autoscaler.model.clock import Clock
from autoscaler.model.options import Options
from autoscaler.model.plan import Cost
from autoscaler.model.pools import MachineState
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration, format_time, parse_duration
from autoscaler.model.timing import Timing
from autoscaler.model.words import count
from autoscaler.planning.state.commitments import hourly_price
from autoscaler.providers.protocol import DaemonProvider, Inventory
from autoscaler.providers.state import ProviderSettings
from autoscaler.reporting import overview
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.health import Brakes, Features
from autoscaler.runtime.plans import LatestPlans
from autoscaler.settings.flags import DAEMON_TIMERS
from autoscaler.settings.keys import KEYS
from autoscaler.version import VERSION

_MOST_ENTRIES = 20
_MOST_CHARACTERS = 400


@dataclass(frozen=True, kw_only=True)
class Overviews:
    identity: str
    flags: Settings
    settings: CurrentSettings
    clock: Clock
    live: Snapshot
    provider: DaemonProvider
    plans: LatestPlans
    drains: DrainsView
    brakes: Brakes
    features: Features

    def __call__(self) -> overview.Overview:
        options, planned, inventory = self.settings.options, self.plans.published, self.provider.inventory()
        off = [f"a permission is missing for {feature}" for feature in sorted(self.features.off)]
        stop = [options.no_removals.message] if options.no_removals and not options.unreadable_rule else []
        lists: dict[str, Any] = {
            "cautions": [_short(text) for text in dict.fromkeys([*options.cautions, *stop, *off])],
            "pending": self._pending(),
            "arriving": list(_arriving(inventory)),
            "backoffs": list(_stopped(inventory)),
            "drains": list(self._drains()),
        }
        return overview.Overview(
            version=overview.OVERVIEW_VERSION,
            at=format_time(self.clock.now()),
            release=VERSION,
            leader=self.identity,
            lease=f"{self.flags.lease.namespace}/{self.flags.lease.name}" if self.identity else "",
            recommend_only=self.flags.recommend_only,
            paused=options.paused.value,
            brakes={name: _short(message) for name, message in self.brakes.on.items()},
            price=_price(inventory, planned.plan.cost) if planned else None,
            unneeded_nodes=len(planned.unneeded) if planned else 0,
            settings=list(_changed_settings(options, self.settings.timing, self.flags.provider)),
            omitted={name: len(each) - _MOST_ENTRIES for name, each in lists.items() if len(each) > _MOST_ENTRIES},
            **{name: each[:_MOST_ENTRIES] for name, each in lists.items()},
        )

    def _pending(self) -> list[overview.PendingPods]:
        if not (planned := self.plans.published):
            return []
        plan, groups = planned.plan, defaultdict[tuple[str, str], list[str]](list)
        for key, why in plan.unplaced.items():
            groups[why.reason.value, _short(why.message)].append(key)
        coming = plan.arriving | {purchase.node: purchase.pool for purchase in plan.create}
        for key, node in plan.placements.items():
            cause = (
                ("MachineOnItsWay", f"in pool {coming[node]}") if node in coming else ("HasRoom", "on a running node")
            )
            groups[cause].append(key)
        found = []
        for (reason, message), keys in groups.items():
            if keys := [key for key in keys if (pod := self.live.pods.get(key)) and pod.is_pending]:
                found.append(overview.PendingPods(reason=reason, message=message, count=len(keys), examples=keys[:3]))
        return sorted(found, key=lambda each: -each.count)

    def _drains(self) -> Iterator[overview.DrainUnderWay]:
        for node, drain in sorted(self.drains().by_node().items()):
            yield overview.DrainUnderWay(
                node=node, phase=drain.phase, waits_for=_short(waits_for(drain, node, self.live))
            )


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."


def _price(inventory: Inventory, cost: Cost) -> overview.HourlyPrice:
    current = round(hourly_price(inventory.pools.values(), Counter()), 6)
    return overview.HourlyPrice(current=current, planned=cost.after, bound=cost.bound, estimated=cost.estimated)


def _arriving(inventory: Inventory) -> Iterator[overview.ComingMachines]:
    for name, pool in inventory.pools.items():
        states = Counter(machine.state for machine in pool.machines)
        unmade = max(0, pool.size - states.total() + states[MachineState.LEAVING])
        if coming := states[MachineState.ARRIVING] + unmade:
            grown = inventory.status[name].state.grown if inventory.status[name].state.orders else 0
            yield overview.ComingMachines(pool=name, count=coming, since=format_time(grown) if grown else None)


def _stopped(inventory: Inventory) -> Iterator[overview.StoppedPool]:
    for name, pool in inventory.pools.items():
        for why in dict.fromkeys(filter(None, (pool.no_growth, inventory.status[name].no_drain))):
            code = pool.backoff_code if why == pool.no_growth else ""
            yield overview.StoppedPool(pool=name, reason=why.reason.value, code=code, message=_short(why.message))


def _changed_settings(
    options: Options, timing: Timing, provider: ProviderSettings
) -> Iterator[overview.ChangedSetting]:
    """Those that the ConfigMap sets, or that differ from their defaults."""
    groups = {"options": (options, Options()), "timing": (timing, Timing()), "provider": (provider, ProviderSettings())}
    for key, flag in (KEYS | DAEMON_TIMERS).items():
        if flag.group in groups and key != "ignore-taint":  # That is another name of `startup-taint`.
            value, default = (getattr(each, flag.field) for each in groups[flag.group])
            if value != default or key in options.sources:
                text = _duration(value) if flag.read is parse_duration and value is not None else _spelt(value)
                shown = count(len(value), "price") if key == "prices" else text
                source = options.source(key).removeprefix(f"{key} in ")
                yield overview.ChangedSetting(key=key, value=_short(shown), source=source)
    others = {
        "nodes": options.pool_limits and count(len(options.pool_limits), "pool"),
        "catalogue": options.catalogue and options.catalogue.name,
        "scheduler-config": options.scheduler_config,
    }
    for key, given in others.items():
        if given:
            yield overview.ChangedSetting(key=key, value=_short(str(given)), source=f"--{key}")


def _duration(seconds: float) -> str:
    return f"{seconds:g}s" if seconds % 1 else format_duration(seconds)


def _spelt(value: object) -> str:
    """As a flag takes it."""
    if isinstance(value, dict):
        return ",".join(f"{name}:{_spelt(each)}" for name, each in list(value.items())[:_MOST_ENTRIES])
    if isinstance(value, tuple):
        return (":" if value and isinstance(value[0], int) else ",").join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else f"{value:g}" if isinstance(value, float) else str(value)
