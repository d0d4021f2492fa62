"""Children die with their parent, and not with its terminal's Ctrl-C."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from autoscaler.model.errors import ToolchainError
from autoscaler.toolchain.children import spawn
from tests.support import eventually, is_alive

PARENT = """
import signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from autoscaler.toolchain.children import spawn
signal.signal(signal.SIGINT, lambda *_: None)
with ThreadPoolExecutor() as thread:
    print(thread.submit(spawn, ["sleep", "300"], Path(sys.argv[1])).result().pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["exit", "kill", "kill while the child is stopped"])
async def test_a_child_lives_exactly_as_long_as_its_parent(tmp_path, end):
    argv = [sys.executable, "-c", PARENT, tmp_path / "log"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        os.killpg(parent.pid, signal.SIGINT)
        child.suspend()
        await eventually(lambda: child.status() == psutil.STATUS_STOPPED)  # The interrupt would have ended it first.
        if "stopped" not in end:
            child.resume()
        if "kill" in end:
            parent.kill()
    await eventually(lambda: not is_alive(child), timeout=20)


def test_output_goes_to_the_log_and_the_environment_is_the_given_one(tmp_path):
    assert spawn(["/bin/sh", "-c", "echo $A$HOME; echo B >&2"], tmp_path / "log", {"A": "1"}).wait() == 0
    assert (tmp_path / "log").read_text() == "1\nB\n"


def test_a_program_that_cannot_start_is_named(tmp_path):
    with pytest.raises(ToolchainError, match=r"cannot start .*absent"):
        spawn([tmp_path / "absent"], tmp_path / "log")
