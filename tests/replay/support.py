"""Runs `shadowscale replay`."""

import json

from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests import forks


def run_replay(history, *flags):
    command = [*SHADOWSCALE, "replay", f"--history={history}", *map(str, flags)]
    return forks.run(command)


def replayed(history, *flags):
    done = run_replay(history, "-ojson", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
