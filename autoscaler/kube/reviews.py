"""Asks an API server what our credentials allow."""

from autoscaler.kube.client import Client
from autoscaler.model.kinds import Kind

REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)


async def is_allowed(
    client: Client, verb: str, kind: Kind, namespace: str | None = None, name: str = "", subresource: str = ""
) -> bool:
    what = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource}
    what |= {"namespace": namespace or "", "name": name}
    return bool((await client.create(REVIEW, {"spec": {"resourceAttributes": what}}))["status"]["allowed"])
