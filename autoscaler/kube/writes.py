"""Our writes to Nodes. They need only what cluster-autoscaler's role allows: update, but not patch."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from autoscaler.kube.client import ApiError, Client
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import NODE, Obj
from autoscaler.model.marks import HELD_TAINT, HELD_UNTIL, NEW_TAINT, RANK_TAINTS, TAINT_EFFECTS, TAINTED
from autoscaler.model.nodes import has_taint, taints_of

AT_ONCE = 16
_TOGETHER = 64
_TRIES = 8
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class SeveralErrors(ClusterError):
    """More than one of the requests that were sent together failed."""

    def __init__(self, errors: Sequence[ClusterError]) -> None:
        super().__init__("; ".join(dict.fromkeys(map(str, errors))))
        self.errors = errors


async def for_each(
    items: Iterable[_Item], act: Callable[[_Item], Awaitable[_Result]], at_once: int = AT_ONCE
) -> list[_Result]:
    """A few at a time. One item's error does not stop the rest; all errors are raised when all have ended."""
    queue, results, errors = list(items)[::-1], [], []

    async def work() -> None:
        while queue:
            try:
                results.append(await act(queue.pop()))
            except Exception as error:
                errors.append(error)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(min(at_once, len(queue))):
            tasks.create_task(work())
    if errors:
        raise as_one(errors)
    return results


def as_one(errors: Sequence[Exception]) -> Exception:
    if len(errors) == 1:
        return errors[0]
    failed_requests = [error for error in errors if isinstance(error, ClusterError)]
    if len(failed_requests) == len(errors):
        return SeveralErrors(failed_requests)
    return ExceptionGroup("; ".join(map(repr, errors)), errors)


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


def let_in(node: Obj) -> None:
    node["spec"]["taints"] = [taint for taint in taints_of(node) if taint["key"] != NEW_TAINT]


def hold(node: Obj, value: str) -> None:
    let_in(node)
    if not has_taint(node, HELD_TAINT):
        node["spec"]["taints"].append({"key": HELD_TAINT, "value": value, "effect": "NoSchedule"})


def release(node: Obj, rank: int = 0) -> None:
    """Take off the held taint with its deadline, and leave that many of the soft ones."""
    others = [taint for taint in taints_of(node) if taint["key"] not in (HELD_TAINT, *RANK_TAINTS)]
    node["spec"]["taints"] = others + [{"key": key, "effect": "PreferNoSchedule"} for key in RANK_TAINTS[:rank]]
    annotate(node, {HELD_UNTIL: None})


def unrank(node: Obj) -> None:
    node["spec"]["taints"] = [taint for taint in taints_of(node) if taint["key"] not in RANK_TAINTS]


async def edit_node(client: Client, name: str, edit: Callable[[Obj], None]) -> Obj | None:
    """The Node afterwards, or None if it is gone."""
    for _ in range(_TRIES):
        try:
            node = await client.get(NODE, None, name)
            return await client.update(NODE, edited) if (edited := _edited(node, edit)) else node
        except ApiError as error:
            if error.status == 404:
                return None
            if error.status != 409:
                raise
    raise ClusterError(f"Node {name} kept changing")


async def edit_together(
    client: Client, names: Iterable[str], edit: Callable[[Obj], None], turns: Mapping[str, int]
) -> list[Obj]:
    """Reads all Nodes first, so that the writes follow one another closely. Returns those that it has changed.

    A Node is written only after all those with a lower turn. One that is not in `turns` has turn 0.
    """

    async def read(name: str) -> Obj | None:
        try:
            return await client.get(NODE, None, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def write(node: Obj) -> Obj | None:
        try:
            return await client.update(NODE, node)
        except ApiError as error:
            if error.status in (404, 409):
                return await edit_node(client, node["metadata"]["name"], edit)
            raise

    by_turn: defaultdict[int, list[Obj]] = defaultdict(list)
    for node in await for_each(names, read):
        if node and (changed := _edited(node, edit)):
            by_turn[turns.get(node["metadata"]["name"], 0)].append(changed)
    write_all = partial(for_each, act=write, at_once=_TOGETHER)
    written = await for_each((by_turn[turn] for turn in sorted(by_turn)), write_all, at_once=1)
    return [node for nodes in written for node in nodes if node]


def _edited(node: Obj, edit: Callable[[Obj], None]) -> Obj | None:
    """A changed copy, or None if the edit changes nothing."""
    node["metadata"].setdefault("annotations", {})
    node.setdefault("spec", {}).setdefault("taints", [])
    edited = copy.deepcopy(node)
    edit(edited)
    return None if edited == node else edited
