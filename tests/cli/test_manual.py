"""The reference pages say what the code does: no flag, variable, annotation or key is missing, and none is made up."""

import re
from collections import Counter
from pathlib import Path

import msgspec
import typer

from autoscaler.advice.result import ADVICE_VERSION, Advice
from autoscaler.cli.flag_table import TIMERS, spelt_default
from autoscaler.cli.main import app
from autoscaler.controllers.disruption.marks import MOVING_VERSION
from autoscaler.inputs.files import SNAPSHOT_VERSION
from autoscaler.model.kinds import CA_PREFIX, PREFIX
from autoscaler.model.plan import PLAN_VERSION, Plan
from autoscaler.model.reasons import Code
from autoscaler.providers.clones import CLONE_VERSION
from autoscaler.providers.mcm.annotations import GARDENER, TIMER_KEYS
from autoscaler.providers.state import STATE_VERSION
from autoscaler.replay.report import REPLAY_VERSION, Replay
from autoscaler.reporting.comparison import COMPARISON_VERSION, Comparison
from autoscaler.reporting.decisions import LOG_VERSION, Decision
from autoscaler.reporting.history.entries import HISTORY_VERSION, Entry
from autoscaler.settings.exported import EXPORT_VERSION
from autoscaler.settings.flags import RULES
from autoscaler.settings.keys import SETTINGS_VERSION
from autoscaler.settings.last_good import LAST_GOOD_VERSION

ROOT = Path(__file__).parents[2]
CONFIGURATION, FORMATS, OPERATIONS = (
    (ROOT / "docs" / f"{name}.md").read_text() for name in ("configuration", "formats", "operations")
)


def section(page, title):
    return re.search(rf"^(#+) {title}\n(.*?)(?=^\1 |\Z)", page, re.MULTILINE | re.DOTALL)[2]


def first_cells(text):
    """What stands in backticks in the first cell of each row."""
    return set(re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))))


def source(*skipped):
    package = ROOT / "autoscaler"
    return "".join(
        path.read_text() for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in skipped
    )


def commands(command=None, name=""):
    command = command or typer.main.get_command(app)
    found = {name: [parameter for parameter in command.params if parameter.opts[0].startswith("--")]}
    for word, below in getattr(command, "commands", {}).items():
        found |= commands(below, f"{name} {word}".strip())
    return found


def test_each_command_is_listed_with_its_flags():
    titles = ("Cluster", "Planning", "Rules", "Daemon", "Timers", "Past load")
    groups = {title.lower(): first_cells(section(CONFIGURATION, title)) for title in titles}
    listed = {}
    for name, cell in re.findall(r"^\| `([a-z ]+)` \| (.*) \|", CONFIGURATION.partition("## Flags")[0], re.MULTILINE):
        own = {{"-f": "--filename", "-o": "--output"}.get(flag, flag) for flag in re.findall(r"`(-[\w-]+)", cell)}
        listed[name] = own.union(
            *(flags for group, flags in groups.items() if re.search(rf"(?<!-){group}", cell.lower()))
        )
    real = {name: {flag.opts[0] for flag in flags} for name, flags in commands().items() if name not in ("", "sandbox")}
    assert listed == real


def test_each_flag_has_a_row_with_its_default():
    rows = dict(re.findall(r"^\| `(--[\w-]+)` \| `?([^|`]*?)`? ?\|", section(CONFIGURATION, "Flags"), re.MULTILINE))
    found = commands()
    real = {}
    for flag in (flag for name in ("run", *found) for flag in found[name]):
        default = "" if flag.default is None or flag.default is False else flag.default
        real.setdefault(flag.opts[0], str(default).removesuffix(".0"))
    real |= {f"--{name}": spelt_default(flag) for name, flag in (RULES | TIMERS).items()}
    assert rows == real


def test_each_environment_variable_is_listed():
    read = re.findall(r'(?:environ(?:ment)?(?:\.get\(|\[)|getenv\(|_VARIABLE = |envvar=)"([A-Z_]+)"', source())
    assert first_cells(section(CONFIGURATION, "Environment variables")) == set(read)


def test_each_annotation_is_listed():
    prefixes = {"PREFIX": PREFIX, "CA_PREFIX": CA_PREFIX, "GARDENER": GARDENER}
    code = source("sandbox", "shadow")
    used = {prefixes[name] + key for name, key in re.findall(r'\b(PREFIX|CA_PREFIX|GARDENER) \+ "([\w-]+)"', code)}
    used |= set(TIMER_KEYS.values())
    used.discard(CA_PREFIX + "last-updated")  # Part of the status ConfigMap's format.
    read = first_cells(section(CONFIGURATION, "Annotations"))
    written = set(re.findall(rf"`({PREFIX}[\w-]+)`", section(OPERATIONS, "What is written")))
    assert used <= read | written
    # These three are put together from other pieces.
    assert read - used == {
        "karpenter.sh/do-not-disrupt",
        f"delay-deletion.{CA_PREFIX}*",
        f"{CA_PREFIX}safe-to-evict-local-volumes",
    }


def test_each_format_is_listed_with_its_version_and_keys():
    versions = {"Snapshot": SNAPSHOT_VERSION, "Plan": PLAN_VERSION, "Decision log": LOG_VERSION}
    versions |= {"Comparison": COMPARISON_VERSION, "Pool state": STATE_VERSION, "Settings": SETTINGS_VERSION}
    versions |= {"History": HISTORY_VERSION, "Replay": REPLAY_VERSION, "Exported settings": EXPORT_VERSION}
    versions |= {"Moves of a drain": MOVING_VERSION}
    versions |= {"Last good settings": LAST_GOOD_VERSION}
    versions |= {"Advice": ADVICE_VERSION, "Clone": CLONE_VERSION}
    listed = re.findall(r"^\| ([\w ]+) \| (\d+) \|", section(FORMATS, "Versions"), re.MULTILINE)
    assert {name: int(version) for name, version in listed} == versions
    values = {"Plan": Plan, "Decision log": Decision, "Comparison": Comparison, "History": Entry, "Replay": Replay}
    for title, value in (values | {"Advice": Advice}).items():
        keys = {field.encode_name for field in msgspec.structs.fields(value)}
        assert first_cells(section(FORMATS, title)) == keys - {"version"}


def test_each_reason_and_route_is_listed():
    assert set(re.findall(r"`([A-Z]\w+)`", section(FORMATS, "Plan"))) == set(Code)
    routes = set(re.findall(r'(?:web\.get|add_get)\("([^"]+)"', source("sandbox", "shadow")))
    assert {cell for cell in first_cells(FORMATS) if cell.startswith("/")} == routes


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in (ROOT / "autoscaler").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
