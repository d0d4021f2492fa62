"""A drain and its cluster as plain values, for the functions that decide. Nothing here runs or is asked."""

import copy

from autoscaler.controllers.answers import Yes, answer_to
from autoscaler.controllers.disruption.cluster import Cluster
from autoscaler.controllers.disruption.drain import step
from autoscaler.controllers.disruption.marks import Marks
from autoscaler.controllers.disruption.phases import Evicting, ProvedMoves, Rollout, Target
from autoscaler.controllers.disruption.steps import Next, Reply, WorkloadState
from autoscaler.controllers.owners import PodsByOwner
from autoscaler.kube.client import ApiError
from autoscaler.model import marks
from autoscaler.model.errors import ClusterError
from autoscaler.model.options import Options
from autoscaler.model.plan import Removal
from autoscaler.model.timing import Timing
from autoscaler.providers.mcm.inventory import InventoryReader
from autoscaler.providers.state import ProviderSettings
from benchmarks.paper import Paper

WEB = "ReplicaSet default/web"
LOST = answer_to(ClusterError("the connection was cut"))
BY_BUDGET = answer_to(ApiError(429, "the budget allows none", causes=["DisruptionBudget"]))
FORBIDDEN = answer_to(ApiError(403, "an admission rule says no"))


class PaperDrain(Paper):
    """The node `old` is tainted and is to go. `home` stays."""

    def __init__(self):
        super().__init__()
        self.pool("p")
        self.node("p", "home")
        self.node("p", "old", taints=[{"key": marks.DRAIN_TAINT, "effect": "NoSchedule"}])
        self.nodes = {"old": Target(Removal(pool="p", machine="machine-old", node="old", cause="repack"), "old")}
        self.writes, self.objection, self.pods_version = {}, None, 0
        self.options = Options()
        self.wanted = {"old": Marks(frozenset({marks.DRAIN_TAINT}))}
        self.rollout = Rollout(replicas=4, max_unavailable=1, max_surge=1, min_ready_seconds=0)

    def cluster(self):
        live = self.snapshot()
        return Cluster(
            live=live,
            inventory=InventoryReader(live, Options(), ProviderSettings()).read(self.now),
            pods_version=self.pods_version,
            options=self.options,
            timing=Timing(),
            owned=PodsByOwner(live),
            why_not=lambda node, drain: self.objection,
            writes=self.writes,
            wanted_marks=self.wanted,
        )

    def snapshot(self):
        self.objects, kept = copy.deepcopy(self.objects), self.objects
        try:
            return super().snapshot()
        finally:
            self.objects = kept

    def pod(self, name):
        return self.snapshot().pods[f"default/{name}"]

    def _find(self, name):
        return next(obj for obj in self.objects if obj["kind"] == "Pod" and obj["metadata"]["name"] == name)

    def set_ready(self, name, ready):
        self._find(name)["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]

    def annotate(self, name, annotations):
        meta = self._find(name)["metadata"]
        meta["annotations"] = (meta.get("annotations") or {}) | annotations

    def remove(self, name):
        self.objects.remove(self._find(name))

    def successor(self, app="web", *, ready):
        """A new pod on `home`, for which the workload is not scaled up. Returns its name."""
        [pod] = self.pods(app, 1, on="home")
        self.get(next(kind for kind, name in self._named if name == app), app)["spec"]["replicas"] -= 1
        self.set_ready(pod["metadata"]["name"], ready)
        return pod["metadata"]["name"]

    def evicting(self, **proof):
        pods = tuple(pod for pod in self.snapshot().pods.values() if pod.node == "old")
        proved = ProvedMoves(tasks=pods, **proof)
        return Evicting(plan="x", nodes=self.nodes, since=self.now, may_evict=True, proof=proved, tasks=pods)

    def state(self, **more):
        """The workload `web`, as the API server would give it now."""
        return WorkloadState(name=WEB, rollout=self.rollout, pods=list(self.snapshot().pods.values()), **more)

    def run(self, drain, reply=None):
        """Takes steps until one waits, sends, splits a node off or gives one back."""
        while True:
            result = step(drain, self.cluster(), self.now, reply)
            if not isinstance(result, Next) or result.given_back or result.split_off or not result.drain.nodes:
                return result
            drain, reply = result.drain, None

    def answer(self, sent, answer):
        return self.run(sent.drain, Reply(sent.request, answer))

    def read(self, sent):
        """Answers a request for the workload."""
        return self.answer(sent, Yes(self.state()))
