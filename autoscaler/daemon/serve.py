"""The daemon's life: serve HTTP, fill the caches, and run the controllers for as long as it leads."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

import structlog
from aiohttp import web

from autoscaler.controllers import advising, events, reservations, scaling, status
from autoscaler.controllers.context import Context, Controller
from autoscaler.controllers.journal import Errored, Leading
from autoscaler.daemon import health, logs, metrics, pages
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.election import Election
from autoscaler.kube.sources import connect
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.planning.planner import Planner
from autoscaler.providers.mcm.provider import McmProvider

_log = structlog.get_logger()

CONTROLLERS: dict[str, Controller] = {
    "events": events.run,
    "scaling": scaling.run,
    "reservations": reservations.run,
    "status": status.run,
}
# Each adds routes or subscribes to the journal, on every replica and in every mode.
_OBSERVERS = (health.install, metrics.install, pages.install)

_WITHOUT = {
    kinds.DEPLOYMENT: "pausing while MCM is down, and reading its release",
    kinds.CONFIG_MAP: "pool priorities from the priority expander's ConfigMap",
    kinds.LIMIT_RANGE: "default requests for daemons that have no pod yet",
    kinds.PRIORITY_CLASS: "priorities of daemons and reservations that have no pod yet",
    kinds.RUNTIME_CLASS: "overhead of daemons and reservations that have no pod yet",
    kinds.RESERVATION: "reservations",
    kinds.KOORDINATOR_RESERVATION: "counting Koordinator's reservations",
}


async def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT."""
    logs.configure(settings.log_level)
    sys.setswitchinterval(0.001)  # Each step of a request would else wait 5 ms for a planner's thread.
    work = asyncio.create_task(_serve(settings), name="daemon")
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


async def _serve(settings: Settings) -> None:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        target, control, namespace = await enter(
            connect(settings.target_kubeconfig, settings.control_kubeconfig, settings.namespace)
        )
        cache = await enter(ClusterCache(target, control, namespace))
        terms = replace(settings.terms, records_removals=settings.timing.delay_after_delete > 0)
        context = Context(
            options=settings.options,
            timing=settings.timing,
            target=target,
            cache=cache,
            provider=McmProvider(control, namespace, settings.options, terms, cache=cache),
            planner=await enter(Planner(settings.options)),
            quick_planner=await enter(Planner(settings.options)),
            status_config_map=settings.status_config_map,
        )
        context.journal.subscribe(logs.JournalLog())
        await enter(_listening(context, settings))
        await cache.wait_synced()
        _name_missing_features(context)
        if settings.recommend_only:
            target.write_guard = control.write_guard = _refuse_writes
            await _supervise(context, "advising", advising.run)
        else:
            election = Election(await enter(target.twin()), settings.lease)
            target.write_guard = control.write_guard = election.fence
            stack.push_async_callback(election.resign)
            while True:
                await election.win(lambda: context.brake("OtherAutoscaler", election.rival))
                await _lead(context, election, CONTROLLERS)


def _refuse_writes() -> None:
    raise ClusterError("the write was not sent: --recommend-only changes nothing")


def feature_of(kind: kinds.Kind) -> str:
    """What is off when that kind may not be read."""
    return _WITHOUT.get(kind, f"scheduling rules that read {kind.plural}")


def _name_missing_features(context: Context) -> None:
    for kind in sorted(context.cache.live.unreadable, key=lambda kind: kind.plural):
        resource = f"{kind.plural}.{kind.group}".rstrip(".")
        context.disable(feature_of(kind), f"may not watch {resource}")


@asynccontextmanager
async def _listening(context: Context, settings: Settings) -> AsyncIterator[None]:
    host, colon, port = settings.address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"--address: {settings.address!r} is not HOST:PORT (such as 127.0.0.1:8085 or :8085)")
    app = web.Application()
    for install in _OBSERVERS:
        install(context, settings, app)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except OSError as error:
            raise InputError(f"--address: cannot listen on {settings.address}: {error.strerror}") from None
        _log.info("listening", address=f"{host}:{runner.addresses[0][1]}", recommend_only=settings.recommend_only)
        yield
    finally:
        await runner.cleanup()


async def _lead(context: Context, election: Election, controllers: Mapping[str, Controller]) -> None:
    context.leader = True
    context.journal.record(Leading(leader=True))
    tasks = {asyncio.create_task(_supervise(context, name, run), name=name) for name, run in controllers.items()}
    try:
        await election.hold()
    finally:
        with context.attempt("stopping"):
            # Again and again: a cancellation can be swallowed when it meets a timeout, as after a long freeze.
            while tasks := {task for task in tasks if task.cancel()}:
                await asyncio.wait(tasks, timeout=0.5)
        context.leader, context.latest = False, None
        context.failing_since.clear()
        context.journal.record(Leading(leader=False))


async def _supervise(context: Context, name: str, run: Controller) -> None:
    """One controller's bug must not stop the others."""
    while True:
        _log.info("controller started", controller=name)
        try:
            return await run(context)
        except Exception as error:
            context.journal.record(Errored(activity=name, error=error))
        await asyncio.sleep(5)
