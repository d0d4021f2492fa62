"""A ResourceQuota as a typed value."""

from collections.abc import Sequence

from autoscaler.model import kinds, schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.objects import TypedObject, naming
from autoscaler.model.pods import Pod
from autoscaler.model.quantities import parse_quantity


class Quota(TypedObject, frozen=True, gc=False):
    left: dict[str, int]
    """What is not used yet, by the quota's own names, such as `requests.cpu`. It is negative where it is overdrawn."""

    def has_room_for(self, pods: Sequence[Pod]) -> bool:
        """Whether one more of each of these pods would be admitted. Scopes are not read, so every pod counts."""
        for name, left in self.left.items():
            needed = sum(_charge(pod, name) for pod in pods)
            if needed and needed > left:
                return False
        return True


def parse_quota(obj: Obj) -> Quota:
    """Read an object as an API server sends it. Raises InputError naming the object, the field and the cause."""
    with naming(kinds.QUOTA, obj):
        trimmed = schemas.trim(kinds.QUOTA, obj)
        hard, used = _amounts(trimmed, "hard"), _amounts(trimmed, "used")
    return Quota(obj=trimmed, left={name: limit - used.get(name, 0) for name, limit in hard.items()})


def _amounts(trimmed: Obj, field: str) -> dict[str, int]:
    quantities = get_path(trimmed, "status", field, default={})
    try:
        return {name: parse_quantity(_resource(name), quantity) for name, quantity in quantities.items()}
    except InputError as error:
        raise InputError(f"status.{field}: {error}") from None


def _resource(name: str) -> str:
    return name.removeprefix("count/").removeprefix("requests.").removeprefix("limits.")


def _charge(pod: Pod, name: str) -> int:
    resource = _resource(name)
    if not name.startswith("limits."):
        return pod.template.requests.get(resource, 0)
    containers = (*pod.template.spec.get("initContainers", ()), *pod.template.spec.get("containers", ()))
    limits = (get_path(container, "resources", "limits", resource, default="0") for container in containers)
    return sum(parse_quantity(resource, limit) for limit in limits)
