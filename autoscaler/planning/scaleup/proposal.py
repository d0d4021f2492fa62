"""Proposes a target for each pod group: first the free room, then the cheapest mix of paid and new machines."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.model.pods import Pod
from autoscaler.planning.packing.problem import Allowance, Bins, Bools, Demand, Ints, Items, Packed, how_many_fit
from autoscaler.planning.packing.solver import pack
from autoscaler.planning.scaleup.domain_shares import Share
from autoscaler.planning.scaleup.pod_groups import GroupClass
from autoscaler.planning.scaleup.targets import Targets
from autoscaler.planning.simulation.deadline import Deadline

# Beyond this many differently filled machines on their way, first fit is good enough and much quicker.
_MOST_PAID_BINS = 80


@dataclass
class Proposed:
    target: int
    pods: list[Pod]


def _merge_alike(
    group_classes: Sequence[GroupClass], shares: Collection[GroupClass]
) -> list[tuple[GroupClass, list[list[Pod]]]]:
    """Classes that the packer could not tell apart become one: an example of them, and the pod groups of them all."""
    merged: dict[object, tuple[GroupClass, list[list[Pod]]]] = {}
    for group_class in group_classes:
        key: object = group_class
        if not (group_class in shares or group_class.leader.is_linked or group_class.conflicts):
            key = frozenset(group_class.size.items()), group_class.leader.rank, group_class.cap.tobytes()
        _, pod_groups = merged.setdefault(key, (group_class, []))
        pod_groups.extend(group_class.pod_groups)
    return list(merged.values())


def _as_items(group_classes: Sequence[GroupClass], targets: Targets) -> Items:
    """The sizes, and which items may not share a host, as the packer's arrays."""
    columns = sorted({term for group_class in group_classes for term in group_class.conflicts}, key=repr)

    def table(rows: Sequence[Collection[object]]) -> Bools:
        cells = [[term in row for term in columns] for row in rows]
        return np.array(cells, np.bool_).reshape(len(rows), len(columns))

    sizes = targets.vectors([group_class.size for group_class in group_classes])
    return Items(
        sizes,
        table([group_class.matched_terms for group_class in group_classes]),
        table([group_class.conflicts for group_class in group_classes]),
    )


