"""The oldest Kubernetes that we support works, and another scheduler than the cluster's is reported."""

import pytest

from autoscaler.sandbox.control_plane import ControlPlane
from autoscaler.sandbox.daemon_process import DaemonProcess
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.toolchain.binaries import OLDEST, locate
from tests.install.scenario import grow_and_shrink
from tests.support import shadowscale

MISMATCH = "shadowscale_scheduler_version_mismatch"


@pytest.mark.exhaustive
async def test_the_oldest_minor_end_to_end(tmp_path, daemons):
    async with ControlPlane(tmp_path, minor=OLDEST) as plane, Sandbox(plane) as sandbox:
        assert await sandbox.target.version() == OLDEST
        await sandbox.add_pool("p")
        daemons.append(daemon := DaemonProcess.run(sandbox, "--node-delete-delay-after-taint=1s"))
        await grow_and_shrink(sandbox)
        assert (
            f'{MISMATCH}{{cluster_version="{OLDEST}",scheduler_version="{OLDEST}"}} 0'
            in (await daemon.get("/metrics"))[1]
        )


async def test_a_cluster_newer_than_our_schedulers_gets_the_nearest_a_warning_and_a_metric(
    sandbox, start_daemon, tmp_path
):
    (tmp_path / OLDEST).symlink_to(locate("kube-scheduler", OLDEST).path.parent)
    image = {"SHADOWSCALE_BINARIES": str(tmp_path)}
    await sandbox.add_pool("p")
    daemon = await start_daemon(env=image)
    await sandbox.deploy("web", 1)
    await sandbox.wait_for_pods("web", 1)
    assert await daemon.metric(MISMATCH, scheduler_version=OLDEST) == 1
    assert [line for line in daemon.log.splitlines() if '"warning"' in line and OLDEST in line]
    assert f"our scheduler {OLDEST}" in (await shadowscale(sandbox, "doctor", env=image)).stdout
