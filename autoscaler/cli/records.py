"""Reads what a daemon has recorded: from its state folder, or from its pages."""

import sys
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import msgspec

from autoscaler.cli.daemon_pod import Pages
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.plan import Plan
from autoscaler.model.words import printable
from autoscaler.reporting.decisions import CURRENT, Decision, parse_log, read_log
from autoscaler.settings.exported import ExportedSettings


def read_decisions(state_dir: Path | None, pages: Pages | None) -> list[Decision]:
    if state_dir:
        _check_folder(state_dir)
        records = list(read_log(state_dir))
    else:
        records = list(parse_log(pages.bodies["/decisions"].splitlines(), pages.source)) if pages else []
    if faults := [record for record in records if isinstance(record, str)]:
        print(
            printable(f"warning: skipped {len(faults)} of {len(records)} records; first {faults[0]}"), file=sys.stderr
        )
    return [record for record in records if isinstance(record, Decision)]


def _check_folder(state_dir: Path) -> None:
    try:
        (state_dir / CURRENT).open("rb").close()
    except FileNotFoundError:
        raise InputError(f"--state-dir: {state_dir} holds no {CURRENT}") from None
    except OSError as error:
        raise InputError(f"--state-dir: {state_dir / CURRENT}: {error.strerror}") from None


def read_plan(pages: Pages) -> Plan | None:
    """The daemon's current plan, if it has one."""
    return Plan.from_json(body) if (body := pages.bodies["/plan"]) else None


def read_settings(pages: Pages) -> ExportedSettings:
    try:
        return msgspec.json.decode(pages.bodies["/settings"], type=ExportedSettings)
    except msgspec.DecodeError as error:
        raise ClusterError(f"{pages.source}/settings: {error}; is this a shadowscale daemon?") from None


def from_address(address: str, paths: Sequence[str]) -> Pages:
    return Pages(address, {path: _get(address, path) for path in paths})


def _get(address: str, path: str) -> bytes:
    """Empty if the daemon has nothing to show yet."""
    host, _, port = address.removeprefix("http://").rstrip("/").rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InputError(f"--address: {address!r} is not HOST:PORT (such as 127.0.0.1:8085)")
    try:
        connection = HTTPConnection(host.strip("[]") or "127.0.0.1", int(port), timeout=30)
        connection.request("GET", path, headers={"Connection": "close"})
        with connection.getresponse() as response:
            if response.status not in (200, 503):
                raise ClusterError(f"{address}{path} answered {response.status}; is this a shadowscale daemon?")
            return response.read() if response.status == 200 else b""
    except (OSError, HTTPException, UnicodeError) as error:
        raise ClusterError(f"cannot reach a daemon at {address}: {error}") from None
