"""Proposes which nodes to empty into the others, by arithmetic alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from autoscaler.model.kinds import get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates, wants_node
from autoscaler.planning.packing.problem import Bools, Floats
from autoscaler.planning.scaledown.candidates import Candidates, Spent
from autoscaler.planning.scaledown.successors import describe
from autoscaler.planning.state.rules import canonical, rules_of
from autoscaler.planning.state.sites import Site, Sites, Standing, requests_of
from autoscaler.planning.state.survey import Survey
from autoscaler.planning.state.volumes import claim_keys


def bulk(pod: Pod) -> float:
    """One number for a pod's size, at the usual 4 GiB to a core. Scarce devices weigh most."""
    requests = pod.template.requests
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    return requests.get("cpu", 0) / 1000 + requests.get("memory", 0) / 2**32 + 100 * devices


def eviction_order(pods: Sequence[Pod]) -> list[Pod]:
    """Constrained and large pods first, while there is most choice.

    Pods with an affinity come last, so that the pods that they must be near have moved before them.
    """

    def key(pod: Pod) -> tuple[bool, bool, bool, float, str]:
        constraints = rules_of(pod.template)
        is_free = not (
            constraints.required or constraints.ports or "nodeSelector" in pod.template.spec or claim_keys(pod)
        )
        return bool(constraints.attracted), pod.template.may_preempt, is_free, -bulk(pod), pod.key

    return sorted(pods, key=key)


