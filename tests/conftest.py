"""Fixtures for tests on the sandbox. Each worker starts one control plane, and empties it before every test."""

import asyncio
import contextlib
import gc
import os
import zlib

import pytest

from autoscaler.sandbox.clusterapi.sandbox import ClusterApiSandbox
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.crds import cluster_api_definitions
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.world import Pace
from autoscaler.virtual.loop import is_virtual
from autoscaler.virtual.plane import VirtualControlPlane
from benchmarks.relay import Relay
from tests.forks import ForkedDaemon
from tests.shared_plane import SharedPlane
from tests.support import is_virtual_case, virtual_loop
from tests.virtual.daemons import virtual_daemons

# A test that asks for a Kubernetes version that does not exist should not ask the internet.
os.environ["SHADOWSCALE_RELEASES"] = "off"
# Several control planes share the cores, and need less CPU with one thread each and more memory.
os.environ |= {"GOGC": "300", "GOMAXPROCS": "1"}
gc.set_threshold(20_000)  # As in the daemon, whose code runs in this process in virtual time.


def pytest_asyncio_loop_factories(item):
    if item.get_closest_marker("only_virtual"):
        return {"virtual": virtual_loop}
    if item.get_closest_marker("or_virtual"):
        return {"real": asyncio.new_event_loop, "virtual": virtual_loop}
    return {"real": asyncio.new_event_loop}


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    _choose_virtual_cases(config, items)
    yield  # pytest deselects by -m and -k here.
    if hasattr(config, "workerinput"):
        # Files in a fixed but mixed order, so that tests that mostly wait run beside tests that only compute.
        items.sort(key=lambda item: zlib.crc32(item.nodeid.partition("::")[0].encode()))
        _start_with_long_tests(items, config.workerinput["workercount"])


def _choose_virtual_cases(config, items):
    """Of a test marked `or_virtual`, the cases that are `exhaustive` on the real control plane run in virtual time."""
    needless = {
        item
        for item in filter(is_virtual_case, items)
        if not (item.get_closest_marker("exhaustive") or item.get_closest_marker("only_virtual"))
    }
    config.hook.pytest_deselected(items=list(needless))
    items[:] = [item for item in items if item not in needless]
    for item in filter(is_virtual_case, items):
        item.own_markers = [marker for marker in item.own_markers if marker.name != "exhaustive"]


def _start_with_long_tests(items, workers):
    """Each worker gets an equal stretch of the list. A long test that came last would leave a core idle."""
    long = [item for item in items if item.get_closest_marker("long")]
    others = [item for item in items if not item.get_closest_marker("long")]
    ordered = []
    for worker in range(workers):
        stretch = (len(items) - len(ordered)) // (workers - worker)
        first = long[worker::workers]
        rest = max(0, stretch - len(first))
        ordered += first + others[:rest]
        del others[:rest]
    items[:] = ordered + others


@contextlib.asynccontextmanager
async def _virtual_sandbox():
    async with VirtualControlPlane() as plane, Sandbox(plane, timing=Pace()) as sandbox:
        yield sandbox


def _shared(folder, make_sandbox=Sandbox, **settings):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stack = contextlib.AsyncExitStack()
        yield SharedPlane(runner.run(stack.enter_async_context(ControlPlane(folder, **settings))), make_sandbox)
        runner.run(stack.aclose())


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("plane"))


@pytest.fixture(scope="module")
def shared_split_plane(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("split"), split=True)


@pytest.fixture(scope="module")
def shared_cluster_api_plane(tmp_path_factory):
    """A management cluster and a workload cluster."""
    folder, definitions = tmp_path_factory.mktemp("clusterapi"), cluster_api_definitions()
    yield from _shared(folder, ClusterApiSandbox, split=True, definitions=definitions)


@pytest.fixture
def open_sandbox(request):
    return _virtual_sandbox if is_virtual_case(request.node) else request.getfixturevalue("shared_plane").sandbox


@pytest.fixture
async def sandbox(open_sandbox):
    """An empty cluster with MCM running in it."""
    async with open_sandbox() as sandbox:
        yield sandbox
        assert not [crash for step in sandbox.steps.all for crash in step.crashes]


@pytest.fixture
async def split_sandbox(shared_split_plane):
    """The same with MCM's objects in a second API server."""
    async with shared_split_plane.sandbox() as sandbox:
        yield sandbox
        assert not [crash for step in sandbox.steps.all for crash in step.crashes]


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
async def start_daemon(sandbox, daemons):
    """`await start_daemon("--flag=value", ...)` runs `shadowscale run` on the `sandbox`, until it is ready."""

    async def start(*flags, wait=True, **settings):
        daemons.append(daemon := ForkedDaemon.run(sandbox, *flags, **settings))
        if wait:
            await daemon.wait_until_ready()
        return daemon

    if is_virtual():
        async with virtual_daemons(sandbox) as start_virtual:
            yield start_virtual
    else:
        yield start
