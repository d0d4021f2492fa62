"""Shows the in-memory cluster to the real kube-scheduler, and asks it where pods go."""

import threading
from collections.abc import Mapping

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, key_of, labels_of
from autoscaler.model.options import Options
from autoscaler.shadow.api import SERVED
from autoscaler.shadow.config import SchedulerConfig
from autoscaler.shadow.scheduler import Scheduler, Verdict
from autoscaler.toolchain.binaries import Binary
from autoscaler.virtual.admission import is_finished
from autoscaler.virtual.objects import is_deleting, name_of


def nomination_of(pod: Obj) -> str:
    return "" if pod["spec"].get("nodeName") else str(get_path(pod, "status", "nominatedNodeName", default=""))


class Placer:
    """Its calls block, and all belong on one thread that runs no event loop."""

    def __init__(self, binary: Binary, config: SchedulerConfig, options: Options) -> None:
        self._scheduler = Scheduler(binary, config, options, threading.Event())
        self._shown: dict[str, tuple[object, str]] = {}
        """By uid: what mattered of a pod when it was shown on a node, and its key in the scheduler's view."""

    def close(self) -> None:
        self._scheduler.close()

    def place(self, objects: Mapping[Kind, Mapping[str, Obj]], pods: list[Obj]) -> list[Verdict]:
        """Other pods that are nominated hold their room against the first of `pods`, unless it outranks them."""
        for kind in SERVED:
            if kind is not kinds.POD:
                self._scheduler.view.mirror(kind, objects[kind])
        self._show_pods(objects, pods[0])
        # The scheduler reports a refusal only if the pod's conditions do not say the same already.
        verdicts = self._scheduler.place([pod | {"status": {"nominatedNodeName": nomination_of(pod)}} for pod in pods])
        for pod, verdict in zip(pods, verdicts, strict=True):
            if verdict.node:
                self._shown[pod["metadata"]["uid"]] = _state(pod, verdict.node), verdict.key
            verdict.message = verdict.message.replace(verdict.key.partition("/")[2], name_of(pod))
        return verdicts

    def _show_pods(self, objects: Mapping[Kind, Mapping[str, Obj]], on_trial: Obj) -> None:
        before, self._shown = self._shown, {}
        for pod in objects[kinds.POD].values():
            node = pod["spec"].get("nodeName")
            if not node and key_of(pod) != key_of(on_trial) and pod["spec"]["priority"] >= on_trial["spec"]["priority"]:
                node = nomination_of(pod)
            if node not in objects[kinds.NODE] or is_finished(pod):
                continue
            uid, state = pod["metadata"]["uid"], _state(pod, node)
            if uid in before and before[uid][0] == state:
                self._shown[uid] = before.pop(uid)
            else:
                self._shown[uid] = state, self._scheduler.add_pod(pod | {"status": {}}, node)
        for _, key in before.values():
            self._scheduler.remove_pod(key)


def _state(pod: Obj, node: str) -> object:
    return node, labels_of(pod), is_deleting(pod), pod["spec"]["containers"]
