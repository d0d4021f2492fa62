"""The demo runs to its end outside the checkout, from a built wheel, and the image's versions agree with it."""

import re
import site
import sys
import tomllib
import venv

import pytest
import yaml
from packaging.requirements import Requirement

from tests.support import ROOT, execute


@pytest.mark.long
async def test_the_demo_runs_from_a_wheel(tmp_path):
    built = await execute(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    assert built.returncode == 0, built.stderr
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    installed = await execute(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")
    )
    assert installed.returncode == 0, installed.stderr
    # Borrow the dependencies. A folder named in this way has its own .pth files, and so the checkout, ignored.
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (tmp_path / "tmp").mkdir()
    where = await execute(python, "-c", "import autoscaler; print(autoscaler.__file__)", cwd=tmp_path)
    assert where.stdout.startswith(str(packages))

    done = await execute(python.with_name("shadowscale"), "demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path / "tmp")})
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\x1b" not in done.stdout
    assert re.search(r"compute-. is refused: no c8m16 left", done.stdout)
    grown, busy, shrunk = re.findall(r"machines? at ([\d.]+) an hour; (\d+) pods running, 0 pending", done.stdout)
    assert [pods for _, pods in (grown, busy, shrunk)] == ["18", "22", "6"]
    assert float(shrunk[0]) < float(grown[0]) < float(busy[0])
    assert not list((tmp_path / "tmp").iterdir())


def test_the_images_pinned_versions_are_ones_that_the_project_allows():
    lines = (ROOT / "image/requirements.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pinned[needed.name] in needed.specifier, needed
    assert yaml.safe_load((ROOT / "manifests/Chart.yaml").read_text())["appVersion"] == project["version"]
