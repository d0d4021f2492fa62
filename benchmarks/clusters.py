"""A sandbox and a daemon that last for one measurement."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.sandbox import Sandbox


@asynccontextmanager
async def fresh_sandbox(**settings):
    with tempfile.TemporaryDirectory() as folder:
        async with ControlPlane(Path(folder), **settings) as plane, Sandbox(plane) as sandbox:
            yield sandbox


@asynccontextmanager
async def running_daemon(sandbox, *flags, **settings):
    daemon = DaemonProcess.run(sandbox, *flags, **settings)
    try:
        await daemon.wait_until_ready()
        yield daemon
        daemon.check()
    finally:
        daemon.kill()
