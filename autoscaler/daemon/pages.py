"""The read-only routes: the report page, the current plan, and the decision log."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from autoscaler.controllers.context import Context
from autoscaler.controllers.journal import Planned
from autoscaler.daemon.decisions import DecisionLog
from autoscaler.daemon.recommend import Recorder
from autoscaler.daemon.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.reporting.page import page

PLAN_LIFETIME = 60.0
_PLANNING = ("advising", "growing", "shrinking")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def install(context: Context, settings: Settings, app: web.Application) -> None:
    log = DecisionLog(settings.state_dir)
    context.journal.subscribe(log.note)
    drawing = asyncio.Lock()  # A large page takes seconds, and many at once would starve the planner.

    async def report(_: web.Request) -> web.Response:
        async with drawing:
            latest = _latest(context)
            notes = ["Recommend-only: nothing on this page is applied."] * settings.recommend_only
            notes += [f"{name}: {message}" for name, message in context.brakes.items()]
            body = await asyncio.to_thread(page, latest.plan, latest.snapshot, latest.pools, notes, list(log.recent))
        return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)

    async def plan(_: web.Request) -> web.Response:
        latest = _latest(context)
        left = PLAN_LIFETIME - _doubted_for(context)
        if left <= 0 or context.cache.problems():
            raise web.HTTPServiceUnavailable(text="the last plan has expired; see /healthz and the log\n")
        times = {"takenAt": format_time(latest.snapshot.taken_at), "expires": format_time(time.time() + left)}
        body = msgspec.json.encode(msgspec.to_builtins(latest.plan) | times)
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    async def decisions(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(log.everything)
        return web.Response(body=body, content_type="application/jsonl", headers=_HEADERS)

    async def recording(_: web.Application) -> AsyncIterator[None]:
        log.record("Started", "recording began")
        beating = asyncio.create_task(_keep_beating(Recorder(context, log)), name="heartbeat")
        yield
        beating.cancel()
        log.record("Stopped", "recording ended")

    app.add_routes([web.get("/", report), web.get("/plan", plan), web.get("/decisions", decisions)])
    if settings.recommend_only:
        app.cleanup_ctx.append(recording)


def _latest(context: Context) -> Planned:
    if context.latest is None:
        raise web.HTTPServiceUnavailable(text="no plan yet: this replica is starting, or is not the leader\n")
    return context.latest


def _doubted_for(context: Context) -> float:
    """A plan is made again only after a change, so it holds until a round is under way or has failed."""
    unfinished = (*context.busy_since.items(), *context.failing_since.items())
    return max((time.monotonic() - since for name, since in unfinished if name.startswith(_PLANNING)), default=0.0)


async def _keep_beating(recorder: Recorder) -> None:
    while True:
        await asyncio.sleep(30)
        recorder.beat()
