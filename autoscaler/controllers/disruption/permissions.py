"""Whether the cluster would let us start a successor first, or admit one to a held node."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Protocol

from autoscaler.controllers.answers import No, Yes, ask
from autoscaler.controllers.commands import Admit, Command, Detach
from autoscaler.kube.client import Client
from autoscaler.kube.pod_writes import add_toleration, detach
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj
from autoscaler.model.pods import Pod
from autoscaler.model.quotas import parse_quota
from autoscaler.planning.state.workloads import selects_on_hash
from autoscaler.runtime.health import Features


class Permissions(Protocol):
    """Only a plain no gives False. If the answer is not known, or the question is outdated, these raise its error."""

    async def may_detach(self, pod: Pod) -> bool: ...

    async def may_admit(self, pod: Pod) -> bool: ...

    async def may_surge_in_namespace(self, pods: Sequence[Pod]) -> bool:
        """Whether its quotas have room for one more of each of these pods, and no NetworkPolicy selects on the hash."""


@dataclass(frozen=True)
class AskedPermissions:
    """Dry runs tell."""

    target: Client
    features: Features

    async def may_detach(self, pod: Pod) -> bool:
        return await self._is_allowed(Detach, detach(self.target, pod, dry_run=True))

    async def may_admit(self, pod: Pod) -> bool:
        return await self._is_allowed(Admit, add_toleration(self.target, pod, "dry-run", dry_run=True))

    async def may_surge_in_namespace(self, pods: Sequence[Pod]) -> bool:
        return await _namespace_allows_surge(self.target, pods, if_forbidden=False)

    async def _is_allowed(self, command: type[Command], dry_run: Awaitable[object]) -> bool:
        answer = await ask(dry_run)
        if isinstance(answer, Yes):
            self.features.enable(command.feature, command.__name__)
            return True
        if not isinstance(answer, No) or answer.is_outdated:
            raise answer.error
        if answer.lacks_permission:
            self.features.disable(command.feature, answer.error, command.__name__)
        return False


@dataclass(frozen=True)
class AssumedPermissions:
    """Recommend-only mode sends no write, not even as a dry run. It assumes the permissions of our manifests."""

    target: Client

    async def may_detach(self, pod: Pod) -> bool:
        return True

    async def may_admit(self, pod: Pod) -> bool:
        return True

    async def may_surge_in_namespace(self, pods: Sequence[Pod]) -> bool:
        return await _namespace_allows_surge(self.target, pods, if_forbidden=True)


async def _namespace_allows_surge(target: Client, pods: Sequence[Pod], *, if_forbidden: bool) -> bool:
    async def read() -> tuple[list[Obj], list[Obj]]:
        namespace = pods[0].template.namespace
        return await target.list(kinds.NETWORK_POLICY, namespace), await target.list(kinds.QUOTA, namespace)

    answer = await ask(read())
    if isinstance(answer, No) and not answer.is_outdated:
        return if_forbidden
    if not isinstance(answer, Yes):
        raise answer.error
    policies, quotas = answer.value
    return not any(map(_names_hash, policies)) and all(_has_room(quota, pods) for quota in quotas)


def _has_room(quota: Obj, pods: Sequence[Pod]) -> bool:
    """One that we cannot understand is taken to have room. If it has none, no successor comes and no pod stops."""
    try:
        return parse_quota(quota).has_room_for(pods)
    except InputError:
        return True


def _names_hash(value: object) -> bool:
    """In any selector of the policy, those of its peers included."""
    if isinstance(value, dict):
        return selects_on_hash(value) or any(map(_names_hash, value.values()))
    return isinstance(value, list) and any(map(_names_hash, value))
