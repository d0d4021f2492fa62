"""Keeps cluster-autoscaler's status ConfigMap, in its format. A cluster's users can read it when they cannot see us.

It is the only ConfigMap that Gardener's role may update, so our overview and the last good settings are there too.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

import msgspec
import structlog
import yaml

from autoscaler.kube.cache import Change
from autoscaler.kube.client import ApiError, Client
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import CA_PREFIX, CONFIG_MAP, SETTINGS_MAP, Obj, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.times import format_time
from autoscaler.reporting.forbidden import ForbiddenKinds
from autoscaler.reporting.node_counts import count_nodes, is_healthy, shows_backoff
from autoscaler.reporting.overview import OVERVIEW_KEY, Overview
from autoscaler.runtime import journal
from autoscaler.runtime.current import CurrentSettings
from autoscaler.runtime.health import CLUSTER_UNHEALTHY, Brakes, Features
from autoscaler.runtime.journal import Planned
from autoscaler.runtime.plans import LatestPlans
from autoscaler.runtime.runner import Controller
from autoscaler.settings.last_good import LAST_GOOD_KEY, LastGood

_log = structlog.get_logger()
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)  # The one in C is ten times as fast, where it is built.
_FEATURE = "the status ConfigMap"
_DELAY = 2.0
# Cluster-autoscaler writes it once in ten seconds.
_PAUSE = 6.0
_HEARTBEAT = 60.0
_READ_TIME = 5.0

Transitions = dict[tuple[str, str], tuple[str, str]]
"""By pool and condition: the status, and since when it has held."""


class StoredSettings(CurrentSettings, Protocol):
    @property
    def last_good(self) -> LastGood | None: ...

    async def restore(self) -> bool:
        """False while it is unknown what an earlier leader has stored."""


@dataclass(eq=False)
class StatusWriter(Controller):
    activity = "status"
    needs_fresh_cache = False  # A watch that is cut off is just what the status should tell of.

    target: Client
    plans: LatestPlans
    brakes: Brakes
    features: Features
    config_map: str
    """`namespace/name`."""
    settings: StoredSettings
    overview: Callable[[], Overview]
    _transitions: Transitions = field(default_factory=dict)
    _written: tuple[object, float] | None = None
    _stored: LastGood | None = None
    _not_before: float = 0.0
    _problem: str = ""

    def __post_init__(self) -> None:
        self._forbidden = ForbiddenKinds(self.target)

    def notice(self, event: Change | journal.Event) -> None:
        if isinstance(event, Planned | journal.Braked | journal.DrainProgressed | journal.Evicted | journal.Detached):
            self.trigger.fire_in(_DELAY)
        elif isinstance(event, Change) and event.kind is SETTINGS_MAP:
            self.trigger.fire_in(0.1)  # A good value must be stored before a bad edit and a restart can follow it.

    async def reconcile(self, now: float) -> float:
        if not await self.settings.restore():
            return now + _DELAY
        last_good = self.settings.last_good
        is_stored = last_good == self._stored
        if is_stored and now < self._not_before <= now + _PAUSE:
            return self._not_before
        self._not_before = now + _PAUSE if self.plans.published else 0.0
        status: Obj = {"autoscalerStatus": "Initializing"}
        if planned := self.plans.published:
            status = _status(planned, self.brakes.on, self.settings.options, self._transitions, now)
            if forbidden := await self._forbidden.message(planned.snapshot.unreadable, now):
                status["message"] = "; ".join(filter(None, (status.get("message"), forbidden)))
        overview = self.overview()
        news = status, msgspec.structs.replace(overview, at="")
        if is_stored and self._written and news == self._written[0] and now < self._written[1] + _HEARTBEAT:
            return self._written[1] + _HEARTBEAT
        try:
            await _write(self.target, self.config_map, status, overview, last_good, now)
        except ClusterError as error:  # Not raised: a restart would cure nothing, and scaling does not depend on it.
            if isinstance(error, ApiError) and error.status == 403:
                self.features.disable(_FEATURE, error)
                return now + _HEARTBEAT
            if str(error) != self._problem:
                _log.warning("cannot write the status ConfigMap", cause=str(error))
            self._problem = str(error)
            return now + _DELAY
        self.features.enable(_FEATURE)
        self._written, self._stored, self._problem = (news, now), last_good, ""
        return now + _HEARTBEAT


async def read_last_good(target: Client, config_map: str) -> LastGood | None:
    """None if there are none that we can use. Raises ClusterError while that is unknown."""
    namespace, _, name = config_map.partition("/")
    try:
        async with asyncio.timeout(_READ_TIME):
            text = get_path(await target.get(CONFIG_MAP, namespace, name), "data", LAST_GOOD_KEY)
        return LastGood.from_json(text) if text else None
    except TimeoutError:
        raise ClusterError(f"ConfigMap {config_map}: no answer in time") from None
    except (ApiError, InputError) as error:
        if isinstance(error, ApiError) and error.status == 404:
            return None
        if isinstance(error, ApiError) and error.status != 403:
            raise
        _log.warning("cannot read the last good settings", cause=str(error))
        return None


def _status(planned: Planned, brakes: dict[str, str], options: Options, transitions: Transitions, now: float) -> Obj:
    node_counts = count_nodes(planned)

    def conditions(name: str, counts: Counter[str], healthy: bool, unneeded: int, pool: Pool | None = None) -> Obj:
        limits = {"cloudProviderTarget": pool.size, "minSize": pool.min_size, "maxSize": pool.max_size} if pool else {}
        result: Obj = {
            "health": {"status": "Healthy" if healthy else "Unhealthy", "nodeCounts": _node_counts(counts), **limits},
            "scaleUp": _scale_up(counts, pool),
            "scaleDown": {"status": "CandidatesPresent" if unneeded else "NoCandidates", "candidates": unneeded},
        }
        for kind, condition in result.items():
            if transitions.get((name, kind), ("", ""))[0] != condition["status"]:
                transitions[name, kind] = condition["status"], format_time(now)
            condition["lastTransitionTime"] = transitions[name, kind][1]
        return result

    groups = []
    for pool in planned.pools:
        counts, unneeded = node_counts.pools[pool.name], sum(m.node in planned.unneeded for m in pool.machines)
        groups.append({"name": pool.name} | conditions(pool.name, counts, is_healthy(counts, options), unneeded, pool))
    messages = [*brakes.values(), *options.cautions]
    return {
        "autoscalerStatus": "Running",
        **({"message": "; ".join(messages)} if messages else {}),
        "clusterWide": conditions("", node_counts.cluster, CLUSTER_UNHEALTHY not in brakes, len(planned.unneeded)),
        "nodeGroups": groups,
    }


def _node_counts(counts: Counter[str]) -> Obj:
    registered = {state: counts[state] for state in ("ready", "notStarted", "beingDeleted")}
    total = sum(registered.values()) + counts["unready"]
    return {
        "registered": {"total": total, **registered, "unready": {"total": counts["unready"], "resourceUnready": 0}},
        "longUnregistered": counts["longUnregistered"],
        "unregistered": counts["unregistered"],
    }


def _scale_up(counts: Counter[str], pool: Pool | None) -> Obj:
    if pool and pool.no_growth and shows_backoff(pool):
        info = {"errorCode": pool.backoff_code, "errorMessage": pool.no_growth.message}
        return {"status": "Backoff", "backoffInfo": info}
    return {"status": "InProgress" if counts["unregistered"] or counts["notStarted"] else "NoActivity"}


async def _write(
    target: Client, key: str, status: Obj, overview: Overview, last_good: LastGood | None, now: float
) -> None:
    def probed(value: object) -> object:
        if isinstance(value, dict):
            stamp = {"lastProbeTime": format_time(now)} if "lastTransitionTime" in value else {}
            return {key: probed(item) for key, item in value.items()} | stamp
        return list(map(probed, value)) if isinstance(value, list) else value

    stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%d %H:%M:%S.%f +0000 UTC")
    namespace, _, name = key.partition("/")
    data = {"status": yaml.dump(probed({"time": stamp, **status}), Dumper=_DUMPER, sort_keys=False)}
    data[OVERVIEW_KEY] = msgspec.json.encode(overview).decode()
    config_map = {
        "metadata": {"namespace": namespace, "name": name, "annotations": {CA_PREFIX + "last-updated": stamp}},
        "data": data | ({LAST_GOOD_KEY: last_good.to_json()} if last_good else {}),
    }
    try:
        await target.update(CONFIG_MAP, config_map)  # Gardener's role may update it, but not patch it.
    except ApiError as error:
        if error.status != 404:
            raise
        await target.create(CONFIG_MAP, config_map)
