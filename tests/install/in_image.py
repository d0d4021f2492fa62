"""Runs Gardener's command line inside the built image, as the image's own user. `image/test.sh` calls it."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from autoscaler.sandbox import gardener
from autoscaler.sandbox.control_plane import ControlPlane, free_port
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.sandbox import Sandbox
from tests.install.scenario import grow_and_shrink

USER = 65532


def buildah(*args):
    return subprocess.run(["buildah", *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def publish(kubeconfigs, folder):
    """Copies that need no other file, as the Secrets that Gardener mounts."""
    folder.mkdir()
    for name, path in kubeconfigs.items():
        config = json.loads(path.read_text())
        cluster = config["clusters"][0]["cluster"]
        if authority := cluster.pop("certificate-authority", None):
            (folder / f"{name}.crt").write_bytes(Path(authority).read_bytes())
            cluster["certificate-authority"] = f"{name}.crt"
        (folder / name).write_text(json.dumps(config))


async def check(container, folder):
    async with ControlPlane(folder / "sandbox", split=True) as plane, Sandbox(plane) as sandbox:
        await sandbox.add_pool("p", low=None, high=None)
        publish(dict(zip(("target", "control"), await gardener.kubeconfigs(sandbox), strict=True)), folder / "secrets")
        port, args = free_port(), gardener.command_line(Path("/secrets/target"), sandbox.namespace, {"p": (0, 5)})
        args = [f"--address=127.0.0.1:{port}" if arg == "--address=:8085" else arg for arg in args]
        pod = [
            *(f"--env=CONTROL_NAMESPACE={sandbox.namespace}", "--env=CONTROL_KUBECONFIG=/secrets/control"),
            f"--volume={folder / 'secrets'}:/secrets:ro",
        ]
        command = ["buildah", "run", *pod, container, "--", "./cluster-autoscaler", *args]
        daemon = DaemonProcess(command, port, folder / "log", {})
        try:
            await daemon.wait_until_ready()
            await grow_and_shrink(sandbox)
            [inside] = [each for each in psutil.Process().children(recursive=True) if is_the_daemon(each)]
            assert set(inside.uids()) == {USER}
            assert await daemon.metric("shadowscale_scheduler_version_mismatch", scheduler_version=plane.minor) == 0
            assert "Fetching" not in daemon.log
            assert '"level": "error"' not in daemon.log
            inside.terminate()
            assert await asyncio.to_thread(daemon.process.wait, 30) == 0
        finally:
            print(daemon.log[-3000:])
            daemon.kill()


def is_the_daemon(process):
    program, *arguments = process.cmdline() or [""]
    return Path(program).name.startswith("python") and any(each.endswith("/cluster-autoscaler") for each in arguments)


if __name__ == "__main__":
    container = buildah("from", sys.argv[1])
    try:
        print("Schedulers:", *buildah("run", container, "--", "ls", "/opt/schedulers").split())
        assert "plan" in buildah("run", container, "--", "shadowscale", "--help")
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(check(container, Path(scratch)))
    finally:
        buildah("rm", container)
    print(f"The drop-in grew and shrank the cluster from inside the image, as user {USER}.")
