"""Liveness, logs and refusals at start."""

import asyncio
import json
import sys

import pytest
import structlog

from autoscaler.reporting import logs
from autoscaler.runtime.trigger import Trigger
from autoscaler.sandbox.control_plane import free_port
from autoscaler.sandbox.daemon_process import DaemonProcess
from tests.support import eventually, shadowscale


async def test_liveness_sees_a_stuck_round_and_a_dead_watch_and_recovers(sandbox, relay, daemons):
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 1)
    unstuck = asyncio.Event()

    async def hang(call):
        if call.scales:
            await unstuck.wait()

    relay.before, port = hang, free_port()
    program = f"""
import asyncio, pathlib
from autoscaler.daemon.serve import Settings, serve
asyncio.run(serve(Settings(
    target_kubeconfig=pathlib.Path({str(relay.kubeconfig)!r}), namespace={sandbox.namespace!r},
    address="127.0.0.1:{port}", max_inactivity=2, max_failing_time=2,
)))"""
    daemons.append(daemon := DaemonProcess([sys.executable, "-c", program], port, sandbox.plane.folder / f"{port}.log"))

    async def says(status, words):
        answer = await daemon.get("/healthz")
        return answer[0] == status and words in answer[1]

    await eventually(lambda: [call for call in relay.calls if call.scales])
    await eventually(lambda: says(503, "growing is stuck"))
    assert (await daemon.get("/metrics"))[0] == 200
    unstuck.set()
    await eventually(lambda: says(200, "ok"))
    sandbox.plane.stop_api()
    await eventually(lambda: says(503, "watch of pods"))
    await sandbox.plane.start_api()
    await eventually(lambda: says(200, "ok"))


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--scale-down-unneeded-time=10", "'10' is not a duration"),
        ("--address=8085", "'8085' is not HOST:PORT"),
        ("--mcm-version=new", "'new' is not a release of MCM"),
    ],
)
async def test_a_bad_flag_is_named_at_once(sandbox, flag, words):
    done = await shadowscale(sandbox, "run", flag, timeout=60)
    assert done.returncode == 2
    assert words in " ".join(done.stderr.replace("│", " ").split())


def test_a_log_line_is_json_without_credentials_or_escape_codes(capsys):
    logs.configure("info")
    try:
        cause = "Bearer abc.DEF-123456 eyJhbGciOiJSUzI1.eyJzdWIi.c2ln https://me:hunter2@proxy/ \x1b[2J\n"
        structlog.get_logger().warning("failed", cause=cause)
    finally:
        structlog.reset_defaults()
    [line] = capsys.readouterr().err.splitlines()
    assert "\x1b" not in line
    assert json.loads(line)["cause"] == "[redacted] [redacted] https://[redacted]@proxy/ \x1b[2J\n"


async def test_a_trickle_of_pods_cannot_put_off_their_batch_for_ever():
    trigger = Trigger()
    waiting = asyncio.create_task(trigger.wait())
    for _ in range(2000):
        trigger.batch(0.05)
        await asyncio.sleep(0.005)
        if waiting.done():
            break
    assert waiting.done()
