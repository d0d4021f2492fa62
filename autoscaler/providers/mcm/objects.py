"""The fields and annotations of MCM's objects that we read. Go omits zero values, so every field has a default."""

from typing import TypeVar

import msgspec
from msgspec import field

from autoscaler.model import schemas
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, annotations_of
from autoscaler.model.times import parse_time

TRIGGER = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
"""On a MachineDeployment: the Machines to delete, as `name` or `name~time`, with commas between them."""
STAMP = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"
"""On a MachineDeployment. MCM deletes a Machine whose time in TRIGGER is no later than this, surplus or not."""
PRIORITY = "machinepriority.machine.sapcloud.io"
"""On a Machine. Of a surplus, MCM deletes the lowest first. It is 3 by default, and MCM sets 1 for those in TRIGGER."""
FORMER_PRIORITY = PREFIX + "former-priority"
"""Ours, on a Machine that is about to be deleted: what PRIORITY goes back to if it stays after all."""
MARKED = "machine.sapcloud.io/marked-for-deletion-time"
"""On a Machine. MCM sets it for those in TRIGGER, and never takes it off."""
PRESERVE = "node.machine.sapcloud.io/preserve"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
CREATION_TIMEOUT = "node.machine.sapcloud.io/effective-creation-timeout"

NEXT_IN_LINE = "2"
"""As PRIORITY: below MCM's default of 3, so first among the surplus. Unlike 1, it never deletes a machine by itself."""

Quantities = dict[str, str | int | float]


class Fields(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Metadata(Fields, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Taint(Fields, frozen=True, omit_defaults=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields, frozen=True):
    taints: tuple[Taint, ...] = ()


class NodeTemplateSpec(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()


class ClassReference(Fields, frozen=True):
    name: str = ""


class MachineSpec(Fields, frozen=True):
    machine_class: ClassReference = field(name="class", default=ClassReference())
    provider_id: str = field(name="providerID", default="")
    node_template: NodeTemplateSpec = NodeTemplateSpec()
    creation_timeout: str = ""


class MachineTemplate(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: MachineSpec = MachineSpec()


class Surge(Fields, frozen=True):
    max_surge: int | str = 0


class Strategy(Fields, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: Surge = Surge()
    in_place_update: Surge = Surge()


class DeploymentSpec(Fields, frozen=True):
    replicas: int = 0
    template: MachineTemplate = MachineTemplate()
    strategy: Strategy = Strategy()


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    message: str = ""
    last_transition_time: str = ""


class DeploymentStatus(Fields, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


class DeploymentBody(Fields, frozen=True):
    """A MachineDeployment, or a MachineSet, which has the same fields as far as we read them."""

    metadata: Metadata = Metadata()
    spec: DeploymentSpec = DeploymentSpec()
    status: DeploymentStatus = DeploymentStatus()


class CurrentStatus(Fields, frozen=True):
    phase: str = ""
    preserve_expiry_time: str = ""


class Operation(Fields, frozen=True):
    type: str = ""
    state: str = ""
    error_code: str = ""
    description: str = ""


class MachineStatus(Fields, frozen=True):
    current_status: CurrentStatus = CurrentStatus()
    last_operation: Operation = Operation()


class MachineBody(Fields, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


class Hardware(Fields, frozen=True):
    capacity: Quantities
    virtual_capacity: Quantities = {}
    instance_type: str = ""
    region: str = ""
    zone: str = ""
    architecture: str = ""


class ClassBody(Fields, frozen=True):
    node_template: Hardware


Body = TypeVar("Body", bound=Fields)


def trigger_entries(deployment: Obj) -> list[str]:
    return [entry for entry in annotations_of(deployment).get(TRIGGER, "").split(",") if entry]


def entry_name(entry: str) -> str:
    """The Machine in an entry of TRIGGER, which is `name` or `name~time`."""
    return entry.partition("~")[0].strip()


def entry_time(entry: str) -> float:
    """0 for a bare name, or a time that cannot be read."""
    try:
        return parse_time(entry.partition("~")[2].strip())
    except InputError:
        return 0.0


def read(obj: Obj, body: type[Body]) -> Body:
    """Raises InputError naming the field."""
    result: Body = schemas.convert(obj, body)  # type: ignore[assignment]
    return result
