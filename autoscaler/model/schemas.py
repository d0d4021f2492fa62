"""Checks an object, and cuts it down to its `fields`.

That saves memory, keeps environment values and credentials out of snapshots and the shadow API,
and stops one mistyped object from breaking the scheduler's list of all the others.
"""

from collections.abc import Iterable
from typing import Any, cast

import msgspec

from autoscaler.model import device_fields, fields, kinds, manifest_spelling
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.quantities import format_quantity, format_resources, parse_quantity, parse_resources
from autoscaler.model.times import rfc_3339

# Annotations are free text, and kubectl's last-applied one repeats the whole object, environment and all.
_ANNOTATION_DOMAINS = (
    "shadowscale.dev",
    "cluster-autoscaler.kubernetes.io",
    "autoscaling.x-k8s.io",
    "karpenter.sh",
    "koordinator.sh",
    "deployment.kubernetes.io",
    "pv.kubernetes.io",
    "resource.kubernetes.io",
    "volume.kubernetes.io",
    "volume.beta.kubernetes.io",
    "storage.alpha.kubernetes.io",
    "storageclass.kubernetes.io",
    "storageclass.beta.kubernetes.io",
)
MIRROR = "kubernetes.io/config.mirror"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_QUANTITY_MAPS = {"requests", "limits", "overhead", "capacity", "allocatable", "podFixed"}
_QUANTITY_MAPS |= {"default", "defaultRequest", "max", "min", "allocatedResources"}
_FREE_KEYS = ("matchLabels", "nodeSelector", "selector")  # Users choose the keys below these.
_LEFT_AS_THEY_ARE = (kinds.CSI_NODE, kinds.PROVISIONING_REQUEST, kinds.SETTINGS_MAP)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def convert(obj: Obj, schema: Any) -> Obj:
    """`obj` checked against a msgspec type. Raises InputError naming the field."""
    try:
        return cast(Obj, msgspec.convert(obj, schema))
    except UnicodeEncodeError:
        raise InputError(_fault_in_json(obj)) from None
    except msgspec.ValidationError:
        pass  # Go reads null as absent. Nulls are rare, so only now is it worth looking for them.
    try:
        return cast(Obj, msgspec.convert(_without_nulls(obj), schema))
    except UnicodeEncodeError:
        raise InputError(_fault_in_json(obj)) from None
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$.")
        raise InputError(f"{where.rstrip('`')}: {cause}" if where else cause) from None


def _trim_meta(meta: Obj) -> None:
    if annotations := meta.pop("annotations", None):
        domains = _ANNOTATION_DOMAINS + REGISTERED.annotation_domains
        meta["annotations"] = {
            key: value
            for key, value in annotations.items()
            if (key.partition("/")[0].endswith(domains) or key in (MIRROR, INDEX_FAILURES))
            and not key.endswith("/conversion-data")  # That repeats the whole object too.
        }
    for field in ("creationTimestamp", "deletionTimestamp"):
        if field in meta:
            try:
                meta[field] = rfc_3339(meta[field])
            except InputError as error:
                raise InputError(f"metadata.{field}: {error}") from None


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    """The keys or indexes, with what they hold."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def normalise(value: Any, path: str) -> None:
    """Give every quantity and time below `value` the form that the scheduler decodes, in place."""
    for key, item in _children(value):
        where = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".lstrip(".")
        if key not in _FREE_KEYS and not _normalise_field(value, key, where):
            normalise(item, where)


def _normalise_field(holder: Any, key: str | int, where: str) -> bool:
    """False for a field that is neither a quantity, a time nor metadata."""
    item = holder[key]
    try:
        if key in _QUANTITY_MAPS and isinstance(item, dict) and not isinstance(item.get("podFixed"), dict):
            holder[key] = format_resources(parse_resources(item))
        elif key in ("capacity", "maximumVolumeSize"):
            holder[key] = format_quantity("storage", parse_quantity("storage", item))
        elif key in ("lastTransitionTime", "startTime"):
            holder[key] = rfc_3339(item)
        elif key == "metadata":
            _trim_meta(item)
        else:
            return False
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return True


def _fault_in_json(value: Any, path: str = "") -> str | None:
    """The first value that JSON cannot hold, such as half of a surrogate pair, with its field."""
    try:
        msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        for key, item in _children(value):
            where = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{ascii(key)[1:-1]}".lstrip(".")
            if fault := _fault_in_json(key, where) or _fault_in_json(item, where):
                return fault
        return f"{path}: {value!a} cannot be written as JSON in UTF-8"
    return None


def trim_template(template: Any, path: str) -> Obj:
    """A checked, trimmed copy of a pod template that stands at `path` of a custom resource."""
    try:
        trimmed = convert(template, fields.TEMPLATE)
    except InputError as error:
        raise InputError(f"{path}{'.' if isinstance(template, dict) else ': '}{error}") from None
    normalise(trimmed, path)
    return trimmed


def trim(kind: Kind, obj: Obj) -> Obj:
    """A checked copy with only the fields that we read. Raises InputError naming the field."""
    trimmed = convert(obj, fields.type_of(kind))
    if fault := _fault_in_json(trimmed):
        raise InputError(fault)
    meta = trimmed.setdefault("metadata", {})
    if not meta.get("name"):
        raise InputError("metadata.name: missing")
    if not kind.namespaced:
        meta.pop("namespace", None)
    elif not meta.get("namespace"):
        meta["namespace"] = "default"
    elif "/" in meta["namespace"] or "%" in meta["namespace"] or not meta["namespace"].strip("."):
        raise InputError(f"metadata.namespace: {meta['namespace']!r} is not the name of a namespace")
    _trim_meta(meta)
    if kind in (kinds.RESERVATION, kinds.KOORDINATOR_RESERVATION):
        if template := kinds.get_path(trimmed, "spec", "template"):
            trimmed["spec"]["template"] = trim_template(template, "spec.template")
            if kind is kinds.RESERVATION:  # No API server checks it.
                manifest_spelling.check_template(template, "spec.template")
    elif kind is kinds.RESOURCE_CLAIM_TEMPLATE:
        claim = {"spec": device_fields.SCHEMAS[kinds.RESOURCE_CLAIM]}
        trimmed = device_fields.checked(_without_nulls(trimmed), claim)
    elif kind in device_fields.SCHEMAS:
        trimmed = device_fields.checked(_without_nulls(trimmed), device_fields.SCHEMAS[kind])
    elif kind in fields.TYPES and kind not in (kinds.POD, *_LEFT_AS_THEY_ARE):
        normalise(trimmed, "")  # Pods are many and alike: theirs is done once for each pod template.
    return {"apiVersion": kind.api_version, "kind": kind.name, **trimmed}
