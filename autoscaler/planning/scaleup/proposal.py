"""Proposes a place for each bundle: first the room that is there, then the cheapest mix of paid and new machines."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.model.pods import Pod
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.packing.problem import Bins, Bools, Demand, Ints, Items, Packed, how_many_fit
from autoscaler.planning.packing.solver import pack
from autoscaler.planning.scaleup.bundles import Bundle
from autoscaler.planning.scaleup.places import Places
from autoscaler.planning.scaleup.quotas import Share

# Beyond this many differently filled machines on their way, first fit is good enough and much quicker.
_MOST_PAID_BINS = 80


@dataclass
class Proposed:
    place: int
    pods: list[Pod]


def _merge_alike(bundles: Sequence[Bundle], shares: Collection[Bundle]) -> list[tuple[Bundle, list[list[Pod]]]]:
    """Classes that the packer could not tell apart become one: an example of them, and the pod groups of them all."""
    merged: dict[object, tuple[Bundle, list[list[Pod]]]] = {}
    for bundle in bundles:
        key: object = bundle
        if not (bundle in shares or bundle.leader.is_linked or bundle.shuns):
            key = frozenset(bundle.size.items()), bundle.leader.rank, bundle.limit.tobytes()
        _, parcels = merged.setdefault(key, (bundle, []))
        parcels.extend(bundle.parcels)
    return list(merged.values())


def _as_items(bundles: Sequence[Bundle], places: Places) -> Items:
    """The sizes, and which items may not share a host, as the packer's arrays."""
    columns = sorted({term for bundle in bundles for term in bundle.shuns}, key=repr)

    def table(rows: Sequence[Collection[object]]) -> Bools:
        cells = [[term in row for term in columns] for row in rows]
        return np.array(cells, np.bool_).reshape(len(rows), len(columns))

    sizes = places.vectors([bundle.size for bundle in bundles])
    return Items(sizes, table([bundle.marks for bundle in bundles]), table([bundle.shuns for bundle in bundles]))


