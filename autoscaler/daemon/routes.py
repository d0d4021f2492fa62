"""The read-only routes. A standby serves them too, and is as live and as ready as the leader."""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from autoscaler.controllers.disruption.controller import DisruptionController
from autoscaler.controllers.scaleup.controller import ScaleUpController
from autoscaler.daemon.daemon import Daemon
from autoscaler.daemon.live_page import LivePage
from autoscaler.model.times import format_time
from autoscaler.reporting.decision_log import DecisionLog
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.reporting.metrics import Counters, Gauges
from autoscaler.reporting.recommendations import Recorder
from autoscaler.runtime.journal import Planned
from autoscaler.settings.exported import export

PLAN_LIFETIME = 60.0
_PLANNING = (ScaleUpController.activity, DisruptionController.activity)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
# The other routes show the names, labels and rules of all namespaces.
_FOR_THE_NETWORK = ("/metrics", "/readyz", "/healthz", "/health-check")
# Not all of 127.0.0.0/8: a service mesh's sidecar passes on other hosts' requests from 127.0.0.6.
_LOCALHOST = {"127.0.0.1", "::1"}


def make_app(daemon: Daemon) -> web.Application:
    routes, app = _Routes(daemon), web.Application()
    if not daemon.settings.expose_reports:
        app.middlewares.append(_keep_reports_local)
    app.add_routes(
        [
            web.get("/", routes.page),
            web.get("/status", routes.status),
            web.get("/plan", routes.plan),
            web.get("/decisions", routes.decisions),
            web.get("/history", routes.history),
            web.get("/settings", routes.settings),
            web.get("/metrics", routes.metrics),
            web.get("/readyz", routes.ready),
            web.get("/healthz", routes.live),
            web.get("/health-check", routes.live),  # Where cluster-autoscaler's probes point.
        ]
    )

    async def recording(_: web.Application) -> AsyncIterator[None]:
        recorder = Recorder(daemon.clock, daemon.cache, daemon.plans, daemon.journal, routes.log)
        async with recorder.running():
            yield

    if daemon.settings.recommend_only:
        app.cleanup_ctx.append(recording)
    return app


def starting_app(problems: list[str]) -> web.Application:
    """The probes, for as long as there is no daemon yet. `problems` may change."""

    async def probe(request: web.Request) -> web.Response:
        return _probe([] if request.path in ("/healthz", "/health-check") else problems)

    app = web.Application()
    app.add_routes(web.get(path, probe) for path in _FOR_THE_NETWORK)
    return app


@web.middleware
async def _keep_reports_local(request: web.Request, handler: Handler) -> web.StreamResponse:
    """`kubectl port-forward` connects from inside the pod, so it still gets everything."""
    ends = {request.get_extra_info(end, ("",))[0] for end in ("peername", "sockname")}
    if request.path not in _FOR_THE_NETWORK and not ends <= _LOCALHOST:
        raise web.HTTPForbidden(
            text="this route is only for localhost; use kubectl port-forward, or --expose-reports\n"
        )
    return await handler(request)


class _Routes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._settings, self._started = daemon, daemon.settings, daemon.clock.monotonic()
        self._packing = asyncio.Lock()
        self.log = DecisionLog(daemon.settings.state_dir, clock=daemon.clock)
        self._history = daemon.history = HistoryStore(daemon.settings.state_dir)
        self._page = LivePage(daemon, self.log, self._history)
        counters = Counters(daemon.clock)
        self._registry = counters.registry
        self._registry.register(
            Gauges(
                clock=daemon.clock,
                counters=counters,
                cache=daemon.cache,
                plans=daemon.plans,
                planners=daemon.planners,
                liveness=daemon.liveness,
                brakes=daemon.brakes,
                features=daemon.features,
                options=lambda: daemon.live_settings.options,
                recommend_only=daemon.settings.recommend_only,
            )
        )
        daemon.journal.subscribe(self.log.note)
        daemon.journal.subscribe(counters.note)

    async def page(self, request: web.Request) -> web.Response:
        if "since" in request.query:
            body = await self._page.update(request.query["since"])
            return web.Response(body=body, content_type="application/json", headers=_HEADERS)
        status, body = 200 if self._daemon.plans.published else 503, await self._page.whole()
        return web.Response(status=status, body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)

    async def plan(self, _: web.Request) -> web.Response:
        """A plan is made again only after a change, so it holds until a round is under way or has failed."""
        latest, daemon = self._latest(), self._daemon
        left = PLAN_LIFETIME - daemon.liveness.overdue_for(_PLANNING)
        if left <= 0 or daemon.cache.problems():
            raise web.HTTPServiceUnavailable(text="the last plan has expired; see /healthz and the log\n")
        times = {"takenAt": format_time(latest.snapshot.taken_at), "expires": format_time(daemon.clock.now() + left)}
        body = msgspec.json.encode(msgspec.to_builtins(latest.plan) | times)
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    async def status(self, _: web.Request) -> web.Response:
        if not self._daemon.overview:
            raise web.HTTPServiceUnavailable(text="this replica is starting, or is not the leader\n")
        body = msgspec.json.encode(self._daemon.overview())
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    async def decisions(self, _: web.Request) -> web.Response:
        body = await asyncio.to_thread(self.log.everything)
        return web.Response(body=body, content_type="application/jsonl", headers=_HEADERS)

    async def history(self, _: web.Request) -> web.Response:
        async with self._packing:
            body = await asyncio.to_thread(self._history.everything)
        return web.Response(body=body, content_type="application/gzip", headers=_HEADERS)

    async def settings(self, _: web.Request) -> web.Response:
        live = self._daemon.live_settings
        body = msgspec.json.encode(export(live.options, live.timing, self._settings.provider))
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    async def metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self._registry), headers=headers)

    async def live(self, _: web.Request) -> web.Response:
        """It fails only for what a restart may cure."""
        daemon, settings = self._daemon, self._settings
        problems = daemon.liveness.problems(settings.max_inactivity, settings.max_failing_time)
        if min(daemon.cache.stale_for, daemon.clock.monotonic() - self._started) > settings.max_failing_time:
            problems += self._cut_off()
        return _probe(problems)

    async def ready(self, _: web.Request) -> web.Response:
        """Once synced it stays ready. Taking it out of its Service would hide the metrics of an outage."""
        is_synced = all(watch.synced.is_set() for watch in self._daemon.cache.watches.values())
        return _probe([] if is_synced else self._cut_off())

    def _cut_off(self) -> list[str]:
        return [f"watch of {kind.plural}: {problem}" for kind, problem in self._daemon.cache.problems().items()]

    def _latest(self) -> Planned:
        if self._daemon.plans.published is None:
            raise web.HTTPServiceUnavailable(text="no plan yet: this replica is starting, or is not the leader\n")
        return self._daemon.plans.published


def _probe(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
