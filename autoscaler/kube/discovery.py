"""Whether an API server has a kind at all. A 403 does not tell, since it is also the answer for one that it lacks."""

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.sources import Source
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind, Obj


async def served_version(client: Client, kind: Kind) -> Kind | None:
    """The kind in the newest version that both we and the server know, if there is one."""
    for version in Source(client, kind).versions():
        if any(resource["name"] == kind.plural for resource in await resources_of(client, version.api_version)):
            return version
    return None


async def is_served(client: Client, kind: Kind) -> bool:
    """If the server does not say, the kind may be there, and counts as served."""
    try:
        return await served_version(client, kind) is not None
    except ClusterError:
        return True


async def resources_of(client: Client, api_version: str) -> list[Obj]:
    path = Kind(api_version, "", "", namespaced=False).path().rstrip("/")
    try:
        return list((await client.request("GET", path, timeout=5, attempts=1))["resources"])
    except ApiError as error:
        if error.status == 404:
            return []
        raise
