"""The daemon as a process: its connections, its provider, its HTTP port and its signals."""

import asyncio
import gc
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace

import structlog

from autoscaler.daemon.daemon import Daemon
from autoscaler.daemon.port import listening
from autoscaler.daemon.routes import make_app, starting_app
from autoscaler.daemon.settings import Settings
from autoscaler.kube.cache import ClusterCache
from autoscaler.kube.client import Client
from autoscaler.kube.sources import connect
from autoscaler.model.clock import Clock
from autoscaler.model.errors import ClusterError
from autoscaler.planning.planner import Planner
from autoscaler.planning.planners import Planners
from autoscaler.providers.installation import Installation, find_installation
from autoscaler.providers.protocol import DaemonProvider
from autoscaler.reporting import logs
from autoscaler.version import VERSION

_log = structlog.get_logger()


async def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT."""
    logs.configure(settings.log_level)
    _log.info("starting", version=VERSION)
    sys.setswitchinterval(0.001)  # Each step of a request would else wait 5 ms for a planner's thread.
    # Python's default looks for cycles after every 700 new objects, and one watch event can make that many.
    gc.freeze()
    gc.set_threshold(20_000)
    work = asyncio.create_task(_serve(settings), name="daemon")
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


async def _serve(settings: Settings) -> None:
    clock = Clock()
    async with (
        connect(settings.target_kubeconfig, settings.control_kubeconfig, settings.namespace) as clients,
        Planner(settings.options) as main,
        Planner(settings.options) as spare,
    ):
        target, control, namespace = clients
        installation = await _wait_for_installation(settings, control, namespace)
        async with open_daemon(settings, clock, target, installation, Planners(clock, main, spare)) as daemon:
            daemon.journal.subscribe(logs.JournalLog())
            async with listening(make_app(daemon), settings.address) as address:
                _log.info("listening", address=address, recommend_only=settings.recommend_only)
                await daemon.run()


async def _wait_for_installation(settings: Settings, control: Client, namespace: str) -> Installation:
    """While the control cluster does not answer, the probes do: we are alive, and not ready."""
    problems: list[str] = []
    async with AsyncExitStack() as stack:
        while True:
            try:
                return await find_installation(control, namespace, settings.options)
            except ClusterError as error:
                if not problems:
                    await stack.enter_async_context(listening(starting_app(problems), settings.address))
                if problems != [problem := f"looking for the provider: {error}"]:
                    _log.warning("cannot find out the provider", cause=str(error))
                problems[:] = [problem]
            await asyncio.sleep(1)


@asynccontextmanager
async def open_daemon(
    settings: Settings, clock: Clock, target: Client, installation: Installation, planners: Planners
) -> AsyncIterator[Daemon]:
    """A daemon whose caches are filling. This is the only place where the daemon learns of its provider."""
    settings, control = replace(settings, options=installation.options), installation.control
    provider_settings = replace(settings.provider, records_removals=settings.timing.delay_after_delete > 0)
    async with (
        ClusterCache(target, control, installation.namespace, installation.api, clock) as cache,
        installation.following_rights(cache, assumed=settings.recommend_only) as no_right,
    ):

        def open_provider(stack: ExitStack) -> DaemonProvider:
            provider = installation.open(provider_settings, cache, clock, no_right)
            stack.callback(cache.subscribe(provider.notice))
            return provider

        yield Daemon(
            settings=settings,
            clock=clock,
            target=target,
            control=control,
            cache=cache,
            planners=planners,
            open_provider=open_provider,
        )
