"""Lends one control plane to many tests, each of which finds it as it was at the start.

What a test has added is deleted straight from etcd. That is far cheaper than through the API server,
and no finalizer or admission rule can hold it up. The API server and its watchers see ordinary deletions.
"""

import base64
import re
from contextlib import asynccontextmanager

import aiohttp

from autoscaler.sandbox.base import NAMESPACE
from autoscaler.sandbox.sandbox import Sandbox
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
# What each sandbox sets up. It is left for the next one if the test has changed none of it.
_FURNITURE = re.compile(rf"/\w+/((deployments|replicasets|pods)/{NAMESPACE}|storageclasses|[\w.-]+/clusters)/")
# These go first, and in this order, or they would make again what they own.
_OWNERS = (("deployments", "daemonsets", "statefulsets", "jobs", "controllers"), ("replicasets",))


class SharedPlane:
    def __init__(self, plane, make_sandbox=Sandbox):
        self.plane, self._make_sandbox = plane, make_sandbox
        self._original = None
        self._furniture = {}

    @asynccontextmanager
    async def sandbox(self):
        await self.plane.start_api()
        async with aiohttp.ClientSession(self.plane.etcd_url, raise_for_status=True) as etcd:
            revisions = await _revisions(etcd)
            self._original = self._original or set(revisions)
            if not self._furniture.items() <= revisions.items():
                self._furniture = {}
            await eventually(lambda: self._sweep(etcd), "an empty cluster")
            async with self._make_sandbox(self.plane) as sandbox:
                self._furniture = {key: at for key, at in (await _revisions(etcd)).items() if _FURNITURE.match(key)}
                await eventually(lambda: self._sweep(etcd), "an empty cluster")
                yield sandbox

    async def _sweep(self, etcd):
        """True when there was nothing left. A controller may still add something while its cache catches up."""
        added = (await _revisions(etcd)).keys() - self._original - self._furniture.keys()
        added = {key for key in added if not _LASTING.fullmatch(key)}
        for kinds in _OWNERS:
            await _delete(etcd, [key for key in added if key.split("/")[2] in kinds])
        await _delete(etcd, list(added))
        return not added


async def _delete(etcd, keys):
    """One at a time. In a transaction they share a revision, and a watch that resumes among them misses the rest."""
    for key in keys:
        await _ask(etcd, "deleterange", {"key": _encoded(key)})


async def _revisions(etcd):
    """Of all keys that begin with a slash. The character after that is 0."""
    answer = await _ask(etcd, "range", {"key": _encoded("/"), "range_end": _encoded("0"), "keys_only": True})
    return {base64.b64decode(entry["key"]).decode(): entry["mod_revision"] for entry in answer["kvs"]}


async def _ask(etcd, method, body):
    async with etcd.post(f"/v3/kv/{method}", json=body) as response:
        return await response.json()


def _encoded(key):
    return base64.b64encode(key.encode()).decode()
