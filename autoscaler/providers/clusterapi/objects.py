"""The fields of Cluster API's objects that we read, in `v1beta2` and `v1beta1` alike. Every field has a default."""

from typing import Any, TypeVar, cast

import msgspec
from msgspec import field

from autoscaler.model import schemas
from autoscaler.model.kinds import Kind, Obj, annotations_of, get_path, kind_named
from autoscaler.providers.clusterapi.kinds import HOOK

_Body = TypeVar("_Body")


class _Fields(msgspec.Struct, frozen=True, rename="camel"):
    pass


class _Condition(_Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Conditions(_Fields, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class _Status(_Conditions, frozen=True):
    v1beta2: _Conditions = _Conditions()

    @property
    def all_conditions(self) -> tuple[_Condition, ...]:
        return *self.conditions, *self.v1beta2.conditions


class Reference(_Fields, frozen=True):
    kind: str = ""
    name: str = ""


class _Taint(_Fields, frozen=True, omit_defaults=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class _Bootstrap(_Fields, frozen=True):
    config_ref: Reference = Reference()
    data_secret_name: str = ""


class _MachineSpec(_Fields, frozen=True):
    version: str = ""
    failure_domain: str = ""
    bootstrap: _Bootstrap = _Bootstrap()
    infrastructure_ref: Reference = Reference()
    taints: tuple[_Taint, ...] = ()

    @property
    def rollout_fields(self) -> object:
        """What makes Cluster API replace the machines when it changes."""
        bootstrap = self.bootstrap.config_ref if self.bootstrap.config_ref.name else self.bootstrap
        return self.version, self.failure_domain, bootstrap, self.infrastructure_ref


class _Labels(_Fields, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)


class _Template(_Fields, frozen=True):
    metadata: _Labels = field(default_factory=_Labels)
    spec: _MachineSpec = _MachineSpec()


class _PoolSpec(_Fields, frozen=True):
    replicas: int = 0
    paused: bool = False
    template: _Template = field(default_factory=_Template)


class _PoolStatus(_Status, frozen=True):
    replicas: int = 0
    observed_generation: int = 0


class PoolBody(_Fields, frozen=True):
    """A MachineDeployment or a MachineSet."""

    spec: _PoolSpec = field(default_factory=_PoolSpec)
    status: _PoolStatus = _PoolStatus()


class _Initialization(_Fields, frozen=True):
    infrastructure_provisioned: bool = False


class Progress(_Status, frozen=True):
    """The status of a machine."""

    phase: str = ""
    node_ref: Reference = Reference()
    initialization: _Initialization = _Initialization()
    infrastructure_ready: bool = False
    failure_reason: str = ""
    failure_message: str = ""


class AnyMachine(_Fields, frozen=True):
    """A Machine, or its infrastructure machine."""

    status: Progress = Progress()


def read(obj: Obj, body: type[_Body]) -> _Body:
    """Raises InputError naming the field."""
    return cast(_Body, schemas.convert(obj, body))


def cluster_name_of(obj: Obj) -> str:
    return str(get_path(obj, "spec", "clusterName", default=""))


def infrastructure_of(obj: Obj) -> tuple[Kind | None, str]:
    """The kind and name of a Machine's infrastructure machine, or of a pool's template."""
    spec = get_path(obj, "spec", "template", "spec") or get_path(obj, "spec")
    reference: Any = get_path(spec, "infrastructureRef")
    group = get_path(reference, "apiGroup") or str(get_path(reference, "apiVersion")).rpartition("/")[0]
    return kind_named(str(group), str(get_path(reference, "kind"))), str(get_path(reference, "name", default=""))


def is_deleting(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def is_hooked(machine: Obj) -> bool:
    return HOOK in annotations_of(machine)
