"""Reads all pools of one cluster from a snapshot, and keeps them up to date as that changes.

After a change the objects are gathered anew, which is quick. A pool is read again only if its own objects differ.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import REGION, ZONE, Kind, get_path
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.words import some
from autoscaler.providers.backoff import apply_backoff, backoff_end
from autoscaler.providers.clones import as_clone, to_update
from autoscaler.providers.clusterapi import clones
from autoscaler.providers.clusterapi.gathering import PoolObjects, choose_cluster, gather, is_managed, scalables
from autoscaler.providers.clusterapi.kinds import CLUSTER_NAME, GCP_WARNING, GROUP, MACHINE, MACHINE_POOL
from autoscaler.providers.clusterapi.machines import next_timeout
from autoscaler.providers.clusterapi.objects import cluster_name_of, is_deleting, is_hooked
from autoscaler.providers.clusterapi.pools import ClusterHints, describe_pool, describe_status, type_of
from autoscaler.providers.clusterapi.view import PoolView
from autoscaler.providers.describing import keep_if_equal, missing_pools, read_priorities
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.prices import price_warnings, scale_estimates
from autoscaler.providers.protocol import Inventory, PoolStatus
from autoscaler.providers.state import Order, ProviderSettings


class _UsablePool(NamedTuple):
    inputs: object
    view: PoolView
    pool: Pool
    """An estimated price is not yet scaled to the other pools' prices."""
    status: PoolStatus
    valid_until: float


