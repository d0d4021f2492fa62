"""A seeded soak: load changes and every kind of fault against the real daemon, with its promises checked throughout.

    python -m benchmarks.soak [--seed N] [--steps N] [--consolidate MODE]

The seed fixes what is done and in which order. What the cluster is in the middle of at each step is left to chance.
"""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.model.kinds import CA_PREFIX, ZONE, Obj, annotations_of, condition_of, get_path, key_of
from autoscaler.model.marks import POOL_STATE
from autoscaler.model.nodes import taints_of
from autoscaler.sandbox import gardener
from autoscaler.sandbox.builders import make
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.faults import FAULT
from autoscaler.sandbox.mcm.terms import PRIORITY, TRIGGER, phase_of
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.stores import is_deleting, name_of
from autoscaler.sandbox.waiting import eventually

FLAGS = (
    "--batch-window=300ms",
    "--scan-interval=1s",
    "--scale-down-unneeded-time=2s",
    "--scale-down-unready-time=5s",
    "--scale-down-delay-after-add=2s",
    "--scale-down-delay-after-failure=2s",
    "--node-delete-delay-after-taint=500ms",
    "--max-pod-eviction-time=5s",
    "--max-drain-parallelism=3",
    "--max-node-provision-time=30s",
    "--initial-node-group-backoff-duration=2s",
    "--max-node-group-backoff-duration=8s",
    "--leader-elect-lease-duration=6s",
)
POOLS = {"small-a": (4, "a", 1.0), "small-b": (4, "b", 1.0), "large-a": (8, "a", 1.9)}
APPS = {"web": "700m", "batch": "2500m", "guarded": "1", "spread": "500m"}
MOST_PODS = 6
FAULTS = (
    "stock-out",
    "quota=1",
    "internal",
    "init-error",
    "never-join",
    "stuck-taint",
    "small-node=0.5",
    "slow-boot=4s",
    "slow-delete=6s",
)
_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler", "shadowscale-closed")
_MARKS = ("shadowscale.dev/awaiting-pods", "shadowscale.dev/tainted", "shadowscale.dev/former-priority")


def leftovers(sandbox: Sandbox) -> list[str]:
    """The taints, nominations and marks of work in progress, on whatever is not being deleted."""
    found = [f"nomination of {key_of(pod)}" for pod in sandbox.pods() if _is_nominated(pod)]
    for machine in sandbox.machines():
        node = sandbox.world.node_of(machine)
        if not is_deleting(machine):
            marks = [key for obj in (machine, node or machine) for key in annotations_of(obj) if key in _MARKS]
            marks += [taint["key"] for taint in taints_of(node or {}) if taint["key"].endswith(_TAINTS)]
            marks += [PRIORITY] if annotations_of(machine).get(PRIORITY, "3") != "3" else []
            found += [f"{mark} on {name_of(machine)}" for mark in marks]
    for pool in sandbox.world.pools.all():
        state = annotations_of(pool).get(POOL_STATE, "")
        found += [f"the replacement of {name_of(pool)}"] if '"replacement"' in state else []
    return found


def _is_nominated(pod: Obj) -> bool:
    return bool(get_path(pod, "status", "nominatedNodeName")) and not get_path(pod, "spec", "nodeName")


