"""Finds the custom controllers that own pods, since any of them may carry our annotations."""

from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.custom_controllers import is_custom
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind
from autoscaler.model.pods import Pod, owner_of
from autoscaler.model.snapshot import Value
from autoscaler.model.workloads import Workload

FORBIDDEN = "we may not list them"
# A ReplicaSet is left out, since its controller hands it all annotations.
OWNED = (kinds.POD, kinds.JOB, kinds.STATEFUL_SET, kinds.CUSTOM_CONTROLLER)


def custom_owner(value: Value | None) -> tuple[str, str] | None:
    """The API version and kind of the controller of an object of the OWNED kinds, if it is a custom one."""
    obj = value.obj if isinstance(value, Workload) else value
    owner = obj.template.owner if isinstance(obj, Pod) else owner_of(obj) if isinstance(obj, dict) else None
    return (owner.api_version, owner.kind) if owner and is_custom(owner) else None


async def discover(client: Client, api_version: str, name: str) -> Kind | None:
    """None unless the cluster serves it in namespaces."""
    group, _, version = api_version.partition("/")
    # Whoever makes a pod chooses this text, and it goes into a path.
    if not (group.replace(".", "").replace("-", "").isalnum() and version.isalnum() and api_version.isascii()):
        return None
    try:
        served = await client.request("GET", f"/apis/{api_version}")
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    plurals = [one["name"] for one in served.get("resources", ()) if one["kind"] == name and one["namespaced"]]
    return next((Kind(api_version, name, plural, namespaced=True) for plural in plurals if "/" not in plural), None)


def cause_of(error: ClusterError) -> str:
    return FORBIDDEN if isinstance(error, ApiError) and error.status == 403 else str(error)
