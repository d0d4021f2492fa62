"""Whether the cloud has refused a machine, and in which words. Each infrastructure provider says so in its own way."""

import re
from typing import NamedTuple

from autoscaler.providers.clusterapi.objects import Progress

# The reasons of a false condition, on AWS and OpenStack. Azure's is only `Failed`, so it needs its type too.
_REASONS = ("InstanceProvisionFailed", "InstanceStateError", "InstanceCreateFailed")
_CONDITIONS = (("VMRunning", "Failed"), ("InfrastructureReady", "Failed"))
_CODES = {
    "ResourceExhausted": re.compile(
        r"Insufficient\w*Capacity|(?<!Request)LimitExceeded|MaxSpotInstanceCountExceeded|SpotMaxPriceTooLow"
        r"|Unsupported:|SkuNotAvailable|AllocationFailed|Overconstrained\w*AllocationRequest"
        r"|RESOURCE_POOL_EXHAUSTED|does not have enough resources|No valid host"
        r"|quota.{0,200}exceed|exceed.{0,200}quota|InsufficientResources",
        re.IGNORECASE,
    ),
    "Unauthenticated": re.compile(r"AuthFailure|ExpiredToken|invalid_grant|Unauthorized\b|AADSTS"),
    "PermissionDenied": re.compile(r"UnauthorizedOperation|AuthorizationFailed|Required '[\w.]+' permission"),
}


class Refusal(NamedTuple):
    code: str
    message: str


def find_refusal(machine: Progress, infrastructure: Progress, warning: str) -> Refusal | None:
    """For a machine without a Node. `warning` is the latest Event about its infrastructure machine."""
    # The infrastructure machine comes first: the Machine has its reason, but often not its words.
    for status in (infrastructure, machine):
        if status.failure_reason or status.failure_message:
            return _refusal(status.failure_message or status.failure_reason, status.failure_reason)
        failed = [
            each
            for each in status.all_conditions
            if each.status == "False" and (each.reason in _REASONS or (each.type, each.reason) in _CONDITIONS)
        ]
        if failed:
            return _refusal(max((each.message for each in failed), key=len) or failed[0].reason)
    if machine.phase == "Failed":
        return _refusal("the Machine has failed")
    # Healthy machines get such Events too, as while they wait for their bootstrap data. And an Event lasts.
    has_vm = machine.initialization.infrastructure_provisioned or machine.infrastructure_ready
    return Refusal(code, warning) if not has_vm and (code := _code_of(warning)) else None


def _refusal(message: str, reason: str = "") -> Refusal:
    return Refusal(_code_of(f"{reason} {message}") or "CreateFailed", message)


def _code_of(text: str) -> str:
    return next((code for code, pattern in _CODES.items() if pattern.search(text[:2000])), "")
