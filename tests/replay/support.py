"""Runs `shadowscale replay`."""

import json
import subprocess

from autoscaler.sandbox.daemon_process import SHADOWSCALE


def run_replay(history, *flags):
    command = [*SHADOWSCALE, "replay", f"--history={history}", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def replayed(history, *flags):
    done = run_replay(history, "-ojson", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
