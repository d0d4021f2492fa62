"""Real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as children of ours on loopback."""

import asyncio
import base64
import json
import os
import random
import secrets
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from autoscaler.kube.client import Client
from autoscaler.model.errors import ClusterError, InputError, ToolchainError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.sandbox.crds import DEFINITIONS
from autoscaler.toolchain.binaries import locate
from autoscaler.toolchain.children import spawn
from autoscaler.virtual.objects import CRD

# No node lifecycle controller: it would need a heartbeat from every simulated node.
_CONTROLLERS = (
    "cronjob,daemonset,deployment,disruption,ephemeral-volume,garbagecollector,job,namespace,persistentvolume-binder,"
    "pv-protection,pvc-protection,replicaset,replicationcontroller,resource-claim-controller,resourcequota,"
    "serviceaccount,serviceaccount-token,statefulset"
)
_GARDENER_PROFILES = [
    {"schedulerName": "default-scheduler"},
    {
        "schedulerName": "bin-packing-scheduler",
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
        "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
    },
]
_START_TIMEOUT = 180
_handed_out: set[int] = set()


def free_port() -> int:
    """A loopback port below the range of outgoing connections, so that it is still free after a restart."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


@dataclass
class ApiServer:
    name: str
    folder: Path
    port: int = field(default_factory=free_port)
    token: str = field(default_factory=secrets.token_urlsafe, repr=False)

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    @property
    def certificate(self) -> Path:
        return self.folder / "apiserver.crt"

    @property
    def key(self) -> Path:
        """The server writes it for its own certificate, before it needs one to sign tokens with."""
        return self.folder / "apiserver.key"

    @property
    def kubeconfig(self) -> Path:
        """An administrator's."""
        return self.folder / "kubeconfig"

    def write_kubeconfig(self, path: Path, token: str = "", namespace: str = "default") -> Path:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": "user", "user": {"token": token or self.token}}],
            "contexts": [
                {"name": "sandbox", "context": {"cluster": "sandbox", "user": "user", "namespace": namespace}}
            ],
        }
        # People wait for this file to appear, so it must appear whole.
        partial = path.with_name(f".{path.name}.partial")
        partial.touch(mode=0o600)
        partial.write_text(json.dumps(config, indent=2))
        return partial.replace(path)

    def connect(self) -> Client:
        return Client.connect(self.kubeconfig)


