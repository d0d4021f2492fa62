"""Renders the manifests, and runs a container's command line as a local process."""

import json
import sys

import yaml

from autoscaler.model.kinds import get_path
from autoscaler.sandbox.control_plane import free_port
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.toolchain.binaries import locate
from tests.support import ROOT, execute

MANIFESTS = ROOT / "manifests"

# Outside a pod, the service account's files cannot be where a kubelet mounts them.
_IN_POD = """
import sys
from importlib.metadata import entry_points
from pathlib import Path
from autoscaler.kube import credentials
credentials.SERVICE_ACCOUNT = Path(sys.argv.pop(1))
entry_points(group="console_scripts")[sys.argv.pop(1)].load()()
"""


async def render(folder):
    done = await execute(locate("kustomize").path, "build", folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def find(rendered, kind):
    return [obj for obj in yaml.safe_load_all(rendered) if obj and obj["kind"] == kind]


async def run_in_pod(folder, script, args, server, account, env=None):
    """Start one of our scripts, whose in-cluster credentials are those of the kubeconfig `account` on `server`."""
    config, port = json.loads(account.read_text()), free_port()
    folder.mkdir(exist_ok=True)
    (folder / "token").write_text(config["users"][0]["user"]["token"])
    (folder / "namespace").write_text(config["contexts"][0]["context"]["namespace"])
    (folder / "ca.crt").write_bytes(server.certificate.read_bytes())
    env = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(server.port),
        "KUBECONFIG": "",
        **(env or {}),
    }
    # A pod has port 8085 to itself. Here it would be the whole machine's.
    assert "--address=:8085" in args
    args = [f"--address=127.0.0.1:{port}" if arg == "--address=:8085" else arg for arg in args]
    return DaemonProcess([sys.executable, "-c", _IN_POD, str(folder), script, *args], port, folder / "log", env)


async def run_deployment(sandbox, rendered, folder, target_kubeconfig=None):
    """One replica of the rendered Deployment, with its own arguments and service account. Volumes become folders."""
    [deployment] = find(rendered, "Deployment")
    spec = deployment["spec"]["template"]["spec"]
    [container] = spec["containers"]
    args = container["args"]
    for variable in container.get("env", ()):
        args = [arg.replace(f"$({variable['name']})", variable["value"]) for arg in args]
    for mount in container["volumeMounts"]:
        (folder / mount["name"]).mkdir(parents=True)
        args = [
            arg.replace(f"={mount['mountPath']}", f"={folder / mount['name']}") if mount["name"] != "tmp" else arg
            for arg in args
        ]
    if target_kubeconfig:
        (folder / "kubeconfig" / "kubeconfig").write_bytes(target_kubeconfig.read_bytes())
    account = await sandbox.kubeconfig_of(deployment["metadata"]["namespace"], spec["serviceAccountName"], control=True)
    daemon = await run_in_pod(
        folder, "shadowscale", args, sandbox.plane.control, account, {"TMPDIR": str(folder / "tmp")}
    )
    daemon.probes = [get_path(container, probe, "httpGet", "path") for probe in ("readinessProbe", "livenessProbe")]
    return daemon
