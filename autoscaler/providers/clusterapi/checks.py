"""Cluster API's part of `shadowscale doctor`. The docstrings of `ProviderChecks` say what each method promises."""

from collections.abc import Iterator, Mapping

from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.model.options import Options
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.checks import Finding, Permission, obstacles_of
from autoscaler.providers.clusterapi.annotations import KEYS
from autoscaler.providers.clusterapi.inventory import PoolReader
from autoscaler.providers.clusterapi.kinds import CLUSTER, GROUP, MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, TYPE_FIELDS
from autoscaler.providers.protocol import Inventory
from autoscaler.providers.state import ProviderSettings

_WHY_DELETE = (
    "Only a deletion takes exactly the chosen machine; a lower count may take another. Without this right pools only "
    "grow. Grant it, as manifests/clusterapi/rbac.yaml does."
)


class ClusterApiChecks:
    template_kind = "capacity annotations"
    pool_annotation_keys = KEYS

    def __init__(self, api: ProviderApi, options: Options) -> None:
        self.api = api
        self.permissions = [
            Permission("get patch", MACHINE_DEPLOYMENT, "scaling", vital=True),
            Permission("get patch", MACHINE_SET, "scaling a MachineSet that has no MachineDeployment"),
            Permission("get patch delete", MACHINE, "removing nodes", remedy=_WHY_DELETE),
            Permission("get", CLUSTER, "removing nodes"),
        ]
        if options.catalogue:
            templates = [kind for kind in api.optional_kinds if kind.name in TYPE_FIELDS]
            self.permissions += [Permission("create delete", MACHINE_DEPLOYMENT, "pools on demand")]
            self.permissions += [Permission("get create patch delete", kind, "pools on demand") for kind in templates]

    def pool_annotations(self, pool: Obj) -> Mapping[str, str]:
        return annotations_of(pool)

    def is_own_annotation(self, key: str) -> bool:
        return key == f"{GROUP}/paused" or key.startswith("machinedeployment.clusters.x-k8s.io/")

    def check_provider(self, snapshot: Snapshot, namespace: str) -> Iterator[Finding]:
        yield Finding("ok", f"the control cluster serves Cluster API's {GROUP}")

    def check_pools(self, snapshot: Snapshot, options: Options) -> tuple[Inventory, list[Finding]]:
        inventory = PoolReader(snapshot, options, ProviderSettings()).read(snapshot.taken_at)
        return inventory, [each for pool in inventory.pools.values() for each in obstacles_of(pool, pool.no_shrink)]
