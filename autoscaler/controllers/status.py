"""Keeps cluster-autoscaler's status ConfigMap, in its format. A cluster's users can read it when they cannot see us."""

import asyncio
import re
import time
from collections import Counter
from datetime import UTC, datetime

import yaml

from autoscaler.controllers.census import is_backed_off, is_healthy, take_census
from autoscaler.controllers.context import Context
from autoscaler.controllers.journal import Planned
from autoscaler.kube.client import ApiError
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import CA_PREFIX, CONFIG_MAP, Obj
from autoscaler.model.pools import Pool
from autoscaler.model.times import format_time

_LOOK_EVERY = 2.0
_HEARTBEAT = 60.0

Transitions = dict[tuple[str, str], tuple[str, str]]
"""By pool and condition: the status, and since when it has held."""


async def run(context: Context) -> None:
    if not context.status_config_map:
        return
    transitions: Transitions = {}
    latest: Planned | None = None
    brakes: dict[str, str] = {}
    status: Obj = {"autoscalerStatus": "Initializing"}
    written, written_at = None, 0.0
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        if context.latest and (context.latest is not latest or context.brakes != brakes):
            latest, brakes = context.latest, dict(context.brakes)
            status = _status(context, latest, transitions)
        if status != written or time.monotonic() - written_at > _HEARTBEAT:
            try:
                await _write(context, status)
            except ClusterError as error:
                if isinstance(error, ApiError) and error.status == 403:
                    context.disable("the status ConfigMap", error)
                    await asyncio.sleep(_HEARTBEAT)
                continue
            written, written_at = status, time.monotonic()


def _status(context: Context, planned: Planned, transitions: Transitions) -> Obj:
    census = take_census(planned)

    def conditions(name: str, counts: Counter[str], healthy: bool, unneeded: int, pool: Pool | None = None) -> Obj:
        limits = {"cloudProviderTarget": pool.size, "minSize": pool.min_size, "maxSize": pool.max_size} if pool else {}
        result: Obj = {
            "health": {"status": "Healthy" if healthy else "Unhealthy", "nodeCounts": _node_counts(counts), **limits},
            "scaleUp": _scale_up(counts, pool),
            "scaleDown": {"status": "CandidatesPresent" if unneeded else "NoCandidates", "candidates": unneeded},
        }
        for kind, condition in result.items():
            if transitions.get((name, kind), ("", ""))[0] != condition["status"]:
                transitions[name, kind] = condition["status"], format_time(time.time())
            condition["lastTransitionTime"] = transitions[name, kind][1]
        return result

    groups = []
    for pool in planned.pools:
        counts, unneeded = census.pools[pool.name], sum(m.node in planned.unneeded for m in pool.machines)
        groups.append(
            {"name": pool.name} | conditions(pool.name, counts, is_healthy(counts, context.options), unneeded, pool)
        )
    return {
        "autoscalerStatus": "Running",
        **({"message": "; ".join(context.brakes.values())} if context.brakes else {}),
        "clusterWide": conditions("", census.cluster, "ClusterUnhealthy" not in context.brakes, len(planned.unneeded)),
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
    if pool and pool.no_growth and is_backed_off(pool):
        code = re.search(r"after (\w+):", pool.no_growth.message)
        info = {"errorCode": code[1] if code else "", "errorMessage": pool.no_growth.message}
        return {"status": "Backoff", "backoffInfo": info}
    return {"status": "InProgress" if counts["unregistered"] or counts["notStarted"] else "NoActivity"}


async def _write(context: Context, status: Obj) -> None:
    def probed(value: object) -> object:
        if isinstance(value, dict):
            stamp = {"lastProbeTime": format_time(now.timestamp())} if "lastTransitionTime" in value else {}
            return {key: probed(item) for key, item in value.items()} | stamp
        return list(map(probed, value)) if isinstance(value, list) else value

    now = datetime.now(UTC)
    stamp = now.strftime("%Y-%m-%d %H:%M:%S.%f +0000 UTC")
    namespace, _, name = context.status_config_map.partition("/")
    config_map = {
        "metadata": {"namespace": namespace, "name": name, "annotations": {CA_PREFIX + "last-updated": stamp}},
        "data": {"status": yaml.safe_dump(probed({"time": stamp, **status}), sort_keys=False)},
    }
    try:
        await context.target.update(CONFIG_MAP, config_map)  # Gardener's role may update it, but not patch it.
    except ApiError as error:
        if error.status != 404:
            raise
        await context.target.create(CONFIG_MAP, config_map)
