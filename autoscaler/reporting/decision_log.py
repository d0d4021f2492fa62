"""Keeps what the daemon decided, for `explain`, `compare` and the report: on disk if it has a state folder."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import structlog

from autoscaler.model.clock import Clock
from autoscaler.model.errors import InputError
from autoscaler.model.pods import Pod
from autoscaler.model.times import format_time
from autoscaler.model.words import count, price, some
from autoscaler.reporting.decisions import CURRENT, LOG_VERSION, PREVIOUS, Decision, read_log
from autoscaler.runtime import journal

_log = structlog.get_logger()

_IN_MEMORY = 2000
_MOST_PODS = 100
_MOST_PODS_OF_A_PURCHASE = 10_000
_REMOVED_BECAUSE = {
    "empty": "it was empty",
    "repack": "its pods fit on other nodes",
    "replacement": "cheaper or preferred machines replaced it",
    "unready": "it stayed unready",
    "requested": "its annotation asked for that",
}


class DecisionLog:
    def __init__(self, folder: Path | None, file_size: int = 16 * 2**20, *, clock: Clock | None = None) -> None:
        """It keeps two files of up to `file_size` bytes."""
        self.recent: deque[Decision] = deque(maxlen=_IN_MEMORY)
        self._folder, self._file_size = folder, file_size
        self._clock = clock or Clock()
        self._failing = False
        if folder:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / CURRENT).touch()
            except OSError as error:
                raise InputError(f"--state-dir: cannot write to {folder}: {error.strerror}") from None
            self._recall(folder)

    def _recall(self, folder: Path) -> None:
        warned = False
        for record in read_log(folder):
            if isinstance(record, Decision):
                self.recent.append(record)
            elif not warned:
                _log.warning("cannot read all of the decision log", cause=record)
                warned = True

    def record(self, event: str, message: str, **fields: Any) -> None:
        decision = Decision(
            version=LOG_VERSION, at=round(self._clock.now(), 3), event=event, message=message[:1000], **fields
        )
        self.recent.append(decision)
        if self._folder:
            try:
                self._append(self._folder, msgspec.json.encode(decision) + b"\n")
                self._failing = False
            except OSError as error:  # A full disk must not stop the scaling.
                if not self._failing:
                    _log.warning("cannot write the decision log", cause=str(error))
                self._failing = True

    def note(self, event: journal.Event) -> None:
        if described := _describe(event):
            message, fields = described
            self.record(type(event).__name__, message, plan=getattr(event, "plan", ""), **fields)

    def everything(self) -> bytes:
        """All that is kept, as lines; from memory if the file cannot be read. Safe to call from another thread."""
        if self._folder and (current := _read(self._folder / CURRENT)) is not None:
            return b"\n".join(filter(None, (_read(self._folder / PREVIOUS), current)))
        return msgspec.json.Encoder().encode_lines(self.recent.copy())

    def _append(self, folder: Path, line: bytes) -> None:
        with suppress(FileNotFoundError):
            if (folder / CURRENT).stat().st_size + len(line) > self._file_size:
                (folder / CURRENT).replace(folder / PREVIOUS)
        with (folder / CURRENT).open("a+b") as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"  # By a crash or a full disk.
            file.write(b"\n" + line if torn else line)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        _log.warning("cannot read all of the decision log", cause=f"{path}: {error.strerror}")
        return None


def _keys(pods: list[Pod], most: int = _MOST_PODS) -> tuple[str, ...]:
    return tuple(pod.key for pod in pods[:most])


def _describe(it: journal.Event) -> tuple[str, dict[str, Any]] | None:
    match it:
        case journal.Bought():
            purposes = {"minimum": "to reach its minimum", "replacement": "to replace dearer or less preferred nodes"}
            why = purposes.get(it.purpose) or f"for {some([pod.key for pod in it.pods]) or 'reserved room'}"
            cost = price(it.count * it.pool.price, estimated=it.pool.price_is_estimate)
            message = f"ordered {count(it.count, 'machine')} in pool {it.pool.name} {why}, at {cost} an hour"
            return message, {"pool": it.pool.name, "pods": _keys(it.pods, _MOST_PODS_OF_A_PURCHASE)}
        case journal.BackedOff():
            message = f"pool {it.pool.name} is not used until {format_time(it.until)}: {it.code}: {it.message}"
            return message, {"pool": it.pool.name, "pods": _keys(it.pods)}
        case journal.GangBackedOff():
            given_back = f"; gave back {some(it.nodes)}" if it.nodes else ""
            message = f"nothing is bought for {it.gang} until {format_time(it.until)}: {it.message}{given_back}"
            return message, {"pods": _keys(it.pods)}
        case journal.Withdrawn():
            return f"withdrew {some(it.machines)} from pool {it.pool.name}", {"pool": it.pool.name}
        case journal.Joined():
            message = f"machine {it.machine} joined as node {it.node}, {it.seconds:.0f} s after the order"
            return message, {"pool": it.pool.name, "machine": it.machine, "node": it.node}
        case journal.DrainStarted():
            return f"draining {count(it.pods, 'pod')} from node {it.node} ({it.cause})", {"node": it.node}
        case journal.Evicted():
            message = f"evicted {it.pod.key} from node {it.pod.node}{f', with a gap: {it.gap}' if it.gap else ''}"
            return message, {"node": it.pod.node, "pods": (it.pod.key,)}
        case journal.DrainUndone():
            message = f"kept node {it.node} after all: {it.reason.reason}: {it.reason.message}"
            return message, {"node": it.node, "pods": _keys([it.pod] if it.pod else [])}
        case journal.Removed():
            why = "it never got a pod" if it.never_used else _REMOVED_BECAUSE.get(it.cause, it.cause)
            message = f"removed node {it.node} (machine {it.machine}) because {why}"
            return message, {"pool": it.pool.name, "machine": it.machine, "node": it.node}
        case journal.ReplacementEnded():
            return f"the replacement was {f'given up: {it.problem}' if it.problem else 'completed'}", {}
        case journal.Braked():
            return f"{it.brake}: {it.message or 'over'}", {}
    return None
