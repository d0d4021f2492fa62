"""Pods that stand for room which somebody has asked for, so that the scheduler can prove it like any other demand."""

from msgspec.structs import replace

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.factory.making import pod_of
from autoscaler.model.kinds import Obj, get_path, key_of
from autoscaler.model.outages import outages
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import parse_time

MAX_PODS = 16_384


def created_at(obj: Obj) -> float:
    """0 for a manifest that has not been applied."""
    return parse_time(created) if (created := obj["metadata"].get("creationTimestamp")) else 0.0


def make_placeholders(snapshot: Snapshot, asker: Obj, template: Obj, count: int, suffix: str) -> list[Pod]:
    """They belong to `asker`, and are named `<its name>.<suffix>-<number>`. Raises InputError as `pod_of` does."""
    meta = asker["metadata"]
    namespace = meta.get("namespace") or get_path(template, "metadata", "namespace", default="default")
    owner = Owner(asker["apiVersion"], asker["kind"], meta["name"], meta.get("uid") or key_of(asker))
    # Nobody lifts a placeholder's gates.
    spec = {name: value for name, value in template["spec"].items() if name != "schedulingGates"}
    given = {name: get_path(template, "metadata", name, default={}) for name in ("labels", "annotations")}
    pod = pod_of(snapshot, {"metadata": given, "spec": spec}, namespace, f"{meta['name']}.{suffix}", owner).pod
    created = created_at(asker)
    return [
        replace(pod, key=f"{pod.key}-{index}", uid=f"{owner.uid}-{suffix}-{index}", created=created)
        for index in range(count)
    ]


def stored_template(snapshot: Snapshot, key: str) -> Obj:
    """The template in the PodTemplate of that key. Raises InputError if no placeholder can be made from it."""
    where = f"PodTemplate {key}"
    if rejected := snapshot.rejected.get((kinds.POD_TEMPLATE, key)):
        raise InputError(f"{where}: {rejected.cause}")
    if key not in snapshot.of(kinds.POD_TEMPLATE):
        raise InputError(f"{where} {'cannot be read' if are_templates_unknown(snapshot) else 'is not found'}")
    template: Obj = snapshot.of(kinds.POD_TEMPLATE)[key].get("template", {})
    if not get_path(template, "spec", "containers"):
        raise InputError(f"{where}: template.spec.containers: missing")
    if get_path(template, "spec", "nodeName"):
        raise InputError(f"{where}: template.spec.nodeName: room cannot be pinned to a node; use nodeSelector")
    return template


def are_templates_unknown(snapshot: Snapshot) -> bool:
    return kinds.POD_TEMPLATE in snapshot.unreadable or kinds.POD_TEMPLATE in outages(snapshot)
