"""The annotation that makes a pool, a node or a pod misbehave.

It takes a list with commas, such as `quota=1,slow-boot=30s`. D is a duration.

    stock-out                   every pool of that type and zone gets `ResourceExhausted`
    quota=N                     so does the pool once it has N machines
    internal, unauthenticated   the cloud call fails with that code
    init-error                  the VM is made, and cannot be initialized
    never-join, stuck-taint     it registers no Node, or that keeps its startup taint
    small-node=0.5              new nodes have this share of the promised cpu and memory
    slow-boot=D, late-gpu=D, slow-delete=D, slow-update=D
                                that step takes D longer
    update-fails                a node's in-place update fails
    freeze-set-only             a freeze shows on the MachineSet alone
    not-ready                   the pool's nodes, the node or the pod are not ready
    slow-start=D, slow-stop=D   the pod is ready after D, or takes D to stop
    finish=D                    the pod succeeds after D
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import structlog

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.model.times import parse_duration

FAULT = "sandbox.shadowscale.dev/fault"

_log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Faults:
    stock_out: bool = False
    quota: int | None = None
    internal: bool = False
    unauthenticated: bool = False
    init_error: bool = False
    never_join: bool = False
    stuck_taint: bool = False
    not_ready: bool = False
    freeze_set_only: bool = False
    update_fails: bool = False
    small_node: float = 1.0
    slow_boot: float = 0.0
    late_gpu: float = 0.0
    slow_delete: float = 0.0
    slow_update: float = 0.0
    slow_start: float = 0.0
    slow_stop: float = 0.0
    finish: float | None = None


def _count(text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"{text!r} is not a count")
    return int(text)


def _share(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) <= 1):
        raise InputError(f"{text!r} is not a share (such as 0.5)")
    return float(text)


def _switch(text: str) -> bool:
    if text:
        raise InputError("it takes no value")
    return True


_SWITCHES = (
    *("stock-out", "internal", "unauthenticated", "init-error", "never-join", "stuck-taint", "not-ready"),
    *("freeze-set-only", "update-fails"),
)
_READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_SWITCHES, _switch),
    **dict.fromkeys(("slow-boot", "late-gpu", "slow-delete", "slow-update"), parse_duration),
    **dict.fromkeys(("slow-start", "slow-stop", "finish"), parse_duration),
    "quota": _count,
    "small-node": _share,
}


def parse_faults(text: str) -> Faults:
    values: dict[str, Any] = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in entry.partition("="))
        if name not in _READERS:
            close = difflib.get_close_matches(name, _READERS, 1)
            raise InputError(f"{name!r} is not a fault; try {' or '.join(close or _READERS)}")
        try:
            values[name.replace("-", "_")] = _READERS[name](value)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return Faults(**values)


def faults_of(obj: Obj | None) -> Faults:
    text = annotations_of(obj).get(FAULT) if obj else None
    return _read(text, f"{obj['kind']} {obj['metadata']['name']}") if obj and text else Faults()


@lru_cache(maxsize=4096)  # Which also keeps the warning to one.
def _read(text: str, owner: str) -> Faults:
    try:
        return parse_faults(text)
    except InputError as error:
        _log.warning("the sandbox ignores an annotation", object=owner, annotation=FAULT, cause=str(error))
        return Faults()