class Room:
    """The free room of the ready nodes, while pods are moved between them by arithmetic."""

    def __init__(self, sites: Sequence[Site], resources: Sequence[str]) -> None:
        """Pods go to the first of `sites` that takes them."""
        self._sites, self._resources = sites, resources
        self._index = {site.name: index for index, site in enumerate(sites)}
        rooms = [[max(0, site.room.get(name, 0)) for name in resources] for site in sites]
        self._free: Floats = np.array(rooms, float).reshape(len(sites), len(resources)).T.copy()
        self._open: Bools = np.array([not site.api_node.cordoned for site in sites], np.bool_)
        self._needs: dict[PodTemplate, tuple[Floats, Bools]] = {}
        self._welcomes: dict[bytes, Bools] = {}
        self._too_large: set[bytes] = set()
        self.received: defaultdict[str, list[Pod]] = defaultdict(list)

    def _need(self, shape: PodTemplate) -> tuple[Floats, Bools]:
        if shape not in self._needs:
            spec = shape.spec
            key = canonical(
                (spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity"), spec.get("tolerations"))
            )
            if key not in self._welcomes:
                welcome = [wants_node(spec, s.name, s.labels) and tolerates(spec, s.taints) for s in self._sites]
                self._welcomes[key] = np.array(welcome, np.bool_)
            size = np.array([shape.requests.get(name, 0) for name in self._resources], float)
            self._needs[shape] = size, self._welcomes[key]
        return self._needs[shape]

    def empty(self, name: str, pods: Sequence[Pod]) -> Pod | None:
        """Move the pods and close the node. If a pod finds no room, change nothing and return it."""
        own = self._index.get(name)
        others = self._open.copy()
        if own is not None:
            others[own] = False
        moves: list[tuple[Pod, int, Floats]] = []
        for pod in sorted([*pods, *self.received[name]], key=bulk, reverse=True):
            size, welcome = self._need(pod.template)
            if size.tobytes() in self._too_large:
                return self._undo(moves, pod)
            roomy = (self._free >= size[:, None]).all(axis=0)
            if not (possible := roomy & others & welcome).any():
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
            self.received[self._sites[target].name].append(pod)
        return None

    def _undo(self, moves: list[tuple[Pod, int, Floats]], stuck: Pod) -> Pod:
        for _, target, size in moves:
            self._free[:, target] += size
        return stuck


class Repack:
    def __init__(
        self, survey: Survey, rules: Candidates, preferred: Sequence[str], checkpoint: Callable[[], None]
    ) -> None:
        """The `preferred` nodes are tried in their order, after those whose removal a user has requested."""
        self._preference = {name: position for position, name in enumerate(preferred)}
        self._survey, self._rules, self._checkpoint = survey, rules, checkpoint

    def propose(
        self, sites: Sites, candidates: Sequence[Site], spent: Spent, most_pods: int
    ) -> tuple[list[str], dict[str, Reason]]:
        """The nodes to remove, and why the other candidates stay. `most_pods` limits the moves; 0 is no limit."""
        pods = {site.name: self._rules.successors(site) for site in candidates}
        resources = sorted(requests_of(pod for own in pods.values() for pod in own))
        prices = {site.name: self._survey.pools[site.pool].price for site in candidates}
        loads = {name: sum(map(bulk, own)) + 1e-3 * len(own) for name, own in pods.items()}
        # No one order is best: the least load for the money frees most in general, but a dear node may be worth more.
        scores: list[Callable[[str], tuple[float, float]]] = [
            lambda name: (loads[name] / (prices[name] or 1e-9), -prices[name]),
            lambda name: (-prices[name], loads[name]),
        ]
        orders = {tuple(self._ordered(candidates, score, sites)): None for score in scores}
        results = [self._follow(order, sites, pods, resources, spent, most_pods) for order in orders]

        def worth(chosen: list[str]) -> tuple[int, float, int, int]:
            """Requested removals count most, then the saving, then (for free nodes) their number, then few moves."""
            asked_for = sum(sites[name].api_node.is_removal_requested for name in chosen)
            saving = round(sum(prices[name] for name in chosen), 9)
            return asked_for, saving, len(chosen) if not saving else 0, -sum(len(pods[name]) for name in chosen)

        return max(results, key=lambda result: worth(result[0]))

    def _ordered(
        self, candidates: Sequence[Site], score: Callable[[str], tuple[float, float]], sites: Sites
    ) -> Iterator[str]:
        """Among equal candidates, take from the zone that has most nodes left."""
        zone_of = {name: pool.zone for name, pool in self._survey.pools.items()}
        zones = Counter(
            zone_of[site.pool] for site in sites.values() if site.pool and site.name not in self._survey.leaving
        )

        def key(site: Site) -> tuple[bool, int, bool, tuple[float, float]]:
            # A node's timer restarts whenever a plan leaves it out. If the score alone decided, one small pod that
            # comes and goes would swap two similar nodes again and again, and neither would ever be removed.
            preference = self._preference.get(site.name, len(self._preference))
            return not site.api_node.is_removal_requested, preference, site.standing is Standing.READY, score(site.name)

        for _, equals in groupby(sorted(candidates, key=key), key=key):
            queues = defaultdict(list)
            for site in reversed(list(equals)):
                queues[zone_of[site.pool]].append(site.name)
            while queues:
                zone = max(queues, key=zones.__getitem__)
                zones[zone] -= 1
                yield queues[zone].pop()
                if not queues[zone]:
                    del queues[zone]

    def _follow(
        self,
        order: Sequence[str],
        sites: Sites,
        pods: dict[str, list[Pod]],
        resources: Sequence[str],
        spent: Spent,
        most_pods: int,
    ) -> tuple[list[str], dict[str, Reason]]:
        # Pods go to the nodes least likely to be removed themselves.
        targets = [sites[name] for name in (*(name for name in sites if name not in pods), *reversed(order))]
        room = Room([site for site in targets if site.standing is Standing.READY and not site.is_shut], resources)
        chosen, kept, moved = [], {}, 0
        for name in order:
            self._checkpoint()
            if reason := self._rules.limit_reached(spent, sites[name]):
                kept[name] = reason
            elif most_pods and moved >= most_pods and pods[name]:
                kept[name] = Reason(Code.MOVE_LIMIT_REACHED, f"other nodes go first: {moved} pods are to move already")
            elif stuck := room.empty(name, pods[name]):
                whose = "" if stuck in pods[name] else "it takes in pods from nodes that go, and "
                which = describe(stuck, self._survey.snapshot)
                kept[name] = Reason(Code.NO_PLACE, f"{whose}no other node has room for {which}")
            else:
                chosen.append(name)
                spent = self._rules.spend(spent, sites[name])
                moved += len(pods[name])
        return chosen, kept
