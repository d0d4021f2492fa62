"""Runs an async test in virtual time."""

import asyncio
import functools
import inspect

from autoscaler.daemon.settings import Settings
from autoscaler.kube.lease import LeaseSettings
from autoscaler.model.timing import Timing
from autoscaler.sandbox.replica import Replica
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import is_virtual, run
from autoscaler.virtual.plane import VirtualControlPlane

MINUTE, HOUR, DAY = 60, 3600, 86400
GARDENERS_TIMERS = Timing(unneeded_time=30 * MINUTE, delay_after_add=HOUR)


def in_virtual_time(test):
    """A decorator. An argument named `sandbox` gets an in-memory one; the others are pytest's, and not async."""
    signature = inspect.signature(test)

    async def with_sandbox(**arguments):
        async with VirtualControlPlane() as plane, Sandbox(plane) as sandbox:
            await test(sandbox=sandbox, **arguments)
            assert not [crash for step in sandbox.steps.all for crash in step.crashes]

    @functools.wraps(test)
    def wrapper(**arguments):
        run((with_sandbox if "sandbox" in signature.parameters else test)(**arguments))

    others = [parameter for parameter in signature.parameters.values() if parameter.name != "sandbox"]
    wrapper.__signature__ = signature.replace(parameters=others)
    return wrapper


def quiet_replica(sandbox, **settings):
    """Without the frequent writes that would take most of the time of a test that lasts for hours."""
    lease = LeaseSettings(duration=600, renew_deadline=400, retry_period=100)
    return Replica(sandbox.plane, sandbox.namespace, Settings(lease=lease, status_config_map="", **settings))


async def throughout(seconds, check):
    """Asserts that `check` is true now, and at each of a hundred steps through that much virtual time."""
    assert is_virtual()
    assert check()
    for step in range(1, 101):
        await asyncio.sleep(seconds / 100)
        assert check(), f"after {seconds * step / 100:.0f} s"
