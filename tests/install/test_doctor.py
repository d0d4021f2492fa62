"""`shadowscale doctor` finds what is wrong, and says what to do about each thing."""

import re

from autoscaler.model import kinds
from autoscaler.sandbox import builders, gardener
from autoscaler.sandbox.control_plane import free_port
from tests.support import SHADOWSCALE, execute, shadowscale


def findings(done):
    """Warnings and problems, each joined with its remedy, which it must have."""
    found = re.findall(r"^(?:warning|problem) +\S.*\n +\S.*", done.stdout, re.MULTILINE)
    assert len(found) == len(re.findall(r"^(warning|problem)", done.stdout, re.MULTILINE))
    return [" ".join(text.split()) for text in found]


def assert_found(done, *patterns):
    found = findings(done)
    assert [sum(bool(re.search(pattern, text)) for text in found) for pattern in patterns] == [1] * len(patterns), found
    assert len(found) == len(patterns), found


async def test_it_finds_each_mistake_once(sandbox):
    slips = {"shadowscale.dev/min_size": "1", "shadowscale.io/price": "2", "example.com/price": "3"}
    await sandbox.add_pool("p", replicas=1, annotations=slips)
    await sandbox.add_pool("small", replicas=1, fault="small-node=0.5", price=None, zone="b")
    await sandbox.add_pool("broken", high="\x1b[2Jten")
    await sandbox.wait_for_pool("small", 1)
    await sandbox.set_mcm_version("v0.55.0")
    await sandbox.deploy(
        "odd", 2, schedulerName="volcano", annotations={"cluster-autoscaler.kubernetes.io/save-to-evict": "false"}
    )
    scheduler = {"name": "main", "image": "example.invalid/s", "command": ["kube-scheduler", "--config=/etc/s.yaml"]}
    await sandbox.apply(
        builders.make(
            kinds.LEASE, "cluster-autoscaler", "kube-system", spec={"holderIdentity": "cluster-autoscaler-abc"}
        ),
        builders.make(
            kinds.POD,
            "s",
            "kube-system",
            meta={"labels": {"component": "kube-scheduler"}},
            spec={"containers": [scheduler]},
        ),
    )
    done = await shadowscale(sandbox, "doctor")
    assert done.returncode == 1
    assert "\x1b" not in done.stdout
    assert_found(
        done,
        r"^problem MCM v0\.55\.0 .* Upgrade MCM",
        r"^problem pool broken .*max-size",
        r"min_size .* Did you mean shadowscale\.dev/min-size\?",
        r"shadowscale\.io/price .* Did you mean shadowscale\.dev/price\?",
        r"save-to-evict .* Did you mean cluster-autoscaler\.kubernetes\.io/safe-to-evict\?",
        r"prices are estimated for small",
        r"pool small: .* 1920m of cpu.* Put cpu=2080m into annotation shadowscale\.dev/reserved",
        r"pool small: .* of memory",
        r"scheduler volcano, named by 2 pods.* --scheduler-config",
        r"reads /etc/s\.yaml.* --scheduler-config",
        r"cluster-autoscaler-abc",
        r"no admission policy keeps them from changing an image",
    )


async def test_it_names_what_gardeners_role_turns_off(sandbox):
    await sandbox.add_pool("p")
    target, control = await gardener.kubeconfigs(sandbox)
    done = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={target}", f"--control-kubeconfig={control}")
    assert done.returncode == 0
    missing = "limitranges", "priorityclasses", "runtimeclasses", "resourceclaims", "resourceslices", "deviceclasses"
    missing += ("podtemplates", "controllerrevisions", "resourceclaimtemplates")
    assert_found(
        done,
        *(f"^warning may not list or watch {plural}.*this turns off" for plural in missing),
        *(f"^warning may not {what}" for what in ("get deployments", "list resourcequotas", "list networkpolicies")),
        r"^warning may not patch pods; this turns off the exact hand-over .* manifests/hand-over/hand-over\.yaml",
    )


async def test_it_explains_a_wrong_namespace_a_wrong_role_and_a_dead_server(sandbox, tmp_path):
    admin = sandbox.plane.target.kubeconfig
    done = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={admin}")
    wrong_namespace = "MCM's release cannot be read", "^problem no pool in namespace default .* Check --namespace"
    assert_found(done, *wrong_namespace, "no admission policy")

    done = await execute(*SHADOWSCALE, "doctor", f"--target-kubeconfig={await sandbox.grant('nobody', {})}")
    assert any(text.startswith("problem may not list or watch pods") for text in findings(done))

    (tmp_path / "dead").write_text(
        admin.read_text().replace(sandbox.plane.target.url, f"https://127.0.0.1:{free_port()}")
    )
    done = await execute(
        *SHADOWSCALE, "doctor", f"--target-kubeconfig={admin}", f"--control-kubeconfig={tmp_path / 'dead'}"
    )
    assert_found(done, "^problem .* --control-kubeconfig")
    assert (done.returncode, done.stderr) == (1, "")
