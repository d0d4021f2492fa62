"""Our writes to Pods. A toleration or a label needs `patch` on pods, the rest only cluster-autoscaler's role."""

from contextlib import suppress

from autoscaler.kube.client import ApiError, Client, lacks_permission
from autoscaler.model import marks
from autoscaler.model.kinds import POD, Obj, get_path
from autoscaler.model.pods import Pod, toleration_of
from autoscaler.model.times import format_time

JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# A toleration cannot be removed, so retries add only so many.
_MOST_TOLERATIONS = 6


async def add_toleration(client: Client, pod: Pod, hold: str, *, dry_run: bool = False) -> Obj | None:
    """None if the pod is gone. It appends, and so does not conflict with the scheduler's writes to the same pod."""
    toleration, has_list = toleration_of(hold), pod.tolerated_holds or pod.template.spec.get("tolerations")
    change = (
        {"path": "/spec/tolerations/-", "value": toleration}
        if has_list
        else {"path": "/spec/tolerations", "value": [toleration]}
    )
    path, params = POD.path(pod.template.namespace, pod.name), {"dryRun": "All" if dry_run else None}
    try:
        written = await client.request("PATCH", path, [{"op": "add", **change}], params=params, content_type=JSON_PATCH)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    if toleration not in get_path(written, "spec", "tolerations", default=()):
        raise ApiError(422, f"pod {pod.key}: an admission rule took the toleration of {marks.HELD_TAINT} off again")
    return written


async def detach(client: Client, pod: Pod, *, dry_run: bool = False) -> Obj:
    """Take off the label by which its ReplicaSet selects the pod, and record it in the same write.

    The ReplicaSet stays its owner, though not its controller, so that the pod goes with its Deployment and no tool
    prunes it as a stray. Where an admission rule refuses that, the ReplicaSet takes the reference off.
    """
    try:
        return await patch_detached(client, pod, keep_owner=True, dry_run=dry_run)
    except ApiError as error:
        if error.status not in (400, 403, 422) or lacks_permission(error):
            raise
    return await patch_detached(client, pod, keep_owner=False, dry_run=dry_run)


async def patch_detached(client: Client, pod: Pod, *, keep_owner: bool, dry_run: bool) -> Obj:
    meta: Obj = {
        "uid": pod.uid,
        "labels": {marks.TEMPLATE_HASH: None},
        "annotations": {marks.DETACHED: pod.template.labels[marks.TEMPLATE_HASH]},
    }
    if keep_owner and pod.template.owner:
        meta["ownerReferences"] = [{"uid": pod.template.owner.uid, "controller": False}]
    if not dry_run:
        meta["resourceVersion"] = pod.resource_version
    path, params = POD.path(pod.template.namespace, pod.name), {"dryRun": "All" if dry_run else None}
    # One attempt only: by the time of another, somebody may have said stop.
    patch = {"metadata": meta}
    return await client.request("PATCH", path, patch, params=params, content_type=STRATEGIC_PATCH, attempts=1)


async def reattach(client: Client, pod: Pod) -> Obj | None:
    """Put the label back, upon which the ReplicaSet adopts the pod. None if it is gone, ending or attached by now.

    It reads the pod first, and fails if that changes again.
    """
    try:
        now = (await client.get(POD, pod.template.namespace, pod.name))["metadata"]
        label = get_path(now, "annotations", marks.DETACHED)
        if now["uid"] != pod.uid or "deletionTimestamp" in now or label is None:
            return None
        meta = {
            "uid": pod.uid,
            "resourceVersion": now["resourceVersion"],
            "labels": {marks.TEMPLATE_HASH: label},
            "annotations": {marks.DETACHED: None},
        }
        return await client.patch(POD, pod.template.namespace, pod.name, {"metadata": meta})
    except ApiError as error:
        if error.status == 404:
            return None
        raise


class PodStatusWriter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._may_patch = True

    async def nominate(self, key: str, version: str, node: str) -> Obj | None:
        """Set or, with no node, clear the nomination. None if the pod is no longer at that resource version."""
        return await self._write(key, {"resourceVersion": version}, {"nominatedNodeName": node or None})

    async def retry(self, pod: Pod, now: float, *, by_toleration: bool) -> None:
        """Up to Kubernetes 1.31 any change earns a pod a new try. Later only a toleration does, of any value."""
        if by_toleration and len(pod.tolerated_holds) < _MOST_TOLERATIONS:
            with suppress(ApiError):  # Whatever became of it, the annotation can do no harm on top.
                await add_toleration(self._client, pod, f"retry-{int(now)}")
                return
        await self._write(pod.key, {"annotations": {marks.RETRIED: format_time(now)}}, {})

    async def _write(self, key: str, meta: Obj, status: Obj) -> Obj | None:
        """The status subresource also takes a pod's annotations."""
        namespace, _, name = key.partition("/")
        try:
            if self._may_patch:  # One request instead of two.
                patch = {"metadata": meta, "status": status}
                try:
                    return await self._client.patch(POD, namespace, name, patch, subresource="status")
                except ApiError as error:
                    if not lacks_permission(error):
                        raise
                    self._may_patch = False
            pod = await self._client.get(POD, namespace, name)
            if meta.get("resourceVersion") not in (None, pod["metadata"]["resourceVersion"]):
                return None
            pod["metadata"]["annotations"] = pod["metadata"].get("annotations", {}) | meta.get("annotations", {})
            return await self._client.update(
                POD, pod | {"status": pod.get("status", {}) | status}, subresource="status"
            )
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise
