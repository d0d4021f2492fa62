"""Proposes a place for each bundle: first the room that is there, then the cheapest mix of paid and new machines."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autoscaler.model.pods import Pod
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.packing.problem import Bins, Bools, Demand, Ints, Items, how_many_fit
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


class Proposal:
    """An item is a bundle in one domain. Bundles that no rule tells apart are one item."""

    def __init__(self, bundles: Sequence[Bundle], shares: Mapping[Bundle, Sequence[Share]], places: Places) -> None:
        self._places = places
        shunned = sorted({mark for bundle in bundles for mark in bundle.shuns}, key=repr)
        families: dict[object, tuple[Bundle, list[list[Pod]]]] = {}
        for bundle in bundles:
            likeness = (frozenset(bundle.size.items()), bundle.leader.rank, bundle.limit.tobytes())
            unique = bundle in shares or bundle.leader.is_linked or bundle.shuns
            families.setdefault(bundle if unique else likeness, (bundle, []))[1].extend(bundle.parcels)
        self._queues = [parcels[::-1] for _, parcels in families.values()]
        members: list[Bundle] = []
        self._limits: list[Ints] = []
        own, extra, family, spare = [], [], [], []
        anywhere = np.ones(len(places.sites), np.bool_)
        for index, (bundle, parcels) in enumerate(families.values()):
            own_shares = shares.get(bundle, [Share(anywhere, len(parcels), len(parcels))])
            for inside, least, most in own_shares:
                members.append(bundle)
                self._limits.append(bundle.limit * inside if bundle in shares else bundle.limit)
                own.append(least)
                extra.append(max(0, most - least))
                family.append(index)
            spare.append(max(0, len(parcels) - sum(share.least for share in own_shares)))
        self._demand = Demand(*(np.array(column, np.int64) for column in (own, extra, family, spare)))

        def table(rows: list[set[object]]) -> Bools:
            return np.array([[mark in row for mark in shunned] for row in rows], np.bool_).reshape(
                len(rows), len(shunned)
            )

        marks, shuns = table([set(b.marks) for b in members]), table([set(b.shuns) for b in members])
        self._items = Items(places.vectors([bundle.size for bundle in members]), marks, shuns)
        self._proposed: list[Proposed] = []

    def solve(self, sizes: Mapping[str, int], allowance: int, deadline: Deadline) -> list[Proposed]:
        """`sizes` are the pools' sizes now. `allowance` is the most machines to buy."""
        places = self._places
        if not self._limits or not places.sites:
            return []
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
        return np.array([limit[places] for limit in self._limits], np.int64).T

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
        queues = [(self._queues[self._demand.family[item]], count) for item, count in content.items()]
        pods = [pod for queue, count in queues for _ in range(min(count, len(queue))) for pod in queue.pop()]
        self._proposed.append(Proposed(place, pods))

    def _first_fit(self, chosen: Ints) -> None:
        """The cluster's scheduler fills a usable node at once, so there is no point in optimising. Fullest first."""
        if not chosen.size:
            return
        items, rooms = self._items, self._places.rooms
        chosen = chosen[np.argsort((rooms[chosen] / np.maximum(rooms.max(axis=0), 1)).sum(axis=1), kind="stable")]
        room = rooms[chosen]
        marks, shuns = np.zeros((2, len(chosen), items.marks.shape[1]), np.bool_)
        for item, size in enumerate(items.sizes):
            holds = np.minimum(self._limits[item][chosen], how_many_fit(room, size))
            holds *= ~(marks[:, items.shuns[item]].any(axis=1) | shuns[:, items.marks[item]].any(axis=1))
            for index in np.flatnonzero(holds):
                if not (count := self._demand.take(item, int(holds[index]))):
                    break
                room[index] -= count * size
                marks[index] |= items.marks[item]
                shuns[index] |= items.shuns[item]
                self._hand_out(int(chosen[index]), {item: count})

    def _pack(
        self,
        groups: list[list[int]],
        sizes: Counter[str],
        allowance: int,
        deadline: Deadline,
    ) -> int:
        places = self._places
        first = np.array([group[0] for group in groups])
        stock = np.array([places.stock[group].sum() for group in groups])
        bins = Bins(
            places.rooms[first], self._caps(first), places.prices[first], stock, places.is_pool[first], allowance
        )
        packed = pack(self._items, bins, self._demand, deadline.packing_seconds(), deadline.checkpoint)

        # A machine may move to any equal pool that takes its pods, so that equal pools share the load across zones.
        peers = defaultdict(list)
        for kind, place in enumerate(first):
            peers[self._likeness(place)].append(kind)
        choices = [
            [
                kind
                for kind in (peers[self._likeness(first[one.bin])] if bins.bought[one.bin] else [one.bin])
                if all(count <= bins.caps[kind, item] for item, count in one.content.items())
            ]
            for one in packed
        ]
        left = places.stock.copy()
        for one, kinds in sorted(zip(packed, choices, strict=True), key=lambda pair: len(pair[1])):
            bins.stock[one.bin] += 1
            _, place, kind = min(
                (sizes[places.sites[place].pool] if bins.bought[kind] else 0, place, kind)
                for kind in kinds
                if bins.stock[kind]
                for place in groups[kind]
                if left[place]
            )
            bins.stock[kind] -= 1
            left[place] -= 1
            sizes[places.sites[place].pool] += int(bins.bought[kind])
            self._hand_out(place, one.content)
        return bins.allowance
