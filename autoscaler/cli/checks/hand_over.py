"""Checks by dry runs that the daemon may give a pod its toleration or detach it, and may change nothing else of it."""

from collections.abc import AsyncIterator
from contextlib import suppress

from autoscaler.kube.client import ApiError, Client, lacks_permission
from autoscaler.kube.pod_writes import STRATEGIC_PATCH, add_toleration, patch_detached
from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Kind
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.checks import Finding

_ADMISSION = "admissionregistration.k8s.io/v1"
POLICY = Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False)
POLICY_BINDING = Kind(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", namespaced=False
)
_NAME = "shadowscale-pods"
_MOST_NAMESPACES = 20


async def check_hand_over(target: Client, snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Admission rules often differ by namespace, so it tries one pod of each."""
    examples = {pod.template.namespace: pod for pod in snapshot.pods.values() if not pod.deleted}
    admitted = []
    for namespace, pod in sorted(examples.items())[:_MOST_NAMESPACES]:
        try:
            admitted += [pod] if await add_toleration(target, pod, "dry-run", dry_run=True) else []
        except ApiError as error:
            if lacks_permission(error):  # The check of permissions has said so.
                return
            text = f"pods in namespace {namespace} cannot be given our toleration: {error}"
            yield Finding("warning", text, "Let that rule allow it, or expect a less exact hand-over for these pods.")
    if not admitted:
        yield Finding("ok", "there is no pod on which to try the admission policy")
    elif not await _may_change_image(target, admitted[0]):
        yield Finding(
            "ok", "the credentials may add our toleration to a pod, and an admission rule refuses a new image"
        )
    elif await _is_installed(target):
        yield Finding("ok", f"the admission policy {_NAME} is installed; these are not the credentials that it limits")
    else:
        yield Finding(
            "warning",
            "the credentials may patch pods, and no admission policy keeps them from changing an image",
            "Apply the policy in manifests/hand-over, which needs Kubernetes 1.30, or take `patch` on pods away.",
        )
    if await _detaching_drops_the_owner(target, snapshot):
        yield Finding(
            "warning",
            "an admission rule keeps a detached pod from keeping its owner, so it would outlive its Deployment",
            f"Apply this release's manifests/hand-over, which updates the policy {_NAME}.",
        )


async def _detaching_drops_the_owner(target: Client, snapshot: Snapshot) -> bool:
    """An administrator's dry run would pass, so the policy is read too."""
    with suppress(ApiError):
        if "ownerReferences" not in str((await target.get(POLICY, None, _NAME))["spec"]):
            return True
    owned = (pod for pod in snapshot.pods.values() if pod.template.owner and not pod.deleted)
    pod = next((pod for pod in owned if marks.TEMPLATE_HASH in pod.template.labels), None)
    if pod is None or await _may_detach(target, pod, keep_owner=True):
        return False
    return await _may_detach(target, pod, keep_owner=False)


async def _may_detach(target: Client, pod: Pod, *, keep_owner: bool) -> bool:
    with suppress(ApiError):
        await patch_detached(target, pod, keep_owner=keep_owner, dry_run=True)
        return True
    return False


async def _may_change_image(target: Client, pod: Pod) -> bool:
    container = pod.template.spec["containers"][0]
    change = {"name": container["name"], "image": f"{container.get('image', '').partition('@')[0]}-dry-run"}
    with suppress(ApiError):
        await target.request(
            "PATCH",
            kinds.POD.path(pod.template.namespace, pod.name),
            {"spec": {"containers": [change]}},
            params={"dryRun": "All"},
            content_type=STRATEGIC_PATCH,
        )
        return True
    return False


async def _is_installed(target: Client) -> bool:
    """Only an administrator may read it."""
    with suppress(ApiError):
        return all([await target.get(kind, None, _NAME) for kind in (POLICY, POLICY_BINDING)])
    return False
