"""Whether an API server has a kind at all. A 403 does not tell, since it is also the answer for one that it lacks."""

from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.sources import Source
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Kind


async def is_served(client: Client, kind: Kind) -> bool:
    """In any version that we read. If the server does not say, the kind may be there, and counts as served."""
    for version in Source(client, kind).versions():
        try:
            served = await client.request("GET", version.path().rpartition("/")[0], timeout=5, attempts=1)
        except ClusterError as error:
            if isinstance(error, ApiError) and error.status == 404:
                continue
            return True
        if any(resource["name"] == kind.plural for resource in served["resources"]):
            return True
    return False
