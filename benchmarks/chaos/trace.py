"""What happened in a run, in order: the writes to the cluster, the faults, and the daemon's log."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, key_of
from autoscaler.virtual.store import Write

_LEFT_OUT = (kinds.LEASE, kinds.EVENT, kinds.CONFIG_MAP)
"""They are many, and hold the replicas' random names."""


class Trace:
    def __init__(self) -> None:
        self.broken: list[str] = []
        self.faults = ""
        """Those that the seed drew, in words."""
        self.writes: list[tuple[float, Write]] = []
        self._notes: list[tuple[int, str]] = []
        """Each with the number of writes that came before it."""
        self._time = asyncio.get_running_loop().time

    def notice(self, write: Write) -> None:
        if write.kind not in _LEFT_OUT:
            self.writes.append((self._time(), write))

    def report(self, problem: str) -> None:
        self.broken.append(f"at {self._time():.3f} s, {problem}")
        self._note(f"BROKEN {problem}")

    @contextmanager
    def logging(self) -> Iterator[None]:
        """An exception that the daemon logs and survives counts as a failure all the same."""

        def write(_logger: object, _level: str, entry: Any) -> Any:
            if "exception" in entry:
                self.report(f"{entry['event']}: {entry['exception']}")
            self._note(f"log {entry.pop('event')} {entry}")
            raise structlog.DropEvent

        before = structlog.get_config()
        structlog.reset_defaults()
        structlog.configure(processors=[structlog.processors.format_exc_info, write])
        try:
            yield
        finally:
            structlog.configure(**before)

    def lines(self) -> list[str]:
        """Each begins with the time, and then `write`, `log` or `BROKEN`."""
        writes = [(number, f"{at:9.3f} write {_describe(write)}") for number, (at, write) in enumerate(self.writes)]
        return [line for _, line in sorted(self._notes + writes, key=lambda entry: entry[0])]

    def _note(self, text: str) -> None:
        self._notes.append((len(self.writes), f"{self._time():9.3f} {text}"))


def _describe(write: Write) -> str:
    change = "gone" if write.gone else json.dumps(_difference(write.old or {}, write.new))
    return f"{write.kind.name} {key_of(write.new)} {change}"


def _difference(old: Obj, new: Obj) -> Obj:
    """As a merge patch."""
    patch: Obj = {name: None for name in old if name not in new}
    for name, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(name), dict):
            if inner := _difference(old[name], value):
                patch[name] = inner
        elif value != old.get(name):
            patch[name] = value
    return patch
