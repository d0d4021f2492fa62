"""Writes the manual's tables from the code, between `<!-- generated: NAME -->` and `<!-- end -->`."""

import dataclasses
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import typer
import yaml

from autoscaler.advice.result import ADVICE_VERSION
from autoscaler.cli.drop_in import ALWAYS, HONOURED
from autoscaler.cli.flag_table import TIMERS, spelt_default
from autoscaler.cli.flags import build_options
from autoscaler.cli.main import app
from autoscaler.controllers.disruption.marks import MOVING_VERSION
from autoscaler.inputs.files import SNAPSHOT_VERSION
from autoscaler.model.options import Options
from autoscaler.model.plan import PLAN_VERSION
from autoscaler.providers.clones import CLONE_VERSION
from autoscaler.providers.state import STATE_VERSION
from autoscaler.replay.report import REPLAY_VERSION
from autoscaler.reporting.comparison import COMPARISON_VERSION
from autoscaler.reporting.decisions import LOG_VERSION
from autoscaler.reporting.history.entries import HISTORY_VERSION
from autoscaler.reporting.overview import OVERVIEW_VERSION
from autoscaler.reporting.remedies import REMEDIES
from autoscaler.settings.exported import EXPORT_VERSION
from autoscaler.settings.flags import RULES
from autoscaler.settings.keys import CAPS, KEYS, PROTECTIVE, SETTINGS_VERSION
from autoscaler.settings.last_good import LAST_GOOD_VERSION

ROOT = Path(__file__).parents[1]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def listed(names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(f"`{prefix}{name}`" for name in names)


def flags_of_commands(command: Any = None, name: str = "") -> Iterator[tuple[str, Any]]:
    command = command or typer.main.get_command(app)
    yield from ((name or "shadowscale", flag) for flag in command.params if flag.opts[0].startswith("--"))
    for word, below in getattr(command, "commands", {}).items():
        yield from flags_of_commands(below, f"{name} {word}".strip())


def flags() -> str:
    groups: defaultdict[str, dict[tuple[str, str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for command, flag in flags_of_commands():
        name = flag.opts[0].removeprefix("--")
        default = spelt_default(own) if (own := (RULES | TIMERS).get(name)) else str(flag.default or "")
        value = "|".join(type(flag.default)) if isinstance(flag.default, StrEnum) else flag.metavar or ""
        usage = f"{', '.join(flag.opts)} {value}".strip()
        title = f"`{usage}`*" if name in KEYS and flag.rich_help_panel else f"`{usage}`"
        groups[flag.rich_help_panel or ""][title, default.removesuffix(".0"), flag.help].append(command)
    others = [(title, ", ".join(commands), text) for (title, _, text), commands in groups.pop("").items()]
    tables = [table([group, "Default", "Meaning"], rows) for group, rows in groups.items()]
    return "\n\n".join([*tables, table(["Others", "Commands", "Meaning"], others)])


def keys() -> str:
    protective, caps = (listed(sorted(each - {"version"})) for each in (PROTECTIVE, CAPS))
    return f"The keys that protect pods are {protective}. The caps are {caps}."


def drop_in() -> str:
    ours = {flag.opts[0].removeprefix("--") for command, flag in flags_of_commands() if command == "run"}
    always = (f"{name}={value}" for name, value in ALWAYS.items())
    return (
        f"It takes the flags of `run`, except for {listed(sorted(ours - HONOURED.keys()), '--')}. It also takes "
        f"{listed(sorted(HONOURED.keys() - ours), '--')}. It always acts as with {listed(always, '--')}."
    )


def reasons() -> str:
    return table(["Reason", "What it means, and what to do"], ((f"`{code}`", text) for code, text in REMEDIES.items()))


def alerts() -> str:
    rules = yaml.safe_load((ROOT / "manifests/monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    return table(["Alert", "What to do"], ((f"`{rule['alert']}`", rule["annotations"]["runbook"]) for rule in rules))


def versions() -> str:
    found = {
        "Snapshots": SNAPSHOT_VERSION,
        "Plans": PLAN_VERSION,
        "The status": OVERVIEW_VERSION,
        "Replays": REPLAY_VERSION,
        "Advice": ADVICE_VERSION,
        "Comparisons": COMPARISON_VERSION,
        "The decision log": LOG_VERSION,
        "Histories": HISTORY_VERSION,
        "The ConfigMap": SETTINGS_VERSION,
        "Exported settings": EXPORT_VERSION,
        "Last good settings": LAST_GOOD_VERSION,
        "`shadowscale.dev/state`": STATE_VERSION,
        "`shadowscale.dev/moving`": MOVING_VERSION,
        "`shadowscale.dev/clone`": CLONE_VERSION,
    }
    return table(["Format", "Version"], ((name, str(version)) for name, version in found.items()))


def options() -> str:
    flag_of = {name: name.replace("_", "-") for name in inspect.signature(build_options).parameters}
    flag_of |= {flag.field: name for name, flag in RULES.items() if name != "ignore-taint"} | {"pool_limits": "nodes"}
    fields = [field.name for field in dataclasses.fields(Options) if field.name in flag_of]
    same = [name for name in fields if name.replace("_", "-") == flag_of[name]]
    others = ", ".join(f"`{name}` (`--{flag_of[name]}`)" for name in fields if name not in same)
    return f"`Options` has these fields with the names of their flags: {listed(same)}. It also has {others}."


def generated(page: str) -> str:
    def fill(found: re.Match[str]) -> str:
        make = {each.__name__: each for each in (flags, keys, drop_in, reasons, alerts, versions, options)}
        return f"<!-- generated: {found[1]} -->\n{make[found[1].replace('-', '_')]()}\n\n<!-- end -->"

    return re.sub(r"<!-- generated: (\S+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(generated(path.read_text()))
