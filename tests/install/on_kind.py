"""Runs the machine stand-in and the end-to-end check on a throw-away cluster in which shadowscale is installed."""

import asyncio
import sys
from pathlib import Path
from types import SimpleNamespace

from autoscaler.kube.client import Client
from autoscaler.sandbox.crds import CRD, DEFINITIONS
from autoscaler.sandbox.sandbox import Sandbox
from tests.install.scenario import grow_and_shrink


async def main(kubeconfig):
    async with Client.connect(kubeconfig) as client:
        # This fails where a real MCM is installed, before the stand-in could touch its machines.
        for definition in DEFINITIONS.values():
            await client.create(CRD, definition)
    server = SimpleNamespace(connect=lambda: Client.connect(kubeconfig))
    async with Sandbox(SimpleNamespace(target=server, control=server, check=lambda: None), "default") as sandbox:
        await sandbox.add_pool("p")
        await grow_and_shrink(sandbox)
    print("The cluster grew and shrank as it should.")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
