"""Helpers for tests on the sandbox."""

import asyncio
import inspect
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from autoscaler.cli.checks.hand_over import POLICY, POLICY_BINDING
from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import Kind
from autoscaler.sandbox import sandbox as box
from autoscaler.sandbox.crds import CRD, DEFINITIONS
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from autoscaler.sandbox.waiting import eventually
from autoscaler.virtual.objects import name_of

__all__ = ["SHADOWSCALE", "eventually", "name_of"]  # Passed on, so that tests need one import.

ROOT = Path(__file__).parent.parent

_ADMISSION = "admissionregistration.k8s.io/v1"
# Owners come before what they would make again.
_EMPTIED = (
    Kind(_ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False),
    Kind(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False),
    *(POLICY_BINDING, POLICY),
    *(kinds.DEPLOYMENT, kinds.DAEMON_SET, kinds.STATEFUL_SET, kinds.JOB, kinds.REPLICATION_CONTROLLER),
    *(kinds.REPLICA_SET, kinds.POD, kinds.NODE, kinds.CSI_NODE, kinds.BUDGET, kinds.SERVICE, kinds.CONFIG_MAP),
    *(kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.ATTACHMENT),
    *(kinds.RESOURCE_CLAIM, kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS),
    *(kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS, kinds.LEASE, kinds.EVENT),
    *(kinds.QUOTA, kinds.NETWORK_POLICY),
    *(box.ROLE, box.ROLE_BINDING, box.CLUSTER_ROLE, box.CLUSTER_ROLE_BINDING, box.SERVICE_ACCOUNT),
    *DEFINITIONS,
    *(*kinds.ASKING_FOR_ROOM, kinds.POD_TEMPLATE, CRD, kinds.NAMESPACE),
)


class SharedPlane:
    """Lends one control plane to many tests, each of which finds it as it was at the start."""

    def __init__(self, plane):
        self.plane = plane
        self._original = {}

    @asynccontextmanager
    async def sandbox(self):
        await self.plane.start_api()
        for server in self.plane.servers:
            async with server.connect() as client:
                if server.name in self._original:
                    await eventually(lambda: _sweep(client, self._original[server.name]), "an empty cluster")  # noqa: B023
                else:
                    self._original[server.name] = {obj["metadata"]["uid"] for _, obj in await _everything(client)}
        async with box.Sandbox(self.plane) as sandbox:
            yield sandbox
            assert not [crash for step in sandbox.steps.all for crash in step.crashes]


async def _everything(client):
    found = []
    for kind in _EMPTIED:
        with suppress(ApiError):  # Not served.
            found += [(kind, obj) for obj in await client.list(kind)]
    return found


def _is_permanent(kind, obj):
    """What the control plane makes for itself, sooner or later, and MCM's namespace."""
    name = name_of(obj)
    return (
        (kind is box.SERVICE_ACCOUNT and name == "default")
        or (kind is kinds.NAMESPACE and name in (box.NAMESPACE, "default", "kube-public", "kube-node-lease"))
        or (kind is kinds.SERVICE and name == "kubernetes")
        or (kind is kinds.LEASE and name.startswith("apiserver-"))
        or (kind is kinds.CONFIG_MAP and "apiserver" in name)
    )


async def _sweep(client, original):
    """Delete whatever a test has added. True when there was nothing left."""
    found = await _everything(client)
    found = [(k, obj) for k, obj in found if obj["metadata"]["uid"] not in original and not _is_permanent(k, obj)]
    for kind, obj in found:  # One at a time: a TLS handshake for each would cost more than many a test.
        await _remove(client, kind, obj)
    return not found


async def _remove(client, kind, obj):
    namespace, name = obj["metadata"].get("namespace"), name_of(obj)
    with suppress(ApiError):  # The next sweep finds what is left.
        if obj["metadata"].get("finalizers") and kind is not CRD:
            await client.patch(kind, namespace, name, {"metadata": {"finalizers": None}})
        answer = await client.delete(kind, namespace, name, grace_period=0)
        if kind is kinds.NAMESPACE:  # Its controller would wait five seconds first.
            await client.update(kind, answer | {"spec": {}}, subresource="finalize")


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
    return await asyncio.to_thread(subprocess.run, list(map(str, argv)), capture_output=True, text=True, **settings)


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
