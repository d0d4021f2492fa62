"""`shadowscale sandbox up`: a cluster to try things on, until it is stopped."""

import asyncio
import re
import shlex
import signal
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autoscaler.model.errors import InputError

if TYPE_CHECKING:
    from autoscaler.sandbox.control_plane import ControlPlane

app = typer.Typer(help="A real control plane with simulated machines.", no_args_is_help=True)


def run_until_signal(work: Coroutine[Any, Any, None]) -> bool:
    """Run `work`, and let it clean up on Ctrl-C, SIGTERM or a closed terminal. Returns whether it ran to its end."""

    async def guarded() -> bool:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    return asyncio.run(guarded())


@app.command()
def up(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="For the kubeconfig, kubectl and logs.")],
    namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the machine objects are.")] = "default",
    empty: Annotated[bool, typer.Option("--empty", help="Start without the sample pools.")] = False,
    kubernetes_version: Annotated[str, typer.Option(metavar="MINOR", help="Default: the newest.")] = "",
) -> None:
    """Start a cluster on loopback, and stay until Ctrl-C or SIGTERM."""
    from autoscaler.sandbox.control_plane import ControlPlane

    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"--namespace: {namespace!r} is not a name of lower-case letters, digits and dashes")
    run_until_signal(_serve(ControlPlane(folder, minor=kubernetes_version), namespace, empty))


async def _serve(plane: "ControlPlane", namespace: str, empty: bool) -> None:
    from autoscaler.sandbox.builders import sample_pools
    from autoscaler.sandbox.sandbox import Sandbox
    from autoscaler.sandbox.world import Pace

    async with plane, Sandbox(plane, namespace, timing=Pace(straggle=5)) as sandbox:
        await sandbox.apply(*([] if empty else sample_pools()))
        kubectl, kubeconfig = (shlex.quote(str(path)) for path in plane.publish())
        print(
            f"Kubernetes {plane.minor} is ready. Ctrl-C stops it. In another terminal:\n"
            f"  {kubectl} --namespace {namespace} get machinedeployments\n"
            f"  shadowscale run --target-kubeconfig {kubeconfig} --namespace {namespace}",
            flush=True,
        )
        while True:
            await asyncio.sleep(1)
            plane.check()
