"""Gangs and ProvisioningRequests for tests."""

from autoscaler.model import kinds
from autoscaler.model.kinds import condition_of
from autoscaler.planning.state.gangs import ALL_OR_NOTHING
from autoscaler.planning.state.provisioning_requests import ATOMIC
from autoscaler.sandbox.builders import make, pod_template
from autoscaler.sandbox.crds import PROVISIONING_REQUESTS
from tests.reservations.samples import install_crd
from tests.support import eventually

GANG = {ALL_OR_NOTHING: "true"}


def consuming(name):
    return {"autoscaling.x-k8s.io/consume-provisioning-request": name}


def request(name, count, cpu="3", of_class=ATOMIC, **parameters):
    """A PodTemplate, and a request for so many of it."""
    spec = {"provisioningClassName": of_class, "podSets": [{"podTemplateRef": {"name": name}, "count": count}]}
    return [
        make(kinds.POD_TEMPLATE, name, "default", template=pod_template(name, cpu)),
        make(kinds.PROVISIONING_REQUEST, name, "default", spec=spec | {"parameters": parameters}),
    ]


async def serve_requests(sandbox):
    await install_crd(sandbox, kinds.PROVISIONING_REQUEST, PROVISIONING_REQUESTS)


async def reaches(sandbox, name, condition, status="True", reason=None):
    """Waits for that condition of the request, and returns it."""

    async def found():
        now = condition_of(await sandbox.target.get(kinds.PROVISIONING_REQUEST, "default", name), condition)
        return now if now.get("status") == status and reason in (None, now["reason"]) else None

    return await eventually(found, f"{condition}={status} on {name}")


def bound(sandbox, app):
    return sum("nodeName" in pod["spec"] for pod in sandbox.pods(app))


def watch_most_bound(sandbox, app):
    """From now on, as a list of one."""
    most = [0]
    sandbox.world.pods.listeners.append(lambda _: most.append(max(most.pop(), bound(sandbox, app))))
    return most
