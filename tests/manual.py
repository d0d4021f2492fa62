"""Runs the shell blocks of a page of the manual, in order, as a reader would paste them."""

import os
import re
import shlex
from string import Template

from autoscaler.sandbox.control_plane import free_port
from autoscaler.toolchain.binaries import locate
from tests.forks import ForkedDaemon
from tests.support import ROOT, SHADOWSCALE, execute

# The fixtures stand in for the first two. The image has a test of its own.
_NOT_RUN = ("shadowscale sandbox up ", "export KUBECONFIG=", "docker ")


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [line for line in "".join(blocks).replace("\\\n", "").splitlines() if not line.startswith(_NOT_RUN)]


class Reader:
    """Works in `folder`, which looks like a checkout. `variables` are those that the page leaves to the reader."""

    def __init__(self, sandbox, folder, daemons, **variables):
        self._folder, self._daemons, self._port = folder, daemons, free_port()
        for name in ("examples", "manifests"):
            (folder / name).symlink_to(ROOT / name)
        programs = [str(path.parent) for path in (sandbox.plane.kubectl, locate("helm").path)]
        self._env = {
            "PATH": os.pathsep.join([*programs, os.environ["PATH"]]),
            "KUBECONFIG": str(sandbox.plane.target.kubeconfig),
            "KUBECACHEDIR": str(folder / "cache"),
            **{f"HELM_{name}_HOME": str(folder / "helm") for name in ("CACHE", "CONFIG", "DATA")},
            "NS": sandbox.namespace,
            **{name: str(value) for name, value in variables.items()},
        }

    async def follow(self, lines):
        """The output of each line. All must succeed."""
        return {line: await self._run(line) for line in lines}

    async def _run(self, line):
        if not line.startswith("shadowscale "):
            # The sandbox's machines are not in the context's namespace.
            line = line.replace("kubectl annotate machinedeployment", "kubectl -n $NS annotate machinedeployment")
            done = await execute("bash", "-uc", line, env=self._env, cwd=self._folder)
        elif line.endswith("&"):
            return await self._start(line.partition(" 2> ")[0])
        else:
            command, _, file = line.partition(" > ")
            done = await execute(*self._argv(command), env=self._env, cwd=self._folder)
            if file:
                (self._folder / file).write_text(done.stdout)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _argv(self, command):
        words = shlex.split(Template(command.replace(":8085", f":{self._port}")).substitute(self._env))[1:]
        return [*SHADOWSCALE, *words, *([] if words[0] == "replay" else [f"--namespace={self._env['NS']}"])]

    async def _start(self, command):
        argv = self._argv(command.replace("--state-dir ", f"--state-dir {self._folder}/") + " --address 127.0.0.1:8085")
        self._daemons.append(daemon := ForkedDaemon(argv, self._port, self._folder / "daemon.log", self._env))
        await daemon.wait_until_ready()
        return ""
