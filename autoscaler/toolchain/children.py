"""Starts child processes that never outlive us, even when we are killed.

Children join the process group of one tiny shell, which waits for the end of a pipe that only we hold and then kills
its group. Unlike Linux's parent-death signal this also works on macOS, and does not depend on the starting thread.
Being outside the terminal's foreground group, the children do not get its Ctrl-C either.
"""

import atexit
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from autoscaler.model.errors import ToolchainError

# The kernel sends HUP to an orphaned group with a stopped member, which must not end the guard before it has acted.
_GUARD = "trap '' HUP INT TERM; read _; kill -s KILL 0"
_guards: list[subprocess.Popen[bytes]] = []
_lock = threading.Lock()


def spawn(argv: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    """Start `argv` with its output appended to `log`. `env` replaces our environment."""
    with _lock, log.open("ab") as output:
        try:
            return subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, process_group=_guarded_group()
            )
        except OSError as error:
            raise ToolchainError(f"cannot start {argv[0]}: {error.strerror}") from error


def _guarded_group() -> int:
    if not _guards or _guards[-1].poll() is not None:
        quiet = subprocess.DEVNULL
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        atexit.register(guard.communicate)
        _guards.append(guard)
    return _guards[-1].pid