class ControlPlane:
    """An empty cluster that serves a provider's kinds. With `split`, those live in a second API server.

    It keeps nothing that belongs to an event loop, so one can serve many tests.
    """

    def __init__(
        self,
        folder: Path,
        *,
        minor: str = "",
        split: bool = False,
        throttled: bool = False,
        definitions: Mapping[Kind, Obj] = DEFINITIONS,
    ) -> None:
        """`throttled` leaves kube-scheduler its default of 50 requests a second, as in a real cluster."""
        self._definitions = definitions
        self._request_limits = {} if throttled else {"qps": 1000, "burst": 2000}
        self.folder = folder.absolute()
        self._state = self.folder / "sandbox-state"
        self.minor = locate("kube-apiserver", minor, exact=True).minor
        self._binaries = {
            name: locate(name, self.minor, exact=True)
            for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
        }
        self.kubectl = locate("kubectl", self.minor).path  # It works with the neighbouring versions too.
        self.target = ApiServer("target", self._state / "target")
        self.control = ApiServer("control", self._state / "control") if split else self.target
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self._published = self.folder / "kubectl", self.folder / "kubeconfig"
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._lock = FileLock(self.folder / "sandbox.lock", thread_local=False)

    @property
    def servers(self) -> list[ApiServer]:
        return [self.target] if self.control is self.target else [self.target, self.control]

    async def __aenter__(self) -> Self:
        for path in self._published:
            if path.exists() and not self._state.exists():
                raise InputError(f"{path} would be overwritten; give the sandbox a folder of its own")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            self._unpublish()
            shutil.rmtree(self._state, ignore_errors=True)
            self._state.mkdir(mode=0o700)
        except Timeout:
            raise InputError(f"{self.folder}: another sandbox is running in this folder") from None
        except OSError as error:
            raise InputError(f"{self.folder}: cannot be the sandbox's folder: {error.strerror}") from error
        try:
            self._start_etcd()
            await self.start_api()
            await self._define_machine_kinds()
            self._start_controllers()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._kill(*self._children)
        self._unpublish()
        shutil.rmtree(self._state / "etcd", ignore_errors=True)
        self._lock.release()

    def publish(self) -> tuple[Path, Path]:
        """Put a kubectl and a kubeconfig for this cluster into the folder, until we stop."""
        kubectl, kubeconfig = self._published
        kubectl.touch(mode=0o755)
        command = shlex.join([str(self.kubectl), f"--kubeconfig={kubeconfig}", f"--cache-dir={self._state / 'cache'}"])
        kubectl.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        return kubectl, self.target.write_kubeconfig(kubeconfig)

    def _unpublish(self) -> None:
        for path in self._published:
            path.unlink(missing_ok=True)

    def check(self) -> None:
        """Raise if one of the programs has ended."""
        for name, child in self._children.items():
            if child.poll() is not None:
                last = (self._state / f"{name}.log").read_text(errors="replace").strip().splitlines()[-3:]
                raise ToolchainError("\n".join([f"the sandbox's {name} ended with status {child.returncode}", *last]))

    def stop_api(self) -> None:
        self._kill(*(f"{server.name}-apiserver" for server in self.servers))

    async def start_api(self) -> None:
        """Start the API servers that are not running, on their old addresses and data, and wait for them."""
        for server in self.servers:
            if f"{server.name}-apiserver" not in self._children:
                self._start_api_server(server)
        for server in self.servers:
            await self._wait_for(server, "/readyz")

    def _start(self, name: str, program: str, flags: dict[str, object]) -> None:
        argv = [str(self._binaries[program].path), *(f"--{flag}={value}" for flag, value in flags.items())]
        # Only Go's tuning, so that no proxy, ETCD_* or in-cluster variable of ours reaches them.
        environment = {key: os.environ[key] for key in ("GOGC", "GOMAXPROCS") if key in os.environ}
        self._children[name] = spawn(argv, self._state / f"{name}.log", environment)

    def _kill(self, *names: str) -> None:
        # The data is thrown away, and a polite stop can take an API server a minute.
        for name in names:
            if child := self._children.pop(name, None):
                child.kill()
                child.wait()

    def _start_etcd(self) -> None:
        peer = f"http://127.0.0.1:{free_port()}"
        flags: dict[str, object] = {
            "data-dir": self._state / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        self._start("etcd", "etcd", flags)

    def _start_api_server(self, server: ApiServer) -> None:
        server.folder.mkdir(exist_ok=True)
        (server.folder / "tokens").write_text(f"{server.token},admin,admin,system:masters\n")
        flags: dict[str, object] = {
            "etcd-servers": self.etcd_url,
            "etcd-prefix": f"/{server.name}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": server.port,
            "cert-dir": server.folder,
            "token-auth-file": server.folder / "tokens",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": f"https://{server.name}.invalid",
            "service-account-key-file": server.key,
            "service-account-signing-key-file": server.key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "endpoint-reconciler-type": "none",
            "allow-privileged": "true",
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        self._start(f"{server.name}-apiserver", "kube-apiserver", flags)

    def _start_controllers(self) -> None:
        flags: dict[str, object] = {
            "kubeconfig": self.target.kubeconfig,
            "controllers": _CONTROLLERS,
            "service-account-private-key-file": self.target.key,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 1000,
            "kube-api-burst": 2000,
            "flex-volume-plugin-dir": self._state / "plugins",
        }
        self._start("kube-controller-manager", "kube-controller-manager", flags)
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.target.kubeconfig), **self._request_limits},
            "leaderElection": {"leaderElect": False},
            "profiles": _GARDENER_PROFILES,
        }
        (self._state / "scheduler.json").write_text(json.dumps(config))
        self._start("kube-scheduler", "kube-scheduler", {"config": self._state / "scheduler.json", "secure-port": 0})

    async def _define_machine_kinds(self) -> None:
        async with self.control.connect() as client:
            for definition in self._definitions.values():
                await client.create(CRD, definition)
        for kind in self._definitions:
            await self._wait_for(self.control, kind.path())

    async def _wait_for(self, server: ApiServer, path: str) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while time.monotonic() < deadline:
            self.check()
            if server.key.exists():  # It is written after the certificate.
                server.write_kubeconfig(server.kubeconfig)
                if await _answers(server, path):
                    return
            await asyncio.sleep(0.1)
        raise ToolchainError(
            f"the sandbox did not serve {path} within {_START_TIMEOUT} s; see the logs in {self._state}"
        )


async def _answers(server: ApiServer, path: str) -> bool:
    with suppress(ClusterError):
        async with server.connect() as client, client.stream(path, {}):
            return True
    return False
