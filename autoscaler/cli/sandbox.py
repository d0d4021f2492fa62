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
from autoscaler.providers.names import ProviderName

if TYPE_CHECKING:
    from autoscaler.sandbox.control_plane import ControlPlane

app = typer.Typer(help="A real control plane with simulated machines.", no_args_is_help=True)
StandIn = Annotated[ProviderName, typer.Option(help="Whose stand-in makes the machines.", case_sensitive=False)]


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
    kubernetes_version: Annotated[str, typer.Option(metavar="MINOR", help="Such as 1.34. Default: the newest.")] = "",
    provider: StandIn = ProviderName.MCM,
) -> None:
    """Start a cluster on loopback, and stay until Ctrl-C or SIGTERM."""
    from autoscaler.sandbox.choice import plane_for

    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"--namespace: {namespace!r} is not a name of lower-case letters, digits and dashes")
    run_until_signal(_serve(provider, plane_for(provider, folder, kubernetes_version), namespace, empty))


async def _serve(provider: ProviderName, plane: "ControlPlane", namespace: str, empty: bool) -> None:
    from autoscaler.sandbox.builders import sample_pools
    from autoscaler.sandbox.choice import sandbox_for
    from autoscaler.sandbox.world import Pace

    async with plane, sandbox_for(provider, plane, Pace(straggle=5), namespace) as sandbox:
        await sandbox.apply(*([] if empty else sample_pools(sandbox.pool_objects)))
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
