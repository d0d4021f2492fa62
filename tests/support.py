"""Helpers for tests on the sandbox."""

import asyncio
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from autoscaler.sandbox.daemon_process import SHADOWSCALE
from autoscaler.sandbox.waiting import eventually
from autoscaler.virtual.loop import VirtualLoop
from autoscaler.virtual.objects import name_of
from tests import forks

__all__ = ["SHADOWSCALE", "eventually", "name_of"]  # Passed on, so that tests need one import.

ROOT = Path(__file__).parent.parent


async def settled(sandbox):
    """Waits until the stand-ins have heard of every change, and have nothing left to do about it."""
    looks = []

    async def is_unchanged():
        versions = []
        for store in sandbox.world.stores:
            source = store.watch.source
            for obj in await source.client.list(source.kind, source.namespace):
                versions.append(obj["metadata"]["resourceVersion"])
                await store.watch.caught_up(versions[-1])
        looks.append(versions if all(step.is_idle for step in sandbox.steps.all) else None)
        return looks[-2:] == [versions, versions]

    await eventually(is_unchanged, "the stand-ins to settle")


def sample(cases, *, quick):
    """For `parametrize`. The cases at the positions `quick` always run, and the others are marked `exhaustive`."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    assert quick and max(quick) < len(cases)
    return [pytest.param(*case, marks=() if at in quick else pytest.mark.exhaustive) for at, case in enumerate(cases)]


def require(program, purpose):
    """Skip the rest of the test without a program that pip cannot install. CI must have it."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program} on PATH {purpose}")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


async def execute(*argv, env=None, stdin=None, cwd=None, timeout=240):
    """Run a program to its end, without blocking the sandbox. `env` adds to our environment."""
    settings = {"env": os.environ | (env or {}), "input": stdin or "", "cwd": cwd, "timeout": timeout}
    argv = list(map(str, argv))
    if forks.is_shadowscale(argv):
        return await asyncio.to_thread(forks.run, argv, **settings)
    return await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, **settings)


async def kubectl(sandbox, *args, stdin=None, control=False):
    """kubectl's output. It must succeed."""
    server = sandbox.plane.control if control else sandbox.plane.target
    flags = f"--kubeconfig={server.kubeconfig}", f"--cache-dir={server.folder / 'cache'}"
    done = await execute(sandbox.plane.kubectl, *flags, *args, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def shadowscale(sandbox, *args, **settings):
    """Run one of our commands on the sandbox, as its administrator."""
    plane = sandbox.plane
    flags = f"--target-kubeconfig={plane.target.kubeconfig}", f"--control-kubeconfig={plane.control.kubeconfig}"
    return await execute(*SHADOWSCALE, *args, *flags, f"--namespace={sandbox.namespace}", **settings)


def virtual_loop():
    return VirtualLoop(time.time())


def is_virtual_case(item):
    return hasattr(item, "callspec") and any(value is virtual_loop for value in item.callspec.params.values())