class Proposal:
    """Turns pod groups into the packer's items, and the packed bins back into pods on targets.

    A class of groups is one item. If a spread divides it among domains, it is one item for each domain, which only
    that domain's targets may take. The items of one class draw their pods from the same queue.
    """

    def __init__(self, bundles: Sequence[Bundle], shares: Mapping[Bundle, Sequence[Share]], places: Places) -> None:
        self._places = places
        self._proposed: list[Proposed] = []
        self._queues: list[list[list[Pod]]] = []
        """For each class, the pod groups that have no target yet. The next one is at the end."""
        self._item_caps: list[Ints] = []
        """For each item, how many one node of each target may take."""
        item_classes: list[Bundle] = []
        own, extra, queue_of, spare = [], [], [], []
        anywhere = np.ones(len(places.sites), np.bool_)
        for bundle, parcels in _merge_alike(bundles, shares):
            class_shares = shares.get(bundle, [Share(anywhere, len(parcels), len(parcels))])
            for share in class_shares:
                item_classes.append(bundle)
                self._item_caps.append(bundle.limit * share.places if bundle in shares else bundle.limit)
                own.append(share.least)
                extra.append(max(0, share.most - share.least))
                queue_of.append(len(self._queues))
            # What no domain must get may go to any that can take extra.
            spare.append(max(0, len(parcels) - sum(share.least for share in class_shares)))
            self._queues.append(parcels[::-1])
        self._demand = Demand(*(np.array(column, np.int64) for column in (own, extra, queue_of, spare)))
        self._items = _as_items(item_classes, places)

    def solve(self, sizes: Mapping[str, int], allowance: int, deadline: Deadline) -> list[Proposed]:
        """`sizes` are the pools' sizes now. `allowance` is the most machines to buy."""
        places = self._places
        if not self._item_caps or not places.sites:
            return []
        # Ready nodes are filled by first fit. Upcoming ones cost nothing more either, but a tight packing can be
        # steered onto them, so they are packed together with the pools of the highest priority.
        paid = self._alike(np.flatnonzero(~places.is_pool & ~places.is_ready))
        if len(paid) > _MOST_PAID_BINS:
            paid = []
        self._first_fit(np.flatnonzero(places.is_ready if paid else ~places.is_pool))
        pool_sizes = Counter(sizes)
        for priority in sorted(set(places.priorities[places.is_pool]), reverse=True) or [0]:
            groups = paid + self._alike(np.flatnonzero(places.is_pool & (places.priorities == priority)))
            if groups:
                allowance = self._pack(groups, pool_sizes, allowance, deadline)
            paid = []
        return self._proposed

    def _caps(self, places: Ints) -> Ints:
        """[places, items]"""
        return np.array([limit[places] for limit in self._item_caps], np.int64).T

    def _likeness(self, place: int) -> tuple[object, ...]:
        places = self._places
        return places.rooms[place].tobytes(), places.prices[place], places.is_pool[place]

    def _alike(self, chosen: Ints) -> list[list[int]]:
        """Group the places that are interchangeable, leaving out those that take nothing."""
        groups = defaultdict(list)
        for place, caps in zip(chosen.tolist(), self._caps(chosen), strict=True):
            if (caps := np.minimum(caps, how_many_fit(self._places.rooms[place], self._items.sizes))).any():
                groups[self._likeness(place), caps.tobytes()].append(place)
        return list(groups.values())

    def _hand_out(self, place: int, content: Mapping[int, int]) -> None:
        queues = [(self._queues[self._demand.supply[item]], count) for item, count in content.items()]
        pods = [pod for queue, count in queues for _ in range(min(count, len(queue))) for pod in queue.pop()]
        self._proposed.append(Proposed(place, pods))

    def _first_fit(self, chosen: Ints) -> None:
        """The cluster's scheduler fills a usable node at once, so there is no point in optimising. Fullest first."""
        if not chosen.size:
            return
        items, rooms = self._items, self._places.rooms
        chosen = chosen[np.argsort((rooms[chosen] / np.maximum(rooms.max(axis=0), 1)).sum(axis=1), kind="stable")]
        room = rooms[chosen]
        tags, shuns = np.zeros((2, len(chosen), items.tags.shape[1]), np.bool_)
        for item, size in enumerate(items.sizes):
            holds = np.minimum(self._item_caps[item][chosen], how_many_fit(room, size))
            holds *= ~(tags[:, items.shuns[item]].any(axis=1) | shuns[:, items.tags[item]].any(axis=1))
            for index in np.flatnonzero(holds):
                if not (count := self._demand.take(item, int(holds[index]))):
                    break
                room[index] -= count * size
                tags[index] |= items.tags[item]
                shuns[index] |= items.shuns[item]
                self._hand_out(int(chosen[index]), {item: count})

    def _pack(
        self,
        groups: list[list[int]],
        sizes: Counter[str],
        allowance: int,
        deadline: Deadline,
    ) -> int:
        """Pack what is left, with one kind of bin for each set of alike targets. Returns the new `nodes_left`."""
        places = self._places
        first = np.array([alike[0] for alike in groups])
        bins = Bins(
            rooms=places.rooms[first],
            caps=self._caps(first),
            prices=places.prices[first],
            stock=np.array([places.stock[alike].sum() for alike in groups]),
            bought=places.is_pool[first],
            bins_left=allowance,
        )
        packed = pack(self._items, bins, self._demand, deadline.packing_seconds(), deadline.checkpoint)
        self._assign(packed, bins, groups, sizes)
        return bins.bins_left

    def _assign(self, packed: Sequence[Packed], bins: Bins, groups: list[list[int]], sizes: Counter[str]) -> None:
        """Choose a target for each packed bin.

        The packer does not care which of several equal pools it buys from. We take the smallest of them each time,
        so that they share the machines across zones. Bins with the least choice choose first.
        """
        places = self._places
        likeness = [self._likeness(alike[0]) for alike in groups]
        equal_kinds = defaultdict(list)
        for kind, key in enumerate(likeness):
            equal_kinds[key].append(kind)

        def kinds_for(one: Packed) -> list[int]:
            equal = equal_kinds[likeness[one.bin]] if bins.bought[one.bin] else [one.bin]
            return [kind for kind in equal if all(n <= bins.caps[kind, item] for item, n in one.content.items())]

        def pool_size(place: int) -> int:
            return sizes[places.sites[place].pool] if places.is_pool[place] else 0

        left = places.stock.copy()
        for one, kinds in sorted(((one, kinds_for(one)) for one in packed), key=lambda pair: len(pair[1])):
            bins.stock[one.bin] += 1  # Give back the bin that the packer took, so that there is always a choice.
            in_stock = [(place, kind) for kind in kinds if bins.stock[kind] for place in groups[kind] if left[place]]
            place, kind = min(in_stock, key=lambda pair: (pool_size(pair[0]), pair))
            bins.stock[kind] -= 1
            left[place] -= 1
            if places.is_pool[place]:
                sizes[places.sites[place].pool] += 1
            self._hand_out(place, one.content)
