"""Fixtures for tests on the sandbox. Each worker starts one control plane, and empties it before every test."""

import asyncio
import contextlib
import gc
import os

import pytest

from autoscaler.sandbox.control_plane import ControlPlane
from benchmarks.relay import Relay
from tests.forks import ForkedDaemon
from tests.shared_plane import SharedPlane

# A test that asks for a Kubernetes version that does not exist should not ask the internet.
os.environ["SHADOWSCALE_RELEASES"] = "off"
# Four control planes share the cores, and need less CPU with one thread each and more memory.
os.environ |= {"GOGC": "300", "GOMAXPROCS": "1"}
gc.set_threshold(20_000)  # As in the daemon, whose code runs in this process in virtual time.


def _shared(folder, **settings):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stack = contextlib.AsyncExitStack()
        yield SharedPlane(runner.run(stack.enter_async_context(ControlPlane(folder, **settings))))
        runner.run(stack.aclose())


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("plane"))


@pytest.fixture(scope="module")
def shared_split_plane(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("split"), split=True)


@pytest.fixture
async def sandbox(shared_plane):
    """An empty cluster with MCM running in it."""
    async with shared_plane.sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def split_sandbox(shared_split_plane):
    """The same with MCM's objects in a second API server."""
    async with shared_split_plane.sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def relay(sandbox):
    async with Relay(sandbox.plane.target) as relay:
        yield relay


@pytest.fixture
def daemons():
    """Daemons put in this list are killed after the test, and their logs are shown if it failed."""
    started = []
    yield started
    for daemon in started:
        daemon.kill()
        print(f"--- daemon at {daemon.url}\n{daemon.log[-12000:]}")


@pytest.fixture
def start_daemon(sandbox, daemons):
    """`await start_daemon("--flag=value", ...)` runs `shadowscale run` on the `sandbox`, until it is ready."""

    async def start(*flags, wait=True, **settings):
        daemons.append(daemon := ForkedDaemon.run(sandbox, *flags, **settings))
        if wait:
            await daemon.wait_until_ready()
        return daemon

    return start
