"""The Kubernetes kinds that we know, where they live in the API, and helpers for their raw JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Obj = dict[str, Any]

PREFIX = "shadowscale.dev/"
CA_PREFIX = "cluster-autoscaler.kubernetes.io/"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ARCHITECTURE = "kubernetes.io/arch"
HOST = "kubernetes.io/hostname"
GPU = "nvidia.com/gpu"


@dataclass(frozen=True, eq=False)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool
    older_versions: tuple[str, ...] = ()
    """The versions of its group to try, newest first, on a server that lacks `api_version`."""
    kept_fields: Mapping[str, Any] | None = None
    """For a provider's kind: the top-level fields to keep, with their types. By default `spec` and `status` are."""
    field_selector: str = ""
    """Of a live cluster, only these objects are read."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


_KNOWN: dict[tuple[str, str], Kind] = {}
_FAMILIES: dict[str, Callable[[str], Kind | None]] = {}


def register_kind(kind: Kind) -> Kind:
    """From now on `kind_of` finds it, and so a snapshot takes its objects."""
    _KNOWN[kind.group, kind.name] = kind
    return kind


def register_family(group: str, describe: Callable[[str], Kind | None]) -> None:
    """For a group to which anyone may add kinds. `describe` takes the name of one, and gives None to ignore it."""
    _FAMILIES[group] = describe


def known_kinds() -> list[Kind]:
    return list(_KNOWN.values())


def _kind(
    api_version: str, name: str, plural: str = "", *, namespaced: bool = True, older: tuple[str, ...] = ()
) -> Kind:
    return register_kind(Kind(api_version, name, plural or name.lower() + "s", namespaced, older))


POD = _kind("v1", "Pod")
NODE = _kind("v1", "Node", namespaced=False)
NAMESPACE = _kind("v1", "Namespace", namespaced=False)
SERVICE = _kind("v1", "Service")
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", namespaced=True)
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", namespaced=True)
EVENT = _kind("v1", "Event")
CONFIG_MAP = _kind("v1", "ConfigMap")
SETTINGS_MAP = Kind("v1", "ConfigMap", "configmaps", namespaced=True)
"""The ConfigMap with our settings. It is a kind to itself here, since it needs a watch of its own."""
LIMIT_RANGE = _kind("v1", "LimitRange")
REPLICATION_CONTROLLER = _kind("v1", "ReplicationController")
VOLUME = _kind("v1", "PersistentVolume", namespaced=False)
CLAIM = _kind("v1", "PersistentVolumeClaim")
DAEMON_SET = _kind("apps/v1", "DaemonSet")
DEPLOYMENT = _kind("apps/v1", "Deployment")
REPLICA_SET = _kind("apps/v1", "ReplicaSet")
STATEFUL_SET = _kind("apps/v1", "StatefulSet")
CONTROLLER_REVISION = _kind("apps/v1", "ControllerRevision")
JOB = _kind("batch/v1", "Job")
LEASE = _kind("coordination.k8s.io/v1", "Lease")
BUDGET = _kind("policy/v1", "PodDisruptionBudget")
PRIORITY_CLASS = _kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
RUNTIME_CLASS = _kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
STORAGE_CLASS = _kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
CSI_NODE = _kind("storage.k8s.io/v1", "CSINode", namespaced=False)
CSI_DRIVER = _kind("storage.k8s.io/v1", "CSIDriver", namespaced=False)
STORAGE_CAPACITY = _kind("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities")
ATTACHMENT = _kind("storage.k8s.io/v1", "VolumeAttachment", namespaced=False)
_DEVICE_BETAS = ("v1beta2", "v1beta1")
RESOURCE_CLAIM = _kind("resource.k8s.io/v1", "ResourceClaim", older=_DEVICE_BETAS)
RESOURCE_CLAIM_TEMPLATE = _kind("resource.k8s.io/v1", "ResourceClaimTemplate", older=_DEVICE_BETAS)
RESOURCE_SLICE = _kind("resource.k8s.io/v1", "ResourceSlice", namespaced=False, older=_DEVICE_BETAS)
DEVICE_CLASS = _kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False, older=_DEVICE_BETAS)
RESERVATION = _kind("shadowscale.dev/v1alpha1", "Reservation")
KOORDINATOR_RESERVATION = _kind("scheduling.koordinator.sh/v1alpha1", "Reservation", namespaced=False)
PROVISIONING_REQUEST = _kind("autoscaling.x-k8s.io/v1", "ProvisioningRequest", older=("v1beta1",))
CAPACITY_BUFFER = _kind("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", older=("v1alpha1",))
POD_TEMPLATE = _kind("v1", "PodTemplate")
CUSTOM_CONTROLLER = _kind("shadowscale.dev/v1alpha1", "CustomController")
"""Only snapshots have it. See `custom_controllers`."""
AUTOSCALER_FLAGS = _kind("shadowscale.dev/v1alpha1", "AutoscalerFlags", "autoscalerflags")
"""Only snapshots have it. See `autoscaler_flags`."""

ASKING_FOR_ROOM = (RESERVATION, KOORDINATOR_RESERVATION, PROVISIONING_REQUEST, CAPACITY_BUFFER)


def kind_of(obj: Obj) -> Kind | None:
    """The object's kind in any version of its group, or None for one that is no business of ours."""
    return kind_named(str(obj.get("apiVersion", "")).rpartition("/")[0], str(obj.get("kind")))


def kind_named(group: str, name: str) -> Kind | None:
    if (group, name) not in _KNOWN and group in _FAMILIES and (kind := _FAMILIES[group](name)):
        return _KNOWN.setdefault((group, name), kind)
    return _KNOWN.get((group, name))


def key_of(obj: Obj) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    meta = obj["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else str(meta["name"])


def key_as_written(kind: Kind, obj: Obj) -> str:
    """`key_of` for an object that has not been checked, and may lack a name."""
    scope = f"{get_path(obj, 'metadata', 'namespace', default='default')}/" if kind.namespaced else ""
    key = f"{scope}{get_path(obj, 'metadata', 'name', default='(unnamed)')}"
    return key.encode(errors="backslashreplace").decode()  # A lone surrogate could not be written as JSON.


def get_path(obj: Any, *path: str, default: Any = None) -> Any:
    """The value at `path`, or `default` where a step is missing or null."""
    for step in path:
        obj = obj.get(step) if isinstance(obj, dict) else None
    return default if obj is None else obj


def labels_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def controller_of(obj: Obj) -> Obj | None:
    return next((ref for ref in obj["metadata"].get("ownerReferences") or () if ref.get("controller")), None)


def condition_of(obj: Obj, name: str) -> Obj:
    """The status condition of that type, or an empty one."""
    return next((c for c in get_path(obj, "status", "conditions", default=()) if c.get("type") == name), {})