class PoolReader:
    def __init__(
        self,
        snapshot: Snapshot,
        options: Options,
        settings: ProviderSettings,
        on_demand: PoolsOnDemand | None = None,
        no_right: Callable[[], Reason | None] = lambda: None,
    ) -> None:
        """If the snapshot changes, `notice` must be told of each change. So it must if `no_right` does."""
        self.views: dict[str, PoolView] = {}
        self.clones_to_update: dict[str, str] = {}
        self.has_unused_templates = self.has_unfinished_deletions = False
        self.cluster = options.cluster_name
        """Once there is one it stays, whatever other clusters come to the namespace."""
        self._snapshot, self._options, self._settings, self._no_right = snapshot, options, settings, no_right
        self._on_demand, self._failures_seen = on_demand or PoolsOnDemand(), 0
        self._closed: dict[str, frozenset[Order]] = {}
        self._pools: dict[str, _UsablePool] = {}
        self._has_changed, self._read_at = True, 0.0
        self._inventory = Inventory(pools={}, status={}, valid_until=NEVER)

    def notice(self, kind: Kind, key: str, old: object, new: object) -> None:
        self._has_changed |= kind in (kinds.NODE, kinds.CONFIG_MAP, GCP_WARNING) or kind.group.endswith(GROUP)

    def reconfigure(self, options: Options) -> None:
        self._options, self._has_changed, self._pools = options, True, {}

    def set_closed_orders(self, pool: str, orders: frozenset[Order]) -> None:
        self._closed = {name: each for name, each in (self._closed | {pool: orders}).items() if each}
        self._has_changed = True

    def read(self, now: float) -> Inventory:
        """Whatever is equal to the last answer is also the same object: a Pool, a PoolStatus, or the whole."""
        if now < self._read_at:  # The clock was set back, so timeouts that had ended may be running again.
            self.reconfigure(self._options)
        has_failed = self._failures_seen != self._on_demand.failures
        if self._has_changed or has_failed or now >= self._inventory.valid_until:
            self._inventory = keep_if_equal(self._inventory, self._read_all(now))
            self._has_changed, self._failures_seen, self._read_at = False, self._on_demand.failures, now
        return self._inventory

    def _read_all(self, now: float) -> Inventory:
        snapshot = self._snapshot
        try:
            self.cluster = self.cluster or choose_cluster(snapshot, self._options)
            self._require_own_nodes()
        except InputError as error:
            notice = Notice("--cluster-name", f"all pools are left alone: {error}")
            return Inventory(pools={}, status={}, warnings=[notice], valid_until=NEVER)
        found = gather(snapshot, self.cluster)
        warnings = self._read_pools(found, now)
        pools = scale_estimates([entry.pool for entry in self._pools.values()])
        taken = {obj["metadata"]["name"] for obj in scalables(snapshot)}
        refusals = {name: clones.why_not(view.given) for name, view in self.views.items() if view.settings.types}
        offered = self._on_demand.read({pool.name: pool for pool in pools}, self._options, now, taken, refusals)
        self._find_untidy(found)
        return Inventory(
            pools={name: keep_if_equal(self._inventory.pools.get(name), pool) for name, pool in offered.pools.items()},
            status={name: entry.status for name, entry in self._pools.items()},
            warnings=[*warnings, *self._other_warnings(found, pools), *offered.notices],
            valid_until=min([self._on_demand.next_change(now), *(each.valid_until for each in self._pools.values())]),
            offers=offered.offers,
            needs_tidying=bool(self.clones_to_update) or self.has_unused_templates or self.has_unfinished_deletions,
        )

    def _require_own_nodes(self) -> None:
        """Machines of another cluster would never serve these pods."""
        theirs = {node.annotations.get(CLUSTER_NAME, "") for node in self._snapshot.nodes.values()} - {""}
        if self.cluster and theirs and self.cluster not in theirs:
            raise InputError(f"the target's nodes belong to the cluster {some(sorted(theirs))}, not {self.cluster}")

    def _read_pools(self, found: Sequence[PoolObjects], now: float) -> list[Notice]:
        priorities, warnings = read_priorities(self._snapshot)
        hints = ClusterHints(priorities, *_places(found), self._no_right())
        usable: dict[str, _UsablePool] = {}
        for given in (each for each in found if is_managed(each.obj, self._options)):
            name = given.obj["metadata"]["name"]
            try:
                if name in usable:
                    raise InputError("metadata.name: another pool has this name")
                usable[name] = self._up_to_date(name, given, hints, now)
            except InputError as error:
                warnings.append(Notice(f"{given.obj['kind']} {name}", f"pool {name} is left alone: {error}"))
        self._pools, self.views = usable, {name: entry.view for name, entry in usable.items()}
        return warnings

    def _up_to_date(self, name: str, given: PoolObjects, hints: ClusterHints, now: float) -> _UsablePool:
        closed, is_outdated = self._closed.get(name, frozenset()), clones.is_outdated(given.obj, self._snapshot)
        inputs, last = (given, hints, closed, is_outdated), self._pools.get(name)
        if last and now < last.valid_until and inputs == last.inputs:
            return last
        view = PoolView(given, now=now, provision_time=self._settings.provision_time, closed=closed)
        status = describe_status(view, hints)
        pool = describe_pool(view, status, hints, self._options)
        pool, status = apply_backoff(*as_clone(pool, status, given.obj, is_outdated=is_outdated), now)
        if last:
            pool, status = keep_if_equal(last.pool, pool), keep_if_equal(last.status, status)
        return _UsablePool(inputs, view, pool, status, min(next_timeout(view), backoff_end(view.state, now)))

    def _find_untidy(self, found: Sequence[PoolObjects]) -> None:
        is_outdated = partial(clones.is_outdated, snapshot=self._snapshot)
        objects = [each.obj for each in found]
        self.clones_to_update = dict(to_update(objects, self.views, self._options, is_outdated, clones.would_roll))
        self.has_unused_templates = bool(clones.unused_templates(self._snapshot, self.cluster))
        # In a managed pool, the hook of a machine that is not being deleted belongs to a drain.
        of_drains = {machine.name for view in self.views.values() for machine in view.live if machine.is_hooked}
        hooked = (obj for obj in self._snapshot.of(MACHINE).values() if is_hooked(obj))
        self.has_unfinished_deletions = any(
            cluster_name_of(obj) == self.cluster and (is_deleting(obj) or obj["metadata"]["name"] not in of_drains)
            for obj in hooked
        )

    def _other_warnings(self, found: Sequence[PoolObjects], pools: list[Pool]) -> Iterator[Notice]:
        if not found and (others := sorted(set(map(cluster_name_of, scalables(self._snapshot))))):
            yield Notice("--cluster-name", f"the cluster {self.cluster} has no pools; {some(others)} has")
        for obj in self._snapshot.of(MACHINE_POOL).values():
            if self.cluster in ("", cluster_name_of(obj)):
                name = f"MachinePool {obj['metadata']['name']}"
                yield Notice(name, f"{name} is not scaled, since the cloud would pick the machine to delete")
        for name, view in self.views.items():
            if view.body.status.replicas and view.size and not self._snapshot.of(MACHINE):
                text = "no Machines were read, so all its replicas count as on their way; include the Machine objects"
                yield Notice(f"{view.obj['kind']} {name}", f"pool {name}: {text}")
        yield from missing_pools(self._options, [each.obj["metadata"]["name"] for each in found])
        types = {type_of(each.template) for each in found} | {pool.instance_type for pool in pools}
        yield from price_warnings(pools, self._options.prices, types, "template")


def _places(found: Sequence[PoolObjects]) -> tuple[dict[str, str], str]:
    """The zone of each failure domain that has a node, and the region."""
    zones, region = {}, ""
    for given in found:
        if each := next((each for each in given.machines if each.node and ZONE in each.node.labels), None):
            assert each.node
            if domain := get_path(each.obj, "spec", "failureDomain"):
                zones[str(domain)] = each.node.labels[ZONE]
            region = each.node.labels.get(REGION, region)
    return zones, region
