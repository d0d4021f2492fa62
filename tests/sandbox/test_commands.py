"""`sandbox up` and `demo`, as a user runs them."""

import asyncio
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support import SHADOWSCALE, eventually, execute, is_alive


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*args, **settings):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        env = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "TERM": "xterm"}
        started.append(subprocess.Popen([*SHADOWSCALE, *args], env=env, start_new_session=True, **settings))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


async def assert_stops_cleanly(process, number, status):
    children = psutil.Process(process.pid).children(recursive=True)
    assert {"etcd", "kube-apiserver", "kube-scheduler"} <= {child.name() for child in children if is_alive(child)}
    os.killpg(process.pid, number)
    await eventually(lambda: process.poll() is not None)
    assert process.returncode == status
    await eventually(lambda: not any(map(is_alive, children)), timeout=10)


async def test_sandbox_up_serves_kubectl_until_sigterm(start, tmp_path):
    folder = tmp_path / "a folder"
    process = start("sandbox", "up", "--dir", folder, "--namespace", "pools")
    await eventually((folder / "kubeconfig").exists)
    for command in (
        "--namespace pools scale machinedeployment/small-a --replicas=1",
        "create deployment web --image=example.invalid/web --replicas=2",
        "rollout status deployment/web --timeout=90s",
    ):
        done = await execute(folder / "kubectl", *command.split())
        assert done.returncode == 0, done.stderr
    second = await execute(*SHADOWSCALE, "sandbox", "up", "--dir", folder)
    assert (second.returncode, "another sandbox is running" in second.stderr) == (2, True)
    assert (folder / "kubeconfig").exists()
    await assert_stops_cleanly(process, signal.SIGTERM, 0)
    assert not (folder / "kubeconfig").exists()


async def test_sandbox_up_overwrites_no_kubeconfig_of_the_users(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    done = await execute(*SHADOWSCALE, "sandbox", "up", "--dir", tmp_path)
    assert (done.returncode, "would be overwritten" in done.stderr) == (2, True)
    assert (tmp_path / "kubeconfig").read_text() == "mine"


async def test_the_demo_is_live_on_a_terminal_and_cleans_up_on_ctrl_c(start, tmp_path):
    ours, theirs = pty.openpty()
    process, screen = start("demo", stdout=theirs, stderr=theirs), bytearray()
    os.close(theirs)

    def read():
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                screen.extend(chunk)

    reader = asyncio.create_task(asyncio.to_thread(read))
    await eventually(lambda: b"booting" in screen or process.poll() is not None, timeout=200)
    await assert_stops_cleanly(process, signal.SIGINT, 130)
    await reader
    os.close(ours)
    assert re.findall(rb"\x1b\[\?25(.)", screen)[-1] == b"h", "the cursor is shown again"
    assert b"Traceback" not in screen
    assert not list((tmp_path / "tmp").iterdir())
