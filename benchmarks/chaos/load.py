"""The cluster and the load of one seed. The load is small, and keeps changing so that nodes are bought and drained."""

import asyncio
import itertools
import random
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.catalogue import Catalogue, MachineType
from autoscaler.model.kinds import CA_PREFIX, PREFIX, Obj, annotations_of, key_of, labels_of
from autoscaler.sandbox.builders import make, pod_template, workload
from autoscaler.sandbox.faults import FAULT
from autoscaler.virtual.objects import is_deleting
from autoscaler.virtual.store import ObjectStore

POOLS = {"small": {"cpu": 4, "price": 1.0, "most": 4}, "large": {"cpu": 8, "price": 1.6, "most": 2}}
PATTERN = "small"
CATALOGUE = Catalogue(
    name="types.csv",
    types={f"c{cpu}m16": MachineType(name=f"c{cpu}m16", cpu=1000 * cpu, memory=16 * 2**30) for cpu in (5, 6)},
    prices={"c5m16": 0.9, "c6m16": 1.1},
)
"""In every fifth seed, that pool is the pattern for these types."""
MOST_NODES = 5
ROOM = 3.8
"""The cores that pods can have on the smallest machine, beside the DaemonSet's. Every pod fits there."""
NAMESPACE = "default"
BATCH = "batch"
SAFE_TO_EVICT = CA_PREFIX + "safe-to-evict"
SURGE = PREFIX + "surge"
REMOVE = PREFIX + "remove"
GANG = PREFIX + "all-or-nothing"


@dataclass(frozen=True)
class App:
    name: str
    replicas: int
    cpu: str = "100m"
    spec: Obj = field(default_factory=dict)
    """Goes into the Deployment's."""
    annotations: dict[str, str] = field(default_factory=dict)
    budget: Obj | None = None
    volumes: list[Obj] = field(default_factory=list)


