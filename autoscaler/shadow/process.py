"""One run of the unmodified kube-scheduler, as our child."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from autoscaler.model.errors import InputError, SchedulerError, ShadowscaleError
from autoscaler.model.kinds import Obj
from autoscaler.model.options import Options
from autoscaler.shadow.api import ShadowApi
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.ties import with_fixed_ties
from autoscaler.toolchain.binaries import Binary
from autoscaler.toolchain.children import spawn

# How a Go command reports that it will not start. Nothing in our part of the command line or the file causes that.
_REFUSED_TO_START = re.compile(r'"command failed" err="(.*)"|^Error: (.*)', re.MULTILINE)
# When idle, these versions retry a refused pod at once. We would turn its binding down, but it takes time to undo.
# A scheduler refuses to start with a gate that it does not know, so a later version is added once it has been read.
_IGNORE_BACKOFF = ("1.33", "1.34", "1.35", "1.36", "1.37")
_COMPLETION_TIME = 60


class SchedulerProcess:
    def __init__(self, binary: Binary, config: SchedulerConfig, options: Options, api: ShadowApi) -> None:
        self._options = options
        self._token = api.token
        self._child: subprocess.Popen[bytes] | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="shadowscale-")
        folder = Path(self._folder.name)
        self._log = folder / "scheduler.log"
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "shadow", "cluster": {"server": api.url}}],
            "contexts": [{"name": "shadow", "context": {"cluster": "shadow"}}],
            "current-context": "shadow",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        self._url, self._config_file = api.url, folder / "config"
        self._config = config.render(folder / "kubeconfig", api.url)
        self._argv = argv = [str(binary.path), f"--config={self._config_file}", "--secure-port=0"]
        if binary.minor in _IGNORE_BACKOFF:
            argv.append("--feature-gates=SchedulerPopFromBackoffQ=false")
        if options.scheduler_feature_gates:
            argv.append(f"--feature-gates={options.scheduler_feature_gates}")
        # Not our own environment: that may name the real cluster (KUBERNETES_SERVICE_HOST, KUBECONFIG).
        environment = {"PATH": os.defpath, "KUBE_FEATURE_WatchListClient": "false"}
        environment |= {name: os.environ[name] for name in ("GOGC", "GOMAXPROCS") if name in os.environ}
        # Its work is one question after another, and further threads would only spin.
        self._environment = environment | ({"GOMAXPROCS": "1", "GOGC": "400"} if options.repeatable else {})

    async def start(self) -> None:
        """The shadow API must be serving."""
        completed = self._config_file.with_name("completed")
        if self._options.repeatable:
            child = self._spawn(self._config, f"--write-config-to={completed}")
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(child.wait, _COMPLETION_TIME)
            if child.returncode != 0:
                raise self.cause_of_death()
            self._config = with_fixed_ties(self._config, _read_yaml(completed), self._url)
        self._spawn(self._config)

    def _spawn(self, config: Obj, *flags: str) -> subprocess.Popen[bytes]:
        self._config_file.write_text(json.dumps(config, default=str))
        self._child = spawn([*self._argv, *flags], self._log, env=self._environment)
        return self._child

    @property
    def is_alive(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def cause_of_death(self) -> ShadowscaleError:
        log = self._log.read_text(errors="replace").replace(self._token, "***")
        options = self._options
        if (refusal := _REFUSED_TO_START.search(log)) and (options.scheduler_config or options.scheduler_feature_gates):
            culprit = "--scheduler-feature-gates" if "feature" in refusal[0] else options.scheduler_config
            cause = (refusal[1] or refusal[2]).replace('\\"', '"')
            return InputError(f"{culprit}: kube-scheduler refuses it: {cause}")
        last_words = " ".join(log.splitlines()[-2:])[-500:]
        return SchedulerError(
            f"kube-scheduler ended with status {self._child and self._child.returncode}: {last_words}"
        )

    def stop(self) -> None:
        if self._child:
            self._child.kill()  # It holds nothing worth a graceful exit, and may be hung.
            self._child.wait()
        self._folder.cleanup()


def _read_yaml(path: Path) -> Obj:
    import yaml

    document: Obj = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    return document
