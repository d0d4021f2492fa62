"""MCM's part of `shadowscale doctor`. The docstrings of `ProviderChecks` say what each method promises."""

from collections.abc import Iterator, Mapping

from autoscaler.model.kinds import Obj
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.checks import Finding, Permission, obstacles_of
from autoscaler.providers.mcm.annotations import KEYS, pool_annotations
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.guards import no_drain
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MCM
from autoscaler.providers.mcm.objects import REVISION_HISTORY
from autoscaler.providers.mcm.status import NAME, read_mcm_status
from autoscaler.providers.protocol import Inventory
from autoscaler.providers.state import ProviderSettings

# All annotations together may take 256 KiB, and MCM copies our state, of up to 100 KiB, there too.
_LONG_HISTORY = 64 * 1024


class McmChecks:
    api = MCM
    template_kind = MACHINE_CLASS.name
    pool_annotation_keys = KEYS

    def __init__(self, options: Options) -> None:
        self.permissions = [
            Permission("get patch", MACHINE_DEPLOYMENT, "scaling", vital=True),
            Permission("patch", MACHINE, "removing nodes"),
        ]
        if options.catalogue:
            self.permissions += [
                Permission("create delete", MACHINE_DEPLOYMENT, "pools on demand"),
                Permission("get create update delete", MACHINE_CLASS, "pools on demand"),
            ]

    def pool_annotations(self, pool: Obj) -> Mapping[str, str]:
        return pool_annotations(pool)

    def is_own_annotation(self, key: str) -> bool:
        return key.endswith("-by-mcm")

    def check_provider(self, snapshot: Snapshot, namespace: str) -> Iterator[Finding]:
        yield Finding("ok", f"the control cluster serves {MACHINE.api_version}")
        mcm = read_mcm_status(snapshot, namespace)
        if mcm.down:
            yield Finding("problem", mcm.down.message, "Bring it back; scaling pauses until then.")
        if mcm.too_old:
            yield Finding("problem", mcm.too_old.message, "Upgrade MCM; until then no node is removed.")
        elif mcm.release:
            yield Finding("ok", f"MCM v{'.'.join(map(str, mcm.release))} can be told which machine to delete")
        else:
            text = f"MCM's release cannot be read from the image of Deployment {namespace}/{NAME}"
            yield Finding("warning", text, "Pass --mcm-version to `shadowscale run`.")

    def check_pools(self, snapshot: Snapshot, options: Options) -> tuple[Inventory, list[Finding]]:
        reader = InventoryReader(snapshot, options, ProviderSettings())
        inventory = reader.read(snapshot.taken_at)
        findings = [each for name, pool in inventory.pools.items() for each in _check_pool(pool, reader.views[name])]
        return inventory, findings


def _check_pool(pool: Pool, view: MachineDeploymentView) -> Iterator[Finding]:
    # MCM being down, too old or a moment behind is not this pool's matter.
    if not (view.mcm.down or view.mcm.too_old):
        yield from obstacles_of(pool, no_drain(view))
    if (size := view.revision_history_bytes) > _LONG_HISTORY:
        text = f"pool {pool.name}: its MachineSet's revision history takes {size // 1024} KiB"
        remedy = f"Remove the MachineSet's annotation {REVISION_HISTORY}. At 256 KiB MCM stops growing the pool."
        yield Finding("warning", text, remedy)
