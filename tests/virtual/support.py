"""Runs an async test in virtual time."""

import functools
import inspect

from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.loop import run
from autoscaler.virtual.plane import VirtualControlPlane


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
