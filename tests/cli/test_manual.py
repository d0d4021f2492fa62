"""The manual says what the code does: no flag, variable, annotation or key is missing, and none is made up."""

import re
import runpy
from collections import Counter

import msgspec
import pytest
from typer.testing import CliRunner

from autoscaler.advice.result import Advice
from autoscaler.cli.main import app
from autoscaler.model.kinds import CA_PREFIX, PREFIX
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Code
from autoscaler.providers.mcm.annotations import GARDENER, TIMER_KEYS
from autoscaler.replay.report import Replay
from autoscaler.reporting.comparison import Comparison
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.history.entries import Entry
from autoscaler.reporting.overview import Overview
from autoscaler.reporting.remedies import REMEDIES
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE, FORMATS = ((ROOT / "docs" / f"{name}.md").read_text() for name in ("reference", "formats"))


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts" / "reference.py"))


def section(page, title):
    return re.search(rf"^(#+) {title}\n(.*?)(?=^\1 |^## |\Z)", page, re.MULTILINE | re.DOTALL)[2]


def first_cells(text):
    """What stands in backticks in the first cell of each row."""
    return set(re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))))


def source(*skipped):
    package = ROOT / "autoscaler"
    return "".join(
        path.read_text() for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in skipped
    )


def test_the_generated_tables_are_current(generator):
    stale = [page.name for page in PAGES if generator["generated"](page.read_text()) != page.read_text()]
    assert stale == [], "run scripts/reference.py"
    assert REMEDIES.keys() == set(Code)


def test_help_shows_every_flag_of_each_command(generator):
    flags = list(generator["flags_of_commands"]())
    for command in {command for command, _ in flags} - {"shadowscale"}:
        text = CliRunner().invoke(app, [*command.split(), "-h"]).output
        shown = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE))
        assert shown - {"--help"} == {flag.opts[0] for each, flag in flags if each == command}


def test_each_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_each_key_of_each_format_is_listed():
    values = {"Plan": Plan, "Decision log": Decision, "Comparison": Comparison, "History": Entry, "Replay": Replay}
    for title, value in (values | {"Advice": Advice, "Status": Overview}).items():
        keys = {field.encode_name for field in msgspec.structs.fields(value)}
        assert first_cells(section(FORMATS, title)) == keys - {"version"}


def test_each_route_is_listed():
    routes = set(re.findall(r'(?:web\.get|add_get)\("([^"]+)"', source("sandbox", "shadow")))
    assert first_cells(section(REFERENCE, "Routes")) == routes


def test_each_environment_variable_is_listed():
    read = re.findall(r'(?:environ(?:ment)?(?:\.get\(|\[)|getenv\(|_VARIABLE = |envvar=)"([A-Z_]+)"', source())
    assert first_cells(section(REFERENCE, "Environment variables")) == set(read)


def test_each_annotation_is_listed():
    prefixes = {"PREFIX": PREFIX, "CA_PREFIX": CA_PREFIX, "GARDENER": GARDENER}
    code = source("sandbox", "shadow")
    used = {prefixes[name] + key for name, key in re.findall(r'\b(PREFIX|CA_PREFIX|GARDENER) \+ "([\w-]+)"', code)}
    used |= set(TIMER_KEYS.values())
    used.discard(CA_PREFIX + "last-updated")  # Part of the status ConfigMap's format.
    read = first_cells(section(REFERENCE, "Annotations"))
    written = set(re.findall(rf"`({PREFIX}[\w-]+)`", section(REFERENCE, "What the daemon writes")))
    assert used <= read | written
    # These three are put together from other pieces.
    assert read - used == {
        "karpenter.sh/do-not-disrupt",
        f"delay-deletion.{CA_PREFIX}*",
        f"{CA_PREFIX}safe-to-evict-local-volumes",
    }


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in (ROOT / "autoscaler").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
