"""The fields of ResourceSlices, ResourceClaims and DeviceClasses, with the types that the scheduler decodes them into.

These kinds gain fields with every release, and the scheduler needs them all. So a field that is not listed here is
passed on as it is, where `fields` would cut it.
"""

from typing import Any

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind
from autoscaler.model.quantities import quantity_text
from autoscaler.model.times import rfc_3339

# A schema is a dict of fields, a list of one schema, `str`, `bool`, or a function that reads a value.
_ANY_KEY = "*"
_WORDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


def _integer(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise InputError("expected a whole number of at most 64 bits")
    return value


def _count(value: Any) -> int:
    """The API server allows no other, and the scheduler would crash on a negative one."""
    if (count := _integer(value)) < 1:
        raise InputError("expected a whole number from 1 up")
    return count


def _selector(value: Any) -> Any:
    """The scheduler takes the expression for granted, and would crash without one."""
    if not isinstance(kinds.get_path(value, "cel", "expression"), str):
        raise InputError("expected text at cel.expression")
    return value


_REQUIREMENTS = [{"key": str, "operator": str, "values": [str]}]
_NODE_SELECTOR = {"nodeSelectorTerms": [{"matchExpressions": _REQUIREMENTS, "matchFields": _REQUIREMENTS}]}
_NODES = {"nodeName": str, "nodeSelector": _NODE_SELECTOR, "allNodes": bool}
_CONFIG = [{"source": str, "requests": [str], "opaque": {"driver": str}}]
_TOLERATIONS = [{"key": str, "operator": str, "value": str, "effect": str, "tolerationSeconds": _integer}]
_BINDING = {"bindingConditions": [str], "bindingFailureConditions": [str]}
_COUNTERS = {_ANY_KEY: {"value": quantity_text}}
_CAPACITY = {
    "value": quantity_text,
    "requestPolicy": {
        "default": quantity_text,
        "validValues": [quantity_text],
        "validRange": {"min": quantity_text, "max": quantity_text, "step": quantity_text},
    },
}
_DEVICE = {
    "name": str,
    "attributes": {_ANY_KEY: {"bool": bool, "int": _integer, "string": str, "version": str}},
    "capacity": {_ANY_KEY: _CAPACITY},
    "consumesCounters": [{"counterSet": str, "counters": _COUNTERS}],
    "taints": [{"key": str, "value": str, "effect": str, "timeAdded": rfc_3339}],
    "allowMultipleAllocations": bool,
    "bindsToNode": bool,
    **_BINDING,
    **_NODES,
}
_REQUEST = {
    "name": str,
    "deviceClassName": str,
    "allocationMode": str,
    "count": _count,
    "adminAccess": bool,
    "selectors": [_selector],
    "tolerations": _TOLERATIONS,
    "capacity": {"requests": {_ANY_KEY: quantity_text}},
}
_DEVICE_ID = {"driver": str, "pool": str, "device": str, "shareID": str}
_RESULT = {
    "request": str,
    "adminAccess": bool,
    "consumedCapacity": {_ANY_KEY: quantity_text},
    "tolerations": _TOLERATIONS,
    **_DEVICE_ID,
    **_BINDING,
}
_CONDITION = {
    "type": str,
    "status": str,
    "reason": str,
    "message": str,
    "observedGeneration": _integer,
    "lastTransitionTime": rfc_3339,
}
_NETWORK = {"interfaceName": str, "hardwareAddress": str, "ips": [str]}

SCHEMAS: dict[Kind, Any] = {
    kinds.DEVICE_CLASS: {"spec": {"selectors": [_selector], "config": _CONFIG, "extendedResourceName": str}},
    kinds.RESOURCE_SLICE: {
        "spec": {
            "driver": str,
            "pool": {"name": str, "generation": _integer, "resourceSliceCount": _integer},
            "devices": [_DEVICE],
            "sharedCounters": [{"name": str, "counters": _COUNTERS}],
            "perDeviceNodeSelection": bool,
            **_NODES,
        }
    },
    kinds.RESOURCE_CLAIM: {
        "spec": {
            "devices": {
                "requests": [{"name": str, "exactly": _REQUEST, "firstAvailable": [_REQUEST]}],
                "constraints": [{"requests": [str], "matchAttribute": str, "distinctAttribute": str}],
                "config": _CONFIG,
            }
        },
        "status": {
            "allocation": {
                "devices": {"results": [_RESULT], "config": _CONFIG},
                "nodeSelector": _NODE_SELECTOR,
                "allocationTimestamp": rfc_3339,
            },
            "reservedFor": [{"apiGroup": str, "resource": str, "name": str, "uid": str}],
            "devices": [{"conditions": [_CONDITION], "networkData": _NETWORK, **_DEVICE_ID}],
        },
    },
}


def checked(value: Any, schema: Any, path: str = "") -> Any:
    """A copy of `value`, which holds no nulls, as the scheduler can decode it. Raises InputError naming the field."""
    expected = type(schema) if isinstance(schema, dict | list) else schema
    if expected not in _WORDS:
        try:
            return schema(value)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if not isinstance(value, expected):
        raise InputError(f"{path}: expected {_WORDS[expected]}")
    if expected is list:
        return [checked(item, schema[0], f"{path}[{index}]") for index, item in enumerate(value)]
    if expected is not dict:
        return value
    result = dict(value)
    if schema is _REQUEST and result.setdefault("allocationMode", "ExactCount") == "ExactCount":
        result.setdefault("count", 1)  # The API server's defaults, which a claim in a file has not been given.
    for key, item in list(result.items()):
        if field := schema.get(_ANY_KEY) or schema.get(key):
            result[key] = checked(item, field, f"{path}.{key}".lstrip("."))
    return result
