"""The last release, taken from the repository's history, is replaced in the middle of its work."""

import io
import subprocess
import tarfile

import pytest

from autoscaler.model.kinds import annotations_of
from autoscaler.model.marks import DETACHED
from autoscaler.sandbox.daemon_process import DaemonProcess
from tests.daemon.harness import (
    SHRINK,
    admitted,
    deleted_nodes,
    deploy_on,
    free_the_lease,
    held,
    logged,
    node_names,
    open_nodes,
    pin,
    refused,
    resizes,
    tidy,
    watch_fewest_ready,
)
from tests.support import ROOT, eventually, sample

RELEASE = "9e20bfb"
either_end = pytest.mark.parametrize("end", sample(["kill", "stop"], quick=[0]))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "autoscaler"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture
def upgrade(sandbox, source, daemons, start_daemon, tmp_path):
    async def run(end, is_in_the_middle):
        flags = *SHRINK, "--eviction-cost=0", f"--state-dir={tmp_path}"
        daemons.append(old := DaemonProcess.run(sandbox, *flags, env={"PYTHONPATH": str(source)}))
        await eventually(lambda: old.check() or is_in_the_middle())
        assert not await old.metric("shadowscale_build_info"), "this is not the old release"
        if end == "kill":
            old.kill()
            await free_the_lease(sandbox)
        else:
            assert await old.stop() == 0
        new = await start_daemon(*flags)
        await eventually(lambda: logged(new, "planned"))
        return new

    return run


@either_end
async def test_in_the_middle_of_a_purchase(sandbox, upgrade, end):
    sandbox.timing.startup = 3600
    await sandbox.add_pool("p")
    await sandbox.deploy("web", 2, "3")
    await refused(sandbox, "web", 2)
    new = await upgrade(end, lambda: len(held(sandbox)) == 2 and admitted(sandbox))
    open_nodes(sandbox)
    await sandbox.wait_for_pods("web", 2)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox), logged(new, "backed off")) == ([("p", 0, 2)], [], [])
    assert '"Bought"' in (await new.get("/decisions"))[1]


@either_end
async def test_in_the_middle_of_a_drain(sandbox, upgrade, end):
    home, victim = await node_names(sandbox, "p", 2)
    await pin(sandbox, "precious", home)
    await deploy_on(sandbox, "web", victim, 2, "500m")
    sandbox.history.clear()
    fewest = watch_fewest_ready(sandbox, "web")
    sandbox.steps.pods.pause()  # The first successor does not start before the upgrade.
    await upgrade(end, lambda: any(DETACHED in annotations_of(pod) for pod in sandbox.pods("web")))
    sandbox.steps.pods.resume()
    await sandbox.wait_for_pool("p", 1)
    await sandbox.wait_for_pods("web", 2)
    await tidy(sandbox)
    assert (resizes(sandbox), deleted_nodes(sandbox), fewest) == ([("p", 2, 1)], [victim], {"web": 2})
