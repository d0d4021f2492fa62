"""How often a packing with nothing to spare survives the hand-over, by how closely its nodes become usable."""

from benchmarks.clusters import fresh_sandbox, running_daemon

HEADINGS = ["Nodes become usable", "Runs", "With no extra machine", "Extra machines, of 5 planned a run"]
PACES = {"within 0.9 s, at random": 0.0, "0.3 s apart": 0.3, "0.7 s apart": 0.7}
_PODS = {"small": (3, "1"), "large": (3, "3"), "whole": (2, "4")}
_PLANNED = 5
_RUNS = 10


async def measure(pace):
    extras = []
    async with fresh_sandbox() as sandbox, running_daemon(sandbox, "--consolidate=off"):
        sandbox.timing.startup, sandbox.timing.stagger = 2, PACES[pace]
        for run in range(_RUNS):
            pool = f"run-{run}"
            await sandbox.add_pool(pool, reserved="cpu=0,memory=0", labels={"run": pool})
            for app, (count, cpu) in _PODS.items():
                await sandbox.deploy(f"{app}-{run}", count, cpu, nodeSelector={"run": pool})
            for app, (count, _) in _PODS.items():
                await sandbox.wait_for_pods(f"{app}-{run}", count)
            extras.append(sandbox.sizes()[pool] - _PLANNED)
    return [pace, _RUNS, extras.count(0), sum(extras)]
