"""Gangs and ProvisioningRequests during a week: their troubles, and their promises.

They have two pools to themselves, and each of their pods takes a machine.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, condition_of, get_path
from autoscaler.model.nodes import is_ready
from autoscaler.planning.state.gangs import ALL_OR_NOTHING
from autoscaler.planning.state.provisioning_requests import ATOMIC
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.crds import PROVISIONING_REQUESTS
from autoscaler.sandbox.sandbox import Sandbox
from benchmarks.invariants import Invariants
from benchmarks.scenario import POOL_SETTINGS, insist

GANG_APP = "gang"
GANG_POOLS: dict[str, Obj] = {
    "gang-a": {"cpu": 2, "gib": 5, "price": 0.5},
    "gang-b": {"cpu": 2, "gib": 6, "price": 0.6},
}

_SIZE, _CPU = 4, "1500m"
_TAINT = {"key": "team", "value": GANG_APP, "effect": "NoSchedule"}
_PLACE: Obj = {"nodeSelector": {"team": GANG_APP}, "tolerations": [_TAINT]}
_FAULTS = ("", "quota=1", "stock-out", "slow-boot=8m", "never-join")
_MINUTE, _HOUR = 60, 3600
# The longest backoff of a gang and of a pool, and outages of MCM and of the API server on top.
_PATIENCE = 3 * _HOUR
# A leader may stand still for ten minutes while it lets a gang in, or the API server be down for as long.
_LONGEST_PARTIAL = 25 * _MINUTE


async def add_gang(sandbox: Sandbox) -> None:
    for name, settings in GANG_POOLS.items():
        await sandbox.add_pool(name, labels=_PLACE["nodeSelector"], taints=[_TAINT], **settings, **POOL_SETTINGS)
    await sandbox.deploy(GANG_APP, 0, _CPU, annotations={ALL_OR_NOTHING: "true"}, **_PLACE)
    await sandbox.apply(PROVISIONING_REQUESTS)
    await sandbox.apply(make(kinds.POD_TEMPLATE, GANG_APP, "default", template=pod_template(GANG_APP, _CPU, **_PLACE)))


class GangTroubles:
    def __init__(
        self, sandbox: Sandbox, invariants: Invariants, chance: random.Random, is_near_a_limit: Callable[[], bool]
    ) -> None:
        self._sandbox, self._invariants, self._random = sandbox, invariants, chance
        self._is_near_a_limit = is_near_a_limit
        self._turn = asyncio.Lock()

    def by_name(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {"gang": self._gang, "provisioning-request": self._request}

    @asynccontextmanager
    async def _pools_in_trouble(self) -> AsyncIterator[None]:
        """It starts without nodes, on which the scheduler would be free to start a part of a gang."""
        box = self._sandbox
        async with self._turn:
            while any(map(box.machines, GANG_POOLS)):
                await asyncio.sleep(5 * _MINUTE)
            for pool in GANG_POOLS:
                await insist(box.set_fault, pool, self._random.choice(_FAULTS))
            yield

    async def _recover(self, what: str, is_served: Callable[[], bool]) -> None:
        for pool in GANG_POOLS:
            await insist(self._sandbox.set_fault, pool, "")
        waited = 0
        while not is_served():
            await asyncio.sleep(10)
            if (waited := waited + 10 * (not self._is_near_a_limit())) > _PATIENCE:
                self._invariants.report(f"{what} was not served, though its pools have long recovered")
                return

    async def _gang(self) -> None:
        box = self._sandbox

        def bound() -> int:
            return sum(bool(get_path(pod, "spec", "nodeName")) for pod in box.pods(GANG_APP))

        async with self._pools_in_trouble():
            await insist(box.scale, GANG_APP, _SIZE)
            partial = 0
            for _ in range(self._random.randint(30, 90)):
                await asyncio.sleep(_MINUTE)
                partial = partial + _MINUTE if 0 < bound() < _SIZE else 0
                if bound() == _SIZE:
                    break
                if partial == _LONGEST_PARTIAL:
                    self._invariants.report(f"only {bound()} of a gang's {_SIZE} pods have been running for long")
            await self._recover("a gang", lambda: bound() == _SIZE)
            await insist(box.scale, GANG_APP, 0)

    async def _request(self) -> None:
        box = self._sandbox
        spec = {"provisioningClassName": ATOMIC, "podSets": [{"podTemplateRef": {"name": GANG_APP}, "count": _SIZE}]}

        def is_provisioned() -> bool:
            stored = box.plane.target.store.objects[kinds.PROVISIONING_REQUEST][f"default/{GANG_APP}"]
            return bool(condition_of(stored, "Provisioned").get("status") == "True")

        async with self._pools_in_trouble():
            self._invariants.requested_pods = _SIZE
            await insist(box.apply, make(kinds.PROVISIONING_REQUEST, GANG_APP, "default", spec=spec))
            for _ in range(self._random.randint(30, 90)):
                if not is_provisioned():
                    await asyncio.sleep(_MINUTE)
            await self._recover("a request", is_provisioned)
            if (ready := sum(is_ready(node) for pool in GANG_POOLS for node in box.nodes(pool))) < _SIZE - 1:
                # One of its nodes may have been made unready, or been asked for, since.
                self._invariants.report(f"a request for {_SIZE} pods was called provisioned with {ready} nodes")
            await insist(box.target.delete, kinds.PROVISIONING_REQUEST, "default", GANG_APP)
            await asyncio.sleep(15 * _MINUTE)
            self._invariants.requested_pods = 0
