"""The free room of all nodes as arrays, while pods are moved between them by arithmetic."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.problem import Bools, Floats
from autoscaler.planning.state.constraints import canonical
from autoscaler.planning.state.device_claims import DeviceClaims
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes

_SCORED = ("cpu", "memory")
_sizes: WeakKeyDictionary[PodTemplate, float] = WeakKeyDictionary()


def pod_size(pod: Pod) -> float:
    """One number for a pod's size, at the usual 4 GiB to a core. Scarce devices weigh most."""
    if (size := _sizes.get(template := pod.template)) is None:
        requests = template.requests
        devices = sum(amount for name, amount in requests.items() if "/" in name)
        devices += len(template.spec.get("resourceClaims", ()))
        size = _sizes[template] = requests.get("cpu", 0) / 1000 + requests.get("memory", 0) / 2**32 + 100 * devices
    return size


class FreeRoom:
    def __init__(self, nodes: Sequence[SimNode], resources: Sequence[str], claims: DeviceClaims) -> None:
        """Among equals, pods go to the first of `nodes`."""
        self._nodes, self._resources, self._claims = list(nodes), resources, claims
        self._index = {node.name: index for index, node in enumerate(nodes)}
        rooms = [self._room_of(node) for node in nodes]
        self._free: Floats = np.array(rooms, float).reshape(len(nodes), len(resources)).T.copy()
        self._open: Bools = np.array([node.takes_pods for node in nodes], np.bool_)
        self._whole = {
            name: np.array([max(1, node.allocatable.get(name, 0)) for node in nodes], float) for name in _SCORED
        }
        self._changed: set[int] = set()
        self._needs: dict[PodTemplate, tuple[Floats, Bools]] = {}
        self._suitable: dict[bytes, Bools] = {}
        self._too_large: set[bytes] = set()
        self.received: defaultdict[str, list[Pod]] = defaultdict(list)

    def update(self, nodes: SimNodes) -> None:
        """Go by these versions of the same nodes, and forget what has been taken."""
        self._changed.update(index for index, node in enumerate(self._nodes) if nodes[node.name] is not node)
        while self._changed:
            index = self._changed.pop()
            self._nodes[index] = node = nodes[self._nodes[index].name]
            self._free[:, index] = self._room_of(node)
            self._open[index] = node.takes_pods

    def possible(self, pod: Pod) -> Bools:
        """The open nodes that suit it and have room."""
        size, suitable = self._need(pod.template)
        possible: Bools = (self._free >= size[:, None]).all(axis=0) & self._open & suitable
        return possible

    def mask(self, names: Collection[str]) -> Bools:
        mask = np.zeros_like(self._open)
        mask[[self._index[name] for name in names if name in self._index]] = True
        return mask

    def best(self, pod: Pod, among: Bools | None, *, fullest: bool, last: str = "") -> str:
        """The node that the scheduler's resource scores favour, `among` those or else the `possible` ones.

        The node named `last` is chosen only if there is no other.
        """
        size, _ = self._need(pod.template)
        if not (indices := np.flatnonzero(self.possible(pod) if among is None else among)).size:
            return ""
        rows = ((name, self._resources.index(name)) for name in _SCORED)
        cpu, memory = ((self._free[row, indices] - size[row]) / self._whole[name][indices] for name, row in rows)
        scores = -(cpu + memory) if fullest else cpu + memory - abs(cpu - memory)
        if last in self._index:
            scores[indices == self._index[last]] = -np.inf
        return self._nodes[int(indices[scores.argmax()])].name

    def take(self, pod: Pod, name: str, times: int = 1) -> None:
        self._free[:, self._index[name]] -= times * self._need(pod.template)[0]
        self._changed.add(self._index[name])

    def open(self, name: str) -> None:
        self._open[self._index[name]] = not self._nodes[self._index[name]].api_node.cordoned

    def _room_of(self, node: SimNode) -> list[int]:
        room = self._claims.room(node, self._resources)
        return [max(0, room.get(name, 0)) for name in self._resources]

    def _need(self, template: PodTemplate) -> tuple[Floats, Bools]:
        if template not in self._needs:
            spec = template.spec
            key = canonical(
                (spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity"), spec.get("tolerations"))
            )
            if key not in self._suitable:
                suitable = [wants_node(spec, s.name, s.labels) and tolerates(spec, s.taints) for s in self._nodes]
                self._suitable[key] = np.array(suitable, np.bool_)
            requests = self._claims.requests(template)
            size = np.array([requests.get(name, 0) for name in self._resources], float)
            self._needs[template] = size, self._suitable[key]
        return self._needs[template]

    def empty(self, name: str, pods: Sequence[Pod]) -> Pod | None:
        """Move the pods and close the node. If a pod finds no room, change nothing and return it."""
        own = self._index.get(name)
        others = self._open.copy()
        if own is not None:
            others[own] = False
        moves: list[tuple[Pod, int, Floats]] = []
        for pod in sorted([*pods, *self.received[name]], key=pod_size, reverse=True):
            size, suitable = self._need(pod.template)
            if size.tobytes() in self._too_large:
                return self._undo(moves, pod)
            roomy = (self._free >= size[:, None]).all(axis=0)
            if not (possible := roomy & others & suitable).any():
                if not moves and not (roomy & self._open).any():
                    # No open node has room for this size, and free room never grows here. Remembering that saves
                    # the search for each further pod of the size, which matters in a full cluster.
                    self._too_large.add(size.tobytes())
                return self._undo(moves, pod)
            target = int(possible.argmax())
            self._free[:, target] -= size
            moves.append((pod, target, size))
        self._open = others
        for pod, target, _ in moves:
            self.received[self._nodes[target].name].append(pod)
        return None

    def _undo(self, moves: list[tuple[Pod, int, Floats]], stuck: Pod) -> Pod:
        for _, target, size in moves:
            self._free[:, target] += size
        return stuck
