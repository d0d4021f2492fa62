"""The week's own invariant: no pod is pending for long while a healthy pool could serve it."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from autoscaler.model.kinds import Obj, key_of, labels_of
from autoscaler.providers.state import ProviderSettings
from autoscaler.sandbox.sandbox import Sandbox
from benchmarks.gangs import GANG_APP
from benchmarks.invariants import pending_pods
from benchmarks.scenario import POOLS

GPU_POOL, GPU_APP = "gpu-a", "training"
GPU_POOL_SETTINGS: Obj = {"cpu": 8, "gpus": 1, "price": 6}
ELASTIC_APP = "elastic"
"""It has pools of its own, of which one always delivers."""
EVERYTHING = "everything"
"""In place of a pool, for a trouble during which no machine can be had at all."""

_DEFAULTS = ProviderSettings()
# Three machines in a row, each of which takes four minutes: a pod may lose its room to others.
_USUAL_LIMIT = 12 * 60


class Waits:
    def __init__(self, sandbox: Sandbox, report: Callable[[str], None], is_near_a_limit: Callable[[], bool]) -> None:
        self._sandbox, self._report, self._is_near_a_limit = sandbox, report, is_near_a_limit
        self._time = asyncio.get_running_loop().time
        self._troubles: Counter[str] = Counter()
        self._ended: defaultdict[str, float] = defaultdict(lambda: -math.inf)

    @contextmanager
    def trouble(self, pool: str) -> Iterator[None]:
        self._troubles[pool] += 1
        yield
        self._troubles[pool] -= 1
        self._ended[pool] = self._time()

    async def watch(self) -> None:
        """Runs until cancelled."""
        since: dict[str, float] = {}
        while True:
            now, pods = self._time(), {key_of(pod): pod for pod in pending_pods(self._sandbox)}
            since = {key: since.get(key, now) for key, pod in pods.items() if self._could_be_served(pod)}
            for key, start in since.items():
                # Each troubled pool may be tried first, and shows that it does not deliver only by a timeout.
                troubled = sum(self._last_troubled(pool) >= start for pool in (*POOLS, GPU_POOL))
                if now - start > _USUAL_LIMIT + troubled * _DEFAULTS.provision_time:
                    self._report(f"pod {key} has waited {now - start:.0f} s for a pool that is healthy")
                    since[key] = math.inf
            await asyncio.sleep(60)

    def _last_troubled(self, pool: str) -> float:
        return self._time() if self._troubles[pool] else self._ended[pool]

    def _could_be_served(self, pod: Obj) -> bool:
        if self._last_troubled(EVERYTHING) >= self._time() - 60 or self._is_near_a_limit():
            return False
        # A pool that has recovered may still be backed off.
        recovered = self._time() - _DEFAULTS.max_backoff
        healthy = {pool for pool in (*POOLS, GPU_POOL) if self._last_troubled(pool) < recovered}
        zones = {POOLS[pool]["zone"] for pool in healthy - {GPU_POOL}}
        if (app := labels_of(pod)["app"]) == GPU_APP:
            return GPU_POOL in healthy
        if app in (ELASTIC_APP, GANG_APP):  # A gang's own trouble sees to it that it is served.
            return app == ELASTIC_APP
        return zones == {"a", "b"} if app == "spread" else bool(zones)
