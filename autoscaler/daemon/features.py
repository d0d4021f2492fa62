"""What the daemon cannot do without each optional kind."""

from autoscaler.model import kinds
from autoscaler.model.provider_api import ProviderApi

_WITHOUT = {
    kinds.CONFIG_MAP: "pool priorities from the priority expander's ConfigMap",
    kinds.SETTINGS_MAP: "settings from the ConfigMap kube-system/shadowscale",
    kinds.LIMIT_RANGE: "default requests for daemons that have no pod yet",
    kinds.PRIORITY_CLASS: "priorities of daemons and reservations that have no pod yet",
    kinds.RUNTIME_CLASS: "overhead of daemons and reservations that have no pod yet",
    kinds.CONTROLLER_REVISION: "reading a StatefulSet's earlier revisions, for which its pods then stand",
    kinds.RESOURCE_CLAIM_TEMPLATE: "devices for pods that do not exist yet, and moving pods that have such claims",
    kinds.RESERVATION: "reservations",
    kinds.KOORDINATOR_RESERVATION: "counting Koordinator's reservations",
    kinds.PROVISIONING_REQUEST: "ProvisioningRequests",
    kinds.CAPACITY_BUFFER: "CapacityBuffers",
    kinds.POD_TEMPLATE: "ProvisioningRequests and CapacityBuffers",
}


def feature_of(kind: kinds.Kind, api: ProviderApi) -> str:
    """What is off when that kind may not be read."""
    if kind is kinds.DEPLOYMENT:  # The only one that is watched is the provider's own.
        return f"pausing while {api.name} is down, and reading its release"
    return api.optional_kinds.get(kind) or _WITHOUT.get(kind, f"scheduling rules that read {kind.plural}")
