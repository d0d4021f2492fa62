"""Lets a test that was written for the real control plane and a daemon's process run in virtual time."""

import io
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stderr
from unittest.mock import patch

import structlog
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from autoscaler.cli.main import app
from autoscaler.daemon.routes import make_app
from autoscaler.reporting import logs
from autoscaler.sandbox.replica import Replica


class VirtualDaemon:
    """The log and the routes of a `DaemonProcess`. All daemons of one test share their log."""

    def __init__(self, replica, log):
        self._log, self._app = log, make_app(replica.daemon)
        replica.daemon.journal.subscribe(logs.JournalLog())

    @property
    def log(self):
        return self._log.getvalue()

    async def get(self, path):
        request = make_mocked_request("GET", path, app=self._app)
        try:
            response = await (await self._app.router.resolve(request)).handler(request)
        except web.HTTPException as refusal:
            response = refusal
        return response.status, response.body.decode()


def _settings_from(flags):
    with patch("autoscaler.cli.run.start") as start:
        app(["run", *flags], standalone_mode=False)
    return start.call_args.args[0]


@asynccontextmanager
async def virtual_daemons(sandbox):
    """Gives the counterpart of the fixture `start_daemon`."""
    log, before = io.StringIO(), structlog.get_config()

    async def start(*flags):
        settings = _settings_from(flags)
        with redirect_stderr(log):
            logs.configure(settings.log_level)
        replica = await replicas.enter_async_context(Replica(sandbox.plane, sandbox.namespace, settings))
        return VirtualDaemon(replica, log)

    try:
        async with AsyncExitStack() as replicas:
            yield start
    finally:
        structlog.configure(**before)
        print(log.getvalue()[-12000:])
