"""Finds the daemon's pod, so that nobody has to look up its name and open a port-forward."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from autoscaler.cli.flags import Clusters
from autoscaler.kube.client import ApiError, Client
from autoscaler.kube.port_forward import get_from_pod
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import Obj, key_of

_OURS = "app.kubernetes.io/name=shadowscale"
_DROP_IN = "role=cluster-autoscaler"
_USUAL_PORT = 8085


class Pages(NamedTuple):
    source: str
    bodies: dict[str, bytes]
    """By path. Empty where the daemon has nothing to show yet."""


async def read_from_pod(clusters: Clusters, paths: Sequence[str]) -> Pages | None:
    """From the replica that plans. None if there is none. Raises ClusterError if it cannot be reached."""
    async with clusters.connect() as (target, control, namespace):
        problem = None
        for client, pod in await _candidates(target, control, namespace):
            ports = (each["containerPort"] for box in pod["spec"]["containers"] for each in box.get("ports", ()))
            where = client, pod["metadata"]["namespace"], pod["metadata"]["name"], next(ports, _USUAL_PORT)
            try:
                if (await get_from_pod(*where, "/status"))[0] == 200:  # A standby says no, and so does another program.
                    answers = {path: await get_from_pod(*where, path) for path in paths}
                    bodies = {path: body if status == 200 else b"" for path, (status, body) in answers.items()}
                    return Pages(f"pod {key_of(pod)}", bodies)
            except ClusterError as error:
                problem = error
        if problem:
            raise problem
    return None


async def _candidates(target: Client, control: Client, namespace: str) -> list[tuple[Client, Obj]]:
    """A control cluster has the daemons of many targets, so only the machines' namespace counts there."""
    places = [(control, namespace, _OURS), (control, namespace, _DROP_IN), (target, None, _OURS)]
    for client, scope, selector in places:
        with suppress(ApiError):
            pods = await client.list(kinds.POD, scope, label_selector=selector, field_selector="status.phase=Running")
            # One with a kubeconfig for its target serves another cluster than the one that it runs in.
            pods = [pod for pod in pods if scope or "--target-kubeconfig" not in str(pod["spec"]["containers"])]
            if pods:
                return [(client, pod) for pod in pods]
    return []
