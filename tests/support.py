"""Helpers for tests on the sandbox."""

import asyncio
import inspect
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from autoscaler.sandbox.daemon_process import SHADOWSCALE
from autoscaler.sandbox.waiting import eventually
from autoscaler.virtual.objects import name_of
from tests import forks

__all__ = ["SHADOWSCALE", "eventually", "name_of"]  # Passed on, so that tests need one import.

ROOT = Path(__file__).parent.parent


async def steadily(check, seconds=2.0):
    """Assert that `check`, which may be async, stays true for a while."""
    deadline = asyncio.get_running_loop().time() + seconds
    while asyncio.get_running_loop().time() < deadline:
        result = check()
        assert await result if inspect.isawaitable(result) else result
        await asyncio.sleep(0.05)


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
