"""Finds out which provider serves a live cluster, and opens it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.discovery import served_version
from autoscaler.kube.sources import read_snapshot
from autoscaler.model.clock import Clock
from autoscaler.model.kinds import Kind, kind_named
from autoscaler.model.options import Options
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.checks import ProviderChecks
from autoscaler.providers.choice import resolved
from autoscaler.providers.clusterapi import kinds as cluster_api
from autoscaler.providers.clusterapi.checks import ClusterApiChecks
from autoscaler.providers.clusterapi.gathering import scalables
from autoscaler.providers.clusterapi.objects import cluster_name_of, infrastructure_of
from autoscaler.providers.clusterapi.provider import ClusterApiProvider
from autoscaler.providers.clusterapi.rights import following_right
from autoscaler.providers.mcm import kinds as mcm
from autoscaler.providers.mcm.checks import McmChecks
from autoscaler.providers.mcm.provider import McmProvider
from autoscaler.providers.names import ProviderName
from autoscaler.providers.state import ProviderSettings

NoRight = Callable[[], Reason | None]


@dataclass(frozen=True)
class Installation:
    """One provider, in one namespace of the control cluster."""

    control: Client
    namespace: str
    api: ProviderApi
    options: Options
    """As they were given, with the provider and the cluster filled in."""

    async def read_snapshot(self, target: Client) -> Snapshot:
        return await read_snapshot(target, self.control, self.namespace, self.api)

    def checks(self) -> ProviderChecks:
        return McmChecks(self.options) if self.api is mcm.MCM else ClusterApiChecks(self.api, self.options)

    def open(
        self,
        settings: ProviderSettings | None = None,
        cache: ClusterCache | None = None,
        clock: Clock | None = None,
        no_right: NoRight = lambda: None,
    ) -> McmProvider | ClusterApiProvider:
        given = self.control, self.namespace, self.options, settings
        if self.api is mcm.MCM:
            return McmProvider(*given, cache=cache, clock=clock)
        return ClusterApiProvider(self.api, *given, cache=cache, clock=clock, no_right=no_right)

    @asynccontextmanager
    async def following_rights(self, cache: ClusterCache, *, assumed: bool) -> AsyncIterator[NoRight]:
        """Gives what `open` takes as `no_right`."""
        if assumed or self.api is mcm.MCM:
            yield lambda: None
            return
        news = Change(cluster_api.MACHINE, "", None, None)
        async with following_right(self.control, self.namespace, lambda: cache.tell(news)) as no_right:
            yield no_right


async def find_installation(control: Client, namespace: str, options: Options) -> Installation:
    """Raises InputError if a flag has to say which, and ClusterError if the server does not."""
    named, seen = options.provider and ProviderName.parse(options.provider), Snapshot()
    if named != ProviderName.MCM and await _list(control, namespace, cluster_api.MACHINE_DEPLOYMENT, seen):
        await _list(control, namespace, cluster_api.MACHINE_SET, seen)
        if not named and not await _list(control, namespace, mcm.MACHINE_DEPLOYMENT, seen):
            options = replace(options, provider=ProviderName.CLUSTER_API)  # No pool of MCM could ever be seen.
    options = resolved(seen, options)
    if options.provider == ProviderName.MCM:
        return Installation(control, namespace, mcm.MCM, options)
    optional = dict(cluster_api.CLUSTER_API.optional_kinds)
    for template in await _template_kinds(control, seen, options.cluster_name):
        optional[template] = "reading the types and capacities of pools from their templates"
        if machine := kind_named(template.group, template.name.removesuffix("Template")):
            optional[machine] = "the cloud's words on a machine that it refuses"
        if template.name == "GCPMachineTemplate":
            optional[cluster_api.GCP_WARNING] = "backing off as soon as GCP refuses a machine"
    return Installation(control, namespace, replace(cluster_api.CLUSTER_API, optional_kinds=optional), options)


async def _list(control: Client, namespace: str, kind: Kind, into: Snapshot) -> bool:
    """False if the server lacks the kind, or does not show it to us."""
    try:
        if served := await served_version(control, kind):
            for obj in await control.list(served, namespace):
                into.add(obj, kind)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return False
    return served is not None


async def _template_kinds(control: Client, seen: Snapshot, cluster: str) -> list[Kind]:
    """Those of the cluster's pools. Until it has any, those of the known clouds that the server has."""
    pools = [obj for obj in scalables(seen) if cluster_name_of(obj) == cluster]
    used = [kind for kind, _ in map(infrastructure_of, pools) if kind and kind.name.endswith("Template")]
    known = filter(None, (kind_named(cluster_api.INFRASTRUCTURE, name) for name in cluster_api.TYPE_FIELDS))
    return list(dict.fromkeys(used)) or [kind for kind in known if await served_version(control, kind)]
