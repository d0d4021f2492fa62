"""The infrastructure providers: their kinds, and how each tells of a machine that its cloud has refused."""

from dataclasses import replace
from typing import NamedTuple

from autoscaler.model.kinds import Kind, kind_named
from autoscaler.providers.clusterapi.kinds import INFRASTRUCTURE, TYPE_FIELDS


class Infrastructure(NamedTuple):
    template: Kind
    machine: Kind
    condition: tuple[str, str] | None
    """The type and reason of the false condition. Without one, there is only an Event."""
    sold_out: str
    states_capacity: bool

    @property
    def type_field(self) -> str:
        return TYPE_FIELDS[self.template.name]


def in_version(kind: Kind, version: str) -> Kind:
    api_version = f"{kind.group}/{version}"
    return kind if api_version == kind.api_version else replace(kind, api_version=api_version, older_versions=())


def _kinds(prefix: str, version: str) -> tuple[Kind, Kind]:
    template, machine = (kind_named(INFRASTRUCTURE, prefix + name) for name in ("MachineTemplate", "Machine"))
    assert template and machine
    return in_version(template, version), in_version(machine, version)


CLOUDS = {
    "aws": Infrastructure(
        *_kinds("AWS", "v1beta2"), ("InstanceReady", "InstanceProvisionFailed"), "InsufficientInstanceCapacity", True
    ),
    "azure": Infrastructure(*_kinds("Azure", "v1beta1"), ("VMRunning", "Failed"), "ZonalAllocationFailed", True),
    "gcp": Infrastructure(*_kinds("GCP", "v1beta1"), None, "ZONE_RESOURCE_POOL_EXHAUSTED", False),
    "openstack": Infrastructure(
        *_kinds("OpenStack", "v1beta1"), ("InstanceReady", "InstanceStateError"), "No valid host was found", True
    ),
}
