"""Checks that the credentials allow what the daemon does, by asking the API servers."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from autoscaler.daemon.features import feature_of
from autoscaler.daemon.settings import Settings
from autoscaler.kube.client import Client
from autoscaler.kube.discovery import is_served
from autoscaler.kube.lease import LeaseSettings
from autoscaler.kube.reviews import is_allowed
from autoscaler.kube.sources import sources
from autoscaler.model import kinds
from autoscaler.model.kinds import Kind
from autoscaler.model.provider_api import ProviderApi
from autoscaler.providers.checks import Finding, ProviderChecks

_HAND_OVER = "Under Gardener, apply manifests/hand-over/hand-over.yaml to the shoot. The other manifests include it."
_AS_THE_ROLES = "Grant it, as the roles under manifests do."


class _Need(NamedTuple):
    client: Client
    verbs: str
    kind: Kind
    without: str
    namespace: str | None = None
    name: str = ""
    subresource: str = ""
    vital: bool = False
    remedy: str = _AS_THE_ROLES


def _reads(target: Client, control: Client, namespace: str, api: ProviderApi) -> list[_Need]:
    return [
        _Need(
            s.client,
            "list watch",
            s.kind,
            "starting" if s.required else feature_of(s.kind, api),
            s.namespace,
            s.name,
            vital=s.required,
            remedy=_AS_THE_ROLES if s.required or s.namespace else f"Plans take it that there are none. {_HAND_OVER}",
        )
        for s in sources(target, control, namespace, api)
    ]


def _writes(target: Client, control: Client, namespace: str, provider: ProviderChecks) -> list[_Need]:
    lease, (home, _, status) = LeaseSettings(), Settings.status_config_map.partition("/")
    return [
        _Need(target, "create", kinds.LEASE, "leading", lease.namespace, vital=True),
        _Need(target, "get update", kinds.LEASE, "leading", lease.namespace, lease.name, vital=True),
        *(
            _Need(
                control,
                own.verbs,
                own.kind,
                own.feature,
                namespace,
                vital=own.vital,
                remedy=own.remedy or _AS_THE_ROLES,
            )
            for own in provider.permissions
        ),
        _Need(target, "get update", kinds.NODE, "removing nodes"),
        _Need(target, "create", kinds.POD, "draining nodes", subresource="eviction"),
        _Need(target, "update", kinds.POD, "moving pods to their planned nodes", subresource="status"),
        _Need(target, "patch", kinds.POD, "the exact hand-over", remedy=_HAND_OVER),
        _Need(target, "get", kinds.DEPLOYMENT, "moving pods as their rollout would", remedy=_HAND_OVER),
        _Need(target, "list", kinds.QUOTA, "starting a successor first", remedy=_HAND_OVER),
        _Need(target, "list", kinds.NETWORK_POLICY, "starting a successor first", remedy=_HAND_OVER),
        _Need(target, "create", kinds.EVENT, "events"),
        _Need(target, "create", kinds.CONFIG_MAP, "the status ConfigMap", home),
        _Need(target, "get update", kinds.CONFIG_MAP, "the status ConfigMap", home, status),
        _Need(
            target, "patch", kinds.RESERVATION, "the status of reservations", subresource="status", remedy=_HAND_OVER
        ),
        _Need(target, "update", kinds.CAPACITY_BUFFER, "the status of CapacityBuffers", subresource="status"),
        _Need(
            target,
            "update",
            kinds.PROVISIONING_REQUEST,
            "ProvisioningRequests",
            subresource="status",
            remedy=_HAND_OVER,
        ),
    ]


async def _denied(need: _Need) -> list[str]:
    what = need.kind, need.namespace, need.name, need.subresource
    return [verb for verb in need.verbs.split() if not await is_allowed(need.client, verb, *what)]


async def check_permissions(
    target: Client, control: Client, namespace: str, provider: ProviderChecks, *, recommend_only: bool
) -> AsyncIterator[Finding]:
    needs = _reads(target, control, namespace, provider.api)
    if not recommend_only:
        needs += _writes(target, control, namespace, provider)
    needs = [need for need in needs if need.vital or await is_served(need.client, need.kind)]
    denials = await asyncio.gather(*map(_denied, needs))
    for need, verbs in zip(needs, denials, strict=True):
        if verbs:
            resource = "/".join(filter(None, [f"{need.kind.plural}.{need.kind.group}".rstrip("."), need.subresource]))
            name = f" named {need.name}" if need.name else ""
            where = f"{name} in {need.namespace}" if need.namespace else name
            yield Finding(
                "problem" if need.vital else "warning",
                f"may not {' or '.join(verbs)} {resource}{where}; this turns off {need.without}",
                need.remedy,
            )
    if not any(denials):
        yield Finding("ok", f"the credentials allow all that {'--recommend-only' if recommend_only else 'it'} needs")
