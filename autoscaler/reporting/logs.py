"""One JSON object a line, on standard error. JSON escapes whatever the cluster's text holds."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from autoscaler.model.errors import ShadowscaleError
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice, Reason
from autoscaler.model.times import format_time
from autoscaler.runtime import journal

_log = structlog.get_logger()
# We log no credential. This is for those that others put into their error messages.
_SECRETS = re.compile(r"(?i:bearer )[\w.~+/=-]{8,}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*|(?<=://)[^/@\s:\"]+:[^/@\s\"]+(?=@)")

_TROUBLE = (
    *(journal.BackedOff, journal.GangBackedOff, journal.DrainUndone),
    *(journal.Braked, journal.Retried, journal.SettingsRefused),
)
_ROUTINE = journal.Admitted, journal.Nominated, journal.NominationEnded, journal.Landed, journal.DrainProgressed
_LEVELS: dict[type, int] = dict.fromkeys(_TROUBLE, logging.WARNING) | dict.fromkeys(_ROUTINE, logging.DEBUG)


def configure(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(default=str),
            lambda _logger, _level, line: _SECRETS.sub("[redacted]", str(line)),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


@contextmanager
def errors_only() -> Iterator[None]:
    """For the library: keep a replayed daemon's lines out of a program that has set up no log of its own."""
    if structlog.is_configured():
        yield
        return
    configure("error")
    try:
        yield
    finally:
        structlog.reset_defaults()


def _plain(value: Any) -> Any:
    match value:
        case Pod():
            return f"{value.key} on {value.node}" if value.node else value.key
        case Pool():
            return value.name
        case Reason():
            return f"{value.reason}: {value.message}"
        case list():
            return [*map(_plain, value[:10]), *([f"and {len(value) - 10} more"] if value[10:] else [])]
        case float():
            return round(value, 3)
    return value


class JournalLog:
    """Subscribe it to the journal."""

    def __init__(self) -> None:
        self._warned: dict[bool, set[Notice]] = {True: set(), False: set()}

    def __call__(self, event: journal.Event) -> None:
        if isinstance(event, journal.Planned):
            self._planned(event)
        elif isinstance(event, journal.Errored):
            error = event.error
            trace = None if isinstance(error, ShadowscaleError) else error
            _log.error("failed", activity=event.activity, cause=str(error), exc_info=trace)
        else:
            values = {name: _plain(getattr(event, name)) for name in event.__struct_fields__}
            if isinstance(event, journal.BackedOff | journal.GangBackedOff):
                values["until"] = format_time(event.until)
            _log.log(
                _LEVELS.get(type(event), logging.INFO),
                re.sub(r"(?<=.)(?=[A-Z])", " ", type(event).__name__).lower(),
                **values,
            )

    def _planned(self, planned: journal.Planned) -> None:
        plan = planned.plan
        counts = {name: len(getattr(plan, name)) for name in ("create", "remove", "placements", "unplaced")}
        _log.debug("planned", plan=plan.id, quick=planned.quick, seconds=_plain(planned.seconds), **counts)
        for notice in plan.warnings:
            if not any(notice in warned for warned in self._warned.values()):
                _log.warning(notice.message, object=notice.object)
        self._warned[planned.quick] = set(plan.warnings)