def _rolling(surge: int, unavailable: int | str) -> Obj:
    return {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


_SURGING = [
    App("solo", 1, "300m"),
    App("careful", 1, spec={"minReadySeconds": 20}),
    App("pair", 2, "200m"),
    App("strict", 3, spec=_rolling(2, 0)),
]
_EVICTED = [
    App("web", 4),
    App("wide", 5, spec=_rolling(1, 2) | {"minReadySeconds": 10}),
    App("guarded", 4, spec=_rolling(1, "50%"), budget={"maxUnavailable": 1}),
    App("quorum", 3, spec=_rolling(0, 1), budget={"minAvailable": 2}),
    App("recreated", 2, spec={"strategy": {"type": "Recreate"}}),
    App("exclusive", 1, annotations={SURGE: "false"}),
]


class Load:
    """It writes to the store itself, so no fault of the network is in its way."""

    def __init__(self, store: ObjectStore, seed: int) -> None:
        self._store, self._random = store, random.Random(f"load {seed}")
        self.apps = self._random.sample(_SURGING, 2) + self._random.sample(_EVICTED, 2)
        self._serial = itertools.count()

    def deploy(self) -> None:
        agent = pod_template("agent", "100m", tolerations=[{"operator": "Exists"}])
        self._store.create(kinds.DAEMON_SET, workload(kinds.DAEMON_SET, agent))
        self._deploy(App(BATCH, 0, "2500m"))
        for app in self.apps:
            self._deploy(app)

    def _deploy(self, app: App) -> None:
        pace = f"slow-start={self._random.choice([0, 5, 20, 45])}s,slow-stop={self._random.choice([0, 0, 10])}s"
        template = pod_template(app.name, app.cpu, annotations={FAULT: pace, **app.annotations}, volumes=app.volumes)
        deployment = workload(kinds.DEPLOYMENT, template, app.replicas)
        deployment["spec"] |= app.spec
        self._store.create(kinds.DEPLOYMENT, deployment)
        if app.budget:
            spec = {"selector": {"matchLabels": {"app": app.name}}, **app.budget}
            self._store.create(kinds.BUDGET, make(kinds.BUDGET, app.name, NAMESPACE, spec=spec))

    async def keep_changing(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for change in (self._swell_and_ebb, self._rescale_apps, self._request_removals, self._pin_nodes):
                tasks.create_task(change())

    def hold_still(self) -> None:
        """What is left fits on the nodes that the limits allow, so every pod can run."""
        batch = self._store.get(kinds.DEPLOYMENT, f"{NAMESPACE}/{BATCH}")
        self._scale(BATCH, min(batch["spec"]["replicas"], 3))
        for node in list(self._store.objects[kinds.NODE]):
            self._annotate_node(node, None)

    async def _swell_and_ebb(self) -> None:
        """Now and then it asks for more than the limits allow."""
        await self._pause(30, 180)
        while True:
            self._scale(BATCH, self._random.choice([3, 3, 4, 4, 6, 12]))
            await self._pause(20, 120)
            self._scale(BATCH, self._random.choice([0, 0, 1, 2]))
            await self._pause(90, 210)

    def overflow(self) -> None:
        """Ask for more than the limits allow, until the next ebb."""
        self._scale(BATCH, 12)

    async def _rescale_apps(self) -> None:
        while True:
            await self._pause(100, 400)
            app = self._random.choice(self.apps)
            self._scale(app.name, app.replicas + self._random.randint(0, 1))

    async def _request_removals(self) -> None:
        """Left alone, the daemon drains the emptiest nodes. This has it drain those with many pods too."""
        while True:
            await self._pause(60, 240)
            self.request_removal()

    def request_removal(self) -> None:
        if hosts := [pod["spec"]["nodeName"] for app in self.apps for pod in self.pods_of(app.name)]:
            self._annotate_node(self._random.choice(hosts), "true")

    async def _pin_nodes(self) -> None:
        """A pod that must stay runs for a while: it has no controller, a gang or local data, or its owner says so."""
        while True:
            await self._pause(100, 400)
            name = f"precious{next(self._serial)}"
            apps = [
                None,
                App(name, 1, annotations={SAFE_TO_EVICT: "false"}),
                App(name, 2, annotations={GANG: "true"}),
                App(name, 1, volumes=[{"name": "data", "emptyDir": {}}]),
            ]
            if (app := self._random.choice(apps)) is None:
                kind, template = kinds.POD, pod_template(name, "100m")
                self._store.create(kind, make(kind, name, NAMESPACE, meta=template["metadata"], spec=template["spec"]))
            else:
                kind = kinds.DEPLOYMENT
                self._deploy(app)
            await self._pause(60, 240)
            if f"{NAMESPACE}/{name}" in self._store.objects[kind]:
                self._store.delete(kind, f"{NAMESPACE}/{name}")

    def pods_of(self, app: str) -> list[Obj]:
        return [pod for pod in self._bound_pods() if labels_of(pod)["app"] == app]

    def set_ready(self, pod: Obj, is_ready: bool) -> None:
        """As its readiness probe would. The pod may be gone by now."""
        if current := self._store.objects[kinds.POD].get(key_of(pod)):
            faults = annotations_of(current)[FAULT].removesuffix(",not-ready") + ("" if is_ready else ",not-ready")
            self._store.patch(kinds.POD, key_of(pod), {"metadata": {"annotations": {FAULT: faults}}})

    def _bound_pods(self) -> list[Obj]:
        pods = self._store.within(kinds.POD, NAMESPACE)
        return [pod for pod in pods if pod["spec"].get("nodeName") and not is_deleting(pod)]

    def _scale(self, app: str, replicas: int) -> None:
        self._store.patch(kinds.DEPLOYMENT, f"{NAMESPACE}/{app}", {"spec": {"replicas": replicas}})

    def _annotate_node(self, node: str, remove: str | None) -> None:
        if node in self._store.objects[kinds.NODE]:
            self._store.patch(kinds.NODE, node, {"metadata": {"annotations": {REMOVE: remove}}})

    async def _pause(self, shortest: float, longest: float) -> None:
        await asyncio.sleep(self._random.uniform(shortest, longest))
