"""Makes the scheduler count as taken exactly the devices that the pods of a simulation hold.

The scheduler keeps what it allocates in memory, by the names of claim and device. It cannot be told of an allocation,
nor be made to forget one. So each try gets throw-away copies of its claims. And to free a node's devices, they are
shown under new names, and taken again by a small pod for each pod that stays.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.model.pods import Pod
from autoscaler.planning.simulation.manifests import device_holder, only_on
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.device_claims import Wish
from autoscaler.planning.state.device_selectors import current_pools, slices_of, with_guard
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes
from autoscaler.shadow.barrier import MARKER
from autoscaler.shadow.scheduler import Scheduler, Verdict

Trial = tuple[Pod, Obj]
"""A pod, and the manifest that stands for it."""

# The scheduler goes through all allocations for each pod, so after this many are void a new one is quicker.
_MOST_VOID = 5000


@dataclass
class _Devices:
    """What the scheduler has been sent of one node's devices, or of those that belong to no node."""

    slices: Sequence[Obj]
    allocated: Sequence[Obj]
    """By the cluster's own scheduler."""
    objects: Sequence[tuple[Kind, Obj]]
    node: SimNode | None = None
    """The version of the node that `holders` are known to be right for."""
    served: Collection[str] = ()
    """Its `counted_resources`."""
    holders: list[Pod] = field(default_factory=list)


