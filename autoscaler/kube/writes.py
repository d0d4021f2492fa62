"""Our writes to Nodes and Pods. They need only what cluster-autoscaler's role allows: update, but not patch."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import TypeVar

from autoscaler.kube.client import ApiError, Client, lacks_permission
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import NODE, POD, Obj, get_path
from autoscaler.model.marks import TAINT_EFFECTS, TAINTED
from autoscaler.model.nodes import taints_of

_TRIES = 8
_AT_ONCE = 16
_Item = TypeVar("_Item")


async def for_each(items: Iterable[_Item], act: Callable[[_Item], Awaitable[object]]) -> None:
    """A few at a time. One item's error does not stop the rest; the first is raised when all have ended."""
    queue, errors = list(items)[::-1], []

    async def work() -> None:
        while queue:
            try:
                await act(queue.pop())
            except Exception as error:
                errors.append(error)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(min(_AT_ONCE, len(queue))):
            tasks.create_task(work())
    if errors:
        raise errors[0]


def annotate(node: Obj, annotations: Mapping[str, str | None]) -> None:
    """None removes one."""
    merged = {**(node["metadata"].get("annotations") or {}), **annotations}
    node["metadata"]["annotations"] = {key: value for key, value in merged.items() if value is not None}


def set_taints(node: Obj, keys: Collection[str], pool: str, now: float) -> None:
    """Leave exactly these of our taints. Cluster-autoscaler reads the value as the time of tainting."""
    kept = [taint for taint in taints_of(node) if taint["key"] not in TAINT_EFFECTS or taint["key"] in keys]
    missing = sorted(set(keys) - {taint["key"] for taint in kept})
    added = [{"key": key, "value": str(int(now)), "effect": TAINT_EFFECTS[key]} for key in missing]
    node.setdefault("spec", {})["taints"] = kept + added
    annotate(node, {TAINTED: pool if keys else None})


async def edit_node(client: Client, name: str, edit: Callable[[Obj], None]) -> Obj | None:
    """The Node afterwards, or None if it is gone."""
    for _ in range(_TRIES):
        try:
            node = await client.get(NODE, None, name)
            node["metadata"].setdefault("annotations", {})
            node.setdefault("spec", {}).setdefault("taints", [])
            edited = copy.deepcopy(node)
            edit(edited)
            return node if edited == node else await client.update(NODE, edited)
        except ApiError as error:
            if error.status == 404:
                return None
            if error.status != 409:
                raise
    raise ClusterError(f"Node {name} kept changing")


class Nominator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._may_patch = True

    async def write(self, key: str, version: str, node: str) -> Obj | None:
        """Set or, with no node, clear the nomination. None if the pod is no longer at that resource version."""
        namespace, _, name = key.partition("/")
        try:
            if self._may_patch:  # One request instead of two.
                patch = {"metadata": {"resourceVersion": version}, "status": {"nominatedNodeName": node or None}}
                try:
                    return await self._client.patch(POD, namespace, name, patch, subresource="status")
                except ApiError as error:
                    if not lacks_permission(error):
                        raise
                    self._may_patch = False
            pod = await self._client.get(POD, namespace, name)
            if get_path(pod, "metadata", "resourceVersion") != version:
                return None
            pod.setdefault("status", {})["nominatedNodeName"] = node
            return await self._client.update(POD, pod, subresource="status")
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise
