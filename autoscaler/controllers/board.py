"""What the growing loop, the shrinking loop and the drains have to know of one another.

None of it needs to outlive the leader: the next one undoes all taints, and reads the rest from the pools' ledgers.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from autoscaler.controllers.context import Context
from autoscaler.controllers.marks import CANDIDATE_TAINT, TAINTED, edit_node, for_each, our_taints, set_taints
from autoscaler.controllers.tracker import Tracker
from autoscaler.model.kinds import NODE, annotations_of
from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.plan import Removal


@dataclass
class Board:
    context: Context
    tracker: Tracker
    ordering: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from looking at the pools until the purchase shows in the cache."""
    removing: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """By pool. Held from finding room for a deletion until that shows in the cache."""
    draining: dict[str, Removal] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)
    """Nodes on which the latest quick plan puts a waiting pod."""
    wanted_back: set[str] = field(default_factory=set)
    """Those of them that are empty and tainted for removal. Their drains give them back."""
    successors: set[str] = field(default_factory=set)
    """Pods that stand in for evicted ones. If they do not fit, their drain is undone; nothing is bought for them."""
    taints: dict[str, dict[str, str]] = field(
        default_factory=lambda: {key: {} for key in (DRAIN_TAINT, CLOSED_TAINT, CANDIDATE_TAINT)}
    )
    """For each of our taints, the nodes that should have it, and their pools."""
    doomed: set[str] = field(default_factory=set)
    """UIDs of Nodes that MCM has been told to delete. They stay tainted."""
    _tainting: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def apply_taints(self, *, inherit: bool = False) -> None:
        """Make the Nodes match `taints`. With `inherit`, also take off what cluster-autoscaler left on our pools."""
        async with self._tainting:
            nodes = self.context.cache.live.of(NODE)
            pools = {name: notes[TAINTED] for name, node in nodes.items() if TAINTED in (notes := annotations_of(node))}
            if inherit:
                managed = self.tracker.inventory().pools.values()
                pools |= {m.node: pool.name for pool in managed for m in pool.machines if m.node in nodes}
            wanted: dict[str, set[str]] = {}
            for key, holders in self.taints.items():
                pools |= holders
                for name in holders:
                    wanted.setdefault(name, set()).add(key)
            self.doomed &= {node["metadata"].get("uid") for node in nodes.values()}
            uids = {
                name: uid
                for name in pools.keys() & nodes.keys()
                if (uid := nodes[name]["metadata"].get("uid", "")) not in self.doomed
                and (
                    our_taints(nodes[name]) != wanted.get(name, set())
                    or (name not in wanted and TAINTED in annotations_of(nodes[name]))
                )
            }
            freed = [name for name in uids if DRAIN_TAINT in our_taints(nodes[name]) - wanted.get(name, set())]
            if freed:
                too_late = await self.context.provider.reprieve({pools[name] for name in freed})
                self.doomed |= {uids.pop(name) for name in too_late & uids.keys()}

            async def write(name: str) -> None:
                keys = wanted.get(name, ())
                if node := await edit_node(self.context.target, name, lambda node: set_taints(node, keys, pools[name])):
                    await self.context.cache.wait_for_write(NODE, node)

            await for_each(uids, write)
