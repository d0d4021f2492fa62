"""The cluster, the workloads and the troubles that the soak and the week have in common."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import CA_PREFIX, ZONE, Obj, get_path
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.faults import FAULT
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.virtual.objects import name_of
from benchmarks.invariants import GUARDED_APP, GUARDED_MINIMUM, PROTECTED_APP, Invariants

POOLS: dict[str, Obj] = {
    "small-a": {"cpu": 4, "zone": "a", "price": 1.0},
    "small-b": {"cpu": 4, "zone": "b", "price": 1.0},
    "large-a": {"cpu": 8, "zone": "a", "price": 1.9},
}
APPS = {"web": "700m", "batch": "2500m", GUARDED_APP: "1", "spread": "500m"}
POOL_SETTINGS = {"high": 20, "surge": 2}


def pool_faults(delay: str) -> list[str]:
    """Those that concern the making and deleting of any machine."""
    refusals = ["stock-out", "quota=1", "internal", "unauthenticated", "init-error"]
    return [*refusals, "never-join", "stuck-taint", "small-node=0.5", f"slow-boot={delay}", f"slow-delete={delay}"]


async def insist(request: Callable[..., Awaitable[object]], *args: Any, **keywords: Any) -> None:
    """Make a request of the scenario's own, which must outlast an outage of the API server."""
    while True:
        try:
            await request(*args, **keywords)
            return
        except ApiError as error:
            if error.status != 404:  # What it concerns has just been removed.
                raise
            return
        except ClusterError:
            await asyncio.sleep(1)


class Scenario(ABC):
    def __init__(self, sandbox: Sandbox, seed: int, staleness: float) -> None:
        self.sandbox, self.random = sandbox, random.Random(seed)
        self.invariants = Invariants(sandbox, staleness)
        self.broken = self.invariants.broken
        self.done: Counter[str] = Counter()
        """How often each trouble has struck."""
        self._replicas = dict.fromkeys(APPS, 2) | {GUARDED_APP: GUARDED_MINIMUM + 1}

    @abstractmethod
    async def _start_daemon(self) -> None: ...

    def summary(self) -> str:
        history = self.sandbox.history
        troubles = ", ".join(f"{name} {count}" for name, count in sorted(self.done.items()))
        work = (
            f"{len(history.created)} machines made, {len(history.deleted)} deleted, {len(history.evictions)} evictions"
        )
        return "\n".join([troubles, work, *(self.broken or ["every invariant held"])])

    async def _set_up(self) -> None:
        box = self.sandbox
        for name, settings in POOLS.items():
            await box.add_pool(name, **settings, **POOL_SETTINGS)
        # It sits on the oldest machine, which is the one that MCM takes when a decrement goes astray.
        await box.deploy(PROTECTED_APP, 1, "200m", annotations={CA_PREFIX + "safe-to-evict": "false"})
        await self._start_daemon()
        await self._start_daemon()
        await box.wait_for_pods(PROTECTED_APP, 1)
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        rules = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "spread"}}}]}
        for app, cpu in APPS.items():
            await box.deploy(app, self._replicas[app], cpu, **(rules if app == "spread" else {}))
        await self._add_budget(GUARDED_APP, minAvailable=GUARDED_MINIMUM)
        await box.wait_for_pods(GUARDED_APP, self._replicas[GUARDED_APP])
        self.invariants.watch()

    async def _add_budget(self, app: str, **limit: int) -> None:
        spec = {"selector": {"matchLabels": {"app": app}}, **limit}
        await self.sandbox.apply(make(kinds.BUDGET, app, "default", spec=spec))

    async def _scale(self, app: str, replicas: int) -> None:
        if replicas != self._replicas[app]:
            self._replicas[app] = replicas
            await insist(self.sandbox.scale, app, replicas)

    def _hosts(self, *apps: str) -> set[str]:
        return {get_path(pod, "spec", "nodeName") for app in apps for pod in self.sandbox.pods(app)}

    def _pick_node(self, *without: str) -> str:
        """One that has no pod of these apps. It draws one random number, however many nodes there are."""
        choice, taken = self.random.random(), self._hosts(*without)
        names = [name for name in map(name_of, self.sandbox.nodes()) if name not in taken]
        return names[int(choice * len(names))] if names else ""

    def _pools_to_update(self) -> list[str]:
        """Not the protected pod's: MCM would evict it, and rightly."""
        home = self._hosts(PROTECTED_APP)
        return [name for name in POOLS if home.isdisjoint(map(name_of, self.sandbox.nodes(name)))]

    async def _annotate(self, node: str, annotations: dict[str, str | None]) -> None:
        await insist(self.sandbox.target.patch, kinds.NODE, None, node, {"metadata": {"annotations": annotations}})

    async def _make_unready(self, seconds: float) -> None:
        """Not a node of the protected or the guarded pods, since MCM may replace it by force."""
        if node := self._pick_node(GUARDED_APP, PROTECTED_APP):
            await self._annotate(node, {FAULT: "not-ready"})
            await asyncio.sleep(seconds)
            await self._annotate(node, {FAULT: None})

    async def _request_removal(self) -> None:
        if node := self._pick_node():
            await self._annotate(node, {"shadowscale.dev/remove": "true"})