class Proposal:
    """Turns pod groups into the packer's items, and the packed bins back into pods on targets.

    A class of groups is one item. If a spread divides it among domains, it is one item for each domain, which only
    that domain's targets may take. The items of one class draw their pods from the same queue.
    """

    def __init__(
        self, group_classes: Sequence[GroupClass], shares: Mapping[GroupClass, Sequence[Share]], targets: Targets
    ) -> None:
        self._targets = targets
        self._proposed: list[Proposed] = []
        self._left = targets.allowance.left.copy()
        """Of the cluster's limits. Each packing strikes off what it takes."""
        self._queues: list[list[list[Pod]]] = []
        """For each class, the pod groups that have no target yet. The next one is at the end."""
        self._item_caps: list[Ints] = []
        """For each item, how many one node of each target may take."""
        item_classes: list[GroupClass] = []
        own, extra, queue_of, spare = [], [], [], []
        anywhere = np.ones(len(targets.nodes), np.bool_)
        for group_class, pod_groups in _merge_alike(group_classes, shares):
            class_shares = shares.get(group_class, [Share(anywhere, len(pod_groups), len(pod_groups))])
            for share in class_shares:
                item_classes.append(group_class)
                self._item_caps.append(group_class.cap * share.targets if group_class in shares else group_class.cap)
                own.append(share.least)
                extra.append(max(0, share.most - share.least))
                queue_of.append(len(self._queues))
            # What no domain must get may go to any that can take extra.
            spare.append(max(0, len(pod_groups) - sum(share.least for share in class_shares)))
            self._queues.append(pod_groups[::-1])
        self._demand = Demand(*(np.array(column, np.int64) for column in (own, extra, queue_of, spare)))
        self._items = _as_items(item_classes, targets)

    def solve(self, sizes: Mapping[str, int], deadline: Deadline) -> list[Proposed]:
        """`sizes` are the pools' sizes now."""
        targets = self._targets
        if not self._item_caps or not targets.nodes:
            return []
        # Ready nodes are filled by first fit. Upcoming ones cost nothing more either, but a tight packing can be
        # steered onto them, so they are packed together with the pools of the highest priority.
        paid = self._alike(np.flatnonzero(~targets.is_pool & ~targets.is_ready))
        if len(paid) > _MOST_PAID_BINS:
            paid = []
        self._first_fit(np.flatnonzero(targets.is_ready if paid else ~targets.is_pool))
        pool_sizes = Counter(sizes)
        for priority in sorted(set(targets.priorities[targets.is_pool]), reverse=True) or [0]:
            alike_targets = paid + self._alike(np.flatnonzero(targets.is_pool & (targets.priorities == priority)))
            if alike_targets:
                self._pack(alike_targets, pool_sizes, deadline)
            paid = []
        return self._proposed

    def _caps(self, targets: Ints) -> Ints:
        """[targets, items]"""
        return np.array([cap[targets] for cap in self._item_caps], np.int64).T

    def _likeness(self, target: int) -> tuple[object, ...]:
        targets = self._targets
        uses = targets.allowance.uses[target].tobytes()
        return targets.rooms[target].tobytes(), targets.prices[target], targets.is_pool[target], uses

    def _alike(self, chosen: Ints) -> list[list[int]]:
        """Group the targets that are interchangeable, leaving out those that take nothing."""
        alike_targets = defaultdict(list)
        for target, caps in zip(chosen.tolist(), self._caps(chosen), strict=True):
            if (caps := np.minimum(caps, how_many_fit(self._targets.rooms[target], self._items.sizes))).any():
                alike_targets[self._likeness(target), caps.tobytes()].append(target)
        return list(alike_targets.values())

    def _hand_out(self, target: int, content: Mapping[int, int]) -> None:
        queues = [(self._queues[self._demand.supply[item]], count) for item, count in content.items()]
        pods = [pod for queue, count in queues for _ in range(min(count, len(queue))) for pod in queue.pop()]
        self._proposed.append(Proposed(target, pods))

    def _first_fit(self, chosen: Ints) -> None:
        """The cluster's scheduler fills a usable node at once, so there is no point in optimising. Fullest first."""
        if not chosen.size:
            return
        items, rooms = self._items, self._targets.rooms
        chosen = chosen[np.argsort((rooms[chosen] / np.maximum(rooms.max(axis=0), 1)).sum(axis=1), kind="stable")]
        room = rooms[chosen]
        tags, conflicts = np.zeros((2, len(chosen), items.tags.shape[1]), np.bool_)
        for item, size in enumerate(items.sizes):
            holds = np.minimum(self._item_caps[item][chosen], how_many_fit(room, size))
            holds *= ~(tags[:, items.conflicts[item]].any(axis=1) | conflicts[:, items.tags[item]].any(axis=1))
            for index in np.flatnonzero(holds):
                if not (count := self._demand.take(item, int(holds[index]))):
                    break
                room[index] -= count * size
                tags[index] |= items.tags[item]
                conflicts[index] |= items.conflicts[item]
                self._hand_out(int(chosen[index]), {item: count})

    def _pack(self, alike_targets: list[list[int]], sizes: Counter[str], deadline: Deadline) -> None:
        """Pack what is left, with one kind of bin for each set of alike targets."""
        targets = self._targets
        first = np.array([alike[0] for alike in alike_targets])
        bins = Bins(
            rooms=targets.rooms[first],
            caps=self._caps(first),
            prices=targets.prices[first],
            stock=np.array([targets.stock[alike].sum() for alike in alike_targets]),
            bought=targets.is_pool[first],
            allowance=Allowance(targets.allowance.uses[first], self._left),
        )
        with deadline.packing() as seconds:
            packed = pack(self._items, bins, self._demand, seconds, deadline.checkpoint)
        self._assign(packed, bins, alike_targets, sizes)

    def _assign(
        self, packed: Sequence[Packed], bins: Bins, alike_targets: list[list[int]], sizes: Counter[str]
    ) -> None:
        """Choose a target for each packed bin.

        The packer does not care which of several equal pools it buys from. We take the smallest of them each time,
        so that they share the machines across zones. Bins with the least choice choose first.
        """
        targets = self._targets
        likeness = [self._likeness(alike[0]) for alike in alike_targets]
        equal_kinds = defaultdict(list)
        for kind, key in enumerate(likeness):
            equal_kinds[key].append(kind)

        def kinds_for(one: Packed) -> list[int]:
            equal = equal_kinds[likeness[one.bin]] if bins.bought[one.bin] else [one.bin]
            return [kind for kind in equal if all(n <= bins.caps[kind, item] for item, n in one.content.items())]

        def pool_size(target: int) -> int:
            return sizes[targets.nodes[target].pool] if targets.is_pool[target] else 0

        left = targets.stock.copy()
        for one, kinds in sorted(((one, kinds_for(one)) for one in packed), key=lambda pair: len(pair[1])):
            bins.stock[one.bin] += 1  # Give back the bin that the packer took, so that there is always a choice.
            in_stock = [
                (target, kind) for kind in kinds if bins.stock[kind] for target in alike_targets[kind] if left[target]
            ]
            target, kind = min(in_stock, key=lambda pair: (pool_size(pair[0]), pair))
            bins.stock[kind] -= 1
            left[target] -= 1
            if targets.is_pool[target]:
                sizes[targets.nodes[target].pool] += 1
            self._hand_out(target, one.content)
