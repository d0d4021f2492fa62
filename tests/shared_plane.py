"""Lends one control plane to many tests, each of which finds it as it was at the start.

What a test has added is deleted straight from etcd. That takes a few requests where the API server would need hundreds,
and no finalizer or admission rule can hold it up. The API server and its watchers see ordinary deletions.
"""

import base64
import re
from contextlib import asynccontextmanager

import aiohttp

from autoscaler.sandbox.sandbox import NAMESPACE, Sandbox
from autoscaler.sandbox.waiting import eventually

# What the control plane makes for itself, sooner or later, and MCM's namespace. A key is /SERVER/KIND/[NAMESPACE/]NAME.
_LASTING_NAMESPACE = f"({NAMESPACE}|default|kube-system|kube-public|kube-node-lease)"
_LASTING = re.compile(
    rf"""/\w+/(
        namespaces/{_LASTING_NAMESPACE}
        | serviceaccounts/{_LASTING_NAMESPACE}/default
        | services/specs/default/kubernetes
        | ipaddresses/10\.96\.0\.1
        | (leases|configmaps)/kube-system/.*apiserver.*
        | (ranges|servicecidrs|masterleases|peerserverleases|apiregistration\.k8s\.io)/.*
    )""",
    re.VERBOSE,
)
# These go first, and in this order, or they would make again what they own.
_OWNERS = (("deployments", "daemonsets", "statefulsets", "jobs", "controllers"), ("replicasets",))
_MOST_IN_A_TRANSACTION = 128


class SharedPlane:
    def __init__(self, plane):
        self.plane = plane
        self._original = None

    @asynccontextmanager
    async def sandbox(self):
        await self.plane.start_api()
        async with aiohttp.ClientSession(self.plane.etcd_url, raise_for_status=True) as etcd:
            if self._original is None:
                self._original = await _keys(etcd)
            await eventually(lambda: self._sweep(etcd), "an empty cluster")
        async with Sandbox(self.plane) as sandbox:
            yield sandbox
            assert not [crash for step in sandbox.steps.all for crash in step.crashes]

    async def _sweep(self, etcd):
        """True when there was nothing left. A controller may still add something while its cache catches up."""
        added = {key for key in await _keys(etcd) - self._original if not _LASTING.fullmatch(key)}
        for kinds in _OWNERS:
            await _delete(etcd, [key for key in added if key.split("/")[2] in kinds])
        await _delete(etcd, list(added))
        return not added


async def _delete(etcd, keys):
    for start in range(0, len(keys), _MOST_IN_A_TRANSACTION):
        batch = keys[start : start + _MOST_IN_A_TRANSACTION]
        await _ask(etcd, "txn", {"success": [{"requestDeleteRange": {"key": _encoded(key)}} for key in batch]})


async def _keys(etcd):
    """All that begin with a slash. The character after that is 0."""
    answer = await _ask(etcd, "range", {"key": _encoded("/"), "range_end": _encoded("0"), "keys_only": True})
    return {base64.b64decode(entry["key"]).decode() for entry in answer["kvs"]}


async def _ask(etcd, method, body):
    async with etcd.post(f"/v3/kv/{method}", json=body) as response:
        return await response.json()


def _encoded(key):
    return base64.b64encode(key.encode()).decode()
