"""Starts `shadowscale` as a fork of an interpreter that has imported it already, which saves most of its start.

A fork is a process of its own, with its own arguments, environment, files, signals and exit status. The tests of the
package, the image and `sandbox up` start the command afresh.
"""

import multiprocessing
import multiprocessing.connection
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import autoscaler
from autoscaler.cli.main import main
from autoscaler.sandbox.daemon_process import SHADOWSCALE, DaemonProcess

_MODULES = [module.name for module in pkgutil.walk_packages(autoscaler.__path__, "autoscaler.")]
_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload([__name__, *(name for name in _MODULES if name != "autoscaler.__main__")])
# An exit status can be read only once, and starting a process reads those of all the others.
_lock = threading.Lock()


def is_shadowscale(argv):
    return tuple(argv[: len(SHADOWSCALE)]) == SHADOWSCALE


class Fork:
    """The part of `subprocess.Popen` that the tests use. The streams are paths, and `env` is the whole environment."""

    def __init__(self, argv, *, env, stdin, stdout, stderr, cwd=None):
        assert is_shadowscale(argv)
        self.args = argv
        arguments = argv[len(SHADOWSCALE) :], dict(env), cwd or os.getcwd(), stdin, stdout, stderr
        self._process = _server.Process(target=_become_shadowscale, args=arguments)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedDaemon(DaemonProcess):
    def __init__(self, argv, port, log, env=None):
        self.url = f"http://127.0.0.1:{port}"
        self._log = log
        log.touch()
        self.process = Fork(argv, env=os.environ | (env or {}), stdin=os.devnull, stdout=log, stderr=log)


def run(argv, *, env=os.environ, input="", cwd=None, timeout=240):
    """Like `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_text(input)
        fork = Fork(argv, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            status = fork.wait(timeout)
        finally:
            fork.kill()
        return subprocess.CompletedProcess(argv, status, stdout.read_text(), stderr.read_text())


def _become_shadowscale(arguments, env, cwd, stdin, stdout, stderr):
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    for number, path in ((1, stdout), (2, stderr)):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["shadowscale", *arguments]
    with open(stdin) as sys.stdin:
        main()


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
