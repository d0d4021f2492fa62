"""The pools' limits on cluster-autoscaler's command line. A snapshot keeps these, and nothing else of that line."""

import re

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path

CLUSTER_AUTOSCALER = "cluster-autoscaler"
"""The name of its Deployment, in the machines' namespace."""


def parse_nodes(text: str) -> tuple[str, tuple[int, int]]:
    """The pool and its limits. The pool may be written as `namespace.name`, and a namespace holds no dot."""
    found = re.fullmatch(r"([0-9]{1,10}):([0-9]{1,10}):(?:[^.:]+\.)?([^:]+)", text)
    if not found or int(found[1]) > int(found[2]):
        raise InputError(f"--nodes: {text!r} is not MIN:MAX:POOL with MIN at most MAX (such as 0:10:workers-a)")
    return found[3], (int(found[1]), int(found[2]))


def summary(deployment: Obj) -> Obj | None:
    """An object of the kind AUTOSCALER_FLAGS, if the Deployment is cluster-autoscaler's and names any pool."""
    if get_path(deployment, "metadata", "name") != CLUSTER_AUTOSCALER:
        return None
    containers = _listed(get_path(deployment, "spec", "template", "spec", "containers"))
    words = [str(word) for each in containers for key in ("command", "args") for word in _listed(get_path(each, key))]
    nodes = re.findall(r"""(?<!\S)--?nodes[=\s]+["']?([^\s"']+)""", " ".join(words))
    meta = {"name": CLUSTER_AUTOSCALER, "namespace": get_path(deployment, "metadata", "namespace", default="default")}
    return {"metadata": meta, "spec": {"nodes": nodes}} if nodes else None


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []
