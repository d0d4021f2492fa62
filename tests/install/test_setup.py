"""`scripts/setup`, on a project with no dependencies."""

import shutil
import venv

import pytest

from tests.support import ROOT, execute, sample

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "empty"
version = "1"
"""


@pytest.mark.parametrize("is_up_to_date", sample([True, False], quick=[0]))
async def test_it_keeps_the_python_of_an_environment_that_works_and_installs_only_what_is_new(tmp_path, is_up_to_date):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/setup", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/__init__.py").touch()
    venv.create(tmp_path / ".venv", symlinks=True)
    before = (tmp_path / ".venv/pyvenv.cfg").read_text()
    (tmp_path / ".venv/installed").write_text(PROJECT if is_up_to_date else "older")

    done = await execute(script, env={"PYTHON": "false"})

    assert done.returncode == 0, done.stderr
    assert (tmp_path / ".venv/pyvenv.cfg").read_text() == before
    imported = await execute(tmp_path / ".venv/bin/python", "-c", "import empty", cwd="/")
    assert (imported.returncode == 0) != is_up_to_date
