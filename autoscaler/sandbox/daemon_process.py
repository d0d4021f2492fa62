"""The autoscaler as a separate process beside a sandbox, started just as a user would start it."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.model.errors import ShadowscaleError
from autoscaler.sandbox.base import BaseSandbox
from autoscaler.sandbox.control_plane import free_port
from autoscaler.sandbox.waiting import eventually
from autoscaler.toolchain.children import spawn

SHADOWSCALE = (sys.executable, "-P", "-c", "from autoscaler.cli.main import main; main()")
"""Our command, wherever its script was installed."""


class DaemonProcess:
    def __init__(self, argv: Sequence[str], port: int, log: Path, env: Mapping[str, str] | None = None) -> None:
        """`argv` must make it listen on `port`. `env` adds to our environment."""
        self.url = f"http://127.0.0.1:{port}"
        self._log = log
        self.process = spawn(argv, log, {**os.environ, **(env or {})})

    @classmethod
    def run(
        cls,
        sandbox: BaseSandbox,
        *flags: str,
        target: Path | None = None,
        control: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """Start `shadowscale run`, as an administrator unless kubeconfigs are given."""
        plane, port = sandbox.real_plane, free_port()
        argv = [
            *SHADOWSCALE,
            "run",
            f"--target-kubeconfig={target or plane.target.kubeconfig}",
            f"--control-kubeconfig={control or plane.control.kubeconfig}",
            f"--namespace={sandbox.namespace}",
            f"--address=127.0.0.1:{port}",
            *flags,
        ]
        return cls(argv, port, plane.folder / f"daemon-{port}.log", env)

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def check(self) -> None:
        if self.process.poll() is not None:
            raise ShadowscaleError(f"the autoscaler ended with status {self.process.returncode}:\n{self.log[-3000:]}")

    async def get(self, path: str) -> tuple[int, str]:
        """Status and body. The status is 0 while nothing answers."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("GET", self.url + path, timeout=aiohttp.ClientTimeout(20)) as response:
                return response.status, await response.text()
        return 0, ""

    async def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of that name which have these labels."""
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def wait_until_ready(self) -> None:
        async def ready() -> bool:
            self.check()
            return (await self.get("/readyz"))[0] == 200

        await eventually(ready, "the autoscaler to be ready")

    async def stop(self) -> int:
        """Stop it politely, and return its exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        return await asyncio.to_thread(self.process.wait, 60)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
