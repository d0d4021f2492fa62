"""`scripts/setup`, on a project with no dependencies."""

import shutil
import venv

from tests.support import ROOT, execute

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "empty"
version = "1"
"""


async def test_it_keeps_the_python_of_an_environment_that_works(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/setup", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/__init__.py").touch()
    venv.create(tmp_path / ".venv", symlinks=True)
    before = (tmp_path / ".venv/pyvenv.cfg").read_text()

    done = await execute(script, env={"PYTHON": "false"})

    assert done.returncode == 0, done.stderr
    assert (tmp_path / ".venv/pyvenv.cfg").read_text() == before
    assert (await execute(tmp_path / ".venv/bin/python", "-c", "import empty", cwd="/")).returncode == 0