class Soak:
    def __init__(self, sandbox: Sandbox, seed: int, consolidate: str = "repack") -> None:
        self.sandbox, self.random = sandbox, random.Random(seed)
        self.broken: list[str] = []
        """The promises that were not kept."""
        self.done: Counter[str] = Counter()
        self.daemons: list[DaemonProcess] = []
        self._flags = (*FLAGS, f"--consolidate={consolidate}")
        self._replicas = dict.fromkeys(APPS, 2) | {"guarded": 3}
        self._rolled: set[str] = set()
        self._pending = [(0.0, 0)]
        self._resizes_seen = 0

    async def run(self, steps: int, quiet_time: float = 10.0) -> None:
        troubles = [self._fault, self._kill, self._freeze, self._stop_mcm, self._unready, self._request, self._heal]
        troubles += [self._restart_api, self._roll]
        try:
            await self._set_up()
            deck: list = []
            for _ in range(steps):
                deck = deck or self.random.sample(troubles, len(troubles))
                for act in (self._change_load, deck.pop()):
                    self.done[act.__name__.strip("_")] += 1
                    await act()
                    await asyncio.sleep(self.random.uniform(0.5, 3))
            await self._come_to_rest(quiet_time)
            self._check_history()
        finally:
            for daemon in self.daemons:
                daemon.kill()

    async def _set_up(self) -> None:
        box = self.sandbox
        for name, (cpu, zone, price) in POOLS.items():
            await box.add_pool(name, cpu=cpu, zone=zone, price=price, high=20, surge=2)
        # It sits on the oldest machine, which is the one that MCM takes when a decrement goes astray.
        await box.deploy("precious", 1, "200m", annotations={CA_PREFIX + "safe-to-evict": "false"})
        self._start()
        self._start()
        await box.wait_for_pods("precious", 1)
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        rules = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "spread"}}}]}
        for app, cpu in APPS.items():
            await box.deploy(app, self._replicas[app], cpu, **(rules if app == "spread" else {}))
        await box.apply(
            make(
                kinds.BUDGET,
                "guarded",
                "default",
                spec={"minAvailable": 2, "selector": {"matchLabels": {"app": "guarded"}}},
            )
        )
        await box.wait_for_pods("guarded", 3)
        self._resizes_seen = len(box.history.resizes)
        box.world.pods.listeners.append(self._check_budget)
        box.world.pools.listeners.append(self._check_purchase)

    def _start(self) -> None:
        self.daemons.append(DaemonProcess.run(self.sandbox, *self._flags))

    def _alive(self) -> list[DaemonProcess]:
        return [daemon for daemon in self.daemons if daemon.process.poll() is None]

    def _leader(self) -> DaemonProcess:
        return max(self._alive(), key=lambda d: d.log.rfind('"leader": true') > d.log.rfind('"leader": false'))

    async def _change_load(self) -> None:
        app = self.random.choice(["web", "batch", "spread"])
        self._replicas[app] = self.random.randint(0, MOST_PODS)
        await self.sandbox.scale(app, self._replicas[app])

    async def _fault(self) -> None:
        await self.sandbox.set_fault(self.random.choice(list(POOLS)), self.random.choice(FAULTS))

    async def _heal(self) -> None:
        await self.sandbox.set_fault(self.random.choice(list(POOLS)), "")

    async def _kill(self) -> None:
        self._leader().kill()
        self._start()

    async def _freeze(self) -> None:
        leader = self._leader().process
        leader.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self.random.uniform(2, 9))
        leader.send_signal(signal.SIGCONT)

    async def _stop_mcm(self) -> None:
        await self.sandbox.stop_mcm(silently=self.random.random() < 0.5)
        await self._change_load()
        await asyncio.sleep(self.random.uniform(1, 5))
        await self.sandbox.start_mcm()

    async def _restart_api(self) -> None:
        await self.sandbox.restart_api(self.random.uniform(0, 2))

    def _pick_node(self, *without: str) -> str:
        choice, taken = (
            self.random.random(),
            {get_path(pod, "spec", "nodeName") for app in without for pod in self.sandbox.pods(app)},
        )
        names = [name_of(node) for node in self.sandbox.nodes() if name_of(node) not in taken]
        return names[int(choice * len(names))] if names else ""

    async def _annotate(self, node: str, annotations: dict[str, str | None]) -> None:
        with suppress(ApiError):  # It has just been removed.
            await self.sandbox.target.patch(kinds.NODE, None, node, {"metadata": {"annotations": annotations}})

    async def _unready(self) -> None:
        seconds = self.random.uniform(1, 8)
        if node := self._pick_node("guarded"):
            await self._annotate(node, {FAULT: "not-ready"})
            await asyncio.sleep(seconds)
            await self._annotate(node, {FAULT: None})

    async def _request(self) -> None:
        if node := self._pick_node():
            await self._annotate(node, {"shadowscale.dev/remove": "true"})

    async def _roll(self) -> None:
        """Not the protected pod's pool: a rollout would evict it, and rightly."""
        home = {get_path(pod, "spec", "nodeName") for pod in self.sandbox.pods("precious")}
        pool = self.random.choice([name for name in POOLS if not home & set(map(name_of, self.sandbox.nodes(name)))])
        # MCM itself now deletes these from under their pods.
        await gardener.roll(self.sandbox, pool)
        await asyncio.sleep(1)
        self._rolled |= {name_of(machine) for machine in self.sandbox.machines(pool) if self._is_outdated(machine)}

    def _is_outdated(self, machine: Obj) -> bool:
        pool = self.sandbox.world.pools.get(self.sandbox.world.pool_of(machine))
        return bool(get_path(machine, "spec", "class") != get_path(pool, "spec", "template", "spec", "class"))

    def _check_budget(self, _: Obj) -> None:
        ready = sum(condition_of(pod, "Ready").get("status") == "True" for pod in self.sandbox.pods("guarded"))
        if ready < 2:
            self.broken.append(f"the disruption budget was broken: {ready} guarded pods were ready")
        self._pending.append(
            (time.monotonic(), sum(not get_path(pod, "spec", "nodeName") for pod in self.sandbox.pods()))
        )

    def _check_purchase(self, pool: Obj) -> None:
        """No pod needs more than one machine, so a pool never has more of them on their way than pods were waiting."""
        name, resizes = name_of(pool), self.sandbox.history.resizes
        if len(resizes) == self._resizes_seen:
            return
        self._resizes_seen = len(resizes)
        if resizes[-1].after < resizes[-1].before or '"replacement"' in annotations_of(pool).get(POOL_STATE, ""):
            return
        named = annotations_of(pool).get(TRIGGER, "")
        machines = [m for m in self.sandbox.machines(name) if not is_deleting(m) and name_of(m) not in named]
        coming = resizes[-1].after - sum(self.sandbox.world.node_of(machine) is not None for machine in machines)
        # A frozen daemon may act on what it saw before.
        counts = [count for at, count in self._pending if at > time.monotonic() - 15]
        waiting = max(count for _, count in self._pending[-len(counts) - 1 :])
        if coming > waiting:
            self.broken.append(f"pool {name} has {coming} machines on their way for {waiting} pods")

    async def _come_to_rest(self, quiet_time: float) -> None:
        box = self.sandbox
        for name in POOLS:
            await box.set_fault(name, "")

        def changes() -> object:
            return len(box.history.resizes), len(box.history.evictions), len(box.history.created), self._unrest()

        async def is_steady() -> bool:
            box.advance(0)
            before, deadline = changes(), time.monotonic() + quiet_time
            while not self._unrest() and changes() == before and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            return time.monotonic() >= deadline

        try:
            await eventually(is_steady, timeout=150 + quiet_time)
        except TimeoutError:
            self.broken.append(f"a steady workload never came to rest: {self._unrest() or box.history.resizes[-4:]}")

    def _unrest(self) -> list[str]:
        box, hosts = self.sandbox, {get_path(pod, "spec", "nodeName") for pod in self.sandbox.pods()}
        found = leftovers(box) + [f"{name_of(node)} is empty" for node in box.nodes() if name_of(node) not in hosts]
        found += [f"{name_of(m)} is not running" for m in box.machines() if phase_of(m) != "Running" or is_deleting(m)]
        for app, count in self._replicas.items():
            if [get_path(pod, "status", "phase") for pod in box.pods(app)] != ["Running"] * count:
                found.append(f"{app} is not running")
        return found

    def _check_history(self) -> None:
        history = self.sandbox.history
        for record in history.deleted:
            if record.pods and record.machine not in self._rolled:
                self.broken.append(f"{record.machine} was deleted from under {', '.join(record.pods)}")
        self.broken += [f"{eviction.pod} was evicted" for eviction in history.evictions if "precious" in eviction.pod]
        for daemon in self.daemons:
            if daemon.process.poll() not in (None, -signal.SIGKILL) or "Traceback" in daemon.log:
                self.broken.append(f"a daemon crashed: {daemon.log[daemon.log.find('Traceback') :][:3000]}")


async def main(seed: int, steps: int, consolidate: str) -> int:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        async with ControlPlane(Path(folder)) as plane, Sandbox(plane, seed=seed) as sandbox:
            soak = Soak(sandbox, seed, consolidate)
            await soak.run(steps, quiet_time=30)
            history = sandbox.history
            if soak.broken:
                print(*(daemon.log for daemon in soak.daemons), sep="\n", file=sys.stderr)
    print(
        f"seed {seed}, {time.monotonic() - started:.0f} s:", ", ".join(f"{name} {n}" for name, n in soak.done.items())
    )
    print(f"{len(history.created)} machines made, {len(history.deleted)} deleted, {len(history.evictions)} evictions")
    print(*dict.fromkeys(soak.broken) or ["every promise was kept"], sep="\n")
    return bool(soak.broken)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--consolidate", choices=["repack", "replace"], default="repack")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
