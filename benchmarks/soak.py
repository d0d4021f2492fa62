"""A seeded soak: load changes and every kind of fault against the real daemon, with the invariants checked throughout.

    python -m benchmarks.soak [--seed N] [--steps N] [--consolidate MODE]

The seed fixes what is done and in which order. What the cluster is in the middle of at each step is left to chance.
"""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from pathlib import Path

from autoscaler.sandbox import gardener
from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.sandbox import Sandbox
from benchmarks.scenario import POOLS, Scenario, pool_faults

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
MOST_PODS = 6


class Soak(Scenario):
    def __init__(self, sandbox: Sandbox, seed: int, consolidate: str = "repack") -> None:
        super().__init__(sandbox, seed, staleness=15)
        self.daemons: list[DaemonProcess] = []
        self._flags = (*FLAGS, f"--consolidate={consolidate}")

    async def run(self, steps: int, quiet_time: float = 10.0) -> None:
        troubles = [self._fault, self._kill, self._freeze, self._stop_mcm, self._unready, self._request_removal]
        troubles += [self._heal, self._restart_api, self._roll]
        try:
            await self._set_up()
            deck: list = []
            for _ in range(steps):
                deck = deck or self.random.sample(troubles, len(troubles))
                for act in (self._change_load, deck.pop()):
                    self.done[act.__name__.strip("_")] += 1
                    await act()
                    await asyncio.sleep(self.random.uniform(0.5, 3))
            for name in POOLS:
                await self.sandbox.set_fault(name, "")
            await self.invariants.check_rest(self._replicas, quiet_time, patience=150)
            self._check_daemons()
        finally:
            for daemon in self.daemons:
                daemon.kill()

    async def _start_daemon(self) -> None:
        self.daemons.append(DaemonProcess.run(self.sandbox, *self._flags))

    def _leader(self) -> DaemonProcess:
        alive = [daemon for daemon in self.daemons if daemon.process.poll() is None]
        return max(alive, key=lambda d: d.log.rfind('"leader": true') > d.log.rfind('"leader": false'))

    async def _change_load(self) -> None:
        await self._scale(self.random.choice(["web", "batch", "spread"]), self.random.randint(0, MOST_PODS))

    async def _fault(self) -> None:
        await self.sandbox.set_fault(self.random.choice(list(POOLS)), self.random.choice(pool_faults(delay="6s")))

    async def _heal(self) -> None:
        await self.sandbox.set_fault(self.random.choice(list(POOLS)), "")

    async def _kill(self) -> None:
        self._leader().kill()
        await self._start_daemon()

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

    async def _unready(self) -> None:
        await self._make_unready(self.random.uniform(1, 8))

    async def _roll(self) -> None:
        await gardener.roll(self.sandbox, self.random.choice(self._pools_to_update()))

    def _check_daemons(self) -> None:
        for daemon in self.daemons:
            if daemon.process.poll() not in (None, -signal.SIGKILL) or "Traceback" in daemon.log:
                self.invariants.report(f"a daemon crashed: {daemon.log[daemon.log.find('Traceback') :][:3000]}")


async def main(seed: int, steps: int, consolidate: str) -> int:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        async with ControlPlane(Path(folder)) as plane, Sandbox(plane, seed=seed) as sandbox:
            soak = Soak(sandbox, seed, consolidate)
            await soak.run(steps, quiet_time=30)
            if soak.broken:
                print(*(daemon.log for daemon in soak.daemons), sep="\n", file=sys.stderr)
    print(f"seed {seed}, {time.monotonic() - started:.0f} s: {soak.summary()}")
    return bool(soak.broken)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--consolidate", choices=["repack", "replace"], default="repack")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
