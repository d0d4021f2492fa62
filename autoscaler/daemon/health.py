"""The probes. Liveness fails only for what a restart may cure; a standby is as live and ready as the leader."""

import time

from aiohttp import web

from autoscaler.controllers.context import Context
from autoscaler.daemon.settings import Settings


def install(context: Context, settings: Settings, app: web.Application) -> None:
    started = time.monotonic()

    async def live(_: web.Request) -> web.Response:
        now = time.monotonic()
        stuck = [name for name, since in context.busy_since.items() if now - since > settings.max_inactivity]
        failing = [name for name, since in context.failing_since.items() if now - since > settings.max_failing_time]
        problems = [f"{name} is stuck" for name in stuck] + [f"{name} keeps failing" for name in failing]
        if min(context.cache.stale_for, now - started) > settings.max_failing_time:
            problems += _cut_off(context)
        return _answer(problems)

    async def ready(_: web.Request) -> web.Response:
        # Once synced it stays ready: taking it out of its Service would hide the metrics of an outage.
        synced = all(watch.synced.is_set() for watch in context.cache.watches.values())
        return _answer([] if synced else _cut_off(context))

    # The last is where cluster-autoscaler's probes point.
    app.add_routes([web.get("/readyz", ready), web.get("/healthz", live), web.get("/health-check", live)])


def _cut_off(context: Context) -> list[str]:
    return [f"watch of {kind.plural}: {problem}" for kind, problem in context.cache.problems().items()]


def _answer(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