class Allocations:
    def __init__(self, scheduler: Scheduler, cluster: ClusterState) -> None:
        self._scheduler, self._view = scheduler, scheduler.view
        self._serial = itertools.count(1)
        self._shown: dict[str, _Devices] = {}
        """By node. The devices of the network have the empty name."""
        self._homes: dict[str, str] = {}
        """By claim that pods name outright: the node of the pod that it was allocated for."""
        self._process = self._void = 0
        self._cluster, self._guards = cluster, False

    def follow(self, cluster: ClusterState) -> None:
        """Go by another snapshot."""
        if self._homes or any(devices.holders for devices in self._shown.values()):
            claims = (kinds.RESOURCE_CLAIM, kinds.RESOURCE_CLAIM_TEMPLATE)
            if any(cluster.snapshot.of(kind) != self._cluster.snapshot.of(kind) for kind in claims):
                self._free(self._in_use())
        self._cluster, self._guards = cluster, any(pool.devices for pool in cluster.pools.values())
        classes = cluster.snapshot.of(kinds.DEVICE_CLASS)
        if self._guards:
            classes = {name: one | {"spec": with_guard(one.get("spec", {}))} for name, one in classes.items()}
        self._view.mirror(kinds.DEVICE_CLASS, classes)
        for devices in self._shown.values():
            devices.node = None

    def show(self, nodes: SimNodes) -> None:
        """Call it once the nodes themselves are in the view."""
        if self._void > _MOST_VOID:
            self._view.changed.add(kinds.DEVICE_CLASS)
        if self._process != self._scheduler.process_number:
            self._free(self._in_use())
            self._process, self._void = self._scheduler.process_number, 0
        network = self._cluster.device_claims.network_slices
        changed = {name: node for name, node in nodes.items() if (self._shown.get(name) or _NOTHING).node is not node}
        stale = [name for name in self._shown if name and name not in nodes]
        stale += [name for name, node in changed.items() if not self._holds(name, slices_of(node.node_objects), node)]
        self._free(stale if self._holds("", network, None) else [*stale, ""])
        if "" not in self._shown:
            self._shown[""] = self._put(network)
        missing, shown = [], []
        for name, node in nodes.items():
            if name not in self._shown:
                self._shown[name] = self._put(slices_of(node.node_objects))
            if (devices := self._shown[name]).node is not node:
                missing += [(pod, node) for pod in self._holders(node) if pod not in devices.holders]
                devices.served = node.counted_resources
                shown.append((devices, node))
        verdicts = self.place([(pod, device_holder(pod, node)) for pod, node in missing])
        self._release_slots(verdicts)
        for (pod, node), verdict in zip(missing, verdicts, strict=True):
            if not verdict.node:  # The node may have no slot left. The pod is there all the same.
                self._note(pod, node.name)
        for devices, node in shown:
            devices.node = node

    def ask(self, trials: Sequence[Trial]) -> list[Verdict]:
        return self._judge(trials, binds=False)

    def place(self, trials: Sequence[Trial]) -> list[Verdict]:
        """A pod that shares a claim with an earlier one has to wait until we know where that has gone."""
        verdicts: list[Verdict] = []
        undecided: set[str] = set()
        for position, (pod, _) in enumerate(trials):
            keys = {wish.key for wish in self._cluster.device_claims.of(pod).wishes if wish.key}
            if keys & undecided:
                verdicts += self._judge(trials[len(verdicts) : position], binds=True)
                undecided.clear()
            undecided |= keys - self._homes.keys()
        return verdicts + self._judge(trials[len(verdicts) :], binds=True)

    def count(self, pod: Pod, most: Mapping[str, int], nodes: SimNodes) -> Counter[str]:
        """For how many such pods each node has devices, up to its `most`."""
        names = [name for name, count in most.items() for _ in range(count)]
        verdicts = self._judge([(pod, device_holder(pod, nodes[name])) for name in names], binds=True)
        self._release_slots(verdicts)
        self._free(most)
        return Counter(verdict.node for verdict in verdicts)

    def _release_slots(self, verdicts: Iterable[Verdict]) -> None:
        """Take those small pods away again. Their devices stay taken."""
        for verdict in verdicts:
            self._scheduler.remove_pod(verdict.key)

    def _holders(self, node: SimNode) -> list[Pod]:
        """The pods whose devices no claim in the cluster holds."""
        real = self._cluster.snapshot.pods
        claimants = [pod for pod in node.pods if self._cluster.device_claims.of(pod).wishes]
        if not node.counted_resources:
            return claimants
        unreal = {*node.planned_pods, *(pod for pod in node.running_pods if pod.key not in real)}
        served = (pod for pod in node.pods if pod in unreal and pod.template.requests.keys() & node.counted_resources)
        return list(dict.fromkeys([*claimants, *served]))

    def _holds(self, name: str, slices: Sequence[Obj], node: SimNode | None) -> bool:
        """Whether all that the scheduler knows of those devices is still true."""
        if (devices := self._shown.get(name)) is None:
            return True
        stay = not (node and devices.holders) or set(devices.holders) <= set(self._holders(node))
        return stay and devices.slices == slices and devices.allocated == self._allocated(slices)

    def _allocated(self, slices: Iterable[Obj]) -> list[Obj]:
        allocated = self._cluster.device_claims.allocated
        return [result for pool in current_pools(slices) for result in allocated.get(pool, ())]

    def _in_use(self) -> list[str]:
        return [name for name, devices in self._shown.items() if devices.holders]

    def _free(self, names: Iterable[str]) -> None:
        """Any pod may hold a device of the network, so those are freed with it, and with them all that pods hold."""
        freed, in_use = set(names), self._in_use()
        if "" in freed or (self._shown.get("", _NOTHING).slices and freed.intersection(in_use)):
            freed |= {"", *in_use}
        for name in freed & self._shown.keys():
            devices = self._shown.pop(name)
            self._void += len(devices.holders)
            for kind, obj in devices.objects:
                self._view.delete(kind, key_of(obj))
        if freed:
            self._homes = {key: name for key, name in self._homes.items() if name not in freed}

    def _put(self, slices: Sequence[Obj]) -> _Devices:
        """Show the devices under new names, with one claim for those that are allocated in the cluster."""
        suffix, allocated = f"#{next(self._serial)}", self._allocated(slices)
        objects = []
        for (_, name), specs in current_pools(slices).items():
            pool = {"name": name + suffix, "generation": 1, "resourceSliceCount": len(specs)}
            objects += [
                (kinds.RESOURCE_SLICE, {"metadata": self._new_meta(), "spec": spec | {"pool": pool}}) for spec in specs
            ]
        if allocated:
            results = [result | {"pool": result.get("pool", "") + suffix} for result in allocated]
            status = {"allocation": {"devices": {"results": results}}}
            objects.append((kinds.RESOURCE_CLAIM, {"metadata": self._new_meta(MARKER), "status": status}))
        for kind, obj in objects:
            self._view.put(kind, obj)
        return _Devices(slices, allocated, objects)

    def _new_meta(self, namespace: str = "") -> Obj:
        name = f"{MARKER}.{next(self._serial):09}"
        return {"name": name, "uid": name, "namespace": namespace}

    def _judge(self, trials: Sequence[Trial], *, binds: bool) -> list[Verdict]:
        claims: dict[str, Obj] = {}
        manifests = [self._with_claims(pod, manifest, claims) for pod, manifest in trials]
        for claim in claims.values():
            self._view.put(kinds.RESOURCE_CLAIM, claim)
        verdicts = self._scheduler.place(manifests) if binds else self._scheduler.ask(manifests)
        for key in claims:
            self._view.delete(kinds.RESOURCE_CLAIM, key)
        self._void += bool(trials)  # The barrier's probe.
        for (pod, _), verdict in zip(trials, verdicts, strict=True):
            if verdict.node:
                self._note(pod, verdict.node)
        return verdicts

    def _note(self, pod: Pod, name: str) -> None:
        devices, wishes = self._shown[name], self._cluster.device_claims.of(pod).wishes
        if wishes or pod.template.requests.keys() & devices.served:
            devices.node = None
            devices.holders.append(pod)
        for wish in wishes:
            if wish.key:
                self._homes.setdefault(wish.key, name)

    def _with_claims(self, pod: Pod, manifest: Obj, claims: dict[str, Obj]) -> Obj:
        """Adds the claims that the returned manifest names to `claims`."""
        if "resourceClaims" not in pod.template.spec:
            return manifest
        namespace, real = pod.template.namespace, self._cluster.snapshot.of(kinds.RESOURCE_CLAIM)
        wishes, settled = self._cluster.device_claims.of(pod)
        entries = list(settled)
        keys = (f"{namespace}/{entry.get('resourceClaimName')}" for entry in settled)
        claims |= {key: real[key] for key in keys if key in real}
        for wish in wishes:
            claim = {"metadata": self._new_meta(namespace), **self._claim_for(wish)}
            claims[key_of(claim)] = claim
            entries.append({"name": wish.entry, "resourceClaimName": claim["metadata"]["name"]})
        return manifest | {"spec": manifest["spec"] | {"resourceClaims": entries}}

    def _claim_for(self, wish: Wish) -> Obj:
        if home := self._homes.get(wish.key):
            network = self._cluster.device_claims.network_slice(wish.spec)
            reach = network.get("nodeSelector") if network else only_on(home)
            return {"status": {"allocation": {"nodeSelector": reach}}}
        if not self._guards:
            return {"spec": wish.spec}
        requests = [_guarded(request) for request in get_path(wish.spec, "devices", "requests", default=())]
        return {"spec": {"devices": wish.spec.get("devices", {}) | {"requests": requests}}}


_NOTHING = _Devices((), (), ())


def _guarded(request: Obj) -> Obj:
    if "exactly" in request:
        return request | {"exactly": with_guard(request["exactly"])}
    return request | {"firstAvailable": [with_guard(one) for one in request.get("firstAvailable", ())]}
